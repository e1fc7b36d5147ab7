"""Predicates from the signs of registers, and to and from the bits of a register."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from warpsmith.isa.bits import bits_at
from warpsmith.isa.fields import ImmField
from warpsmith.isa.kinds import BITS
from warpsmith.isa.meaning import integer
from warpsmith.isa.modifiers import choice, word
from warpsmith.isa.op import Op, Spans
from warpsmith.isa.operands import UP, Name, P
from warpsmith.isa.slots import (
    PRED_RESULT,
    REGISTER_B,
    Form,
    Slot,
    byte_selectors,
    dst,
    named,
    number,
    pred_dst,
    pred_src,
    src,
)
from warpsmith.isa.timing import Unit

if TYPE_CHECKING:
    from warpsmith.isa.instruction import Instruction


def _sign_logic(count: int, a: Slot, c: Slot, example: str) -> Op:
    return Op(
        f"PLOP3.signs{count}",
        f"PLOP3 with the sign of a register for {count} of its sources",
        opcode=0x01C + count,
        unit=Unit.ALU,
        forms=REGISTER_B,
        slots=[PRED_RESULT, pred_dst("p2", 84), a, _sign("b"), c, number("table", 72, 8), number("table2", 16, 8)],
        mods=[word("LUT")],
        run=integer.sign_logic3,
        examples=[f"PLOP3.LUT P0, PT, {example}, 0x2, 0x0"],
    )


def _sign(name: str) -> Slot:
    return replace(src(name, BITS), selectors={"SIGN": 0})


def _masked(instruction: Instruction) -> Spans:
    """The predicates that the mask picks, or all if it is not an immediate."""
    file, mask = P if instruction["file"] == Name("PR") else UP, instruction["b"]
    return {"file": [(file[at], 1) for at in range(file.count) if not isinstance(mask, int) or mask >> at & 1]}


_MASK_FORMS = [*REGISTER_B, Form(4 << 9, {"b": ImmField(bits_at(32, 16))})]

PLOP3_SIGN = _sign_logic(1, pred_src("a"), pred_src("c", 68), "P1, R0.SIGN, P2")
PLOP3_TWO_SIGNS = _sign_logic(2, pred_src("a"), _sign("c"), "P1, R0.SIGN, R1.SIGN")
PLOP3_THREE_SIGNS = _sign_logic(3, _sign("a"), _sign("c"), "R0.SIGN, R1.SIGN, R2.SIGN")

# fmt: off
P2R = Op(
    "P2R", "d = a, with the bits of one byte that mask b picks replaced by predicates",
    opcode=0x003, unit=Unit.ALU, forms=_MASK_FORMS, spans=_masked,
    slots=[dst(BITS), named("file", "PR"), src("a", BITS), src("b", BITS)],
    mods=[choice("byte", 76, ["B0", "B1", "B2", "B3"], "B0")],
    run=integer.from_predicates,
    examples=["P2R R0, PR, RZ, 0x7f", "P2R.B1 R0, PR, R0, 0xf"],
)
R2P = Op(
    "R2P", "the predicates that mask b picks = the bits of one byte of a",
    opcode=0x004, unit=Unit.ALU, forms=_MASK_FORMS, spans=_masked,
    slots=[
        named("file", "PR", writes=True), replace(src("a", BITS), selectors=byte_selectors(76)),
        replace(src("b", BITS), default=0xFF, optional=True, modelled=lambda mask: isinstance(mask, int)),
    ],
    run=integer.to_predicates,
    examples=["R2P PR, R0, 0x7e", "R2P PR, R0.B1"],
)
