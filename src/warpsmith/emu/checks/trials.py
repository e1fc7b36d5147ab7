"""Finds which bits of an instruction's results are undefined, by running its own meaning on other values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from warpsmith.emu.checks.uses import Uses
from warpsmith.emu.lanes import unpack
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.kinds import Array
from warpsmith.isa.op import Space
from warpsmith.isa.operands import FILES, UP, UR, File, P, register_of

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave

ALL_BITS = np.uint32(0xFFFFFFFF)

_UNISON = [0, 0xFFFFFFFF]
_STAGGERED = [0x7F7FFFFE, 0x80000001, 0x55555555, 0xAAAAAAAA, 0xFF7FC3B4, 0x1B9E3C4B]
"""The ends of each order, and mixed bits. Each source starts at another, so that two unknowns differ."""


class Bench:
    """Stands in for a wave under one instruction: it has just the registers that are given, and no memory."""

    rows = mask = None

    def __init__(self, wave: Wave, active: Array, alive: Array, values: Mapping[int, Array]) -> None:
        self.chip, self.constant, self.active, self.alive = wave.chip, wave.constant, active, alive
        self.registers: dict[File, dict[tuple[int, None], Array]] = {file: {} for file in FILES}
        for register_id, value in values.items():
            register = register_of(register_id)
            self.registers[register.file][register.index, None] = value
        self.words: Sequence[Array] = ()
        """What a load receives, or what a store gave."""

    def run(self, uses: Uses) -> list[Array]:
        wave: Any = self
        uses.step(wave)
        results = [self.registers[each.file][each.index, None] for each in map(register_of, uses.results)]
        return [np.broadcast_to(each, self.active.shape) for each in results]

    def fault(self, lanes: Array, message: str) -> None:
        """Made-up values prove nothing."""

    def load(self, space: Space, address: Array, size_bytes: int) -> Sequence[Array]:
        return self.words

    def store(self, space: Space, address: Array, size_bytes: int, words: Sequence[Array]) -> None:
        self.words = words


def undefined_results(wave: Wave, uses: Uses, warps: Array, active: Array, unknown: Mapping[int, Array]) -> list[Array]:
    """The bits of each result that vary with the `unknown` bits of the sources, in these warps.

    All the trials run at once, as so many more warps. A bit that is reported does depend on them.
    """
    rows = np.searchsorted(wave.warps, warps)
    # Only a copy of the other operand makes a test for equality come out true.
    copies = [wave.spread(read(wave))[rows].view(np.uint32) for read in uses.compared]
    copies = [each for each in copies if each.shape[1] == WARP_SIZE]
    count = len(_UNISON) + len(_STAGGERED) + len(copies)
    values = {}
    for at, register_id in enumerate(uses.data):
        register = register_of(register_id)
        value = wave.registers[register.file][register.index, warps]
        trials = np.empty((count, *value.shape), value.dtype)
        trials[...] = value
        if register_id in unknown:
            lanes = 1 if register.file in (UR, UP) else WARP_SIZE
            bits, guesses = unknown[register_id][:, :lanes], np.empty(trials.shape, np.uint32)
            guesses[: count - len(copies)].T[...] = _UNISON + _STAGGERED[at % 6 :] + _STAGGERED[: at % 6]
            for place, copy in enumerate(copies, count - len(copies)):
                guesses[place] = copy[:, :lanes]
            if register.file in (P, UP):
                bits, guesses = bits != 0, guesses & 1 != 0
            trials ^= (trials ^ guesses) & bits
        values[register_id] = trials.reshape(-1, value.shape[1])
    alive = unpack(wave.live_masks[warps])
    bench = Bench(wave, np.tile(active, (count, 1)), np.tile(alive, (count, 1)), values)
    outcomes = [each.reshape(count, -1, WARP_SIZE) for each in bench.run(uses)]
    varying = [np.bitwise_or.reduce(each ^ each[0]) for each in outcomes]
    return [each * ALL_BITS if each.dtype == bool else each for each in varying]
