"""Two warps load, two write dq, and two consumers take 64 of a task's keys each."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import tma, wgmma
from warpsmith.blocks.fragment import Layout
from warpsmith.blocks.ring import Cursor
from warpsmith.builder import F32, U32, Builder, Kernel, Ptr, Strided, TensorMap, WriteOnly
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.isa.chips import SM90A, VECTOR_BYTES, WARPGROUP_SIZE
from warpsmith.kernels.attention.backward.five_gemms.schedule import KeySide, Schedule, Task, Tasks, schedule_of
from warpsmith.kernels.attention.backward.five_gemms.shares import (
    PANEL_COLUMNS,
    PANEL_SHAPE,
    Buffers,
    Exchange,
    Shares,
    Sums,
    Writer,
)
from warpsmith.kernels.attention.backward.five_gemms.walks import SerialWalk, WovenWalk
from warpsmith.kernels.attention.backward.parameters import (
    BackwardArguments,
    BackwardVariant,
    StridedArray,
    backward_kernel,
)
from warpsmith.kernels.attention.backward.task import DQ, GradientTask, Stages, finish_gradient, store_gradient
from warpsmith.kernels.attention.backward.walk import CONSUMER_REGISTERS, LOADER_REGISTERS, Pipe
from warpsmith.kernels.attention.problem import TILE, Problem
from warpsmith.kernels.attention.rows import Strides, with_strides
from warpsmith.kernels.clear import enqueue_cleared
from warpsmith.rounding import ceil_div
from warpsmith.runtime import view_of
from warpsmith.runtime.queue import Queue


class Tuning(NamedTuple):
    """None of these changes a result."""

    stages: int
    """Of q and do: two or more, since a step starts before the one before it has ended."""
    panel_stages: int
    """How many panels of dq a consumer can leave for its writer. They compete with `stages` for shared memory."""
    rounds: float = 2.0
    """How many tasks a section has for each SM. With two, a section's longest causal task ends with its shortest."""


DEFAULT_TUNINGS = {64: Tuning(7, 1), 128: Tuning(3, 1)}
"""For each head size that the kernel takes."""


def enqueue_five_gemms(
    queue: Queue,
    problem: Problem,
    variant: BackwardVariant,
    tuning: Tuning,
    common: Sequence[Any],
    inputs: Sequence[Any],
    finish_arguments: Sequence[Any],
) -> None:
    """`inputs` are q, do, k and v."""
    panels = problem.batch * problem.heads * ceil_div(problem.queries, TILE) * (problem.size // PANEL_COLUMNS)
    sums, counters = queue.empty((panels, *PANEL_SHAPE), F32.dtype), enqueue_cleared(queue, (1 + panels,))
    schedule, grid = schedule_of(problem, view_of(inputs[0]).device.sm_count, tuning.rounds)
    own = [*inputs, sums, sums, counters, *with_strides(inputs[0]), schedule, *finish_arguments]
    queue.launch(make_five_gemms(variant, tuning.stages, tuning.panel_stages), *common, *own, grid=grid)


@made_once
def make_five_gemms(variant: BackwardVariant, stages: int, panel_stages: int) -> Kernel:
    """`Tuning` explains the stages."""
    tiled = TensorMap[variant.element]  # type: ignore[name-defined]

    def attention_backward_five_gemms(
        k: Builder,
        common: BackwardArguments,
        q: tiled,
        do: tiled,
        key: tiled,
        value: tiled,
        panels: Annotated[TensorMap[F32], WriteOnly],
        sums: Annotated[Ptr[F32], WriteOnly],
        counters: Ptr[U32],
        q_rows: Annotated[Ptr[variant.element], Strided],  # type: ignore[name-defined]
        q_strides: Strides,
        schedule: Schedule,
    ) -> None:
        """`panels` and `sums` are one array. The first counter is the tickets', and the others are the panels'."""
        side, buffers = KeySide.of(common), Buffers.of(k, variant.element, panel_stages)
        both = Stages(k, common, 2, TILE, keys_only=True), Stages(k, common, stages, TILE)
        owned, stream = (Pipe(each, consumers=2) for each in both)
        exchange = Exchange(k, buffers, Sums(side, panels, sums, counters + 1))
        tasks = Tasks(k, side, schedule, counters)
        with k.role("move", [0], LOADER_REGISTERS):
            maps = [q, do, key, value]
            for each in (*maps, panels):
                k.prefetch_map(each.address)
            k.wait_for_previous()
            with k.if_(k.warp_id < 2):
                tasks.run(_Loader(side, owned, stream, k.warp_id, maps).load, draws=k.warp_id == 0)
            with k.else_():
                tasks.run(Writer(exchange, k.warp_id % 2).write)
        with k.role("work", [1, 2], CONSUMER_REGISTERS) as which:
            consumer = _Consumer(side, owned, stream, Shares(exchange, which, owned.stages), (q_rows, q_strides))
            k.wait_for_previous()
            tasks.run(consumer.work)

    align = dict.fromkeys(["sums", "q_rows"], VECTOR_BYTES)
    return backward_kernel(variant, attention_backward_five_gemms, align, threads=3 * WARPGROUP_SIZE, archs=[SM90A])


class _Loader:
    """Each fills one consumer's own tiles, and every other stage."""

    def __init__(self, side: KeySide, owned: Pipe, stream: Pipe, which: U32, maps: list[TensorMap[Any]]) -> None:
        k = self.k = stream.stages.k
        self.side, self.owned, self.stream, self.which, self.maps = side, owned, stream, which, maps
        self.own_slot, self.slot = Cursor(k, 2, which, k.var(U32, 0)), stream.ring.cursor()

    def load(self, task: Task) -> None:
        k, place = self.k, task.place(self.which)
        for tile, source in zip(self.owned.stages.tiles(0), self.maps[2:], strict=True):
            tma.prefetch(k, tile, source, (*place, 0))  # the task before still has the tiles
        self.owned.fill(self.own_slot, True, place, self.maps, TILE)
        self.own_slot.lap.set(self.own_slot.lap + 1)
        with k.loop(task.start, task.stop, step=-1) as left:
            with k.if_(self.slot.stage % 2 == self.which):
                self.stream.fill(self.slot, False, self.side.met(place, left - 1), self.maps, TILE)
            self.slot.advance()


class _Consumer:
    def __init__(self, side: KeySide, owned: Pipe, stream: Pipe, shares: Shares, q: StridedArray) -> None:
        k = self.k = shares.k
        self.side, self.owned, self.stream, self.shares, self.q = side, owned, stream, shares, q
        self.own_lap, self.slot = k.var(U32, 0), stream.ring.cursor()

    def work(self, task: Task) -> None:
        k, side, shares, which = self.k, self.side, self.shares, self.shares.which
        place = task.place(which)
        rows = side.mask.of_rows(place.batch, place.top, Layout.of_warpgroup(k, (TILE, TILE)))  # loads early
        steps = side.own_steps(task, place)
        for half in range(2):
            self.owned.ring.wait_full(Cursor(k, 2, k.const(U32, half), self.own_lap))
        self._skip(task.start - steps.start)
        own = GradientTask(side, place, wgmma.Accumulator, self.stream.stages, self.owned.stages, which)
        walk = WovenWalk if own.holds else SerialWalk
        last = walk(shares, own, self.stream.ring, self.slot, steps, rows).to_the_end()
        k.wait_wgmma()
        self.stream.ring.release(last)
        self._skip(steps.stop - task.stop)
        shares.take_alone(self._accumulator(), None)
        finished = own.finish()
        for half in range(2):
            self.owned.ring.release(half)
        self.own_lap.set(self.own_lap + 1)
        own.store(finished, shares.own_ds)
        with k.if_(task.later_stop > task.stop):
            shares.await_writers()
            with k.loop(task.stop + which, task.later_stop, step=2) as step:
                self._finish_dq(task, step)

    def _skip(self, count: U32) -> None:
        """In steps that only the other consumer needs, its dS is zero. It still makes its panels of dq."""
        k = self.k
        with k.loop(0, count):
            self.stream.skip(self.slot)
            dq = self._accumulator()
            self.shares.take_alone(dq, dq.layout.full(k.const(F32, 0.0)))

    def _accumulator(self) -> wgmma.Accumulator:
        return wgmma.Accumulator(self.k, F32, (TILE, PANEL_COLUMNS))

    def _finish_dq(self, task: Task, step: U32) -> None:
        common, (pointer, strides) = self.side.common, self.q
        place, layout = self.side.met(task.place(0), step), Layout.of_warpgroup(self.k, (TILE, common.variant.size))
        sums = self.shares.sums.load(task, step, layout)
        value = strides.of_head(pointer, place.batch, place.head, common.mask.length).load(layout, place.top)
        store_gradient(common, DQ, place, finish_gradient(common, DQ, place, value, lambda: sums), self.shares.own_ds)
