"""The forward pass by TMA and wgmma: a warp loads, and each warpgroup after the first takes 64 queries of every task.

A warpgroup walks its keys backwards, so that the only 64 with a mask come first and set the softmax's bases. It then
alternates between exponentials and products, and the block's other warpgroups use whichever unit it leaves idle.
"""

import functools
from dataclasses import dataclass
from typing import Annotated, Any

from warpsmith.blocks import tma, wgmma
from warpsmith.blocks.fragment import BAND_ROWS, Fragment, Layout
from warpsmith.blocks.mma import Factor
from warpsmith.blocks.shared_tile import Index, SharedTile, shared_tiles
from warpsmith.build import F32, I32, U32, Bool, Builder, Kernel, Ptr, Strided, TensorMap, kernel
from warpsmith.isa.chips import SM90A, WARPGROUP_SIZE
from warpsmith.kernels.attention.hopper_feed import TILE_KEYS, Note, Stream, TaskFeed, TileFeed
from warpsmith.kernels.attention.online_softmax import OnlineSoftmax, hiding
from warpsmith.kernels.attention.problem import Element
from warpsmith.kernels.attention.rows import Strides
from warpsmith.kernels.attention.schedule import RUN, Schedule, Task

_REGISTERS = {1: (None, None), 2: (40, 232), 3: (32, 160)}
"""Of the loading warpgroup and of each other, by how many those are."""
_VECTOR = 4


@dataclass(frozen=True)
class Variant:
    element: Element
    size: int
    causal: bool
    runs: int
    splits: int

    @property
    def warpgroups(self) -> int:
        return self.runs * self.splits

    @property
    def holds_queries(self) -> bool:
        """In registers, which spares shared memory's bandwidth. Three warpgroups have too few."""
        return self.warpgroups < 3


class _Block:
    """The shared memory, and the work of each role."""

    def __init__(self, k: Builder, variant: Variant, queries: U32, keys: U32) -> None:
        self.k, self.variant, self.queries, self.keys = k, variant, queries, keys
        element, size = variant.element, variant.size
        self.staging = shared_tiles(k, element, (RUN, size), variant.runs)
        if variant.splits > 1:
            self.handover = k.shared(F32, (size // 2 // _VECTOR + 1, WARPGROUP_SIZE, _VECTOR))
        self.tasks = TaskFeed(k, element, (variant.runs * RUN, size), 2 - variant.holds_queries, variant.warpgroups)
        self.tiles = TileFeed(k, element, size, variant.splits, variant.runs)

    def steps_before(self, end: U32, share: Index) -> tuple[U32, Index]:
        """Where the keys of the run before `end` stop, in steps of 64, and the tile at which they start.

        Split keys go half to each share, the later ones to share 0.
        """
        k, every = self.k, (self.keys + RUN - 1) // RUN
        steps = k.uniform(k.minimum(end, every)) if self.variant.causal else every
        if self.variant.splits == 1:
            return steps, 0
        middle = _tiles_in(steps) // 2
        return steps + share * (2 * middle - steps), middle * (1 - share)

    def load(self, schedule: Schedule, q: TensorMap[Any], key: TensorMap[Any], value: TensorMap[Any]) -> None:
        k, variant = self.k, self.variant
        share = k.warp_id if variant.splits > 1 else 0
        slot, stream = self.tasks.ring.cursor(), Stream(self.tiles, share)

        def send(task: Task) -> None:
            end = (self.queries + RUN - 1) // RUN - task.rank * variant.runs
            with k.if_(share == 0):
                self.tasks.send(slot, Note(task.batch, task.head, end, task.is_last.to(U32)), q)
            steps, first = self.steps_before(end, share)
            with k.loop(_tiles_in(steps), first, step=-1) as after:
                for source in (key, value):
                    stream.send(source, (task.batch, task.key_head, (after - 1) * TILE_KEYS, 0))

        schedule.for_own_tasks(k, send)

    def attend(self, softmax: OnlineSoftmax, q: Factor, stream: Stream, top: U32, steps: U32, first: Index) -> None:
        """Sums over the keys from the end of `steps` back to tile `first`."""
        k, output = self.k, softmax.output
        narrow, wide = (wgmma.Accumulator(k, F32, (RUN, keys)) for keys in (RUN, TILE_KEYS))
        edge = (steps - 1) % 2 * RUN
        keys, key_stage = stream.receive()
        narrow.mma(q, keys.rows(edge, RUN).T, accumulate=False)
        values, value_stage = stream.receive()
        mask = hiding(top, (steps - 1) * RUN, self.keys, self.variant.causal)
        output.mma(softmax.rebased(narrow.finish(), mask, first=True), values.rows(edge, RUN), accumulate=False)
        output.wait()
        with k.if_(edge > 0):
            narrow.mma(q, keys.rows(0, RUN).T, accumulate=False)
            output.mma(softmax.weights(narrow.finish()), values.rows(0, RUN))
            output.wait()
        stream.release(key_stage, value_stage)

        def score() -> U32:
            keys, stage = stream.receive()
            wide.mma(q, keys.T, accumulate=False)
            return stage

        def weigh() -> U32:
            weights = softmax.weights(wide.finish())
            values, stage = stream.receive()
            output.mma(weights, values)
            return stage

        left = (steps - 1) // 2 - first
        with k.if_(left > 0):
            stage = score()
            wide.wait()
            stream.release(stage)
            with k.loop(1, left):
                stages = weigh(), score()
                wide.wait()
                stream.release(*stages)
            stage = weigh()
            output.wait()
            stream.release(stage)

    def merge(self, softmax: OnlineSoftmax, share: U32) -> None:
        """Share 1 hands its sums to share 0, and ends."""
        k, state = self.k, softmax.state()
        places = [self.handover.at(at, k.thread_id.x % WARPGROUP_SIZE, 0) for at in range(len(state) // _VECTOR)]
        with k.if_(share == 1):
            for at, place in enumerate(places):
                k.store_vec(place, state[at * _VECTOR : (at + 1) * _VECTOR])
        k.barrier(1, 2 * WARPGROUP_SIZE)
        k.exit_if(share == 1)
        softmax.absorb([each for place in places for each in k.load_vec(place, _VECTOR)])

    def store(self, out: TensorMap[Any], note: Note, top: U32, result: Fragment[F32], staging: SharedTile[Any]) -> None:
        """Each warp sends its own rows, so it needs no barrier."""
        k, row = self.k, result.layout.first_row
        k.wait_stores()
        result.store(staging)
        k.fence_async()
        k.sync_warp()
        tma.store(k, out, (note.batch, note.head, top + row, 0), staging.rows(row, BAND_ROWS))
        k.commit_stores()


def _tiles_in(steps: U32) -> U32:
    return (steps + 1) // 2


@functools.cache
def make_hopper(variant: Variant) -> Kernel:
    tiled, runs, warpgroups = TensorMap[variant.element], variant.runs, variant.warpgroups  # type: ignore[name-defined]
    loading_registers, registers = _REGISTERS[warpgroups]

    @kernel(threads=(1 + warpgroups) * WARPGROUP_SIZE, archs=[SM90A], dependent=True)
    def attention_hopper(
        k: Builder,
        q: tiled,
        key: tiled,
        value: tiled,
        out: tiled,
        logs: Annotated[Ptr[F32], Strided],
        log_strides: Strides,
        schedule: Schedule,
        scale: F32,
    ) -> None:
        block = _Block(k, variant, q.rows, key.rows)
        with k.role("load", [0], loading_registers):
            k.exit_if(k.warp_id >= variant.splits)
            for each in (q, key, value, out):
                k.prefetch_map(each.address)
            k.wait_for_previous()
            block.load(schedule, q, key, value)

        with k.role("attend", range(1, 1 + warpgroups), registers) as index:
            share, own = (index, 0) if variant.splits > 1 else (0, index)
            slot, stream, place = block.tasks.ring.cursor(), Stream(block.tiles, share), k.var(U32, own)

            def take() -> Bool:
                note, queries = block.tasks.receive(slot)
                held: Factor = queries.rows(place * RUN, RUN)
                if variant.holds_queries:
                    held = Layout.of_warpgroup(k, held.shape).load(held)
                    block.tasks.ring.release(slot.stage)
                end = k.maximum((note.end - (runs - 1) + place).bitcast(I32), 0).unsigned() if runs > 1 else note.end
                top, (steps, first) = (end - 1) * RUN, block.steps_before(end, share)
                if runs > 1:
                    steps = steps if variant.causal else k.uniform(k.select(end > 0, steps, 0))
                    with k.loop(2 * _tiles_in(steps), 2 * _tiles_in(block.steps_before(note.end, share)[0])):
                        stream.release(stream.receive()[1])  # keys that only later queries see
                with k.if_(steps > 0 if runs > 1 else True):
                    softmax = OnlineSoftmax(wgmma.Accumulator(k, F32, (RUN, variant.size)), variant.element, scale)
                    with k.if_(steps > 0 if variant.splits > 1 else True):
                        block.attend(softmax, held, stream, top, steps, first)
                    if isinstance(share, U32):
                        block.merge(softmax, share)
                    result, log_totals = softmax.finish()
                    block.store(out, note, top, result, block.staging[own])
                    rows = log_strides.of_head(logs, note.batch, note.head, block.queries)
                    rows.store_by_row(result.layout, log_totals, top)
                if not variant.holds_queries:
                    block.tasks.ring.release(slot.stage)
                slot.advance()
                place.set(runs - 1 - place)  # whoever had the most keys gets the fewest next
                return note.is_last != 0

            k.wait_for_previous()
            k.repeat_until(take)
            k.wait_stores()

    return attention_hopper
