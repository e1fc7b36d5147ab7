"""Every tiling of the Hopper loop, with more tiles than blocks, whichever the rule would choose."""

import numpy as np
import pytest

import warpsmith as ws
from support.products import normal
from warpsmith.kernels.matmul import hopper, hopper_tiling, launch_matmul
from warpsmith.runtime import launch


@pytest.fixture(params=["emulator", *["cuda"] * ws.gpu_present()])
def small_device(request, monkeypatch):
    device = ws.open_device(request.param, "sm_90")
    monkeypatch.setattr(device, "sm_count", 2)
    return device


def product(device, monkeypatch, shape, *arrays, epilogue=None):
    def chosen(work, splits=None):
        fitted = hopper_tiling._possible(work.problem.epilogue)
        return hopper_tiling.Choice(next(each for each in fitted if each[:6] == shape[:6]), 1)

    def on_device(array):
        return device.upload(array) if array.flags.c_contiguous else device.upload(array.T).T

    monkeypatch.setattr(hopper, "choice_for", chosen)
    run = lambda kernel, *args, grid: launch(kernel, args, grid)  # noqa: E731
    results = launch_matmul(run, device.allocate, *map(on_device, arrays), epilogue=epilogue)
    return [each.read().astype(np.float64) for each in (results if epilogue else [results])]


@pytest.mark.parametrize(("at", "tiling"), list(enumerate(hopper_tiling.TILINGS)))
def test_each_tiling_multiplies_ragged_factors(small_device, monkeypatch, at, tiling):
    rows, columns, depth = tiling.block_rows * tiling.cluster * (1 + tiling.is_persistent) + 8, tiling.columns + 8, 136
    a = normal(depth, rows).T if at % 2 else normal(rows, depth)
    b = normal(columns, depth).T if at // 2 % 2 else normal(depth, columns)
    (result,) = product(small_device, monkeypatch, tiling, a, b)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("tiling", [(128, 128, 2, 1, 2, True), (64, 256, 2, 2, 2, True), (64, 128, 3, 3, 1, False)])
def test_operands_come_through_slots_that_are_used_again(small_device, monkeypatch, tiling):
    a, b, x = normal(520, 520), normal(520, 136), normal(520, 136, seed=1)
    results = product(small_device, monkeypatch, tiling, a, b, x, epilogue=lambda z, x: (z + x, x * 2))
    np.testing.assert_allclose(results[0], a.astype(np.float64) @ b.astype(np.float64) + x, rtol=2**-8, atol=1e-3)
    assert (results[1] == x.astype(np.float64) * 2).all()
