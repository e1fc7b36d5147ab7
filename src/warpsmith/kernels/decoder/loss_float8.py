"""The loss of a step in FP8, on either side of the GEMM that gives the logits.

Eight bits have too little range for the one offset a row of loss.py. So with y = logit * log2(e), that GEMM stores
e = 2 ** (y - offset) in E4M3, where each block of 128 words has the offset that makes its greatest `2 ** TOP`.
The offsets then become block scales, with which the input's gradient reads the exponentials as they lie.
The table's gradient sums over tokens, along which those scales vary, so its operand takes a pass of its own.
"""

import math
import operator
from typing import Annotated

from warpsmith.blocks import reduce_lanes, tree
from warpsmith.blocks.reduce import dot
from warpsmith.blocks.vectors import Half
from warpsmith.builder import (
    E4M3,
    E5M2,
    F32,
    F64,
    I32,
    U32,
    Builder,
    Kernel,
    Matrix,
    Nullable,
    Ptr,
    Strided,
    kernel,
    maths,
)
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.isa.chips import VECTOR_BYTES, WARP_SIZE
from warpsmith.kernels.decoder.loss import LOG2_E, Place, over_column, target_of
from warpsmith.kernels.decoder.quantize import Stack, StackStrides
from warpsmith.kernels.decoder.rows import GROUP, RUN, THREADS, WARPS, Norm, dot_rows, own_row
from warpsmith.kernels.gemm.block_scales import BLOCK
from warpsmith.rounding import ceil_div

TOP = 8
_NEGLIGIBLE = 2.0**-60
_LANES_ACROSS = GROUP // RUN
_TILES = (2, 4)
"""A block's warps along the words and along the tokens, each with 64 of both."""


@made_once
def make_aim(half: Half, norm: Norm) -> Kernel:
    @kernel(threads=THREADS, dependent=True)
    def aim_at_targets(
        k: Builder,
        scales: Ptr[F32],
        slopes: Ptr[F32],
        aims: Ptr[F32],
        x: Matrix[half],  # type: ignore[valid-type]
        rows: Matrix[E4M3],
        table: Matrix[E4M3],
        targets: Ptr[I32],
        x_inverse: Ptr[F32],
        table_inverse: Ptr[F32],
    ) -> None:
        """A warp for each token gives its inverse RMS, what turns its products into y, and its target's y."""
        k.wait_for_previous()
        at, (_, target) = own_row(k), target_of(k, targets, table)
        scale = norm.inverse_rms(dot_rows(k, x.at(at, 0), x.at(at, 0), norm.width))
        slope = scale * (k.load(x_inverse) * k.load(table_inverse) * LOG2_E)
        aim = slope * dot_rows(k, rows.at(at, 0), table.at(target, 0), norm.width)
        with k.if_(k.lane_id == 0):
            for array, value in ((scales, scale), (slopes, slope), (aims, aim)):
                k.store(array + at, value)

    return aim_at_targets


@made_once
def make_start_backward(norm: Norm) -> Kernel:
    @kernel(threads=THREADS, dependent=True)
    def start_backward(
        k: Builder,
        losses: Ptr[F32],
        factors: Ptr[F32],
        pulls: Ptr[F32],
        largest: Annotated[Ptr[F32], Nullable],
        block_scales: Matrix[F32],
        by_token: Matrix[F32],
        exponentials: Matrix[E4M3],
        offsets: Matrix[F32],
        sums: Matrix[F32],
        moments: Matrix[F32],
        scales: Ptr[F32],
        aims: Ptr[F32],
        targets: Ptr[I32],
        loss_scale: Ptr[F64],
        share: Ptr[F32],
    ) -> None:
        """Each token's loss, and the logits' gradient as exponentials * block_scales * factors, with its `largest`.

        `by_token` is the transpose of `block_scales`, in which a GEMM finds its next ones in the L1 cache.
        A target's own gradient is minus the sum of the others', so its block is written again with a scale for that.
        """
        k.wait_for_previous()
        at, token = own_row(k), k.block_id.x * WARPS + k.thread_id.x % WARPS

        def target_at(token: U32) -> U32:
            return k.minimum(k.load(targets + token).bitcast(U32), exponentials.cols - 1)

        (top,) = over_column(k, k.maximum, [-math.inf], offsets.rows, lambda place: [k.load(offsets.at(*place))])
        tops = k.shared(F32, (WARPS,))
        with k.if_(k.lane_id == 0):
            k.store(tops.at(k.warp_id), top)
        k.barrier()
        its_top, its_aim, its_block = (
            k.load(tops.at(k.thread_id.x % WARPS)),
            k.load(aims + token),
            target_at(token) // BLOCK,
        )

        def terms(place: Place) -> list[F32]:
            offset, total, moment = (k.load(each.at(*place)) for each in (offsets, sums, moments))
            weight = k.select(place[0] == its_block, 0.0, maths.exp2_approx(offset - its_top))
            return [weight * total, weight * k.fma(total, offset - its_aim, moment), weight]

        def store_scale(place: Place, value: F32) -> None:
            k.store(block_scales.at(*place), value)
            k.store(by_token.at(*reversed(place)), value)

        others, moment = over_column(
            k, operator.add, [0.0, 0.0], offsets.rows, terms, lambda at, own: store_scale(at, own[2])
        )

        target, aim, run = target_at(at), k.load(aims + at), BLOCK // WARP_SIZE
        first, offset = target // BLOCK * BLOCK + k.lane_id * run, k.load(offsets.at(target // BLOCK, at))
        is_inside, weight = first < exponentials.cols, maths.exp2_approx(offset - top)
        place = exponentials.at(at, k.minimum(first, exponentials.cols - run))
        stored = [each.to(F32) for each in k.load_vec(place, run)]
        own = [k.select(is_inside & (first + n != target), each * weight, 0.0) for n, each in enumerate(stored)]
        gaps = [maths.log2_approx(k.maximum(each, _NEGLIGIBLE)) + (offset - aim) for each in stored]
        others = maths.maximum(others + reduce_lanes(k, operator.add, tree(operator.add, own)), _NEGLIGIBLE)
        moment += reduce_lanes(k, operator.add, dot(k, own, gaps))
        stretch = maths.reciprocal_approx(others) * 2.0**TOP
        with k.if_(is_inside):
            again = [k.select(first + n == target, -(2.0**TOP), each * stretch) for n, each in enumerate(own)]
            k.store_vec(place, [each.to(E4M3) for each in again])

        with k.if_(k.lane_id == 0):
            is_counted, scale = k.load(targets + at) >= 0, k.load(scales + at)
            total = others + maths.exp2_approx(aim - top)
            of_loss = k.load(loss_scale).to(F32) * k.load(share) * maths.reciprocal_approx(total)
            factor = k.select(is_counted, of_loss * scale, 0.0)
            k.store(losses + at, k.select(is_counted, (maths.log2_approx(total) + (top - aim)) * math.log(2), 0.0))
            k.store(factors + at, factor)
            k.store(pulls + at, moment * factor * scale * (math.log(2) * norm.share))
            store_scale((target // BLOCK, at), others * 2.0**-TOP)
            with k.if_(~largest.is_null):
                k.store(largest + at, others * factor)

    return start_backward


def transposing_grid(tokens: int, words: int) -> tuple[int, int]:
    return ceil_div(words, GROUP * _TILES[0]), ceil_div(tokens, GROUP * _TILES[1])


@kernel(threads=math.prod(_TILES) * WARP_SIZE, dependent=True)
def transpose_gradient(
    k: Builder,
    columns: Annotated[Ptr[E5M2], Strided],
    columns_strides: StackStrides,
    exponentials: Matrix[E4M3],
    block_scales: Matrix[F32],
    factors: Ptr[F32],
    scale: Ptr[F32],
) -> None:
    """The logits' gradient, transposed and with one scale. A thread takes 8 words of 16 tokens."""
    (low, right), (down, across) = divmod(k.warp_id, _TILES[0]), divmod(k.lane_id, _LANES_ACROSS)
    word = (k.block_id.x * _TILES[0] + right) * GROUP + across * RUN
    first = (k.block_id.y * _TILES[1] + low) * GROUP + down * VECTOR_BYTES
    k.wait_for_previous()
    k.exit_if((word >= exponentials.cols) | (first >= exponentials.rows))
    loaded = [k.load_vec(exponentials.at(first + at, word), RUN, cache="evict_first") for at in range(VECTOR_BYTES)]
    starts, own_scale = (block_scales.at(word // BLOCK, first), factors + first), k.load(scale)
    pairs = [[each for at in range(0, VECTOR_BYTES, 4) for each in k.load_vec(start + at, 4)] for start in starts]
    multipliers = [of_block * (factor * own_scale) for of_block, factor in zip(*pairs, strict=True)]
    for at, values in enumerate(zip(*loaded, strict=True)):
        scaled = [(each.to(F32) * factor).to(E5M2) for each, factor in zip(values, multipliers, strict=True)]
        k.store_vec(Stack(columns, columns_strides).at(k, word + at, first), scaled)
