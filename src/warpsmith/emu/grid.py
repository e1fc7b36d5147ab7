"""The shape of a launch, and what a thread can learn about its place in it."""

import functools
import math
import struct
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from warpsmith.emu.lanes import EVERY_LANE, pack
from warpsmith.emu.memory import Banks
from warpsmith.emu.spaces import PARAMETERS, STACK_TOP, USER_CONSTANTS, WINDOWS
from warpsmith.errors import InputError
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
SM_COUNT = 132
_SM_COUNT_OFFSET = 0x10C
_BANK_ADDRESS_OFFSET = 0x40  # on Ampere alone
# On Hopper alone.
_RESERVED_SHARED_OFFSET, _CLUSTERS_OFFSET, _CLUSTER_SIZE_OFFSET = 0x114, 0x140, 0x188


def coordinates(number: Array | int, shape: Dim3) -> tuple[Array | int, ...]:
    """x varies fastest."""
    return number % shape[0], number // shape[0] % shape[1], number // (shape[0] * shape[1])


class Clusters:
    """How a grid falls into clusters. The emulator numbers blocks cluster by cluster, and by rank within each."""

    def __init__(self, grid: Dim3, shape: Dim3) -> None:
        if any(blocks % each for blocks, each in zip(grid, shape, strict=True)):
            raise InputError(f"a grid of {grid} blocks is not made of whole clusters of {shape}")
        self.grid, self.shape, self.size = grid, shape, math.prod(shape)
        self.counts = grid[0] // shape[0], grid[1] // shape[1], grid[2] // shape[2]

    def block_id(self, number: Array | int) -> tuple[Array | int, ...]:
        if self.size == 1:
            return coordinates(number, self.grid)
        cluster, rank = coordinates(number // self.size, self.counts), coordinates(number % self.size, self.shape)
        return tuple(cluster[axis] * self.shape[axis] + rank[axis] for axis in range(3))

    def number(self, block: int) -> int:
        """Of the block that is so far into the grid, with x varying fastest."""
        cluster, rank = np.divmod(np.array(coordinates(block, self.grid)), self.shape)
        return int(np.ravel_multi_index((*rank, *cluster), (*self.shape, *self.counts), order="F"))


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
        Special.VIRTID: thread[:, :1] // WARP_SIZE << 8,  # the one field that PTX reads, for %warpid
        Special.Z: zero,
        Special.SWINHI: zero + (WINDOWS[Space.SHARED] >> 32),
    }
    return BlockLayout(pack(thread < count), specials)


def constant_bank(chip: Chip, params: bytes, clusters: Clusters, block: Dim3, dynamic_shared_bytes: int) -> Banks:
    """Bank 0 as the driver fills it. What we do not model reads as poison."""
    bank = Banks("constant bank 0", 1, 0, chip.param_offset + -(-len(params) // 4) * 4)
    for offset, content in (
        (chips.BLOCK_DIM_OFFSET, struct.pack("<3I", *block)),
        (chips.GRID_DIM_OFFSET, struct.pack("<3I", *clusters.grid)),
        (_SM_COUNT_OFFSET, struct.pack("<I", SM_COUNT)),
        (_WINDOWS_OFFSET, struct.pack("<2Q", WINDOWS[Space.SHARED], WINDOWS[Space.LOCAL])),
        (chips.STACK_POINTER_OFFSET, struct.pack("<I", STACK_TOP)),
        (chips.DYNAMIC_SHARED_OFFSET, struct.pack("<I", dynamic_shared_bytes)),
        (_USER_CONSTANTS_OFFSETS[chip], struct.pack("<Q", USER_CONSTANTS)),
        (chip.descriptor_offset, struct.pack("<Q", _DESCRIPTOR)),
        (chip.param_offset, params),
        *(
            _hopper_constants(chip, clusters)
            if chip in chips.HOPPER
            else [(_BANK_ADDRESS_OFFSET, struct.pack("<Q", PARAMETERS))]
        ),
    ):
        bank.data[offset : offset + len(content)] = np.frombuffer(content, np.uint8)
    return bank


def _hopper_constants(chip: Chip, clusters: Clusters) -> list[tuple[int, bytes]]:
    shape, inverses = clusters.shape, [1 / each for each in clusters.shape]
    return [
        (_RESERVED_SHARED_OFFSET, struct.pack("<I", chip.shared_base)),
        (_CLUSTERS_OFFSET, struct.pack("<4I3f3I", clusters.size > 1, *shape, *inverses, *clusters.counts)),
        (_CLUSTER_SIZE_OFFSET, struct.pack("<I", clusters.size)),
        (chips.PARAMS_ADDRESS_OFFSET, struct.pack("<Q", PARAMETERS + chip.param_offset)),
    ]
