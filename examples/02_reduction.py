"""Sum each row of a matrix: a loop with state, shuffles within a warp, and shared memory between warps."""

import numpy as np

import warpsmith as ws
from warpsmith import F32, Builder, Matrix, Ptr

WARPS = 4


@ws.kernel(threads=32 * WARPS)
def row_sums(k: Builder, out: Ptr[F32], x: Matrix[F32]) -> None:
    """A block for each row. `ws.blocks.reduce_block` does all that follows the loop in one call."""
    row = k.block_id.x
    own = k.var(F32, 0.0)  # values are immutable, so a loop's state is a variable
    with k.loop(k.thread_id.x, x.cols, step=32 * WARPS) as column:
        own.set(own + k.load(x.at(row, column)))

    total = own.get()
    for distance in (16, 8, 4, 2, 1):  # Python's `for` unrolls
        total += k.shuffle_xor(total, distance)

    by_warp = k.shared(F32, WARPS, align=16)
    with k.if_(k.lane_id == 0):
        k.store(by_warp.at(k.warp_id), total)
    k.barrier()  # take this out, and the emulator reports the race
    with k.if_(k.thread_id.x == 0):
        first, *others = k.load_vec(by_warp.at(0), WARPS)
        k.store(out + row, sum(others, first))


values = np.random.default_rng(0).random((5, 1000), np.float32)
device = ws.open_device()
out = device.allocate(len(values), np.float32)
row_sums.launch(out, device.upload(values), grid=len(values))

np.testing.assert_allclose(out.read(), values.sum(1, np.float64), rtol=1e-6)
print(f"Row sums on {device}: {out.read()}")
