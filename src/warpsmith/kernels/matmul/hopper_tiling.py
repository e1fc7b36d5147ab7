"""The ways in which the Hopper loop can cut up a product, and which of them an epilogue leaves room for."""

import functools
import math
from typing import NamedTuple

from warpsmith.blocks import wgmma
from warpsmith.blocks.epilogue import Epilogue
from warpsmith.blocks.ring import ROLE_REGISTERS
from warpsmith.isa.chips import MAX_REGISTERS, SM90A, WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.matmul.hopper_epilogue import slot_bytes
from warpsmith.kernels.matmul.problem import SHARE_UNIT, Problem
from warpsmith.pointwise.spread import CHUNK
from warpsmith.rounding import ceil_div, round_up

DEPTH = SHARE_UNIT
_ROOM_BYTES = SM90A.max_shared_bytes - 1024  # less the barriers
_OWN_REGISTERS = 18  # a consumer's counters and addresses
_FEWEST_STAGES, _MOST_STAGES = 4, 8


class Tiling(NamedTuple):
    rows: int
    """Of one consumer."""
    columns: int
    """Of all sides."""
    consumers: int
    sharing: int
    """How many consumers work on one tile. The others take tiles in turns."""
    cluster: tuple[int, int]
    """Blocks down, which share the second factor, and across, which share the first."""
    is_persistent: bool
    stages: int = _MOST_STAGES

    def __str__(self) -> str:
        team = f"{self.consumers} {'in turns' if self.takes_turns else 'together'}"
        words = [
            f"{self.block_rows}x{self.columns}",
            team,
            "cluster {}x{}".format(*self.cluster),
            f"{self.stages} stages",
        ]
        return ", ".join(words + ["persistent"] * self.is_persistent)

    @property
    def block_rows(self) -> int:
        return self.rows * self.sharing

    @property
    def blocks(self) -> int:
        return math.prod(self.cluster)

    @property
    def takes_turns(self) -> bool:
        return self.consumers > self.sharing

    @property
    def ends_narrow(self) -> bool:
        return self.columns % CHUNK != 0

    def loaded_columns(self, problem: Problem) -> int:
        """Where the columns run through memory, copies bring whole panels of them."""
        return self.columns if problem.b_transposed else round_up(self.columns, CHUNK)

    def stage_bytes(self, problem: Problem) -> int:
        return (self.block_rows + self.loaded_columns(problem)) * DEPTH * problem.element.dtype.itemsize

    def counts(self, rows: int, columns: int) -> tuple[int, int]:
        """Of a cluster's tiles, down and across, given the columns of all sides."""
        return ceil_div(rows, self.block_rows * self.cluster[0]), ceil_div(columns, self.columns * self.cluster[1])

    def pieces(self, epilogue: Epilogue) -> int:
        return self.rows // wgmma.ROWS * ceil_div(self.columns, CHUNK * epilogue.sides)

    def overlays(self, epilogue: Epilogue) -> bool:
        """Whether the results leave through the stages, which a block with one tile no longer needs."""
        return not self.is_persistent and not epilogue.tiles_in

    def slots(self, problem: Problem) -> int:
        epilogue, ring_bytes = problem.epilogue, self.stages * self.stage_bytes(problem)
        room = ring_bytes if self.overlays(epilogue) and ring_bytes <= _ROOM_BYTES else _ROOM_BYTES - ring_bytes
        return min(self.pieces(epilogue), room // max(1, self.consumers * WARPS_IN_GROUP * slot_bytes(epilogue)))


_ALONE, _DOWN, _ACROSS, _SQUARE = (1, 1), (2, 1), (1, 2), (2, 2)
_EVERY = (_ALONE, _DOWN, _ACROSS, _SQUARE)
TILINGS = (
    *[Tiling(64, columns, 1, 1, each, False) for columns in (64, 96, 128, 192) for each in _EVERY],
    *[Tiling(64, columns, 2, 2, each, False) for columns in (64, 96, 128, 160, 192, 224, 256) for each in _EVERY],
    *[Tiling(64, 128, 3, 3, each, False) for each in _EVERY],
    *[Tiling(64, columns, 2, 2, _DOWN, True) for columns in (192, 224, 256)],
    *[Tiling(64, columns, 2, 1, _ALONE, True) for columns in (128, 256)],
    Tiling(128, 64, 2, 1, _ALONE, True),
    *[Tiling(128, 128, 2, 1, each, True) for each in (_ALONE, _DOWN, _ACROSS)],
    *[Tiling(128, columns, 2, 1, _DOWN, True) for columns in (160, 192)],
    *[Tiling(192, 128, 2, 1, each, True) for each in (_DOWN, _ACROSS)],
)


@functools.cache
def possible(problem: Problem) -> list[Tiling]:
    """Each with the most stages that fit, and with one fewer if that gives operands more slots."""
    epilogue, found = problem.epilogue, list[Tiling]()
    can_end_narrow = epilogue.is_elementwise and epilogue.sides == 1 and not epilogue.tiles_in
    for tiling in TILINGS:
        registers = ROLE_REGISTERS[tiling.consumers][1] or MAX_REGISTERS
        spare = registers - tiling.rows * tiling.columns // WARPGROUP_SIZE - _OWN_REGISTERS
        # The first is the smallest, so it is tried whatever it needs.
        if (tiling.columns % (CHUNK * epilogue.sides) and not can_end_narrow) or (found and spare < epilogue.registers):
            continue
        staged = [tiling._replace(stages=each) for each in range(_MOST_STAGES, _FEWEST_STAGES - 1 if found else 1, -1)]
        fitting = [each for each in staged if each.slots(problem) > 0]
        is_cramped = fitting and epilogue.tiles_in and fitting[0].slots(problem) < tiling.pieces(epilogue)
        found += fitting[: 2 if is_cramped else 1]
    return found
