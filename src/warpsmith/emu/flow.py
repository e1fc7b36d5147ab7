"""Control flow for some whole blocks: who is where, who waits, and whose turn it is."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

import numpy as np

from warpsmith.emu.context import Context
from warpsmith.emu.grid import block_layout
from warpsmith.emu.lanes import EVERY_LANE, WARPGROUP_WARPS, Caller, pack, ranges, unpack
from warpsmith.emu.program import Step
from warpsmith.emu.rendezvous import BlockBarrier, ClusterBarrier, Reconvergence, Rendezvous, Sleep, Warpgroup
from warpsmith.emu.schedule import Scheduler
from warpsmith.emu.votes import Votes
from warpsmith.errors import KernelFault
from warpsmith.isa.chips import WARP_SIZE, WORD_BYTES
from warpsmith.isa.kinds import Array
from warpsmith.isa.operands import Reg, Target

Kind = TypeVar("Kind", bound=Rendezvous)

Place = TypeVar("Place", int, Array)

_END_TURN = -1
_NAP_ROUNDS = 64  # after which sleepers give up, in case those who run are waiting for them
_NAPS = 256  # that may pass with nobody else running, before it is called a deadlock
_WARP_SYNC = "a warp sync"


class Flow:
    """The control half of `Machine`. One cohort runs at a time; `rows` picks its warps from the wave's."""

    pc: int
    rows: slice | Array
    shape: tuple[int, int]
    mask: Array | None
    """The active lanes, or `None` if all of `shape` are."""
    steps: Sequence[Step]
    monitors: Sequence[Any]
    """Each is a `Monitor`, whose hooks take the whole wave."""

    def __init__(self, context: Context, blocks: range) -> None:
        self.context, self.blocks = context, blocks
        self.layout = block_layout(context.block)
        self.warps_per_block = len(self.layout.lanes)
        self.warp_count = len(blocks) * self.warps_per_block
        self._alive = np.tile(self.layout.lanes, len(blocks))
        self._executed = np.zeros(self.warp_count, np.int64)
        self._rendezvous: dict[str, Rendezvous] = {}
        self._votes: Votes | None = None
        self._sleep = Sleep("sleep", self._alive, self.warps_per_block)
        self._rounds = self._idle_naps = 0
        self._scheduler = Scheduler(context.program.sync_points, context.rng)
        self._scheduler.add(0, self._alive.copy())

    def advance(self, rounds: int) -> bool:
        """Runs for at most so many of the scheduler's rounds. Returns whether every thread has exited."""
        for _ in range(rounds):
            self._rounds += 1
            if not self._rounds % _NAP_ROUNDS:
                self._give_up()
            if not self._scheduler.start_round():
                if not self._alive.any():
                    return True
                self._idle_naps += 1
                if not self._sleep.waiting or self._idle_naps > _NAPS:
                    raise self._deadlock()
                self._give_up()
            while cohort := self._scheduler.take():
                self._enter(*cohort)
                self._take_turn()
        return False

    def _enter(self, pc: int, masks: Array) -> None:
        self.pc, self._masks = pc, masks
        self.warps = masks.nonzero()[0]
        first, count = int(self.warps[0]), len(self.warps)
        self.rows = slice(first, first + count) if self.warps[-1] == first + count - 1 else self.warps
        self.shape = (count, WARP_SIZE)
        present = masks[self.rows]
        self.mask = self._present = unpack(present) if np.count_nonzero(present != EVERY_LANE) else None
        self._diverged = self.mask is not None and bool(np.count_nonzero(present != self._alive[self.rows]))

    def _take_turn(self) -> None:
        """Runs the cohort until it changes, or until it reaches or passes another."""
        steps = self.steps
        self._horizon = self._scheduler.lowest_address(default=len(steps))
        self._turn_length = 0
        while True:
            self._next = self.pc + 1
            steps[self.pc](self)  # type: ignore[arg-type]
            self._turn_length += 1
            if self._next >= self._horizon:
                break
            self.pc = self._next
        executed = self.executed()
        self._executed[self.rows] = executed
        if np.maximum.reduce(executed) > self.context.fuel:
            self.fault(
                self.active & (executed > self.context.fuel)[:, None],
                f"out of fuel: a warp has run over {self.context.fuel:,} instructions, and may never finish",
            )
        self._scheduler.add(self._next, self._masks)
        if self._sleep.has_woken:
            self._release(self._sleep)

    def executed(self) -> Array:
        """How many instructions each running warp has behind it."""
        return self._executed[self.rows] + self._turn_length

    @property
    def active(self) -> Array:
        return np.ones(self.shape, bool) if self.mask is None else self.mask

    @property
    def alive(self) -> Array:
        return unpack(self._alive[self.rows])

    @property
    def present_masks(self) -> Array:
        """For each warp of the wave, the mask of the lanes that run together now, whatever their guard."""
        return self._masks

    @property
    def live_masks(self) -> Array:
        """For each warp of the wave, the mask of the lanes that have not exited."""
        return self._alive

    @contextmanager
    def only(self, lanes: Array) -> Iterator[None]:
        before, self.mask = self.mask, self.active & lanes
        yield
        self.mask = before

    def spread(self, values: Array) -> Array:
        """`values` with an entry of its own for every lane."""
        if values.shape == self.shape:
            return values
        full = np.empty(self.shape, values.dtype)
        full[...] = values
        return full

    def active_masks(self, condition: Array | None = None) -> Array:
        """For each warp of the wave, the mask of the active lanes where `condition` holds."""
        lanes = None if self.mask is self._present else self.mask
        if condition is not None and np.count_nonzero(condition) < condition.size:
            lanes = self.spread(condition) if lanes is None else lanes & condition
        masks = self._masks.copy()
        if lanes is not None:
            masks[self.rows] &= pack(lanes)
        return masks

    def active_warps(self) -> int:
        """A bit for each warp of the wave."""
        masks = self._masks if self.mask is self._present else self.active_masks()
        return int.from_bytes(np.packbits(masks != 0, bitorder="little").tobytes(), "little")

    def callers(self, *operands: Array) -> list[tuple[Caller, list[int]]]:
        """The active lanes and their operands: a warp at a time if its lanes agree, or else one by one."""
        values = np.empty((*self.shape, len(operands)), np.uint64)
        for at, operand in enumerate(operands):
            values[..., at] = operand
        active, firsts = self.active, self.warps * WARP_SIZE
        lanes, counts = active.argmax(axis=1), active.sum(axis=1)
        leading = values[np.arange(len(lanes)), lanes]
        if any([each.shape[1] > 1 for each in operands]) and ((values != leading[:, None]) & active[..., None]).any():
            places = zip(
                *(each.tolist() for each in active.nonzero()), values[active].view(np.int64).tolist(), strict=True
            )
            return [(Caller(int(firsts[row]) + lane, 1, (row, lane)), own) for row, lane, own in places]
        rows = zip((firsts + lanes).tolist(), counts.tolist(), leading.view(np.int64).tolist(), strict=True)
        return [(Caller(thread, count, row), own) for row, (thread, count, own) in enumerate(rows) if count]

    def block_of(self, thread: Place) -> Place:
        """Its place in the wave."""
        return thread // (self.warps_per_block * WARP_SIZE)

    def fault(self, lanes: Array, message: str) -> NoReturn:
        row, lane = divmod(int(self.spread(lanes).argmax()), WARP_SIZE)
        raise self.fault_at(self.pc, int(self.warps[row]) * WARP_SIZE + lane, message) from None

    def fault_at(self, pc: int, thread: int, message: str, *notes: str) -> KernelFault:
        return self.context.fault(message, pc, *self.identify(thread), *notes)

    def identify(self, thread: int) -> tuple[int, int]:
        """The block of a thread of the wave, and its number there."""
        block, thread = divmod(thread, self.warps_per_block * WARP_SIZE)
        return self.blocks[block], thread

    def use_uniform_registers(self, needs_whole_warp: bool) -> None:
        """The builder never runs uniform code in a diverged warp.

        ptxas does, and counts on the warp's other lanes not to run before the next branch.
        """
        if not self._diverged:
            return
        self._horizon = len(self.steps)
        if needs_whole_warp and self.context.origins:
            parted = self.active & (self._masks != self._alive)[self.rows, None]
            if parted.any():
                self.fault(parted, "a uniform instruction runs while the lanes of its warp are diverged")

    def branch(self, taken: Array, target: Target) -> None:
        self._go(taken, self.pc + 1 + target.distance // WORD_BYTES)

    def branch_together(self, taken: Array, target: Target, unanimous: bool) -> None:
        ayes = self.active_masks(taken)
        with self._unguarded():
            self.branch((ayes == self._masks if unanimous else ayes != 0)[self.rows, None], target)

    @contextmanager
    def _unguarded(self) -> Iterator[None]:
        before, self.mask = self.mask, self._present
        yield
        self.mask = before

    def address_of(self, target: Target) -> int:
        return (self.pc + 1) * WORD_BYTES + target.distance

    def jump(self, taken: Array, address: Array) -> None:
        for each in np.unique(self.spread(address)[self.active & taken]).tolist():
            lanes = taken & (address == each)
            if name := self.context.imports.get(each):
                self.fault(self.active & lanes, f"the kernel calls {name}, which only a GPU's driver provides")
            if each % WORD_BYTES:
                self.fault(self.active & lanes, f"a jump to {each:#x} lands inside an instruction")
            self._go(lanes, each // WORD_BYTES)

    def _go(self, taken: Array, pc: int) -> None:
        masks = self.active_masks(taken)
        if not np.count_nonzero(masks):
            return
        if not 0 <= pc < len(self.context.program.instructions):
            self.fault(self.active & taken, "a branch leaves the code")
        if pc <= self.pc and (self.pc in self.context.program.polls or not self._scheduler.may_loop()):
            self._scheduler.bench(pc, self._leave(masks))
        elif np.count_nonzero(masks != self._masks):
            self._scheduler.add(pc, self._leave(masks))
        else:
            self._next = pc

    def _leave(self, masks: Array) -> Array:
        """Takes lanes out of the running cohort."""
        if self.monitors and np.count_nonzero(parting := np.minimum(masks, masks ^ self._masks)):
            for monitor in self.monitors:
                monitor.met(self, self._masks * (parting != 0))
        self._masks ^= masks
        self._horizon = _END_TURN
        return masks

    def exit(self, lanes: Array) -> None:
        leaving = self._leave(self.active_masks(lanes))
        self._alive ^= leaving
        if self.monitors and (self.context.program.has_background_work or self.context.clusters.size > 1):
            has_left, is_alive = (each.reshape(len(self.blocks), -1).any(axis=1) for each in (leaving, self._alive))
            for monitor in self.monitors:
                monitor.exited(self, np.flatnonzero(has_left & ~is_alive))
        for rendezvous in self._rendezvous.values():
            if rendezvous.waiting:
                self._release(rendezvous)

    def mark_convergence(self, barrier: Reg) -> None:
        masks = self.active_masks()
        np.copyto(self._named(Reconvergence, barrier.name).members, masks, where=masks != 0)

    def members(self, barrier: Reg) -> Array:
        return self._named(Reconvergence, barrier.name).members[self.warps, None]

    def set_members(self, barrier: Reg, members: Array) -> None:
        rendezvous = self._named(Reconvergence, barrier.name)
        warps = self.active.any(axis=1)
        rendezvous.members[self.warps[warps]] = members[warps, 0]
        self._release(rendezvous)

    def reconverge(self, barrier: Reg) -> None:
        rendezvous, masks = self._named(Reconvergence, barrier.name), self.active_masks()
        if not rendezvous.is_complete(masks):
            self._wait(rendezvous, masks)

    def sync_lanes(self, members: Array) -> None:
        if self._diverged:
            rendezvous = self._named(Reconvergence, _WARP_SYNC)
            rendezvous.members[self.rows] |= np.bitwise_or.reduce(members * self.active, axis=1)
            self._wait(rendezvous, self.active_masks())

    def run_alone(self, members: int) -> None:
        rendezvous = self._named(Reconvergence, f"{_WARP_SYNC} from lane {(members & -members).bit_length() - 1}")
        masks = self.active_masks()
        rendezvous.members[masks != 0] |= members
        self._wait(rendezvous, masks)

    def give_way(self) -> None:
        for name, rendezvous in self._rendezvous.items():
            if rendezvous.waiting and isinstance(rendezvous, Reconvergence) and not name.startswith(_WARP_SYNC):
                rendezvous.give_way(self.active_masks())
                self._release(rendezvous)

    def block_barrier(self, number: int, threads: int, wait: bool) -> None:
        masks, name = self.active_masks(), f"barrier {number}"
        for monitor in self.monitors:
            monitor.released(self, name, masks != 0, 1)
        if wait and not threads and not np.count_nonzero(masks != self._alive):
            self._report_passage(name, masks)
            return
        barrier = self._named(BlockBarrier, name)
        barrier.expect(masks, threads)
        if wait:
            self._wait(barrier, masks)
        else:
            barrier.pass_by(masks)
            self._release(barrier)

    def cluster_barrier(self, wait: bool) -> None:
        barrier, masks = self._named(ClusterBarrier, "the cluster's barrier"), self.active_masks()
        barrier.blocks = self.context.clusters.size
        if wait:
            self._wait(barrier, masks)
            return
        barrier.arrivals += masks != 0
        for key, warps in barrier.phases(masks) if self.monitors else ():
            for monitor in self.monitors:
                monitor.released(self, key, warps, barrier.blocks)
        self._release(barrier)

    def gather_warpgroups(self) -> bool:
        """Whether only whole warpgroups are here. If not, all wait, and come back as theirs are complete."""
        if self.warps_per_block % WARPGROUP_WARPS:
            self.fault(self.active, "a warpgroup's product needs a block of whole warpgroups, of 128 threads each")
        groups = self._masks.reshape(-1, WARPGROUP_WARPS)
        if self.mask is None and not np.count_nonzero(groups != groups[:, :1]):
            return True
        self._wait(self._named(Warpgroup, "a product"), self._masks.copy())
        return False

    def sleep(self, stories: Mapping[int, Callable[[], str]]) -> None:
        """These warps repeat the instruction when woken, or go on with its failure. Each has a story of its wait."""
        masks, warps = np.zeros_like(self._masks), list(stories)
        masks[warps] = self._masks[warps]
        self._sleep.stories.update(stories)
        self._sleep.wait(self.pc, self._leave(masks))

    def wake(self, warps: Iterable[int]) -> None:
        self._sleep.wake(warps)
        self._idle_naps = 0

    def _give_up(self) -> None:
        if self._sleep.waiting:
            self._sleep.wake(range(self.warp_count))
            for pc, masks in self._sleep.release():
                self._scheduler.add(pc + 1, masks)

    def cast_votes(self, ayes: Array, unanimous: bool) -> None:
        self._votes = self._votes or Votes(self.warp_count, self.warps_per_block)
        self._votes.cast(self.active_masks(), self.active_masks(ayes), unanimous)

    def vote_result(self) -> tuple[Array, Array]:
        if self._votes is None:
            self.fault(self.active, "no BAR.RED has left a result to read")
        return self._votes.result(self.rows)

    def _named(self, kind: type[Kind], name: str) -> Kind:
        if name not in self._rendezvous:
            self._rendezvous[name] = kind(name, self._alive, self.warps_per_block)
        rendezvous = self._rendezvous[name]
        assert isinstance(rendezvous, kind)
        return rendezvous

    def _wait(self, rendezvous: Rendezvous, masks: Array) -> None:
        rendezvous.wait(self.pc, self._leave(masks))
        self._release(rendezvous)

    def _release(self, rendezvous: Rendezvous) -> None:
        for pc, masks in rendezvous.release():
            if isinstance(rendezvous, BlockBarrier):
                self._report_passage(rendezvous.name, masks)
            elif isinstance(rendezvous, ClusterBarrier):
                self._report_cluster_passage(rendezvous, masks)
            elif isinstance(rendezvous, Reconvergence):
                for monitor in self.monitors:
                    monitor.met(self, masks)
            self._scheduler.add(pc + (not rendezvous.repeats), masks)

    def _report_cluster_passage(self, barrier: ClusterBarrier, masks: Array) -> None:
        for key, warps in barrier.phases(masks) if self.monitors else ():
            for monitor in self.monitors:
                if not self._alive.all():
                    monitor.released(self, key, self._alive == 0, barrier.blocks)
                monitor.acquired(self, key, warps, barrier.blocks)

    def _report_passage(self, barrier: str, masks: Array) -> None:
        if self._votes:
            self._votes.count(masks != 0)
        for monitor in self.monitors:
            if not self._alive.all():
                monitor.released(self, barrier, self._alive == 0, 1)  # to exit is to arrive
            monitor.acquired(self, barrier, masks != 0, 1)

    def _deadlock(self) -> KernelFault:
        """Describes the first cluster that cannot finish."""
        size = self.warps_per_block * self.context.clusters.size
        first = int(self._alive.nonzero()[0][0]) // size * size
        stuck: dict[tuple[int, int, str], list[int]] = {}
        for rendezvous in (*self._rendezvous.values(), self._sleep):
            for pc, masks in rendezvous.waiting.items():
                for thread in (first * WARP_SIZE + np.flatnonzero(unpack(masks[first : first + size]))).tolist():
                    story = rendezvous.story(thread // WARP_SIZE)
                    stuck.setdefault((self.block_of(thread), pc, story), []).append(thread)
        lines = []
        for (block, pc, story), threads in sorted(stuck.items(), key=lambda each: each[1]):
            whose = f" of {self.context.block_name(self.blocks[block])}" * (size > self.warps_per_block)
            numbers = ranges(np.array(threads) % (self.warps_per_block * WARP_SIZE))
            lines.append((threads[0], pc, f"threads {numbers}{whose} wait {story}"))
        (thread, pc, story), *others = lines
        notes = [f"{each}\n  {self.context.place(at)}" for _, at, each in others]
        return self.fault_at(pc, thread, f"deadlock: {story}", *notes)
