"""Cubins to edit, and edits to make to their listings."""

import functools
import os
import re
import subprocess
import tempfile
from pathlib import Path

import pytest

import warpsmith as ws
from support.vendor import nvcc, tool

NOP = "[B------:R-:W-:-:S01] NOP ;"
KERNELS = ("loops", "calls", "divides", "switches", "points", "shares")
_SOURCE = Path(__file__).with_name("edits.cu")

TRIANGLE = """
.kernel triangle            // out[t] = 1 + 2 + ... + (t + n)
.params out:8, n:4
.threads 32
    [B------:R-:W0:-:S02] S2R R0, SR_TID.X ;
    [B------:R-:W1:-:S02] LDC.64 R2, c[0x0][out] ;
    [B------:R-:W1:-:S02] LDC R4, c[0x0][n] ;
    [B------:R-:W-:-:S02] ULDC.64 UR4, c[0x0][{descriptor:#x}] ;
    [B01----:R-:W-:-:S02] IMAD.WIDE.U32 R2, R0, 0x4, R2 ;
    [B------:R-:W-:-:S02] IADD3 R4, R4, R0, RZ ;
    [B------:R-:W-:-:S06] MOV R5, RZ ;
again:
    [B------:R-:W-:-:S02] IADD3 R5, R5, R4, RZ ;
    [B------:R-:W-:-:S06] IADD3 R4, R4, -0x1, RZ ;
    [B------:R-:W-:Y:S13] ISETP.GT.AND P0, PT, R4, RZ, PT ;
    [B------:R-:W-:-:S05] @P0 BRA again ;
    [B------:R-:W-:-:S01] STG.E desc[UR4][R2.64], R5 ;
    [B------:R-:W-:-:S05] EXIT ;
"""


def triangle(chip):
    return ws.assemble_cubin(TRIANGLE.format(descriptor=chip.descriptor_offset), chip)


@functools.cache
def compiled(arch, *options):
    return nvcc(_SOURCE.read_text(), arch, *options)


@functools.cache
def compiled_by_cuda_12(arch):
    """In the older ELF layout. PTXAS_12 names a ptxas of CUDA 12, such as the one in `nvidia-cuda-nvcc-cu12`."""
    if "PTXAS_12" not in os.environ:
        pytest.skip("PTXAS_12 is not set")
    with tempfile.TemporaryDirectory() as folder:
        ptx, cubin = Path(folder, "k.ptx"), Path(folder, "k.cubin")
        subprocess.run([tool("nvcc"), "-ptx", f"-arch={arch}", _SOURCE, "-o", ptx], check=True)
        ptx.write_text(re.sub(r"\.version \S+", ".version 8.0", ptx.read_text()))
        subprocess.run([os.environ["PTXAS_12"], f"-arch={arch}", ptx, "-o", cubin], check=True)
        return cubin.read_bytes()


@functools.cache
def printed(cubin, name, *options):
    """What cuobjdump or nvdisasm prints."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.run([tool(name), *options, file.name], check=True, capture_output=True, text=True).stdout


def spread(listing, every=3):
    """A NOP after every few instructions, but none after a call, or after one whose result waits in a reuse cache."""
    lines, count = [], 0
    for line in listing.split("\n"):
        lines.append(line)
        if re.search(r"\] /\*\w+\*/ ", line) and not re.search(r"CALL|reuse", line):
            count += 1
            lines += [NOP.replace("S01", "S09")] * (count % every == 0)
    return "\n".join(lines)
