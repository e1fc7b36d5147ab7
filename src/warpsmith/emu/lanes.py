"""Sets of lanes. Instructions use a boolean for each lane; control flow uses one bit mask for each warp."""

import numpy as np

from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.kinds import Array

EVERY_LANE = 0xFFFFFFFF


def pack(lanes: Array) -> Array:
    """`(warps, 32)` booleans as `(warps,)` masks."""
    return np.packbits(lanes, bitorder="little").view(np.uint32)


def unpack(masks: Array) -> Array:
    return np.unpackbits(masks.view(np.uint8), bitorder="little").view(bool).reshape(-1, WARP_SIZE)


def to_set(masks: Array) -> int:
    """The lanes of a whole wave as one integer, a bit for each thread. Python combines those faster than NumPy."""
    return int.from_bytes(masks.tobytes(), "little")


def from_set(threads: int, warp_count: int) -> Array:
    return np.frombuffer(threads.to_bytes(4 * warp_count, "little"), np.uint32)


def ranges(numbers: Array) -> str:
    """Ascending numbers as `0-15, 17`."""
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in runs)
