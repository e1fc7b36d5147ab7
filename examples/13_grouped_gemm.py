"""Several GEMMs of different sizes in one launch, as a mixture of experts needs, from tables of pointers."""

import numpy as np

import warpsmith as ws
from warpsmith import F16, F32, SM80, SM86, SM89, SM90A, U32, Builder, Matrix, Ptr
from warpsmith.blocks import copy_tile, mma, shared_tiles, store_tile, wgmma

SIDE, BK = 128, 64


@ws.kernel(threads=256, registers=128, archs=[SM80, SM86, SM89, SM90A])
def grouped_gemm(
    k: Builder, cs: Ptr[Ptr[F16]], as_: Ptr[Ptr[F16]], bs: Ptr[Ptr[F16]], sizes: Matrix[U32], *, stages: int = 3
) -> None:
    """c = a @ b.T for each row (m, n, k) of `sizes`. The grid is the most tiles that any has, by the GEMMs."""
    which, is_hopper = k.block_id.y, k.chip is SM90A
    m, n, k_size = (k.uniform(k.load(sizes.at(which, axis))) for axis in range(3))
    a, b, c = (k.load(table + which) for table in (as_, bs, cs))
    k.device_assert((n % 8 == 0) & (k_size % BK == 0), "n must be a multiple of 8, and k of 64")
    across = (n + SIDE - 1) // SIDE
    k.exit_if(k.block_id.x >= (m + SIDE - 1) // SIDE * across)
    top, left = (each * SIDE for each in divmod(k.block_id.x, across))
    a, b = a + top * k_size, b + left * k_size
    a_stages, b_stages = (shared_tiles(k, F16, (SIDE, BK), stages) for _ in range(2))

    def fetch(stage: U32 | int, along_k: U32 | int) -> None:
        for tiles, source, rows in ((a_stages, a, m - top), (b_stages, b, n - left)):
            copy_tile(k, tiles[stage], source + along_k, k_size, rows=k.select(k_size > along_k, rows, 0))
        k.commit_copies()

    for ahead in range(stages - 1):
        fetch(ahead, ahead * BK)
    # Each warpgroup takes half the rows.
    half, stage = k.warp_id // 4 * 64, k.var(U32, 0)
    sums = wgmma.Accumulator(k, F32, (64, SIDE)) if is_hopper else mma.Accumulator(k, F32, (64, SIDE), warps=(2, 2))
    with k.loop(0, k_size, step=BK) as along_k:
        k.wait_copies(pending=stages - 2)
        k.barrier()  # this stage has landed
        sums.mma(a_stages[stage].rows(half, 64), b_stages[stage].T)
        sums.wait(pending=1)
        k.barrier()  # every warp has finished with the one before
        fetch(k.select(stage == 0, stages - 1, stage - 1), along_k + (stages - 1) * BK)
        stage.set(k.select(stage == stages - 1, 0, stage + 1))

    result = shared_tiles(k, F16, (SIDE, SIDE), over=a_stages[0].pointer)[0]
    finished = sums.finish()
    k.wait_copies()  # those beyond the end bring zeros
    k.barrier()
    finished.store(result.rows(half, 64))
    k.barrier()
    store_tile(k, c + top * n + left, n, result, rows=m - top, columns=n - left)


if __name__ == "__main__":
    rng, sizes = np.random.default_rng(0), [(130, 136, 320), (7, 264, 64), (0, 8, 64), (64, 8, 128)]
    a = [rng.integers(-2, 3, (m, k)).astype(np.float16) for m, _, k in sizes]
    b = [rng.integers(-2, 3, (n, k)).astype(np.float16) for _, n, k in sizes]
    device = ws.open_device()
    c = [device.allocate((m, n), np.float16) for m, n, _ in sizes]
    tables = [ws.pointer_table(each) for each in (c, [*map(device.upload, a)], [*map(device.upload, b)])]
    tiles = max(-(-m // SIDE) * -(-n // SIDE) for m, n, _ in sizes)
    grouped_gemm.launch(*tables, device.upload(np.array(sizes, np.uint32)), grid=(tiles, len(sizes)))

    for product, left, right in zip(c, a, b, strict=True):
        assert (product.read() == left.astype(np.float32) @ right.T).all()
    print(f"{len(sizes)} GEMMs in one launch are exact on {device}.")
