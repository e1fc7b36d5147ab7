"""Instructions as text."""

from dataclasses import replace

from warpsmith.asm.numbers import format_immediate
from warpsmith.isa.chips import WORD_BYTES, Chip, chip_named
from warpsmith.isa.codec import decode, words_of
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.operands import UR, Mem, Operand, Target, shape_of
from warpsmith.isa.slots import Slot

IMPLIED_DESCRIPTOR = UR[4]
"""What a global access uses when its text names no descriptor, on chips where nvdisasm hides it."""


def disassemble(code: bytes, arch: str | Chip) -> str:
    """A line for each 16-byte word, which assembles back to it. An unknown word is `.raw 0x...`."""
    chip = chip_named(arch)
    lines = []
    for at, word in enumerate(words_of(code)):
        instruction = decode(word, chip)
        if instruction is None:
            lines.append(f".raw {word:#034x}\n")
        else:
            lines.append(f"{instruction.ctl} {format_instruction(instruction, chip, at * WORD_BYTES)} ;\n")
    return "".join(lines)


def format_instruction(instruction: Instruction, chip: Chip, offset: int) -> str:
    """Guard, mnemonic and operands. `offset` is where it sits, since branch targets print as offsets."""
    variant, operands = instruction.variant, instruction.operands
    op, mnemonic = variant.op, variant.on(chip).mnemonic
    if op.alias and (alias := op.alias(operands)):
        mnemonic = mnemonic.replace(op.name, f"{op.name}.{alias}", 1)
    texts: list[str] = []
    shown_optional = ""
    for slot, operand in zip(reversed(variant.slots), reversed(operands), strict=True):
        # A default stays when a like optional operand follows, which would otherwise be read in its place.
        if slot.optional and operand == slot.default and shape_of(operand) != shown_optional:
            continue
        shown_optional = shape_of(operand) if slot.optional else ""
        texts.append(_format_operand(operand, slot, chip, offset))
    guard = "" if instruction.guard is None else f"@{instruction.guard} "
    return f"{guard}{mnemonic} {', '.join(reversed(texts))}".rstrip()


def _format_operand(operand: Operand, slot: Slot, chip: Chip, offset: int) -> str:
    if type(operand) is int:
        return format_immediate(operand, slot.kind)
    if isinstance(operand, Target):
        return hex(offset + WORD_BYTES + operand.distance)
    if isinstance(operand, Mem) and not chip.prints_descriptor and operand.descriptor == IMPLIED_DESCRIPTOR:
        return str(replace(operand, descriptor=None))
    return str(operand)
