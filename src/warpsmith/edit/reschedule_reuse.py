"""Drops the `.reuse` flags that an edit has made unsafe."""

from collections.abc import Container, Sequence
from dataclasses import replace

from warpsmith.isa.instruction import Instruction
from warpsmith.isa.op import Effect
from warpsmith.isa.operands import R, Reg

_LONGEST_SEARCH = 64
_BRANCHES = (Effect.BRANCH, Effect.JUMP, Effect.CALL, Effect.RETURN)


def _flagged(instruction: Instruction) -> dict[int, Reg]:
    """The flagged operands, by their place."""
    return {at: each for at, each in enumerate(instruction.operands) if type(each) is Reg and each.reuse}


def without_reuse(instruction: Instruction, kept: Container[int] = ()) -> Instruction:
    dropped = {at: replace(each, reuse=False) for at, each in _flagged(instruction).items() if at not in kept}
    if not dropped:
        return instruction
    return replace(instruction, operands=tuple(dropped.get(at, each) for at, each in enumerate(instruction.operands)))


def without_stale_reuse(instructions: Sequence[Instruction]) -> list[Instruction]:
    return [
        without_reuse(
            each, [place for place in flagged if _is_taken_unchanged(instructions, at, place, flagged[place])]
        )
        if (flagged := _flagged(each))
        else each
        for at, each in enumerate(instructions)
    ]


def _is_taken_unchanged(instructions: Sequence[Instruction], start: int, place: int, cached: Reg) -> bool:
    """Whether the next read of that port and bank comes before any branch, and any write to the register."""
    slot = instructions[start].variant.slots[place]
    registers = set(range(cached.index, cached.index + slot.width))
    banks = {each % 2 for each in registers}
    for at in range(start, min(start + _LONGEST_SEARCH, len(instructions))):
        instruction = instructions[at]
        for other, operand in zip(instruction.variant.slots, instruction.operands, strict=True) if at > start else ():
            if other.port == slot.port and type(operand) is Reg and operand.file is R and not operand.is_constant:
                banks -= {each % 2 for each in range(operand.index, operand.index + other.width)}
        if not banks:
            return True
        if instruction.variant.op.effect in _BRANCHES or not registers.isdisjoint(instruction.writes()):
            return False
    return False
