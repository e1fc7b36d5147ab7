"""A warp-specialised product runs with no false alarm, and each mistake that can be made in it is named."""

import functools

import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from warpsmith import BF16, F32, SM90A, U32, Builder, TensorMap
from warpsmith.blocks import tma, wgmma
from warpsmith.blocks.ring import Ring
from warpsmith.blocks.tile import shared_tile, shared_tiles

ROWS, COLUMNS, DEPTH = 128, 64, 64


@functools.cache
def product(flaw="", cluster=1):
    """c = a @ b.T, where b has one tile of rows. Each block takes every so manyth tile of a."""

    @ws.kernel(threads=384, archs=[SM90A], **({"cluster": cluster} if cluster > 1 else {}))
    def kernel(k: Builder, c: TensorMap[BF16], a: TensorMap[BF16], b: TensorMap[BF16], rows: U32) -> None:
        left, right = (shared_tiles(k, BF16, (side, DEPTH), 2) for side in (ROWS, COLUMNS))
        staging, ring = shared_tile(k, BF16, (ROWS, COLUMNS)), Ring(k, 2, consumers=2, multicast=[tma.Sharers(cluster)])
        with k.role("load", [0], 40):
            k.exit_if(k.warp_id != 0)
            at = ring.cursor()
            with k.loop(k.block_id.x * ROWS, rows, k.grid.x * ROWS) as top, k.loop(0, a.cols, DEPTH) as depth:
                surplus = {"expects too much": 16, "expects too little": -right[0].nbytes}.get(flaw, 0)
                full = ring.acquire(at, left[0].nbytes + right[0].nbytes + surplus)
                tma.load(k, left[at.stage], a, (top, depth), full)
                tma.load(k, right[at.stage], b, (0, depth), full, multicast=tma.Sharers(cluster))
                at.advance()
            if flaw != "leaves early":
                ring.drain(at)
        with k.role("multiply", [1, 2], 232):
            at, warp = ring.cursor(), k.warp_id - 4
            with k.loop(k.block_id.x * ROWS, rows, k.grid.x * ROWS) as top:
                sums = wgmma.Accumulator(k, F32, (64, COLUMNS))
                with k.loop(0, a.cols, DEPTH):
                    if flaw != "no wait for the load":
                        ring.wait_full(at)
                    sums.mma(left[at.stage].rows(warp // 4 * 64, 64), right[at.stage].T)
                    sums.wait(flaw == "releases early")
                    ring.release(at.stage)
                    at.advance()
                if flaw != "no wait for the store":
                    k.wait_stores()
                sums.finish().to(BF16).store(staging.rows(warp // 4 * 64, 64))
                if flaw != "no fence":
                    k.fence_async()
                mine = warp ^ 1 if flaw == "another warp's rows" else warp
                tma.store(k, c, (top + mine * 16, 0), staging.rows(mine * 16, 16))
                k.commit_stores()
            if flaw != "no last wait":
                k.wait_stores()

    return kernel


def run(flaw="", cluster=1, grid=2, rows=500, columns=56, depth=200):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, (side, depth)).astype(ml_dtypes.bfloat16) for side in (rows, columns))
    c = np.zeros((rows, columns), a.dtype)
    product(flaw, cluster).launch(c, a, b, rows + -rows % (ROWS * grid), grid=grid)
    np.testing.assert_array_equal(c, (a.astype(np.float32) @ b.T.astype(np.float32)).astype(c.dtype))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("cluster", [1, 2, 4])
def test_a_ring_raises_no_alarm(cluster, seed):
    with ws.emulate(seed=seed):
        run(cluster=cluster, grid=max(cluster, 2))


def test_a_grid_as_wide_as_an_h100():
    run(cluster=2, grid=132, rows=132 * ROWS, depth=8)


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("no wait for the load", "comes before the wait for an asynchronous"),
        ("expects too little", "comes before the wait for an asynchronous"),
        ("releases early", "a bulk copy's store at .* comes before the wait for an asynchronous read there"),
        ("no wait for the store", "shared store at .* comes before the wait for an asynchronous read there"),
        ("no fence", "no proxy fence comes between a thread's write and a bulk copy's load"),
        ("another warp's rows", "nothing orders a bulk copy's load at .* with another thread's write"),
        ("no last wait", "the block exits while a copy may still use its shared memory"),
        ("expects too much", r"threads 128-383 wait at the mbarrier at \w+ for phase 0, which lacks 16 bytes"),
    ],
)
def test_mistakes_are_named(flaw, message):
    with pytest.raises(ws.KernelFault, match=message):
        run(flaw)


def test_a_block_must_outlive_the_arrivals_of_its_peers():
    with pytest.raises(ws.KernelFault, match=r"exits while block \(1, 0, 0\) may still use its shared memory"):
        run("leaves early", cluster=2)
