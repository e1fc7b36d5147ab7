"""Which accesses of a kernel are meant to meet those of other threads."""

import functools
from collections.abc import Iterator, Sequence

from warpsmith.emu.program import Program
from warpsmith.isa.chips import WORD_BYTES
from warpsmith.isa.families.atomics import ATOMS_ARRIVE
from warpsmith.isa.families.mbarriers import ARRIVES
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.op import Effect
from warpsmith.isa.operands import Mem, Reg, Target


@functools.lru_cache(maxsize=256)
def flag_accesses(program: Program) -> frozenset[int]:
    """The addresses of strong loads and stores, of atomics whose result is kept, and of polls.

    A volatile load from shared memory looks like any other. So a poll is a load that some loop repeats in
    place, or one of the same operand, as when the compiler peels off the first turn.
    """
    code = {pc: each for pc, each in enumerate(program.instructions) if each}
    polled = {poll for loop in _loops(program.instructions) for poll in _polls(loop)}
    return frozenset(pc for pc, each in code.items() if _is_strong(each) or _load_of(each) in polled)


def _is_strong(instruction: Instruction) -> bool:
    op, mods = instruction.variant.op, instruction.variant.mods
    if op in (ATOMS_ARRIVE, ARRIVES) or mods.get("operation") == "ARRIVE":  # at one of Ampere's mbarriers
        return True
    if op.stores and ("operation" in mods or op.loads is op.stores):
        return bool(instruction.writes())
    return "STRONG" in str(mods.get("order"))


def _load_of(instruction: Instruction) -> tuple[object, Mem[Reg]] | None:
    op = instruction.variant.op
    address = next((each for each in instruction.operands if isinstance(each, Mem)), None)
    return (op, address) if address and op.loads and not op.stores and op.effect is not Effect.FENCE else None


def _loops(instructions: Sequence[Instruction | None]) -> Iterator[list[Instruction]]:
    for pc, branch in enumerate(instructions):
        for target in branch.operands if branch and branch.variant.op.effect is Effect.BRANCH else ():
            if isinstance(target, Target) and target.distance < 0:
                yield [each for each in instructions[max(0, pc + 1 + target.distance // WORD_BYTES) : pc + 1] if each]


def _polls(loop: Sequence[Instruction]) -> Iterator[tuple[object, Mem[Reg]]]:
    """The loop stores nothing, and a branch in it turns on a load whose address it does not change."""
    if any(each.variant.op.stores or "threads" in each.variant.position for each in loop):
        return
    changed = {register for each in loop for register in each.writes()}
    for at, load in enumerate(loop):
        if (poll := _load_of(load)) and changed.isdisjoint(load.reads()) and _steers(load, loop[at + 1 :]):
            yield poll


def _steers(load: Instruction, following: Sequence[Instruction]) -> bool:
    derived = set(load.writes())
    for each in following:
        guard = [each.guard.file.first_id + each.guard.index] if each.guard else []
        if not derived.isdisjoint(each.reads() + guard):
            if each.variant.op.effect in (Effect.BRANCH, Effect.EXIT):
                return True
            derived.update(each.writes())
    return False
