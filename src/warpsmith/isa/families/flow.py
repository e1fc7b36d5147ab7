"""Branches, reconvergence and barriers."""

from warpsmith.isa.chips import AMPERE, HOPPER
from warpsmith.isa.fields import RegField, TargetField, bits_at
from warpsmith.isa.kinds import BITS, SYMBOL
from warpsmith.isa.meaning import flow
from warpsmith.isa.modifiers import choice
from warpsmith.isa.op import Effect, Op
from warpsmith.isa.operands import PT, B, R
from warpsmith.isa.slots import IMM, RB, Form, Slot, number, pred_src
from warpsmith.isa.timing import Unit

_ALWAYS = 7 << 87
_CONDITION = pred_src("q", default=PT, optional=True)
_BARRIER = RegField(B, 16)

# fmt: off
NOP = Op(
    "NOP", "nothing; its control word still counts",
    opcode=0x918, unit=Unit.BRANCH, effect=Effect.FENCE,
    slots=[],
    run=flow.nothing,
    examples=["NOP"],
)
BRA = Op(
    "BRA", "jumps to the target",
    opcode=0x947, unit=Unit.BRANCH, effect=Effect.BRANCH, min_stall=5,
    forms=[
        Form(0, {"target": TargetField(bits_at(34, 48))}, AMPERE),
        Form(0, {"target": TargetField(bits_at(16, 8, 34, 48))}, HOPPER),
    ],
    slots=[_CONDITION, Slot("target", SYMBOL, None)],
    run=flow.branch,
    examples=["BRA 0x0", "@!P0 BRA P1, 0x1000"],
)
EXIT = Op(
    "EXIT", "ends the thread",
    opcode=0x94D, unit=Unit.BRANCH, effect=Effect.EXIT, min_stall=5,
    slots=[_CONDITION],
    run=flow.exit_thread,
    examples=["EXIT", "@P0 EXIT"],
)
BSSY = Op(
    "BSSY", "records the running lanes in a barrier; the target is the instruction after its BSYNC",
    opcode=0x945 | _ALWAYS, unit=Unit.BRANCH, effect=Effect.CONVERGE,
    slots=[Slot("barrier", SYMBOL, _BARRIER), Slot("target", SYMBOL, TargetField(bits_at(34, 30)))],
    run=flow.mark_convergence,
    examples=["BSSY B0, 0x100"],
)
BSYNC = Op(
    "BSYNC", "waits for the lanes that BSSY recorded",
    opcode=0x941 | _ALWAYS, unit=Unit.BRANCH, effect=Effect.CONVERGE, min_stall=5,
    slots=[Slot("barrier", SYMBOL, _BARRIER)],
    run=flow.reconverge,
    examples=["BSYNC B0"],
)
WARPSYNC = Op(
    "WARPSYNC", "waits for the lanes of a mask",
    opcode=0x148 | _ALWAYS, unit=Unit.BRANCH, effect=Effect.CONVERGE, min_stall=5,
    forms=[
        Form(1 << 9, {"members": RB}, AMPERE), Form(4 << 9, {"members": IMM}, AMPERE),
        Form(1 << 9, {"members": RegField(R, 24)}, HOPPER),
    ],
    slots=[Slot("members", BITS, None)],
    run=flow.sync_lanes,
    examples=["WARPSYNC R0"],
)
WARPSYNC_ALL = Op(
    "WARPSYNC.ALL", "waits for the whole warp",
    opcode=0x948 | _ALWAYS, unit=Unit.BRANCH, effect=Effect.CONVERGE, min_stall=5, chips=HOPPER,
    slots=[],
    run=flow.sync_lanes,
    examples=["WARPSYNC.ALL"],
)
BAR = Op(
    "BAR", "arrives at a block's barrier and, unless .ARV, waits for `threads` threads or the whole block",
    opcode=0xB1D, unit=Unit.BRANCH, effect=Effect.FENCE, min_stall=6,
    slots=lambda mode: [number("number", 54, 4), number("threads", 42, 12, default=0, optional=mode != "ARV")],
    mods=[choice("mode", 77, {"SYNC.DEFER_BLOCKING": 8, "SYNC": 0, "ARV": 1}, "SYNC.DEFER_BLOCKING", shown=True)],
    run=flow.block_barrier,
    examples=["BAR.SYNC.DEFER_BLOCKING 0x0", "BAR.SYNC 0x2, 0x80", "BAR.ARV 0x1, 0x40"],
)
