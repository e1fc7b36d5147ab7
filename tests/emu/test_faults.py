"""Each illegal thing stops the launch, with a message that says what, where and who."""

import inspect

import numpy as np
import pytest

from support.emulated import each_thread, emulate, fault


def test_a_fault_names_the_instruction_the_python_line_and_the_thread():
    frame = inspect.currentframe()
    origin = ((frame.f_code, frame.f_lasti),)  # the line to blame
    message = fault("LDG.E R4, [R2+0x8]", grid=3, block=64, origins=[origin] * 8)
    assert "a 4-byte global load at 0x7f0000000300 is outside every buffer" in message
    assert "offset 768 from the start of buffer arg0 (768 bytes" in message
    assert "in probe, block (2, 0, 0), thread (62, 0, 0)" in message
    assert "0x0050  LDG.E R4, [R2+0x8]" in message
    assert "test_faults.py:" in message
    assert "# the line to blame" in message


ONLY_37 = "ISETP.EQ.AND P0, PT, R1, 0x25, PT\n"


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("@P0 STG.E [R2+-0x98], R0", "global store at 0x7efffffffffc is outside every buffer: offset -4"),
        ("@P0 LDG.E R4, [RZ]", "global load at 0x0 is outside every buffer\n"),
        ("@P0 LDG.E.64 R4, [R2]", "8-byte global load at 0x7f0000000094 is misaligned"),
        ("@P0 REDG.E.ADD.STRONG.GPU desc[UR4][R2.64+0x6c], R0", "global atomic at 0x7f0000000100 is outside"),
        ("@P0 LDS R4, [0x3fc]", "shared load at 0x3fc is outside the block's shared memory (20 bytes"),
        ("@P0 STS.64 [0x410], R0", "8-byte shared store at 0x410 is outside the block's shared memory"),
        ("@P0 STS.U16 [0x401], R0", "2-byte shared store at 0x401 is misaligned"),
        ("LDGSTS.E [0x400], desc[UR4][RZ.64], P0", "global load at 0x0 is outside"),
        ("@P0 LDC R4, c[0x0][0x218]", "constant load at 0x218 is outside constant bank 0"),
        ("@P0 LDC R4, c[0x0][R0+0x0]", "constant load at 0x5 is misaligned"),
        ("@P0 MOV R4, c[0x3][0x0]", "constant bank 3 is not loaded"),
        ("@P0 BRA 0x1000", "a branch leaves the code"),
        ("@P0 SHFL.IDX PT, R4, R0, 0x0, 0x1f", "a shuffle reads a lane that is not running it"),
        ("SEL R5, R0, RZ, P0\nR2UR UR4, R5", "a value declared uniform differs"),
        ("@!P0 EXIT\nS2UR UR4, SR_TID.X", "SR_TID.X belongs to each thread"),
        ("@!P0 BRA end\nUMOV UR4, 0x1\nend:", "a uniform instruction runs while the lanes of its warp are"),
        ("@!P0 BRA end\n.raw 0x" + "f" * 32 + "\nend:", "no instruction that Warpsmith knows on sm_90"),
    ],
)
def test_the_one_thread_at_fault_is_blamed(body, expected):
    message = fault(ONLY_37 + body, grid=2, shared=20, origins=[()])
    assert expected in message
    assert "block (1, 0, 0), thread (5, 0, 0)" in message


def test_a_read_only_buffer_may_only_be_read():
    frozen = np.frombuffer(b"\7\0\0\0", np.uint32)
    assert (each_thread("LDC.64 R6, $1\nLDG.E R4, [R6]", frozen) == 7).all()
    assert "is in read-only buffer arg1" in fault("LDC.64 R6, $1\nSTG.E [R6], R0", frozen)


def test_an_access_may_not_straddle_the_end_of_a_buffer():
    assert "offset 0 from" in fault("LDC.64 R6, $1\nLDG.E.128 R4, [R6]", np.zeros(3, np.uint32))


def test_the_top_two_declared_registers_are_reserved():
    assert (each_thread("CS2R R28, SRZ\nMOV R4, R29", registers=32) == 0).all()
    assert "R29 is beyond the 31 registers" in fault("CS2R R28, SRZ", registers=31)


def test_running_off_the_end():
    message = fault("NOP\nMOV R0, RZ", run=emulate)
    assert "runs off the end" in message
    assert "0x0010  MOV R0, RZ" in message


def test_fuel_is_counted_for_each_warp():
    loop = "MOV R4, RZ\ntop: IADD3 R4, R4, 0x1, RZ\nISETP.LT.AND P0, PT, R4, 0x64, PT\n@P0 BRA top"
    assert (each_thread(loop, grid=40, fuel=308) == 100).all()
    assert "out of fuel" in fault(loop, fuel=307)


def test_an_endless_loop_runs_out_of_fuel():
    message = fault(ONLY_37 + "MOV R4, RZ\ntop: @P0 BRA top", grid=2, fuel=1000)
    assert "out of fuel: a warp has run over 1,000 instructions" in message
    assert "block (1, 0, 0), thread (5, 0, 0)" in message


def test_a_barrier_in_divergent_code_deadlocks():
    body = """
        ISETP.GE.AND P0, PT, R1, 0x70, PT
        BSSY B3, after
        @P0 BRA join
        BAR.SYNC 0x0
        join: BSYNC B3
        after: EXIT
    """
    message = fault(body, grid=2, block=64)
    assert "deadlock: threads 0-47 wait at barrier 0 for threads 48-63" in message
    assert "threads 48-63 wait at B3 for threads 32-47" in message
    assert "block (1, 0, 0)" in message
    assert "0x0090  BSYNC B3" in message


def test_a_barrier_for_more_threads_than_come_deadlocks():
    message = fault("BAR.SYNC 0x5, 0x60", block=64)
    assert "threads 0-63 wait at barrier 5 for 96 threads, of which 64 have arrived" in message
