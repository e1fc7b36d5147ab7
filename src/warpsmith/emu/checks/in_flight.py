"""Refuses an access to memory that an asynchronous store may still be writing."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from warpsmith.emu.hooks import Access, Monitor
from warpsmith.emu.memory import Banks, Region
from warpsmith.isa.kinds import Array

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave

_WORD_BYTES = 4  # the least that a copy moves


class _Marks:
    """For each word of some memory, one more than the address of the instruction whose store is on its way."""

    def __init__(self, size_bytes: int) -> None:
        self._words = np.zeros(size_bytes // _WORD_BYTES, np.uint32)
        self.outstanding = 0

    def set(self, store: Access, mark: int) -> None:
        cells = self._words.view(store.piece.cells.dtype)
        cells[store.piece.places] = np.full(store.size_bytes // _WORD_BYTES, mark, np.uint32).view(cells.dtype)

    def under(self, access: Access) -> Array:
        """A row for each cell."""
        width, places = access.size_bytes // _WORD_BYTES, access.piece.places
        rows = places if width else places * access.size_bytes // _WORD_BYTES
        return self._words.reshape(-1, width or 1).take(rows, axis=0)


class InFlight(Monitor):
    def __init__(self) -> None:
        self._marks: dict[Region | Banks, _Marks] = {}

    def started(self, wave: Wave, store: Access) -> None:
        storage = store.piece.storage
        if storage not in self._marks:
            self._marks[storage] = _Marks(len(storage.data))
        self._marks[storage].set(store, store.pc + 1)
        self._marks[storage].outstanding += len(store.threads)

    def landed(self, wave: Wave, store: Access) -> None:
        marks = self._marks[store.piece.storage]
        marks.set(store, 0)
        marks.outstanding -= len(store.threads)

    def accessed(self, wave: Wave, access: Access) -> None:
        marks = self._marks.get(access.piece.storage)
        if marks and marks.outstanding and np.count_nonzero(found := marks.under(access)):
            at = int(found.any(axis=1).argmax())
            where = access.piece.storage.describe(int(access.piece.places[at]), access.size_bytes)
            raise wave.fault_at(
                access.pc,
                int(access.threads[at]),
                f"{access} at {where} comes before the wait for an asynchronous copy to there",
                "the copy started at",
                wave.context.place(int(found[at].max()) - 1),
            )
