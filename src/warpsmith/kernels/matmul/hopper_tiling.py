"""How the Hopper loop cuts up a product: the tiling that a model of an H100 finds fastest."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from warpsmith.blocks.epilogue import Epilogue
from warpsmith.isa.chips import SM90A, WARPS_IN_GROUP
from warpsmith.kernels.matmul.hopper_epilogue import slot_bytes
from warpsmith.kernels.matmul.problem import SHARE_UNIT, Work
from warpsmith.pointwise.spread import CHUNK

DEPTH = SHARE_UNIT
REGISTERS = {1: (None, None), 2: (40, 232), 3: (32, 160)}
"""By the number of consumers: what the loader keeps, and what each of them gets."""
_SMS = 132
"""No real count, on which no result may depend."""
_ROOM_BYTES = SM90A.max_shared_bytes - 1024  # less the barriers
_OWN_REGISTERS = 18  # a consumer's counters and addresses
_FEWEST_STAGES, _MOST_STAGES = 3, 8
_LEAST_SHARE = 4  # steps


class Tiling(NamedTuple):
    rows: int
    """Of one consumer."""
    columns: int
    """Of all sides."""
    consumers: int
    sharing: int
    """How many consumers work on one tile. The others take tiles in turns."""
    cluster: int
    """How many blocks, one below another, share the second factor."""
    is_persistent: bool
    stages: int = _MOST_STAGES

    @property
    def block_rows(self) -> int:
        return self.rows * self.sharing

    @property
    def stage_bytes(self) -> int:
        return (self.block_rows + self.columns) * DEPTH * 2

    def counts(self, rows: int, columns: int) -> tuple[int, int]:
        """Of a cluster's tiles, down and across, given the columns of all sides."""
        return -(-rows // (self.block_rows * self.cluster)), -(-columns // self.columns)

    def pieces(self, epilogue: Epilogue) -> int:
        return self.rows // 64 * self.columns // (CHUNK * epilogue.sides)

    def overlays(self, epilogue: Epilogue) -> bool:
        """Whether the results leave through the stages, which a block with one tile no longer needs."""
        return not self.is_persistent and not epilogue.tiles_in

    def slots(self, epilogue: Epilogue) -> int:
        ring_bytes = self.stages * self.stage_bytes
        room = ring_bytes if self.overlays(epilogue) and ring_bytes <= _ROOM_BYTES else _ROOM_BYTES - ring_bytes
        return min(self.pieces(epilogue), room // max(1, self.consumers * WARPS_IN_GROUP * slot_bytes(epilogue)))


TILINGS = (
    Tiling(64, 64, 1, 1, 1, False),
    Tiling(64, 64, 1, 1, 2, False),
    Tiling(64, 128, 1, 1, 1, False),
    Tiling(64, 192, 1, 1, 1, False),
    Tiling(64, 64, 2, 2, 1, False),
    Tiling(64, 128, 2, 2, 1, False),
    Tiling(64, 192, 2, 2, 1, False),
    Tiling(64, 128, 3, 3, 1, False),
    Tiling(64, 256, 2, 2, 1, False),
    Tiling(64, 256, 2, 2, 2, True),
    Tiling(64, 128, 2, 1, 1, True),
    Tiling(64, 256, 2, 1, 1, True),
    Tiling(128, 64, 2, 1, 1, True),
    Tiling(128, 128, 2, 1, 1, True),
    Tiling(128, 128, 2, 1, 2, True),
    Tiling(128, 192, 2, 1, 2, True),
    Tiling(192, 128, 2, 1, 2, True),
)
"""Of two that cost the same, the earlier wins."""


class Choice(NamedTuple):
    tiling: Tiling
    splits: int


def choice_for(work: Work, splits: int | None = None) -> Choice:
    """With these splits, or with the best."""
    epilogue = work.problem.epilogue
    return _best(epilogue, work.batch, work.rows, work.columns * epilogue.sides, work.depth, splits)


@functools.lru_cache(maxsize=1 << 12)
def _best(epilogue: Epilogue, batch: int, rows: int, columns: int, depth: int, splits: int | None) -> Choice:
    steps = -(-depth // DEPTH)

    def choices() -> Iterator[tuple[float, Choice]]:
        for tiling in _possible(epilogue):
            down, across = tiling.counts(rows, columns)
            tiles = batch * down * across * tiling.cluster
            for count in [splits] if splits else sorted({1, max(1, min(_SMS // tiles, steps // _LEAST_SHARE))}):
                shares_bytes = 4 * batch * rows * columns * count if count > 1 else 0
                yield (
                    _microseconds(tiling, epilogue, tiles * count, -(-steps // count), shares_bytes),
                    Choice(tiling, count),
                )

    return min(choices(), key=lambda each: each[0])[1]


def _possible(epilogue: Epilogue) -> list[Tiling]:
    """Each with as many stages as leave its epilogue enough slots. The smallest is tried whatever its registers."""
    found: list[Tiling] = []
    for tiling in TILINGS:
        spare = (REGISTERS[tiling.consumers][1] or 255) - tiling.rows * tiling.columns // 128 - _OWN_REGISTERS
        if tiling.columns % (CHUNK * epilogue.sides) or (found and spare < epilogue.registers):
            continue
        # Operands come through the slots, so a refill is a wait for memory. Results alone only wait for a store.
        wanted = -(-tiling.pieces(epilogue) // 2) if epilogue.tiles_in else 1
        staged = [tiling._replace(stages=stages) for stages in range(_MOST_STAGES, 1, -1)]
        fewest = _FEWEST_STAGES if found else 2
        found += [each for each in staged if each.slots(epilogue) >= wanted and each.stages >= fewest][:1]
    return found


def _microseconds(tiling: Tiling, epilogue: Epilogue, tiles: int, steps: int, shares_bytes: int) -> float:
    """Fitted to a sweep on an H100. A step is limited by the tensor cores, or by the bytes that an SM can take in."""
    waves, area = -(-tiles // _SMS), tiling.block_rows * tiling.columns / 128**2
    multiplying = area * (0.318 + 0.049 * tiles / (waves * _SMS))  # the clock falls as more SMs draw power
    paired = 1 if tiling.cluster > 1 else min(max(2 * tiles / _SMS - 1, 0), 1)  # two SMs share their way to L2
    loading = tiling.stage_bytes / 1024 * (0.0067 + 0.0051 * paired)
    step = max(multiplying, loading) * (1.066 if waves > 1 and tiling.cluster == 1 else 1)
    exposed_epilogues = 1 if tiling.consumers > tiling.sharing else waves
    starts = 0.4 * (tiling.cluster > 1) + (0 if tiling.is_persistent else 1.4 * (waves - 1))
    return starts + waves * steps * step + 0.62 * area * exposed_epilogues + 0.63e-6 * shares_bytes
