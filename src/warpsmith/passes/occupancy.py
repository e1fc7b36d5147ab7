"""How a thread's registers limit the warps that an SM holds."""

from warpsmith.isa.chips import MAX_REGISTERS, QUARTERS, REGISTER_GRANULE, REGISTERS_PER_SM, WARP_SIZE
from warpsmith.rounding import ceil_div, round_up

_LANE_REGISTERS = REGISTERS_PER_SM // QUARTERS // WARP_SIZE  # for all the warps of one quarter
_MOST_WARPS = 16


def _registers_for_warps(warps_per_quarter: int) -> int:
    return min(MAX_REGISTERS, _LANE_REGISTERS // warps_per_quarter // REGISTER_GRANULE * REGISTER_GRANULE)


def registers_for_block(threads: int) -> int:
    """The most that each thread can declare if one block is to fit."""
    return _registers_for_warps(ceil_div(threads, WARP_SIZE * QUARTERS))


def same_occupancy(registers: int) -> int:
    """The most that a thread can declare while as many warps fit as with `registers`."""
    return _registers_for_warps(max(1, min(_MOST_WARPS, _LANE_REGISTERS // round_up(registers, REGISTER_GRANULE))))
