"""An allocated instruction with the control word that is being worked out for it."""

from dataclasses import dataclass

from warpsmith.isa.control import Scoreboard
from warpsmith.isa.timing import Timing
from warpsmith.passes.ir import Block, Node, Ref


@dataclass(eq=False, slots=True)
class Issue:
    node: Node
    late: bool
    """Whether scoreboards track it."""
    writes: int
    """Sets of physical registers, a bit for each id."""
    reads: int
    guard: int
    stall: int
    wait: int = 0
    """A bit for each scoreboard."""
    read_board: Scoreboard | None = None
    write_board: Scoreboard | None = None
    drains: bool = False
    """It waits for everything in flight, so that an exact block can start afresh."""

    @classmethod
    def of(cls, node: Node, timing: Timing) -> "Issue":
        guarded = type(node.guard) is Ref
        writes = reads = 0
        for virtual in node.defs:
            writes |= 1 << virtual.id
        for virtual in node.uses[:-1] if guarded else node.uses:
            reads |= 1 << virtual.id
        guard = 1 << node.uses[-1].id if guarded else 0
        issue = cls(node, timing.is_late(node.variant.unit), writes, reads, guard, node.variant.op.min_stall)
        if ctl := node.ctl:
            issue.stall, issue.read_board, issue.write_board = ctl.cycles, ctl.read, ctl.write
            issue.wait = sum(1 << board for board in ctl.wait)
        return issue


Issues = dict[Block, list[Issue]]
