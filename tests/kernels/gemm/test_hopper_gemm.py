"""The tilings of the Hopper loop, with more tiles than blocks, whichever the rule would choose."""

import os
import sys
from unittest import mock

import numpy as np
import pytest

import warpsmith as ws
from support.products import BFLOAT16, CASES, normal
from support.queues import queue_of
from warpsmith import epilogue as ep
from warpsmith.isa.chips import SM90A
from warpsmith.kernels.catalog.dry_run import DryRun
from warpsmith.kernels.gemm import enqueue_gemm
from warpsmith.kernels.gemm.hopper import epilogue as delivery
from warpsmith.kernels.gemm.hopper import kernel
from warpsmith.kernels.gemm.hopper.choice import Config, ranking, winners
from warpsmith.kernels.gemm.hopper.kernel import config_for
from warpsmith.kernels.gemm.hopper.tiling import TILINGS, HopperTiling, staged
from warpsmith.runtime import building_together, launch

# The card runs them all, and the emulator a seventh and half of the persistent ones.
RUNS = [("emulator", at) for at in range(len(TILINGS)) if at % (2 if TILINGS[at].is_persistent else 7) == 0]
RUNS += [("cuda", at) for at in range(len(TILINGS)) if ws.gpu_present()]
COOPERATIVE = HopperTiling(64, 256, 2, 2, (2, 1), True)


def product(kind, monkeypatch, tiling, *arrays, epilogue=None, **options):
    device = ws.open_device(kind, "sm_90")

    def chosen(work, splits=None):
        return Config(staged(tiling, work.spec.swapped if tiling.is_swapped else work.spec)[0], 1)

    def on_device(array):
        return device.upload(array) if array.flags.c_contiguous else device.upload(array.T).T

    def run(each, *args, grid):
        launch(each, args, grid)

    monkeypatch.setattr(device, "sm_count", 2)
    monkeypatch.setattr(kernel, "config_for", chosen)
    results = enqueue_gemm(queue_of(device.allocate, run), *map(on_device, arrays), epilogue=epilogue, **options)
    return [each.read().astype(np.float64) for each in (results if epilogue else [results])]


def work_of(*arrays, **options):
    with mock.patch("warpsmith.kernels.gemm.dispatch._run") as run:
        enqueue_gemm(queue_of(np.empty, None), *arrays, **options)
    return run.call_args.args[1]


@pytest.mark.parametrize(("kind", "at"), RUNS)
def test_a_tiling_multiplies_ragged_operands(monkeypatch, kind, at):
    tiling = TILINGS[at]
    k_size, is_even = 456 if tiling.is_b_stationary else 136, tiling.columns % (8 * tiling.cluster[0]) == 0
    rows = tiling.block_rows * tiling.cluster[0] * (1 + tiling.is_persistent) + 8
    columns = tiling.columns * tiling.cluster[1] + 8
    a = normal(k_size, rows).T if at % 2 else normal(rows, k_size)
    b = normal(columns, k_size).T if at // 2 % 2 and is_even else normal(k_size, columns)
    (result,) = product(kind, monkeypatch, tiling, a, b)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=2**-8, atol=1e-4)


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
@pytest.mark.parametrize(
    "tiling", [HopperTiling(128, 128, 2, 1, (2, 1), True), HopperTiling(64, 256, 2, 2, (2, 1), True)]
)
def test_inputs_come_through_slots_that_are_used_again_or_through_the_ring(monkeypatch, kind, tiling):
    a, b, x = normal(520, 520), normal(520, 136), normal(520, 136, seed=1)
    results = product(kind, monkeypatch, tiling, a, b, x, epilogue=lambda z, x: (z + x, x * 2))
    np.testing.assert_allclose(results[0], a.astype(np.float64) @ b.astype(np.float64) + x, rtol=2**-8, atol=1e-3)
    assert (results[1] == x.astype(np.float64) * 2).all()


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
@pytest.mark.parametrize(
    ("tiling", "layout", "shape"),
    [
        (HopperTiling(64, 72, 1, 1, (1, 4), False, is_swapped=True), "NT", (67, 264, 136)),
        (HopperTiling(64, 144, 2, 2, (2, 1), True, is_swapped=True), "TN", (296, 264, 136)),
        (HopperTiling(64, 32, 1, 1, (2, 4), False), "NN", (101, 136, 584)),
        (HopperTiling(64, 48, 1, 1, (2, 2), False), "TT", (136, 56, 72)),
        (HopperTiling(64, 256, 3, 3, (1, 2), False), "TN", (200, 264, 72)),
    ],
    ids=str,
)
def test_fitted_tiles_overlap_within_a_piece_and_may_be_swapped(monkeypatch, kind, tiling, layout, shape):
    rows, columns, k_size = shape
    a = normal(k_size, rows).T if layout[0] == "T" else normal(rows, k_size)
    b = normal(columns, k_size, seed=1).T if layout[1] == "T" else normal(k_size, columns, seed=1)
    (result,) = product(kind, monkeypatch, tiling, a, b)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=2**-8, atol=1e-3)


def test_a_width_is_fitted_to_fill_one_wave():
    """In tiles of 256 x 160 there would be 140."""
    work = work_of(np.empty((3512, 2048), BFLOAT16), np.empty((1464, 2048), BFLOAT16).T)
    tilings = [each.tiling for each, _ in ranking(work)]
    assert HopperTiling(128, 160, 2, 2, (1, 2), False, is_swapped=True, stages=4) in tilings
    assert HopperTiling(128, 152, 2, 2, (1, 2), False, is_swapped=True, stages=4) not in tilings


def test_only_an_epilogue_that_cannot_tell_rows_from_columns_is_swapped():
    a, b, by_row = np.empty((72, 512), BFLOAT16), np.empty((512, 4096), BFLOAT16), np.empty((72, 1), "f4")
    works = [
        work_of(a, b, by_row[:1], epilogue=lambda z, scale: z * scale),
        work_of(a, b, by_row, epilogue=lambda z, scale: z * scale),
        work_of(a, b, epilogue=lambda z: z + ep.row()),
        work_of(a, b, epilogue=lambda z: z.to(ws.F32)),
    ]
    assert [any(each.tiling.is_swapped for each, _ in ranking(work)) for work in works] == [True, False, False, False]


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
def test_a_cluster_of_four_goes_round_its_ring(monkeypatch, kind):
    """Opposite blocks share no copy, so nothing keeps them in step."""
    a, b = normal(128, 1700), normal(1700, 128)
    (result,) = product(kind, monkeypatch, HopperTiling(64, 64, 1, 1, (2, 2), False), a, b)
    np.testing.assert_allclose(result, a.astype(np.float64) @ b.astype(np.float64), rtol=2**-8, atol=1e-3)


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
@pytest.mark.parametrize(
    "tiling",
    [
        HopperTiling(64, 128, 2, 1, (1, 2), True, True),
        HopperTiling(128, 128, 2, 1, (1, 1), True, True),
        HopperTiling(64, 256, 2, 2, (2, 1), True),
    ],
)
def test_stationary_b_is_replaced_and_shifted_tiles_count_once(monkeypatch, kind, tiling):
    """There are three groups of columns, and the last tile each way repeats most of the one before."""
    a, b, x = normal(300, 512), normal(512, 656), normal(300, 656, seed=1)
    exact = a.astype(np.float64) @ b.astype(np.float64) + x

    def with_totals(z, x):
        return z + x, ep.total(ep.row_sums(z + x)), ep.total(ep.column_sums(z + x))

    whole, by_row, by_column = product(kind, monkeypatch, tiling, a, b, x, epilogue=with_totals)
    np.testing.assert_allclose(whole, exact, rtol=2**-8, atol=1e-3)
    np.testing.assert_allclose(by_row, exact.sum(1, keepdims=True), atol=0.01)
    np.testing.assert_allclose(by_column, exact.sum(0, keepdims=True), atol=0.01)


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
@pytest.mark.parametrize(
    "tiling", [HopperTiling(128, 128, 2, 1, (1, 2), True), HopperTiling(64, 256, 2, 2, (2, 1), True)]
)
def test_a_head_of_128_takes_two_slots_or_stages_and_is_shifted_back_whole(monkeypatch, kind, tiling):
    a, b, x = normal(264, 72), normal(72, 384), normal(264, 384, seed=1)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    whole, dots = product(kind, monkeypatch, tiling, a, b, x, epilogue=lambda z, x: (z, ep.row_sums(z * x, 128)))
    np.testing.assert_allclose(whole, exact, rtol=2**-8, atol=1e-3)
    np.testing.assert_allclose(dots, (exact * x).reshape(264, 3, 128).sum(-1), atol=0.01)


def test_normed_heads_of_128_leave_registers_for_large_tiles():
    case, run = CASES["heads_of_128"], DryRun(SM90A)
    a, b = run.empty((8192, 1024), BFLOAT16), run.empty((4096, 1024), BFLOAT16).T
    operands = [run.empty(each.shape, each.dtype) for each in case.operands((), 8192, 4096)]
    enqueue_gemm(run, a, b, *operands, epilogue=case.epilogue)
    chosen = run.first().kernel
    assert chosen.threads[0] == 384
    assert chosen.build(SM90A).cubin


def test_many_partial_sums_leave_registers_for_large_tiles():
    a, b, partials = np.empty((8192, 16384), BFLOAT16), np.empty((16384, 2048), BFLOAT16), np.empty((8192, 256), "f4")
    tiling = config_for(work_of(a, b, partials, epilogue=lambda z, partials: z * ep.total(partials))).tiling
    assert (tiling.block_rows, tiling.columns) == (128, 256)


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
def test_a_lean_epilogue_gets_a_tile_that_its_estimate_would_refuse(monkeypatch, kind):
    def with_sums(z):
        return z, ep.row_sums(z), ep.row_sums(z * z)

    work = work_of(np.empty((8192, 1024), BFLOAT16), np.empty((12288, 1024), BFLOAT16).T, epilogue=with_sums)
    tiling = config_for(work).tiling
    assert tiling.spare_registers(work.spec) < 0
    a, b = normal(136, 72), normal(200, 72).T
    exact = a.astype(np.float64) @ b.astype(np.float64)
    _, sums, _ = product(kind, monkeypatch, tiling, a, b, epilogue=with_sums)
    np.testing.assert_allclose(sums, np.add.reduceat(exact, range(0, 200, 64), 1), atol=1e-3)


def normed(z, squares):
    gate, up = ep.split(z * ep.total(squares))
    return gate * up


def test_a_tile_that_runs_out_of_registers_is_passed_over_by_a_worker_and_for_good(monkeypatch, tmp_path):
    """The plan's other launches keep their places, and their builds do not wait for the trial."""
    monkeypatch.setenv("WARPSMITH_CACHE", str(tmp_path))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    device, parent, trace = ws.open_device("emulator", "sm_90"), os.getpid(), ws.Kernel._trace

    def traced_elsewhere(*args, **options):
        assert os.getpid() != parent or sys.platform != "linux"
        return trace(*args, **options)

    monkeypatch.setattr(ws.Kernel, "_trace", traced_elsewhere)
    a, b, squares = np.empty((16384, 576), BFLOAT16), np.empty((3072, 576), BFLOAT16), np.empty((16384, 48), "f4")
    plan, work = ws.Plan(device), work_of(a, b.T, squares, epilogue=normed)
    with building_together():
        hidden = enqueue_gemm(plan, device.upload(a), device.upload(b).T, device.upload(squares), epilogue=normed)
        plan.join()
        ws.ops.pointwise(lambda unshared: unshared + 0.375)(hidden, plan=plan)  # which no other test has built
    assert [(call.program.name, call.joins) for call, _ in plan.launches] == [
        ("matmul_normed_hopper", 0),
        ("pointwise", 1),
    ]
    assert (
        ranking(work)[0][0].tiling.spare_registers(work.spec) < 0 <= config_for(work).tiling.spare_registers(work.spec)
    )


def test_b_is_not_stationary_where_each_product_has_its_own():
    a, b = np.empty((8, 4096, 512), BFLOAT16), np.empty((8, 512, 1536), BFLOAT16)
    shared, own = (any(choice.tiling.is_b_stationary for choice, _ in ranking(work_of(a, each))) for each in (b[0], b))
    assert (shared, own) == (True, False)


def test_a_winner_holds_for_more_tokens():
    longer, measured = (
        work_of(np.empty((rows, 1408), BFLOAT16), np.empty((512, 1408), BFLOAT16).T) for rows in (2**17, 2**15)
    )
    assert config_for(longer) == config_for(measured) != ranking(longer)[0][0]


def test_every_measured_winner_is_a_choice():
    """Of plain products, whose key says all."""
    for key, winner in winners().items():
        layout, *kind, sizes, ins, _, outs, _ = key.split()
        dtype = getattr(ws, kind[0]).dtype if kind else BFLOAT16
        batch, rows, columns, k_size = map(int, sizes.split("x"))
        if (ins, outs, batch) == ("0", "1", 1):
            a, b = (
                np.empty(shape[::-1], dtype).T if letter == "T" else np.empty(shape, dtype)
                for letter, shape in zip(layout, [(rows, k_size), (k_size, columns)], strict=True)
            )
            assert str(config_for(work_of(a, b, fast_accumulation=len(kind) == 1))) == winner


@pytest.mark.parametrize(
    ("tiling", "k_size", "last_step"),
    [(HopperTiling(64, 128, 2, 1, (1, 1), True), 136, 16), (HopperTiling(64, 64, 1, 1, (1, 1), False), 624, 48)],
)
def test_a_short_last_step_changes_no_bit(monkeypatch, tiling, k_size, last_step):
    kind, arrays = "cuda" if ws.gpu_present() else "emulator", (normal(320, k_size), normal(k_size, 128))
    with mock.patch.object(kernel, "make_hopper", wraps=kernel.make_hopper) as made:
        (short,) = product(kind, monkeypatch, tiling, *arrays, ends_short=True)
    assert made.call_args.args[0].last_step == last_step
    assert (short == product(kind, monkeypatch, tiling, *arrays)[0]).all()


@pytest.mark.parametrize("kind", ["emulator", *["cuda"] * ws.gpu_present()])
def test_cooperative_blocks_that_start_late_still_take_all_their_tiles(monkeypatch, kind):
    device, tiling = ws.open_device(kind, "sm_90"), HopperTiling(64, 256, 2, 2, (1, 1), True, stages=4)
    monkeypatch.setattr(device, "sm_count", 3)
    monkeypatch.setattr(delivery, "_NAP_BYTES", 4096)  # so that the third block is far enough behind to wait
    monkeypatch.setattr(kernel, "config_for", lambda *_: Config(tiling, 1))
    a, b = (np.random.default_rng(rows).integers(-3, 4, (rows, 128)).astype(np.float16) for rows in (512, 256))
    np.testing.assert_array_equal(ws.ops.matmul(device.upload(a), device.upload(b).T).read(), a @ b.T)
