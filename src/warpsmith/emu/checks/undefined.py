"""Follows undefined bits through registers and shared memory, and refuses them where they would have an effect."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from warpsmith.emu import transfer
from warpsmith.emu.checks.trials import ALL_BITS, Bench, undefined_results
from warpsmith.emu.checks.uses import Role, Uses, uses_in
from warpsmith.emu.hooks import Access, Monitor, Verb
from warpsmith.emu.lanes import from_set, pack, to_set, unpack
from warpsmith.emu.memory import Banks
from warpsmith.emu.program import Step
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.kinds import Array
from warpsmith.isa.operands import register_of

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave

_COMPUTING = (Role.ARITHMETIC, Role.LOGIC)


class _Cause(NamedTuple):
    """The instruction that first read what was undefined."""

    pc: int
    what: str


class Undefined(Monitor):
    """Sets of threads are integers, as `to_set` makes them."""

    def __init__(self, wave: Wave) -> None:
        self._uses, named = uses_in(wave.context.program)
        self._warp_count = wave.warp_count
        self._threads = dict.fromkeys(named, to_set(wave.live_masks))
        """For each register that is not defined everywhere, the threads where it is not."""
        self._bits: dict[int, Array] = {}
        """Which bits are undefined in those threads, where it may not be all."""
        self._causes: dict[int, _Cause] = {}
        self._shadows: dict[Banks, Array] = {}
        """The undefined bits of each byte."""
        self._cohort: tuple[Array | None, int] = (None, 0)
        self._storing_undefined = False
        self._loaded: list[tuple[Access, Array]] = []

    def around(self, step: Step) -> Step:
        table, clear = self._uses, self._threads.keys().isdisjoint

        def tracked(wave: Wave) -> None:
            uses = table[wave.pc]
            if uses is None or (uses.role is not Role.MEMORY and clear(uses.registers)):
                step(wave)
            else:
                self._follow(wave, uses, step)

        return tracked

    def _follow(self, wave: Wave, uses: Uses, step: Step) -> None:
        if self._cohort[0] is not wave.warps:
            self._cohort = wave.warps, to_set(wave.present_masks)
        active = self._cohort[1]
        unsure = 0 if uses.guard is None else self._threads.get(uses.guard, 0) & active
        if unsure and uses.role not in _COMPUTING:
            decision = "a branch" if uses.role is Role.CONTROL else "whether this runs"
            self._refuse(wave, uses.registers[:1], unsure, f"decides {decision}")
        if uses.guard_holds:
            active = to_set(wave.active_masks(uses.guard_holds(wave)))
        self._check_addresses(wave, uses, active)
        doubtful = self._among(uses.data, self._whole_warps(active) if uses.crosses_lanes else active)
        if doubtful and uses.role is Role.CONTROL:
            self._refuse(wave, uses.data, doubtful, "decides a branch")
        cause = self._cause(wave, (*uses.data, *uses.registers[:1]), doubtful or unsure) if doubtful or unsure else None
        partial = self._try(wave, uses, active, doubtful) if doubtful and uses.role is Role.LOGIC else None
        self._storing_undefined = bool(doubtful)
        step(wave)
        if self._loaded:
            partial, cause = self._follow_load(wave, uses, active)
        spoiled = unsure | (doubtful if uses.role is Role.ARITHMETIC else 0)
        for at, register in enumerate(uses.results):
            written = self._whole_warps(active) if register in uses.uniform_results else active
            self._set(register, written, spoiled, None if partial is None else partial[at], cause)

    def _check_addresses(self, wave: Wave, uses: Uses, active: int) -> None:
        if threads := self._among(uses.conditions, active):
            self._refuse(wave, uses.conditions, threads, "decides whether memory is accessed")
        threads = self._among(uses.addresses, active)
        for holds in uses.conditions_hold if threads else ():
            threads &= to_set(wave.active_masks(holds(wave)))
        # An access by a whole warp need not take an address from every lane.
        if threads and (threads == active or not uses.crosses_lanes):
            self._refuse(wave, uses.addresses, threads, "is used as an address")

    def _among(self, registers: Iterable[int], threads: int) -> int:
        """Those of `threads` in which any of these registers is undefined."""
        found = 0
        for register in registers:
            found |= self._threads.get(register, 0)
        return found & threads

    def _lanes(self, threads: int) -> Array:
        return unpack(from_set(threads, self._warp_count))

    def _whole_warps(self, threads: int) -> int:
        return to_set((from_set(threads, self._warp_count) != 0) * ALL_BITS)

    def _shadow_of(self, register: int) -> Array:
        shadow: Array = self._lanes(self._threads.get(register, 0)) * self._bits.get(register, ALL_BITS)
        return shadow

    def _try(self, wave: Wave, uses: Uses, active: int, doubtful: int) -> list[Array]:
        warps = from_set(doubtful, self._warp_count).nonzero()[0]
        unknown = {each: self._shadow_of(each)[warps] for each in uses.data if each in self._threads}
        shadows = np.zeros((len(uses.results), self._warp_count, WARP_SIZE), np.uint32)
        if uses.results:
            shadows[:, warps] = undefined_results(wave, uses, warps, self._lanes(active)[warps], unknown)
        return list(shadows)

    def _set(self, register: int, written: int, spoiled: int, shadow: Array | None, cause: _Cause | None) -> None:
        """In `written`, the register's undefined bits become those of `shadow`; and in `spoiled`, all."""
        kept = self._threads.get(register, 0) & ~written
        fresh = spoiled if shadow is None else spoiled | to_set(pack(shadow != 0)) & written
        if not kept:
            self._bits.pop(register, None)
        if fresh and cause:
            self._causes[register] = cause
            if shadow is not None:
                self._bits[register] = np.where(self._lanes(written), shadow, self._bits.get(register, ALL_BITS))
            if spoiled and register in self._bits:
                self._bits[register][self._lanes(spoiled)] = ALL_BITS
        if kept or fresh:
            self._threads[register] = kept | fresh
        else:
            self._threads.pop(register, None)

    def _cells(self, access: Access) -> Array | None:
        """The shadow of the access's `cells`. Global memory is always defined, and has none."""
        storage = access.piece.storage
        if not isinstance(storage, Banks):
            return None
        if storage not in self._shadows:
            self._shadows[storage] = np.full_like(storage.data, 0xFF)
        return self._shadows[storage].view(access.piece.cells.dtype)

    def landed(self, wave: Wave, store: Access) -> None:
        if (cells := self._cells(store)) is not None:
            cells[store.piece.places] = 0

    def accessed(self, wave: Wave, access: Access) -> None:
        cells, uses = self._cells(access), self._uses[wave.pc]
        assert uses is not None
        if access.verb is Verb.LOAD:
            if cells is not None and np.count_nonzero((found := cells.take(access.piece.places)).view(np.uint8)):
                self._loaded.append((access, found))
        elif cells is not None:
            plain = self._storing_undefined and access.verb is Verb.STORE
            cells[access.piece.places] = self._stored(wave, uses, access) if plain else 0
        elif self._storing_undefined:
            lanes = np.zeros(self._warp_count * WARP_SIZE, bool)
            if access.verb is Verb.STORE:
                lanes[access.threads] = (
                    self._stored(wave, uses, access).view(np.uint8).reshape(-1, access.size_bytes).any(1)
                )
            else:
                lanes[access.threads] = True
            if threads := self._among(uses.data, to_set(pack(lanes))):
                self._refuse(wave, uses.data, threads, "is stored to global memory")

    def _bench(self, wave: Wave, uses: Uses) -> Bench:
        """A load or store only moves bits, so given shadows for values it moves the shadows."""
        everyone = np.ones((self._warp_count, WARP_SIZE), bool)
        return Bench(wave, everyone, everyone, {each: self._shadow_of(each) for each in uses.addresses + uses.data})

    def _stored(self, wave: Wave, uses: Uses, access: Access) -> Array:
        bench = self._bench(wave, uses)
        bench.run(uses)
        words = [np.broadcast_to(each, bench.active.shape).take(access.threads) for each in bench.words]
        return np.ascontiguousarray(transfer.to_cells(words, access.size_bytes))

    def _follow_load(self, wave: Wave, uses: Uses, active: int) -> tuple[list[Array] | None, _Cause]:
        (access, found), *_ = self._loaded
        self._loaded.clear()
        cause = _Cause(wave.pc, f"{access.space.name.lower()} memory that holds no defined value")
        if uses.data or uses.conditions or not uses.results:
            return None, cause  # it does more than move bits, and gets the benefit of the doubt
        bench, cells = self._bench(wave, uses), np.zeros((self._warp_count, WARP_SIZE), found.dtype)
        cells.put(access.threads, found)
        bench.words = transfer.to_words(cells)
        return bench.run(uses), cause

    def _cause(self, wave: Wave, registers: Iterable[int], threads: int) -> _Cause:
        register = next(each for each in registers if self._among([each], threads))
        return self._causes.get(register) or _Cause(wave.pc, f"{register_of(register)}, which was never written")

    def _refuse(self, wave: Wave, registers: Iterable[int], threads: int, deed: str) -> NoReturn:
        first = threads & -threads
        register = next(each for each in registers if self._among([each], first))
        cause = self._causes.get(register)
        notes = [f"it comes from {cause.what}, read at", wave.context.place(cause.pc)] if cause else []
        name = f"{register_of(register)}{'' if cause else ', which this thread never wrote,'}"
        raise wave.fault_at(wave.pc, first.bit_length() - 1, f"an undefined value in {name} {deed}", *notes)
