import operator

import numpy as np
import pytest

import warpsmith as ws
from support.kernels import run
from warpsmith import F32, U32, U64, Ptr
from warpsmith.blocks import random_bits, reduce_block, reduce_lanes


@pytest.mark.parametrize("threads", [32, 96, 128, 1024, (16, 6)])
def test_reductions_reach_every_thread(device, threads):
    @ws.kernel(threads=threads)
    def reduce(k, sums: Ptr[F32], peaks: Ptr[F32]):
        at = k.warp_id * 32 + k.lane_id
        mine = k.load(sums + at)
        k.store(peaks + at, reduce_lanes(k, k.maximum, mine, lanes=8))
        k.store(sums + at, reduce_block(k, operator.add, mine))

    x = np.random.default_rng(0).integers(-99, 99, np.prod(threads)).astype(np.float32)
    sums, peaks = run(device, reduce, x, np.zeros_like(x))
    np.testing.assert_array_equal(sums, x.sum())
    np.testing.assert_array_equal(peaks, x.reshape(-1, 8).max(axis=1).repeat(8))


@pytest.mark.parametrize(
    "reduce", [lambda k, x: reduce_block(k, operator.add, x), lambda k, x: reduce_lanes(k, max, x, 6)]
)
def test_a_reduction_that_would_miss_threads_is_refused(reduce):
    @ws.kernel(threads=48)
    def uneven(k, out: Ptr[U32]):
        k.store(out, reduce(k, k.thread_id.x))

    with pytest.raises(ws.BuildError, match=r"whole warps|power of two"):
        uneven.build("sm_90")


def test_random_bits_are_splitmix64(device):
    @ws.kernel(threads=4)
    def draw(k, out: Ptr[U64], seed: U64):
        k.store(out + k.thread_id.x, random_bits(seed, k.const(U32, 0), k.thread_id.x))

    (bits,) = run(device, draw, np.zeros(4, np.uint64), 0)
    assert bits[1:].tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]  # its published start
