"""Gives each instruction the shortest stall that keeps every fixed-latency dependence, on every path."""

from warpsmith.isa.control import SCOREBOARD_DELAY
from warpsmith.isa.operands import UP, UR, P, R
from warpsmith.isa.timing import MAX_DISTANCE, Timing, Unit
from warpsmith.passes.ir import Block, Function
from warpsmith.passes.issue import Issue, Issues

_FILE_MASKS = [(file, (1 << file.count) - 1 << file.first_id) for file in (R, UR, P, UP)]

Ages = dict[Issue, int]
"""Recent instructions, each with the fewest cycles since its issue."""


def set_stalls(function: Function, issues: Issues) -> dict[Block, int]:
    """Returns the cycles to wait on entering each block, which the blocks before it cannot supply.

    A stall that grows only makes the rest safer, so revisiting blocks until no entry changes is enough.
    """
    successors = function.successors()
    entering: dict[Block, Ages] = {block: {} for block in function.blocks}
    delays = dict.fromkeys(function.blocks, 0)
    stale = set(function.blocks)
    while stale:
        for block in function.blocks:
            if block not in stale:
                continue
            stale.remove(block)
            delays[block], leaving = _space_out(issues[block], entering[block], delays[block], function.timing)
            for successor in successors[block]:
                known = entering[successor]
                news = {issue: age for issue, age in leaving.items() if age < known.get(issue, MAX_DISTANCE)}
                if news:
                    known.update(news)
                    stale.add(successor)
    return delays


def _space_out(issues: list[Issue], entering: Ages, delay: int, timing: Timing) -> tuple[int, Ages]:
    recent = sorted([(-age, issue) for issue, age in entering.items()], key=lambda entry: entry[0])
    now, previous = delay, None
    for issue in issues:
        start = now
        if issue.node.ctl is None:
            reads, writes = (-1, -1) if issue.drains else (issue.reads | issue.guard, issue.writes)
            for time, earlier in reversed(recent):
                if start - time >= MAX_DISTANCE:
                    break
                if earlier.writes & (reads | writes) or (earlier.reads | earlier.guard) & writes or issue.wait:
                    start = max(start, time + _distance(earlier, issue, timing))
        if previous is None:
            delay = start
        else:
            previous.stall += start - now
        recent.append((start, issue))
        now, previous = start + issue.stall, issue
    return delay, {issue: now - time for time, issue in recent if now - time < MAX_DISTANCE}


def _distance(first: Issue, second: Issue, timing: Timing) -> int:
    one, other = first.node.variant.unit, second.node.variant.unit
    distance = 0
    for board in (first.read_board, first.write_board):
        if board is not None and second.wait >> board & 1:
            distance = SCOREBOARD_DELAY
    written = 0 if first.late else first.writes
    read = first.guard if first.late else first.reads | first.guard
    for file, mask in _FILE_MASKS:
        if written & mask:
            if second.drains:
                distance = max(distance, timing.read_after_write(file, one, Unit.MMA, guard=file in (P, UP)))
            if written & mask & second.reads:
                distance = max(distance, timing.read_after_write(file, one, other))
            if written & mask & second.guard:
                distance = max(distance, timing.read_after_write(file, one, other, guard=True))
            if written & mask & second.writes:
                distance = max(distance, timing.write_after_write(file, one, other))
        if read & mask & (-1 if second.drains else second.writes):
            distance = max(distance, timing.write_after_read(file, one, Unit.GLOBAL if second.drains else other))
    return distance
