"""Asynchronous copies to shared memory, which land as late as they may: at their wait."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from warpsmith.emu.hooks import Access
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.control import SCOREBOARDS, Scoreboard
from warpsmith.isa.kinds import Array

_OPEN, _NEVER, _LANDED = -1, -2, -3


@dataclass(slots=True)
class _Copy:
    """What one instruction copies."""

    store: Access
    warps: Array
    """For each lane that took part."""
    board: Array
    """For each warp of the wave, the scoreboard that counts its group, or its state if none does."""
    group: Array


class Copies:
    """The copies in flight in a wave. Each warp has its own groups."""

    def __init__(self, warp_count: int) -> None:
        self._in_flight: list[_Copy] = []
        self._groups = np.zeros((len(SCOREBOARDS), warp_count), np.int64)

    def start(self, store: Access) -> None:
        warps, board = store.threads // WARP_SIZE, np.full(self._groups.shape[1], _LANDED)
        board[warps] = _OPEN
        self._in_flight.append(_Copy(store, warps, board, np.zeros_like(board)))

    def commit(self, present: Array, board: Scoreboard | None) -> None:
        for copy in self._in_flight:
            closing = present & (copy.board == _OPEN)
            copy.board[closing] = _NEVER if board is None else board
            if board is not None:
                copy.group[closing] = self._groups[board, closing]
        if board is not None:
            self._groups[board] += present

    def land(self, present: Array, board: Scoreboard | None, pending: int) -> Iterator[Access]:
        """The stores that these warps have now waited for: all of theirs, if they name no scoreboard."""
        for copy in self._in_flight:
            if board is None:
                due = present & (copy.board != _LANDED)
            else:
                due = present & (copy.board == int(board)) & (copy.group < self._groups[board] - pending)
            if due.any():
                lanes = due[copy.warps]
                yield copy.store if lanes.all() else copy.store.only(lanes)
                copy.board[due] = _LANDED
        self._in_flight = [copy for copy in self._in_flight if (copy.board != _LANDED).any()]
