"""What the analyses need to know of one instruction, as integer bit sets."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from warpsmith.isa.chips import Chip
from warpsmith.isa.codec import decode
from warpsmith.isa.control import SCOREBOARDS, Ctl, Scoreboard
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.op import Effect, Variant
from warpsmith.isa.operands import UP, UR, Boards, P, R, Reg
from warpsmith.isa.timing import TIMINGS, Timing, Unit

BOARDS = len(SCOREBOARDS)
DATA_FILES = {file: (1 << file.count) - 1 << file.first_id for file in (R, UR, P, UP)}
"""Every register of each file, but for convergence barriers, which the hardware interlocks itself."""
_DATA = sum(DATA_FILES.values())


class Pipe(NamedTuple):
    """How a variant is timed on a chip."""

    unit: Unit
    late: bool
    late_files: int
    """The registers that it would read after its issue, were they its sources."""
    source_queue: Unit | None
    result_queue: Unit | None


@dataclass(slots=True)
class Step:
    """A set of registers has the bit of each one's id."""

    instruction: Instruction
    pipe: Pipe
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
    variant, ctl = instruction.variant, instruction.ctl
    sources, writes = _set_of(instruction.reads()) & _DATA, _set_of(instruction.writes())
    guard = lanes = 0
    if instruction.guard is not None:
        if instruction.guard.is_constant:  # `@!PT`
            sources = writes = 0
        guard = group(instruction.guard, 1)
        if variant.op.effect is not Effect.LANES:
            lanes = -guard if instruction.guard.sign else guard
    waits = _set_of(ctl.wait) if ctl.wait else 0
    if variant.op.effect is Effect.WAIT and instruction.guard is None:
        waits |= _counted_waits(instruction)
    pipe = _pipe(variant, TIMINGS[chip])
    return Step(
        instruction, pipe, ctl.cycles, sources, sources | guard, writes, guard, lanes, waits, _raised(ctl)
    )


@functools.cache
def _pipe(variant: Variant, timing: Timing) -> Pipe:
    unit, op = variant.unit, variant.op
    late_files = sum(registers for file, registers in DATA_FILES.items() if timing.reads_late(file, unit))
    source_queue = timing.source_queue(unit, loads=op.loads is not None or op.effect is Effect.COMMIT)
    return Pipe(unit, timing.is_late(unit), late_files, source_queue, timing.result_queue(unit))


def _raised(ctl: Ctl) -> int:
    return board_bit(ctl.read) | board_bit(ctl.write)


def _counted_waits(instruction: Instruction) -> int:
    board, pending, drained = instruction["scoreboard"], instruction["pending"], instruction["drained"]
    assert isinstance(board, Scoreboard) and isinstance(pending, int) and isinstance(drained, Boards)
    return 1 << BOARDS * pending + board | _set_of(drained.members)


def _set_of(numbers: Iterable[int]) -> int:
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
