"""Describes decoded instructions in the terms of the control passes."""

import itertools
from collections.abc import Sequence

from warpsmith.errors import EditError
from warpsmith.isa.chips import WORD_BYTES
from warpsmith.isa.control import Scoreboard
from warpsmith.isa.families.calls import CALL_REL
from warpsmith.isa.families.flow import BRA, EXIT, NOP
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.op import Effect
from warpsmith.isa.operands import PT, UR, Boards, Const, R, Reg, Target
from warpsmith.isa.timing import Unit
from warpsmith.passes.control import ASYNC_GROUPS
from warpsmith.passes.issue import COMMITS, FILE_MASKS, Counted, Issue, Run, board_set

_JUMPS = (Effect.BRANCH, Effect.JUMP, Effect.CALL, Effect.RETURN, Effect.EXIT, Effect.TRAP)


def unpadded_length(instructions: Sequence[Instruction]) -> int:
    """Code ends in a branch to itself and NOPs, which never run."""
    last = next((at for at in reversed(range(len(instructions))) if instructions[at].variant.op is not NOP), 0)
    padded = last and _distance(instructions[last]) == -WORD_BYTES and not _is_conditional(instructions[last])
    return last if padded and instructions[last - 1].variant.op.effect in _JUMPS else len(instructions)


def runs_of(instructions: Sequence[Instruction]) -> list[Run]:
    """A return or an indirect jump leaves nothing in flight, so where it leads does not matter."""
    issues, end = [_issue_of(each) for each in instructions], len(instructions)
    _keep_counting(instructions, issues)
    ways: dict[int, list[int]] = {}
    for at, instruction in enumerate(instructions):
        if instruction.variant.op.effect in _JUMPS:
            ways[at] = [at + 1] * _is_conditional(instruction)
            if (distance := _distance(instruction)) is not None:
                ways[at].append(at + 1 + distance // WORD_BYTES)
            if not all(0 <= each <= end for each in ways[at]):
                raise EditError(f"the branch at {at * WORD_BYTES:#x} leads outside the code")
    starts = sorted({0, end, *[at + 1 for at in ways]}.union(*ways.values()))
    index = {start: at for at, start in enumerate(starts)}
    return [
        Run(issues[start:stop], successors=[index[each] for each in ways.get(stop - 1, [stop]) if each < end])
        for start, stop in itertools.pairwise(starts)
    ]


def _keep_counting(instructions: Sequence[Instruction], issues: list[Issue]) -> None:
    """What a DEPBAR counts is the author's choice, which no register explains."""
    named = [issue.counted.board for issue in issues if issue.counted]
    groups: set[Scoreboard] = set()
    for issue, instruction in zip(issues, instructions, strict=True):
        if issue.variant.op.effect in COMMITS:
            own = [board for board in (instruction.ctl.write, instruction.ctl.read) if board is not None]
            board = next(itertools.chain(filter(named.__contains__, own), named, own), ASYNC_GROUPS)
            issue.commit_on(board)
            groups.add(board)
    loads = {issue.counted.board for issue in issues if issue.counted and issue.counted.pending} - groups
    for issue, instruction in zip(issues, instructions, strict=True) if groups or loads else ():
        issue.wait |= board_set(instruction.ctl.wait & groups)
        if issue.writes and instruction.ctl.write in loads:
            issue.write_board = instruction.ctl.write


def _issue_of(instruction: Instruction) -> Issue:
    variant, guard, reads = instruction.variant, instruction.guard, instruction.reads()
    if guard is not None and guard.is_constant:  # `@!PT` never runs
        return Issue.of(variant, 0, 0, 0)
    lanes = (-1 if guard.sign else 1) << guard.file.first_id + guard.index if guard else 0
    issue = Issue.of(variant, _set_of(instruction.writes()), _set_of(reads), lanes)
    if variant.unit is Unit.WIDE and type(addend := instruction["c"]) is Reg and addend.file is R:
        issue.addend = _set_of([each for each in (addend.index, addend.index + 1) if reads.count(each) == 1])
    elif variant.op.effect is Effect.WAIT and guard is None:
        match instruction.operands:
            case (Scoreboard() as board, int(pending), Boards(drained)):
                issue.counted = Counted(board, pending, drained)
    elif variant.op is NOP and len(instruction.ctl.wait) == len(Scoreboard):  # how ptxas ends a fence
        issue.drains, issue.wait = True, board_set(instruction.ctl.wait)
    elif variant.op.effect is Effect.CALL and _distance(instruction) is None:
        issue.drains = True
    if any([type(each) is Const and (each.index or each.handle) for each in instruction.operands]):
        issue.indices = issue.reads & FILE_MASKS[UR]
    return issue


def _set_of(ids: Sequence[int]) -> int:
    return sum({1 << each for each in ids})


def _distance(instruction: Instruction) -> int | None:
    """That of a direct branch or call."""
    op = instruction.variant.op
    if op.effect is not Effect.BRANCH and op is not CALL_REL:
        return None
    target = instruction["target"]
    assert isinstance(target, Target)
    return target.distance


def _is_conditional(instruction: Instruction) -> bool:
    """Whether the next instruction may issue straight after this jump."""
    if instruction.guard or instruction.variant.op not in (BRA, EXIT, CALL_REL):
        return True
    return instruction["q"] != PT
