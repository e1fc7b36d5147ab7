"""Derivatives, judged by central differences of the forward function in float64."""

import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from warpsmith import maths
from warpsmith.ops import pointwise


def values(shape, seed=0, dtype=np.float64):
    return np.asarray(np.random.default_rng(seed).uniform(0.3, 1.7, shape)).astype(dtype)


@pytest.mark.parametrize("name", [name for name in maths.__all__ if name not in ("select", "round_bf16")])
def test_every_operation(name):
    primitive = getattr(maths, name)
    step, dtype, tolerance = (1e-2, np.float32, 2e-3) if name.endswith("approx") else (1e-6, np.float64, 1e-7)
    function, upstream = pointwise(primitive), values(20, 9, dtype)
    args = [values(20, seed, dtype) - (name in ("abs", "positive_gate")) for seed in range(primitive.arity)]
    for at, gradient in enumerate(function.backward(args, upstream)):
        above, below = (function(*args[:at], args[at] + d, *args[at + 1 :]) for d in (step, -step))
        np.testing.assert_allclose(gradient, upstream * (above - below) / (2 * step), tolerance, tolerance)


def test_several_results_shared_values_and_what_has_no_gradient(device):
    @pointwise
    def function(x, y, scale, keep, unused):
        shared = x * y
        return maths.select(keep, shared * shared, x) * scale, maths.round_bf16(shared), x > y

    x, y, first, second = (values(50, seed) for seed in range(4))
    keep = x > 1
    args = [device.upload(x), device.upload(y), 3.0, device.upload(keep), device.upload(x)]
    gradients = (device.upload(first), device.upload(second), None)
    dx, dy, d_scale, d_keep, d_unused = function.backward(args, gradients)
    d_shared = np.where(keep, 6 * first * x * y, 0) + second
    np.testing.assert_allclose(dx.read(), d_shared * y + np.where(keep, 0, 3 * first), rtol=1e-14)
    np.testing.assert_allclose(dy.read(), d_shared * x, rtol=1e-14)
    assert d_scale is None and d_keep is None and not d_unused.read().any()
    only_y = function.backward(args, gradients, wanted=[False, True, False, False, False])
    assert [each is not None for each in only_y] == [False, True, False, False, False]


def test_kinks():
    x, ones = np.array([-1.0, 0.0, 1.0]), np.ones(3)
    assert pointwise(abs).backward([x], ones)[0].tolist() == [-1, 0, 1]
    assert [each.tolist() for each in pointwise(maths.maximum).backward([x, 0 * x], ones)] == [[0, 0.5, 1], [1, 0.5, 0]]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float32, np.float64])
@pytest.mark.parametrize(
    ("shape", "other"),
    [
        ((1100, 7), (7,)),
        ((5, 1100), (5, 1)),
        ((3, 40, 5, 6), (40, 1, 6)),
        ((33, 33), ()),
        ((1, 9), (9,)),
        ((0, 4), (4,)),
    ],
)
def test_broadcast_arguments_are_summed(one_device, shape, other, dtype):
    x, y, upstream = values(shape, 0, dtype), values(other, 1, dtype), values(shape, 2, dtype)
    _, dy = pointwise(lambda x, y: x * y).backward([*map(one_device.upload, (x, y))], one_device.upload(upstream))
    padded = (1,) * (len(shape) - len(other)) + other
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1)
    expected = (x.astype(np.float64) * upstream.astype(np.float64)).sum(axes).reshape(other)
    assert (dy.shape, dy.dtype) == (other, dtype)
    allowed = float(ml_dtypes.finfo(dtype).eps) * (0.51 if x.itemsize == 2 else 16)
    np.testing.assert_allclose(dy.read().astype(np.float64), expected, rtol=allowed)


def test_derivatives_of_derivatives():
    x, ones = values(9), np.ones(9)
    slope = pointwise(maths.sin).derivative(1)
    np.testing.assert_allclose(slope.backward([x, ones], ones)[0], -np.sin(x), rtol=1e-15)


def test_refusals():
    def doubled(x):
        x *= 2
        return x

    x = values(3)
    with pytest.raises(ws.Error, match="doubled assigns to an argument"):
        pointwise(doubled).backward([x], x)
    with pytest.raises(ws.Error, match="has 1 results, got gradients for 2"):
        pointwise(lambda x: x).backward([x], (x, x))
