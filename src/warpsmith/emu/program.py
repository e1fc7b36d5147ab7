"""Machine code as a list of closures, one for each instruction, made once and kept."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from warpsmith.asm import format_instruction
from warpsmith.emu.operands import Reader, reader, writer
from warpsmith.isa import kinds
from warpsmith.isa.chips import RESERVED_REGISTERS, WORD_BYTES, Chip
from warpsmith.isa.codec import decode, words_of
from warpsmith.isa.control import Scoreboard
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.op import Effect, parameters_of
from warpsmith.isa.operands import UP, R, Reg
from warpsmith.isa.slots import Slot

if TYPE_CHECKING:
    from warpsmith.emu.wave import Wave

Step: TypeAlias = Callable[["Wave"], None]

_GUARD = Slot("guard", kinds.PRED, None)


class Program:
    """Addresses count instructions. Something illegal is a fault only for a thread that reaches it."""

    def __init__(self, code: bytes, chip: Chip, declared_registers: int) -> None:
        self.chip, self._declared_registers = chip, declared_registers
        self._words = words_of(code)
        self.instructions = [decode(word, chip) for word in self._words]
        decoded = {pc: each for pc, each in enumerate(self.instructions) if each is not None}
        self.register_count = max(map(_registers_needed, decoded.values()), default=0)
        self.sync_points = frozenset(
            pc for pc, each in decoded.items() if each.variant.op.effect in (Effect.EXIT, Effect.CONVERGE)
        )
        self._copy_boards = {
            each.ctl.write for each in decoded.values() if each.variant.op.effect is Effect.COMMIT
        }
        self.steps = [*map(self._step, self.instructions), _refuse("execution runs off the end of the code")]

    def text(self, pc: int) -> str:
        instruction = self.instructions[pc]
        if instruction is None:
            return f".raw {self._words[pc]:#034x}"
        return format_instruction(instruction, self.chip, pc * WORD_BYTES)

    def _step(self, instruction: Instruction | None) -> Step:
        if instruction is None:
            return _refuse(f"this word is no instruction that Warpsmith knows on {self.chip}")
        needed = _registers_needed(instruction)
        if needed and needed > self._declared_registers - RESERVED_REGISTERS:
            return _refuse(
                f"R{needed - 1} is beyond the {self._declared_registers} registers that the kernel declares, "
                f"of which the top {RESERVED_REGISTERS} are reserved"
            )
        step = _execute(instruction)
        if instruction.variant.op.guard_file is UP:
            step = _converged(step)
        if instruction.guard is not None:
            step = _guarded(step, reader(_GUARD, instruction.guard))
        for board in instruction.ctl.wait & self._copy_boards:
            step = _after_copies(step, board)
        return step


program_of = functools.lru_cache(maxsize=256)(Program)


def _registers_needed(instruction: Instruction) -> int:
    ids = instruction.reads() + instruction.writes()
    return max((each - R.first_id + 1 for each in ids if each - R.first_id < R.count), default=0)


def _refuse(message: str) -> Step:
    return lambda wave: wave.fault(wave.active, message)


def _execute(instruction: Instruction) -> Step:
    variant = instruction.variant
    meaning, named = variant.meaning, parameters_of(variant.op.run)
    pairs = list(zip(variant.slots, instruction.operands, strict=True))
    sources = [(s.name, reader(s, operand)) for s, operand in pairs if not s.writes and s.name in named]
    if "m" in named:
        sources.append(("m", lambda wave: wave))
    destinations = [(slot, operand) for slot, operand in pairs if slot.writes and isinstance(operand, Reg)]
    writers = [None if register.is_constant else writer(slot, register) for slot, register in destinations]
    # A meaning does its work as its results are drawn, so the first is drawn even if nobody wants it.
    while len(writers) > 1 and writers[-1] is None:
        writers.pop()

    def act(wave: Wave) -> None:
        meaning(**{name: read(wave) for name, read in sources})

    def compute_one(wave: Wave) -> None:
        result = next(meaning(**{name: read(wave) for name, read in sources}))
        if writers[0] is not None:
            writers[0](wave, result)

    def compute_several(wave: Wave) -> None:
        results = meaning(**{name: read(wave) for name, read in sources})
        # Sources are views of the registers, and a result may be one, so all are secured before any write.
        held = [(write, np.array(result)) for write, result in zip(writers, results, strict=False) if write]
        for write, result in held:
            write(wave, result)

    return compute_several if len(writers) > 1 else compute_one if writers else act


def _guarded(step: Step, guard: Reader) -> Step:
    def guarded(wave: Wave) -> None:
        present, holds = wave.mask, wave.spread(guard(wave))
        # A copy, because the instruction may write its own guard.
        mask = holds.copy() if present is None else holds & present
        count = np.count_nonzero(mask)
        if count:
            wave.mask = None if count == mask.size else mask
            step(wave)
            wave.mask = present

    return guarded


def _converged(step: Step) -> Step:
    def converged(wave: Wave) -> None:
        wave.require_convergence()
        step(wave)

    return converged


def _after_copies(step: Step, board: Scoreboard) -> Step:
    def after_copies(wave: Wave) -> None:
        wave.await_async(board, 0)
        step(wave)

    return after_copies
