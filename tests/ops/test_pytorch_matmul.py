"""Products under autograd and torch.compile, with PyTorch's float64 as the judge."""

import pytest

import warpsmith as ws
from support.tensors import randn, torch
from warpsmith import epilogue as ep


def leaf(*shape):
    return randn(*shape).bfloat16().requires_grad_()


def near(ours, exact):
    for mine, theirs in zip(ours, exact, strict=True):
        assert mine.shape == theirs.shape
        assert (mine.double() - theirs).norm() <= 2**-8 * theirs.norm()


def agree(ours, theirs, *leaves):
    wide = [each.detach().double().requires_grad_() for each in leaves]
    result, exact = ours(*leaves), theirs(*wide)
    upstream = torch.randn_like(result)
    gradients = torch.autograd.grad(result, leaves, upstream)
    near([result, *gradients], [exact, *torch.autograd.grad(exact, wide, upstream.double())])
    return gradients


def test_a_weight_gets_its_gradient_summed_over_the_batch_and_in_its_own_layout(mode):
    _, by_weight = agree(mode(lambda x, w: ws.ops.matmul(x, w.T)), lambda x, w: x @ w.T, leaf(2, 8, 16), leaf(24, 16))
    assert by_weight.is_contiguous()


def test_both_batches_broadcast_and_a_float32_result():
    agree(lambda a, b: ws.ops.matmul(a, b, dtype=torch.float32), torch.matmul, leaf(2, 1, 8, 8), leaf(3, 8, 8))


def scaled_square(z, bias, gain):
    z += bias
    return z * z * gain


def test_an_elementwise_epilogue_is_differentiated(mode):
    ours = mode(lambda x, w, bias: ws.ops.matmul(x, w.T, bias, 2, epilogue=scaled_square))
    agree(ours, lambda x, w, bias: (x @ w.T + bias) ** 2 * 2, leaf(8, 16), leaf(24, 16), leaf(24))


def with_sums(z):
    return z, ep.row_sums(z)


def test_several_results_of_which_one_is_given(mode):
    a, b, out = leaf(8, 16).detach(), leaf(24, 16).detach().T, randn(8, 24)
    results = mode(lambda a, b, out: ws.ops.matmul(a, b, epilogue=with_sums, out=(out, None)))(a, b, out)
    exact = a.double() @ b.double()
    near([out, *results], [exact, exact, exact.sum(1, keepdim=True)])


def test_an_epilogue_that_looks_across_columns_has_no_derivative():
    product, _ = ws.ops.matmul(leaf(8, 16), leaf(24, 16).T, epilogue=with_sums)
    with pytest.raises(ws.LaunchError, match="has no derivative"):
        product.sum().backward()


def test_a_gradient_can_be_differentiated_again():
    def gradient(multiply):
        return lambda x, w: torch.autograd.grad(y := multiply(x, w.T), x, y, create_graph=True)[0]

    torch.manual_seed(0)
    x, w = (randn(*shape).half().requires_grad_() for shape in ((8, 16), (24, 16)))
    agree(gradient(ws.ops.matmul), gradient(torch.matmul), x, w)
