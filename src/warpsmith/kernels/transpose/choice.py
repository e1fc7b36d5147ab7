"""Which kernel and tile suit a layout. The thresholds and sizes were measured on an H100.

While the arrays fit the L2 cache, time goes on latency and on starting blocks, so the shortest kernel wins.
Beyond it, only wide aligned accesses keep the memory busy.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from warpsmith.kernels.transpose.cached import Tile, plan_cached, suits_cached
from warpsmith.kernels.transpose.direct import Patch, plan_direct
from warpsmith.kernels.transpose.layout import Axis, TransposeLayout
from warpsmith.kernels.transpose.square import Square, plan_square
from warpsmith.kernels.transpose.staged import plan_staged
from warpsmith.kernels.transpose.staging import Budget, RunForm, choose_staging
from warpsmith.kernels.transpose.walk import TransposeLaunch
from warpsmith.rounding import ceil_div, power_of_two_from, round_up

_TINY_ELEMENTS = 2**14
_CACHED_ELEMENTS, _CACHED_BYTES = 3 * 2**21, 2**24
_FEWEST_STAGED = 2**20  # elements
_JOINED_ROWS = 128  # up to here, a staged tile takes all the rows and stores one run
_FEWEST_PAIRED, _MOST_PAIRED_ROWS = 2**16, 256
_PAIRED_FILLS = {1: 0.69, 2: 0.68, 4: 0.58}  # by element size; a square tile that is fuller does better
_SECTOR_BYTES = 32
_SHORT_SIDE_BYTES, _SMALL_MATRIX_BYTES, _THIN_MATRIX_BYTES = 64, 4000, 2560

_FEWEST_TILED_BYTES, _SMALL_BYTES, _MOSTLY_CACHED_BYTES = 2**16, 3 * 2**20, 20 * 2**20
# The rows, columns and threads of a cached tile, by element size: for a small array, and for a larger one.
_VECTOR_TILES = {
    1: ((64, 64, 128), (128, 64, 128)),
    2: ((32, 32, 64), (64, 64, 256)),
    4: ((16, 32, 64), (32, 32, 128)),
}
_SHORT_VECTOR_TILES = {
    1: ((64, 32, 128), (128, 64, 256)),
    2: ((64, 32, 256), (128, 64, 256)),
    4: ((64, 16, 256), (64, 64, 256)),
}
_SCALAR_TILES = {
    1: ((64, 32, 128), (128, 32, 128)),
    2: ((64, 32, 256), (64, 32, 256)),
    4: ((64, 16, 256), (64, 32, 256)),
}
_LARGE_TILES = {2: Tile(128, 128, 1024, 8, 4), 4: Tile(64, 64, 512, 4, 2), 8: Tile(32, 32, 512, 2, 1)}

_SKINNY = Budget(tile_bytes=8192, threads=256, width_bytes=128, skew_bytes=16)
_RAGGED = {
    1: Budget(49152, 512, 240, 32),
    2: Budget(40960, 512, 256, 32),
    4: Budget(32768, 512, 256, 16),
    8: Budget(32768, 512, 512, 16),
}
_ALIGNED = {1: Budget(32768, 512, 256, 32), 2: Budget(40960, 512, 256, 128)}


def choose_step(layout: TransposeLayout, dtype: np.dtype[Any]) -> TransposeLaunch:
    item, cached = layout.item_bytes, layout.size <= _CACHED_ELEMENTS
    if layout.rows.source == 1:
        return _copy(layout, dtype, cached and layout.size * item <= _CACHED_BYTES)
    if tile := _cached_tile(layout):
        return plan_cached(layout, dtype, tile)
    if patch := _aligned_patch(layout):
        return plan_direct(layout, dtype, patch)
    square = _square(layout)
    if _suits_pairs(layout, square):
        return plan_direct(layout, dtype, Patch(2, 2, depth=1 + (layout.size > _FEWEST_STAGED // 3)))
    if layout.columns.source != 1 or (cached and not _repays_staging(layout, square)):
        return plan_square(layout, dtype, square) if square else plan_direct(layout, dtype, _thin_patch(layout))
    sector = _SECTOR_BYTES // item
    if cached or layout.out_alignment(sector) < sector:
        return _staged(layout, dtype)
    if tile := _large_tile(layout):
        return plan_cached(layout, dtype, tile)
    if square and item >= 4 and _fill(layout, square) > 0.85:
        return plan_square(layout, dtype, Square(32, 32, 256) if square.columns == 32 else square)
    return _staged(layout, dtype)


def _suits_pairs(layout: TransposeLayout, square: Square | None) -> bool:
    """Whether patches of 2 x 2 beat a tile that is badly filled, or whose narrow elements would move singly."""
    rows, columns = layout.rows, layout.columns
    is_even = math.gcd(rows.length, columns.length, layout.source_alignment(columns), layout.out_alignment(2)) == 2
    if not is_even or columns.source != 1 or _is_thin(layout) or not _FEWEST_PAIRED <= layout.size <= _FEWEST_STAGED:
        return False
    fill = _fill(layout, square) if square else 0
    return rows.length <= _MOST_PAIRED_ROWS and fill < _PAIRED_FILLS.get(layout.item_bytes, 0)


def _repays_staging(layout: TransposeLayout, square: Square | None) -> bool:
    """For an array in the cache. The narrower its elements, the more it loses by moving them singly."""
    item = layout.item_bytes
    if _is_thin(layout):
        return layout.size > (_MOSTLY_CACHED_BYTES // item if item > 1 else 4 * _FEWEST_STAGED)
    joins = _is_skinny(layout) or layout.rows.length <= _JOINED_ROWS
    gains = square is None or item == 1 or (item == 2 and joins and _fill(layout, square) < 0.85)
    return gains and layout.size > _FEWEST_STAGED


def _copy(layout: TransposeLayout, dtype: np.dtype[Any], cached: bool) -> TransposeLaunch:
    """The source is a transposed view already."""
    rows = layout.rows
    width = math.gcd(rows.length, layout.source_alignment(rows), layout.out_alignment(layout.vector))
    if not cached and width < layout.vector and layout.size == rows.length:
        return _staged(replace(layout, rows=Axis(1, 0, 1), columns=rows), dtype)
    return plan_direct(layout, dtype, Patch(width, depth=1 if layout.size < _TINY_ELEMENTS else 4, unit_rows=True))


def _cached_tile(layout: TransposeLayout) -> Tile | None:
    """The best tile for the alignment, or another of its area if that overlaps much less at the edges."""
    item, size_bytes = layout.item_bytes, layout.size * layout.item_bytes
    load = math.gcd(layout.columns.length, layout.source_alignment(layout.columns))
    store = math.gcd(layout.rows.length, layout.out_alignment(layout.vector))
    vectors = load == store == layout.vector
    most_bytes = _MOSTLY_CACHED_BYTES if vectors or item >= 4 else _CACHED_BYTES
    # Elements of 8 bytes do better in a square, and many single bytes in the staged kernel.
    if item == 8 or (load == store == item == 1 and layout.size > _CACHED_ELEMENTS):
        return None
    if not min(_TINY_ELEMENTS * item, _FEWEST_TILED_BYTES) <= size_bytes <= most_bytes:
        return None
    table = _VECTOR_TILES if vectors else _SHORT_VECTOR_TILES if min(load, store) > 1 else _SCALAR_TILES
    rows, columns, threads = table[item][size_bytes >= _SMALL_BYTES]
    if not vectors:
        load, store = min(load, 4), min(store, 4)
    store = min(store, rows * columns * item // (4 * threads))  # leaves each thread a word of each of its rows
    tiles = []
    for height in (rows, rows // 2, rows * 2, rows // 4, rows * 4):
        width = rows * columns // height
        # Overlapping rows cost more than columns, as the two stores then share sectors.
        rows_fill = _side_fill(layout.rows, height)
        filled = rows_fill > 0.8 and rows_fill * _side_fill(layout.columns, width) > 0.7
        if filled and min(height, width) >= max(16, _SECTOR_BYTES // item):
            # Beside single stores, wide loads pay only if a row of the tile still takes a whole warp.
            own_load = load if store > 1 else min(load, ceil_div(width, 32))
            # A widened tile has more output rows, whose addresses would crowd the registers of few threads.
            own_threads = 256 if width > columns and not vectors else threads
            tiles.append(Tile(height, width, own_threads, own_load, store))
    tiles = [tile for tile in tiles if suits_cached(layout, tile)]
    best = max((_fill(layout, tile) for tile in tiles), default=0)
    if item > 1 and layout.size > _FEWEST_STAGED and best < 0.9:
        return None  # the overlaps would cost more than guards
    return next((tile for tile in tiles if _fill(layout, tile) >= 0.9 * best), None)


def _large_tile(layout: TransposeLayout) -> Tile | None:
    """For aligned rows beyond the cache, where a tile's rows and columns must both be long runs."""
    rows, columns, tile = layout.rows, layout.columns, _LARGE_TILES.get(layout.item_bytes)
    if tile is None or math.gcd(columns.length, layout.source_alignment(columns)) < layout.vector:
        return None
    return tile if rows.length % tile.store == 0 and suits_cached(layout, tile) and _fill(layout, tile) > 0.9 else None


def _aligned_patch(layout: TransposeLayout) -> Patch | None:
    """A square patch for each thread, if the sides divide and there are enough patches to fill the GPU."""
    rows, columns, item = layout.rows, layout.columns, layout.item_bytes
    if item > 4 or columns.source != 1 or layout.size < 2**18 or layout.size * item > _CACHED_BYTES:
        return None
    side = 8 if layout.size >= {1: 2**19, 2: 2**22}.get(item, math.inf) else 4
    divisor = math.gcd(rows.length, layout.source_alignment(columns), layout.out_alignment(side))
    if divisor < side or columns.length % (4 * side) or rows.length < 32:
        return None
    return Patch(side, side, across=4, threads=128 if layout.size // side**2 <= 2**16 else 256)


def _thin_patch(layout: TransposeLayout) -> Patch:
    """Element by element in the output's order, which suits short sides and small matrices."""
    if layout.size < _TINY_ELEMENTS:
        return Patch()
    rows = layout.rows.length
    height = math.gcd(rows, layout.out_alignment(min(4, layout.vector))) if rows <= 32 else 1
    elements = 2 if layout.size < (2**20 if layout.item_bytes >= 4 else 2**17) else 4
    return Patch(height, depth=max(1, elements // height))


def _is_thin(layout: TransposeLayout) -> bool:
    """Whether its sides are so short that the L1 cache does a tile's job."""
    rows, row_bytes = layout.rows.length, layout.columns.length * layout.item_bytes
    return rows <= 16 or row_bytes <= max(8, 2 * layout.item_bytes) or rows * row_bytes <= _THIN_MATRIX_BYTES


def _is_skinny(layout: TransposeLayout) -> bool:
    item, sides = layout.item_bytes, (layout.rows.length, layout.columns.length)
    return min(sides) * item <= _SHORT_SIDE_BYTES or math.prod(sides) * item <= _SMALL_MATRIX_BYTES


def _square(layout: TransposeLayout) -> Square | None:
    """A tile that the matrix fills well."""
    if layout.size < _TINY_ELEMENTS or _is_thin(layout):
        return None
    columns = min(32, power_of_two_from(layout.columns.length))
    small, large = (Square(area // columns, columns, area // min(columns, 8)) for area in (1024, 2048))
    many = layout.size >= {4: 2**19, 8: 2**21}.get(layout.item_bytes, 2**16)
    tile = large if many and _fill(layout, large) >= 0.9 * _fill(layout, small) else small
    return tile if _fill(layout, tile) > 0.5 else None


def _fill(layout: TransposeLayout, tile: Square | Tile) -> float:
    return _side_fill(layout.rows, tile.rows) * _side_fill(layout.columns, tile.columns)


def _side_fill(axis: Axis, side: int) -> float:
    return axis.length / round_up(axis.length, side)


def _staged(layout: TransposeLayout, dtype: np.dtype[Any]) -> TransposeLaunch:
    item = layout.item_bytes
    if _is_skinny(layout):
        staging = choose_staging(layout, _SKINNY)
        if staging.form is not RunForm.GENERAL:
            return plan_staged(staging, dtype)
    budget = _ALIGNED.get(item, _RAGGED[item])
    skew = budget.skew_bytes // item
    aligned = layout.out_alignment(skew) == skew and layout.source_alignment(layout.columns) == layout.vector
    return plan_staged(choose_staging(layout, budget if aligned else _RAGGED[item]), dtype)
