"""Listings with named registers and no control codes."""

import numpy as np
import pytest

import warpsmith as ws
from support.edits import triangle
from warpsmith.cubin import read_cubin

PAIR_SUMS = """
.kernel pair_sums           // out[t] = n * (x[2t] + x[2t + 1])
.params out:8, x:8, n:4
.threads 32
.reg t, i, total, address[2], pair[2]
.pred more
    S2R t, SR_TID.X
    LDC.64 address, c[0x0][x]
    IMAD.WIDE.U32 address, t, 0x8, address
    LDG.E.64 pair, [address.64]
    LDC i, c[0x0][n]
    MOV total, RZ
again:
    IADD3 total, total, pair[0], pair[1]
    IADD3 i, i, -0x1, RZ
    ISETP.GT.AND more, PT, i, RZ, PT
    @more BRA again
    LDC address[0], c[0x0][out]
    LDC address[1], c[0x0][out+0x4]
    IMAD.WIDE.U32 address, t, 0x4, address
    STG.E [address.64], total
    EXIT
"""


@pytest.mark.parametrize(
    "listing", [PAIR_SUMS, PAIR_SUMS.replace("t, i, total", "t, i").replace("total", "R0")], ids=["names", "mixed"]
)
def test_named_registers_are_allocated_and_scheduled(device, listing):
    cubin = ws.assemble_cubin(listing, device.chip)
    x, out = np.arange(64, dtype=np.int32) ** 2, device.allocate(32, np.int32)
    ws.load(cubin)["pair_sums"].launch(out, device.upload(x), 5, grid=1)
    assert out.read().tolist() == (5 * (x[::2] + x[1::2])).tolist()
    assert ws.check(cubin) == []


def test_names_that_are_never_live_together_share_registers():
    names = [f"v{at}" for at in range(300)]
    lines = [".shared 4", f".reg {', '.join(names)}", *(f"MOV {v}, RZ\nSTS [RZ], {v}" for v in names), "EXIT"]
    assert read_cubin(ws.assemble_cubin("\n".join(lines), "sm_90"))[0].registers < 16


def test_a_line_inserted_without_a_prefix_gets_one(device):
    listing = ws.disassemble_cubin(triangle(device.chip))
    edited = ws.assemble_cubin(listing.replace("70:\n", "70:\nPOPC R20, R4\nIADD3 R5, R5, R20, RZ\n"))
    out = device.allocate(32, np.int32)
    ws.load(edited)["triangle"].launch(out, 1, grid=1)
    assert out.read().tolist() == np.cumsum([i + i.bit_count() for i in range(1, 33)]).tolist()
    assert ws.check(edited) == []


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("total, RZ", "totl, RZ", "line 12, column 9: .*`totl`"),
        ("pair[1]", "pair[2]", r"line 14: pair\[2\] does not exist"),
        ("LDG.E.64 pair", "LDG.E.128 pair", r"line 10: pair spans 4 registers here; declare it as pair\[4\]"),
        ("LDG.E.64 pair", "LDG.E pair", r"line 14: pair\[1\] is read here, and nothing writes it"),
        (".pred more", ".pred more, R7", "line 6: `R7` already means something else"),
        (".threads 32", ".cluster 0", "line 4: .cluster: a cluster is 1 to 8 blocks"),
        ("@more BRA again", "@more BRA 0x1000", "line 17: this branch leads outside the code"),
    ],
)
def test_a_mistake_is_named_at_its_line(old, new, reason):
    with pytest.raises(ws.AssemblyError, match=reason):
        ws.assemble_cubin(PAIR_SUMS.replace(old, new), "sm_90")


def test_running_out_of_registers_cites_the_listing():
    names = [f"v{at}" for at in range(70)]
    lines = [".threads 1024", f".reg {', '.join(names)}", *(f"MOV {name}, RZ" for name in names)]
    with pytest.raises(ws.AssemblyError, match=r"(?s)out of registers: 70 are live and there are 62.*line:72"):
        ws.assemble_cubin("\n".join([*lines, *(f"STS [RZ], {name}" for name in names), "EXIT"]), "sm_90")
