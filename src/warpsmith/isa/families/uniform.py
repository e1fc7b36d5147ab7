"""The uniform datapath: one value for the whole warp. Most entries are twins of vector ones."""

from collections.abc import Sequence
from dataclasses import replace

from warpsmith.isa.families import integer
from warpsmith.isa.fields import Field, RegField
from warpsmith.isa.kinds import BITS
from warpsmith.isa.op import Op
from warpsmith.isa.operands import UP, UR, Operand, P, R, Reg
from warpsmith.isa.slots import IMM, UNIFORM_BIT, URB, URD, WIDE_B, Form, Slot
from warpsmith.isa.timing import Unit

UNIFORM_FILES = {R: UR, P: UP}


def _field(field: Field) -> Field:
    return replace(field, file=UNIFORM_FILES[field.file]) if isinstance(field, RegField) else field


def _default(operand: Operand | None) -> Operand | None:
    if not isinstance(operand, Reg):
        return operand
    file = UNIFORM_FILES[operand.file]
    return replace(operand, file=file, index=file.count)


def _slots(slots: Sequence[Slot]) -> list[Slot]:
    return [replace(slot, field=slot.field and _field(slot.field), default=_default(slot.default)) for slot in slots]


def _twin(op: Op, example: str) -> Op:
    """The same operands, modifiers and meaning, in uniform registers and immediates."""
    forms = [
        Form(form.bits | UNIFORM_BIT, {name: _field(field) for name, field in form.fields.items()})
        for form in op.forms
        if all(field.shape in ("R", "immediate") for field in form.fields.values())
    ]
    return replace(
        op,
        name=f"U{op.name}",
        summary=f"{op.name} on uniform registers",
        opcode=op.opcode | 0x80,
        unit=Unit.UALU,
        forms=forms,
        slots=lambda **mods: _slots(op.declared_slots(mods)),
        guard_file=UP,
        alias=None,
        examples=[example],
    )


UIADD3 = _twin(integer.IADD3, "UIADD3 UR4, UP0, UR5, 0x10, URZ")
UIMAD = _twin(integer.IMAD, "UIMAD UR4, UR5, UR6, URZ")
UIMAD_WIDE = _twin(integer.IMAD_WIDE, "UIMAD.WIDE.U32 UR4, UR6, 0x4, UR8")
ULEA = _twin(integer.LEA, "ULEA UR4, UR5, UR4, 0x18")
ULOP3 = _twin(integer.LOP3, "ULOP3.LUT UR4, UR5, 0x1f, URZ, 0xc0, !UPT")
USHF = _twin(integer.SHF, "USHF.R.U32.HI UR4, URZ, 0x5, UR5")
UPRMT = _twin(replace(integer.PRMT, forms=WIDE_B), "UPRMT UR4, UR5, 0x654, UR6")
USEL = _twin(integer.SEL, "USEL UR4, UR5, 0x1, UP0")
UISETP = _twin(integer.ISETP, "UISETP.GE.U32.AND UP0, UPT, UR4, UR5, UPT")

# fmt: off
UMOV = Op(
    "UMOV", "MOV on uniform registers",
    opcode=0x082, unit=Unit.UMOVE, guard_file=UP,
    forms=[Form(4 << 9, {"b": IMM}), Form(6 << 9 | UNIFORM_BIT, {"b": URB})],
    slots=[Slot("d", BITS, URD, writes=True), Slot("b", BITS, None)],
    run=integer.MOV.run,
    examples=["UMOV UR4, 0x400", "UMOV UR4, UR5"],
)
