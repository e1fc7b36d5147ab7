"""Writes a stack of matrices in 8 bits, as they lie and transposed, for the values that no GEMM's epilogue makes.

A block takes a square of 64, and a thread a patch of 4 rows, which is whole words in either layout.
Like an epilogue's `block_maxima`, it leaves the largest magnitude among every 1,024 elements.
"""

import itertools
import operator
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import reduce_lanes, tree
from warpsmith.blocks.fragment import QUAD
from warpsmith.blocks.vectors import Half
from warpsmith.builder import F32, I64, U32, Builder, Kernel, Nullable, Ptr, Record, Strided, kernel, maths
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.statements.matrices import PAIRS
from warpsmith.builder.statements.memory import Cache
from warpsmith.builder.types.narrow import Float8
from warpsmith.isa.chips import VECTOR_BYTES, WARP_SIZE
from warpsmith.pointwise.spread import BAND, CHUNK
from warpsmith.runtime import view_of

_SQUARE, _SIDE = CHUNK, 4
_BANDS = _SQUARE // BAND
THREADS = (_SQUARE // _SIDE) ** 2
_MMA_K = 16


class StackStrides(NamedTuple):
    """The kernel parameter that goes with a `Strided` pointer to (matrices, rows, columns)."""

    matrix: I64
    row: I64


class Stack(NamedTuple):
    pointer: Ptr[Any]
    strides: StackStrides

    def at(self, k: Builder, row: U32, column: U32) -> Ptr[Any]:
        """An element of this block's matrix."""
        matrix, strides = k.block_id.z.to(I64), self.strides
        return self.pointer + (matrix * strides.matrix + row.to(I64) * strides.row + column.to(I64))

    def down_from(self, k: Builder, row: U32, column: U32) -> list[Ptr[Any]]:
        """That element and those below it, one for each row of a patch."""
        return [*itertools.accumulate([self.strides.row] * (_SIDE - 1), operator.add, initial=self.at(k, row, column))]


_STRIDES = Record(StackStrides)


def with_stack_strides(*arrays: Any) -> list[Any]:
    """The arguments for each matrix, stack or `None`: itself, then its `StackStrides`."""
    strides = [(0, 0) if each is None else (0, *view_of(each).effective_strides)[-3:-1] for each in arrays]
    return [each for pair in zip(arrays, map(_STRIDES.pack, strides), strict=True) for each in pair]


def grid_of(shape: Sequence[int]) -> tuple[int, int, int]:
    matrices, rows, columns = (1, *shape)[-3:]
    return columns // _SQUARE, rows // _SQUARE, matrices


class Patch:
    """A thread's part of a matrix: 4 rows of `run` columns, with so many `lanes` side by side."""

    def __init__(self, k: Builder, run: int = _SIDE, lanes: int = _SQUARE // _SIDE) -> None:
        self.k, self._run, self._threads = k, run, _SQUARE**2 // (_SIDE * run)
        self._down, self._across = k.block_id.y, k.block_id.x
        (low, right), (row, column) = divmod(k.warp_id, _SQUARE // (run * lanes)), divmod(k.lane_id, lanes)
        self._word, self._column = low * (WARP_SIZE // lanes) + row, (right * lanes + column) * run
        self.top, self.left = self._down * _SQUARE + self._word * _SIDE, self._across * _SQUARE + self._column
        self.rows = [self.top + at for at in range(_SIDE)]

    def load_row(self, start: Ptr[Any], cache: Cache = "normal") -> list[F32]:
        """`start` is at the column `left`."""
        return [each.to(F32) for each in self.k.load_vec(start, self._run, cache=cache)]

    def store_copies(
        self, values: Sequence[Sequence[F32]], scale: F32, rows: Stack, columns: Stack, maxima: Stack
    ) -> None:
        """`values` has each of its rows. The transpose goes through shared memory, to be stored in whole sectors."""
        k, element, top = self.k, rows.pointer.element, self._down * _SQUARE
        scaled = [[each * scale for each in row] for row in values]
        with k.if_(~rows.pointer.is_null):
            for start, own in zip(rows.down_from(k, self.top, self.left), scaled, strict=True):
                k.store_vec(start, [each.to(element) for each in own])
        words = k.shared(element, (_SQUARE // _SIDE, _SQUARE * _SIDE), pad=VECTOR_BYTES)
        turned = [each.to(element) for column in zip(*scaled, strict=True) for each in column]
        for at in range(0, len(turned), VECTOR_BYTES):
            k.store_vec(words.at(self._word, self._column * _SIDE + at), turned[at : at + VECTOR_BYTES])
        warps = self._threads // WARP_SIZE
        by_warp = k.shared(F32, (warps,))
        largest = reduce_lanes(k, maths.maximum, tree(maths.maximum, [abs(each) for row in values for each in row]))
        with k.if_(k.lane_id == 0):
            k.store(by_warp.at(k.warp_id), largest)
        k.barrier()
        with k.if_(~columns.pointer.is_null):
            for first in range(0, _SQUARE**2 // VECTOR_BYTES, self._threads):
                column, part = divmod(k.thread_id.x + first, _SQUARE // VECTOR_BYTES)
                run = [k.load_vec(words.at(part * _SIDE + at, column * _SIDE), _SIDE) for at in range(_SIDE)]
                place = columns.at(k, self._across * _SQUARE + column, top + part * VECTOR_BYTES)
                k.store_vec(place, [each for word in run for each in word])
        with k.if_(k.thread_id.x < _BANDS):
            own = [k.load(by_warp.at(k.thread_id.x * (warps // _BANDS) + at)) for at in range(warps // _BANDS)]
            k.store(maxima.at(k, top // BAND + k.thread_id.x, self._across), tree(maths.maximum, own))


@made_once
def make_quantize(half: Half, element: type[Float8]) -> Kernel:
    target = Annotated[Ptr[element], Strided, Nullable]  # type: ignore[valid-type]

    @kernel(threads=THREADS, dependent=True)
    def quantize(
        k: Builder,
        rows: target,
        rows_strides: StackStrides,
        columns: target,
        columns_strides: StackStrides,
        maxima: Annotated[Ptr[F32], Strided],
        maxima_strides: StackStrides,
        source: Annotated[Ptr[half], Strided],  # type: ignore[valid-type]
        source_strides: StackStrides,
        scales: Ptr[F32],
    ) -> None:
        """Each matrix has its own scale."""
        patch = Patch(k)
        k.wait_for_previous()
        scale = k.load(scales + k.block_id.z)
        loaded = [*map(patch.load_row, Stack(source, source_strides).down_from(k, patch.top, patch.left))]
        copies = Stack(rows, rows_strides), Stack(columns, columns_strides), Stack(maxima, maxima_strides)
        patch.store_copies(loaded, scale, *copies)

    return quantize


@made_once
def make_quantize_merged(half: Half, element: type[Float8]) -> Kernel:
    target = Annotated[Ptr[element], Strided, Nullable]  # type: ignore[valid-type]
    run = 2 * QUAD

    @kernel(threads=THREADS * _SIDE // run, dependent=True)
    def quantize_merged(
        k: Builder,
        rows: target,
        rows_strides: StackStrides,
        columns: target,
        columns_strides: StackStrides,
        maxima: Annotated[Ptr[F32], Strided],
        maxima_strides: StackStrides,
        source: Annotated[Ptr[half], Strided],  # type: ignore[valid-type]
        source_strides: StackStrides,
        scales: Ptr[F32],
        height: U32,
        width: U32,
        rank: U32,
    ) -> None:
        """Of W + B @ A, where `source` has B to the right of W and A below it, with zeros after the first `rank`.

        The operands' rows, columns and K are dealt to the lanes so that each one's sums are its own patch.
        """
        patch, operand = Patch(k, run, QUAD), Stack(source, source_strides)
        (group, member), pair = divmod(k.lane_id, QUAD), PAIRS[half]
        k.wait_for_previous()
        scale, tops = k.load(scales + k.block_id.z), operand.down_from(k, patch.top, patch.left)
        frozen = [k.load_vec(start, run, cache="evict_first") for start in tops]
        sums = [[k.var(F32, 0.0) for _ in row] for row in frozen]
        with k.loop(k.const(U32, 0), rank, _MMA_K) as first:
            own, left = first + member * _SIDE, patch.left - member * run + group * _SIDE
            of_b = [k.load_vec(start, _SIDE) for start in operand.down_from(k, patch.top, width + own)]
            of_a = [k.load_vec(start, _SIDE) for start in operand.down_from(k, height + own, left)]
            b_pairs, a_pairs = (
                [[pair(k.trace, half.packed(line[at : at + 2])) for at in (0, 2)] for line in lines]
                for lines in (of_b, zip(*of_a, strict=True))
            )
            for top, column in itertools.product((0, 2), range(_SIDE)):
                tile = [sums[top + row][column + at] for row in range(2) for at in (0, _SIDE)]
                k.mma(tile, [b_pairs[top + row][at] for at in range(2) for row in range(2)], a_pairs[column])
        copies = Stack(rows, rows_strides), Stack(columns, columns_strides), Stack(maxima, maxima_strides)
        merged = [[w.to(F32) + each for w, each in zip(*own, strict=True)] for own in zip(frozen, sums, strict=True)]
        patch.store_copies(merged, scale, *copies)

    return quantize_merged
