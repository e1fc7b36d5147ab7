"""The forward pass's thin GEMM, t = x @ A.T. A block takes a band of tokens, and streams both operands."""

import math
import operator
from typing import Annotated, Any

from warpsmith.blocks import Ring, shared_tiles, tma, wgmma
from warpsmith.blocks.vectors import HALVES, Half
from warpsmith.builder import F32, U32, U64, Builder, Kernel, Ptr, Strided, TensorMap, kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.isa.chips import SM90A, WARPGROUP_SIZE
from warpsmith.kernels.lora.operands import BAND, Inverse, Scaled, padded_rank, product_of, stages_of
from warpsmith.pointwise import Element
from warpsmith.runtime import Queue, view_of

_STEP_BYTES = 256


@made_once
def make_projection(half: Half, element: Element, weight: Element, rank: int, step: int) -> Kernel:
    """A stage has `step` of x's columns."""
    stages = stages_of(element.dtype.itemsize * step * (BAND + rank))

    @kernel(threads=2 * WARPGROUP_SIZE, archs=[SM90A], dependent=True)
    def lora_projection(
        k: Builder,
        out: Annotated[Ptr[half], Strided],  # type: ignore[valid-type]
        stride: U32,
        x: TensorMap[element],  # type: ignore[valid-type]
        x_inverse: Inverse,
        a: TensorMap[weight],  # type: ignore[valid-type]
        a_inverse: Inverse,
    ) -> None:
        x_stages = shared_tiles(k, element, (BAND, step), stages)
        a_stages = shared_tiles(k, weight, (rank, step), stages)
        top, ring = k.block_id.x * BAND, Ring(k, stages, consumers=1)

        with k.role("load", [0], None):
            k.exit_if(k.warp_id != 0)
            for array in (x, a):
                k.prefetch_map(array.address)
            at = ring.cursor()
            k.wait_for_previous()
            with k.loop(0, x.cols, step=step) as left:
                full = ring.acquire(at, x_stages.first.nbytes + a_stages.first.nbytes)
                tma.load(k, x_stages[at.stage], x, (top, left), full, cache="evict_first")
                tma.load(k, a_stages[at.stage], a, (0, left), full)
                at.advance()

        with k.role("multiply", [1], None):
            at, terms = ring.cursor(), wgmma.Accumulator(k, F32, (BAND, rank))
            sums = terms.layout.full(k.const(F32, 0.0)).variable()
            k.wait_for_previous()
            factor = product_of(k, x_inverse, a_inverse)
            with k.loop(0, x.cols, step=step):
                ring.wait_full(at)
                terms.mma(x_stages[at.stage], a_stages[at.stage].T, accumulate=False)
                sums.set(sums.map(operator.add, terms.finish()))  # in the tensor cores, 8-bit terms would lose bits
                ring.release(at.stage)
                at.advance()
            (row, column), values = sums.layout.corner, [(each * factor).to(half) for each in sums.values]
            for pair, (down, right) in enumerate(sums.layout.offsets[::2]):
                with k.if_(column + right < a.rows):
                    offset = (top + row + down).to(U64) * stride.to(U64) + (column + right).to(U64)
                    k.store_vec(out + offset, values[2 * pair : 2 * pair + 2])

    return lora_projection


def enqueue_projection(queue: Queue, out: Any, x: Scaled, a: Scaled) -> None:
    """out = x @ a.T, in 16 bits."""
    (tokens, columns), rank = x.values.shape, padded_rank(out.shape[1])
    step = math.gcd(columns, _STEP_BYTES // x.values.dtype.itemsize)
    project = make_projection(HALVES[out.dtype.name], x.element, a.element, rank, step)
    queue.launch(project, out, view_of(out).strides[0], *x, *a, grid=tokens // BAND)
