"""The processes of a run: one, or several under `torchrun`."""

import os
from typing import TYPE_CHECKING, Any

from warpsmith.runtime import Buffer, Device, open_device

if TYPE_CHECKING:
    from numpy.typing import NDArray


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ or {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()


class Team:
    """A lone process. Rank 0 leads: it alone writes files and reports."""

    rank, size = 0, 1

    def __init__(self, device: Device) -> None:
        self.device = device

    def total(self, values: "NDArray[Any]") -> "NDArray[Any]":
        """The sum over all ranks. None goes on until all have come here."""
        return values

    def add(self, buffer: Buffer) -> None:
        """Replaces a buffer by its sum over all ranks."""

    def leave(self) -> None:
        pass


def join_team(kind: str, arch: str | None) -> Team:
    if not under_torchrun():
        return Team(open_device(kind, arch))
    from warpsmith.train.distributed import DistributedTeam

    return DistributedTeam(kind, arch)
