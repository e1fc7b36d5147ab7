"""A model of the Hopper GEMM's time on an H100, in microseconds.

Its constants are fitted to 11,000 timings of 470 GEMMs, by least squares of the logarithm.
"""

import math
from typing import NamedTuple

from warpsmith.blocks import wgmma
from warpsmith.isa.chips import LINE_BYTES
from warpsmith.isa.occupancy import USUAL_SM_COUNT
from warpsmith.kernels.gemm.hopper.tiling import HopperTiling
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.rounding import ceil_div

_SMS_IN_FOURS = 120
_SECTOR_BYTES = 32  # of the L2 cache
_CACHED_MEGABYTES = 40
_READ_AGAIN = 0.4  # A from memory, beside multiplying it by one column of tiles

# In a step the tensor cores, TMA and the L2 cache work at once, and the slowest mostly decides.
_SHARPNESS, _SHORTEST_STEP = 5.68, 0.113
_MULTIPLY, _CROWDED = 0.29, 0.0303  # for 128 x 128; the clock falls as more SMs draw power
_READING_A = 41.5  # in columns; narrow products wait for shared memory
_PROMOTING_ALONE, _PROMOTING_HALVES = 1.21, 1.08
_RECEIVE, _COPY, _CACHE = 0.000666, 0.000488, 0.00134  # for each line that a block gets, and that it asks for
_STRADDLING = {16: 1.65, 32: 1.36, 64: 1.16, LINE_BYTES: 1.0}  # what the rows' alignment does to the cache's time
_NARROW_PANELS, _COPY_EXPONENT = 1.32, 1.88  # TMA suffers more from both than the cache does
_ZEROS, _RAGGED_K = 0.0382, 0.000617  # for a tile that overhangs, and for each line of zeros in a last step
_COUPLED = 1.17  # for each operand that a cluster shares, since it waits for its slowest block
_STREAMING = 1.15  # more so where a long K streams from memory

# An epilogue's, for 128 x 128: each 16-bit array, more on a busy chip, and each node of its program.
_MOVE, _STORE, _OPERATION = 0.304, 0.469, 0.044
_SPLIT_SECTORS, _SWAPPED = 1.84, 1.61  # for rows that are no multiple of 32 bytes, and for stores of 32 bytes a row
_TABLE, _REFILL = 0.97, 0.7  # for each band, and for each piece that waits for a slot
_EXPOSED, _EXPOSED_BY_THREE = 0.388, 0.883  # how much of it delays ping-pong, and three consumers that promote

_LAUNCH, _FIRST_LINE, _STAGE, _CLUSTER, _RESTART = 1.27, 0.00289, 0.0313, 0.148, 1.69
_FIRST_READER = 0.0029  # blocks start together, and queue for the lines that they share
_SPLIT, _SHARE_MEGABYTE, _MEGABYTE, _RESULT_MEGABYTE = 1.12, 0.285, 0.349, 0.244

# A large GEMM runs at the power limit, where the clock falls with the bytes that pass through shared memory. So
# ping-pong in small tiles, which never idles, gains less than its time at a fixed clock suggests.
_LARGE_OPERATIONS, _LONG_STEPS = 2**35, 16
_LEAN_LINES = (128 + 192) / 1.5  # for each 128 x 128; tiles that need fewer gain no more
_POWER, _PING_PONG_POWER = 0.0239, 0.366


class Sizes(NamedTuple):
    """Of a GEMM."""

    batch: int
    rows: int
    columns: int
    """Of all sides."""
    k_size: int

    @property
    def swapped(self) -> "Sizes":
        """Those of B^T @ A^T."""
        return self._replace(rows=self.columns, columns=self.rows)


def stationary_group(across: int, clusters: int) -> int:
    """How many columns of tiles are stationary at once. Each group reads A again, and may leave SMs idle."""
    groups = [each for each in range(1, min(across, clusters) + 1) if across % each == 0]
    return max(groups, key=lambda each: (clusters - clusters % each) / (1 + _READ_AGAIN / each))


def capacity(tiling: HopperTiling, sizes: Sizes) -> int:
    """How many blocks run at once. A cluster lies within one GPC, and those do not all divide by four."""
    if tiling.is_b_stationary:
        return USUAL_SM_COUNT - USUAL_SM_COUNT % (_stationary(tiling, sizes)[0] * tiling.blocks)
    return USUAL_SM_COUNT if tiling.blocks < 4 else _SMS_IN_FOURS


def tile_count(tiling: HopperTiling, sizes: Sizes) -> int:
    """With those that only fill a cluster."""
    return sizes.batch * math.prod(tiling.counts(sizes.rows, sizes.columns)) * tiling.blocks


def microseconds(spec: GemmSpec, sizes: Sizes, tiling: HopperTiling, splits: int) -> float:
    """Of the whole GEMM, with the kernel that adds its splits."""
    storing = _SPLIT_SECTORS if 2 * sizes.columns % _SECTOR_BYTES else 1.0
    if tiling.is_swapped:
        spec, sizes, storing = spec.swapped, sizes.swapped, storing * _SWAPPED
    tiles = tile_count(tiling, sizes) * splits
    waves = ceil_div(tiles, capacity(tiling, sizes))
    busy = tiles / (waves * USUAL_SM_COUNT)
    main_loop, first_reads = _main_loop(spec, sizes, tiling, splits, waves, busy)
    results = 2e-6 * sizes.batch * sizes.rows * sizes.columns  # in megabytes
    moved = results + 1e-6 * spec.element_bytes * sizes.batch * sizes.k_size * (sizes.rows + sizes.columns)
    streams = moved > _CACHED_MEGABYTES and (spec.a_transposed or splits > 1)
    if streams and tiling.blocks > 1 and _straddling(spec, sizes, tiling)[0] == 1:
        main_loop *= _STREAMING
    move = _MOVE + _STORE * busy * storing
    epilogue = _epilogue(spec, tiling, move) if splits == 1 else 2 * move * _area(tiling)
    time = _all_tiles(spec, tiling, waves, main_loop, epilogue) * _throttling(spec, sizes, tiling)
    time = _slowest([time, _MEGABYTE * moved * (moved > _CACHED_MEGABYTES), _RESULT_MEGABYTE * results * storing], 4)
    time += (_SPLIT + _SHARE_MEGABYTE * 2 * results * splits) * (splits > 1)
    start = _LAUNCH + _STAGE * tiling.stages + _CLUSTER * (tiling.blocks > 1)
    return start + first_reads + time


def _all_tiles(spec: GemmSpec, tiling: HopperTiling, waves: int, main_loop: float, epilogue: float) -> float:
    if tiling.is_ping_pong:
        return max(waves * (main_loop + _EXPOSED * epilogue) + epilogue, (waves + 1) / 2 * (main_loop + epilogue))
    pause = epilogue * (_EXPOSED_BY_THREE if spec.is_promoted and tiling.consumers == 3 else 1)
    return waves * main_loop + (waves - 1) * (pause if tiling.is_persistent else epilogue + _RESTART) + epilogue


def _throttling(spec: GemmSpec, sizes: Sizes, tiling: HopperTiling) -> float:
    if 2 * math.prod(sizes) < _LARGE_OPERATIONS or sizes.k_size < _LONG_STEPS * spec.k_step:
        return 1
    lines = (tiling.block_rows + tiling.columns) / _area(tiling)
    return 1 + (_POWER + _PING_PONG_POWER * tiling.is_ping_pong) * max(lines / _LEAN_LINES - 1, 0)


def _main_loop(
    spec: GemmSpec, sizes: Sizes, tiling: HopperTiling, splits: int, waves: int, busy: float
) -> tuple[float, float]:
    """A tile's, and the wait for a block's first stage. Of each operand, a block asks for `own` lines in a step."""
    loads = min(_stationary(tiling, sizes)[1] / waves, 1) if tiling.is_b_stationary else 1
    rows, columns = tiling.block_rows, tiling.loaded_columns(spec)
    own_a, own_b = rows / tiling.cluster[1], columns * loads / tiling.cluster[0]
    of_a, of_b = _straddling(spec, sizes, tiling)
    down, across = tiling.overhangs(sizes.rows, sizes.columns // spec.epilogue.sides, spec)
    has_zeros = down.left > 0 or across.left > 0 or columns > tiling.columns
    moving = [
        _RECEIVE * (rows + columns * loads),
        _COPY * (own_a * of_a**_COPY_EXPONENT + own_b * of_b**_COPY_EXPONENT) + _ZEROS * has_zeros / waves,
        _CACHE * busy * (own_a * of_a + own_b * of_b),
    ]
    coupling = _COUPLED ** ((tiling.cluster[0] > 1) + (tiling.cluster[1] > 1))
    step = _slowest(
        [_multiplying(spec, tiling, busy), _SHORTEST_STEP, *[coupling * each for each in moving]], _SHARPNESS
    )
    last_zeros = _RAGGED_K * busy * (own_a + own_b) * (-sizes.k_size % spec.k_step) / spec.k_step
    readers_of_b, readers_of_a = tiling.counts(sizes.rows, sizes.columns)
    first_reads = _FIRST_LINE * (rows + columns) + _FIRST_READER * (readers_of_a * of_a + readers_of_b * of_b) / waves
    return ceil_div(sizes.k_size, spec.k_step * splits) * step + last_zeros, first_reads


def _straddling(spec: GemmSpec, sizes: Sizes, tiling: HopperTiling) -> tuple[float, float]:
    """What a line of A costs, and one of B, beside one that is aligned."""
    of_a, of_b, panels = sizes.rows if spec.a_transposed else sizes.k_size, sizes.k_size, 1.0
    if not spec.b_transposed:  # each tile then starts within the rows
        of_b = math.gcd(sizes.columns, min(tiling.columns, sizes.columns))
        panels = _NARROW_PANELS if tiling.loaded_columns(spec) * spec.element_bytes % LINE_BYTES else 1.0
    of_a, of_b = (max(math.gcd(spec.element_bytes * each, LINE_BYTES), min(_STRADDLING)) for each in (of_a, of_b))
    return _STRADDLING[of_a], _STRADDLING[of_b] * panels


def _multiplying(spec: GemmSpec, tiling: HopperTiling, busy: float) -> float:
    columns = max(tiling.columns, _READING_A + tiling.columns / 2)
    time = tiling.block_rows * columns / 128**2 * (_MULTIPLY + _CROWDED * busy)
    if spec.is_promoted and tiling.consumers == 1:
        return time * _PROMOTING_ALONE
    return time * (_PROMOTING_HALVES if spec.is_promoted and wgmma.promoted_parts(tiling.columns)[1] > 1 else 1)


def _epilogue(spec: GemmSpec, tiling: HopperTiling, move: float) -> float:
    epilogue = spec.epilogue
    arrays = sum(each.dtype.itemsize for each in (*epilogue.tiles_in, *epilogue.tiles_out)) / (2 * epilogue.sides)
    tables = sum(each.spread.rows and bool(each.spread.columns) and not each.spread.chunks for each in epilogue.small)
    refills = tiling.pieces(epilogue) - tiling.slots(spec) if tiling.fetched(epilogue) else 0
    working = _area(tiling) * (move * arrays + _OPERATION * (len(epilogue.program.nodes) - 1))
    return working + _TABLE * tables * tiling.rows / 64 + _REFILL * refills


def _stationary(tiling: HopperTiling, sizes: Sizes) -> tuple[int, int]:
    """The columns of tiles in a group, and how many groups there are."""
    across = tiling.counts(sizes.rows, sizes.columns)[1]
    group = stationary_group(across, USUAL_SM_COUNT // tiling.blocks)
    return group, across // group


def _area(tiling: HopperTiling) -> float:
    return tiling.block_rows * tiling.columns / 128**2


def _slowest(times: list[float], sharpness: float) -> float:
    return float(sum([each**sharpness for each in times]) ** (1 / sharpness))
