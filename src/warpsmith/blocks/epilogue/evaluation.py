"""An epilogue's arithmetic over a warp's rows of one tile, a chunk of columns at a time.

A value is computed when it is first needed, and once for all the places that it does not vary over. A place is one of
the thread's rows, and a column's number in the chunk without the lane's own share.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from warpsmith.blocks.epilogue.arrays import SmallAccess, SmallArray, WarpRows
from warpsmith.blocks.epilogue.description import Epilogue, EpilogueArguments, TileArray
from warpsmith.blocks.fragment import QUAD, Fragment, Layout
from warpsmith.blocks.reduce import reduce_lanes, tree, warp_maximum
from warpsmith.builder import F32, I32, U16, U32, Bool, Value, maths
from warpsmith.builder.statements.matrices import PAIRS
from warpsmith.builder.types.narrow import Narrow
from warpsmith.pointwise import Element, ExprNode
from warpsmith.pointwise.evaluation import Emitter
from warpsmith.pointwise.graph import CAST, CONSTANT, INPUT
from warpsmith.pointwise.spread import CHUNK, DOWN_BANDS, NEXT, SIDE, WIDE, WITHIN, Move, is_finished_later

_WIDE_COLUMNS = [left + right for left in range(0, WIDE, 8) for right in (0, 1)]
_COLUMNS = _WIDE_COLUMNS[: CHUNK // QUAD]
_ALONG_ROWS = (Move.ROW_SUMS, Move.ROW_MAXIMA)
_MAXIMA = (Move.ROW_MAXIMA, Move.COLUMN_MAXIMA)
_Wanted = tuple[ExprNode, Element, int, dict[int, list[Value]]]
"""One side of a tile output: its value, its type, its first column, and what has been computed of it, by pair."""


class Evaluation:
    """Make one for each tile. That starts the loads of whatever goes with its rows, so do it ahead of the main loop.

    `layout` counts its rows from the top of the matrix. With `leaves_mirrors`, the caller writes `mirrors`.
    """

    def __init__(
        self,
        epilogue: Epilogue,
        arguments: EpilogueArguments,
        batch: U32 | int,
        layout: Layout,
        leaves_mirrors: bool = False,
    ) -> None:
        self.epilogue, self.k, self._spreads = epilogue, layout.k, epilogue.spreads
        program, given = epilogue.program, iter(arguments.arrays)
        self._frame = WarpRows(layout, batch, arguments.rows, arguments.columns, epilogue.span)
        read = [(program.inputs[at], each) for at, each in epilogue.operands]

        def accesses(arrays: Sequence[tuple[ExprNode, Any]]) -> dict[int, tuple[ExprNode, SmallAccess]]:
            small = [(at, node, each) for at, (node, each) in enumerate(arrays) if isinstance(each, SmallArray)]
            return {at: (node, SmallAccess(each, self._frame, next(given))) for at, node, each in small}

        self._sources, self._targets = dict(accesses(read).values()), accesses(epilogue.outputs)
        self.mirrors = [(self._targets.pop(at)[1], first) for at, first in epilogue.mirrors.items() if leaves_mirrors]
        """The epilogue's `mirrors` that are left to the caller."""
        self._numbers = {program.inputs[at]: each for at, each in zip(program.numbers, arguments.numbers, strict=True)}
        self._tiled = [program.inputs[0], *[node for node, each in read if isinstance(each, TileArray)]]
        self._by_row = {node: each.load_rows() for node, each in self._sources.items() if not each.small.spread.columns}
        self._running = [node for node in program.nodes if node.name in (*_ALONG_ROWS, *DOWN_BANDS)]
        self._known: tuple[dict[object, Any], dict[object, Any]] = ({}, {})
        """Of the tile, and of the present chunk."""
        self._fragments: dict[ExprNode, list[Fragment[Any]]] = {}
        self._chunk = self.k.const(U32, 0)

    def prepare(self, tables: bool = False) -> None:
        """Computes now what varies only by row, and perhaps loads the tables. Otherwise `apply` does."""
        rows, tables = range(len(self._frame.own_rows)), tables and self.epilogue.holds_tables
        for node, spread in self._spreads.items():
            if spread.chunks or node.name in (CONSTANT, *DOWN_BANDS) or is_finished_later(node) or node.is_condition:
                continue
            columns = _COLUMNS if tables and node.name == INPUT else [] if spread.columns else [0]
            for row in rows:
                for column in columns:
                    self.value(node, row, column)

    def apply(
        self, column: U32 | int, sums: Sequence[Fragment[Any]], tiles: Sequence[Fragment[Any]] = ()
    ) -> list[Fragment[Any]]:
        """From `epilogue.span` columns at `column`, on each side, and the same of `tiles_in`: those of `tiles_out`.

        It writes the small outputs itself. Later calls use what earlier ones computed, so make all in one block.
        """
        layout, given, span = sums[0].layout, iter([*sums, *tiles]), self.epilogue.span
        if layout.width > span or (layout.width < span and not self.epilogue.is_elementwise):
            raise self.k.error(f"this epilogue takes {span} columns at a time, got {layout.width}")
        self._chunk, self._known = U32.coerce(self.k.trace, column), (self._known[0], {})
        sides = [self.epilogue.sides, *[self._spreads[node].sides for node in self._tiled[1:]]]
        self._fragments = {node: [next(given) for _ in range(n)] for node, n in zip(self._tiled, sides, strict=True)}
        wanted: list[_Wanted] = [
            (node, each.element, side * SIDE, {})
            for node, each in self.epilogue.outputs
            if isinstance(each, TileArray)
            for side in range(each.spread.sides)
        ]
        pairs = [(row, _WIDE_COLUMNS[at]) for row, at in layout.places[::2]]
        # Two chunks advance together, so that what the halves of a head share need not be kept.
        for pair in sorted(range(len(pairs)), key=lambda at: (pairs[at][0] // 2, pairs[at][1] & WITHIN, pairs[at][0])):
            self._advance(pair, *pairs[pair], wanted)
        for node, target in self._targets.values():
            for start in target.small.spread.starts:
                self._write(node, target, start)
        return [Fragment(layout, [each for at in sorted(values) for each in values[at]]) for *_, values in wanted]

    def _advance(self, pair: int, row: int, column: int, wanted: Sequence[_Wanted]) -> None:
        """All the work on two neighbouring columns, so that nothing of theirs need be kept."""
        for node, element, side, values in wanted:
            if element in PAIRS:
                values[pair] = [self._rounded_pair(node, element, row, side + column)]
            elif issubclass(element, Narrow):
                both = self._rounded_pair(node, element, row, side + column)
                values[pair] = [_member(both, element, step) for step in (0, 1)]
            else:
                values[pair] = [self.converted(node, element, row, side + column + step) for step in (0, 1)]
        for node in self._running:
            for side in range(self._spreads[node].sides):
                if node.name in _ALONG_ROWS:
                    self._so_far(node, row, side * SIDE + column + 1)
                elif self._spreads[node].columns & WITHIN:
                    for step in (0, 1):
                        self._down_band(node, row, side * SIDE + column + step)

    def _rounded_pair(self, node: ExprNode, element: Any, row: int, column: int) -> Value:
        """One instruction rounds two columns, whether for an output or for a cast. Two bytes make a `U16`."""

        def rounded(node: ExprNode, row: int, column: int) -> Value:
            floats = [self.converted(node, F32, row, column + step) for step in (0, 1)]
            if element in PAIRS:
                return PAIRS[element].pack(*floats)
            return U16(self.k.trace, element.packed([each.to(element) for each in floats]))

        unrounded = node.operands[0] if node.name == CAST and node.element is element else node
        pair: Value = self._once(unrounded, (element, 2), row, column, rounded)
        return pair

    def _words(self, node: ExprNode, element: Element, band: int, column: int) -> list[U32]:
        """This lane's four values among 8 columns of a band, packed."""
        rows = 2 * band, 2 * band + 1
        if not issubclass(element, Narrow):
            return [self.converted(node, element, row, column + step).bitcast(U32) for row in rows for step in (0, 1)]
        pairs: list[Any] = [self._rounded_pair(node, element, row, column) for row in rows]
        return [each.bitcast(U32) for each in pairs] if element in PAIRS else [U32(self.k.trace, U16.packed(pairs))]

    def _write(self, node: ExprNode, target: SmallAccess, start: int) -> None:
        frame, chunk, side = self._frame, self._chunk + NEXT if start == NEXT else self._chunk, start // SIDE
        if node.name == Move.TRANSPOSE:
            source, element = node.operands[0], target.small.element
            for band in range(frame.layout.bands):
                eighths = [self._words(source, element, band, start + column) for column in _COLUMNS[::2]]
                target.store_transposed(band, eighths, chunk, side)
            return
        if node.name not in DOWN_BANDS:
            values = [self.converted(node, F32, row, start) for row in range(len(frame.own_rows))]
            target.store_rows(values, chunk, side)
            return
        for band in range(frame.layout.bands):
            if node.name == Move.COLUMN_MAXIMA and node.operands[0].name == Move.ROW_MAXIMA:
                target.store_block(band, self._block_maximum(node.operands[0], band, start), chunk, side)
                continue
            columns = _COLUMNS if target.small.spread.columns & WITHIN else [0]
            sums = [self._down_band(node, 2 * band + 1, start + column) for column in columns]
            target.store_band(band, sums, chunk, side, _combiner(node))

    def _block_maximum(self, of_rows: ExprNode, band: int, column: int) -> F32:
        """The order of a maximum is free, so the lanes meet only once."""
        frame, rows = self._frame, (2 * band, 2 * band + 1)
        own = [self._own_share(of_rows, row, column) for row in rows]
        if self.epilogue.has_ragged_rows:
            inside = [frame.own_rows[row] < frame.rows for row in rows]
            own = [self.k.select(*each, float("-inf")) for each in zip(inside, own, strict=True)]
        return warp_maximum(self.k, maths.maximum(*own))

    def _own_share(self, node: ExprNode, row: int, column: int) -> F32:
        """This thread's, of a row's sum or maximum over the group that starts at this column."""
        ends = [column + start + _COLUMNS[-1] for start in range(0, int(node.constant), CHUNK)]
        return tree(_combiner(node), [self._so_far(node, row, end) for end in ends])

    def _down_band(self, node: ExprNode, row: int, column: int) -> F32:
        """A column's sum or maximum over this thread's rows of a band, up to this one."""

        def added(node: ExprNode, row: int, column: int) -> F32:
            inside = self._frame.own_rows[row] < self._frame.rows if self.epilogue.has_ragged_rows else None
            return self._with_term(
                node, self._down_band(node, row - 1, column) if row % 2 else None, row, column, inside
            )

        result: F32 = self._once(node, "so far", row, column, added)
        return result

    def value(self, node: ExprNode, row: int, column: int) -> Any:
        """That of a node at a place."""
        return self._once(node, None, row, column, self._compute)

    def converted(self, node: ExprNode, element: Element, row: int, column: int) -> Any:
        """The same, as another type."""
        return self._once(node, element, row, column, lambda *place: _Place(self, *place[1:]).convert(node, element))

    def _once(
        self, node: ExprNode, kind: object, row: int, column: int, make: Callable[[ExprNode, int, int], Any]
    ) -> Any:
        by_row, by_chunk, bits = self._spreads[node]
        row, column = row * by_row, column & bits
        known = self._known[by_chunk or (bits != 0 and not self.epilogue.holds_tables)]
        key = (node, kind, row, column)
        if key not in known:
            known[key] = make(node, row, column)
        return known[key]

    def _compute(self, node: ExprNode, row: int, column: int) -> Any:
        if node.name == INPUT:
            return self._input(node, row, column)
        if node.name == CAST and node.element and issubclass(node.element, Narrow) and self._spreads[node].columns & 1:
            return _member(self._rounded_pair(node, node.element, row, column & ~1), node.element, column)
        if not isinstance(node.name, Move):
            return _Place(self, row, column).compute(node)
        distance, operands = int(node.constant), node.operands
        match node.name:
            case Move.LOW:
                column &= ~distance
            case Move.HIGH:
                column |= distance
            case Move.JOIN:
                operands = operands[bool(column & distance) :]
            case Move.ROW:
                return self._frame.own_rows[row].to(F32)
            case Move.COLUMN:
                first = self._chunk + self._frame.columns if column & SIDE else self._chunk
                if distance > 1:
                    return (first + NEXT if column & NEXT else first).to(F32)
                return (first + self._frame.in_quad * 2).to(F32) + float(column % SIDE)
            case Move.ROW_SUMS | Move.ROW_MAXIMA:
                return reduce_lanes(self.k, _combiner(node), self._own_share(node, row, column), QUAD)
        if operands[0] is self._tiled[0]:  # halves of a product of integers stay exact
            return self.value(operands[0], row, column)
        return self.converted(operands[0], F32, row, column)

    def _input(self, node: ExprNode, row: int, column: int) -> Any:
        if node in self._numbers:
            return self._numbers[node]
        if node in self._by_row:
            return self._sources[node].added_up(self._by_row[node][row])
        if node in self._sources:
            load = self._sources[node].load_pair
            pair = self._once(node, "pair", row, column & ~1, lambda _, row, left: load(row, self._chunk, left))
            return pair[column % 2]
        fragment = self._fragments[node][column // SIDE]
        band, at = fragment.band(row // 2), column % SIDE // 8 * 2 + row % 2
        return _member(band[at], band[at].element, column) if fragment.is_packed else band[2 * at + column % 2]

    def _so_far(self, node: ExprNode, row: int, column: int) -> F32:
        """A row's sum or maximum over this thread's columns of a chunk, up to this one."""
        known, key = self._known[True], (node, "so far", row * self._spreads[node].rows, column)
        if key not in known:
            before = self._so_far(node, row, column - (1 if column % 2 else 7)) if column & WITHIN else None
            inside = None
            if self.epilogue.has_ragged_columns:
                if "left" not in known:  # a variable, so that each comparison is made where it is used
                    left = self._frame.columns - self._chunk - self._frame.in_quad * 2
                    known["left"] = self.k.var(left.bitcast(I32))
                inside = known["left"] > column % SIDE
            known[key] = self._with_term(node, before, row, column, inside)
        result: F32 = known[key]
        return result

    def _with_term(self, node: ExprNode, before: F32 | None, row: int, column: int, inside: Bool | None) -> F32:
        term, is_sum = node.operands[0], node.name not in _MAXIMA
        after: F32
        if is_sum and before is not None and term.name in ("multiply", "square") and not term.is_number:
            factors = [self.converted(each, F32, row, column) for each in term.operands]
            after = factors[0].fma(factors[-1], before)
        else:
            after = self.converted(term, F32, row, column)
            if before is not None:
                after = _combiner(node)(before, after)
        if inside is None:
            return after
        return self.k.select(inside, after, before if before is not None else 0.0 if is_sum else float("-inf"))


def _member(pair: Value, element: type[Narrow], column: int) -> Value:
    return element.within(pair.trace, pair.word(), element.dtype.itemsize * (column % 2))


def _combiner(node: ExprNode) -> Callable[[F32, F32], F32]:
    return maths.maximum if node.name in _MAXIMA else operator.add


class _Place(Emitter):
    """The pointwise operations, on the operands that one place has."""

    def __init__(self, evaluation: Evaluation, row: int, column: int) -> None:
        super().__init__(evaluation.k)
        self._evaluation, self._row, self._column = evaluation, row, column

    def compute(self, node: ExprNode) -> Value:
        return self._compute(node)

    def convert(self, node: ExprNode, element: Element) -> Value:
        return super()._as(node, element)

    def _value(self, node: ExprNode) -> Any:
        return self._evaluation.value(node, self._row, self._column)

    def _as(self, node: ExprNode, element: Element) -> Any:
        return self._evaluation.converted(node, element, self._row, self._column)
