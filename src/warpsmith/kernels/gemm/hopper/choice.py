"""Chooses the Hopper GEMM's tiling and split-K: by the model in `cost.py`, unless a table has a measured winner."""

import functools
import itertools
import operator
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from warpsmith.kernels.gemm.hopper.cost import Sizes, capacity, microseconds, tile_count
from warpsmith.kernels.gemm.hopper.tiling import (
    MANY_WAVES,
    ONE_WAVE,
    STATIONARY_STEPS,
    HopperTiling,
    can_swap,
    is_plain,
    possible,
    staged,
    widths_from,
)
from warpsmith.kernels.gemm.spec import GemmSpec, Work
from warpsmith.rounding import ceil_div
from warpsmith.runtime import view_of

_LEAST_SHARE, _SHORTEST_SPLIT = 4, 16  # steps
_FITTED_SPLITS = (2, 3, 4, 6, 8)
_MOST_TOKENS = 32768


class Config(NamedTuple):
    """One way to run a GEMM."""

    tiling: HopperTiling
    splits: int

    def __str__(self) -> str:
        return f"{self.tiling}, split-K {self.splits}"


def preferences(work: Work, splits: int | None = None) -> list[Config]:
    """The configs with these splits, or with any, the best first."""
    splits = work.typical.splits or splits
    configs, winner = [config for config, _ in ranking(work, splits)], winners().get(key_of(work))
    won = [each for each in configs if winner and str(each) == winner]
    # A key does not tell epilogues apart, so a winner counts only where it is sure to have registers enough.
    # In FP8 few are ever sure, so those are left to a trial.
    spec = work.spec
    return [each for each in won if spec.element_bytes == 1 or each.tiling.spare_registers(spec) >= 0] + configs


def ranking(work: Work, splits: int | None = None) -> list[tuple[Config, float]]:
    """Every config with its microseconds by the model, the fastest first."""
    if splits == 1:  # these were ranked when the splits were chosen
        return [each for each in ranking(work) if each[0].splits == 1]
    has_one_b = work.batch == 1 or not view_of(work.bs[0]).strides[0]
    may_stay = has_one_b and not splits and not work.typical.k_size
    may_fit = is_plain(work.spec) and not work.spec.is_promoted and not any(work.typical)
    return _ranking(work.spec, _sizes(work), splits, may_stay, may_fit)


def key_of(work: Work) -> str:
    """Its line in winners.txt. Beyond the most tokens that were measured, more of them change no winner."""
    spec, (batch, rows, columns, k_size) = work.spec, _sizes(work)
    rows, k_size = min(rows, _MOST_TOKENS), min(k_size, _MOST_TOKENS)
    layout = "NT"[spec.a_transposed] + "NT"[spec.b_transposed]
    sizes = f"{min(batch, ceil_div(_MOST_TOKENS, rows))}x{rows}x{columns}x{k_size}"
    layout += "" if spec.element_bytes == 2 else f" {spec.a_element.__name__}" + " promoted" * spec.is_promoted
    return f"{layout} {sizes} {len(spec.epilogue.tiles_in)} in {len(spec.epilogue.tiles_out)} out"


@functools.cache
def winners() -> dict[str, str]:
    """Shapes of models at which another config measured faster than the cost model's."""
    lines = Path(__file__).with_name("winners.txt").read_text("ascii").splitlines()
    return dict(line.split(": ") for line in lines)


def _sizes(work: Work) -> Sizes:
    work = work.as_typical
    return Sizes(work.batch, work.rows, work.columns * work.spec.epilogue.sides, work.k_size)


@functools.lru_cache(maxsize=256)
def _ranking(
    spec: GemmSpec, sizes: Sizes, splits: int | None, may_stay: bool, may_fit: bool
) -> list[tuple[Config, float]]:
    configs = list(_standard(spec, sizes, splits, may_stay))
    if may_fit:
        configs += _fitted(spec, sizes, splits, is_swapped=False)
    if may_fit and can_swap(spec) and not splits:
        configs += _fitted(spec.swapped, sizes.swapped, 1, is_swapped=True)
    timed = [(config, microseconds(spec, sizes, *config)) for config in dict.fromkeys(configs)]
    return sorted(timed, key=operator.itemgetter(1))


def _standard(spec: GemmSpec, sizes: Sizes, splits: int | None, may_stay: bool) -> Iterator[Config]:
    steps = ceil_div(sizes.k_size, spec.k_step)
    for tiling in possible(spec):
        if not tiling.is_b_stationary or (may_stay and tiling.stages <= steps <= STATIONARY_STEPS):
            yield Config(tiling, splits or 1)
        filling = min(capacity(tiling, sizes) // tile_count(tiling, sizes), steps // _LEAST_SHARE)
        if not splits and filling > 1 and steps >= _SHORTEST_SPLIT and not tiling.is_persistent:
            yield Config(tiling, filling)


def _fitted(spec: GemmSpec, sizes: Sizes, splits: int | None, is_swapped: bool) -> Iterator[Config]:
    """The narrowest tiles that cover the product in one wave, and persistent ones of every width."""
    steps = ceil_div(sizes.k_size, spec.k_step)
    worthwhile = [each for each in _FITTED_SPLITS if steps >= max(each * _LEAST_SHARE, _SHORTEST_SPLIT)]
    for form, parts in itertools.product(ONE_WAVE, [splits] if splits else [1, *worthwhile]):
        form = form._replace(is_swapped=is_swapped)
        if clusters := capacity(form, sizes) // (parts * tile_count(form, sizes._replace(columns=1))):
            for width in widths_from(ceil_div(sizes.columns, clusters * form.cluster[1]), form, spec, parts):
                tilings = staged(form._replace(columns=width), spec)
                yield from (Config(each.shortened(spec, ceil_div(steps, parts)), parts) for each in tilings)
    for form in MANY_WAVES if splits in (None, 1) else ():
        if tile_count(form, sizes) > capacity(form, sizes):
            yield from (Config(each, 1) for each in staged(form._replace(is_swapped=is_swapped), spec))
