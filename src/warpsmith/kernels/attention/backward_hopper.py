"""The backward pass by TMA and wgmma. One warpgroup loads, and two work on a task each, at their own pace."""

import functools
from typing import Any

from warpsmith.blocks import tma, wgmma
from warpsmith.blocks.fragment import Fragment
from warpsmith.blocks.ring import Cursor, Ring
from warpsmith.blocks.shared_tile import shared_tiles
from warpsmith.build import U32, Builder, Kernel, TensorMap
from warpsmith.isa.chips import SM90A, WARP_SIZE, WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.attention.backward_frame import Frame, Variant, backward_kernel
from warpsmith.kernels.attention.backward_schedule import Pair, Schedule
from warpsmith.kernels.attention.backward_stages import DELTAS, LOGS, TILE, Stages
from warpsmith.kernels.attention.backward_task import Place, Side, Task
from warpsmith.kernels.attention.online_softmax import Mask

_STREAM_STAGES = {64: 8, 128: 4}
OPT = {"keys": "A", "queries": "A", "wide": "B", "regs": (24, 240)}


class _Queue:
    """Stages, and the ring that hands them from the loading warps to the others."""

    def __init__(self, k: Builder, frame: Frame, count: int, consumers: int) -> None:
        self.stages, self.ring = Stages(k, frame, count), Ring(k, count, consumers, stores=True)

    def fill(self, at: Cursor, side: Side, place: Place, maps: list[TensorMap[Any]]) -> None:
        k, stages, (batch, head, top) = self.stages.k, self.stages, place
        kinds = () if side.owns_keys else (LOGS, DELTAS)
        wanted = [(kind, k.lane_id + down) for kind in kinds for down in range(0, TILE, WARP_SIZE)]
        fetched = [stages.fetch(kind, batch, head, top + row) for kind, row in wanted]
        tiles = stages.tiles(at.stage)
        full = self.ring.acquire(at, sum([tile.nbytes for tile in tiles]))
        for tile, source in zip(tiles, maps[2 * side.owns_keys :], strict=False):
            tma.load(k, tile, source, (batch, head, top, 0), full)
        for (kind, row), statistic in zip(wanted, fetched, strict=True):
            stages.put(at.stage, kind, row, statistic)
        self.ring.publish(at)


class _Role:
    """A place in each queue. That of own tiles has a stage for each working warpgroup."""

    def __init__(self, k: Builder, owned: _Queue, stream: _Queue, which: U32) -> None:
        self.k, self.owned, self.stream, self.which = k, owned, stream, which
        self.own_slot, self.slot = Cursor(k, 2, which, k.var(U32, 0)), stream.ring.cursor()

    def next_own(self) -> None:
        self.own_slot.lap.set(self.own_slot.lap + 1)


class _Loader(_Role):
    """The four warps take turns, since each waits for the statistics that it fetches."""

    def load(self, maps: list[TensorMap[Any]], pair: Pair) -> None:
        k, side, place = self.k, pair.side, pair.place(self.which)
        with k.if_(k.warp_id >= 2):
            self.owned.fill(self.own_slot, side, place, maps)
        self.next_own()
        with k.loop(pair.steps, 0, step=-1) as left:
            with k.if_(self.slot.stage % WARPS_IN_GROUP == k.warp_id):
                self.stream.fill(self.slot, side.other, side.met(place, left - 1), maps)
            self.slot.advance()


class _Worker(_Role):
    def work(self, staging: Any, pair: Pair) -> None:
        k, side, place, slot = self.k, pair.side, pair.place(self.which), self.slot
        ring, stages, variant = self.stream.ring, self.stream.stages, side.frame.variant
        self.owned.ring.wait_full(self.own_slot)
        task = Task(side, place, wgmma.Accumulator, self.owned.stages, self.which)
        holds = variant.size == TILE or not side.owns_keys
        if holds:
            task.hold()
            self.owned.ring.release(self.which)
        steps = side.steps(place.top)
        with k.loop(steps, pair.steps):
            ring.wait_full(slot)
            ring.release(slot.stage)
            slot.advance()
        order = OPT["keys" if side.owns_keys else "queries"] if holds else OPT["wide"]
        n = len(task.sums)

        def pack(*fragments):
            return [each.to(variant.element) for each in fragments[:n]]

        def step(mask: Mask | None, factors: list[Fragment[Any]] | None) -> list[Fragment[Any]]:
            previous = slot.stage.get()
            if factors:
                slot.advance()
            streamed = stages.tiles(slot.stage)
            if not factors:
                ring.wait_full(slot)
                task.score(streamed, 0)
                task.score(streamed, 1)
                weights = task.weights(task.scores.finish(1), stages, slot.stage, mask)
                slopes = task.slopes(weights, task.changes.finish(), stages, slot.stage)
                return pack(slopes, weights)
            if order == "A":
                ring.wait_full(slot)
                task.score(streamed, 0)
                task.score(streamed, 1)
                task.add(factors, stages.tiles(previous))
                weights = task.weights(task.scores.finish(1 + n), stages, slot.stage, mask)
                slopes = task.slopes(weights, task.changes.finish(n), stages, slot.stage)
                k.wait_products()
            elif order == "F":  # fused arithmetic
                ring.wait_full(slot)
                task.score(streamed, 0)
                task.score(streamed, 1)
                task.add(factors, stages.tiles(previous))
                k.wait_products(n)
                weights = task.weights(task.scores._sums, stages, slot.stage, mask)
                slopes = task.slopes(weights, task.changes._sums, stages, slot.stage)
                k.wait_products()
            elif order == "E":  # S, add, dP
                ring.wait_full(slot)
                task.score(streamed, 0)
                task.add(factors, stages.tiles(previous))
                task.score(streamed, 1)
                weights = task.weights(task.scores.finish(1 + n), stages, slot.stage, mask)
                slopes = task.slopes(weights, task.changes.finish(), stages, slot.stage)
            elif order == "C":
                task.add(factors, stages.tiles(previous))
                ring.wait_full(slot)
                task.score(streamed, 0)
                task.score(streamed, 1)
                k.wait_products()
                weights = task.weights(task.scores._sums, stages, slot.stage, mask)
                slopes = task.slopes(weights, task.changes._sums, stages, slot.stage)
            elif order == "B":
                task.add(factors, stages.tiles(previous))
                ring.wait_full(slot)
                task.score(streamed, 0)
                k.wait_products(1)
                task.score(streamed, 1)
                weights = task.weights(task.scores.finish(1), stages, slot.stage, mask)
                slopes = task.slopes(weights, task.changes.finish(), stages, slot.stage)
            ring.release(previous)
            for variable, each in zip(factors, pack(slopes, weights), strict=True):
                variable.set(each)
            return factors

        mask = task.first_mask()
        factors = [each.variable() for each in step(mask, None)]
        masked = side.masked_steps if mask else 1
        if not isinstance(masked, int):
            with k.loop(1, masked):
                step(mask, factors)
        with k.loop(masked, steps):
            step(None, factors)
        task.add(factors, stages.tiles(slot.stage))
        finished = task.finish()
        ring.release(slot.stage)
        if not holds:
            self.owned.ring.release(self.which)
        slot.advance()
        self.next_own()
        task.store(finished, staging)


@functools.cache
def make_hopper(variant: Variant, folded: bool) -> Kernel:
    tiled = TensorMap[variant.element]  # type: ignore[name-defined]

    def attention_backward_hopper(
        k: Builder, frame: Frame, q: tiled, do: tiled, key: tiled, value: tiled, schedule: Schedule
    ) -> None:
        staging = shared_tiles(k, variant.element, (TILE, TILE), 2)
        owned, stream = _Queue(k, frame, 2, consumers=1), _Queue(k, frame, _STREAM_STAGES[variant.size], consumers=2)
        with k.role("load", [0], OPT["regs"][0]):
            maps, loader = [q, do, key, value], _Loader(k, owned, stream, k.warp_id % 2)
            for each in maps:
                k.prefetch_map(each.address)
            k.wait_for_previous()
            schedule.run(k, frame, folded, functools.partial(loader.load, maps))
        with k.role("work", [1, 2], OPT["regs"][1]) as which:
            worker = _Worker(k, owned, stream, which)
            k.wait_for_previous()
            schedule.run(k, frame, folded, functools.partial(worker.work, staging[which]))

    return backward_kernel(variant, attention_backward_hopper, {}, threads=3 * WARPGROUP_SIZE, archs=[SM90A])
