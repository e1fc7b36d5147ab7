"""Chooses the Hopper loop's tiling and splits by a model of its time, fitted to a sweep of 300 products on an H100."""

import functools
import math
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from warpsmith.kernels.matmul.hopper_tiling import DEPTH, Tiling, possible
from warpsmith.kernels.matmul.problem import Problem, Work
from warpsmith.rounding import ceil_div

_SMS, _SMS_IN_FOURS = 132, 120
"""Constants, and not the card's own counts, because splits change the order of the sums."""
_LEAST_SHARE, _SHALLOWEST_SPLIT = 4, 16  # steps
_LINE = 64  # elements in a line of the L2 cache

# Microseconds. A step multiplies and loads at once, and the slower of the two mostly decides.
_MULTIPLY, _CROWDED, _NARROW = 0.18, 0.12, 0.38  # for 128 x 128; the clock falls as more SMs draw power
_TAKE_IN = 0.0054  # for each KiB of a stage
_STRADDLING, _CONTENDED = {8: 0.0039, 16: 0.0021, 32: 0.0005, _LINE: 0.0}, 2.5  # the same, by the rows' alignment
_PAIRED = 0.006, 0.0039  # the same, of each factor: neighbouring blocks ask for the second together
_SHARPNESS = 2.8
_COUPLED = 1.1  # a cluster waits for its slower block, which shows where both factors stream from memory
_MOVE, _OPERATION = 0.44, 0.044  # an epilogue's, for 128 x 128: each 16-bit array, and each node of its program
_TABLE, _REFILL = 0.97, 0.7  # for each band, and for each piece that waits for a slot
_CLUSTER, _RESTART, _SPLIT, _SHARE_MEGABYTE = 0.15, 1.6, 1.0, 0.63


class Choice(NamedTuple):
    tiling: Tiling
    splits: int

    def __str__(self) -> str:
        return f"{self.tiling}, {self.splits} splits"


class _Sizes(NamedTuple):
    batch: int
    rows: int
    columns: int
    """Of all sides."""
    depth: int


def choice_for(work: Work, splits: int | None = None) -> Choice:
    """With these splits, or with the best."""
    choices, winner = [choice for choice, _ in ranking(work, splits)], _winners().get(key_of(work))
    return next((each for each in choices if str(each) == winner), choices[0]) if winner else choices[0]


def ranking(work: Work, splits: int | None = None) -> list[tuple[Choice, float]]:
    """Every choice with its time by the model, less the 2 us that any launch takes; the fastest first."""
    return _ranking(work.problem, _sizes(work), splits)


def key_of(work: Work) -> str:
    problem = work.problem
    layout, sizes = "NT"[problem.a_transposed] + "NT"[problem.b_transposed], "x".join(map(str, _sizes(work)))
    return f"{layout} {sizes} {len(problem.epilogue.tiles_in)} in {len(problem.epilogue.tiles_out)} out"


@functools.cache
def _winners() -> dict[str, str]:
    """Shapes of Coppelius at which another choice measured faster than the model's."""
    lines = Path(__file__).with_name("hopper_winners.txt").read_text("ascii").splitlines()
    return dict(line.split(": ") for line in lines)


def _sizes(work: Work) -> _Sizes:
    return _Sizes(work.batch, work.rows, work.columns * work.problem.epilogue.sides, work.depth)


@functools.lru_cache(maxsize=256)
def _ranking(problem: Problem, sizes: _Sizes, splits: int | None) -> list[tuple[Choice, float]]:
    timed = [(choice, _microseconds(problem, sizes, *choice)) for choice in _choices(problem, sizes, splits)]
    return sorted(timed, key=operator.itemgetter(1))


def _choices(problem: Problem, sizes: _Sizes, splits: int | None) -> Iterator[Choice]:
    steps = ceil_div(sizes.depth, DEPTH)
    for tiling in possible(problem):
        yield Choice(tiling, splits or 1)
        filling = min(_capacity(tiling) // _tiles(tiling, sizes), steps // _LEAST_SHARE)
        if not splits and filling > 1 and steps >= _SHALLOWEST_SPLIT and not tiling.is_persistent:
            yield Choice(tiling, filling)


def _capacity(tiling: Tiling) -> int:
    """A cluster lies within one GPC, and those do not all divide by four."""
    return _SMS if tiling.blocks < 4 else _SMS_IN_FOURS


def _tiles(tiling: Tiling, sizes: _Sizes) -> int:
    down, across = tiling.counts(sizes.rows, sizes.columns)
    return sizes.batch * down * across * tiling.blocks


def _microseconds(problem: Problem, sizes: _Sizes, tiling: Tiling, splits: int) -> float:
    tiles = _tiles(tiling, sizes) * splits
    waves = ceil_div(tiles, _capacity(tiling))
    products = ceil_div(sizes.depth, DEPTH * splits) * _step(problem, sizes, tiling, splits, tiles / (waves * _SMS))
    epilogue = _epilogue(problem, tiling) if splits == 1 else 2 * _MOVE * _area(tiling)
    time = waves * (products + epilogue)
    if tiling.takes_turns:
        time = max(waves * products + epilogue, (waves + 1) / 2 * (products + epilogue))
    if splits > 1:
        time += _SPLIT + _SHARE_MEGABYTE * 4e-6 * sizes.batch * sizes.rows * sizes.columns * splits
    return time + _CLUSTER * (tiling.blocks > 1) + _RESTART * (waves - 1) * (not tiling.is_persistent)


def _area(tiling: Tiling) -> float:
    return tiling.block_rows * tiling.columns / 128**2


def _step(problem: Problem, sizes: _Sizes, tiling: Tiling, splits: int, busy: float) -> float:
    """Two SMs share their way to L2, and a row that straddles two of its lines takes two requests."""
    multiplying = _area(tiling) * (_MULTIPLY + _CROWDED * busy) * (1 + _NARROW * 64 / tiling.columns)
    paired = 1 if tiling.blocks > 1 else max(2 * busy - 1, 0)
    lengths = (
        sizes.rows if problem.a_transposed else sizes.depth,
        sizes.depth if problem.b_transposed else sizes.columns,
    )
    heights = tiling.block_rows, tiling.loaded_columns(problem)
    straddling = [_STRADDLING[max(math.gcd(each, _LINE), 8)] * (1 + _CONTENDED * busy) for each in lengths]
    loading = sum(
        height / 8 * (_TAKE_IN + (toll * paired + straddled) / sharers)
        for height, straddled, toll, sharers in zip(heights, straddling, _PAIRED, reversed(tiling.cluster), strict=True)
    )
    streams = (problem.a_transposed or splits > 1) and lengths[0] % _LINE == 0
    slower = float((multiplying**_SHARPNESS + loading**_SHARPNESS) ** (1 / _SHARPNESS))
    return slower * _COUPLED if streams and tiling.blocks > 1 else slower


def _epilogue(problem: Problem, tiling: Tiling) -> float:
    epilogue = problem.epilogue
    arrays = sum(each.dtype.itemsize for each in (*epilogue.tiles_in, *epilogue.tiles_out)) / (2 * epilogue.sides)
    tables = sum(bool(each.spread.columns) and not each.spread.chunks for each in epilogue.small)
    refills = tiling.pieces(epilogue) - tiling.slots(problem) if epilogue.tiles_in else 0
    working = _area(tiling) * (_MOVE * arrays + _OPERATION * (len(epilogue.program.nodes) - 1))
    return working + _TABLE * tables * tiling.rows / 64 + _REFILL * refills
