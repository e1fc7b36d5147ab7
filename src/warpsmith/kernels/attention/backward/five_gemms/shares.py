"""How a task's share of dq is made, and reaches the float32 sums in global memory.

Each step's dS goes through shared memory, since dq needs it transposed and from both consumers. dq is made a step
later, so that neither consumer waits for the other, and in panels of 64 columns, which they take in turn. A consumer
leaves its panels in a ring, and a writer warp of its own adds them to the sums by TMA when the task's turn has come.

A panel lies in memory as a warpgroup holds it, and has a counter: one more than the rank of the last task that added.
"""

from typing import Any, NamedTuple

from warpsmith.blocks import tma, wgmma
from warpsmith.blocks.fragment import BAND_ROWS, Fragment, Layout
from warpsmith.blocks.tile import SharedTile, SharedTiles, shared_tiles
from warpsmith.builder import F32, U8, U32, U64, Builder, Ptr, TensorMap
from warpsmith.isa.chips import WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.attention.backward.five_gemms.schedule import TASK_KEYS, KeySide, Task
from warpsmith.kernels.attention.backward.task import Stages
from warpsmith.kernels.attention.problem import TILE

PANEL_COLUMNS = 64
PANEL_SHAPE = (128, 32)
"""As TMA sees its floats."""
_PANEL_FLOATS, _VECTOR = TILE * PANEL_COLUMNS, 4
_BOTH_CONSUMERS = 1  # a named barrier


class Sums(NamedTuple):
    """Those of dq, as a row of panels."""

    side: KeySide
    panels: TensorMap[F32]
    floats: Ptr[F32]
    counters: Ptr[U32]

    @property
    def step_panels(self) -> int:
        """One or two."""
        return self.side.common.variant.size // PANEL_COLUMNS

    def first_panel(self, task: Task, step: U32) -> U32:
        """The number of a step's."""
        head = task.batch * self.side.common.heads.key_heads.value + task.head
        return (head * self.side.head_steps + step) * self.step_panels

    def load(self, task: Task, step: U32, layout: Layout) -> Fragment[F32]:
        """A step's tile of dq, to which all have added."""
        k = layout.k
        own = self.floats + self.first_panel(task, step).to(U64) * _PANEL_FLOATS + _place_in_vectors(k)
        places = [own + at * WARPGROUP_SIZE for at in range(0, len(layout.places), _VECTOR)]
        return Fragment(layout, [each for place in places for each in k.load_vec(place, _VECTOR, cache="evict_first")])


def _place_in_vectors(k: Builder) -> U32:
    return k.thread_id.x % WARPGROUP_SIZE * _VECTOR


class Buffers(NamedTuple):
    """The tiles in shared memory. They are made apart from their barriers, which would leave gaps between tiles."""

    ds: SharedTiles[Any]
    """Keys by queries, for two steps."""
    panels: SharedTiles[F32]
    """The first consumer's ring, and then the second's."""

    @classmethod
    def of(cls, k: Builder, element: Any, panel_stages: int) -> "Buffers":
        """With so many stages in each ring."""
        return cls(shared_tiles(k, element, (TASK_KEYS, TILE), 2), shared_tiles(k, F32, PANEL_SHAPE, 2 * panel_stages))


class Exchange:
    """The buffers, and the barriers that say when they are full or empty.

    Those of dS need no barrier for being empty: a consumer has read one before it says that it has filled the other.
    """

    def __init__(self, k: Builder, buffers: Buffers, sums: Sums) -> None:
        self.k, self.buffers, self.sums = k, buffers, sums
        self.ds_full = k.mbarriers(len(buffers.ds), arrivals=2 * WARPS_IN_GROUP)
        self.full = k.mbarriers(len(buffers.panels), arrivals=WARPS_IN_GROUP)
        self.empty = k.mbarriers(len(buffers.panels), arrivals=1)


class _End:
    """Either end of one ring of panels."""

    def __init__(self, exchange: Exchange, which: U32) -> None:
        k = self.k = exchange.k
        self.exchange, self.sums, self.which = exchange, exchange.sums, which
        self.steps, self.panels = k.var(U32, 0), k.var(U32, 0)
        """How many the block has taken, and how many have passed through this ring."""
        self.stages = len(exchange.buffers.panels) // 2
        first = which * self.stages
        self.full, self.empty = k.var(exchange.full + first), k.var(exchange.empty + first)

    @property
    def stage(self) -> U32:
        return self.panels % self.stages

    @property
    def lap(self) -> U32:
        return self.panels // self.stages

    def own_panels(self) -> U32 | int:
        """1 if this step has a panel for the ring, or else 0."""
        return 1 if self.sums.step_panels == 2 else (self.steps ^ self.which) & 1


class Writer(_End):
    """A warp that does all the waiting for other blocks."""

    def write(self, task: Task) -> None:
        """Its consumer's panels of a task."""
        k, seen = self.k, self.k.var(U32, 0)
        with k.loop(task.start, task.stop, step=-1) as left:
            with k.if_(self.own_panels() != 0):
                self._write_panel(task, left - 1, seen)
            self.steps.set(self.steps + 1)

    def _write_panel(self, task: Task, step: U32, seen: U32) -> None:
        """`seen` is a variable with an early look at the panel's counter."""
        k, sums = self.k, self.sums
        panel = sums.first_panel(task, step) + self.which % sums.step_panels
        tile = self.exchange.buffers.panels[self.which * self.stages + self.stage]
        counter, adds = sums.counters + panel, (step < task.earlier_start) & (step >= task.earlier_stop)
        with k.if_(adds):
            with k.while_(lambda: seen < task.rank):
                seen.set(k.uniform(k.load(counter, order="acquire")))
            k.fence_async("global")
        k.wait(self.full + self.stage, self.lap)
        with k.if_(adds):
            tma.store(k, sums.panels, (panel, 0, 0), tile, add=True)
        with k.else_():
            tma.store(k, sums.panels, (panel, 0, 0), tile)
        k.commit_stores()
        # Its next panel is two before this one. Asked for now, that counter comes while the copy runs.
        seen.set(k.uniform(k.load(sums.counters + (k.maximum(panel, 2) - 2), order="acquire")))
        k.wait_stores()
        k.arrive(self.empty + self.stage)
        self.panels.set(self.panels + 1)
        # The maximum never takes back a turn that was given, even if ids of documents fall.
        with k.if_((k.lane_id == 0) & (step >= task.later_stop)):
            k.atomic("max", counter, task.rank + 1, order="release")


class Shares(_End):
    """A consumer's part. For each step it calls `await_ds`, `start` and `put`, `store`, and `publish`."""

    def __init__(self, exchange: Exchange, which: U32, owned: Stages) -> None:
        super().__init__(exchange, which)
        k, (ds, panels) = self.k, exchange.buffers
        self._owned = owned
        self._due = k.var(U32, 0)
        """How many panels it has to make of the step before: 0 or 1."""
        # These are variables, or each step would work them out again.
        row = which * TILE + k.warp_id % WARPS_IN_GROUP * BAND_ROWS + k.lane_id % BAND_ROWS
        self._ds_place = k.var(U32, ds.first.offset_bytes(row, k.lane_id // BAND_ROWS * 8))
        self._panel_place = k.var(panels[which * self.stages].at(*divmod(_place_in_vectors(k), PANEL_SHAPE[1])))

    @property
    def own_ds(self) -> SharedTile[Any]:
        """Its rows of the next buffer. Between tasks, they are free for other uses."""
        return self.exchange.buffers.ds[self.steps % 2].rows(self.which * TILE, TILE)

    def await_ds(self) -> None:
        """That of the step before, from both consumers. The other buffer is then free."""
        lap, before = divmod(self.steps - 1, 2)
        self._earlier_ds = self.exchange.buffers.ds[before]
        self._is_due = self._due != 0  # here, where no branch has to wait for it
        self.k.wait(self.exchange.ds_full + before, lap)

    def start(self, dq: wgmma.Accumulator) -> None:
        """The GEMM of the step before, as a group for each consumer's keys.

        With a panel for each, it also runs in a task's first step, for nothing: all steps then have the same groups.
        """
        is_split = self.sums.step_panels == 2
        with self.k.if_(is_split or self._is_due):
            for half in range(2):
                keys = self._owned.tiles(half)[0]
                panel = keys.columns(self.which * PANEL_COLUMNS, PANEL_COLUMNS) if is_split else keys
                dq.mma(self._earlier_ds.rows(half * TILE, TILE).T, panel, accumulate=half > 0)

    def put(self, ds: Fragment[Any]) -> None:
        """This step's dS."""
        tiles = self.exchange.buffers.ds
        element, first = tiles.first.element, tiles.first.pointer.cast(U8)
        for left in range(0, TILE, 16):
            place = first + (self._ds_place ^ left * element.dtype.itemsize)
            self.k.store_matrices(place.cast(element), ds.to(element).columns(left, 16).values)
        self._ds_place.set(self._ds_place ^ tiles.stage_bytes)

    def store(self, dq: Fragment[F32]) -> None:
        """What `start` made."""
        k = self.k
        place = self._panel_place + self.stage * _PANEL_FLOATS
        with k.if_(self._is_due):
            k.wait(self.empty + self.stage, self.lap + 1)
            for at in range(0, len(dq.values), _VECTOR):
                k.store_vec(place + at * WARPGROUP_SIZE, dq.values[at : at + _VECTOR])

    def publish(self, with_ds: bool = True) -> None:
        """One fence serves both dS and the panel."""
        k = self.k
        k.fence_async()
        k.sync_warp()
        if with_ds:
            k.arrive(self.exchange.ds_full + self.steps % 2)
        k.arrive(self.full + self.stage, where=(k.lane_id == 0) & self._is_due)
        self.panels.set(self.panels + self._due)
        self._due.set(self.own_panels() if with_ds else 0)
        self.steps.set(self.steps + int(with_ds))

    def take_alone(self, dq: wgmma.Accumulator, ds: Fragment[Any] | None) -> None:
        """A step with no other GEMMs. With no `ds`, it only makes the task's last panel."""
        self.await_ds()
        self.start(dq)
        if ds is not None:
            self.put(ds)
        self.store(dq.finish())
        self.publish(with_ds=ds is not None)

    def await_writers(self) -> None:
        """Until all the block's panels are in the sums. Both consumers must call it."""
        lap, last = divmod(self.panels + (self.stages - 1), self.stages)
        self.k.wait(self.empty + last, lap + 1)
        self.k.barrier(_BOTH_CONSUMERS, 2 * WARPGROUP_SIZE)
