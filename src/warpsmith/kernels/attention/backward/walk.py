"""What the two Hopper kernels share: how tiles reach a consumer, and the order of its GEMMs and arithmetic."""

from typing import Any

from warpsmith.blocks import tma
from warpsmith.blocks.fragment import Fragment
from warpsmith.blocks.ring import Cursor, Ring
from warpsmith.builder import F32, U32, Bool, TensorMap
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.attention.backward.task import DELTA, GradientTask, Stages, Steps, TileStart
from warpsmith.kernels.attention.mask import RowMask
from warpsmith.kernels.attention.problem import NARROW_HEAD

LOADER_REGISTERS, CONSUMER_REGISTERS = 24, 240


class Pipe:
    """Stages, and the ring that hands them from the loading warps to the consumers."""

    def __init__(self, stages: Stages, consumers: int) -> None:
        self.stages, self.ring = stages, Ring(stages.k, stages.count, consumers, stores=True)

    def fill(self, at: Cursor, with_keys: bool, place: TileStart, maps: list[TensorMap[Any]], box_rows: int) -> None:
        """A tensor map has one box, so a taller tile takes several."""
        k, stages, (batch, head, top) = self.stages.k, self.stages, place
        rows = [] if with_keys else [k.lane_id + down for down in range(0, stages.rows, WARP_SIZE)]
        fetched = [stages.fetch(batch, head, top + row) for row in rows]
        tiles = stages.tiles(at.stage)
        full = self.ring.acquire(at, sum([tile.nbytes for tile in tiles]))
        for tile, source in zip(tiles, maps[2 * with_keys :], strict=False):
            for down in range(0, stages.rows, box_rows):
                tma.load(k, tile.rows(down, box_rows), source, (batch, head, top + down, 0), full)
        k.keep_order()  # the copies need not wait for the statistics
        for row, statistics in zip(rows, fetched, strict=True):
            stages.put(at.stage, row, statistics)
        self.ring.publish(at)

    def skip(self, at: Cursor) -> None:
        """For a consumer that has no use for the next stage."""
        self.ring.wait_full(at)
        self.ring.release(at.stage)
        at.advance()


class Walk:
    """A task's way along the stream. Between steps, a tile has its P and dP, and is in no sum yet.

    Only about four wgmmas queue before a warp blocks on the next, so there is arithmetic between their groups.
    """

    def __init__(self, task: GradientTask, ring: Ring, slot: Cursor, steps: Steps, rows: RowMask) -> None:
        """Takes the first step, which is careful."""
        k = self.k = task.k
        self.task, self.ring, self.slot = task, ring, slot
        self.steps = steps
        self.left = k.var(steps.start)
        """One more than the number of the next step."""
        ring.wait_full(slot)
        task.start_s(slot.stage)
        task.start_dp(slot.stage)
        for sums in task.sums.values():  # while it waits anyway
            sums.set(sums.layout.full(k.const(F32, 0.0)))
        exponentiate = task.exponentiator(slot.stage, self.left - 1, rows)
        self.p = task.s.finish(pending=task.needs_ds).variable()
        exponentiate(self.p, slice(None))
        self.rounded = task.rounded(self.p).variable()
        self.stage = k.var(U32, 0)
        self._move_on()
        self.dp = task.dp.finish().variable()

    def to_the_end(self) -> U32:
        """Gives the stage whose GEMMs still run."""
        self.k.compute_afresh()  # the steps have no registers to spare
        self.task.walk(self.steps, self.left, self._await_stage, self._step)
        self._add_last()
        return self.stage.get()

    def _add_last(self) -> None:
        self._add_ds(self._add_p(), self.stage, is_s_running=False)

    def _await_stage(self) -> U32:
        self.ring.wait_full(self.slot)
        return self.slot.stage

    def _step(self, careful: bool) -> Bool:
        """Gives whether the next stage is ready for a plain step. Asked early and read late, that costs no wait."""
        task, ring, stage, previous = self.task, self.ring, self.slot.stage.get(), self.stage.get()
        ds, step = self._add_p(), self.left - 1
        self._move_on()
        is_full = False if careful else ring.is_full(self.slot)
        task.start_s(stage)
        exponentiate = task.exponentiator(stage, step if careful else None)
        probe = None if careful else task.plain_probe(self.slot.stage, is_full)
        self._add_ds(ds, previous, is_s_running=True)
        self.p.set(task.s.finish(pending=task.needs_ds))
        is_crowded = careful and task.common.variant.size > NARROW_HEAD // 2  # the mask then needs dP's registers
        early = len(self.p.values) // (1 if is_crowded else 2)
        exponentiate(self.p, slice(early))
        task.start_dp(stage)
        exponentiate(self.p, slice(early, None))
        is_ready = probe() if probe else self.k.const(Bool, False)
        self.dp.set(task.dp.finish())
        ring.release(previous)
        self.rounded.set(task.rounded(self.p))
        return is_ready

    def _add_p(self) -> Fragment[Any]:
        """Meanwhile it works out dS."""
        task = self.task
        deltas = task.statistic(DELTA, self.stage)
        task.add_p(self.rounded, self.stage)
        return self._round(task.ds(self.p, self.dp, deltas))

    def _round(self, ds: Fragment[F32]) -> Fragment[Any]:
        if not self.task.holds:
            self.k.wait_wgmma()  # the rounded dS needs the registers of the rounded P
        return self.task.rounded(ds)

    def _add_ds(self, ds: Fragment[Any], stage: U32, is_s_running: bool) -> None:
        self.task.add_ds(ds, stage)

    def _move_on(self) -> None:
        self.stage.set(self.slot.stage)
        self.slot.advance()
        self.left.set(self.left - 1)
