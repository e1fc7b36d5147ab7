"""Conversions."""

from warpsmith.isa.chips import EVERY, HOPPER, SM80, SM89
from warpsmith.isa.kinds import BITS, F32, F64, INT
from warpsmith.isa.meaning import convert, half
from warpsmith.isa.modifiers import FTZ, ROUND, choice, word
from warpsmith.isa.op import Op
from warpsmith.isa.slots import WIDE_B, dst, late_src, src
from warpsmith.isa.timing import Unit

_FROM_32_TO_32 = 2 << 84 | 2 << 75  # log2 of the source's and the result's bytes
_SPELLS_TYPES = HOPPER | {SM89}
_KINDS = {"U32": BITS, "S32": INT}
_SOURCE = choice("source", 74, ["U32", "S32"], "S32")
_TO_WHOLE = choice("rnd", 78, ["ROUND", "FLOOR", "CEIL", "TRUNC"], "ROUND")

# fmt: off
I2F = Op(
    "I2F", "d = the float32 for integer b",
    opcode=0x106 | _FROM_32_TO_32, unit=Unit.XU, forms=WIDE_B,
    slots=lambda source: [dst(F32), late_src("b", _KINDS[source])],
    mods=[_SOURCE, ROUND],
    run=convert.integer_to_float,
    examples=["I2F R0, R1", "I2F.U32.RP R0, R1"],
)
I2F_F64 = Op(
    "I2F.F64", "d = the float64 for integer b",
    opcode=0x112 | 2 << 84 | 3 << 75, unit=Unit.XU, forms=WIDE_B,
    slots=lambda source: [dst(F64), late_src("b", _KINDS[source])],
    mods=[_SOURCE],
    run=convert.integer_to_float64,
    examples=["I2F.F64.U32 R0, R2"],
)
I2FP = Op(
    "I2FP", "I2F with a fixed latency",
    opcode=0x045 | _FROM_32_TO_32, unit=Unit.ALU, forms=WIDE_B, chips=EVERY - {SM80},
    slots=lambda source: [dst(F32), src("b", _KINDS[source])],
    mods=[
        word("F32"), choice("source", 74, ["U32", "S32"], "S32", shown=True),
        choice("rnd", 78, ["RN", None, None, "RZ"], "RN"),
    ],
    run=convert.integer_to_float,
    examples=["I2FP.F32.U32 R0, R1"],
)
F2I = Op(
    "F2I", "d = float32 b as an integer, clamped to its range; NaN gives 0",
    opcode=0x105 | _FROM_32_TO_32, unit=Unit.XU, forms=WIDE_B,
    slots=[dst(INT), late_src("b", F32, "-", abs=True)],
    mods=[FTZ, choice("to", 72, ["U32", "S32"], "S32"), _TO_WHOLE, word("NTZ", 1 << 77)],
    run=convert.float_to_integer,
    examples=["F2I.TRUNC.NTZ R0, R1", "F2I.FTZ.U32.TRUNC.NTZ R0, R1"],
)
FRND = Op(
    "FRND", "d = b rounded to a whole number",
    opcode=0x107 | _FROM_32_TO_32, unit=Unit.XU, forms=WIDE_B,
    slots=[dst(F32), late_src("b", F32, "-", abs=True)],
    mods=[FTZ, _TO_WHOLE],
    run=convert.round_to_whole,
    examples=["FRND.FLOOR R0, R1"],
)
F2F = Op(
    "F2F", "d = b, from float32 to float64 or back",
    opcode=0x110, unit=Unit.XU, forms=WIDE_B,
    slots=lambda types: [
        dst(F32 if types == "F32.F64" else F64), late_src("b", F64 if types == "F32.F64" else F32, "-", abs=True)
    ],
    mods=[choice("types", 75, {"F32.F64": 2 | 3 << 9, "F64.F32": 3 | 2 << 9}), ROUND],
    run=convert.change_width,
    examples=["F2F.F32.F64 R0, R2", "F2F.F64.F32 R0, R2"],
)
F2FP = Op(
    "F2FP", "d = a and b rounded to 16-bit floats, a in the high half",
    opcode=0x03E | 0xFF << 64, unit=Unit.ALU, forms=WIDE_B,
    slots=[dst(BITS), src("a", F32), src("b", F32)],
    mods=[
        choice("to", 76, ["F16", "BF16"], "F16", chips=EVERY - _SPELLS_TYPES),
        choice("to", 76, ["F16", "BF16"], "F16", shown=True, chips=_SPELLS_TYPES),
        word("F32", chips=_SPELLS_TYPES), word("PACK_AB"),
    ],
    run=half.pack,
    examples=["F2FP.PACK_AB R0, R1, R2", "F2FP.BF16.PACK_AB R0, R1, R2"],
)
