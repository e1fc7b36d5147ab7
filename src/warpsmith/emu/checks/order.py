"""Which earlier accesses each thread of a wave is known to follow."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from warpsmith.emu.checks.history import THREAD_BITS
from warpsmith.emu.lanes import unpack
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.kinds import Array

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave


class Order:
    """Vector clocks for the warps of each block, and a single time for all that a block knows of the others.

    `threads` count within the wave and `numbers` within the launch. Where it is inexact, it knows too much.
    """

    def __init__(self, wave: Wave, now: int) -> None:
        blocks, self._width = len(wave.blocks), wave.warps_per_block
        starts = np.arange(wave.blocks.start, wave.blocks.stop)[:, None] << THREAD_BITS
        self.numbers = (starts + np.arange(self._width * WARP_SIZE)).ravel()
        self._clocks = np.full((blocks, self._width, self._width), now)
        """For each warp, the time up to which it follows each warp of its block."""
        self._barriers: dict[Hashable, Array] = {}
        self._last_met = np.zeros((wave.warp_count, WARP_SIZE), np.int64)
        self._signalled = np.zeros(blocks, np.int64)
        self.settled = now
        """Every live warp follows all that its block did up to this time."""

    def release(self, key: Hashable, warps: Array, now: int) -> None:
        arriving = warps.reshape(-1, self._width)
        known = np.where(arriving, now, (self._clocks * arriving[:, :, None]).max(axis=1))
        self._barriers[key] = np.maximum(self._barriers.get(key, 0), known)

    def acquire(self, wave: Wave, key: Hashable, warps: Array) -> None:
        if key in self._barriers:
            self._learn(wave, self._barriers[key][:, None] * warps.reshape(-1, self._width, 1))

    def signal(self, wave: Wave, threads: Array, time: int) -> None:
        """These threads read a flag that was set at `time` or before, and so may follow anything up to then."""
        times = np.zeros(wave.warp_count, np.int64)
        times[threads // WARP_SIZE] = time
        np.maximum(self._signalled, times.reshape(-1, self._width).max(axis=1), out=self._signalled)
        self._learn(wave, times.reshape(-1, self._width, 1))

    def _learn(self, wave: Wave, times: Array) -> None:
        np.maximum(self._clocks, times, out=self._clocks)
        self.settled = int(self._clocks.reshape(-1, self._width)[wave.live_masks != 0].min())

    def meet(self, masks: Array, now: int) -> None:
        self._last_met[unpack(masks)] = now

    def unordered_between_blocks(self, threads: Array, times: Array) -> Array:
        unordered: Array = times > self._signalled[threads // (self._width * WARP_SIZE)]
        return unordered

    def unordered_within_block(self, wave: Wave, threads: Array, others: Array, times: Array) -> Array:
        """Lanes of a warp follow one another for as long as they run together."""
        warps, lanes = threads // WARP_SIZE, others % WARP_SIZE
        other_warps = others % 2**THREAD_BITS // WARP_SIZE
        unordered: Array = times > self._clocks.reshape(-1, self._width)[warps, other_warps]
        apart = (wave.present_masks[warps] >> lanes & 1 == 0) & (times > self._last_met[warps, lanes])
        unordered &= apart | (other_warps != warps % self._width)
        return unordered
