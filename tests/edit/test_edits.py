"""Edits of a cubin of our own, which need no tool of NVIDIA's."""

import re

import numpy as np
import pytest

import warpsmith as ws
from support.edits import NOP, spread, triangle
from warpsmith.cubin import read_cubin, records
from warpsmith.cubin.moves import Moves
from warpsmith.cubin.reader import Cubin
from warpsmith.cubin.records import Info
from warpsmith.cubin.splice import splice
from warpsmith.edit.replace import Edit, replace_code

CUBIN = triangle(ws.SM90)
LISTING = ws.disassemble_cubin(CUBIN)
SUMS = [(t + 3) * (t + 4) // 2 for t in range(32)]


def run(device, cubin):
    out = device.allocate(32, np.int32)
    ws.load(cubin)["triangle"].launch(out, 3, grid=1)
    return out.read().tolist()


def with_record(record):
    cubin = Cubin(CUBIN)
    sections, at = list(cubin.sections), cubin.index[".nv.info.triangle"]
    sections[at] = sections[at]._replace(data=bytes(sections[at].data) + record)
    return splice(CUBIN, cubin.sections, sections)


def attribute(cubin, code):
    return [each.values for each in records.parse(Cubin(cubin).section(".nv.info.triangle").data) if each[0] == code]


def test_the_listing_shows_resources_and_labels():
    assert ".kernel triangle\n.registers 8\n.shared 0\n.barriers 0\n.threads 32, 1, 1\n.params 8, 4\n" in LISTING
    assert ".L_0x0070:\n    [B------:R-:W-:-:S02] /*0070*/ IADD3 R5, R5, R4, RZ ;" in LISTING
    assert "@P0 BRA `(.L_0x0070) ;" in LISTING


@pytest.mark.parametrize(
    "saved",
    [
        str,
        str.upper,
        str.lower,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace(" ", "\t"),
        lambda text: re.sub(r"/\*\w+\*/", "", text),
    ],
)
def test_a_listing_rebuilds_however_it_was_saved(saved):
    assert ws.assemble_cubin(saved(LISTING)) == CUBIN


def test_bytes_that_belong_to_no_section_are_kept():
    cubin = CUBIN[:9] + b"x" + CUBIN[10:] + b"trailer"
    assert ws.assemble_cubin(ws.disassemble_cubin(cubin)) == cubin


def test_an_instruction_inserted_after_a_label_runs_in_its_loop(device):
    extra = "[B------:R-:W-:-:S06] MOV R40, 0x3e8 ;\n[B------:R-:W-:-:S06] IADD3 R5, R5, R40, RZ ;\n"
    listing = spread(ws.disassemble_cubin(triangle(device.chip))).replace(".L_0x0070:\n", ".L_0x0070:\n" + extra)
    edited = ws.assemble_cubin(listing)
    assert run(device, edited) == [total + 1000 * (t + 3) for t, total in enumerate(SUMS)]
    assert read_cubin(edited)[0].registers == 43
    assert ws.check(edited) == []


def test_exits_are_listed_afresh():
    edited = ws.assemble_cubin(
        LISTING.replace(".L_0x0070:\n", f"{NOP}\n[B------:R-:W-:-:S05] @P1 EXIT ;\n.L_0x0070:\n")
    )
    assert attribute(edited, Info.EXIT_INSTR_OFFSETS) == [(0x80, 0xE0)]


def test_a_record_follows_its_instruction_and_goes_with_it():
    groups = records.words(Info.COOP_GROUP_MASK_REGIDS, 1, 2) + records.words(Info.COOP_GROUP_INSTR_OFFSETS, 0x50, 0x70)
    listing = ws.disassemble_cubin(with_record(groups))
    edited = ws.assemble_cubin(re.sub(r".*/\*0050\*/.*\n", "", listing).replace("70:\n", f"70:\n{NOP}\n{NOP}\n"))
    assert attribute(edited, Info.COOP_GROUP_INSTR_OFFSETS) == [(0x80,)]
    assert attribute(edited, Info.COOP_GROUP_MASK_REGIDS) == [(2,)]


def test_an_unknown_attribute_is_kept_unless_it_may_be_an_offset_that_moved():
    listing = ws.disassemble_cubin(with_record(records.words(0xEE, 7, 0x60)))
    assert attribute(ws.assemble_cubin(listing.replace("70:\n", f"70:\n{NOP}\n")), 0xEE) == [(7, 0x60)]
    with pytest.raises(ws.EditError, match="unknown attribute 0xee holds 0x60"):
        ws.assemble_cubin(spread(listing))


def test_nothing_moves_past_an_unknown_word_that_might_be_a_branch():
    harmless, suspect = (f"/*0060*/ .raw 0x{'f' * 29}{opcode}" for opcode in ("fff", "947"))
    assert len(ws.assemble_cubin(spread(re.sub(r"\[.*/\*0060\*/.*", harmless, LISTING)))) >= len(CUBIN)
    listing = re.sub(r"\[.*/\*0060\*/.*", suspect, LISTING)
    assert ws.assemble_cubin(listing) != CUBIN
    with pytest.raises(ws.EditError, match=r"triangle: the unknown word at /\*0060\*/ might be a branch"):
        ws.assemble_cubin(spread(listing))


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (".kernel triangle", ".kernel other", "no function other, and none can be added or renamed"),
        (".target sm_90", ".target sm_86", "the listing is for sm_86, not sm_90"),
        (".threads 32, 1, 1", ".threads 1024\n[B------:R-:W-:-:S01] MOV R99, RZ", "1024 threads of 102 registers"),
        (".registers 8", ".registers 256", "line 6: .registers: 256 is outside 0 to 255"),
        (".shared 0", ".shared 0\n.shared 4", "line 8: .shared: it is given twice"),
        ("MOV R5, RZ", "MOV R254, RZ", "uses R254, which the hardware keeps"),
        (".L_0x0070:", "", "label .L_0x0070 is not defined"),
        (".elf 78", ".elf 79", "the `.elf` lines have been changed"),
    ],
)
def test_an_edit_that_cannot_work_is_refused(old, new, reason):
    with pytest.raises(ws.Error, match=reason):
        ws.assemble_cubin(LISTING.replace(old, new))


def test_a_kernel_cannot_be_left_out():
    with pytest.raises(ws.EditError, match="the code of triangle is missing"):
        ws.assemble_cubin(LISTING[LISTING.index(".elf") :])


def test_replacing_code_moves_its_branches(device):
    cubin = triangle(device.chip)
    code, nop = read_cubin(cubin)[0].code, ws.assemble(NOP, device.chip)
    offsets = range(0, len(code), 16)
    edit = Edit(b"".join(code[at : at + 16] + nop for at in offsets), Moves([x for at in offsets for x in (at, None)]))
    assert run(device, replace_code(cubin, {"triangle": edit})) == SUMS
