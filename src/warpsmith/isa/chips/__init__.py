"""The targets, and what is the same on all of them.

A chip is a row of data in its generation's file. To add one, write its row and list it in `CHIPS`: it has the
instructions and encodings of the features that it names, and no others.
"""

from warpsmith.errors import InputError
from warpsmith.isa.chips import ampere, blackwell, hopper, turing
from warpsmith.isa.chips.chip import Chip as Chip
from warpsmith.isa.chips.features import Feature as Feature

SM80, SM86, SM89, SM90, SM90A = ampere.SM80, ampere.SM86, ampere.SM89, hopper.SM90, hopper.SM90A
"""The targets. Wherever one is taken, so is its name, such as `"sm_90"`."""
SM75, SM87 = turing.SM75, ampere.SM87
CHIPS = {chip.name: chip for chip in (SM75, SM80, SM86, SM87, SM89, SM90, SM90A, *blackwell.TARGETS)}

WARP_SIZE = 32
WARPS_IN_GROUP = 4
WARPGROUP_SIZE = WARPS_IN_GROUP * WARP_SIZE
WORD_BYTES = 16  # of one instruction
VECTOR_BYTES = 16  # the most that a thread moves by one access
LINE_BYTES = 128  # of the L2 cache
MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)
QUARTERS = 4  # of an SM. A warp takes all its registers from one
REGISTER_GRANULE = 8  # a thread's are handed out in multiples of this
MAX_REGISTERS = 255
REGISTER_BUDGETS = range(24, 257, REGISTER_GRANULE)  # that a warpgroup may ask for, for each thread
RESERVED_REGISTERS = 2  # the top two of those declared fault when used (measured on an H100)
SHARED_GRANULE_BYTES = 128  # a block's shared bytes are handed out in multiples of this


def chip_named(arch: str | Chip) -> Chip:
    """The chip of a name such as `sm_86`."""
    if isinstance(arch, Chip):
        return arch
    if not isinstance(arch, str) or arch not in CHIPS:
        raise InputError(f"unknown target {arch!r}; the targets are {', '.join(CHIPS)}")
    return CHIPS[arch]


def fullest_target(chip: Chip) -> Chip:
    """The target with the most features that this chip's cards run: its `a` target, if it has one."""
    return next((each for each in CHIPS.values() if each.sm == chip.sm and each.accelerated), chip)


def targets_with(feature: Feature) -> str:
    """Their names, for a message."""
    return " or ".join(chip.name for chip in CHIPS.values() if chip.has(feature))


def target_in_elf_flags(flags: int, abi_version: int) -> str:
    """The name that a cubin's header gives its target, which need not be one that we know."""
    sm, accelerated = (flags & 0xFF, flags & 0x800) if abi_version < 8 else (flags >> 8 & 0xFF, flags & 0x8)
    return f"sm_{sm}{'a' if accelerated else ''}"
