"""A side job is done once, whether or not the GEMM has warps to spare for it."""

from unittest import mock

import numpy as np
import pytest

import warpsmith as ws
from support.products import normal
from warpsmith.isa.chips import SM90A
from warpsmith.kernels.adamw import AdamW
from warpsmith.kernels.catalog.dry_run import DryRun
from warpsmith.kernels.decoder.update import make_side_update
from warpsmith.kernels.gemm import enqueue_gemm, side_job
from warpsmith.kernels.gemm.hopper.kernel import make_hopper
from warpsmith.kernels.gemm.hopper.tiling import possible
from warpsmith.kernels.gemm.side_job import Crew, SideJob
from warpsmith.runtime import Eager


def count_visits(k: ws.Builder, crew: Crew, visits: ws.Ptr[ws.U32], count: ws.U32):
    with k.loop(crew.warp * 32 + k.lane_id, count, crew.warps * 32) as at:
        k.store(visits + at, k.load(visits + at) + 1)


@pytest.mark.parametrize(
    ("rows", "k_size", "portable", "runs_alone"),
    [(136, 64, False, False), (8, 4096, False, True), (8, 64, True, True), (0, 64, False, True)],
    ids=["under the GEMM", "split-K", "portable", "empty"],
)
def test_each_element_is_visited_once(one_device, monkeypatch, rows, k_size, portable, runs_alone):
    monkeypatch.setattr(side_job, "_BLOCKS_ALONE", 2)
    a, b, visits = normal(rows, k_size), normal(k_size, 72), one_device.allocate(1000, np.uint32)
    job = SideJob(count_visits, (visits, visits.size))
    with mock.patch.object(side_job, "_make_alone", wraps=side_job._make_alone) as alone:
        result = enqueue_gemm(Eager(visits), *map(one_device.upload, (a, b)), portable=portable, side_job=job)
    assert (visits.read() == 1).all()
    assert alone.called == runs_alone
    np.testing.assert_allclose(result.read().astype(float), a.astype(float) @ b.astype(float), rtol=2**-8, atol=1e-3)


def test_adamw_fits_in_the_registers_that_three_consumers_leave():
    run = DryRun(SM90A)
    with mock.patch("warpsmith.kernels.gemm.dispatch._run") as seen:
        enqueue_gemm(run, *[run.empty((512, 512), ws.BF16.dtype)] * 2)
    spec = seen.call_args.args[1].spec
    tiling = next(each for each in possible(spec) if each.consumers == 3)
    update = make_side_update(AdamW(None, decay=0.1), ws.BF16, ws.F32, 1152)
    listing = ws.disassemble_cubin(make_hopper(spec, tiling, False, False, update).build("sm_90a").cubin)
    assert "MUFU.SQRT" in listing
    assert "STL" not in listing
