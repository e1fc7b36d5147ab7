"""An epilogue as a kernel is built for it: its program, and how each of its arrays lies. No size is part of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from warpsmith.blocks.epilogue.arrays import SmallArgument, SmallArray
from warpsmith.blocks.parameters import Bundle
from warpsmith.builder import F64, U32
from warpsmith.builder.compilation.signature import Parameter
from warpsmith.pointwise import Element, ExprNode, PointwiseProgram
from warpsmith.pointwise.graph import ordered
from warpsmith.pointwise.spread import CHUNK, WITHIN, Move, Spread, spreads_of, whole


class TileArray(NamedTuple):
    """An array with an element for each of the product's, which the main loop moves: one for each of its sides."""

    element: Element
    spread: Spread


class EpilogueArguments(NamedTuple):
    """What a kernel receives on an epilogue's behalf."""

    rows: U32
    columns: U32
    """Of one side."""
    arrays: list[SmallArgument]
    """Those that it reads, and then those that it writes."""
    numbers: list[F64]


@dataclass(frozen=True)
class Epilogue:
    """A traced function, with the type and the spread of each of its arrays."""

    program: PointwiseProgram
    """Its first parameter is the product."""
    operands: tuple[tuple[int, TileArray | SmallArray], ...]
    """The arrays that it reads, each with its position among the parameters."""
    outputs: tuple[tuple[ExprNode, TileArray | SmallArray], ...]
    has_ragged_rows: bool = False
    has_ragged_columns: bool = False
    """These say whether its sums must leave out what lies beyond an edge."""

    @cached_property
    def _whole(self) -> Spread:
        return whole(self.program, [each.spread for _, each in self.operands])

    @property
    def span(self) -> int:
        """How many neighbouring columns of each side it takes at once: 64 or 128."""
        return self._whole.span

    @property
    def holds_tables(self) -> bool:
        """Whether what repeats along a row stays in registers for a whole tile. A wide span leaves no room."""
        return self.span == CHUNK

    @property
    def sides(self) -> int:
        """How many accumulators it takes, each from its own part of B."""
        return self._whole.sides

    @cached_property
    def tiles_in(self) -> list[Element]:
        """The type of each side of each (M, N) array that it reads."""
        return [
            each.element for _, each in self.operands if isinstance(each, TileArray) for _ in range(each.spread.sides)
        ]

    @cached_property
    def tiles_out(self) -> list[Element]:
        """The same of those that it writes."""
        return [
            each.element for _, each in self.outputs if isinstance(each, TileArray) for _ in range(each.spread.sides)
        ]

    @cached_property
    def small(self) -> list[SmallArray]:
        """The arrays that it reads and writes by itself."""
        return [each for _, each in (*self.operands, *self.outputs) if isinstance(each, SmallArray)]

    @cached_property
    def mirrors(self) -> dict[int, int]:
        """The outputs that transpose 8-bit ones: by position, where their first sides are in `tiles_out`."""
        tiles = [
            (node, each.element)
            for node, each in self.outputs
            if isinstance(each, TileArray)
            for _ in range(each.spread.sides)
        ]
        sources = {
            at: (node.operands[0], each.element)
            for at, (node, each) in enumerate(self.outputs)
            if node.name == Move.TRANSPOSE and each.element.dtype.itemsize == 1
        }
        return {at: tiles.index(source) for at, source in sources.items() if source in tiles}

    @cached_property
    def is_elementwise(self) -> bool:
        """Whether it treats all columns alike, so that a chunk may start anywhere and be narrower than 64."""
        moves = {node.name for node in self.program.nodes if isinstance(node.name, Move)}
        return moves <= {Move.TOTAL, Move.ROW} and not any(each.spread.columns for each in self.small)

    @cached_property
    def registers(self) -> int:
        """About how many it needs beside the sums, for one band of one chunk. Results take the place of inputs."""
        tiles = [
            sum(8 * max(element.dtype.itemsize, 2) for element in each) for each in (self.tiles_in, self.tiles_out)
        ]
        by_column = [each.spread for each in self.small if each.spread.columns & WITHIN]
        rows = self.row_registers
        if self.holds_tables:
            held = [16 * each.sides if each.chunks else (1 + each.rows) * (each.columns + 1) // 4 for each in by_column]
            return max(tiles) + sum(held) + rows + 2 * self.sides * self.program.registers
        # Columns are loaded as they are used, and results also take the place of the sums.
        arrays = max(2 * tiles[0], 2 * tiles[1] - 64) + 64 * max(self._kept_for_later() - 1, 0)
        return arrays + 4 * len(by_column) + rows + 4 * self.program.registers

    @cached_property
    def row_registers(self) -> int:
        """Those of its `registers` that an `Evaluation` takes from the moment that it is made."""
        return sum(4 + each.held_partials // 2 for each in self.small)

    def _kept_for_later(self) -> int:
        """How many values of each element wait while a row's sum or maximum, which the epilogue uses, is found."""
        nodes, along_rows = self.program.nodes, (Move.ROW_SUMS, Move.ROW_MAXIMA)
        before = set(ordered(each for node in nodes for each in node.operands if each.name in along_rows))
        later = {each for node in nodes if node not in before for each in node.operands} | dict(self.outputs).keys()
        return sum(bool(self.spreads[node].columns & WITHIN) for node in before & later)

    @cached_property
    def parameters(self) -> Bundle:
        """Those of its `EpilogueArguments`."""
        sizes = [Parameter(f"epilogue_{name}", None, U32) for name in ("rows", "columns")]
        numbers = [Parameter(self.program.parameters[at].name, None, F64) for at in self.program.numbers]
        return Bundle(EpilogueArguments, [*sizes, [each.parameters for each in self.small], numbers])

    @cached_property
    def spreads(self) -> dict[ExprNode, Spread]:
        """Along which parts of the product each of its values varies."""
        inputs = {at: Spread() for at in self.program.numbers} | {at: each.spread for at, each in self.operands}
        return spreads_of(self.program, inputs | {0: self._whole})
