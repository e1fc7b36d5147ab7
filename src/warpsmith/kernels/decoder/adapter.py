"""LoRA's thin GEMMs on Hopper. They are bound by memory, so one read of a wide matrix x serves two products:

    projection = x @ weights        (tokens, rank)
    gradient = x.T @ thin           (columns of x, rank)

A block takes a strip of x's columns in every so many bands of 64 tokens. It leaves its share of each product, and a
second kernel adds the shares in order, so the bits are the same on every run.
"""

import dataclasses
import math
import operator
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import Fragment, Layout, Ring, SharedTile, shared_tiles, tma, tree, wgmma
from warpsmith.blocks.vectors import ELEMENTS, HALVES, Element, Half
from warpsmith.builder import E4M3, E5M2, BF16, F32, U32, U64, BF16x2, Builder, Kernel, Nullable, Ptr, Record, Strided, TensorMap, kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.types.narrow import picked_bytes
from warpsmith.isa.chips import SM90A, WARPGROUP_SIZE
from warpsmith.kernels.gemm.call import element_of
from warpsmith.rounding import ceil_div, round_up
from warpsmith.runtime import Queue, view_of

BAND = wgmma.ROWS
_RANK_UNIT = 16
_PANEL_BYTES = 128
_SMS = 132
"""A constant, and not the card's own count, because it decides the order of the sums."""
_MOST_SUMS = 128 * WARPGROUP_SIZE  # of the gradient, in one block's registers
_FINISHING_THREADS, _FLIGHT = 128, 8
_EXPONENT_BITS = {E4M3: 4, E5M2: 5}
_SIGN_EXTENDED = 0xA280, 0xB391  # the even bytes of a word, and the odd ones
_Inverse = Annotated[Ptr[F32], Nullable]
TUNE = {"sharing": 2, "columns": False, "direct": True, "trim": True, "forward": "own", "order": "early", "up": True, "nomargin": False, "early": 0, "tail": False, "step": 256, "ring": 128, "fused": None, "outer": 256, "sms": 132, "cache": "normal", "outer_cache": "normal", "fstep": 256, "fring": 128, "fcache": "normal"}


class Scaled(NamedTuple):
    """A matrix, and if it has 8 bits, the float32 number that undoes its scale."""

    values: Any
    inverse: Any = None


class Parts(NamedTuple):
    """Up to three matrices that are fused along x's columns. Each has `rank` columns of the thin matrices."""

    rank: U32
    second: U32
    third: U32
    """Where those two start, or else the end."""

    def first_rank(self, k: Builder, column: U32) -> U32:
        """Of the part that has this column of x."""
        return ((column >= self.second).to(U32) + (column >= self.third).to(U32)) * self.rank


_PARTS = Record(Parts)


def _transposed(k: Builder, x: SharedTile[Any]) -> SharedTile[Any] | Fragment[Any]:
    """x.T as an operand. Tensor cores cannot transpose 8 bits, so those come in pairs, and are widened to bfloat16.

    Each band of even columns is then followed by one of the odd columns beside them.
    """
    if x.element not in _EXPONENT_BITS:
        return x.T
    layout, bits = Layout.of_warpgroup(k, (x.shape[1] // 2, x.shape[0])), _EXPONENT_BITS[x.element]
    pairs, kept = layout.load(x.cast(BF16).T), (0x8000 | 0x7F << bits) * 0x10001

    def widened(pair: Any, selector: int) -> BF16x2:
        word = pair.bitcast(U32)
        return (picked_bytes(word, word, selector) << bits & kept).bitcast(BF16x2) * 2.0 ** (128 - 2 ** (bits - 1))

    words = [widened(pair, each) for band in range(layout.bands) for each in _SIGN_EXTENDED for pair in pairs.band(band)]
    return Fragment(dataclasses.replace(layout, bands=2 * layout.bands), words)


@made_once
def make_adapter_gradient(
    element: Any, half: Half, weight: Any, rank: int, strip: int, step: int, sharing: int, ring_kb: int, cache: Any, early: int
) -> Kernel:
    """A stage has `step` of a strip's columns. With no type of `weight`, there is no projection."""
    is_narrow, projects, own = element is not half, weight is not None, step // sharing
    stages = max(min(ring_kb * 1024 // (BAND * (step * element.dtype.itemsize + 2 * rank)), 12), 2)

    @kernel(threads=(1 + projects + sharing) * WARPGROUP_SIZE, archs=[SM90A], dependent=True)
    def adapter_gradient(
        k: Builder,
        gradients: Ptr[F32],
        projections: Annotated[Ptr[F32], Nullable],
        x: TensorMap[element],  # type: ignore[valid-type]
        thin: TensorMap[half],  # type: ignore[valid-type]
        weights: TensorMap[weight or half],  # type: ignore[valid-type]
        parts: Parts,
        last: U32,
    ) -> None:
        """The grid is (strips, turns). Shares are (turns, columns, rank) and (strips, tokens, rank)."""
        x_stages, thin_stages = shared_tiles(k, element, (BAND, step), stages), shared_tiles(k, half, (BAND, rank), stages)
        steps, left, ring = range(strip // step), k.block_id.x * strip, Ring(k, stages, projects + sharing)
        own_weights = shared_tiles(k, weight, (rank, step) if is_narrow else (step, rank), len(steps)) if projects else None
        few, some, many = (40, 88, 192) if projects + sharing == 3 else (None, None, None)

        def top_of(band: U32) -> U32:
            return k.uniform(k.select(last == 0, band, last - band) * BAND)

        with k.role("load", [0], few):
            k.exit_if(k.warp_id != 0)
            for array in (x, thin, weights)[: 2 + projects]:
                k.prefetch_map(array.address)
            at, first_rank = ring.cursor(), k.uniform(parts.first_rank(k, left))
            k.wait_for_previous()
            if early: k.let_next_start()
            with k.loop(k.block_id.y, x.rows // BAND, step=k.grid.y) as band:
                top, is_first = top_of(band), band == k.block_id.y
                with k.loop(0, len(steps)) as number:
                    x_tile, thin_tile, column = x_stages[at.stage], thin_stages[at.stage], left + number * step
                    more = is_first.to(U32) * own_weights.first.nbytes if own_weights else 0
                    full = ring.acquire(at, x_tile.nbytes + thin_tile.nbytes + more)
                    tma.load(k, x_tile, x, (top, column), full, cache=cache)
                    tma.load(k, thin_tile, thin, (top, first_rank), full)
                    if own_weights:
                        with k.if_(is_first):
                            corner = (first_rank, column) if is_narrow else (column, first_rank)
                            tma.load(k, own_weights[number], weights, corner, full)
                    at.advance()

        if own_weights:
            with k.role("project", [1], some):
                at = ring.cursor()
                k.wait_for_previous()
                if early: k.let_next_start()
                with k.loop(k.block_id.y, x.rows // BAND, step=k.grid.y) as band:
                    projection = wgmma.Accumulator(k, F32, (BAND, rank))
                    for number in steps:
                        ring.wait_full(at)
                        b = own_weights[number].T if is_narrow else own_weights[number]
                        projection.mma(x_stages[at.stage], b, accumulate=number > 0)
                        projection.wait()
                        ring.release(at.stage)
                        at.advance()
                    _store_share(projections, k.block_id.x * x.rows + top_of(band), projection.finish())

        with k.role("multiply", range(1 + projects, 1 + projects + sharing), many) as place:
            at, sums = ring.cursor(), [wgmma.Accumulator(k, F32, (own, rank)) for _ in steps]
            k.wait_for_previous()
            if early: k.let_next_start()
            with k.loop(k.block_id.y, x.rows // BAND, step=k.grid.y):
                for gradient in sums:
                    ring.wait_full(at)
                    stage = x_stages[at.stage]
                    tile = dataclasses.replace(stage, pointer=stage.pointer + place * (own * BAND), stored_shape=(BAND, own))
                    gradient.mma(_transposed(k, tile), thin_stages[at.stage])
                    gradient.wait()
                    ring.release(at.stage)
                    at.advance()
            for number, gradient in enumerate(sums):
                top = k.block_id.y * x.cols + left + number * step + place * own
                _store_share(gradients, top, gradient.finish(), is_narrow)

    return adapter_gradient


def _store_share(shares: Ptr[F32], top: U32, sums: Fragment[F32], is_interleaved: bool = False) -> None:
    (row, column), width, apart = sums.layout.corner, sums.layout.width, 1 + is_interleaved
    corner = shares + ((top + row * apart).to(U64) * width + column.to(U64))
    for at, (down, right) in enumerate(sums.layout.offsets[::2]):
        band, within = divmod(down, BAND)
        below = (band // apart * BAND + within) * apart + band % apart
        sums.layout.k.store_vec(corner + (below * width + right), sums.values[2 * at : 2 * at + 2])


def _factor(k: Builder, *numbers: Ptr[F32]) -> F32:
    """The product of those that are there."""
    return tree(operator.mul, [k.load_if(~each.is_null, each, 1.0) for each in numbers])


@made_once
def make_projection(element: Any, weight: Any, half: Half, rank: int, step: int, ring_kb: int, cache: Any, early: int) -> Kernel:
    stages = max(min(ring_kb * 1024 // (element.dtype.itemsize * step * (BAND + rank)), 12), 2)

    @kernel(threads=2 * WARPGROUP_SIZE, archs=[SM90A], dependent=True)
    def adapter_projection(
        k: Builder,
        out: Annotated[Ptr[half], Strided],  # type: ignore[valid-type]
        stride: U32,
        x: TensorMap[element],  # type: ignore[valid-type]
        x_inverse: _Inverse,
        weights: TensorMap[weight],  # type: ignore[valid-type]
        weights_inverse: _Inverse,
    ) -> None:
        x_stages, weight_stages = shared_tiles(k, element, (BAND, step), stages), shared_tiles(k, weight, (rank, step), stages)
        top, ring = k.block_id.x * BAND, Ring(k, stages, consumers=1)
        with k.role("load", [0], None):
            k.exit_if(k.warp_id != 0)
            for array in (x, weights):
                k.prefetch_map(array.address)
            at = ring.cursor()
            k.wait_for_previous()
            if early: k.let_next_start()
            with k.loop(0, x.cols, step=step) as left:
                full = ring.acquire(at, x_stages.first.nbytes + weight_stages.first.nbytes)
                tma.load(k, x_stages[at.stage], x, (top, left), full, cache=cache)
                tma.load(k, weight_stages[at.stage], weights, (0, left), full)
                at.advance()
        with k.role("multiply", [1], None):
            at, sums = ring.cursor(), wgmma.Accumulator(k, F32, (BAND, rank))
            total = sums.layout.full(k.const(F32, 0.0)).variable()
            k.wait_for_previous()
            if early: k.let_next_start()
            factor = _factor(k, x_inverse, weights_inverse)
            with k.loop(0, x.cols, step=step):
                ring.wait_full(at)
                sums.mma(x_stages[at.stage], weight_stages[at.stage].T, accumulate=False)
                total.set(total.map(operator.add, sums.finish()))
                ring.release(at.stage)
                at.advance()
            row, column = sums.layout.corner
            for place, (down, right) in enumerate(sums.layout.offsets[::2]):
                with k.if_(column + right < weights.rows):
                    target = out + ((top + row + down).to(U64) * stride.to(U64) + (column + right).to(U64))
                    k.store_vec(target, [(each * factor).to(half) for each in total.values[2 * place : 2 * place + 2]])

    return adapter_projection


def _element(array: Any) -> Any:
    return element_of(array.dtype, "an adapter's operand")


def enqueue_projection(queue: Queue, out: Any, x: Scaled, weights: Scaled) -> None:
    """out = x @ weights.T."""
    (tokens, columns), size = x.values.shape, x.values.dtype.itemsize
    rank, step = round_up(out.shape[1], _RANK_UNIT), math.gcd(columns, TUNE["fstep"] * 2 // size)
    elements = map(_element, (x.values, weights.values, out))
    project = make_projection(*elements, rank, step, TUNE["fring"], TUNE["fcache"], TUNE["early"] & 1)
    queue.launch(project, out, view_of(out).strides[0], *x, *weights, grid=tokens // BAND)


class _Sum(NamedTuple):
    """Part p adds the shares from edges[p] to edges[p + 1], or with `by_rows` has those rows."""

    row_stride: U32
    rank_stride: U32
    rows: U32
    count: U32
    scale: F32


_SUM = Record(_Sum)


@made_once
def make_finish(element: Element, width: int, by_rows: bool, adds: bool, early: int) -> Kernel:
    @kernel(threads=_FINISHING_THREADS, dependent=True)
    def adapter_finish(
        k: Builder,
        out: Annotated[Ptr[element], Strided],  # type: ignore[valid-type]
        shares: Ptr[F32],
        gains: Annotated[Ptr[F32], Nullable],
        x_inverse: _Inverse,
        weights_inverse: _Inverse,
        job: _Sum,
        parts: Parts,
    ) -> None:
        """A thread takes four ranks of a row. Parts are of the rows, or else of the shares, and then the grid's y."""
        quad = k.block_id.x * _FINISHING_THREADS + k.thread_id.x
        row, rank = quad // (width // 4), quad % (width // 4) * 4
        k.exit_if(rank >= parts.rank)
        if by_rows:
            start, stop, first_rank = k.const(U32, 0), job.count, parts.first_rank(k, row)
        else:
            part = k.block_id.y
            start = k.select(part == 0, k.const(U32, 0), k.select(part == 1, parts.second, parts.third))
            stop = k.select(part == 0, parts.second, k.select(part == 1, parts.third, job.count))
            first_rank = part * parts.rank
        own, apart = shares + quad.to(U64) * 4, (job.rows * width).to(U64)
        k.wait_for_previous()
        if early: k.let_next_start()
        factor, totals = k.load_if(~gains.is_null, gains + row, 1.0) * job.scale * _factor(k, x_inverse, weights_inverse), [k.var(F32, 0.0) for _ in range(4)]
        with k.loop(start, stop, _FLIGHT) as first:
            numbers = [first + at for at in range(_FLIGHT)]
            loaded = [k.load_vec(own + k.minimum(each, stop - 1).to(U64) * apart, 4) for each in numbers]
            for total, terms in zip(totals, zip(*loaded, strict=True), strict=True):
                present = [k.select(each < stop, term, 0.0) for each, term in zip(numbers, terms, strict=True)]
                total.set(total + tree(operator.add, present))
        corner = out + row.to(U64) * job.row_stride.to(U64)
        places = [corner + (first_rank + rank + at) * job.rank_stride for at in range(4)]
        values = [total * factor + k.load(place).to(F32) if adds else total * factor for total, place in zip(totals, places)]
        for place, value in zip(places, values, strict=True):
            k.store(place, value.to(element))

    return adapter_finish


class Target(NamedTuple):
    """Where a gradient goes: float32, (columns of x, ranks), times the scale and any gain of each column."""

    values: Any
    adds: bool = False
    scale: float = 1.0
    gains: Any = None


def _strip(tokens: int, edges: Sequence[int], rank: int, unit: int, projects: bool) -> int:
    """A wider one leaves fewer shares of the projection, and more of the gradient."""
    wanted = TUNE["fused"] or math.sqrt(tokens * edges[-1] / _SMS) if projects else TUNE["outer"]
    whole = math.gcd(*edges)
    fitting = [each for each in range(unit, _MOST_SUMS // rank + 1, unit) if whole % each == 0]
    return min(fitting, key=lambda each: each / wanted + wanted / each)


def enqueue_adapter_gradient(
    queue: Queue,
    target: Target,
    x: Scaled,
    thin: Any,
    firsts: Sequence[int] = (0,),
    projection: tuple[Any, Scaled] | None = None,
    upward: bool = False,
) -> None:
    """x.T @ thin. `projection` is (out, weights), for x @ weights. `firsts` has each part's first column of x."""
    (tokens, columns), rank, unit = x.values.shape, thin.shape[1] // len(firsts), _PANEL_BYTES // x.values.dtype.itemsize
    width, edges = round_up(rank, _RANK_UNIT), (*firsts[1:], columns, columns)[:2]
    strip = _strip(tokens, (*edges, columns), width, unit, projection is not None)
    strips, bands = columns // strip, tokens // BAND
    turns = ceil_div(bands, ceil_div(bands, max(TUNE["sms"] // strips, 1)))
    step = max(each for each in range(unit, TUNE["step"] + 1, unit) if strip % each == 0)
    out, weights = projection or (None, Scaled(thin))
    gradients = queue.empty((turns, columns, width), F32.dtype)
    projections = None if out is None else queue.empty((strips, tokens, width), F32.dtype)
    cache = TUNE["cache" if projection else "outer_cache"]
    elements = _element(x.values), _element(thin), projection and _element(weights.values)
    sharing = math.gcd(step // unit, TUNE["sharing"])
    first = make_adapter_gradient(*elements, width, strip, step, sharing, TUNE["ring"], cache, TUNE["early"] & 2)
    parts, arrays = _PARTS.pack((rank, *edges)), (x.values, thin, weights.values)
    queue.launch(first, gradients, projections, *arrays, parts, (bands - 1) * upward, grid=(strips, turns))
    if out is not None:
        by_strip = _PARTS.pack((rank, *[each // strip for each in edges]))
        _enqueue_finish(queue, Target(out), projections, (x.inverse, weights.inverse), by_strip, len(firsts))
    _enqueue_finish(queue, target, gradients, (x.inverse, None), parts, 0)


def _enqueue_finish(queue: Queue, target: Target, shares: Any, inverses: Any, parts: bytes, split_parts: int) -> None:
    (count, rows, width), out = shares.shape, target.values
    finish = make_finish(ELEMENTS[out.dtype.name], width, not split_parts, target.adds, TUNE["early"] & 4)
    job = _SUM.pack((*view_of(out).strides, rows, count, target.scale))
    grid = rows * width // (4 * _FINISHING_THREADS), split_parts or 1
    queue.launch(finish, out, shares, target.gains, *inverses, job, parts, grid=grid)
