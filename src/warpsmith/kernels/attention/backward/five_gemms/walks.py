"""Where the fifth GEMM goes in a consumer's step. Each order is within 3% of the best of 300 for its head size."""

from typing import Any

from warpsmith.blocks.fragment import Fragment
from warpsmith.builder import F32, U32, Bool
from warpsmith.kernels.attention.backward.five_gemms.shares import Shares
from warpsmith.kernels.attention.backward.task import DELTA
from warpsmith.kernels.attention.backward.walk import Walk


class _SharingWalk(Walk):
    def __init__(self, shares: Shares, *others: Any) -> None:
        self.shares = shares
        super().__init__(*others)


class WovenWalk(_SharingWalk):
    """For heads of 64. Between dS and the next dP, the registers of dP are free for dq."""

    def _round(self, ds: Fragment[F32]) -> Fragment[Any]:
        ds = self.task.rounded(ds)
        self.shares.await_ds()
        self.shares.start(self.task.dp)
        self.shares.put(ds)
        return ds

    def _add_ds(self, ds: Fragment[Any], stage: U32, is_s_running: bool) -> None:
        self.shares.store(self.task.dp.finish(pending=int(is_s_running)))
        self.task.add_ds(ds, stage)
        self.shares.publish()


class SerialWalk(_SharingWalk):
    """For heads of 128. A tile's three sums run back to back, and end before the next tile's scores start.

    The other consumer fills the gaps. With arithmetic between all its GEMMs, a step takes 7% more cycles.
    """

    def _step(self, careful: bool) -> Bool:
        task, stage, step = self.task, self.slot.stage.get(), self.left - 1
        self._add_all()
        self.ring.release(self.stage)
        self._move_on()
        is_full = False if careful else self.ring.is_full(self.slot)
        task.start_s(stage)
        exponentiate = task.exponentiator(stage, step if careful else None)
        probe = None if careful else task.plain_probe(self.slot.stage, is_full)
        self.shares.publish()
        if not careful:  # the mask needs dP's registers
            task.start_dp(stage)
        self.p.set(task.s.finish(pending=int(not careful)))
        exponentiate(self.p, slice(None))
        if careful:
            task.start_dp(stage)
        is_ready = probe() if probe else self.k.const(Bool, False)
        self.dp.set(task.dp.finish())
        self.rounded.set(task.rounded(self.p))
        return is_ready

    def _add_last(self) -> None:
        self._add_all()
        self.shares.publish()

    def _add_all(self) -> None:
        """dq takes the registers of S."""
        task, shares = self.task, self.shares
        ds = task.rounded(task.ds(self.p, self.dp, task.statistic(DELTA, self.stage)))
        task.add_p(self.rounded, self.stage)
        shares.await_ds()
        shares.put(ds)
        task.add_ds(ds, self.stage)
        shares.start(task.s)
        shares.store(task.s.finish())
