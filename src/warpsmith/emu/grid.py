"""The shape of a launch, and what a thread can learn about its place in it."""

import functools
import math
import struct
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from warpsmith.emu.lanes import EVERY_LANE, pack
from warpsmith.emu.memory import Banks
from warpsmith.emu.spaces import STACK_TOP, USER_CONSTANTS, WINDOWS
from warpsmith.isa import chips
from warpsmith.isa.chips import WARP_SIZE, Chip
from warpsmith.isa.kinds import Array
from warpsmith.isa.op import Space
from warpsmith.isa.operands import Special

Dim3: TypeAlias = tuple[int, int, int]

BLOCK_AXES = {Special.CTAID_X: 0, Special.CTAID_Y: 1, Special.CTAID_Z: 2}
CLOCKS = (Special.CLOCKLO, Special.GLOBALTIMERLO)
_WINDOWS_OFFSET = 0x18
_USER_CONSTANTS_OFFSETS = {**dict.fromkeys(chips.AMPERE, 0x50), **dict.fromkeys(chips.HOPPER, 0xD0)}
_DESCRIPTOR = 0


def coordinates(number: Array | int, shape: Dim3) -> tuple[Array | int, ...]:
    """x varies fastest."""
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


@dataclass(frozen=True, slots=True)
class BlockLayout:
    """How the threads of any one block fill its warps."""

    lanes: Array
    """For each warp, the mask of the lanes that exist."""
    specials: dict[Special, Array]
    """The special registers that are the same in every block, as `(warps, 32)` or `(warps, 1)`."""


@functools.lru_cache(maxsize=64)
def block_layout(block: Dim3) -> BlockLayout:
    count = math.prod(block)
    thread = np.arange(-(-count // WARP_SIZE) * WARP_SIZE, dtype=np.uint32).reshape(-1, WARP_SIZE)
    lane = thread % WARP_SIZE
    own, zero = 1 << lane, np.zeros_like(thread[:, :1])
    x, y, z = map(np.asarray, coordinates(thread, block))
    specials = {
        Special.TID_X: x,
        Special.TID_Y: y,
        Special.TID_Z: z,
        Special.LANEID: lane,
        Special.EQMASK: own,
        Special.LTMASK: own - 1,
        Special.LEMASK: own - 1 | own,
        Special.GTMASK: (own - 1 | own) ^ EVERY_LANE,
        Special.GEMASK: own - 1 ^ EVERY_LANE,
        Special.CgaCtaId: zero,
        Special.Z: zero,
        Special.SWINHI: zero + (WINDOWS[Space.SHARED] >> 32),
    }
    return BlockLayout(pack(thread < count), specials)


def constant_bank(chip: Chip, params: bytes, grid: Dim3, block: Dim3, dynamic_shared_bytes: int) -> Banks:
    """Bank 0 as the driver fills it. What we do not model reads as poison."""
    bank = Banks("constant bank 0", 1, 0, chip.param_offset + -(-len(params) // 4) * 4)
    for offset, content in (
        (chips.BLOCK_DIM_OFFSET, struct.pack("<3I", *block)),
        (chips.GRID_DIM_OFFSET, struct.pack("<3I", *grid)),
        (_WINDOWS_OFFSET, struct.pack("<2Q", WINDOWS[Space.SHARED], WINDOWS[Space.LOCAL])),
        (chips.STACK_POINTER_OFFSET, struct.pack("<I", STACK_TOP)),
        (chips.DYNAMIC_SHARED_OFFSET, struct.pack("<I", dynamic_shared_bytes)),
        (_USER_CONSTANTS_OFFSETS[chip], struct.pack("<Q", USER_CONSTANTS)),
        (chip.descriptor_offset, struct.pack("<Q", _DESCRIPTOR)),
        (chip.param_offset, params),
    ):
        bank.data[offset : offset + len(content)] = np.frombuffer(content, np.uint8)
    return bank
