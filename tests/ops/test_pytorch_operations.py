"""Each operation's own backward and description, with PyTorch's version of it as the judge."""

import pytest

import warpsmith as ws
from support.tensors import close, compiled, randn, torch


def agree(ours, theirs, *args):
    """In results, in their strides, and in the gradients that a random upstream gives."""
    leaves = [each for each in args if torch.is_tensor(each) and each.requires_grad]
    results, expected = ours(*args), theirs(*args)
    close(results, expected, check_stride=True)
    upstream = (
        [torch.randn_like(each) for each in expected] if isinstance(expected, tuple) else torch.randn_like(expected)
    )
    close(torch.autograd.grad(results, leaves, upstream), torch.autograd.grad(expected, leaves, upstream))


def test_transpose(mode):
    x = randn(2, 5, 6, requires_grad=True)
    agree(mode(lambda x: ws.ops.transpose(x[..., ::2])), lambda x: x[..., ::2].mT.contiguous(), x)


def test_repeated_calls_follow_their_tensors_and_numbers():
    """On a GPU, all but the first round are replays."""
    ours = ws.ops.pointwise(gated)
    for number in (1, 0.5, 3):
        w, x, t = randn(4, 8), randn(8), randn(4)
        close(ws.ops.transpose(w), w.T, rtol=0, atol=0)
        close(ours(w.T, t, gain=number), gated(w.T, t, gain=number), check_stride=True)
        close(ws.ops.linear_step(w, x, t, number / 4)[3], w - number / 4 * torch.outer(w @ x - t, x))
        expected = w - number * x
        descend(w, x, number)
        close(w, expected)


def test_linear_step(mode):
    def definition(w, x, t):
        dw = torch.outer(w @ x - t, x)
        return w @ x, (w @ x - t).square().sum() / 2, dw, w - 0.25 * dw

    args = [randn(*shape, requires_grad=True) for shape in ((3, 5), (5,), (3,))]
    agree(mode(lambda *args: ws.ops.linear_step(*args, 0.25)), definition, *args)


def gated(x, bias, *, gain):
    return (x + bias) * x * gain, x - bias


def test_pointwise_with_broadcasting_keywords_and_reordered_axes(mode):
    ours = ws.ops.pointwise(gated)
    args = randn(4, 6, requires_grad=True), randn(4, requires_grad=True)
    agree(mode(lambda x, bias: ours(x.T, bias, gain=3)), lambda x, bias: gated(x.T, bias, gain=3), *args)


def test_pointwise_made_where_it_is_called(mode):
    x = randn(9, requires_grad=True)
    agree(mode(lambda x: ws.ops.pointwise(lambda x: x * x)(x).mul_(2)), lambda x: 2 * x * x, x)


@ws.ops.pointwise
def descend(weight, gradient, rate):
    weight -= rate * gradient
    return gradient * gradient


def test_pointwise_updates_in_place(mode):
    @mode
    def step(weight, gradient, squares):
        descend(weight, gradient, 0.5, out=squares)
        return weight + descend(weight[1:], gradient[1:], 0.5).sum()

    weight, gradient, squares = torch.nn.Parameter(randn(8)), randn(8), randn(8)
    expected = weight.detach() - gradient
    expected[0] += gradient[0] / 2
    with torch.no_grad():
        close(step(weight, gradient, squares), expected + gradient[1:].square().sum())
    close((weight.detach(), squares), (expected, gradient.square()))


def test_an_update_cannot_deceive_autograd():
    weight, saved = randn(8, requires_grad=True), randn(8)
    with pytest.raises(ws.LaunchError, match="descend writes in place"):
        descend(weight, saved, 0.5)
    product = weight * saved
    descend(saved, randn(8), 0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_pointwise_compiles_once_for_changing_sizes_and_integers():
    scaled = ws.ops.pointwise(lambda x, step: (x * step, x > 0))
    fast = compiled(lambda x, step: scaled(x, step), dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for size in (5, 9):
            x = randn(size, requires_grad=True)
            result, positive = fast(x, size + 2)
            close((result, positive), (x * (size + 2), x > 0))
            close(torch.autograd.grad(result.sum(), x)[0], torch.full_like(x, size + 2))


@pytest.mark.filterwarnings("ignore")
def test_jit_tracing_is_refused_and_not_silently_wrong():
    with pytest.raises(ws.LaunchError, match=r"use torch\.compile"):
        torch.jit.trace(lambda x: ws.ops.transpose(x), torch.ones(2, 3))


def test_an_integer_too_large_for_a_float_is_refused():
    with pytest.raises(ws.LaunchError, match="too large"):
        ws.ops.pointwise(lambda x, y: x * y)(torch.ones(2), 10**400)
