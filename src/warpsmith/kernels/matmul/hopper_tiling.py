"""The rule by which the Hopper loop cuts up a product."""

from typing import NamedTuple

from warpsmith.blocks.epilogue import Epilogue
from warpsmith.isa.chips import SM90A, WARPS_IN_GROUP
from warpsmith.kernels.matmul.hopper_epilogue import slot_bytes
from warpsmith.kernels.matmul.problem import Work
from warpsmith.pointwise.spread import CHUNK

_ROOM_BYTES = SM90A.max_shared_bytes - 1024  # less the barriers


class Tiling(NamedTuple):
    rows: int
    """Of one consumer."""
    columns: int
    """Of all sides."""
    consumers: int
    sharing: int
    """How many consumers work on one tile."""
    cluster: int
    """How many blocks, one below another, share the second factor."""
    stages: int
    is_persistent: bool = True
    depth: int = 64
    early: int = 0
    halves: int = 1
    hack: int = 0

    @property
    def block_rows(self) -> int:
        return self.rows * self.sharing

    @property
    def ring_bytes(self) -> int:
        return self.stages * (self.block_rows + self.columns) * self.depth * 2

    def counts(self, work: Work) -> tuple[int, int]:
        """Of a cluster's tiles, down and across."""
        width = self.columns // work.problem.epilogue.sides
        return -(-work.rows // (self.block_rows * self.cluster)), -(-work.columns // width)

    def pieces(self, epilogue: Epilogue) -> int:
        return self.rows // 64 * self.columns // (CHUNK * epilogue.sides)

    def overlays(self, epilogue: Epilogue) -> bool:
        """Whether the results leave through the stages, which a block with one tile no longer needs."""
        return not self.is_persistent and not epilogue.tiles_in

    def slots(self, epilogue: Epilogue) -> int:
        room = self.ring_bytes if self.overlays(epilogue) else _ROOM_BYTES - self.ring_bytes
        return min(self.pieces(epilogue), room // max(1, self.consumers * WARPS_IN_GROUP * slot_bytes(epilogue)))


class Choice(NamedTuple):
    tiling: Tiling
    splits: int


def choice_for(work: Work, splits: int | None = None) -> Choice:
    tiling = Tiling(128, 128, 2, 1, 2, 5)
    while tiling.slots(work.problem.epilogue) < 1:
        tiling = tiling._replace(stages=tiling.stages - 1)
    return Choice(tiling, 1)
