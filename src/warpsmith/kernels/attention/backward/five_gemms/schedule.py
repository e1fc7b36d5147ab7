"""The order of the tasks, of their steps, and of the additions to dq.

A task is 128 keys of one head, and its rank is their place in the sequence. Tasks add to a tile of dq by rank, so each
follows the one before it, and all walk their queries from the last to the first. That makes a wavefront, which passes
a tile while it is in the L2 cache. Under a causal mask a task ends at the diagonal, where it is the last to add.

Blocks draw tickets for tasks from a counter, and a task's ticket comes after that of the one it follows. So a block
waits only for one that has started, however few are resident. Tickets go section by section, and within a section of
heads rank by rank. More heads put a task further behind the one that it follows: it then waits less, and misses the
cache more. No result depends on the sections or on who draws a ticket.
"""

from collections.abc import Callable
from typing import NamedTuple

from warpsmith.blocks.divisor import Divisor
from warpsmith.blocks.ring import Cursor, Ring
from warpsmith.builder import I32, U32, Bool, Builder, Ptr, Record
from warpsmith.isa.occupancy import USUAL_SM_COUNT
from warpsmith.kernels.attention.backward.parameters import BackwardArguments
from warpsmith.kernels.attention.backward.task import DK, DV, Side, Steps, TileStart
from warpsmith.kernels.attention.mask import Interval, SideMask
from warpsmith.kernels.attention.problem import MAX_LENGTH, TILE, Problem
from warpsmith.rounding import ceil_div

TASK_KEYS = 2 * TILE
_VECTOR = 4
_LEAST_STEPS, _MOST_IMBALANCE = 32, 1.3
_FEWEST_HEADS = 8  # in a section. With fewer, tasks that start together queue for too long.
_TYPICAL_BATCH, _TYPICAL_LENGTH = 8, 2048


class Schedule(NamedTuple):
    """A kernel parameter. Its heads are those of the keys, of the whole batch."""

    tasks: U32
    section_tasks: Divisor
    section_heads: Divisor
    last_section: U32
    last_heads: Divisor
    """The last section also takes the heads that are left over."""

    def rank_and_head(self, k: Builder, ticket: U32) -> tuple[U32, U32]:
        """Of the task with this ticket."""
        section = k.minimum(self.section_tasks.quotient(ticket), self.last_section)
        sizes = zip(self.last_heads, self.section_heads, strict=True)
        heads = Divisor(*[k.select(section == self.last_section, last, other) for last, other in sizes])
        rank, head = heads.split(ticket - section * self.section_tasks.value)
        return rank, section * self.section_heads.value + head


_SCHEDULE = Record(Schedule)


def schedule_of(problem: Problem, sm_count: int, rounds: float) -> tuple[bytes, int]:
    """The argument and the grid, for sections with about `rounds` tasks for each SM."""
    heads, ranks = problem.batch * problem.key_heads, ceil_div(problem.keys, TASK_KEYS)
    tasks = heads * ranks
    together = max(heads // max(round(tasks / (rounds * sm_count)), 1), min(heads, _FEWEST_HEADS))
    sections, left_over = divmod(heads, together)
    fields = tasks, Divisor.of(together * ranks), Divisor.of(together), sections - 1, Divisor.of(together + left_over)
    return _SCHEDULE.pack(fields), min(tasks, sm_count)


def pays(problem: Problem, any_length: bool) -> bool:
    """Whether it beats seven GEMMs: if tasks are long beside their starts and ends, and the longest holds nobody up."""
    if problem.window:  # neighbouring tasks then meet a tile at different times, and the sums miss the L2 cache
        return False
    if any_length:
        problem = problem._replace(batch=_TYPICAL_BATCH, queries=_TYPICAL_LENGTH, keys=_TYPICAL_LENGTH)
    tiles, ranks = ceil_div(problem.queries, TILE), ceil_div(problem.keys, TASK_KEYS)
    steps = problem.group * (min(tiles, tiles / 2 + 1) if problem.mask.causal else tiles)
    for_each_sm = problem.batch * problem.key_heads * ranks * steps / USUAL_SM_COUNT
    return steps >= _LEAST_STEPS and problem.group * tiles <= _MOST_IMBALANCE * for_each_sm


class Task(NamedTuple):
    """A task's steps are numbered by tile of queries, and within that by query head. It takes them downwards."""

    batch: U32
    head: U32
    rank: U32
    start: U32
    """One more than the number of its first step, or 0 once there are no more tasks."""
    stop: U32
    earlier_start: U32
    earlier_stop: U32
    """In the steps of the task before, it adds. In any others it is the first, and stores."""
    later_stop: U32
    """Of the task after. In steps below that, it is the last."""

    def place(self, which: U32 | int) -> TileStart:
        """The keys of consumer 0 or 1."""
        return TileStart(self.batch, self.head, self.rank * TASK_KEYS + which * TILE)


class _PresentKeys(SideMask):
    """Keys past the end are zeros. Their weights may be infinite all the same, which would spoil dq."""

    def interval(self, batch: U32, row: U32) -> Interval:
        first, end = super().interval(batch, row)
        seen_from = self.k.const(I32, 0) if first is None else first
        return Interval(self.k.select(row < self.length, seen_from, MAX_LENGTH), end)


class KeySide(Side):
    """The side of the keys, walked towards the diagonal."""

    @classmethod
    def of(cls, common: BackwardArguments) -> "KeySide":
        """It sums both dk and dv."""
        return cls(common, (DK, DV), TILE, split=False)

    @property
    def mask(self) -> SideMask:
        """It also hides the keys past the end."""
        return _PresentKeys(*self.common.mask.transposed)

    def met(self, own: TileStart, step: U32) -> TileStart:
        """The tile of queries of this step."""
        tile, head = self.heads_met.split(step)
        return TileStart(own.batch, own.head * self.heads_met.value + head, tile * TILE)

    @property
    def head_steps(self) -> U32:
        """How many steps meet all the queries of a head of keys."""
        return self._streamed_tiles * self.heads_met.value

    def own_steps(self, task: Task, place: TileStart) -> Steps:
        """Those that one consumer cannot skip: at least one, and all among the task's, whatever the documents' ids."""
        k = self.mask.k
        span = self.mask.span(place.batch, place.top, TILE, TILE)
        stop, clear_stop, clear_start, start = [each * self.heads_met.value for each in span]
        start = k.uniform(k.minimum(k.maximum(start, task.stop + 1), task.start))
        stop = k.uniform(k.minimum(k.maximum(stop, task.stop), start - 1))
        clear_start = k.select(place.top + TILE <= self.mask.length, clear_start, 0)
        return Steps(start, k.uniform(clear_start), k.uniform(k.maximum(clear_stop, stop)), stop)

    def task(self, batch: U32, head: U32, rank: U32) -> Task:
        """Lanes 0, 1 and 2 work out the steps of the task before, of this one and of the one after."""
        k, group, ranks = self.mask.k, self.heads_met.value, self.mask.tiles(TASK_KEYS)
        own = rank + k.lane_id - 1
        span = self.mask.span(batch, own * TASK_KEYS, TASK_KEYS, TILE, by_lane=True)
        # The outermost tasks also take the queries that see no key, whose dq would otherwise have no owner.
        start = k.select(own + 1 == ranks, self.head_steps, k.select(own < ranks, span.end * group, 0))
        stop = k.select(own == ranks, self.head_steps, k.select(own > 0, span.first * group, 0))
        earlier, middle = ((k.shuffle(start, lane), k.shuffle(stop, lane)) for lane in range(2))
        return Task(batch, head, rank, *middle, *earlier, k.shuffle(stop, 2))


class Tasks:
    """A block's tasks. Its first warp draws each, and tells all the warps through a ring."""

    def __init__(self, k: Builder, side: KeySide, schedule: Schedule, tickets: Ptr[U32]) -> None:
        self.k, self._side, self._schedule, self._tickets = k, side, schedule, tickets
        self._ring = Ring(k, stages=2, consumers=3, stores=True)
        self._notes = k.shared(U32, (self._ring.stages, len(Task._fields)))

    def run(self, work: Callable[[Task], None], draws: Bool | bool = False) -> None:
        """For every warp of the block."""
        k, slot = self.k, self._ring.cursor()
        with k.while_(lambda: True):
            if draws is not False:
                with k.if_(draws):
                    self._draw(slot)
            self._ring.wait_full(slot)
            vectors = [self._notes.at(slot.stage, at) for at in range(0, len(Task._fields), _VECTOR)]
            task = Task(*[k.uniform(each) for vector in vectors for each in k.load_vec(vector, _VECTOR)])
            self._ring.release(slot.stage)
            slot.advance()
            k.break_if(task.start == 0)
            work(task)

    def _draw(self, slot: Cursor) -> None:
        k, drawn = self.k, self.k.var(U32, 0)
        with k.if_(k.lane_id == 0):
            drawn.set(k.atomic("add", self._tickets, 1))
        ticket, tasks = k.uniform(k.shuffle(drawn, 0)), self._schedule.tasks
        rank, head = self._schedule.rank_and_head(k, k.minimum(ticket, tasks - 1))
        task = self._side.task(*self._side.common.heads.key_heads.split(head), rank)
        task = task._replace(start=k.select(ticket < tasks, task.start, 0))
        self._ring.acquire(slot, 0)
        with k.if_(k.lane_id == 0):
            for at in range(0, len(task), _VECTOR):
                k.store_vec(self._notes.at(slot.stage, at), task[at : at + _VECTOR])
        self._ring.publish(slot)
