"""The pairs of instructions to measure. R8 to R23, P1, P2, UR8 to UR15 and UP1 start with random values."""

from collections.abc import Iterator

# Each writes R8, and reads R16 first.
_WRITERS = {
    "IADD3": "IADD3 R8, R16, R17, RZ",
    "F2FP": "F2FP.F16.F32.PACK_AB R8, R16, R17",
    "FFMA": "FFMA R8, R16, R17, R18",
    "IMAD": "IMAD R8, R16, R17, R18",
    "VIADD": "VIADD R8, R16, 0x123",
    "IMAD.WIDE": "IMAD.WIDE R8, R16, R17, R18",
    "IMAD.HI": "IMAD.HI R8, R16, R17, R18",
    "HFMA2": "HFMA2 R8, R16, R17, R18",
    "HADD2.F32": "HADD2.F32 R8, -RZ, R16.H0_H0",
    "HFMA2.MMA": "HFMA2.MMA R8, R16, R17, R18",
    "DFMA": "DFMA R8, R16, R18, R20",
    "HMMA.1688": "HMMA.1688.F32 R8, R16, R18, R20",
    "HMMA.16816": "HMMA.16816.F32 R8, R16, R18, R20",
    "CS2R": "CS2R R8, SRZ",
    "VOTE": "VOTE.ANY R8, PT, P1",
}
_PAIR_WRITERS = ("IMAD.WIDE", "DFMA", "HMMA.1688", "HMMA.16816", "CS2R")
# `{one}` is the register under test, and `{pair}` the group that holds it. R6 is a shared address, R4:5 a global one.
_READERS = {
    "IADD3": "IADD3 R12, {one}, R21, RZ",
    "FFMA": "FFMA R12, {one}, R21, R22",
    "IMAD.WIDE factor": "IMAD.WIDE R12, {one}, R21, R22",
    "IMAD.WIDE addend": "IMAD.WIDE R12, R20, R21, {pair}",
    "HFMA2": "HFMA2 R12, {one}, R21, R22",
    "HADD2.F32": "HADD2.F32 R12, -RZ, {one}.H0_H0",
    "DFMA": "DADD R12, {pair}, {pair}",
    "HMMA": "HMMA.16816.F32 R12, R20, {pair}, RZ",
    "MUFU": "MUFU.RCP R12, {one}",
    "SHFL": "SHFL.BFLY PT, R12, {one}, 0x1, 0x1f",
    "STG": "STG.E desc[UR4][R4.64+0x30], {one}",
    "R2UR": "R2UR UR12, {one}",
}
_OVERWRITERS = {
    "MOV": "MOV {one}, R23",
    "FFMA": "FFMA {one}, R21, R22, R23",
    "IMAD.WIDE": "IMAD.WIDE {pair}, R21, R22, R22",
    "HFMA2": "HFMA2 {one}, R21, R22, R23",
    "DADD": "DADD {pair}, R22, R22",
    "MUFU": "MUFU.RCP {one}, R23",
    "LDC": "LDC {one}, c[0x0][0x0]",
}
_PREDICATE_WRITERS = {
    "ISETP": "ISETP.LT.AND P1, PT, R16, R17, PT",
    "IADD3 carry": "IADD3 R8, P1, R16, R17, RZ",
    "DSETP": "DSETP.LT.AND P1, PT, R16, R18, PT",
    "VOTE": "VOTE.ANY P1, P2",
}
_PREDICATE_READERS = {
    "SEL": "SEL R12, R20, R21, P1",
    "IMAD.X": "IMAD.X R12, R20, R21, R22, P1",
    "DSETP": "DSETP.LT.XOR P2, PT, R20, R22, P1",
    "VOTE": "VOTE.ANY R12, PT, P1",
    "guard": "@P1 MOV R12, R20",
    "guard of STG": "@P1 STG.E desc[UR4][R4.64+0x30], R20",
}
_UNIFORM_WRITERS = {
    "UIADD3": "UIADD3 UR8, UR9, UR10, URZ",
    "UIMAD": "UIMAD UR8, UR9, UR10, URZ",
    "UMOV": "UMOV UR8, UR9",
    "ULDC": "ULDC UR8, c[0x0][0x0]",
    "R2UR": "R2UR UR8, R24",
}
_UNIFORM_READERS = {
    "UIADD3": "UIADD3 UR12, UR8, UR11, URZ",
    "UMOV": "UMOV UR12, UR8",
    "IADD3": "IADD3 R12, R20, UR8, RZ",
    "FFMA": "FFMA R12, R20, UR8, R21",
    "DADD": "DADD R12, RZ, UR8",
    "MUFU": "MUFU.RCP R12, UR8",
}


def pairs() -> Iterator[tuple[str, str, str]]:
    """A name, the first instruction and the second."""
    for name, writer in _WRITERS.items():
        for one in ("R8", "R9") if name in _PAIR_WRITERS else ("R8",):
            for reader, text in _READERS.items():
                yield f"{name} writes {one}, {reader} reads it", writer, text.format(one=one, pair="R8")
            for second, text in _OVERWRITERS.items():
                yield f"{name} writes {one}, {second} overwrites it", writer, text.format(one=one, pair="R8")
        for second, text in _OVERWRITERS.items() if "R16" in writer else ():
            for one, pair in [("R16", "R16"), ("R19", "R18")][: 1 + (name in _PAIR_WRITERS)]:
                yield f"{name} reads {one}, {second} overwrites it", writer, text.format(one=one, pair=pair)
    for writers, readers, register in (
        (_PREDICATE_WRITERS, _PREDICATE_READERS, "P1"),
        (_UNIFORM_WRITERS, _UNIFORM_READERS, "UR8"),
    ):
        for name, writer in writers.items():
            for reader, text in readers.items():
                yield f"{name} writes {register}, {reader} reads it", writer, text
            for other, text in writers.items():
                if other != name:
                    yield f"{name} writes {register}, {other} overwrites it", writer, text
    for name, reader in _UNIFORM_READERS.items():
        for other, text in _UNIFORM_WRITERS.items():
            yield f"{name} reads UR8, {other} overwrites it", reader, text
    compare = "UISETP.LT.AND UP1, UPT, UR10, UR11, UPT"
    yield "UISETP writes UP1, USEL reads it", compare, "USEL UR12, UR8, UR9, UP1"
    yield "UISETP writes UP1, guard reads it", compare, "@UP1 UMOV UR12, UR8"
    yield from _wide_uniform_pairs()


def _wide_uniform_pairs() -> Iterator[tuple[str, str, str]]:
    """The high word of a uniform pair. In an address it seldom changes, so a stale one goes unseen for long."""
    readers = {
        "IMAD.WIDE addend": "IMAD.WIDE.U32 R12, R20, R21, UR8",
        "UIMAD.WIDE addend": "UIMAD.WIDE.U32 UR8, UR10, UR11, UR8",
        "DADD": "DADD R12, RZ, UR8",
    }
    writers = {name: text.replace("UR9", "UR11").replace("UR8", "UR9") for name, text in _UNIFORM_WRITERS.items()}
    writers["UIMAD.WIDE"] = "UIMAD.WIDE.U32 UR8, UR10, UR11, URZ"
    for name, writer in writers.items():
        for reader, text in readers.items():
            yield f"{name} writes UR9, {reader} reads it", writer, text
            yield f"{reader} reads UR9, {name} overwrites it", text, writer
    for reader in ("UIADD3", "IADD3"):
        text = _UNIFORM_READERS[reader].replace("UR8", "UR9")
        yield f"UIMAD.WIDE writes UR9, {reader} reads it", writers["UIMAD.WIDE"], text
    carry = "ULEA UR8, UP1, UR10, UR11, 0x2"
    yield "ULEA writes UP1, ULEA.HI.X reads it", carry, "ULEA.HI.X UR12, UR10, UR9, UR11, 0x2, UP1"
