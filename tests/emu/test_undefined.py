"""An undefined value may go anywhere but into an address, a branch or global memory. R20 and P5 are never written."""

import numpy as np
import pytest

from support.emulated import each_thread, fault

ODD = "LOP3.LUT P0, RZ, R0, 0x1, RZ, 0xc0, !PT\n"
ONLY_37 = "ISETP.EQ.AND P0, PT, R1, 0x25, PT\n"
ROWS = "IMAD R9, R0, 0x10, RZ\nCS2R R12, SRZ\nCS2R R14, SRZ\n"


@pytest.mark.parametrize(
    "body",
    [
        "IADD3 R5, R20, R0, RZ\nFMUL R6, R5, R5\nMOV R4, R0",
        "MOV R4, R20\nMOV R4, R0",
        ODD + "@P0 MOV R4, R0\n@!P0 MOV R4, R1",
        ODD + "@P0 MOV R5, R0\nIADD3 R5, R5, 0x1, RZ\nSEL R4, R5, RZ, P0",
        ODD + "@P0 MOV R5, R0\nFADD R5, R5, R5\nFSEL R4, R5, 1, P0",
        ODD + "@P0 MOV R5, R0\nFSETP.GT.AND P1, PT, R5, RZ, P0\n@P1 EXIT\nMOV R4, R0",
        ODD + "@P0 MOV R5, R0\nISETP.EQ.OR P1, PT, R5, 0x3, !P0\n@P1 EXIT\nMOV R4, R0",
        "SEL R4, R0, R0, P5",
        "PLOP3.LUT P0, PT, P5, !PT, PT, 0x80, 0x0\n@P0 EXIT\nMOV R4, R0",
        "LOP3.LUT R4, R20, RZ, RZ, 0xc0, !PT",
        "LOP3.LUT R5, R20, 0x4, RZ, 0xfc, !PT\nLOP3.LUT R4, R5, 0x4, RZ, 0xc0, !PT",
        "IMAD R4, R20, RZ, R0",
        "IMAD R5, R20, 0x10000, R0\nPRMT R4, R5, 0x1010, R20",
        "PRMT R5, R0, 0x7650, R20\nSTG.E.U8 [R2], R5\nEXIT",
        "F2FP.F16.F32.PACK_AB R5, R20, R0\nHADD2 R5, R5, R5\nSTG.E.U16 [R2], R5\nEXIT",
        "F2FP.F16.F32.PACK_AB R5, R20, R0\nHADD2.F32 R4, -RZ, R5.H0_H0",
        ODD + "@P0 MOV R5, R0\nSHFL.IDX PT, R4, R5, 0x1, 0x1f",
        "PRMT R5, R0, 0x7610, R20\nSHFL.BFLY PT, R5, R5, 0x1, 0x1f\nSTG.E.U16 [R2], R5\nEXIT",
        ODD + "@P0 MOV R5, R0\n@P0 REDUX.SUM UR4, R5\nMOV R4, UR4",
        "STS [R0.X4+0x400], R20\nSTS.U8 [R0.X4+0x401], R0\nLDS.S8 R4, [R0.X4+0x401]",
        "MOV R12, R0\nSTS.64 [R0.X8+0x400], R12\nLDS.64 R4, [R0.X8+0x400]",
        "LDS R5, [0x400]\nMOV R4, R0",
        ROWS + "ISETP.LT.AND P0, PT, R0, 0x8, PT\n@P0 STS.128 [R9+0x400], R12\nLDSM.16.MT88.2 R4, [R9+0x400]",
        ROWS + "ISETP.GE.AND P0, PT, R0, 0x8, PT\n@!P0 MOV R8, R9\nSTS.128 [R9+0x400], R12\nLDSM.16.M88 R4, [R8+0x400]",
        ROWS + "MOV R16, RZ\nMOV R18, RZ\nHMMA.16816.F32 R4, R16, R12, R12",
        ROWS + "LDGSTS.E [R9+0x400], desc[UR4][R20.64], !PT\nMOV R4, R0",
    ],
)
def test_no_alarm(body):
    assert (each_thread(body, grid=2, shared=512) == each_thread(body, grid=2, shared=512, checks=False)).all()


STORED, BRANCH, ADDRESS = "is stored to global memory", "decides a branch", "is used as an address"
ALL_BUT_37 = ONLY_37 + "@!P0 MOV R5, R0\n"


@pytest.mark.parametrize(
    ("body", "deed"),
    [
        ("MOV R4, R5", STORED),
        ("IADD3 R4, R5, 0x1, R0", STORED),
        ("I2F R4, R5\nFFMA R4, R4, R4, R0\nFMNMX R4, R4, 5, !PT", STORED),
        ("SHF.L.U32 R4, R5, 0x1f, RZ", STORED),
        ("MOV R4, RZ\nMOV R6, RZ\nMOV R7, R5\nDADD R6, R6, R6\nSTG.E [R2], R6", STORED),
        ("ISETP.GT.AND P1, PT, R5, RZ, PT\nMOV R4, RZ\n@P1 MOV R4, R0", STORED),
        ("ISETP.GT.AND P1, PT, R5, RZ, PT\nSEL R4, R0, RZ, P1", STORED),
        ("SHFL.BFLY PT, R5, R5, 0x3, 0x1f\nSHFL.BFLY PT, R4, R5, 0x3, 0x1f", STORED),
        ("STS [R0.X4+0x400], R5\nLDS.U8 R4, [R0.X4+0x402]", STORED),
        ("@!P0 STS [R0.X4+0x400], R0\nLDS R4, [R0.X4+0x400]", STORED),
        ("REDG.E.ADD.STRONG.GPU desc[UR4][R2.64], R5", STORED),
        ("ISETP.EQ.AND P1, PT, R5, 0x3039, PT\n@P1 BRA end\nend:", BRANCH),
        ("IADD3 R5, R5, 0x5, RZ\nISETP.NE.AND P1, PT, R5, R1, P0\nEXIT P1", BRANCH),
        ("FSETP.EQ.AND P1, PT, R5, 2.5, P0\n@P1 EXIT", BRANCH),
        ("LOP3.LUT P1, RZ, R5, 0x100, RZ, 0xc0, !PT\n@!P1 EXIT", BRANCH),
        ("ISETP.LT.AND P1, PT, R5, RZ, PT\n@P1 STG.E [R2], R0", "decides whether this runs"),
        ("LOP3.LUT R5, R5, 0x1, RZ, 0xc0, !PT\nLDS R4, [R5.X4+0x400]", ADDRESS),
        ("LOP3.LUT R5, R5, 0x4, RZ, 0xc0, !PT\nLDC R4, c[0x0][R5+0x0]", ADDRESS),
        ("@P0 MOV R3, R5\nLDG.E R4, [R2]", ADDRESS),
    ],
)
def test_the_one_thread_that_lacks_a_value_is_blamed(body, deed):
    message = fault(ALL_BUT_37 + body, grid=2, shared=128)
    assert message.startswith("an undefined value in ")
    assert deed in message
    assert "block (1, 0, 0), thread (5, 0, 0)" in message


@pytest.mark.parametrize(
    "body",
    [
        "MOV R4, UR9",
        "VOTE.ANY R4, PT, P5",
        "LOP3.LUT R4, R20, R21, RZ, 0x3c, !PT",
        ODD + "@P0 MOV R5, R0\nREDUX.MAX UR4, R5\nMOV R4, UR4",
        ROWS + "MOV R16, RZ\nMOV R18, RZ\nHMMA.16816.F32 R4, R16, R12, R12\nMOV R4, R6",
        ROWS
        + "ISETP.LT.AND P0, PT, R0, 0x8, PT\n@P0 STS.128 [R9+0x400], R12\nLDSM.16.M88.2 R6, [R9+0x400]\nMOV R4, R7",
    ],
)
def test_it_travels_between_lanes_and_files(body):
    assert STORED in fault(body, shared=512)


def test_the_message_says_where_it_came_from():
    assert "in R4, which this thread never wrote, is stored" in fault("")
    message = fault("IADD3 R5, R20, R0, RZ\nFADD R4, R5, R5")
    assert "it comes from R20, which was never written, read at\n  0x0050  IADD3 R5, R20, R0, RZ" in message
    message = fault("LDS R5, [0x400]\nMOV R4, R5", shared=4)
    assert "it comes from shared memory that holds no defined value, read at\n  0x0050  LDS R5, [0x400]" in message


def test_a_copy_that_has_landed_is_defined():
    body = """
        IMAD R5, R0, 0x4, RZ
        LDC.64 R6, $1
        LDGSTS.E [R5+0x400], desc[UR4][R6.64]
        [B------:R-:W2:-:S01] LDGDEPBAR
        {}
        LDS.U16 R4, [R5+0x402]
    """
    source = np.array([0x70000], np.uint32)
    assert (each_thread(body.format("DEPBAR.LE SB2, 0x0"), source, shared=128) == 7).all()
    for early in ("NOP", "DEPBAR.LE SB2, 0x1", "STS [R5+0x400], R0"):
        message = fault(body.format(early), source, shared=128)
        assert "comes before the wait for an asynchronous copy" in message
        assert "the copy started at\n  0x0070  LDGSTS.E" in message
