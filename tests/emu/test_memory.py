"""Loads, stores, atomics and asynchronous copies that are legal."""

import tracemalloc

import numpy as np
import pytest

from support.emulated import INDEX, each_thread, emulate
from warpsmith import emu
from warpsmith.errors import InputError
from warpsmith.isa.chips import SM86, SM90

WORDS = np.arange(1000, 1256, dtype=np.uint32)


@pytest.mark.parametrize(("size", "step"), [(".U8", 1), (".U16", 2), ("", 4), (".64", 8), (".128", 16)])
@pytest.mark.parametrize("chip", [SM86, SM90], ids=str)
def test_a_guarded_copy_through_shared_memory(size, step, chip):
    source = np.random.default_rng(step).integers(256, size=(192, step), dtype=np.uint8)
    out = np.zeros_like(source)
    text = f"""{INDEX}
        MOV R8, {step:#x}
        IMAD.WIDE R2, R1, R8, $0
        IMAD.WIDE R10, R1, R8, $1
        IMAD R9, R0, R8, RZ
        LOP3.LUT P0, RZ, R1, 0x5, RZ, 0xc0, !PT
        @P0 LDG.E{size} R4, [R10]
        STS{size} [R9+{chip.shared_base:#x}], R4
        LDS{size} R12, [R9+{chip.shared_base:#x}]
        @P0 STG.E{size} [R2], R12
        EXIT
    """
    emulate(text, out, source, grid=3, block=64, shared=32 * step, shared_bytes=32 * step, chip=chip)
    assert (out == source * (np.arange(192) & 5 != 0)[:, None]).all()


def test_a_buffer_may_cross_a_4_gib_boundary():
    out = each_thread("MOV R4, R1", grid=2, addresses=[(1 << 32) - 100])
    assert out.tolist() == list(range(64))


def test_one_instruction_may_reach_several_buffers():
    body = """
        LDC.64 R6, $1
        LOP3.LUT P0, RZ, R0, 0x1, RZ, 0xc0, !PT
        @P0 LDC.64 R6, $2
        IMAD.WIDE R6, R0, 0x4, R6
        LDG.E R4, [R6]
        STG.E [R6], RZ
    """
    even, odd = np.full(32, 5, np.uint32), np.full(32, 6, np.uint32)
    assert each_thread(body, even, odd).tolist() == [5, 6] * 16
    assert (even.tolist(), odd.tolist()) == ([0, 5] * 16, [6, 0] * 16)


def test_a_uniform_base_and_a_negative_offset():
    body = "ULDC.64 UR4, $1\nIMAD R5, R0, 0x4, RZ\nIADD3 R5, R5, 0x10, RZ\nLDG.E R4, [R5.U32+UR4+-0x8]"
    assert (each_thread(body, WORDS) == WORDS[2:34]).all()


def test_a_register_indexes_the_constants():
    out = each_thread("IMAD R5, R0, 0x4, RZ\nLDC R4, c[0x0][R5+0x0]", block=12, shared_bytes=80)
    assert out[[0, 1, 2, 3, 4, 5, 11]].tolist() == [12, 1, 1, 1, 1, 1, 80]


@pytest.mark.parametrize("body", ["", "MOV R4, UR9", "LDS R4, [0x400]"])
def test_what_was_never_written_is_poison(body):
    assert (each_thread(body, shared=4, checks=False) == emu.POISON).all()


def test_atomics_serve_every_lane_once():
    bins = np.random.default_rng(0).geometric(0.3, 256).astype(np.uint32)
    counts = np.zeros(bins.max() + 1, np.uint32)
    body = """
        MOV R5, 0x4
        IMAD.WIDE R6, R1, R5, $1
        LDG.E R6, [R6]
        IMAD.WIDE R6, R6, R5, $2
        MOV R5, 0x1
        ATOMG.E.ADD.STRONG.GPU PT, R4, desc[UR4][R6.64], R5
    """
    tickets = each_thread(body, bins, counts, grid=4, block=64)
    assert (counts == np.bincount(bins)).all()
    assert all(sorted(tickets[bins == n]) == list(range(count)) for n, count in enumerate(counts))


TWO_GROUPS = """
    MOV R5, 0x4
    IMAD.WIDE R6, R1, R5, $1
    IMAD R5, R0, 0x4, RZ
    ISETP.NE.AND P0, PT, R1, 0x3, PT
    LDGSTS.E [R5+0x400], desc[UR4][R6.64], P0
    [B------:R-:W2:-:S01] LDGDEPBAR
    LDGSTS.E [R5+0x400], desc[UR4][R6.64+0x200]
    [B------:R-:W2:-:S01] LDGDEPBAR
    {wait}
    LDS R4, [R5+0x400]
"""


@pytest.mark.parametrize(
    ("wait", "expected"),
    [
        ("NOP", emu.POISON),
        ("DEPBAR.LE SB2, 0x2", emu.POISON),
        ("DEPBAR.LE SB1, 0x0", emu.POISON),
        ("DEPBAR.LE SB2, 0x1", WORDS[:128] * (np.arange(128) != 3)),
        ("DEPBAR.LE SB2, 0x0", WORDS[128:]),
        ("DEPBAR.LE SB1, 0x0, {2}", WORDS[128:]),
        ("[B--2---:R-:W-:-:S01] NOP", WORDS[128:]),
        ("@!P0 DEPBAR.LE SB2, 0x0", np.where(np.arange(128) < 32, WORDS[128:], emu.POISON)),
    ],
)
def test_an_asynchronous_copy_lands_only_at_its_wait(wait, expected):
    out = each_thread(TWO_GROUPS.format(wait=wait), WORDS, grid=2, block=64, shared=256, checks=False)
    assert (out == expected).all()


def test_memory_does_not_grow_with_the_grid():
    def peak_bytes(grid):
        tracemalloc.start()
        emulate(f"{INDEX}\nEXIT", WORDS, grid=grid, block=256)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(10_000) < 1.5 * peak_bytes(1_000)


def test_mapping():
    memory, data = emu.Memory(), np.zeros(64, np.uint8)
    first = memory.map(data, name="first")
    with pytest.raises(InputError, match="overlaps buffer first"):
        memory.map(data, first - 63)
    with pytest.raises(InputError, match="contiguous row of uint8"):
        memory.map(data[::2])
    with pytest.raises(InputError, match="does not fit"):
        memory.map(data, 2**64 - 8)
    assert memory.map(data, first - 64) == first - 64
    memory.unmap(first)
    with pytest.raises(InputError, match="no buffer starts"):
        memory.unmap(first)
    assert memory.map(data[:0]) > first + 2**32
