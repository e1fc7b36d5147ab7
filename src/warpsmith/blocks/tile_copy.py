"""Moves whole tiles between global and shared memory, 16 bytes a thread at a time, on every chip.

In global memory a tile is the pointer to its corner and a stride in elements between rows; both keep rows aligned
to 16 bytes. `rows` and `columns` say how many there are from that corner on, where it may be fewer than the tile has.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from warpsmith.blocks.fragment import QUAD
from warpsmith.blocks.tile import SharedTile
from warpsmith.builder import F16, I32, U32, U64, Bool, Builder, Ptr
from warpsmith.builder.types.narrow import picked_bytes
from warpsmith.isa.chips import VECTOR_BYTES, WARP_SIZE

Stride = U32 | U64 | int
Extent = U32 | I32 | None
_COLUMN_BYTES = (0x6420, 0x2064), (0x7531, 0x3175)
"""The selectors of an even and an odd column from two pairs of rows: as they come, and with the pairs swapped."""


class _Piece(NamedTuple):
    shared: Ptr[Any]
    far: Ptr[Any]
    present: Bool | bool
    left: I32 | None
    """How many columns there are from its first on."""


def copy_tile(
    k: Builder,
    tile: SharedTile[Any],
    source: Ptr[Any],
    stride: Stride,
    *,
    rows: Extent = None,
    columns: Extent = None,
    threads: int | None = None,
) -> None:
    """Starts filling `tile` by cp.async, with zeros beyond the edges. `await_tiles` ends that.

    The block shares the work, or each aligned group of `threads` does all of it.
    """
    count = VECTOR_BYTES // tile.element.dtype.itemsize
    for piece in _pieces(k, tile, source, stride, rows, columns, threads):
        missing = None if piece.left is None else k.maximum(count - piece.left, 0).unsigned() % count
        k.copy_async(piece.shared, piece.far, count, present=piece.present, missing=missing)


def await_tiles(k: Builder, pending: int = 0) -> None:
    """Closes a group of copies. The whole block then sees all but the newest `pending` groups."""
    k.commit_copies()
    k.wait_copies(pending)
    k.barrier()


def store_tile(
    k: Builder,
    destination: Ptr[Any],
    stride: Stride,
    tile: SharedTile[Any],
    *,
    rows: Extent = None,
    columns: Extent = None,
    threads: int | None = None,
) -> None:
    """Writes the part of `tile` that is inside the edges. Here `columns` must make whole pieces of 16 bytes."""
    count = VECTOR_BYTES // tile.element.dtype.itemsize
    for piece in _pieces(k, tile, destination, stride, rows, columns, threads):
        words = k.load_vec(piece.shared.cast(U32), count * tile.element.dtype.itemsize // 4)
        if piece.present is True:
            k.store_vec(piece.far.cast(U32), words)
        else:
            with k.if_(piece.present):
                k.store_vec(piece.far.cast(U32), words)


def byte_squares(k: Builder) -> tuple[U32, U32]:
    """Of the four squares of `load_byte_columns`: the one that this lane names, and the one whose columns it gets."""
    return k.lane_id // 2 % QUAD, k.lane_id % QUAD


def load_byte_columns(k: Builder, tile: SharedTile[Any], left: U32) -> list[list[U32]]:
    """Transposes four squares of 16 x 16 bytes. A lane names one by a tile of 16 rows, and its first column there.

    Lane l gets column 2 * (l // 4) of a square and the next, as four words each.
    """
    # ldmatrix transposes pairs of bytes, so a matrix is two rows of each square. Odd squares take their pairs of rows
    # in another order, which halves the bank conflicts between squares that lie above one another.
    lane, (named, own) = k.lane_id, byte_squares(k)
    rows = tile.cast(F16).around((lane // 8 ^ named % 2) * 2 + lane % 2, left // 2)
    words = [each.bitcast(U32) for down in (0, 8) for each in k.load_matrices(rows(down, 0), 4, transposed=True)]
    selectors = [k.select(own % 2 == 0, k.const(U32, plain), swapped) for plain, swapped in _COLUMN_BYTES]
    return [[picked_bytes(*pair, each) for pair in zip(words[::2], words[1::2], strict=True)] for each in selectors]


def _pieces(
    k: Builder, tile: SharedTile[Any], far: Ptr[Any], stride: Stride, rows: Extent, columns: Extent, threads: int | None
) -> Iterator[_Piece]:
    """Neighbouring threads take neighbouring pieces of a row, and each keeps its columns all the way down."""
    threads = threads or math.prod(k.threads)
    (height, width), count = tile.shape, VECTOR_BYTES // tile.element.dtype.itemsize
    across = math.gcd(width // count, threads)
    down = threads // across
    if tile.transposed or height % down:
        raise k.error(f"{threads} threads copy {down} stored rows at a time, which does not suit a {tile.shape} tile")
    thread = (k.warp_id * WARP_SIZE + k.lane_id if k.threads[1:] != (1, 1) else k.thread_id.x) % threads
    row, column = thread // across, thread % across * count
    shared = tile.around(row, column)
    far += row.to(U64) * stride + column.to(U64) if isinstance(stride, U64) else row * stride + column
    rows_left = None if rows is None else rows.bitcast(I32) - row.bitcast(I32)
    columns_left = None if columns is None else columns.bitcast(I32) - column.bitcast(I32)
    for top in range(0, height, down):
        for right in range(0, width, across * count):
            present = True if rows_left is None else rows_left > top
            left = None if columns_left is None else columns_left - right
            if left is not None:
                present = left > 0 if present is True else (left > 0) & present
            yield _Piece(shared(top, right), far + right, present, left)
        far += stride * down
