"""Float32, float64 and packed 16-bit arithmetic."""

from dataclasses import replace

from warpsmith.isa.chips import HOPPER, SM80
from warpsmith.isa.fields import NameField, RegField, Signs, bits_at
from warpsmith.isa.kinds import BF16X2, F16X2, F32, F64, SYMBOL, Kind
from warpsmith.isa.meaning import fp32, fp64, half, integer, special
from warpsmith.isa.modifiers import COMBINE, FTZ, ROUND, SAT, choice, flag
from warpsmith.isa.op import Op
from warpsmith.isa.operands import PT, RZ, R
from warpsmith.isa.slots import (
    PRED_RESULT,
    RC,
    WIDE_B,
    WIDE_B_OR_C,
    WIDE_C,
    Form,
    Slot,
    dst,
    late_src,
    pred_dst,
    pred_src,
    src,
    three_source_forms,
)
from warpsmith.isa.timing import Unit


def _sources(kind: Kind, names: str, adder: bool = False) -> list[Slot]:
    """An adder reads its second operand through the third port."""
    halves = len(kind.floats) == 2
    return [src(name, kind, "-", abs=True, halves=halves, port=2 if adder and name == "b" else None) for name in names]


def _pairs(bf16: bool, names: str) -> list[Slot]:
    kind = BF16X2 if bf16 else F16X2
    return [dst(kind), *_sources(kind, names)]


def _comparison(kind: Kind, adder: bool = False) -> list[Slot]:
    return [PRED_RESULT, pred_dst("not_p", 84), *_sources(kind, "ab", adder), pred_src("q", default=PT)]


_ORDERED = ["LT", "EQ", "LE", "GT", "NE", "GE"]
_COMPARISONS = [*_ORDERED, "NUM", "NAN", *(f"{name}U" for name in _ORDERED)]
_NAN = flag("nan", 81)
_BF16 = flag("bf16", 85, "BF16_V2")
_HALF_FORMS = three_source_forms(RegField(R, 64, Signs(sign=84, abs=83, halves=81)))
_MINUS_ZERO = Slot("a", SYMBOL, NameField(bits_at(24, 8, 72, 1), {-RZ: 0x1FF}, "R"), default=-RZ)

# fmt: off
FADD = Op(
    "FADD", "d = a + b",
    opcode=0x021, unit=Unit.FMA, forms=WIDE_C, commutes="ab",
    slots=[dst(F32), *_sources(F32, "ab", adder=True)],
    mods=[FTZ, ROUND, SAT],
    run=fp32.add,
    examples=["FADD R0, R1, R2", "FADD R0, -R1, -RZ", "FADD.FTZ.RM R0, |R1|, 0.5"],
)
FMUL = Op(
    "FMUL", "d = a * b",
    opcode=0x020 | 4 << 84, unit=Unit.FMA, forms=WIDE_B, commutes="ab",
    slots=[dst(F32), *_sources(F32, "ab")],
    mods=[FTZ, ROUND, SAT],
    run=fp32.multiply,
    examples=["FMUL R0, R1, R2", "FMUL.RZ R0, R1, 0.15915493667125701904"],
)
FFMA = Op(
    "FFMA", "d = a * b + c, rounded once",
    opcode=0x023, unit=Unit.FMA, forms=WIDE_B_OR_C, commutes="ab",
    slots=[dst(F32), *_sources(F32, "abc")],
    mods=[FTZ, ROUND, SAT],
    run=fp32.fma,
    examples=["FFMA R0, R1, R2, R3", "FFMA.FTZ.RZ R0, -R1, 0.5, R3"],
)
FMNMX = Op(
    "FMNMX", "d = the lesser of a and b if the predicate holds, else the greater",
    opcode=0x009, unit=Unit.ALU, forms=WIDE_B, commutes="ab",
    slots=[dst(F32), *_sources(F32, "ab"), pred_src("minimum")],
    mods=[FTZ, _NAN],
    run=fp32.min_max,
    examples=["FMNMX R0, R1, R2, !PT", "FMNMX.NAN R0, R1, -INF, PT"],
)
FSEL = Op(
    "FSEL", "d = a if p else b",
    opcode=0x008, unit=Unit.ALU, forms=WIDE_B,
    slots=[dst(F32), *_sources(F32, "ab"), pred_src("p")],
    run=integer.select,
    examples=["FSEL R0, R1, 1, P0"],
)
FSETP = Op(
    "FSETP", "p = (a cmp b) combined with q; a comparison ending in U also holds for NaN",
    opcode=0x00B, unit=Unit.ALU, forms=WIDE_B,
    slots=_comparison(F32),
    mods=[choice("cmp", 76, ["F", *_COMPARISONS, "T"]), FTZ, COMBINE],
    run=fp32.compare,
    examples=["FSETP.GEU.AND P0, PT, |R0|, -126, PT"],
)
MUFU = Op(
    "MUFU", "d = an approximate function of b; SIN and COS take turns",
    opcode=0x108, unit=Unit.XU, forms=WIDE_B,
    slots=[dst(F32), late_src("b", F32, "-", abs=True)],
    mods=[choice("function", 74, ["COS", "SIN", "EX2", "LG2", "RCP", "RSQ", None, None, "SQRT", "TANH"])],
    run=special.evaluate,
    examples=["MUFU.EX2 R0, R1", "MUFU.RCP R0, -|R1|"],
)
DADD = Op(
    "DADD", "d = a + b in float64; negate b to subtract",
    opcode=0x029, unit=Unit.F64, forms=[Form(1 << 9, {"b": RC}), *WIDE_C[1:]], commutes="ab",
    slots=[dst(F64), *_sources(F64, "ab", adder=True)],
    mods=[ROUND],
    run=fp64.add,
    examples=["DADD R0, R2, R4", "DADD R0, R2, -R4", "DADD.RZ R0, R2, 1.5"],
)
DMUL = Op(
    "DMUL", "d = a * b in float64",
    opcode=0x028, unit=Unit.F64, forms=WIDE_B, commutes="ab",
    slots=[dst(F64), *_sources(F64, "ab")],
    mods=[ROUND],
    run=fp64.multiply,
    examples=["DMUL R0, R2, R4"],
)
DFMA = Op(
    "DFMA", "d = a * b + c in float64, rounded once",
    opcode=0x02B, unit=Unit.F64, forms=WIDE_B_OR_C, commutes="ab",
    slots=[dst(F64), *_sources(F64, "abc")],
    mods=[ROUND],
    run=fp64.fma,
    examples=["DFMA R0, R2, R4, R6"],
)
DSETP = Op(
    "DSETP", "FSETP in float64",
    opcode=0x02A, unit=Unit.F64, forms=WIDE_C,
    slots=_comparison(F64, adder=True),
    mods=[choice("cmp", 76, [None, *_COMPARISONS]), COMBINE],
    run=fp32.compare,
    examples=["DSETP.GT.AND P0, PT, R2, R4, PT"],
)
HADD2 = Op(
    "HADD2", "d = a + b on float16 pairs",
    opcode=0x030, unit=Unit.F16, forms=WIDE_C, commutes="ab",
    slots=[dst(F16X2), *_sources(F16X2, "ab", adder=True)],
    run=half.add,
    examples=["HADD2 R0, R1, R2.H0_H0"],
)
HADD2_F32 = Op(
    "HADD2.F32", "d = one float16 of b, widened to float32; a is always -RZ",
    opcode=0x030 | 1 << 78, unit=Unit.F16_OTHER, forms=[WIDE_C[0], *WIDE_C[2:]],
    slots=[dst(F32), _MINUS_ZERO, *_sources(F16X2, "b", adder=True)],
    run=half.to_float32,
    examples=["HADD2.F32 R0, -RZ, R1.H0_H0", "HADD2.F32 R0, -RZ, R1.H1_H1"],
)
HMUL2 = Op(
    "HMUL2", "d = a * b on float16 pairs",
    opcode=0x032, unit=Unit.F16, forms=WIDE_B, commutes="ab",
    slots=_pairs(False, "ab"),
    run=half.multiply,
    examples=["HMUL2 R0, R1, R2"],
)
HFMA2 = Op(
    "HFMA2", "d = a * b + c on pairs, rounded once",
    opcode=0x031, unit=Unit.F16, forms=_HALF_FORMS, commutes="ab",
    slots=lambda bf16: _pairs(bf16, "abc"),
    mods=[_BF16],
    run=half.fma,
    examples=["HFMA2 R0, R1, R2, R3", "HFMA2.BF16_V2 R0, R1, 1, 1, -RZ.H0_H0"],
)
HFMA2_MMA = Op(
    "HFMA2.MMA", "HFMA2 on the tensor pipe; ptxas loads constants with it",
    opcode=0x035, unit=Unit.F16_MMA, forms=_HALF_FORMS, chips=HOPPER | {SM80},
    slots=lambda bf16: [replace(slot, halves=False) for slot in _pairs(bf16, "abc")],
    mods=[replace(_BF16, chips=HOPPER)],
    run=half.fma,
    examples=["HFMA2.MMA R0, -RZ, RZ, 1.875, 0"],
)
HMNMX2 = Op(
    "HMNMX2", "FMNMX on pairs",
    opcode=0x040, unit=Unit.F16_OTHER, forms=WIDE_B, commutes="ab",
    slots=lambda bf16: [*_pairs(bf16, "ab"), pred_src("minimum")],
    mods=[_BF16, _NAN],
    run=half.min_max,
    examples=["HMNMX2.BF16_V2 R0, R1, R2, !PT"],
)
