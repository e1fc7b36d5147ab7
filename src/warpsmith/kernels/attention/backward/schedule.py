"""Deals the backward pass's tasks to persistent blocks, two at a time: one for each consumer, on one stream of tiles.

Under a causal mask, tasks grow longer from one end of the sequence to the other. So they are dealt in items that take
as many from each end, and are all about as long:

- Normally an item is two neighbouring tiles, which share nearly all their stream, and then their two mirror images.
- A folded item is one tile beside its mirror image. That makes twice as many items, for a chip that is not full.

Items go head by head, so that a head's rows are fetched into the L2 cache once, and alternate between keys and
queries. None of this changes a result.

A task of keys meets every query head of its group. If that leaves the chip idle, as at batch 1, it is split into a task
for each of them. That changes the order of the sums, so it is decided from the shape alone.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from warpsmith.blocks.divisor import Divisor
from warpsmith.blocks.tile import Index
from warpsmith.builder import U32, Builder, Record
from warpsmith.isa.occupancy import USUAL_SM_COUNT
from warpsmith.kernels.attention.backward.task import Side, Steps, TileStart
from warpsmith.kernels.attention.problem import TILE, Problem
from warpsmith.rounding import ceil_div

_MOST_SPLIT_COLUMNS = 4096  # of a group's heads together, which one thread's code adds up
_STEP_COSTS = {(True, False): 1.0, (True, True): 0.8, (False, False): 0.8, (False, True): 0.65}
"""By whether the task owns keys, and whether it is folded and so mostly has its SM to itself."""
_TASK_COST, _SUM_COST = 2.5, 5.0


class Folds(NamedTuple):
    """Whose items are folded."""

    keys: bool
    queries: bool


class Pair(NamedTuple):
    """Two tasks of one head, the earlier tile first."""

    side: Side
    batch: U32
    head: U32
    tops: tuple[U32, U32]

    def place(self, which: U32) -> TileStart:
        """Of task 0 or 1."""
        first, second = self.tops
        return TileStart(self.batch, self.head, first + which * (second - first))

    def steps(self, which: U32) -> tuple[Steps, U32, Index]:
        """Those of one task, and the start and the stop of the stream, which has those of both."""
        k, side = self.side.mask.k, self.side
        own = side.steps(self.place(which))
        first, second = (side.steps(TileStart(self.batch, self.head, top)) for top in self.tops)
        if side.mask.kind.documents:  # whose ids may fall
            return own, k.uniform(k.maximum(first.start, second.start)), k.uniform(k.minimum(first.stop, second.stop))
        return (own, first.start, second.stop) if side.owns_keys else (own, second.start, first.stop)


class BackwardSchedule(NamedTuple):
    """A kernel parameter. Its heads are those of the keys, or if their tasks are split those of the queries."""

    items: U32
    heads: Divisor
    head_items: Divisor
    query_items: U32
    """Of a head's. Its keys have at least as many."""

    def run(self, k: Builder, sides: Sequence[Side], folds: Folds, work: Callable[[Pair], None]) -> None:
        """Traces `work` for each side, and runs it on this block's pairs."""
        group = sides[0].heads_met.value
        with k.loop(k.block_id.x, self.items, k.grid.x) as item:
            which, within = self.head_items.split(item)
            batch, head = self.heads.split(which)
            near, of_queries = within // 2, within % 2
            if folds.keys != folds.queries:
                near = k.uniform(k.select(near < self.query_items, near, within - self.query_items))
                of_queries = k.uniform(k.select(near < self.query_items, of_queries, 0))
            for side in sides:
                folded = folds.keys if side.owns_keys else folds.queries
                items = self.head_items.value - self.query_items if side.owns_keys else self.query_items
                turns, far = 1 if folded else 2, 2 * items - 1 - near
                count = turns if side.owns_keys else turns * group
                with k.if_(of_queries == (not side.owns_keys)), k.loop(0, count) as turn:
                    top = (near + turn % 2 * (far - near)) * (2 * TILE)
                    tops = (near * TILE, far * TILE) if folded else (top, top + TILE)
                    with k.if_(tops[0] < side.mask.length):
                        work(Pair(side, batch, head if side.owns_keys else head * group + turn // turns, tops))


_SCHEDULE = Record(BackwardSchedule)


class Deal(NamedTuple):
    """How the work is shared out."""

    cost: float
    """Of the busiest block, in steps."""
    split: bool
    folds: Folds
    schedule: bytes
    grid: int

    @classmethod
    def of(cls, problem: Problem, split: bool, folds: Folds, sm_count: int) -> "Deal":
        """It takes the mask for a causal one."""
        heads, group = (problem.heads, 1) if split else (problem.key_heads, problem.group)
        tiles = ceil_div(max(problem.queries, problem.keys), TILE)
        key_items, query_items = (ceil_div(tiles, 2 if folded else 4) for folded in folds)
        items = problem.batch * heads * (key_items + query_items)
        # Keys take longer than queries. With an odd number of blocks, each block has them in turn.
        grid = items if items <= sm_count else sm_count - 1 | 1
        divisors = Divisor.of(heads), Divisor.of(key_items + query_items)
        of_keys = tiles * group * _STEP_COSTS[True, folds.keys] + _TASK_COST * (2 - folds.keys)
        of_queries = group * (tiles * _STEP_COSTS[False, folds.queries] + _TASK_COST * (2 - folds.queries))
        rounds = ceil_div(items, grid)
        cost = max(of_keys, of_queries) * (rounds % 2) + (of_keys + of_queries) * (rounds // 2) + split * _SUM_COST
        return cls(cost, split, folds, _SCHEDULE.pack((items, *divisors, query_items)), grid)


@functools.lru_cache(maxsize=1024)
def deal(problem: Problem, sm_count: int, any_length: bool = False) -> Deal:
    """The deal whose busiest block should end first."""
    if any_length:
        return Deal.of(problem, False, Folds(False, False), sm_count)
    may_split = problem.group > 1 and problem.group * problem.size <= _MOST_SPLIT_COLUMNS
    whole, parts = (_best(problem, split, USUAL_SM_COUNT) for split in (False, may_split))
    return _best(problem, may_split and whole.grid < USUAL_SM_COUNT - 1 and parts.cost < 0.9 * whole.cost, sm_count)


def _best(problem: Problem, split: bool, sm_count: int) -> Deal:
    mask = problem.mask
    if not (mask.causal or mask.documents):  # all tasks meet the same tiles
        return Deal.of(problem, split, Folds(True, True), sm_count)
    plain = Deal.of(problem, split, Folds(False, False), sm_count)
    if mask.windowed or not mask.causal:  # mirror images would share no tiles
        return plain
    folded = [Deal.of(problem, split, Folds(True, queries), 2**31) for queries in (False, True)]
    return min([plain, *[each for each in folded if each.grid <= sm_count]])
