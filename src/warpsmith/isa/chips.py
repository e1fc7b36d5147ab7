"""The targets. A chip is a row of data; table entries name the generations that have them."""

from dataclasses import dataclass, replace

from warpsmith.errors import InputError

WARP_SIZE = 32
WARPS_IN_GROUP = 4
WARPGROUP_SIZE = WARPS_IN_GROUP * WARP_SIZE
WORD_BYTES = 16  # of one instruction
VECTOR_BYTES = 16  # the most that a thread moves by one access
MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)
REGISTERS_PER_SM = 65536
QUARTERS = 4  # of an SM. A warp takes all its registers from one
REGISTER_GRANULE = 8  # a thread's are handed out in multiples of this
MAX_REGISTERS = 255
REGISTER_BUDGETS = range(24, 257, REGISTER_GRANULE)  # that a warpgroup may ask for, for each thread
RESERVED_REGISTERS = 2  # the top two of those declared fault when used (measured on an H100)
SYSTEM_SHARED_BYTES = 1024  # that each block has besides its own
SHARED_GRANULE_BYTES = 128  # a block's own are handed out in multiples of this

# Offsets in constant bank 0 that are the same on every chip.
BLOCK_DIM_OFFSET = 0x0
GRID_DIM_OFFSET = 0xC
STACK_POINTER_OFFSET = 0x28
DYNAMIC_SHARED_OFFSET = 0x2C
PARAMS_ADDRESS_OFFSET = 0x198  # from sm_90 on: the generic address of the parameter block


@dataclass(frozen=True, eq=False, slots=True)
class Chip:
    name: str
    sm: int
    param_offset: int
    """Where kernel parameters start in constant bank 0."""
    descriptor_offset: int
    """Where the 64-bit descriptor for global accesses is in constant bank 0."""
    shared_base: int
    """The address of a block's first shared byte; the system keeps those below it."""
    max_shared_bytes: int
    prints_descriptor: bool
    """Whether nvdisasm shows the descriptor register of a global access."""
    accelerated: bool = False
    """An `a` target, whose extra features later chips need not have."""

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


SM86 = Chip(
    "sm_86",
    sm=86,
    param_offset=0x160,
    descriptor_offset=0x118,
    shared_base=0,
    max_shared_bytes=99 * 1024,
    prints_descriptor=False,
)
SM80 = replace(SM86, name="sm_80", sm=80, max_shared_bytes=163 * 1024)
SM89 = replace(SM86, name="sm_89", sm=89)
SM90 = Chip(
    "sm_90",
    sm=90,
    param_offset=0x210,
    descriptor_offset=0x208,
    shared_base=0x400,
    max_shared_bytes=227 * 1024,
    prints_descriptor=True,
)
SM90A = replace(SM90, name="sm_90a", accelerated=True)

CHIPS = {chip.name: chip for chip in (SM80, SM86, SM89, SM90, SM90A)}

EVERY = frozenset(CHIPS.values())
AMPERE = frozenset({SM80, SM86, SM89})
HOPPER = frozenset({SM90, SM90A})
FROM_ADA = HOPPER | {SM89}
VERIFIED = HOPPER
"""The targets on whose cards the tests have been run."""


def chip_named(arch: str | Chip) -> Chip:
    if isinstance(arch, Chip):
        return arch
    if not isinstance(arch, str) or arch not in CHIPS:
        raise InputError(f"unknown target {arch!r}; the targets are {', '.join(CHIPS)}")
    return CHIPS[arch]
