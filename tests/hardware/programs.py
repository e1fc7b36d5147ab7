"""Probes for the entries that steer and synchronise, which mean nothing one at a time."""

import functools
import re
from dataclasses import replace

from hardware.kernel import Writer

# Each leaves its answer in R20.
_PROGRAMS = {
    "predicates as bits": """
        LDG.E.64 R8, desc[UR4][R2.64+0x30]
        R2P PR, R8, 0x7f
        R2P PR, R9.B2, 0x2d
        P2R R20, PR, R9, 0x7b
        P2R.B3 R20, PR, R20, 0x3e
    """,
    "uniform predicates as bits": """
        LDG.E R8, desc[UR4][R2.64+0x30]
        REDUX.SUM UR8, R8
        UR2UP UPR, UR8, 0x7f
        UR2UP UPR, UR8.B1, 0x16
        UP2UR UR9, UPR, UR8, 0x5f
        MOV R20, UR9
    """,
    "a load that some lanes skip": """
        LOP3.LUT P1, RZ, R1, 0x5, RZ, 0xc0, !PT
        MOV R20, 0x7
        LDG.E R20, desc[UR4][R2.64], P1
    """,
    "divergent loop": """
        IADD3 R8, R1, 0x1, RZ
        MOV R20, RZ
        BSSY B0, after
        top: ISETP.EQ.AND P0, PT, R8, 0x1, PT
        BRA P0, done
        LOP3.LUT P1, RZ, R8, 0x1, RZ, 0xc0, !PT
        BSSY B1, count
        @P1 BRA odd
        SHF.R.U32.HI R8, RZ, 0x1, R8
        BRA join
        odd: IMAD R8, R8, 0x3, RZ
        IADD3 R8, R8, 0x1, RZ
        join: BSYNC B1
        count: IADD3 R20, R20, 0x1, RZ
        BRA top
        done: BSYNC B0
        after: SHFL.BFLY PT, R20, R20, 0x1, 0x1f
    """,
    "votes apart and together": """
        LOP3.LUT P0, RZ, R0, 0x25, RZ, 0xc0, !PT
        @P0 BRA other
        VOTE.ANY R8, PT, PT
        BRA met
        other: VOTE.ANY R8, PT, P0
        met: WARPSYNC.ALL
        VOTE.ANY R20, PT, PT
        IMAD R20, R20, 0x3, R8
    """,
    "exits before a barrier": """
        BSSY B0, after
        ISETP.GE.AND P0, PT, R0, 0x50, PT
        EXIT P0
        STS [R0.X4+0x400], R1
        BSYNC B0
        after: BAR.SYNC.DEFER_BLOCKING 0x0
        IADD3 R8, -R0, 0x4f, RZ
        LDS R8, [R8.X4+0x400]
        VOTE.ANY R20, PT, PT
        IADD3 R20, R20, R8, RZ
    """,
    "named barriers": """
        MOV R20, RZ
        MOV R8, 0x14
        LOP3.LUT R9, R0, 0x7f, RZ, 0xc0, !PT
        ISETP.GE.AND P0, PT, R0, 0x80, PT
        @P0 BRA produce
        consume: BAR.SYNC 0x1, 0x100
        LDS R10, [R9.X4+0x400]
        BAR.ARV 0x2, 0x100
        IMAD R20, R20, 0x3, R10
        IADD3 R8, R8, -0x1, RZ
        ISETP.GT.AND P0, PT, R8, RZ, PT
        @P0 BRA consume
        BRA end
        produce: IMAD R10, R8, R1, RZ
        STS [R9.X4+0x400], R10
        BAR.ARV 0x1, 0x100
        BAR.SYNC.DEFER_BLOCKING 0x2, 0x100
        IADD3 R8, R8, -0x1, RZ
        ISETP.GT.AND P0, PT, R8, RZ, PT
        @P0 BRA produce
        end: NOP
    """,
    "groups of copies": """
        LEA R8, R0, 0x400, 0x3
        LDGSTS.E [R8], desc[UR4][R2.64]
        LDGDEPBAR
        LDGSTS.E [R8+0x4], desc[UR4][R2.64+0x30]
        LDGDEPBAR
        DEPBAR.LE SB5, 0x1
        LDS R9, [R8]
        DEPBAR.LE SB0, 0x0, {5}
        LDS R10, [R8+0x4]
        IMAD R20, R9, 0x3, R10
    """,
    "branches on a vote": """
        MOV R20, RZ
        IMAD R8, R1, 0x5, RZ
        LOP3.LUT P0, RZ, R8, 0x300, RZ, 0xc0, !PT
        @P0 BRA.U.ANY any
        IADD3 R20, R20, 0x1, RZ
        any: NOP
        @P0 BRA.U all
        IADD3 R20, R20, 0x2, RZ
        all: VOTE.ANY R8, PT, PT
        IADD3 R20, R20, R8, RZ
    """,
    "lanes that differ from the first": """
        LOP3.LUT R8, R0, 0x22, RZ, 0xc0, !PT
        LOP3.LUT R9, R0, 0x48, RZ, 0xc0, !PT
        R2UR P0, UR8, R8
        R2UR.OR P0, UR9, R9
        SEL R20, RZ, 0x1000, P0
        IADD3 R20, R20, UR8, RZ
        IADD3 R20, R20, UR9, RZ
    """,
    "fences": "".join(f"MEMBAR.{order}.{scope}\n" for order in ("SC", "ALL") for scope in ("CTA", "SM", "GPU", "SYS"))
    + "MOV R20, R1",
}


def _program(text):
    """Turns labels into distances."""
    lines = [line.strip().rpartition(": ") for line in text.strip().splitlines()]
    places = {label: at for at, (label, _, _) in enumerate(lines) if label}
    writer = Writer("integer", threads=512)
    for at, (_, _, line) in enumerate(lines):
        writer.emit(re.sub(r"\b[a-z]+$", lambda label, at=at: str(places[label[0]] - at), line))
    writer.answer("R20")
    return writer.finish()


def _coordinates():
    """Each thread works out its number from all six of its coordinates, and reports it with its lane."""
    writer = Writer("integer", threads=24 * 60, block=60)
    writer.emit("MOV R1, RZ")
    axes = {"CTAID.Z": 0x14, "CTAID.Y": 0x10, "CTAID.X": 0xC, "TID.Z": 0x8, "TID.Y": 0x4, "TID.X": 0x0}
    for axis, size_at in axes.items():
        writer.emit(f"S2R R0, SR_{axis}\nIMAD R1, R1, c[0x0][{size_at:#x}], R0")
    writer.emit("LDC.64 R4, c[0x0][0x218]\nIMAD.WIDE R4, R1, 0x4, R4\nS2R R0, SR_LANEID\nVOTE.ANY R8, PT, PT")
    for register in ("R1", "R0", "R8"):
        writer.answer(register)
    return replace(writer.finish(), grid=(4, 3, 2), block=(5, 4, 3))


def _mbarrier(variant):
    """Each warp has an mbarrier of 100 arrivals, at which one lane and then several arrive. Its state is reported."""
    writer = Writer("integer", threads=256)
    writer.emit("""
        SHF.R.U32.HI R8, RZ, 0x5, R0
        LEA R8, R8, 0x400, 0x3
        R2UR UR8, R8
        UMOV UR10, 0x1fff38
        UMOV UR11, 0x7ffce000
        FENCE.VIEW.ASYNC.S
        SYNCS.EXCH.64 URZ, [UR8], UR10
        BAR.SYNC.DEFER_BLOCKING 0x0
        MOV R9, 0x14
    """)
    for lanes in (0x1F, 0x7):
        writer.emit(f"""
            LOP3.LUT P0, RZ, R0, {lanes:#x}, RZ, 0xc0, !PT
            @!P0 SYNCS.ARRIVE.TRANS64{variant} RZ, [R8+URZ], {"R9" if variant.endswith(("R", "X", "RT0")) else "RZ"}
            LOP3.LUT P0, RZ, R0, 0x1f, RZ, 0xc0, !PT
            CS2R R20, SRZ
            @!P0 SYNCS.ARRIVE.TRANS64.A0TR R20, [R8+URZ], RZ
            SYNCS.PHASECHK.TRANS64 P1, [R8+URZ], RZ
            SEL R22, RZ, 0x1, P1
        """)
        for register in ("R20", "R21", "R22"):
            writer.answer(register)
    return writer.finish()


def cases():
    written = {name: [functools.partial(_program, text)] for name, text in _PROGRAMS.items()}
    arrivals = [".A1T0", ".ART0", ".A0T1", ".A0TR", ".A0TX", ".RED.A1T0", ".RED.A0TR", ".OPTOUT.A1T0", ".OPTOUT.ART0"]
    written["mbarrier states"] = [functools.partial(_mbarrier, each) for each in arrivals]
    return {**written, "coordinates": [_coordinates]}
