"""The arrays that an epilogue reaches by ordinary accesses: vectors, tables, partial sums and transposes."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from warpsmith.blocks.fragment import QUAD, Layout
from warpsmith.blocks.parameters import Bundle
from warpsmith.blocks.reduce import Combine, reduce_lanes, tree
from warpsmith.builder import F32, I32, I64, U32, Bool, Builder, Ptr, Strided, Value
from warpsmith.builder.compilation.signature import Parameter
from warpsmith.builder.types.narrow import picked_bytes
from warpsmith.pointwise import Element
from warpsmith.pointwise.spread import BAND, CHUNK, NEXT, SIDE, WITHIN, Spread

_MOST_HELD_PARTIALS = 48  # more would take the registers of a large tile, so they are added up as they arrive
_BATCH = 8  # loads of a lane
_TRADES = {1: (0x6240, 0x3715), 2: (0x5410, 0x3276)}
"""By the bytes of a unit: the selectors with which two lanes transpose 2 x 2 units, the lower lane's first."""


class SmallArgument(NamedTuple):
    """A small array as a kernel receives it."""

    pointer: Ptr[Any]
    batch_stride: I64
    row_stride: I32
    column_stride: I32


class SmallArray(NamedTuple):
    """An array that is not (M, N), which the epilogue reads or writes by itself."""

    name: str
    element: Element
    spread: Spread
    partials: int = 0
    """How many of its columns are added up as it is read."""
    in_pairs: bool = False
    """Whether one access can take two neighbouring columns, with no edge to mind."""

    @property
    def held_partials(self) -> int:
        """How many of a row's partial sums are in registers at once."""
        return self.partials if self.partials <= _MOST_HELD_PARTIALS else _BATCH * QUAD // 2

    @property
    def parameters(self) -> Bundle:
        """Those of its `SmallArgument`."""
        kinds = {"batch": I64, "row": I32, "column": I32}
        strides = [Parameter(f"{self.name}_{axis}_stride", None, kind) for axis, kind in kinds.items()]
        return Bundle(SmallArgument, [Parameter(self.name, Ptr, self.element, (Strided,)), *strides])


class WarpRows:
    """Where a warp's rows lie in the product. `columns` counts those of one side, and `span` those taken at once."""

    def __init__(self, layout: Layout, batch: U32 | int, rows: U32, columns: U32, span: int) -> None:
        self.k, self.layout, self.rows, self.columns, self.span = layout.k, layout, rows, columns, span
        self.batch = U32.coerce(self.k.trace, batch)
        self.own_rows = layout.rows()
        self.in_quad = self.k.lane_id % QUAD


class SmallAccess:
    """One small array. What lies beyond an edge reads as the last element inside, and is not written."""

    def __init__(self, small: SmallArray, frame: WarpRows, argument: SmallArgument) -> None:
        self.small, self._frame = small, frame
        self._k: Builder = frame.k
        pointer, batch_stride, self._row_stride, self._column_stride = argument
        self._pointer: Ptr[Any] = pointer + frame.batch.to(I64) * batch_stride

    @cached_property
    def _rows(self) -> list[Ptr[Any]]:
        frame = self._frame
        if not self.small.spread.rows:
            return [self._pointer]
        rows = [self._k.minimum(row, frame.rows - 1) for row in frame.own_rows]
        return [self._pointer + row.to(I32) * self._row_stride for row in rows]

    def load_rows(self) -> list[Iterable[Value]]:
        """For each row, its element or this lane's share of its partial sums. A long share is loaded as it is used."""
        k, count = self._k, self.small.partials
        if count < 2:
            return [[k.load(row)] for row in self._rows]
        if count > _MOST_HELD_PARTIALS:
            return [self._walk(row) for row in self._rows]
        places = [self._frame.in_quad + first for first in range(0, count, QUAD)]
        if count % QUAD:
            places[-1] = k.minimum(places[-1], count - 1)
        return [[k.load(self._across(row, place)) for place in places] for row in self._rows]

    def _walk(self, row: Ptr[Any]) -> Iterator[F32]:
        """The sum of each batch of this lane's share."""
        k, count, own = self._k, self.small.partials, self._frame.in_quad
        for first in range(0, count, _BATCH * QUAD):
            starts = range(first, min(first + _BATCH * QUAD, count), QUAD)
            places = [own + start if start + QUAD <= count else k.minimum(own + start, count - 1) for start in starts]
            terms = [k.load(self._across(row, place)).to(F32) for place in places]
            if starts[-1] + QUAD > count:
                terms[-1] = k.select(own < count % QUAD, terms[-1], 0.0)
            yield tree(operator.add, terms)

    def added_up(self, share: Iterable[Value]) -> F32:
        """A row's value, from what `load_rows` gave for it."""
        k, count, terms = self._k, self.small.partials, [each.to(F32) for each in share]
        if count < 2:
            return terms[0]
        if count % QUAD and count <= _MOST_HELD_PARTIALS:
            terms[-1] = k.select(self._frame.in_quad < count % QUAD, terms[-1], 0.0)
        return reduce_lanes(k, operator.add, tree(operator.add, terms), QUAD)

    def load_pair(self, row: int, chunk: U32, column: int) -> list[Value]:
        """Two neighbouring columns of a table, or of a vector in the chunk that starts at `chunk`."""
        k, frame, pointer, is_vector = self._k, self._frame, self._rows[row], self.small.spread.chunks
        first, side = frame.in_quad * 2, frame.columns if column & SIDE else 0
        if self.small.in_pairs:
            start = first + k.minimum(chunk, frame.columns - frame.span) + side if is_vector else first
            return k.load_vec(pointer + start + column % SIDE, 2)
        places = [first + column % SIDE + step for step in (0, 1)]
        if is_vector:
            places = [k.minimum(chunk + place, frame.columns - 1) + side for place in places]
        return [k.load(self._across(pointer, place)) for place in places]

    def store_rows(self, values: Sequence[F32], chunk: U32, side: int) -> None:
        """A value for each row, which all of its quad has."""
        frame = self._frame
        for row, pointer, value in zip(frame.own_rows, self._rows, values, strict=True):
            self._store_in_chunk(pointer, value, chunk, side, (row < frame.rows) & (frame.in_quad == 0))

    def store_band(self, band: int, values: Sequence[F32], chunk: U32, side: int, combine: Combine[F32]) -> None:
        """Combines over the lanes what each has for its columns of a band, or for the chunk as a whole."""
        k, frame, lane = self._k, self._frame, self._k.lane_id
        for bit in (16, 8, 4):  # each exchange halves the columns that a lane looks after
            middle, is_upper = len(values) // 2, lane & bit != 0
            halves = zip(values[:middle], values[middle:], strict=True) if middle else ()
            values = [
                combine(k.select(is_upper, high, low), k.shuffle_xor(k.select(is_upper, low, high), bit))
                for low, high in halves
            ] or [combine(values[0], k.shuffle_xor(values[0], bit))]
        if len(values) == 1:
            self.store_block(band, values[0], chunk, side)
            return
        pointer, is_inside = self._band(band)
        for step, value in enumerate(values):
            column = chunk + lane * 2 + step
            place = self._across(pointer, column + frame.columns if side else column)
            self._store(place, value, is_inside & (column < frame.columns))

    def store_block(self, band: int, value: F32, chunk: U32, side: int) -> None:
        """One value for a band of a chunk, which the first lane has."""
        pointer, is_inside = self._band(band)
        self._store_in_chunk(pointer, value, chunk, side, is_inside & (self._k.lane_id == 0))

    def _band(self, band: int) -> tuple[Ptr[Any], Bool]:
        """Its row of an array that has one for each band, and whether there is such a row."""
        top = U32.coerce(self._k.trace, self._frame.layout.band(band).first_row)
        return self._pointer + (top // BAND).to(I32) * self._row_stride, top < self._frame.rows

    def store_columns(self, columns: Sequence[Sequence[U32]], top: U32, left: U32, side: int) -> None:
        """Into a transposed array: this lane's neighbouring columns of the product, each 16 bytes from `top` down."""
        k, frame, stride = self._k, self._frame, self._row_stride.to(I64)
        pointer = self._pointer + ((left + frame.columns if side else left).to(I64) * stride + top.to(I64))
        room = k.select(top < frame.rows, (frame.columns - left).bitcast(I32), 0)
        for step, words in enumerate(columns):
            with k.if_(room > step):
                k.store_vec(pointer.cast(U32), words)
            pointer += stride

    def store_transposed(self, band: int, eighths: Iterable[Sequence[U32]], chunk: U32, side: int) -> None:
        """For every 8 columns of a band, the words that hold this lane's four values.

        Lanes of neighbouring rows trade elements until each word has those of one column. The array's rows, which are
        the product's columns, are contiguous and end in whole words.
        """
        k, frame, size = self._k, self._frame, self.small.element.dtype.itemsize
        count, stride = 4 // size, self._row_stride.to(I64)
        trades = [(QUAD * unit // size, *selectors) for unit, selectors in _TRADES.items() if unit >= size]
        selectors = {bit: k.select(k.lane_id & bit == 0, k.const(U32, low), high) for bit, low, high in trades}
        own, places = k.lane_id // QUAD % count, []
        for value in [own + at * count for at in range(size)]:  # which of the four each word ends up with
            row, column = frame.own_rows[2 * band] - own + value // 2 * 8, chunk + frame.in_quad * 2 + value % 2
            pointer = self._pointer + ((column + frame.columns if side else column).to(I64) * stride + row.to(I64))
            places.append((pointer, k.select(row < frame.rows, (frame.columns - column).bitcast(I32), 0)))
        for at, words in enumerate(eighths):
            for word, (pointer, room) in zip(words, places, strict=True):
                for bit, selector in selectors.items():
                    word = picked_bytes(word, k.shuffle_xor(word, bit), selector)
                with k.if_(room > 8 * at):
                    k.store(pointer.cast(U32), word)
            places = [(pointer + stride * 8, room) for pointer, room in places]

    def _store_in_chunk(self, row: Ptr[Any], value: F32, chunk: U32, side: int, is_own: Bool) -> None:
        """What does not vary from chunk to chunk is written by the first."""
        columns, by_chunk = self._frame.columns, self.small.spread.chunks
        group = CHUNK if self.small.spread.columns & NEXT else self._frame.span
        place = chunk // CHUNK + (columns + WITHIN) // CHUNK if side else chunk // group
        pointer = self._across(row, place) if by_chunk else row
        self._store(pointer, value, is_own & (chunk < columns if by_chunk else chunk == 0))

    def _store(self, pointer: Ptr[Any], value: F32, is_own: Bool) -> None:
        rounded = value.to(self.small.element)
        with self._k.if_(is_own):
            self._k.store(pointer, rounded)

    def _across(self, row: Ptr[Any], column: U32) -> Ptr[Any]:
        pointer: Ptr[Any] = row + column.to(I32) * self._column_stride
        return pointer
