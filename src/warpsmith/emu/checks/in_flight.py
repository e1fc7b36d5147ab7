"""Refuses the use of memory or registers on which an asynchronous instruction may still be at work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from warpsmith.emu.checks.uses import uses_in
from warpsmith.emu.hooks import Access, Monitor, Verb
from warpsmith.emu.memory import Banks, Region
from warpsmith.emu.program import Step
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.kinds import Array
from warpsmith.isa.operands import register_of

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave

_WORD_BYTES = 4  # the least that a copy moves


class _Marks:
    """For each word of some memory, one more than the address of the instruction that is at work on it."""

    def __init__(self, size_bytes: int) -> None:
        self._words = np.zeros(size_bytes // _WORD_BYTES, np.uint32)
        self.outstanding = 0

    def set(self, access: Access, mark: int) -> None:
        cells = self._words.view(access.piece.cells.dtype)
        cells[access.piece.places] = np.full(access.size_bytes // _WORD_BYTES, mark, np.uint32).view(cells.dtype)
        self.outstanding += len(access.threads) if mark else -len(access.threads)

    def under(self, access: Access) -> Array:
        """A row for each cell."""
        width, places = access.size_bytes // _WORD_BYTES, access.piece.places
        rows = places if width else places * access.size_bytes // _WORD_BYTES
        return self._words.reshape(-1, width or 1).take(rows, axis=0)


class InFlight(Monitor):
    def __init__(self, wave: Wave) -> None:
        self._uses, _ = uses_in(wave.context.program)
        self._marks: dict[tuple[Region | Banks, Verb], _Marks] = {}
        self._registers: dict[int, Array] = {}
        """For each that awaits a result in some warp, a mark for each warp."""

    def started(self, wave: Wave, access: Access) -> None:
        storage = access.piece.storage
        self._check(wave, access, Verb.STORE if access.verb is Verb.LOAD else Verb.LOAD)
        if isinstance(storage, Banks):
            if (storage, access.verb) not in self._marks:
                self._marks[storage, access.verb] = _Marks(len(storage.data))
            self._marks[storage, access.verb].set(access, access.pc + 1)

    def landed(self, wave: Wave, access: Access) -> None:
        if marks := self._marks.get((access.piece.storage, access.verb)):
            marks.set(access, 0)

    def accessed(self, wave: Wave, access: Access) -> None:
        if self._marks:
            self._check(wave, access, Verb.STORE)
            if access.verb is not Verb.LOAD:
                self._check(wave, access, Verb.LOAD)

    def _check(self, wave: Wave, access: Access, unfinished: Verb) -> None:
        marks = self._marks.get((access.piece.storage, unfinished))
        if marks and marks.outstanding and np.count_nonzero(found := marks.under(access)):
            at = int(found.any(axis=1).argmax())
            where = access.piece.storage.describe(int(access.piece.places[at]), access.size_bytes)
            work = "copy" if unfinished is Verb.STORE else "read"
            raise wave.fault_at(
                access.pc,
                int(access.threads[at]),
                f"{access} at {where} comes before the wait for an asynchronous {work} there",
                f"the {work} started at",
                wave.context.place(int(found[at].max()) - 1),
            )

    def promised(self, wave: Wave, registers: Sequence[int], warps: Array) -> None:
        for register in registers:
            self._registers[register] = np.where(warps, wave.pc + 1, self._registers.get(register, 0))

    def delivered(self, wave: Wave, registers: Sequence[int], warps: Array) -> None:
        for register in self._registers.keys() & registers:
            self._registers[register][warps] = 0
            if not np.count_nonzero(self._registers[register]):
                del self._registers[register]

    def around(self, step: Step) -> Step:
        def checked(wave: Wave) -> None:
            if self._registers:
                self._check_registers(wave)
            step(wave)

        return checked

    def _check_registers(self, wave: Wave) -> None:
        """Instructions of one unit run in order, so one may accumulate onto the unfinished result of another."""
        uses, instructions = self._uses[wave.pc], wave.context.program.instructions
        for register in sorted(self._registers.keys() & uses.registers) if uses else ():
            marks = self._registers[register] * (wave.present_masks != 0)
            if mark := int(marks.max()):
                earlier, this = instructions[mark - 1], instructions[wave.pc]
                if earlier and this and earlier.variant.unit is not this.variant.unit:
                    raise wave.fault_at(
                        wave.pc,
                        int(marks.argmax()) * WARP_SIZE,
                        f"{register_of(register)} is used before the wait for its asynchronous result",
                        "that was started at",
                        wave.context.place(mark - 1),
                    )
