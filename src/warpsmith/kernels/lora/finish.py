"""Adds up the blocks' shares of a thin product in order, so that the bits are the same on every run."""

import operator
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import tree
from warpsmith.blocks.vectors import ELEMENTS, Element
from warpsmith.builder import F32, U32, U64, Builder, Kernel, Nullable, Ptr, Record, Strided, kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.kernels.lora.operands import Inverse, Parts, product_of
from warpsmith.runtime import Queue, view_of

_THREADS, _FLIGHT, _VECTOR = 128, 8, 4


class Shares(NamedTuple):
    """A product that is still in pieces."""

    values: Any
    """Float32, (shares, rows, padded rank)."""
    inverses: tuple[Any, Any]
    """Those of its operands."""
    rank: int
    firsts: tuple[int, ...]
    """Where each part starts: at which row, or else at which share."""
    by_rows: bool


class Target(NamedTuple):
    """Where a product goes, times the scale and any gain of each row. A part's rows get only its own columns."""

    values: Any
    adds: bool = False
    scale: float = 1.0
    gains: Any = None


class _Sizes(NamedTuple):
    row_stride: U32
    column_stride: U32
    shares: U32
    rows: U32


_SIZES = Record(_Sizes)


@made_once
def make_finish(element: Element, width: int, by_rows: bool, adds: bool) -> Kernel:
    """A thread takes four columns of a row. Unless parts go `by_rows`, the grid's second axis counts them."""

    @kernel(threads=_THREADS, dependent=True)
    def lora_finish(
        k: Builder,
        out: Annotated[Ptr[element], Strided],  # type: ignore[valid-type]
        scale: F32,
        gains: Annotated[Ptr[F32], Nullable],
        shares: Ptr[F32],
        x_inverse: Inverse,
        weights_inverse: Inverse,
        sizes: _Sizes,
        parts: Parts,
    ) -> None:
        vector = k.block_id.x * _THREADS + k.thread_id.x
        row, column = vector // (width // _VECTOR), vector % (width // _VECTOR) * _VECTOR
        k.exit_if(column >= parts.rank)
        start, stop, left = k.const(U32, 0), sizes.shares, parts.first_rank(row)
        if not by_rows:
            part, left = k.block_id.y, k.block_id.y * parts.rank
            start = k.select(part == 0, start, k.select(part == 1, parts.second, parts.third))
            stop = k.select(part == 0, parts.second, k.select(part == 1, parts.third, stop))
        own, apart = shares + vector.to(U64) * _VECTOR, sizes.rows.to(U64) * width
        k.wait_for_previous()
        factor = product_of(k, x_inverse, weights_inverse) * k.load_if(~gains.is_null, gains + row, 1.0) * scale
        totals = [k.var(F32, 0.0) for _ in range(_VECTOR)]
        with k.loop(start, stop, _FLIGHT) as first:
            numbers = [first + at for at in range(_FLIGHT)]
            loaded = [k.load_vec(own + k.minimum(each, stop - 1).to(U64) * apart, _VECTOR) for each in numbers]
            for total, terms in zip(totals, zip(*loaded, strict=True), strict=True):
                present = [k.select(each < stop, term, 0.0) for each, term in zip(numbers, terms, strict=True)]
                total.set(total + tree(operator.add, present))
        corner: Ptr[Any] = out + row.to(U64) * sizes.row_stride.to(U64)
        places = [corner + (left + column + at) * sizes.column_stride for at in range(_VECTOR)]
        values = [total * factor for total in totals]
        if adds:
            values = [value + k.load(place).to(F32) for value, place in zip(values, places, strict=True)]
        for place, value in zip(places, values, strict=True):
            k.store(place, value.to(element))

    return lora_finish


def enqueue_finish(queue: Queue, target: Target, shares: Shares) -> None:
    """Writes the whole product."""
    (count, rows, width), out = shares.values.shape, target.values
    finish = make_finish(ELEMENTS[out.dtype.name], width, shares.by_rows, target.adds)
    sizes = _SIZES.pack((*view_of(out).strides, count, rows))
    parts = Parts.of(shares.rank, shares.firsts, rows if shares.by_rows else count)
    grid = rows * width // (_VECTOR * _THREADS), 1 if shares.by_rows else len(shares.firsts)
    queue.launch(finish, out, target.scale, target.gains, shares.values, *shares.inverses, sizes, parts, grid=grid)
