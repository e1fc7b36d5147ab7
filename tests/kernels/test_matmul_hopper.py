"""The tilings of the Hopper loop, with more tiles than blocks, whichever the rule would choose."""

from unittest import mock

import numpy as np
import pytest

import warpsmith as ws
from support.products import BFLOAT16, normal
from warpsmith.kernels.matmul import hopper, launch_matmul
from warpsmith.kernels.matmul.hopper_choice import Choice, choice_for, ranking
from warpsmith.kernels.matmul.hopper_tiling import TILINGS, Tiling, possible
from warpsmith.runtime import launch

# The card runs them all, and the emulator a third and those that take turns.
RUNS = [("emulator", at) for at in range(len(TILINGS)) if at % 3 == at // 3 % 3 or TILINGS[at].takes_turns]
RUNS += [("cuda", at) for at in range(len(TILINGS)) if ws.gpu_present()]


def product(kind, monkeypatch, tiling, *arrays, epilogue=None):
    device = ws.open_device(kind, "sm_90")

    def chosen(work, splits=None):
        return Choice(next(each for each in possible(work.problem) if each[:-1] == tiling[:-1]), 1)

    def on_device(array):
        return device.upload(array) if array.flags.c_contiguous else device.upload(array.T).T

    def run(kernel, *args, grid):
        launch(kernel, args, grid)

    monkeypatch.setattr(device, "sm_count", 2)
    monkeypatch.setattr(hopper, "choice_for", chosen)
    results = launch_matmul(run, device.allocate, *map(on_device, arrays), epilogue=epilogue)
    return [each.read().astype(np.float64) for each in (results if epilogue else [results])]


@pytest.mark.parametrize(("kind", "at"), RUNS)
def test_a_tiling_multiplies_ragged_factors(monkeypatch, kind, at):
    tiling, depth = TILINGS[at], 136
    rows = tiling.block_rows * tiling.cluster[0] * (1 + tiling.is_persistent) + 8
    columns = tiling.columns * tiling.cluster[1] + 8
    a = normal(depth, rows).T if at % 2 else normal(rows, depth)
    b = normal(columns, depth).T if at // 2 % 2 else normal(depth, columns)
    (result,) = product(kind, monkeypatch, tiling, a, b)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
@pytest.mark.parametrize("tiling", [Tiling(128, 128, 2, 1, (2, 1), True), Tiling(64, 256, 2, 2, (1, 2), False)])
def test_operands_come_through_slots_that_are_used_again(monkeypatch, kind, tiling):
    a, b, x = normal(520, 520), normal(520, 136), normal(520, 136, seed=1)
    results = product(kind, monkeypatch, tiling, a, b, x, epilogue=lambda z, x: (z + x, x * 2))
    np.testing.assert_allclose(results[0], a.astype(np.float64) @ b.astype(np.float64) + x, rtol=2**-8, atol=1e-3)
    assert (results[1] == x.astype(np.float64) * 2).all()


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
def test_a_cluster_of_four_goes_round_its_ring(monkeypatch, kind):
    """Opposite blocks share no copy, so nothing keeps them in step."""
    a, b = normal(128, 1700), normal(1700, 128)
    (result,) = product(kind, monkeypatch, Tiling(64, 64, 1, 1, (2, 2), False), a, b)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=2**-8, atol=1e-3)


def test_a_measured_winner_overrides_the_model():
    works = []
    a, b = np.empty((8192, 512), BFLOAT16), np.empty((512, 512), BFLOAT16)
    with mock.patch.object(hopper, "launch", lambda launch, work, splits: works.append(work)):
        launch_matmul(None, np.empty, a, b)
        launch_matmul(None, np.empty, a[:-64], b)
    listed, unlisted = (choice_for(work) == ranking(work)[0][0] for work in works)
    assert (listed, unlisted) == (False, True)
