"""Sets every control word and reuse flag, adding a NOP only where no instruction can carry a wait."""

import functools
import itertools

from warpsmith.isa.control import MAX_STALL, SCOREBOARDS, Ctl, Scoreboard
from warpsmith.isa.families.flow import NOP
from warpsmith.isa.operands import R
from warpsmith.isa.timing import Unit
from warpsmith.passes.ir import Block, Function, Node, Ref
from warpsmith.passes.issue import Issue, Issues
from warpsmith.passes.scoreboards import set_scoreboards
from warpsmith.passes.stalls import set_stalls

_REUSING_UNITS = (Unit.ALU, Unit.FMA, Unit.F16, Unit.F16_OTHER)


def set_control_codes(function: Function) -> None:
    issues = {block: [Issue.of(node, function.timing) for node in block.nodes] for block in function.blocks}
    _drain_before_exact_blocks(function, issues)
    set_scoreboards(function, issues)
    delays = set_stalls(function, issues)
    _move_delays_back(function, issues, delays)
    for block, own in issues.items():
        if not block.exact:
            _mark_reuse(own)
            block.nodes = _pause(delays[block]) + [node for issue in own for node in _finished(issue)]


def _drain_before_exact_blocks(function: Function, issues: Issues) -> None:
    started = False
    for block, following in itertools.pairwise(function.blocks):
        started = started or bool(block.nodes)
        if following.exact and not block.exact and started:
            block.nodes.append(Node(NOP(), [], ()))
            issues[block].append(Issue.of(block.nodes[-1], function.timing))
            issues[block][-1].drains = True


def _move_delays_back(function: Function, issues: Issues, delays: dict[Block, int]) -> None:
    """A wait on entering a block is free of a NOP if the last instruction on each way in can stall longer."""
    ways_in: dict[Block, list[Block]] = {block: [] for block in function.blocks}
    for block, successors in function.successors().items():
        for successor in successors:
            ways_in[successor].append(block)
    added = dict.fromkeys(function.blocks, 0)
    for block in reversed(function.blocks):
        if delays[block] and all(issues[way] and not way.exact for way in ways_in[block]):
            for way in ways_in[block]:
                added[way] = max(added[way], delays[block])
            delays[block] = 0
    for block, cycles in added.items():
        if cycles:
            issues[block][-1].stall += cycles


def _mark_reuse(issues: list[Issue]) -> None:
    """Keeps a source in its port's cache when the next instruction reads it there too."""
    for first, second in itertools.pairwise(issues):
        one, other = first.node, second.node
        if not first.reads & second.reads & ~first.writes or first.stall > 2 or one.guard or other.guard:
            continue
        if one.variant.unit in _REUSING_UNITS and other.variant.unit in _REUSING_UNITS:
            wanted = _by_port(other)
            for port, (at, ref) in _by_port(one).items():
                held = ref.values[0]
                if port in wanted and wanted[port][1].values[0].id == held.id and not first.writes >> held.id & 1:
                    one.args[at] = ref._replace(reuse=True)


def _by_port(node: Node) -> dict[int, tuple[int, Ref]]:
    return {
        slot.port: (at, arg)
        for at, (slot, arg) in enumerate(zip(node.variant.slots, node.args, strict=True))
        if slot.port is not None and type(arg) is Ref and arg.values[0].file is R
    }


def _finished(issue: Issue) -> list[Node]:
    stall = min(issue.stall, MAX_STALL)
    issue.node.ctl = _ctl(stall, issue.wait, issue.read_board, issue.write_board)
    return [issue.node, *_pause(issue.stall - stall)] if issue.stall > stall else [issue.node]


def _pause(cycles: int) -> list[Node]:
    nodes = []
    for left in range(cycles, 0, -MAX_STALL):
        nodes.append(Node(NOP(), [], ()))
        nodes[-1].ctl = _ctl(min(left, MAX_STALL), 0, None, None)
    return nodes


@functools.cache
def _ctl(stall: int, wait: int, read: Scoreboard | None, write: Scoreboard | None) -> Ctl:
    return Ctl(stall, wait=[board for board in SCOREBOARDS if wait >> board & 1], read=read, write=write)
