"""The backward pass's thin GEMMs. One read of a wide matrix x gives the first of these, or both:

    gradient = x.T @ thin           (columns of x, rank)
    projection = x @ weights        (tokens, rank)

A block takes a strip of x's columns in every so many bands of tokens, and leaves its share of each product.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import Fragment, Layout, Ring, SharedTile, shared_tiles, tma, wgmma
from warpsmith.blocks.vectors import HALVES, Half
from warpsmith.builder import BF16, E4M3, E5M2, F32, U32, U64, BF16x2, Builder, Kernel, Nullable, Ptr, TensorMap, kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.types.narrow import picked_bytes
from warpsmith.isa.chips import SM90A, VECTOR_BYTES, WARPGROUP_SIZE
from warpsmith.isa.occupancy import USUAL_SM_COUNT
from warpsmith.kernels.lora.finish import Shares
from warpsmith.kernels.lora.operands import BAND, Parts, Scaled, padded_rank, stages_of
from warpsmith.pointwise import Element
from warpsmith.rounding import ceil_div
from warpsmith.runtime import Queue

_PANEL_BYTES, _MOST_STEP, _MOST_CONSUMERS = 128, 256, 2
_MOST_RANK = 32  # beyond it, the shares would be about as many bytes as a second read of x
_LONE_STRIP, _LONE_BLOCKS = 128, 2  # with no projection; the blocks for each SM are short, to fit into gaps
_MOST_SUMS = 128 * WARPGROUP_SIZE  # of the gradient, in one block's registers
_REGISTERS = {1: (None, None, None), 2: (40, 88, 232), 3: (40, 88, 192)}
"""Of the three roles, by the number of warpgroups that multiply."""
_EXPONENT_BITS: dict[Element, int] = {E4M3: 4, E5M2: 5}
_SIGN_EXTENDED = 0xA280, 0xB391  # the even bytes of a word, and the odd ones


class _Tiling(NamedTuple):
    rank: int
    strip: int
    step: int
    """The columns of a stage."""
    consumers: int
    """Of the gradient, which share those."""
    stages: int


def suits(rank: int, widths: Sequence[int], element_bytes: int) -> bool:
    """Whether these kernels take an adapter of matrices whose parts have these widths."""
    has_whole_panels = math.gcd(*widths) * element_bytes % _PANEL_BYTES == 0
    return 0 < rank <= _MOST_RANK and 2 * rank % VECTOR_BYTES == 0 and has_whole_panels


@made_once
def make_gradient(half: Half, element: Element, weight: Element | None, tiling: _Tiling) -> Kernel:
    """With no type of `weight`, there is no projection."""
    (rank, strip, step, consumers, stages), is_narrow, projects = tiling, element is not half, weight is not None
    own = step // consumers
    few, some, many = _REGISTERS[projects + consumers]

    @kernel(threads=(1 + projects + consumers) * WARPGROUP_SIZE, archs=[SM90A], dependent=True)
    def lora_gradient(
        k: Builder,
        gradients: Ptr[F32],
        projections: Annotated[Ptr[F32], Nullable],
        x: TensorMap[element],  # type: ignore[valid-type]
        thin: TensorMap[half],  # type: ignore[valid-type]
        weights: TensorMap[weight or half],  # type: ignore[valid-type]
        parts: Parts,
    ) -> None:
        """The grid is (strips, turns). A block's bands are `turns` apart."""
        x_stages = shared_tiles(k, element, (BAND, step), stages)
        thin_stages = shared_tiles(k, half, (BAND, rank), stages)
        steps, left, ring = range(strip // step), k.block_id.x * strip, Ring(k, stages, projects + consumers)
        held = shared_tiles(k, weight, (rank, step) if is_narrow else (step, rank), len(steps)) if weight else None

        with k.role("load", [0], few):
            k.exit_if(k.warp_id != 0)
            for array in (x, thin, weights)[: 2 + projects]:
                k.prefetch_map(array.address)
            at, first_rank = ring.cursor(), k.uniform(parts.first_rank(left))
            k.wait_for_previous()
            with k.loop(k.block_id.y, x.rows // BAND, step=k.grid.y) as band:
                top, is_first = band * BAND, band == k.block_id.y
                with k.loop(0, len(steps)) as nth:
                    x_tile, thin_tile, column = x_stages[at.stage], thin_stages[at.stage], left + nth * step
                    more = is_first.to(U32) * held.first.nbytes if held else 0
                    full = ring.acquire(at, x_tile.nbytes + thin_tile.nbytes + more)
                    tma.load(k, x_tile, x, (top, column), full, cache="normal" if projects else "evict_first")
                    tma.load(k, thin_tile, thin, (top, first_rank), full)
                    if held:  # the strip's weights land with the first band, and stay
                        with k.if_(is_first):
                            corner = (first_rank, column) if is_narrow else (column, first_rank)
                            tma.load(k, held[nth], weights, corner, full)
                    at.advance()

        if held:
            with k.role("project", [1], some):
                at = ring.cursor()
                k.wait_for_previous()
                with k.loop(k.block_id.y, x.rows // BAND, step=k.grid.y) as band:
                    projection = wgmma.Accumulator(k, F32, (BAND, rank))
                    for number in steps:
                        ring.wait_full(at)
                        projection.mma(x_stages[at.stage], held[number].T if is_narrow else held[number], number > 0)
                        projection.wait()
                        ring.release(at.stage)
                        at.advance()
                    _store_share(projections, k.block_id.x * x.rows + band * BAND, projection.finish())

        with k.role("multiply", range(1 + projects, 1 + projects + consumers), many) as place:
            at, sums = ring.cursor(), [wgmma.Accumulator(k, F32, (own, rank)) for _ in steps]
            k.wait_for_previous()
            with k.loop(k.block_id.y, x.rows // BAND, step=k.grid.y):
                for gradient in sums:
                    ring.wait_full(at)
                    panels = x_stages[at.stage].pointer + place * (own * BAND)
                    tile = dataclasses.replace(x_stages.first, pointer=panels, stored_shape=(BAND, own))
                    gradient.mma(_widened_transpose(k, tile) if is_narrow else tile.T, thin_stages[at.stage])
                    gradient.wait()
                    ring.release(at.stage)
                    at.advance()
            for number, gradient in enumerate(sums):
                top = k.block_id.y * x.cols + left + number * step + place * own
                _store_share(gradients, top, gradient.finish(), is_narrow)

    return lora_gradient


def _widened_transpose(k: Builder, x: SharedTile[Any]) -> Fragment[BF16x2]:
    """Tensor cores cannot transpose 8 bits, and ldmatrix can only in pairs, which then part as they become bfloat16.

    So each band of x's even columns is followed by one of the odd columns beside them.
    """
    layout, bits = Layout.of_warpgroup(k, (x.shape[1] // 2, x.shape[0])), _EXPONENT_BITS[x.element]
    pairs, kept = layout.load(x.cast(BF16).T), (0x8000 | 0x7F << bits) * 0x10001

    def widened(pair: BF16x2, selector: int) -> BF16x2:
        """The same fields in a bfloat16's places differ only by the exponent's bias, even for subnormals."""
        word = pair.bitcast(U32)
        moved: BF16x2 = (picked_bytes(word, word, selector) << bits & kept).bitcast(BF16x2)
        return moved * math.ldexp(1, 128 - (1 << bits - 1))

    bands = [pairs.band(band) for band in range(layout.bands)]
    words = [widened(pair, selector) for band in bands for selector in _SIGN_EXTENDED for pair in band]
    return Fragment(dataclasses.replace(layout, bands=2 * layout.bands), words)


def _store_share(shares: Ptr[F32], top: U32, sums: Fragment[F32], is_interleaved: bool = False) -> None:
    (row, column), width, apart = sums.layout.corner, sums.layout.width, 1 + is_interleaved
    corner = shares + ((top + row * apart).to(U64) * width + column.to(U64))
    for pair, (down, right) in enumerate(sums.layout.offsets[::2]):
        band, within = divmod(down, BAND)
        below = (band // apart * BAND + within) * apart + band % apart
        sums.layout.k.store_vec(corner + (below * width + right), sums.values[2 * pair : 2 * pair + 2])


def _tiling(x: Scaled, firsts: Sequence[int], rank: int, projects: bool) -> _Tiling:
    """A wider strip leaves fewer shares of the projection, and more of the gradient."""
    (tokens, columns), unit = x.values.shape, _PANEL_BYTES // x.values.dtype.itemsize
    wanted, whole = (
        math.sqrt(tokens * columns / USUAL_SM_COUNT) if projects else _LONE_STRIP,
        math.gcd(columns, *firsts),
    )
    strips = [each for each in range(unit, _MOST_SUMS // rank + 1, unit) if whole % each == 0]
    strip = min(strips, key=lambda each: each / wanted + wanted / each)
    step = max(each for each in range(unit, _MOST_STEP + 1, unit) if strip % each == 0)
    consumers = math.gcd(step // unit, _MOST_CONSUMERS) if projects else 1
    return _Tiling(rank, strip, step, consumers, stages_of(BAND * (step * x.values.dtype.itemsize + 2 * rank)))


def enqueue_gradient(
    queue: Queue, x: Scaled, thin: Any, firsts: Sequence[int] = (0,), weights: Scaled | None = None
) -> list[Shares]:
    """The gradient's shares, and with `weights` the projection's. In 8 bits those are given transposed.

    `firsts` has the first column of each of x's parts, which goes only with its own columns of `thin` and `weights`.
    """
    (tokens, columns), rank = x.values.shape, thin.shape[1] // len(firsts)
    tiling = _tiling(x, firsts, padded_rank(rank), weights is not None)
    strips, bands = columns // tiling.strip, tokens // BAND
    turns = ceil_div(bands, ceil_div(bands, max(USUAL_SM_COUNT * (1 if weights else _LONE_BLOCKS) // strips, 1)))
    gradients = queue.empty((turns, columns, tiling.rank), F32.dtype)
    found = [Shares(gradients, (x.inverse, None), rank, tuple(firsts), by_rows=True)]
    projections = weights and queue.empty((strips, tokens, tiling.rank), F32.dtype)
    if weights:
        by_strip = tuple(first // tiling.strip for first in firsts)
        found.append(Shares(projections, (x.inverse, weights.inverse), rank, by_strip, by_rows=False))
    products = make_gradient(HALVES[thin.dtype.name], x.element, weights and weights.element, tiling)
    arrays, parts = (x.values, thin, weights.values if weights else thin), Parts.of(rank, firsts, columns)
    queue.launch(products, gradients, projections, *arrays, parts, grid=(strips, turns))
    return found
