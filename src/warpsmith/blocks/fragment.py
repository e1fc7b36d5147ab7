"""Tiles in registers, in the tensor cores' accumulator layout, which mma.sync and wgmma share.

A warp holds bands of 16 rows. In each 8 columns of a band, lane l has four values: columns 2 * (l % 4) and the next
of row l // 4, then the same of the row 8 below. So the four lanes of a quad hold two rows between them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

from warpsmith.blocks.reduce import Combine, reduce_lanes, tree
from warpsmith.blocks.tile import Index, SharedTile, split_index
from warpsmith.builder import F32, U32, Builder, Ptr, Value
from warpsmith.builder.statements.matrices import PAIRS
from warpsmith.builder.types.narrow import HalfPair
from warpsmith.isa.chips import WARP_SIZE, WARPS_IN_GROUP

V = TypeVar("V", bound=Value)
W = TypeVar("W", bound=Value)

BAND_ROWS = 16
QUAD = 4


@dataclass(frozen=True, eq=False)
class Layout:
    """Which elements of a tile this warp holds."""

    k: Builder
    bands: int
    width: int
    """How many columns, a multiple of 8."""
    first_row: Index = 0
    first_column: Index = 0
    band_step: int = BAND_ROWS

    @classmethod
    def of_warps(cls, k: Builder, shape: tuple[int, int], warps: tuple[int, int]) -> Layout:
        """For mma.sync: the tile is cut into `warps` rectangles, which neighbouring warps take row by row."""
        (rows, columns), (down, across) = shape, warps
        if rows % (BAND_ROWS * down) or columns % (8 * across):
            raise k.error(f"{warps} warps cannot share a {shape} tile: each takes multiples of 16 rows and 8 columns")
        height, width = rows // down, columns // across
        first_row = k.warp_id // across % down * height if down > 1 else 0
        return cls(k, height // BAND_ROWS, width, first_row, k.warp_id % across * width if across > 1 else 0)

    @classmethod
    def of_warpgroup(cls, k: Builder, shape: tuple[int, int]) -> Layout:
        """For wgmma: each of four warps takes one band of every 64 rows."""
        step = WARPS_IN_GROUP * BAND_ROWS
        if shape[0] % step or shape[1] % 8:
            raise k.error(f"a warpgroup holds multiples of 64 rows and 8 columns, got {shape}")
        return cls(k, shape[0] // step, shape[1], k.warp_id % WARPS_IN_GROUP * BAND_ROWS, 0, step)

    def moved(self, down: Index = 0, right: Index = 0) -> Layout:
        """The same elements, counted from the corner of a larger tile."""
        return replace(self, first_row=self.first_row + down, first_column=self.first_column + right)

    def band(self, index: int) -> Layout:
        """That of one band of 16 rows."""
        return replace(self, bands=1, first_row=self.first_row + index * self.band_step)

    @property
    def corner(self) -> tuple[U32, U32]:
        """The row and the column of this thread's first value."""
        lane = self.k.lane_id
        return lane // QUAD + self.first_row, lane % QUAD * 2 + self.first_column

    @property
    def row_offsets(self) -> list[int]:
        """Of this thread's rows, from `corner`. Lists with a value for each row are in this order."""
        return [band * self.band_step + down for band in range(self.bands) for down in (0, 8)]

    @property
    def column_offsets(self) -> list[int]:
        """The same of its columns."""
        return [left + right for left in range(0, self.width, 8) for right in (0, 1)]

    @property
    def places(self) -> list[tuple[int, int]]:
        """For each value, which of this thread's rows and which of its columns it is in."""
        return [
            (2 * band + at // 2 % 2, at // 4 * 2 + at % 2)
            for band in range(self.bands)
            for at in range(self.width // 2)
        ]

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """Of each value, from `corner`."""
        rows, columns = self.row_offsets, self.column_offsets
        return [(rows[row], columns[column]) for row, column in self.places]

    def rows(self) -> list[U32]:
        """This thread's rows in the tile."""
        top = self.corner[0]
        return [top + down for down in self.row_offsets]

    def columns(self) -> list[U32]:
        """This thread's columns in the tile."""
        left = self.corner[1]
        return [left + right for right in self.column_offsets]

    def full(self, value: V) -> Fragment[V]:
        """A fragment of one value. Like `by_row` and `by_column`, it costs no instruction."""
        return Fragment(self, [value] * len(self.places))

    def by_row(self, values: Sequence[V]) -> Fragment[V]:
        """A fragment from a value for each of this thread's rows."""
        return Fragment(self, [values[row] for row, _ in self.places])

    def by_column(self, values: Sequence[V]) -> Fragment[V]:
        """A fragment from a value for each of this thread's columns."""
        return Fragment(self, [values[column] for _, column in self.places])

    def load(self, tile: SharedTile[Any], *, across: bool = False) -> Fragment[Any]:
        """This warp's elements of `tile`, in pairs if they have 16 bits.

        `across` puts the pairs of one row side by side in registers, as mma.sync wants its operand B.
        """
        k = self.k
        if tile.element in PAIRS:
            pairs: dict[int, HalfPair] = {}
            for pointer, where in self._matrices(tile, across):
                pairs.update(zip(where, k.load_matrices(pointer, len(where), transposed=tile.transposed), strict=True))
            return Fragment(self, [pairs[at] for at in range(len(pairs))])
        return Fragment(self, [each for pointer, count in self._runs(tile) for each in k.load_vec(pointer, count)])

    def _matrices(self, tile: SharedTile[Any], across: bool = False) -> Iterator[tuple[Ptr[Any], list[int]]]:
        """For each 16 x 16 square: the row that this lane names to ldmatrix, and the places of its matrices."""
        if across and self.width % 16:
            raise self.k.error(f"pairs come across in whole squares of 16 columns, got {self.width}")
        lane = self.k.lane_id
        low, high, within = lane & 8, lane // 16 * 8, lane % 8
        down, right = (high, low) if across else (low, high)
        down, right = (down, right + within) if tile.transposed else (down + within, right)
        pointer = self._around(tile, down, right, 16)
        for left in range(0, self.width, 16):
            order = (0, 2, 1, 3) if across else range(min(16, self.width - left) // 4)
            for band in range(self.bands):
                yield pointer(band * self.band_step, left), [(band * self.width + left) // 4 + at for at in order]

    def _runs(self, tile: SharedTile[Any]) -> Iterator[tuple[Ptr[Any], int]]:
        """The address and the length of each run of values that lie side by side in memory."""
        lane, count = self.k.lane_id, 1 if tile.transposed else 2
        pointer = self._around(tile, lane // QUAD, lane % QUAD * 2, 8)
        return ((pointer(down, right), count) for down, right in self.offsets[::count])

    def _around(self, tile: SharedTile[Any], row: U32, column: U32, spread: int) -> Callable[[int, int], Ptr[Any]]:
        """From this lane's place in the square of side `spread` at the warp's corner."""
        (top, lower), (left, farther) = split_index(self.first_row), split_index(self.first_column)
        reach = top + (self.bands - 1) * self.band_step + BAND_ROWS, left + self.width
        if reach[0] > tile.shape[0] or reach[1] > tile.shape[1]:
            raise self.k.error(f"a fragment that reaches to {reach} does not fit a {tile.shape} tile")
        is_near = isinstance(lower if tile.transposed else farther, int)
        pointer = tile.around(row + lower, column + farther, spread * is_near)
        return lambda down, right: pointer(top + down, left + right)


@dataclass(frozen=True, eq=False)
class Fragment(Generic[V]):
    """A warp's part of a tile, in registers."""

    layout: Layout
    values: Sequence[V]
    """Band after band. 16-bit floats come in pairs, four of which are 16 columns of a GEMM's operand A."""

    @property
    def is_packed(self) -> bool:
        """Whether each value is a pair of 16-bit floats."""
        return isinstance(self.values[0], HalfPair)

    def band(self, index: int) -> Sequence[V]:
        """The values of one band of 16 rows."""
        count = len(self.values) // self.layout.bands
        return self.values[index * count : (index + 1) * count]

    def columns(self, start: int, count: int) -> Fragment[V]:
        """Some of this warp's columns. Like a view of a tile, it counts them from 0 again."""
        layout, each = self.layout, 4 if self.is_packed else 2
        if start % 8 or count % 8 or not 0 <= start < start + count <= layout.width:
            raise layout.k.error(f"{count} columns from {start} are not whole eights of a fragment's {layout.width}")
        part = slice(start // each, (start + count) // each)
        values = [value for band in range(layout.bands) for value in self.band(band)[part]]
        return Fragment(replace(layout, width=count), values)

    def moved(self, down: Index = 0, right: Index = 0) -> Fragment[V]:
        """The same values, counted from the corner of a larger tile."""
        return Fragment(self.layout.moved(down, right), self.values)

    def map(self, function: Callable[..., W], *others: Fragment[Any]) -> Fragment[W]:
        """`function` of each value, and of those in the same place in `others`."""
        if any(len(other.values) != len(self.values) for other in others):
            raise self.layout.k.error("these fragments differ in shape or packing", "unpack pairs with .to(F32).")
        arguments = zip(self.values, *(other.values for other in others), strict=True)
        return Fragment(self.layout, [function(*each) for each in arguments])

    def to(self, element: type[Value]) -> Fragment[Any]:
        """Rounds to nearest. F16 and BF16 give pairs."""
        values: Sequence[Any] = self.values
        if type(values[0]) is PAIRS.get(element, element):
            return self
        if self.is_packed:
            return Fragment(self.layout, [half for pair in values for half in pair.unpack()]).to(element)
        if element in PAIRS:
            pairs = zip(values[::2], values[1::2], strict=True)
            return Fragment(self.layout, [PAIRS[element].pack(low.to(F32), high.to(F32)) for low, high in pairs])
        return self.map(lambda value: value.to(element))

    def by_rows(self) -> list[list[V]]:
        """This thread's values in each of its rows."""
        rows: list[list[V]] = [[] for _ in self.layout.row_offsets]
        for (row, _), value in zip(self.layout.places[:: 1 + self.is_packed], self.values, strict=True):
            rows[row].append(value)
        return rows

    def reduce_rows(self, combine: Combine[V]) -> list[V]:
        """Each of this thread's rows, combined over the warp's columns in a fixed order."""
        return [reduce_lanes(self.layout.k, combine, tree(combine, row), QUAD) for row in self.by_rows()]

    def variable(self) -> Fragment[V]:
        """State for a loop, which starts as this and which `set` changes."""
        return self.map(self.layout.k.var)

    def set(self, other: Fragment[V]) -> None:
        """Gives these variables the values of `other`."""
        for variable, value in zip(self.values, other.values, strict=True):
            variable.set(value)

    def store(self, tile: SharedTile[Any]) -> None:
        """Rounds to the tile's type. Other warps see it after a barrier, and this one after `k.sync_warp()`."""
        k, layout = self.layout.k, self.layout
        values = self.to(tile.element).values
        if tile.element in PAIRS and k.can_store_matrices:
            for pointer, where in layout._matrices(tile):
                k.store_matrices(pointer, [values[at] for at in where], transposed=tile.transposed)
            return
        if tile.element in PAIRS:
            values = [tile.element.within(k.trace, pair.word(), byte) for pair in values for byte in (0, 2)]
        for at, (pointer, count) in enumerate(layout._runs(tile)):
            k.store_vec(pointer, values[at * count : (at + 1) * count])


def column_from_lanes(k: Builder, held: Sequence[F32], offset: int) -> F32:
    """A vector's element at one of `column_offsets`, where each lane holds two neighbours of every 64."""
    pair, within = divmod(offset, 2 * WARP_SIZE)
    return k.shuffle(held[2 * pair + within % 2], k.lane_id % QUAD + within // 2)
