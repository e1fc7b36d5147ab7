"""Where memory would idle during a GEMV, that brings some of what a later launch reads into the L2 cache."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from warpsmith.builder import U32, U64, Builder, Ptr
from warpsmith.isa.chips import LINE_BYTES, WARP_SIZE, Chip, Feature
from warpsmith.kernels.decoder.rows import row_of
from warpsmith.kernels.generation.layouts import GROUP
from warpsmith.kernels.generation.slots import field
from warpsmith.rounding import ceil_div, round_up

_LAUNCH_BYTES = 4_000_000  # what memory delivers between the end of one launch's loads and the start of the next's
_MOST_LAYER_BYTES = 2**24  # of weights, above which only `qkv` leaves memory idle before attention
_COUNTED_BYTES = 16  # the unit of a bulk prefetch
_SPACED_ROWS = 4  # of weights, for each prefetch


def _warp_of_grid(k: Builder) -> U32:
    return k.warp_id * k.grid.x * k.grid.y + k.block_id.y * k.grid.x + k.block_id.x


class CachePrefetch(NamedTuple):
    """Of the next attention's cache: the same positions in each head of each slot, as far as its text has them."""

    slots: int
    key_heads: int
    head_size: int
    start: int
    stop: int
    each: int = GROUP
    """The positions that a warp asks for."""

    def shared_by(self, warps: int) -> "CachePrefetch":
        """For a launch with so many."""
        for_a_head = max(warps // (self.slots * self.key_heads), 1)
        return self._replace(each=round_up(ceil_div(self.stop - self.start, for_a_head), GROUP))

    def prepared(self, k: Builder, cache: Ptr[Any], states: Ptr[U32], capacity: U32) -> Callable[[], None]:
        """Call this before the wait, and its result when memory is about to idle."""
        turn, head = divmod(_warp_of_grid(k), self.slots * self.key_heads)
        first, row = self.start + turn * self.each, 2 * self.head_size
        position = k.uniform(k.load(field(states, head // self.key_heads, "position")))
        stop = k.minimum(position // GROUP * GROUP, self.stop)
        start = k.uniform((cache + (head.to(U64) * capacity.to(U64) + first.to(U64)) * row).address)
        count = k.uniform(k.minimum(stop - first, self.each) * (row * cache.element.dtype.itemsize // _COUNTED_BYTES))

        def start_fetching() -> None:
            with k.if_(first < stop):
                k.asm.UBLKPF_L2(start, count)

        return start_fetching


class WeightPrefetch(NamedTuple):
    """Of the next GEMV's matrix: the start of every few rows.

    Each tile then has less to fetch. With its first tiles whole instead, memory would idle while those are multiplied.
    """

    rows: int
    k_size: int
    run_bytes: int
    each: int = 1
    """The runs that a warp asks for."""

    def shared_by(self, warps: int) -> "WeightPrefetch":
        """For a launch with so many."""
        return self._replace(each=ceil_div(self.rows // _SPACED_ROWS, warps))

    def prepared(self, k: Builder, weights: Ptr[Any], *_: object) -> Callable[[], None]:
        """As for the cache."""
        warps = k.grid.x * k.grid.y * (k.threads[0] // WARP_SIZE)
        rows = [(_warp_of_grid(k) + at * warps) * _SPACED_ROWS for at in range(self.each)]

        def start_fetching() -> None:
            count = k.uniform(k.const(U32, self.run_bytes // _COUNTED_BYTES))
            for row in rows:
                with k.if_(row < self.rows):
                    k.asm.UBLKPF_L2(k.uniform(row_of(weights, row, self.k_size).address), count)

        return start_fetching


Prefetch = CachePrefetch | WeightPrefetch


def of_weights(chip: Chip, slots: int, gate_up: tuple[int, ...], layer_bytes: int) -> WeightPrefetch | None:
    """For `out` in a large layer. The more slots, the longer it takes."""
    if not chip.has(Feature.TMA) or layer_bytes <= _MOST_LAYER_BYTES:
        return None
    rows, k_size = gate_up
    wanted, half = _LAUNCH_BYTES * ceil_div(slots, GROUP) * _SPACED_ROWS // rows, _SPACED_ROWS * k_size
    return WeightPrefetch(rows, k_size, round_up(min(wanted, half), LINE_BYTES))


def of_cache(chip: Chip, slots: int, key_heads: int, head_size: int, layer_bytes: int) -> list[CachePrefetch | None]:
    """For the three GEMVs before attention: `out`, `gate_up` and `qkv`. With few slots, attention starts early."""
    count = _LAUNCH_BYTES // (slots * key_heads * 4 * head_size) // GROUP * GROUP
    if not chip.has(Feature.TMA) or slots <= GROUP or not count:
        return [None] * 3
    part = functools.partial(CachePrefetch, slots, key_heads, head_size)
    if layer_bytes > _MOST_LAYER_BYTES:
        return [None, None, part(0, 2 * count)]
    return [part(0, count), part(count, 2 * count), None]
