"""What the analyses need to know of one instruction, as integer bit sets."""

import functools
from dataclasses import dataclass

from warpsmith.isa.chips import Chip
from warpsmith.isa.codec import decode
from warpsmith.isa.control import SCOREBOARDS, Scoreboard
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.op import Effect
from warpsmith.isa.operands import B, Boards, File, Reg
from warpsmith.isa.timing import TIMINGS, Unit

BOARDS = len(SCOREBOARDS)
_DATA_REGISTERS = (1 << B.first_id) - 1  # the hardware interlocks convergence barriers itself


@dataclass(slots=True)
class Step:
    """A set of registers has the bit of each one's id."""

    instruction: Instruction
    unit: Unit
    late: bool
    cycles: int
    sources: int
    """The registers that its operands read."""
    reads: int
    """Those and the guard."""
    writes: int
    guard: int
    """The guard's register."""
    lanes: int
    """The guard's register with the guard's sign, so that opposites share no lane. 0 for any lane."""
    waits: int
    """Bit `BOARDS * n + board` says that it waits until that scoreboard is at most `n`."""
    signals: int
    """The scoreboards that it raises."""


@functools.lru_cache(maxsize=1 << 16)
def step_of(word: int, chip: Chip) -> Step | None:
    instruction = decode(word, chip)
    if instruction is None:
        return None
    ctl, unit, effect = instruction.ctl, instruction.variant.unit, instruction.variant.op.effect
    sources = _set_of(instruction.reads()) & _DATA_REGISTERS
    writes = _set_of(instruction.writes())
    guard = lanes = 0
    if instruction.guard is not None:
        if instruction.guard.is_constant:  # `@!PT`
            sources = writes = 0
        guard = group(instruction.guard, 1)
        if effect is not Effect.LANES:
            lanes = -guard if instruction.guard.sign else guard
    waits = _set_of(ctl.wait) | (_counted_waits(instruction) if effect is Effect.WAIT else 0)
    signals = board_bit(ctl.read) | board_bit(ctl.write)
    late = TIMINGS[chip].is_late(unit)
    return Step(
        instruction, unit, late, ctl.cycles, sources, sources | guard, writes, guard, lanes, waits, signals
    )


def _counted_waits(instruction: Instruction) -> int:
    board, pending, drained = instruction["scoreboard"], instruction["pending"], instruction["drained"]
    assert isinstance(board, Scoreboard) and isinstance(pending, int) and isinstance(drained, Boards)
    return 1 << BOARDS * pending + board | _set_of(drained.members)


def _set_of(numbers: list[int] | frozenset[Scoreboard]) -> int:
    bits = 0
    for number in numbers:
        bits |= 1 << number
    return bits


def members(bits: int) -> list[int]:
    found = []
    while bits:
        found.append((bits & -bits).bit_length() - 1)
        bits &= bits - 1
    return found


def board_bit(board: Scoreboard | None) -> int:
    return 0 if board is None else 1 << board


def group(first: Reg, width: int) -> int:
    return 0 if first.is_constant else (1 << width) - 1 << first.file.first_id + first.index


def whole(file: File) -> int:
    return group(file[0], file.count)
