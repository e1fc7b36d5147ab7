"""How many warps and blocks an SM holds at once, and how many registers that leaves a thread."""

from dataclasses import dataclass

from warpsmith.isa.chips import MAX_THREADS, QUARTERS, REGISTER_GRANULE, SHARED_GRANULE_BYTES, WARP_SIZE, Chip
from warpsmith.isa.operands import R
from warpsmith.rounding import ceil_div, round_up
from warpsmith.wording import counted

USUAL_SM_COUNT = 132
"""An H100's, which stands for the card's own in any choice that changes the order of sums."""


@dataclass(frozen=True, slots=True)
class Occupancy:
    """What an SM holds of one kernel, and what stops it holding more."""

    threads: int
    blocks: int
    warps: int
    most_warps: int
    limit: str

    def __str__(self) -> str:
        blocks = f"{counted(self.blocks, 'block')} of {self.threads} threads"
        return f"an SM holds {blocks}, {self.warps} of {self.most_warps} warps, limited by {self.limit}"


def occupancy(chip: Chip, threads: int, registers: int, shared_bytes: int = 0) -> Occupancy:
    """For blocks of these threads. `shared_bytes` counts static and dynamic memory."""
    warps = ceil_div(threads, WARP_SIZE)
    room_bytes = chip.max_shared_bytes + chip.system_shared_bytes
    limits = {
        "warps": chip.warps_per_sm // warps,
        "blocks": chip.blocks_per_sm,
        "registers": _warps_that_fit(chip, registers) // warps,
        "shared memory": room_bytes // max(allocated_shared_bytes(chip, shared_bytes), 1),
    }
    limit = min(limits, key=limits.__getitem__)
    return Occupancy(threads, limits[limit], limits[limit] * warps, chip.warps_per_sm, limit)


def allocated_shared_bytes(chip: Chip, own_bytes: int) -> int:
    """What a block takes of its SM's shared memory."""
    return round_up(own_bytes, SHARED_GRANULE_BYTES) + chip.system_shared_bytes


def most_threads(chip: Chip, registers: int) -> int:
    """The largest block that can run with this many registers a thread."""
    return min(_warps_that_fit(chip, registers) * WARP_SIZE, MAX_THREADS)


def registers_for_block(chip: Chip, threads: int) -> int:
    """The most that each thread can declare if one block is to fit."""
    warps = round_up(ceil_div(threads, WARP_SIZE), QUARTERS)
    granules = chip.registers_per_sm // (warps * WARP_SIZE * REGISTER_GRANULE)
    return min(chip.register_files[R], granules * REGISTER_GRANULE)


def same_occupancy(chip: Chip, registers: int) -> int:
    """The most that a thread can declare while as many warps fit as with `registers`."""
    warps = max(1, min(chip.warps_per_sm, _warps_that_fit(chip, registers)))
    return registers_for_block(chip, warps * WARP_SIZE)


def _warps_that_fit(chip: Chip, registers: int) -> int:
    per_warp = round_up(max(registers, 1), REGISTER_GRANULE) * WARP_SIZE
    return chip.registers_per_sm // QUARTERS // per_warp * QUARTERS
