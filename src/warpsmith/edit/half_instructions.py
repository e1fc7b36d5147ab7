"""Which instructions belong to a 16-bit format, and the bfloat16 twin of each that has one."""

from dataclasses import replace
from enum import Enum, auto

from warpsmith.isa.families.convert import F2FP
from warpsmith.isa.families.floating import HADD2_F32, HFMA2, HFMA2_MMA
from warpsmith.isa.families.integer import PRMT
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.kinds import F16X2
from warpsmith.isa.op import Effect, Op
from warpsmith.isa.operands import RZ, R, Reg

_WIDEN_LOW, _WIDEN_HIGH = 0x5410, 0x7610
"""PRMT selectors that put a half of `c` above 16 bits of `a`, as ptxas widens a bfloat16."""


class Format(Enum):
    BINARY16 = auto()
    BFLOAT16 = auto()


def format_of(instruction: Instruction) -> Format | None:
    """`None` for an instruction to which halves are only bits."""
    op, mods = instruction.variant.op, instruction.variant.mods
    if loads_literal(instruction):
        return None
    if mods.get("bf16") or mods.get("to") == "BF16" or _widens_bfloat16(instruction):
        return Format.BFLOAT16
    if op is F2FP or _is_tensor_product(op) or any(slot.kind is F16X2 for slot in instruction.variant.slots):
        return Format.BINARY16
    return None


def twin_of(instruction: Instruction) -> Instruction | None:
    """The instruction itself unless it is binary16's, and `None` if it then has no twin."""
    variant = instruction.variant
    if format_of(instruction) is not Format.BINARY16:
        return instruction
    if variant.op is F2FP:
        return replace(instruction, variant=variant.but(to="BF16"))
    if _is_tensor_product(variant.op):
        return replace(instruction, variant=variant.but(bf16=True))
    pair = instruction["b"]
    if variant.op is HADD2_F32 and isinstance(pair, Reg) and pair.file is R and not (pair.sign or pair.abs):
        selector = _WIDEN_HIGH if pair.halves == "H1_H1" else _WIDEN_LOW
        # Both read the pair through the third port, so a reuse flag keeps its meaning.
        return replace(instruction, variant=PRMT(), operands=(instruction["d"], RZ, selector, replace(pair, halves="")))
    return None


def loads_literal(instruction: Instruction) -> bool:
    """ptxas writes any 32 bits to a register as `-0 * 0 + c`, to spare the integer pipes."""
    if instruction.variant.op not in (HFMA2, HFMA2_MMA):
        return False
    return (instruction["a"], instruction["b"]) == (-RZ, RZ) and isinstance(instruction["c"], int)


def _is_tensor_product(op: Op) -> bool:
    return op.effect is Effect.LANES and "bf16" in op.settings


def _widens_bfloat16(instruction: Instruction) -> bool:
    if instruction.variant.op is not PRMT or not isinstance(selector := instruction["b"], int):
        return False
    zeros = [instruction["a"] == RZ] * 4 + [instruction["c"] == RZ] * 4
    low = selector & 0xF, selector >> 4 & 0xF
    return selector >> 8 in (0x10, 0x32, 0x54, 0x76) and all(zeros[byte & 7] for byte in low)
