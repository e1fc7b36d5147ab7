"""Turns barriers, fences and waits into order, and refuses a use of a block's memory that its life may not cover."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from warpsmith.emu.checks.history import THREAD_BITS, Past
from warpsmith.emu.checks.order import ACQUIRED, PLAIN, SIGNALLED, Order
from warpsmith.emu.groups import Groups
from warpsmith.emu.hooks import Monitor, Queue
from warpsmith.emu.lanes import members
from warpsmith.emu.mbarriers import Mbarrier
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.control import Scoreboard
from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Fence

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave


@dataclass(slots=True)
class _Phases:
    """What is known of one mbarrier."""

    maker: int
    """The thread that initialised it."""
    made_at: int
    made_by: int
    """The instruction."""
    informed: set[int]
    """The warps that are known to follow that."""
    gathering: Array
    """The clock of all arrivals so far."""
    completed: Array
    """The clock of those in the phases that have completed."""


class Synchronisation(Monitor):
    def __init__(self, past: Past, wave: Wave) -> None:
        self.past, self.order = past, Order(wave, past.now)
        self._phases: dict[Mbarrier, _Phases] = {}
        self._groups: Groups[tuple[Queue, int]] = Groups()
        self._visits: dict[int, dict[int, tuple[int, int]]] = {}
        """For each block of the wave and each number, the time and instruction of a last visit to its shared memory."""
        self._fenced: dict[int, Array] = {}
        """For a block of the wave, what a fence has made visible that no write has yet announced."""

    def released(self, wave: Wave, key: Hashable, warps: Array, blocks: int) -> None:
        self.order.release(key, warps, self.past.now, blocks)

    def acquired(self, wave: Wave, key: Hashable, warps: Array, blocks: int) -> None:
        self.order.acquire(wave, key, warps, blocks)

    def met(self, wave: Wave, masks: Array) -> None:
        self.order.meet(masks, self.past.now)

    def initialised(self, wave: Wave, barrier: Mbarrier, thread: int) -> None:
        self.past.now += 1
        gathering, completed = np.zeros((2, *self.order.clocks.shape[1:]), np.int64)
        self._phases[barrier] = _Phases(thread, self.past.now, wave.pc, {thread // WARP_SIZE}, gathering, completed)

    def used(self, wave: Wave, barrier: Mbarrier, thread: int) -> None:
        phases, warp, order = self._phases[barrier], thread // WARP_SIZE, self.order
        if warp not in phases.informed:
            if order.clocks[warp, PLAIN, order.columns(order.numbers[phases.maker])] < phases.made_at:
                raise wave.fault_at(
                    wave.pc,
                    thread,
                    f"data race: nothing orders this use of {barrier} with its initialisation",
                    f"that is by {wave.context.who(*wave.identify(phases.maker))}",
                    wave.context.place(phases.made_by),
                )
            phases.informed.add(warp)

    def arrived(self, wave: Wave, barrier: Mbarrier, thread: int) -> None:
        if barrier.block != wave.block_of(thread):
            self.past.now += 1
            self.visit(wave, barrier.block, int(self.order.numbers[thread]))
        gathering = self._phases[barrier].gathering
        np.maximum(gathering, self.order.current(thread // WARP_SIZE, self.past.now), out=gathering)

    def completed(self, wave: Wave, barrier: Mbarrier) -> None:
        self._phases[barrier].completed[...] = self._phases[barrier].gathering

    def passed(self, wave: Wave, barrier: Mbarrier, thread: int) -> None:
        clock = self.order.clocks[thread // WARP_SIZE]
        np.maximum(clock, self._phases[barrier].completed, out=clock)

    def count_copy(self, barrier: Mbarrier) -> None:
        """The access that was just made is done when this phase completes."""
        column = self.order.columns(np.array(self.order.barrier_number(barrier)))
        self._phases[barrier].gathering[PLAIN, column] = self.past.now

    def committed(self, wave: Wave, queue: Queue, board: Scoreboard | None) -> None:
        self._groups.add((queue, self.past.now), warps := wave.active_warps())
        self._groups.commit(warps, board)

    def awaited(self, wave: Wave, board: Scoreboard | None, pending: int) -> None:
        order = self.order
        for (queue, time), done in self._groups.finish(wave.active_warps(), board, pending):
            warps = members(done)
            place = warps, PLAIN, order.columns(order.queue_numbers(queue)[warps])
            order.clocks[place] = np.maximum(order.clocks[place], time)

    def fenced(self, wave: Wave, kind: Fence) -> None:
        order, warps = self.order, members(wave.active_warps())
        if kind is Fence.PROXY:
            order.fence_proxies(warps, self.past.now)
        elif kind is Fence.ACQUIRE:
            order.clocks[warps, PLAIN, ACQUIRED] = order.clocks[warps, PLAIN, SIGNALLED]
        else:
            clocks = order.current(warps, self.past.now)[:, PLAIN, :ACQUIRED]
            for block, clock in zip(wave.block_of(warps * WARP_SIZE).tolist(), clocks, strict=True):
                self._fenced[block] = np.maximum(self._fenced.get(block, 0), clock)

    def announce(self, wave: Wave, threads: Array) -> None:
        """These threads write to global memory, and any such write may be a flag."""
        if self._fenced:
            for block in self._fenced.keys() & set(wave.block_of(threads).tolist()):
                self.past.publish(wave.blocks[block] // wave.context.clusters.size, self._fenced.pop(block))

    def visit(self, wave: Wave, block: int, number: int) -> None:
        """Whoever has this number uses the shared memory of a block that does not wait for it of itself."""
        self._visits.setdefault(block, {})[number // WARP_SIZE * WARP_SIZE] = self.past.now, wave.pc

    def exited(self, wave: Wave, blocks: Array) -> None:
        order, width = self.order, wave.warps_per_block
        for block in self._visits.keys() & set(blocks.tolist()):
            known = order.clocks[block * width : (block + 1) * width, PLAIN].max(axis=0)
            for number, (time, pc) in self._visits.pop(block).items():
                if time > known[order.columns(np.array(number))]:
                    is_copy = order.is_background(np.array(number))
                    visitor = "a copy" if is_copy else wave.context.block_name(number >> THREAD_BITS)
                    raise wave.fault_at(
                        wave.pc,
                        block * width * WARP_SIZE,
                        f"the block exits while {visitor} may still use its shared memory",
                        "that use is at",
                        wave.context.place(pc),
                    )
