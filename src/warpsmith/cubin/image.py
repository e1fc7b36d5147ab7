"""One kernel's machine code and what it needs to run, apart from any container."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from warpsmith.errors import CubinError
from warpsmith.isa.chips import (
    MAX_REGISTERS,
    MAX_THREADS,
    RESERVED_REGISTERS,
    Chip,
    Feature,
    targets_with,
)
from warpsmith.isa.families.flow import BAR
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.occupancy import most_threads
from warpsmith.isa.operands import R

MAX_PARAM_BYTES = 4096
MAX_STATIC_SHARED_BYTES = 48 * 1024
MAX_BARRIERS = 16
MAX_CLUSTER_BLOCKS = 8  # more need a card's special permission
MAX_BLOCK = (1024, 1024, 64)
_MAX_PARAM_ALIGNMENT = 16


class ParamSlot(NamedTuple):
    """Where a kernel's parameter lies, and its size in bytes."""

    offset: int
    """From the chip's `param_offset`."""
    size: int


@dataclass(frozen=True, slots=True)
class KernelImage:
    """One kernel's code and resources."""

    name: str
    chip: Chip
    code: bytes
    params: tuple[ParamSlot, ...]
    registers: int
    """As declared: the highest register used, plus three."""
    shared_bytes: int = 0
    """Its own shared memory: neither what the system keeps below the chip's `shared_base`, nor what a caller adds."""
    barriers: int = 0
    threads: tuple[int, int, int] | None = None
    """The block size, if the kernel requires one."""
    stack_bytes: int = 0
    """Local memory for each thread."""
    cluster: tuple[int, int, int] | None = None
    """The blocks of a cluster, if the kernel runs in clusters."""
    large_static_shared: bool = False
    """It comes from a cubin that declares more static shared memory than ptxas allows on every target."""

    @property
    def dynamic_shared_bytes(self) -> int:
        """What of `shared_bytes` each launch must ask for: all of it, if it is too much to be static."""
        return 0 if self.large_static_shared or self.shared_bytes <= MAX_STATIC_SHARED_BYTES else self.shared_bytes

    @property
    def static_shared_bytes(self) -> int:
        """What of `shared_bytes` its cubin declares."""
        return self.shared_bytes - self.dynamic_shared_bytes

    @property
    def param_bytes(self) -> int:
        """The size of its block of parameters."""
        return max((offset + size for offset, size in self.params), default=0)


def param_alignment(size: int) -> int:
    """The natural alignment of a parameter of this many bytes."""
    return min(size & -size, _MAX_PARAM_ALIGNMENT) or 1


def lay_out_params(
    sizes: Sequence[int],
    fixed: Mapping[int, int | None] | None = None,
    wide: Mapping[int, int] | None = None,
    base: int = 0,
) -> tuple[ParamSlot, ...]:
    """Places parameters of these byte sizes in order, each at its natural alignment or its `fixed` offset.

    `wide` has the alignment of those that need more. It holds in the constant bank, where the block starts
    at `base`, not in the block.
    """
    slots, end = [], 0
    for at, size in enumerate(sizes):
        if size < 1:
            raise CubinError(f"a parameter must have at least one byte, got {size}")
        alignment, offset = param_alignment(size), (fixed or {}).get(at)
        alignment = (wide or {}).get(at, alignment)
        if offset is None:
            offset = end + -(base + end) % alignment
        if offset < end or (base + offset) % alignment:
            raise CubinError(f"parameter {at} must start at a multiple of {alignment} from {end} on, not at {offset}")
        slots.append(ParamSlot(offset, size))
        end = offset + size
    if end > MAX_PARAM_BYTES:
        raise CubinError(
            f"the parameters take {end} bytes and the limit is {MAX_PARAM_BYTES}; pass the rest in an array"
        )
    return tuple(slots)


def block_problem(block: Sequence[int], registers: int, chip: Chip) -> str | None:
    """Why no block of this shape can run, if none can."""
    threads = math.prod(block)
    if threads > MAX_THREADS or not all(1 <= n <= most for n, most in zip(block, MAX_BLOCK, strict=True)):
        return f"a block is 1 to {MAX_THREADS} threads, within {MAX_BLOCK}; got {block}"
    if threads > most_threads(chip, registers):
        return (
            f"{threads} threads of {registers} registers do not fit an SM; "
            f"use at most {most_threads(chip, registers)} threads, or fewer registers"
        )
    return None


def cluster_problem(cluster: Sequence[int], chip: Chip) -> str | None:
    """Why no cluster of this shape can run, if none can."""
    if not chip.has(Feature.CLUSTERS):
        return f"{chip} has no clusters; they need {targets_with(Feature.CLUSTERS)}"
    if min(cluster) < 1 or math.prod(cluster) > MAX_CLUSTER_BLOCKS:
        return f"a cluster is 1 to {MAX_CLUSTER_BLOCKS} blocks; got {cluster}"
    return None


def make_image(
    name: str,
    chip: Chip,
    instructions: Sequence[Instruction],
    code: bytes,
    params: Sequence[ParamSlot] = (),
    shared_bytes: int = 0,
    threads: tuple[int, int, int] | None = None,
    registers: int | None = None,
) -> KernelImage:
    """The image of `code`, which encodes `instructions`, with the resources that they need."""
    registers, barriers = registers or registers_needed(name, instructions), barriers_needed(instructions)
    return fitting(KernelImage(name, chip, code, tuple(params), registers, shared_bytes, barriers, threads))


def registers_needed(name: str, instructions: Iterable[Instruction]) -> int:
    """How many registers a function must declare to hold those that it names."""
    highest = 0
    for instruction in instructions:
        for first, width in instruction.groups():
            if first.file is R and highest < first.index + width and first.index < R.count:
                highest = min(first.index + width, R.count) - 1
    registers = highest + 1 + RESERVED_REGISTERS
    if registers > MAX_REGISTERS:
        last = R[MAX_REGISTERS - RESERVED_REGISTERS - 1]
        raise CubinError(f"{name} uses {R[highest]}, which the hardware keeps; stay at or below {last}")
    return registers


def barriers_needed(instructions: Iterable[Instruction]) -> int:
    """How many named barriers it must declare: all of them, if a register chooses one."""
    numbers = [each["number"] for each in instructions if each.variant.op is BAR]
    return max((number + 1 if isinstance(number, int) else MAX_BARRIERS for number in numbers), default=0)


def fitting(image: KernelImage) -> KernelImage:
    """The image, if its chip can run it."""
    name, chip, shared_bytes = image.name, image.chip, image.shared_bytes
    if not 0 <= shared_bytes <= chip.max_shared_bytes:
        raise CubinError(
            f"{name} needs {shared_bytes} bytes of shared memory; {chip} allows up to {chip.max_shared_bytes}"
        )
    if image.threads and (problem := block_problem(image.threads, image.registers, chip)):
        raise CubinError(f"{name}: {problem}")
    return image
