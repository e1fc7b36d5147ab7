"""Runs a few lines of SASS in the emulator, on NumPy arrays."""

import re
import struct
from dataclasses import replace

import numpy as np
import pytest

from warpsmith import emu
from warpsmith.asm import assemble
from warpsmith.cubin import lay_out_params, make_image
from warpsmith.errors import KernelFault
from warpsmith.isa.chips import SM90
from warpsmith.isa.codec import decode_all


def image_of(text, chip=SM90, pointers=0, shared=0):
    """Lines need no control prefix, and `$n` is the constant for pointer n."""
    text = re.sub(r"\$(\d)", lambda found: f"c[0x0][{chip.param_offset + 8 * int(found[1]):#x}]", text)
    text = re.sub(r"(?m)^ *(\w+:)? *(?=[@A-Z])", r"\1 [B------:R-:W-:-:S01] ", text)
    code = assemble(text, chip)
    decoded = [each for each in decode_all(code, chip) if each]
    return make_image("probe", chip, decoded, code, lay_out_params([8] * pointers), shared)


def emulate(
    text, *arrays, grid=1, block=32, chip=SM90, shared=0, registers=None, addresses=(), cluster=None, **options
):
    image = image_of(text, chip, len(arrays), shared)
    memory, chosen = emu.Memory(), dict(enumerate(addresses))
    pointers = [
        memory.map(array.reshape(-1).view(np.uint8), chosen.get(at), f"arg{at}") for at, array in enumerate(arrays)
    ]
    image = replace(image, registers=registers or image.registers, cluster=cluster and _dim3(cluster))
    emu.run(image, struct.pack(f"<{len(arrays)}Q", *pointers), memory, _dim3(grid), _dim3(block), **options)


def _dim3(size):
    return (size, 1, 1) if isinstance(size, int) else size


INDEX = """
    S2R R0, SR_TID.X
    S2R R1, SR_CTAID.X
    IMAD R1, R1, c[0x0][0x0], R0
    MOV R2, 0x4
    IMAD.WIDE.U32 R2, R1, R2, $0
"""
"""R0 = the thread, R1 = its number in the grid, R2:3 = the address of its word of the first array."""


def each_thread(body, *arrays, grid=1, block=32, **options):
    """The R4 that `body` leaves in each thread, or 0 for one that exits."""
    out = np.zeros(grid * block, np.uint32)
    emulate(f"{INDEX}\n{body}\nSTG.E [R2], R4\nEXIT", out, *arrays, grid=grid, block=block, **options)
    return out


def fault(body, *arrays, run=each_thread, **options):
    """The message with which the launch stops."""
    with pytest.raises(KernelFault) as caught:
        run(body, *arrays, **options)
    return str(caught.value)
