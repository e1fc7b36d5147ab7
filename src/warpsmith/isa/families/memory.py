"""Loads, stores, atomics and asynchronous copies."""

from dataclasses import replace

from warpsmith.isa.chips import AMPERE, HOPPER
from warpsmith.isa.fields import SCOREBOARD, SCOREBOARD_SET, ConstField, Field, MemField, bits_at
from warpsmith.isa.kinds import BITS, GLOBAL_ADDRESS, SHARED_ADDRESS, SYMBOL, WORDS
from warpsmith.isa.meaning import flow, memory
from warpsmith.isa.meaning.memory import SIZE_BYTES
from warpsmith.isa.modifiers import Setting, choice, flag, word
from warpsmith.isa.op import Effect, Op, Space
from warpsmith.isa.operands import PT, UP, Boards
from warpsmith.isa.slots import RB, UNIFORM_BIT, URD, Form, Slot, dst, number, pred_dst, pred_src
from warpsmith.isa.timing import Unit


def _width(size: Setting) -> int:
    return max(1, SIZE_BYTES[size] // 4)


def _data(size: Setting) -> Slot:
    return Slot("data", WORDS, RB, width=_width(size))


def _constant(size: Setting, index: int | None) -> Slot:
    field = ConstField(bits_at(38, 16), unit_bytes=1, index=index)
    return Slot("source", WORDS, field, width=_width(size), narrow_bytes=SIZE_BYTES[size])


def _at(bits: int, field: Field) -> Form:
    return Form(bits, {"address": field})


def _global_forms(plain: int, uniform: int, uniform_at: int) -> list[Form]:
    """Through a descriptor, as ptxas does it; from a register pair alone; and from a uniform base."""
    return [
        _at(uniform | UNIFORM_BIT | 1 << 90 | 1 << 76, MemField({"64": 0}, descriptor=uniform_at)),
        _at(plain, MemField({"": 0, "64": 0})),
        _at(uniform | UNIFORM_BIT, MemField({"U32": 0, "64": 1 << 90}, uniform=uniform_at)),
    ]


def _shared_forms(plain: int, uniform: int, uniform_at: int, scales: dict[str, int]) -> list[Form]:
    return [_at(plain, MemField(scales)), _at(uniform | UNIFORM_BIT, MemField(scales, uniform=uniform_at))]


_GLOBAL = Slot("address", GLOBAL_ADDRESS, None, width=2)
_SHARED = Slot("address", SHARED_ADDRESS, None)
_WORD = Slot("data", BITS, RB)
_SCALES = {"": 0, "X4": 1 << 78, "X8": 2 << 78, "X16": 3 << 78}
_DESCRIBED = MemField({"64": 0}, descriptor=64)

_WIDE_ADDRESS = word("E", 1 << 72)
_SIZE = choice("size", 73, list(SIZE_BYTES), 32)
_CONSTANT_SIZE = choice("size", 73, list(SIZE_BYTES)[:-1], 32)
_EVICT = choice("evict", 84, ["EF", "EN", "EL", "LU", "EU", "NA"], "EN")
_STRONG: dict[Setting, int] = {"STRONG.SM": 5, "STRONG.GPU": 7, "STRONG.SYS": 10}
_ATOMIC_ORDER = choice("order", 77, _STRONG, "STRONG.GPU", shown=True)
_OPERATIONS: list[Setting | None] = ["ADD", "MIN", "MAX", None, None, "AND", "OR", "XOR"]
_OPERATION = choice("operation", 87, _OPERATIONS, "ADD", shown=True)
_INTEGER = choice("type", 73, ["U32", "S32"], "U32")
_REDUCTION_FORM = _at(UNIFORM_BIT | 1 << 90 | 1 << 84 | 1 << 71, _DESCRIBED)

# fmt: off
LDG = Op(
    "LDG", "d = global memory",
    opcode=7 << 81, unit=Unit.GLOBAL, forms=_global_forms(0x381, 0x981, 32), loads=Space.GLOBAL,
    slots=lambda size: [dst(WORDS, _width(size)), _GLOBAL],
    mods=[
        _WIDE_ADDRESS, _EVICT, choice("prefetch", 68, ["NONE", "LTC64B", "LTC128B", "LTC256B"], "NONE"), _SIZE,
        choice("order", 77, {"WEAK": 0, "CONSTANT": 4, **_STRONG}, "WEAK"),
    ],
    run=memory.load(Space.GLOBAL),
    examples=["LDG.E R0, desc[UR6][R2.64+0x10]", "LDG.E.128.CONSTANT R4, [R2]", "LDG.E.U16 R0, [R1.U32+UR4]"],
)
STG = Op(
    "STG", "global memory = data",
    opcode=0, unit=Unit.GLOBAL, forms=_global_forms(0x386, 0x986, 64), stores=Space.GLOBAL,
    slots=lambda size: [_GLOBAL, _data(size)],
    mods=[_WIDE_ADDRESS, _EVICT, _SIZE, choice("order", 77, {"WEAK": 0, **_STRONG}, "WEAK")],
    run=memory.store(Space.GLOBAL),
    examples=["STG.E desc[UR6][R2.64], R0", "STG.E.64 [R2+-0x8], R4", "STG.E.EF.128 desc[UR6][R2.64], R4"],
)
LDS = Op(
    "LDS", "d = shared memory",
    opcode=0x984, unit=Unit.SHARED, forms=_shared_forms(0, 0, 32, _SCALES), loads=Space.SHARED,
    slots=lambda size: [dst(WORDS, _width(size)), _SHARED],
    mods=[_SIZE],
    run=memory.load(Space.SHARED),
    examples=["LDS R0, [R1.X4+0x400]", "LDS.128 R4, [UR4]"],
)
STS = Op(
    "STS", "shared memory = data",
    opcode=0, unit=Unit.SHARED, forms=_shared_forms(0x388, 0x988, 64, _SCALES), stores=Space.SHARED,
    slots=lambda size: [_SHARED, _data(size)],
    mods=[_SIZE],
    run=memory.store(Space.SHARED),
    examples=["STS [R1+0x400], R0", "STS.64 [R1+UR4], R2"],
)
LDSM = Op(
    "LDSM", "d = 8 x 8 matrices of halves from shared memory, laid out for HMMA; MT88 transposes them",
    opcode=0x83B, unit=Unit.SHARED, forms=_shared_forms(0, 0, 32, {"": 0}),
    loads=Space.SHARED, effect=Effect.LANES,
    slots=lambda count: [dst(WORDS, count), _SHARED],
    mods=[word("16"), choice("layout", 78, ["M88", "MT88"], "M88", shown=True), choice("count", 72, [1, 2, 4], 1)],
    run=memory.load_matrices,
    examples=["LDSM.16.M88.4 R4, [R0]", "LDSM.16.MT88.2 R4, [R0+0x200]"],
)
LDC = Op(
    "LDC", "d = a constant, which a register may index",
    opcode=0xB82, unit=Unit.CONSTANT,
    slots=lambda size: [dst(WORDS, _width(size)), _constant(size, index=24)],
    mods=[_CONSTANT_SIZE],
    run=memory.load_constant,
    examples=["LDC R1, c[0x0][0x28]", "LDC.64 R2, c[0x0][R0+0x210]"],
)
ULDC = Op(
    "ULDC", "uniform d = a constant",
    opcode=0xAB9, unit=Unit.UMOVE, guard_file=UP,
    slots=lambda size: [replace(dst(WORDS, _width(size)), field=URD), _constant(size, index=None)],
    mods=[_CONSTANT_SIZE],
    run=memory.load_constant,
    examples=["ULDC.64 UR4, c[0x0][0x208]"],
)
RED = Op(
    "RED", "global memory = global memory combined with data, atomically",
    opcode=0x98E, unit=Unit.GLOBAL, forms=[_REDUCTION_FORM], chips=AMPERE, stores=Space.GLOBAL,
    slots=[_GLOBAL, _WORD],
    mods=[_WIDE_ADDRESS, _OPERATION, choice("type", 73, ["U32", "S32", None, "F32.FTZ.RN"], "U32"), _ATOMIC_ORDER],
    run=memory.reduce_global,
    examples=["RED.E.ADD.F32.FTZ.RN.STRONG.GPU [R2.64], R0", "RED.E.MAX.S32.STRONG.GPU [R2.64+0x4], R0"],
)
REDG = Op(
    "REDG", "Hopper's RED for integers",
    opcode=0x98E, unit=Unit.GLOBAL, forms=[_REDUCTION_FORM], chips=HOPPER, stores=Space.GLOBAL,
    slots=[_GLOBAL, _WORD],
    mods=[_WIDE_ADDRESS, _OPERATION, _INTEGER, _ATOMIC_ORDER],
    run=memory.reduce_global,
    examples=["REDG.E.ADD.STRONG.GPU desc[UR4][R2.64], R0"],
)
REDG_F32 = Op(
    "REDG.E.ADD.F32", "Hopper's RED for a float32 sum",
    opcode=0x9A6 | 0x13 << 72, unit=Unit.GLOBAL, forms=[_REDUCTION_FORM], chips=HOPPER, stores=Space.GLOBAL,
    slots=[_GLOBAL, _WORD],
    mods=[word("FTZ.RN"), _ATOMIC_ORDER],
    run=memory.reduce_global,
    examples=["REDG.E.ADD.F32.FTZ.RN.STRONG.GPU desc[UR4][R2.64], R0"],
)
ATOMG = Op(
    "ATOMG", "RED that returns the old value in d",
    opcode=0x9A8, unit=Unit.GLOBAL, forms=[_at(UNIFORM_BIT | 1 << 84 | 3 << 70, _DESCRIBED)],
    loads=Space.GLOBAL, stores=Space.GLOBAL,
    slots=[pred_dst("p"), dst(BITS), _GLOBAL, _WORD],
    mods=[_WIDE_ADDRESS, choice("operation", 87, [*_OPERATIONS, "EXCH"], "ADD", shown=True), _INTEGER, _ATOMIC_ORDER],
    run=memory.atomic_global,
    examples=["ATOMG.E.ADD.STRONG.GPU PT, R0, desc[UR6][R2.64], R1"],
)
LDGSTS = Op(
    "LDGSTS", "starts a copy from global to shared memory, of zeros where the predicate is false",
    opcode=0xFAE | UNIFORM_BIT | 1 << 84 | 1 << 76 | 1 << 70, unit=Unit.GLOBAL,
    loads=Space.GLOBAL, stores=Space.SHARED,
    slots=[
        Slot("to", SHARED_ADDRESS, MemField({"": 0}, base=16, offset=bits_at(44, 20))),
        replace(_GLOBAL, field=replace(_DESCRIBED, offset=bits_at(32, 12))),
        pred_src("valid", default=PT, optional=True),
    ],
    mods=[
        word("E"), flag("bypass", 81, inverted=True), choice("prefetch", 71, ["NONE", "LTC64B", "LTC128B"], "NONE"),
        choice("size", 73, {32: 4, 64: 5, 128: 6}, 32),
    ],
    allows=lambda bypass, size: size == 128 or not bypass,  # an illegal instruction on an H100
    run=memory.copy_async,
    examples=["LDGSTS.E.BYPASS.128 [R0+0x400], desc[UR6][R2.64+0x10]", "LDGSTS.E [R0], desc[UR6][R2.64], P0"],
)
LDGDEPBAR = Op(
    "LDGDEPBAR", "closes a group of LDGSTS copies, and counts it on its write scoreboard",
    opcode=0x9AF, unit=Unit.GLOBAL, effect=Effect.COMMIT,
    slots=[],
    run=memory.commit_async,
    examples=["LDGDEPBAR"],
)
DEPBAR = Op(
    "DEPBAR", "waits until a scoreboard has at most `pending` left, and others have none",
    opcode=0x91A, unit=Unit.BRANCH, effect=Effect.WAIT, min_stall=4,
    slots=[
        Slot("scoreboard", SYMBOL, SCOREBOARD), number("pending", 38, 6),
        Slot("drained", SYMBOL, SCOREBOARD_SET, default=Boards(), optional=True),
    ],
    mods=[word("LE", 1 << 47)],
    run=memory.await_async,
    examples=["DEPBAR.LE SB0, 0x1", "DEPBAR.LE SB0, 0x0, {2,1}"],
)
MEMBAR = Op(
    "MEMBAR", "orders this thread's accesses, as seen within a scope",
    opcode=0x992, unit=Unit.GLOBAL, effect=Effect.FENCE, min_stall=6,
    slots=[],
    mods=[choice("order", 79, ["SC", "ALL"]), choice("scope", 76, ["CTA", "SM", "GPU", "SYS"])],
    run=flow.nothing,
    examples=["MEMBAR.SC.GPU", "MEMBAR.ALL.CTA"],
)
