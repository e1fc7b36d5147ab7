"""Data races: in shared memory between any two threads, and in global memory between blocks."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from warpsmith.emu.checks.flags import flag_accesses
from warpsmith.emu.checks.history import THREAD_BITS, Crowd, History, Overlap, Past, Tables, Touch
from warpsmith.emu.checks.order import Order
from warpsmith.emu.hooks import Access, Monitor, Verb
from warpsmith.emu.memory import Region
from warpsmith.isa.kinds import Array

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave

_LANE_BITS = 5


class _Scope(NamedTuple):
    """How races are judged in one memory."""

    history: History
    settled: int
    """No access up to this time can race with a new one."""
    ignored_bits: int
    """Of a thread's number: threads that differ only there never race."""


class Races(Monitor):
    def __init__(self, past: Past, wave: Wave) -> None:
        self._past, self._order = past, Order(wave, past.now)
        self._flags = flag_accesses(wave.context.program)
        self._several_blocks = math.prod(wave.context.grid) > 1
        self._has_shared = wave.context.shared_bytes > 0

    def released(self, wave: Wave, key: Hashable, warps: Array) -> None:
        self._order.release(key, warps, self._past.now)

    def acquired(self, wave: Wave, key: Hashable, warps: Array) -> None:
        self._order.acquire(wave, key, warps)

    def met(self, wave: Wave, masks: Array) -> None:
        if self._has_shared:
            self._order.meet(masks, self._past.now)

    def started(self, wave: Wave, access: Access) -> None:
        """It must follow those of the other kind now, and counts as an access when it lands."""
        if access.verb is Verb.LOAD:
            self.accessed(wave, access)
        elif access.verb is Verb.STORE and (scope := self._scope(wave, access)):
            self._refuse_readers(wave, access, self._touch(wave, access), scope)

    def landed(self, wave: Wave, access: Access) -> None:
        self.accessed(wave, access)

    def accessed(self, wave: Wave, access: Access) -> None:
        scope = self._scope(wave, access)
        if scope is None:
            return
        self._past.now += 1
        if access.verb is not Verb.LOAD:
            scope.history.latest_change = self._past.now
        if access.pc in self._flags:
            if access.verb is not Verb.STORE and scope.history.latest_change:
                self._order.signal(wave, access.threads, scope.history.latest_change)
        elif self._several_blocks or not scope.ignored_bits:
            check = {Verb.LOAD: self._load, Verb.STORE: self._store, Verb.ATOMIC: self._reduce}[access.verb]
            check(wave, access, self._touch(wave, access), scope)

    def _scope(self, wave: Wave, access: Access) -> _Scope | None:
        storage, histories = access.piece.storage, self._past.histories
        is_global = isinstance(storage, Region)
        if not (storage.data.flags.writeable if is_global else storage is wave.shared):
            return None
        key = storage if is_global else access.space
        if key not in histories:
            histories[key] = History(len(storage.data), THREAD_BITS if is_global else _LANE_BITS)
        return _Scope(histories[key], 0, THREAD_BITS) if is_global else _Scope(histories[key], self._order.settled, 0)

    def _touch(self, wave: Wave, access: Access) -> Touch:
        storage, size = access.piece.storage, access.size_bytes
        if isinstance(storage, Region):
            first = storage.first_cell(size) - storage.start // 16 * 16 // size
        else:
            first = wave.blocks.start * storage.stride_bytes // size
        cells = np.add(access.piece.places, first, dtype=np.int64)
        return Touch(size, cells, self._order.numbers.take(access.threads), self._past.now, access.pc)

    def _load(self, wave: Wave, access: Access, touch: Touch, scope: _Scope) -> None:
        for rivals in self._rivals(wave, access, touch, scope, scope.history.writes, scope.history.reductions):
            _refuse(wave, access, rivals, ~rivals.agreed, "write")
        scope.history.reads.add(touch)

    def _reduce(self, wave: Wave, access: Access, touch: Touch, scope: _Scope) -> None:
        for deed, earlier in (("write", scope.history.writes), ("read", scope.history.reads)):
            for rivals in self._rivals(wave, access, touch, scope, earlier):
                _refuse(wave, access, rivals, np.ones(1, bool), deed)
        scope.history.reductions.add(touch)

    def _store(self, wave: Wave, access: Access, touch: Touch, scope: _Scope) -> None:
        """One that changes nothing does no harm, whatever the order."""
        history, agreed = scope.history, []
        for rivals in self._rivals(wave, access, touch, scope, history.writes, history.reductions):
            _refuse(wave, access, rivals, _changes(access, rivals), "write")
            agreed.append(rivals.positions)
        self._refuse_readers(wave, access, touch, scope)
        table = history.writes[touch.size_bytes]
        if rivals_now := table.put(touch, scope.ignored_bits):
            positions, numbers, _ = rivals_now
            assert access.values is not None
            theirs = access.values[np.searchsorted(touch.numbers, numbers)]
            _refuse(wave, access, rivals_now, _differ(access.values[positions], theirs), "write")
            agreed.append(positions[(numbers ^ touch.numbers[positions]) >> _LANE_BITS != 0])
        for positions in agreed:
            table.put_some(touch, positions, touch.stamp(agreed=True), touch.numbers[positions])

    def _refuse_readers(self, wave: Wave, store: Access, touch: Touch, scope: _Scope) -> None:
        for rivals in self._rivals(wave, store, touch, scope, scope.history.reads):
            _refuse(wave, store, rivals, _changes(store, rivals), "read")

    def _rivals(
        self, wave: Wave, access: Access, touch: Touch, scope: _Scope, *earlier: Tables | Crowd
    ) -> Iterator[Overlap]:
        """The earlier touches of the same bytes that this one is not known to follow."""
        for table in [table for each in earlier for table in each.since(scope.settled)]:
            if overlap := table.overlap(touch, scope.ignored_bits):
                threads = access.threads[overlap.positions]
                if scope.ignored_bits:
                    unordered = self._order.unordered_between_blocks(threads, overlap.times)
                else:
                    unordered = self._order.unordered_within_block(wave, threads, overlap.numbers, overlap.times)
                if np.count_nonzero(unordered):
                    yield overlap.only(unordered)


def _changes(store: Access, rivals: Overlap) -> Array:
    assert store.values is not None
    return _differ(store.values[rivals.positions], store.piece.cells[store.piece.places[rivals.positions]])


def _differ(cells: Array, others: Array) -> Array:
    differing: Array = (cells.view(np.uint8) != others.view(np.uint8)).reshape(len(cells), -1).any(axis=1)
    return differing


def _refuse(wave: Wave, access: Access, rivals: Overlap, racing: Array, deed: str) -> None:
    if not np.count_nonzero(racing):
        return
    at, context = int(racing.argmax()), wave.context
    position = rivals.positions[at]
    where = access.piece.storage.describe(int(access.piece.places[position]), access.size_bytes)
    raise wave.fault_at(
        access.pc,
        int(access.threads[position]),
        f"data race: nothing orders {access} at {where} with another thread's {deed}",
        f"the {deed} is by {context.who(*divmod(int(rivals.numbers[at]), 1 << THREAD_BITS))}",
        context.place(int(rivals.pcs[at])),
    )
