"""Gives each late instruction its scoreboards, and makes the first that depends on it wait."""

from dataclasses import dataclass

from warpsmith.isa.control import SB0, SCOREBOARDS, Scoreboard
from warpsmith.isa.op import Effect
from warpsmith.passes.ir import Block, Function
from warpsmith.passes.issue import Issue, Issues

ASYNC_GROUPS = SB0
"""Counts groups of asynchronous copies, and nothing else, in a kernel that has them."""

_SOURCE_READ_CYCLES = 16


def set_scoreboards(function: Function, issues: Issues) -> None:
    counted = any(node.variant.op.effect is Effect.COMMIT for node in function.nodes())
    boards = [_Board(name) for name in SCOREBOARDS if not (counted and name is ASYNC_GROUPS)]
    for block in function.blocks:
        if not block.exact and block.nodes:
            _choose(function, block, issues[block], boards)
    _add_waits(function, issues)


@dataclass(slots=True)
class _Board:
    """What is expected of a scoreboard within the current block."""

    name: Scoreboard
    registers: int = 0
    awaited_at: int = 0
    """The index of the next instruction that will wait on it."""
    clear_time: int = 0


def _choose(function: Function, block: Block, issues: list[Issue], boards: list[_Board]) -> None:
    end = len(issues)
    times = [issue.node.time for issue in issues] + [issues[-1].node.time + 1]
    for board in boards:
        board.registers *= board.awaited_at < 0
        board.awaited_at, board.clear_time = _first_to_touch(issues, 0, board.registers) if board.registers else 0, 0

    def claim(at: int, registers: int, needed_at: int, done_time: int) -> Scoreboard:
        """The board whose sharing delays this result, and those already on it, least."""

        def delay(board: _Board) -> int:
            if board.awaited_at <= at:
                return 0
            return 1 + max(0, done_time - times[board.awaited_at]) + max(0, board.clear_time - times[needed_at])

        board = min(boards, key=delay)
        if board.awaited_at <= at:
            board.registers, board.awaited_at, board.clear_time = 0, end, 0
        board.registers |= registers
        board.awaited_at, board.clear_time = min(board.awaited_at, needed_at), max(board.clear_time, done_time)
        boards.remove(board)
        boards.append(board)  # ties go to the one that has rested longest
        return board.name

    ends_kernel = not block.falls_through and block.branch is None
    for at, (issue, (used_at, overwritten_at)) in enumerate(zip(issues, _next_touches(issues), strict=True)):
        if issue.node.variant.op.effect is Effect.COMMIT:
            issue.write_board = ASYNC_GROUPS
        elif issue.late:
            if issue.writes:
                cycles = function.timing.typical_cycles[issue.node.variant.unit]
                issue.write_board = claim(at, issue.writes, used_at, times[at] + cycles)
            # Waiting for the result also frees the sources.
            if issue.reads and (overwritten_at < used_at or (used_at == end and not ends_kernel)):
                issue.read_board = claim(at, 0, overwritten_at, times[at] + _SOURCE_READ_CYCLES)
    for board in boards:
        board.awaited_at = -1 if board.awaited_at == end else 0


def _first_to_touch(issues: list[Issue], start: int, registers: int) -> int:
    touches = (at for at in range(start, len(issues)) if (issues[at].reads | issues[at].writes) & registers)
    return next(touches, len(issues))


def _next_touches(issues: list[Issue]) -> list[tuple[int, int]]:
    """For each late instruction: where a result is next touched, and where a source is next overwritten."""
    end = len(issues)
    found = [(end, end)] * end
    touched: dict[int, int] = {}
    written: dict[int, int] = {}
    for at in reversed(range(end)):
        defs = [virtual.id for virtual in issues[at].node.defs]
        uses = [virtual.id for virtual in issues[at].node.uses]
        if issues[at].late:
            sources = [each for each in uses if issues[at].reads >> each & 1]
            found[at] = (
                min([touched.get(each, end) for each in defs], default=end),
                min([written.get(each, end) for each in sources], default=end),
            )
        for each in defs:
            touched[each] = written[each] = at
        for each in uses:
            touched[each] = at
    return found


def _add_waits(function: Function, issues: Issues) -> None:
    """Forward dataflow. The state is, for each board, the registers still to be written, then to be read."""
    count = len(SCOREBOARDS)
    successors = function.successors()
    entering = {block: [0] * 2 * count for block in function.blocks}
    stale = set(function.blocks)
    while stale:
        for block in function.blocks:
            if block in stale:
                stale.remove(block)
                leaving = _wait_in(issues[block], entering[block], block.exact)
                for successor in successors[block]:
                    merged = [a | b for a, b in zip(entering[successor], leaving, strict=True)]
                    if merged != entering[successor]:
                        entering[successor] = merged
                        stale.add(successor)


def _wait_in(issues: list[Issue], state: list[int], exact: bool) -> list[int]:
    count = len(SCOREBOARDS)
    unwritten, unread = state[:count], state[count:]
    for issue in issues:
        writes = -1 if issue.drains else issue.writes
        touches = writes | issue.reads | issue.guard
        for board in range(count):
            if not exact and (unwritten[board] & touches or unread[board] & writes):
                issue.wait |= 1 << board
            if issue.wait >> board & 1:
                unwritten[board] = unread[board] = 0
        if issue.write_board is not None:
            unwritten[issue.write_board] |= issue.writes
        source_board = issue.write_board if issue.read_board is None else issue.read_board
        if source_board is not None:
            unread[source_board] |= issue.reads
    return unwritten + unread
