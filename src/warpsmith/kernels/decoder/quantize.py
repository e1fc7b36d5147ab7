"""Writes a stack of matrices in 8 bits, as they lie and transposed, for the values that no GEMM's epilogue makes.

A block takes a square of 64, and a thread a patch of 4 rows by 4 columns, which is whole words in either layout.
Like an epilogue's `block_maxima`, it leaves the largest magnitude of every 16 rows.
"""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import reduce_lanes, tree
from warpsmith.blocks.vectors import Half
from warpsmith.builder import F32, I64, U32, Builder, Kernel, Nullable, Ptr, Record, Strided, kernel, maths
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.statements.memory import Cache
from warpsmith.builder.types.narrow import Float8
from warpsmith.isa.chips import VECTOR_BYTES, WARP_SIZE
from warpsmith.pointwise.spread import BAND, CHUNK
from warpsmith.runtime import view_of

_SQUARE, _SIDE = CHUNK, 4
_ACROSS = _SQUARE // _SIDE
THREADS = _ACROSS**2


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


_STRIDES = Record(StackStrides)


def with_stack_strides(*arrays: Any) -> list[Any]:
    """The arguments for each matrix, stack or `None`: itself, then its `StackStrides`."""
    strides = [(0, 0) if each is None else (0, *view_of(each).effective_strides)[-3:-1] for each in arrays]
    return [each for pair in zip(arrays, map(_STRIDES.pack, strides), strict=True) for each in pair]


def grid_of(shape: Sequence[int]) -> tuple[int, int, int]:
    matrices, rows, columns = (1, *shape)[-3:]
    return columns // _SQUARE * (rows // _SQUARE), 1, matrices


class Patch:
    """A thread's part of a matrix that is `width` wide."""

    def __init__(self, k: Builder, width: U32) -> None:
        self.k, self._square = k, divmod(k.block_id.x, width // _SQUARE)
        self._top, self._edge = (each * _SQUARE for each in self._square)
        self._down, self._across = divmod(k.thread_id.x, _ACROSS)
        self.rows = [self._top + self._down * _SIDE + at for at in range(_SIDE)]
        self.left = self._edge + self._across * _SIDE

    def load_row(self, start: Ptr[Any], cache: Cache = "normal") -> list[F32]:
        """`start` is at the column `left`."""
        return [each.to(F32) for each in self.k.load_vec(start, _SIDE, cache=cache)]

    def store_copies(self, values: Sequence[Sequence[F32]], scale: F32, rows: Stack, columns: Stack, maxima: Stack) -> None:
        """`values` has each of its rows. The transpose goes through shared memory, so that it is stored in whole sectors."""
        k, element = self.k, rows.pointer.element
        scaled = [[each * scale for each in row] for row in values]
        with k.if_(~rows.pointer.is_null):
            for row, own in zip(self.rows, scaled, strict=True):
                k.store_vec(rows.at(k, row, self.left), [each.to(element) for each in own])
        words = k.shared(element, (_ACROSS, _SQUARE * _SIDE), pad=VECTOR_BYTES)
        turned = [each.to(element) for column in zip(*scaled, strict=True) for each in column]
        k.store_vec(words.at(self._down, self._across * VECTOR_BYTES), turned)
        by_warp = k.shared(F32, (THREADS // WARP_SIZE,))
        largest = reduce_lanes(k, maths.maximum, tree(maths.maximum, [abs(each) for row in values for each in row]))
        with k.if_(k.lane_id == 0):
            k.store(by_warp.at(k.warp_id), largest)
        k.barrier()
        column, part = divmod(k.thread_id.x, _SQUARE // VECTOR_BYTES)
        with k.if_(~columns.pointer.is_null):
            run = [k.load_vec(words.at(part * _SIDE + at, column * _SIDE), _SIDE) for at in range(_SIDE)]
            place = columns.at(k, self._edge + column, self._top + part * VECTOR_BYTES)
            k.store_vec(place, [each for word in run for each in word])
        with k.if_(k.thread_id.x < _SQUARE // BAND):
            place = maxima.at(k, self._top // BAND + k.thread_id.x, self._square[1])
            k.store(place, maths.maximum(*k.load_vec(by_warp.at(k.thread_id.x * 2), 2)))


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
        width: U32,
    ) -> None:
        """Each matrix has its own scale."""
        patch = Patch(k, width)
        k.wait_for_previous()
        loaded = [patch.load_row(Stack(source, source_strides).at(k, row, patch.left)) for row in patch.rows]
        copies = Stack(rows, rows_strides), Stack(columns, columns_strides), Stack(maxima, maxima_strides)
        patch.store_copies(loaded, k.load(scales + k.block_id.z), *copies)

    return quantize
