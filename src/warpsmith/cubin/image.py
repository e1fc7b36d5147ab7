"""One kernel's machine code and what it needs to run, apart from any container."""

from dataclasses import dataclass
from typing import NamedTuple

from warpsmith.isa.chips import Chip


class ParamSlot(NamedTuple):
    offset: int
    """From the chip's `param_offset`."""
    size: int


@dataclass(frozen=True, slots=True)
class KernelImage:
    name: str
    chip: Chip
    code: bytes
    params: tuple[ParamSlot, ...]
    registers: int
    """As declared: the highest register used, plus three."""
    shared_bytes: int = 0
    """Static shared memory, not counting what the system keeps below the chip's `shared_base`."""
    barriers: int = 0
    threads: tuple[int, int, int] | None = None
    """The block size, if the kernel requires one."""
