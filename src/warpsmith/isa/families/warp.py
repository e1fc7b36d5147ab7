"""Special registers, exchanges between lanes, and tensor-core products."""

from dataclasses import replace

from warpsmith.isa.chips import AMPERE, HOPPER
from warpsmith.isa.fields import ImmField, bits_at, special_field
from warpsmith.isa.kinds import BITS, INT64, SYMBOL, WORDS
from warpsmith.isa.meaning import tensor, warp
from warpsmith.isa.modifiers import choice, flag, word
from warpsmith.isa.op import Effect, Op
from warpsmith.isa.operands import RZ, UP, Special
from warpsmith.isa.slots import RB, RC, URD, Form, Slot, dst, late_src, pred_dst, pred_src, src
from warpsmith.isa.timing import Unit

_SPECIAL = Slot("source", SYMBOL, None)
_SPECIAL_FORMS = [
    Form(0, {"source": special_field(Special.CgaCtaId)}, AMPERE),
    Form(0, {"source": special_field()}, HOPPER),
]
_UNIFORM_RESULT = replace(dst(BITS), field=URD)
_LANE, _BOUNDS = ImmField(bits_at(53, 5)), ImmField(bits_at(40, 13))

# fmt: off
S2R = Op(
    "S2R", "d = a special register",
    opcode=0x919, unit=Unit.SPECIAL, forms=_SPECIAL_FORMS,
    slots=[dst(BITS), _SPECIAL],
    run=warp.read_special,
    examples=["S2R R0, SR_TID.X"],
)
S2UR = Op(
    "S2UR", "uniform d = a special register",
    opcode=0x9C3, unit=Unit.USPECIAL, forms=_SPECIAL_FORMS, guard_file=UP,
    slots=[_UNIFORM_RESULT, _SPECIAL],
    run=warp.read_uniform_special,
    examples=["S2UR UR4, SR_CTAID.X"],
)
CS2R = Op(
    "CS2R", "d = a clock, or 64 bits of zero",
    opcode=0x805, unit=Unit.CLOCK, forms=_SPECIAL_FORMS, effect=Effect.FENCE,
    slots=lambda narrow: [dst(BITS if narrow else INT64), _SPECIAL],
    mods=[flag("narrow", 80, "32", inverted=True)],
    run=warp.read_clock,
    examples=["CS2R R2, SRZ", "CS2R.32 R0, SR_CLOCKLO"],
)
R2UR = Op(
    "R2UR", "uniform d = a, which must be the same in every lane",
    opcode=7 << 81, unit=Unit.R2UR, forms=[Form(0x3C2, {}, AMPERE), Form(0x2CA, {}, HOPPER)], effect=Effect.LANES,
    slots=[_UNIFORM_RESULT, late_src("a", BITS)],
    run=warp.to_uniform,
    examples=["R2UR UR4, R0"],
)
SHFL = Op(
    "SHFL", "d = another lane's a; p says whether that lane was within bounds",
    opcode=0x189, unit=Unit.SHUFFLE, effect=Effect.LANES,
    forms=[
        Form(1 << 9, {}), Form(2 << 9, {"bounds": _BOUNDS}),
        Form(4 << 9, {"lane": _LANE}), Form(7 << 9, {"lane": _LANE, "bounds": _BOUNDS}),
    ],
    slots=[pred_dst("p"), dst(BITS), late_src("a", BITS), Slot("lane", BITS, RB), Slot("bounds", BITS, RC)],
    mods=[choice("mode", 58, ["IDX", "UP", "DOWN", "BFLY"])],
    run=warp.shuffle,
    examples=["SHFL.BFLY PT, R0, R1, 0x10, 0x1f", "SHFL.IDX P0, R0, R1, R2, R3"],
)
VOTE = Op(
    "VOTE", "d = a bit for each running lane's q; p = whether all, any or none but all of them hold",
    opcode=0x806, unit=Unit.VOTE, effect=Effect.LANES,
    slots=[replace(dst(BITS), default=RZ, optional=True), pred_dst("p"), pred_src("q")],
    mods=[choice("mode", 72, ["ALL", "ANY", "EQ"])],
    run=warp.vote,
    examples=["VOTE.ANY R0, PT, P0", "VOTE.ALL P0, !P1"],
)
REDUX = Op(
    "REDUX", "uniform d = a combined over the running lanes",
    opcode=0x3C4, unit=Unit.SPECIAL, effect=Effect.LANES,
    slots=[_UNIFORM_RESULT, late_src("a", BITS)],
    mods=[choice("operation", 78, ["AND", "OR", "XOR", "SUM", "MIN", "MAX"], "AND"), flag("signed", 73, "S32")],
    run=warp.reduce,
    examples=["REDUX.SUM UR4, R0", "REDUX.MAX.S32 UR4, R0"],
)
HMMA = Op(
    "HMMA", "d = a @ b + c across the warp: 16 x 8 float32 results of 16-bit products",
    opcode=0x03C | 1 << 9, unit=lambda shape: Unit.MMA if shape == 16816 else Unit.MMA_SHORT, effect=Effect.LANES,
    slots=lambda shape: [
        dst(WORDS, 4), src("a", WORDS, width=4 if shape == 16816 else 2),
        src("b", WORDS, width=2 if shape == 16816 else 1), late_src("c", WORDS, width=4),
    ],
    mods=[choice("shape", 75, [1688, 16816], 16816, shown=True), word("F32", 1 << 76), flag("bf16", 82)],
    run=tensor.multiply_accumulate,
    examples=["HMMA.16816.F32 R0, R4, R8, R0", "HMMA.16816.F32.BF16 R0, R4, R8, RZ"],
)
