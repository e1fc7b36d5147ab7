"""LoRA's thin GEMMs. On small integers every sum is exact, whatever its order."""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.builder import BF16, E4M3, E5M2, F16
from warpsmith.kernels import lora
from warpsmith.kernels.lora import Scaled, Target, gradient
from warpsmith.runtime import Plan

GUARD = 7


@pytest.fixture
def hopper():
    with ws.emulate("sm_90") as emulator:
        yield ws.open_device("cuda") if ws.gpu_present() else emulator


def integers(seed, *shape):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(np.float32)


def guarded(device, values, dtype):
    """The whole of an array with 16 more columns, and a view of the values."""
    padded = np.pad(values, ((0, 0), (0, 16)), constant_values=GUARD)
    whole = device.upload(np.ascontiguousarray(padded.astype(dtype)))
    return whole, whole[:, : values.shape[1]]


def operand(device, values, element):
    if element.dtype.itemsize == 2:
        return Scaled(guarded(device, values, element.dtype)[1])
    return Scaled(guarded(device, 4 * values, element.dtype)[1], device.upload(np.float32([0.25])))


def assert_holds(whole, wanted):
    found = whole.read().astype(np.float32)
    assert (found[:, :-16] == wanted.astype(whole.dtype).astype(np.float32)).all() and (found[:, -16:] == GUARD).all()


@pytest.mark.parametrize(
    ("element", "weight", "half", "columns", "rank"),
    [(BF16, BF16, BF16, 1280, 24), (F16, F16, F16, 192, 8), (E4M3, E4M3, BF16, 512, 48)],
)
def test_projection(hopper, element, weight, half, columns, rank):
    x, a, plan = integers(0, 128, columns), integers(1, rank, columns), Plan(hopper)
    whole, out = guarded(hopper, np.ones((128, rank)), half.dtype)
    lora.enqueue_projection(plan, out, operand(hopper, x, element), operand(hopper, a, weight))
    plan.replay()
    assert_holds(whole, x @ a.T)


@pytest.mark.parametrize(
    ("element", "weight", "half", "shape", "firsts", "rank", "sms"),
    [
        (BF16, BF16, BF16, (192, 384), (0, 256, 320), 8, 12),  # turns of unequal length
        (F16, F16, F16, (64, 640), (0,), 32, 132),  # more shares than are loaded at once
        (E5M2, E4M3, BF16, (320, 1024), (0, 512), 16, 2),  # several steps in a strip, and more than a lap of the ring
    ],
)
def test_one_read_gives_both_products(hopper, monkeypatch, element, weight, half, shape, firsts, rank, sms):
    monkeypatch.setattr(gradient, "USUAL_SM_COUNT", sms)
    (tokens, columns), ranks, plan = shape, rank * len(firsts), Plan(hopper)
    x, thin, weights = integers(0, *shape), integers(1, tokens, ranks), integers(2, columns, ranks)
    own = np.searchsorted(firsts, np.arange(columns), "right")[:, None] - 1 == np.arange(ranks) // rank
    whole_b, b = guarded(hopper, np.ones((columns, ranks)), np.float32)
    whole_dt, dt = guarded(hopper, np.ones((tokens, ranks)), half.dtype)
    given = operand(hopper, weights if weight is half else weights.T, weight)
    both = lora.enqueue_gradient(plan, operand(hopper, x, element), operand(hopper, thin, half).values, firsts, given)
    for target, shares in zip([Target(b, scale=0.5), Target(dt)], both, strict=True):
        lora.enqueue_finish(plan, target, shares)
    plan.replay()
    assert_holds(whole_b, np.where(own, x.T @ thin / 2, 1))
    assert_holds(whole_dt, x @ (weights * own))


@pytest.mark.parametrize("element", [E4M3, E5M2])
def test_every_finite_8_bit_float_is_widened_exactly(hopper, element):
    codes = np.random.default_rng(0).permutation(64 * 128).astype(np.uint8).reshape(64, 128)
    x, gains, plan = codes.view(element.dtype).copy(), np.float32(2 ** (np.arange(128) % 3)), Plan(hopper)
    x[~np.isfinite(x.astype(np.float32))] = 0
    whole, a = guarded(hopper, np.ones((64, 128)), np.float32)
    (shares,) = lora.enqueue_gradient(plan, Scaled(hopper.upload(x)), operand(hopper, np.eye(64), BF16).values)
    lora.enqueue_finish(plan, Target(a.T, adds=True, gains=hopper.upload(gains)), shares)
    plan.replay()
    assert_holds(whole, x.astype(np.float32) * gains + 1)


def test_what_the_kernels_take():
    assert lora.suits(8, [576, 192], 2) and lora.suits(32, [2048, 512], 1)
    for refused in [(12, [2048], 2), (64, [2048], 2), (16, [576, 192], 1)]:
        assert not lora.suits(*refused)
