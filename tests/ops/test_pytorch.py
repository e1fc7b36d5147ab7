"""Operations under autograd and torch.compile: on the GPU if there is one, and otherwise in the emulator."""

import math
import subprocess
import sys

import numpy as np
import pytest

import warpsmith as ws
from support.tensors import WHERE, close, compiled, randn, torch
from warpsmith import F32, U32, Builder, Ptr


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@ws.kernel(threads=64)
def multiply_kernel(k: Builder, out: Ptr[F32], x: Ptr[F32], y: Ptr[F32], factor: F32, n: U32) -> None:
    at = k.block_id.x * 64 + k.thread_id.x
    with k.if_(at < n):
        k.store(out + at, k.load(x + at) * k.load(y + at) * factor)


def launch_multiply(out, x, y, factor):
    n = math.prod(x.shape)
    multiply_kernel.launch(out, x, y, factor, n, grid=-(-n // 64))


def like_first(x, *_):
    return x.shape, x.dtype


multiply = ws.custom_op(
    outputs=like_first,
    backward=lambda upstream, x, y, factor: (multiply(upstream, y, factor), multiply(upstream, x, factor)),
)(launch_multiply)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", [(3, 5, 40), (300, 7), (2, 2500), (9,), (0, 4)])
def test_cross_entropy_takes_any_upstream_gradient(shape, dtype):
    logits, upstream = randn(*shape, dtype=dtype, requires_grad=True), randn(*shape[:-1], 2)[..., 0]
    targets = torch.randint(shape[-1], shape[:-1], device=WHERE)
    # With this scale the forward's gradient is all zeros, so the backward cannot borrow it.
    loss, gradient = ws.ops.cross_entropy(logits, targets, scale=0.0, ignore_index=3)
    assert not gradient.requires_grad
    wide = logits.double().reshape(-1, shape[-1])
    expected = torch.nn.functional.cross_entropy(wide, targets.flatten(), reduction="none", ignore_index=3)
    close(torch.autograd.grad(loss, logits, upstream), torch.autograd.grad(expected, logits, upstream.flatten()))


def test_cross_entropy_compiles_for_changing_shapes():
    def loss_of(logits, targets):
        return ws.ops.cross_entropy(logits[:, :-1] * 2, targets[:, 1:])[0].sum()

    fast = compiled(loss_of, dynamic=True)
    for length in (4, 7):
        logits, targets = randn(2, length, 40, requires_grad=True), torch.randint(40, (2, length), device=WHERE)
        rows = logits[:, :-1].flatten(0, 1) * 2
        expected, loss = (
            torch.nn.functional.cross_entropy(rows, targets[:, 1:].flatten(), reduction="sum"),
            fast(logits, targets),
        )
        close(loss, expected)
        close(torch.autograd.grad(loss, logits), torch.autograd.grad(expected, logits))


def test_a_custom_op_takes_numpy_arrays_of_any_layout():
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    np.testing.assert_array_equal(multiply(x.T, x.T, 2.0), 2 * x.T**2)
    assert multiply(x[:0], x[:0], 2.0).shape == (0, 4)


def test_a_custom_op_differentiates_twice():
    x = randn(70, requires_grad=True)
    (slope,) = torch.autograd.grad(multiply(x, x, 3.0).sum(), x, create_graph=True)
    close(slope, 6 * x)
    close(torch.autograd.grad(slope.sum(), x)[0], torch.full_like(x, 6))


def test_a_custom_op_compiles():
    fast, x, y = compiled(lambda x, y, factor: multiply(x.T + 1, y, factor).sin()), randn(5, 3), randn(3, 5)
    for factor in (2.0, 0.5):
        result, expected = fast(x.requires_grad_(), y, factor), ((x.T + 1) * y * factor).sin()
        close(result, expected)
        close(torch.autograd.grad(result.sum(), x), torch.autograd.grad(expected.sum(), x))


def test_a_backward_gets_what_was_saved_and_zeros_for_unused_results():
    @ws.custom_op(
        outputs=lambda x: [(x.shape, x.dtype), (x.shape, "float32")],
        saved=lambda results, x: (x, results[0]),
        backward=lambda upstream, x, square: 2 * x * upstream[0] + 3 * square * upstream[1],
    )
    def powers(square, cube, x):
        launch_multiply(square, x, x, 1.0)
        launch_multiply(cube, square, x, 1.0)

    x = randn(9, requires_grad=True)
    close(torch.autograd.grad(powers(x)[1].sum(), x)[0], 3 * x**2)


@pytest.mark.parametrize(("backward", "reason"), [(None, "has no backward"), (lambda upstream, *_: upstream, "gave 1")])
def test_a_missing_gradient_is_an_error(backward, reason):
    x, op = randn(4, requires_grad=True), ws.custom_op(outputs=like_first, backward=backward)(launch_multiply)
    result = op(x, x, 1.0)
    with pytest.raises(ws.LaunchError, match=f"launch_multiply {reason}"):
        result.sum().backward()


def test_a_wrong_argument_is_named_when_compiled_too():
    for op in (multiply, compiled(multiply)):
        with pytest.raises(ws.LaunchError, match="y must hold float32"):
            op(randn(4), randn(4).half(), 1.0)


def test_an_exported_graph_holds_our_operator():
    class Model(torch.nn.Module):
        def forward(self, x):
            return multiply(x, x, 2.0)

    program, x = torch.export.export(Model(), (randn(6),)), randn(6)
    assert "torch.ops.warpsmith.launch_multiply" in program.graph_module.code
    close(program.module()(x), 2 * x * x)


def test_a_bare_launch_breaks_the_graph():
    def doubled_square(x):
        out = torch.empty_like(x)
        launch_multiply(out, x + 1, x, 2.0)
        return out + 1

    x, traced = randn(5), torch.compile(doubled_square, backend="eager")
    for function in (doubled_square, traced):
        close(function(x), 2 * (x + 1) * x + 1)


def test_pytorch_can_be_imported_after_us_and_our_first_use_be_compiled():
    script = f"""
import sys; sys.path[:] = {sys.path}
import warpsmith as ws
assert "torch" not in sys.modules
import torch
loss_of = torch.compile(lambda x, t: ws.ops.cross_entropy(x, t)[0], fullgraph=True, backend="aot_eager")
print(loss_of(torch.zeros(1, 4, device="{WHERE}"), torch.tensor([1], device="{WHERE}")).item())"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert done.stdout, done.stderr
    assert float(done.stdout) == pytest.approx(math.log(4))


def test_a_first_forward_and_backward_can_be_captured(gpu):
    logits, targets = randn(300, 136, requires_grad=True), torch.randint(136, (300,), device=WHERE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(2):
            (gradient,) = torch.autograd.grad(ws.ops.cross_entropy(logits, targets)[0].mean(), logits)
    logits.data.normal_()
    graph.replay()
    leaf = logits.detach().requires_grad_()
    close(
        gradient, torch.autograd.grad(torch.nn.functional.cross_entropy(leaf, targets), leaf)[0], rtol=1e-5, atol=1e-9
    )


def test_a_replayed_operation_follows_the_work_on_the_callers_stream(gpu):
    logits, targets = randn(8, 64), torch.randint(64, (8,), device=WHERE)
    late, expected = torch.zeros_like(logits), ws.ops.cross_entropy(logits, targets)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        close(ws.ops.cross_entropy(late.copy_(logits), targets), expected, rtol=0, atol=0)


def test_inductor_replays_our_operators_from_its_own_graphs(gpu):
    fast = compiled(lambda x: multiply(x + 1, x, 2.0).sum(), mode="reduce-overhead")
    for _ in range(4):
        x = randn(100, requires_grad=True)
        fast(x).backward()
        close(x.grad, 4 * x + 2)


def test_cupy_arrays_give_cupy_results(gpu):
    cupy = pytest.importorskip("cupy")
    x = cupy.arange(12, dtype=np.float32).reshape(3, 4).T
    cupy.testing.assert_array_equal(multiply(x, x, 2.0), 2 * x.get() ** 2)
    loss, _ = ws.ops.cross_entropy(cupy.zeros((2, 4), np.float32), cupy.zeros(2, np.int64))
    assert isinstance(loss, cupy.ndarray)
    assert loss.tolist() == pytest.approx([math.log(4)] * 2)


def test_what_would_be_silently_lost_is_refused():
    x, targets = randn(2, 4), torch.zeros(2, dtype=torch.int64, device=WHERE)
    ws.ops.cross_entropy(torch.complex(x, x).imag, targets)
    with pytest.raises(ws.LaunchError, match="logits is a lazily conjugated or negated view"):
        ws.ops.cross_entropy(torch.complex(x, x).conj().imag, targets)
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ws.LaunchError, match="no forward-mode derivative"):
        ws.ops.cross_entropy(torch.autograd.forward_ad.make_dual(x, x), targets)
