"""Turns a call on arrays of any layout into the work that a main loop takes.

An array is seen as a stack of matrices. A copy stands in for one that no kernel takes as it lies.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from warpsmith.blocks.epilogue import Epilogue, SmallArray, TileArray
from warpsmith.builder import I32
from warpsmith.builder.statements.matrices import FLOAT8
from warpsmith.kernels.gemm.block_scales import BLOCK
from warpsmith.kernels.gemm.call import GemmCall, KernelOutput, element_of
from warpsmith.kernels.gemm.repack import enqueue_repack
from warpsmith.kernels.gemm.spec import ALIGNMENT, Accumulation, GemmSpec, Work
from warpsmith.kernels.pointwise.dispatch import COPY, ZERO, enqueue_pointwise
from warpsmith.kernels.transpose import enqueue_transpose
from warpsmith.pointwise.spread import BAND, CHUNK, DOWN_BANDS, WITHIN, Move, Spread
from warpsmith.rounding import round_up
from warpsmith.runtime import view_of, window
from warpsmith.runtime.arrays.view import dense_strides, merged_axes, swapped
from warpsmith.runtime.queue import Queue

_WIDEST_SPAN = 2**31  # of a small array's matrix, in elements
_MOST_FOLDED_ROWS = 2**30


def work_for(
    call: GemmCall, stager: Stager, given: Sequence[Any], outputs: Sequence[tuple[KernelOutput, Any]], fast: bool
) -> Work:
    """`given` has A, B, the epilogue's operands and any block scales. If K is 0, the work has no A or B."""
    program, batch, rows = call.program, math.prod(call.batch), call.rows
    read = [at for at in call.operands if at in program.reads]
    arrays = [*given[:2], *[given[1 + at] for at in read], *[array for _, array in outputs]]
    stacks = [_Stack.of(array, call.batch) for array in arrays]
    by_row = [True, False, *[call.operands[at].spread.rows for at in read], *[True] * len(outputs)]
    if _may_fold(call) and (folded := _folded(stacks, by_row)):
        stacks, batch, rows = folded, 1, batch * rows

    sorted_arrays = _EpilogueArrays(stager, is_ragged=call.width % call.whole.span != 0)
    operands = [
        (at, sorted_arrays.add(program.parameters[at].name, stack, each.spread, each.is_tile, partials=each.partials))
        for at, stack, each in zip(read, stacks[2:], map(call.operands.__getitem__, read), strict=False)
    ]
    written = [
        (each.node, sorted_arrays.add_output(f"result{at}", stack, each))
        for at, ((each, _), stack) in enumerate(zip(outputs, stacks[2 + len(read) :], strict=True))
    ]
    names = {node.name for node in program.nodes}
    epilogue = Epilogue(
        program,
        tuple(operands),
        tuple(written),
        has_ragged_rows=not names.isdisjoint(DOWN_BANDS) and rows % BAND != 0,
        has_ragged_columns=bool(names & {Move.ROW_SUMS, Move.ROW_MAXIMA}) and sorted_arrays.is_ragged,
    )
    a, a_transposed, bs, b_transposed = (
        _operands(stager, stacks[0], stacks[1], epilogue.sides) if call.k_size else (None, False, [], False)
    )
    small = [rows, call.width, *sorted_arrays.small, *[given[1 + at] for at in program.numbers]]
    accumulation, scales = Accumulation.PROMOTED if call.elements[0] in FLOAT8 and not fast else Accumulation.DIRECT, []
    if call.is_scaled and call.k_size:
        of_a, of_b = _Stack.of(given[-2], call.batch), _Stack.of(given[-1], call.batch).T
        scales = [*_scale_arguments(stager, of_a, rows), *_scale_arguments(stager, of_b, call.columns)]
        straddles = epilogue.sides > 1 and call.width % CHUNK != 0  # the second side's chunks do, across blocks
        if of_b.shape[-2] == 1:
            accumulation = Accumulation.SCALED_BY_ROW
        elif of_b.shape[-2] == call.columns or straddles:
            accumulation = Accumulation.SCALED_BY_COLUMN
        else:
            accumulation = Accumulation.SCALED
    spec = GemmSpec(*call.elements, a_transposed, b_transposed, epilogue, accumulation)
    return Work(
        spec,
        view_of(given[0]).device.chip,
        batch,
        rows,
        call.width,
        call.k_size,
        a,
        bs,
        sorted_arrays.tiles[False],
        sorted_arrays.tiles[True],
        small,
        scales,
    )


def _scale_arguments(stager: Stager, scales: _Stack, lines: int) -> list[Any]:
    """Those of a `ScaleArgument`, for an operand of so many lines."""
    flat = stager.small(scales)
    _, count, steps = flat.shape
    strides = [stride * (length > 1) for length, stride in zip(flat.shape, flat.strides, strict=True)]
    return [flat.view, *strides, steps - 1, 0 if count == lines else BLOCK.bit_length() - 1]


def _operands(stager: Stager, a: _Stack, b: _Stack, sides: int) -> tuple[Any, bool, list[Any], bool]:
    is_free = view_of(a.array).dtype.itemsize == 2  # tensor cores take any other width only K-major
    a_transposed, b_transposed = (a.is_transposed, b.is_transposed) if is_free else (False, True)
    bs = [stager.operand(side, b_transposed) for side in b.sides(sides)]
    return stager.operand(a, a_transposed), a_transposed, bs, b_transposed


def _may_fold(call: GemmCall) -> bool:
    names = {node.name for node in call.program.nodes}
    keeps_bands = names.isdisjoint(DOWN_BANDS) or call.rows % BAND == 0
    ignores_rows = names.isdisjoint((Move.ROW, Move.TRANSPOSE)) and not call.is_scaled
    return keeps_bands and ignores_rows and math.prod(call.batch) * call.rows <= _MOST_FOLDED_ROWS


def _folded(stacks: Sequence[_Stack], by_row: Sequence[bool]) -> list[_Stack] | None:
    """The batch as more rows of one product, whose tiles are then full and share B."""
    folded = []
    for stack, has_rows in zip(stacks, by_row, strict=True):
        alone = stack._replace(shape=stack.shape[-2:], strides=stack.strides[-2:])
        matrix = stack.merged(1) if has_rows else None if any(stack.strides[:-2]) else alone
        if matrix is None:
            return None
        folded.append(matrix)
    return folded


class _EpilogueArrays:
    """Sorts an epilogue's arrays into the tiles that a loop moves and the arguments for the rest."""

    def __init__(self, stager: Stager, is_ragged: bool) -> None:
        self._stager, self.is_ragged = stager, is_ragged
        self.tiles: Mapping[bool, list[Any]] = {False: [], True: []}
        """Read, and written."""
        self.small: list[Any] = []

    def add(
        self, name: str, stack: _Stack, spread: Spread, is_tile: bool, *, partials: int = 0, is_written: bool = False
    ) -> TileArray | SmallArray:
        element = element_of(view_of(stack.array).dtype, name, is_written)
        if is_tile:
            self.tiles[is_written].extend(self._stager.tile(side, is_written) for side in stack.sides(spread.sides))
            return TileArray(element, spread)
        flat = self._stager.small(stack, is_written)
        self.small += [flat.view, *flat.strides]
        has_edge = spread.chunks and self.is_ragged
        in_pairs = bool(spread.columns & WITHIN) and not is_written and not has_edge and flat.is_aligned(2)
        return SmallArray(name, element, spread, partials, in_pairs)

    def add_output(self, name: str, stack: _Stack, output: KernelOutput) -> TileArray | SmallArray:
        if not output.is_transposed:
            return self.add(name, stack, output.spread, output.is_tile, is_written=True)
        rows = self._stager.tile(stack, is_written=True)
        self.small += [rows, *view_of(rows).strides]
        return SmallArray(name, element_of(view_of(rows).dtype, name), output.spread)


class _Stack(NamedTuple):
    """A view with the product's batch axes and two more. Its strides and offset count elements."""

    array: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, array: Any, batch: Sequence[int]) -> _Stack:
        view = view_of(array)
        missing = len(batch) + 2 - len(view.shape)
        return cls(array, (*batch, *(1, 1, *view.shape)[-2:]), (*[0] * missing, *view.effective_strides))

    @property
    def T(self) -> _Stack:
        return self._replace(shape=swapped(self.shape), strides=swapped(self.strides))

    @property
    def view(self) -> Any:
        return window(self.array).as_strided(self.shape, self.strides, self.offset)

    def sides(self, count: int) -> list[_Stack]:
        width = self.shape[-1] // count
        shape, step = (*self.shape[:-1], width), width * self.strides[-1]
        return [self._replace(shape=shape, offset=self.offset + at * step) for at in range(count)]

    def merged(self, kept: int) -> _Stack | None:
        """With all but the last `kept` axes as one, if they line up."""
        (length, stride), *others = merged_axes(self.shape[:-kept], self.strides[:-kept])
        shape, strides = (length, *self.shape[-kept:]), (stride, *self.strides[-kept:])
        return None if others else self._replace(shape=shape, strides=strides)

    def is_aligned(self, elements: int) -> bool:
        """Whether its rows are contiguous, and each starts at a multiple of this many elements."""
        view, outer = view_of(self.array), self.strides[:-1]
        is_even = all(each % elements == 0 for each in (view.address // view.dtype.itemsize + self.offset, *outer))
        return is_even and min(outer) >= 0 and (self.strides[-1] == 1 or self.shape[-1] == 1)

    @property
    def has_fit_rows(self) -> bool:
        return self.is_aligned(_piece(self.array)) and (self.shape[-2] == 1 or self.strides[-2] >= self.shape[-1])

    @property
    def is_transposed(self) -> bool:
        """Whether it is best taken as contiguous columns, with no copy or with one that transposes nothing."""
        down, across = map(abs, self.strides[-2:])
        return self.T.has_fit_rows if self.has_fit_rows != self.T.has_fit_rows else 0 < down < across

    @property
    def span(self) -> int:
        return sum(abs(stride) * length for length, stride in zip(self.shape[-2:], self.strides[-2:], strict=True))


class Stager:
    """Gives each stack the three axes that kernels take, by way of a dense copy where it must."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._pending: list[tuple[_Stack, _Stack]] = []

    def operand(self, stack: _Stack, transposed: bool) -> Any:
        """A or B, with contiguous rows or, if `transposed`, columns."""
        lines = stack.T if transposed else stack
        flat = self._rows(lines, lines.has_fit_rows, is_written=False)
        return (flat.T if transposed else flat).view

    def tile(self, stack: _Stack, is_written: bool = False) -> Any:
        """Kernels move whole pieces of 16 bytes, so a row that ends within one needs padding of our own."""
        columns = stack.shape[-1]
        padding = -columns % _piece(stack.array)
        flat = self._rows(stack, stack.has_fit_rows and not padding, is_written)
        whole = flat._replace(shape=(*flat.shape[:2], columns + padding)).view
        if padding and not is_written:
            enqueue_pointwise(self._queue, ZERO, [], outs=[window(flat.array)[..., columns:]])
        return whole

    def small(self, stack: _Stack, is_written: bool = False) -> _Stack:
        """An array that the epilogue reaches by its strides."""
        return (stack.span < _WIDEST_SPAN and stack.merged(2)) or self._stand_in(stack, 1, is_written)

    def deliver(self) -> None:
        """Copies the stand-ins that were written to their places."""
        for stand_in, stack in self._pending:
            self._copy(stand_in, stack)

    def _rows(self, stack: _Stack, fits: bool, is_written: bool) -> _Stack:
        piece = _piece(stack.array)
        flat = (fits and stack.merged(2)) or self._stand_in(stack, piece, is_written)
        (batch_stride, stride, _), least = flat.strides, round_up(flat.shape[2], piece)
        return flat._replace(strides=(batch_stride, stride or least, 1))

    def _stand_in(self, stack: _Stack, piece: int, is_written: bool) -> _Stack:
        *batch, rows, columns = stack.shape
        count, is_shared = math.prod(batch), not any(stack.strides[:-2])
        if is_shared:
            batch = [1] * len(batch)
            stack = stack._replace(shape=(*batch, rows, columns))
        padded = (*batch, rows, round_up(columns, piece))
        stand_in = _Stack(self._queue.empty(padded, view_of(stack.array).dtype), stack.shape, dense_strides(padded))
        if is_written:
            self._pending.append((stand_in, stack))
        else:
            self._copy(stack, stand_in)
        return _Stack(stand_in.array, (count, rows, columns), (0 if is_shared else rows * padded[-1], padded[-1], 1))

    def _copy(self, source: _Stack, target: _Stack) -> None:
        view = view_of(target.view)
        is_transposing = view.dtype.itemsize == 1 and source.is_transposed
        if view.contiguous and (is_transposing or view.dtype == I32.dtype):  # the transpose kernels take any strides
            enqueue_transpose(self._queue, source.T.view, out=[target.view])
        elif view.dtype == I32.dtype:
            enqueue_repack(self._queue, target.view, source.view)
        else:
            enqueue_pointwise(self._queue, COPY, [source.view], outs=[target.view])


def _piece(array: Any) -> int:
    return ALIGNMENT // view_of(array).dtype.itemsize
