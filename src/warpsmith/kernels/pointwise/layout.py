"""From the shapes and strides of a call's arrays: how the kernel walks each, and how much a thread takes."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from warpsmith.runtime.view import dense_strides

VECTOR_BYTES = 16
THREADS = 256
NARROW_LIMIT = 2**31 - 2**16
"""Positions and offsets under this, which leaves room for a last block, take 32 bits."""
FEW_ELEMENTS = 2**15
"""Up to here, the GPU has a thread to spare for every element, and the shortest thread is fastest."""
_MANY_BYTES = 2**21
_BYTES_IN_FLIGHT = 32  # a thread's loads, enough to cover the memory's latency
_MOST_ELEMENTS, _MOST_REGISTERS, _MOST_OPERATIONS = 16, 96, 600


class Walk(Enum):
    """How an array's offset follows the position in the result."""

    CONSTANT = auto()
    DENSE = auto()
    ROWS = auto()
    """Contiguous along the last axis."""
    REPEATED = auto()
    """Constant along the last axis."""
    STEPPED = auto()

    @property
    def is_strided(self) -> bool:
        return self not in (Walk.CONSTANT, Walk.DENSE)


class Array(NamedTuple):
    """One that the kernel loads or stores."""

    strides: tuple[int, ...]
    """For each axis of the result, with 0 where it is broadcast."""
    itemsize: int
    misalignment: int
    """Of its address, in bytes."""
    is_read: bool
    is_written: bool


class Access(NamedTuple):
    walk: Walk
    is_vector: bool
    """Whether a run of its elements moves by one instruction."""


class Layout(NamedTuple):
    """All that the code depends on. Lengths and strides are launch parameters."""

    accesses: tuple[Access, ...]
    axes: int
    is_wide: bool
    run: int
    """How many neighbouring elements a thread takes together."""
    runs: int
    """How many of those it takes. With none, every thread takes a single element."""
    straddles: bool
    """Whether a run may end in the row after the one that it starts in."""


def plan_layout(
    shape: Sequence[int], arrays: Sequence[Array], registers: int, operations: int
) -> tuple[Layout, tuple[int, ...], int]:
    """The layout, the kernel's last parameters and its grid, for a program of this size."""
    lengths, strides = merged_axes(shape, [array.strides for array in arrays])
    count = math.prod(lengths)
    walks = [_walk(lengths, own) for own in strides]
    reach = max(sum((length - 1) * abs(step) for length, step in zip(lengths, own, strict=True)) for own in strides)
    is_wide, is_strided = max(count, reach) >= NARROW_LIMIT, any(walk.is_strided for walk in walks)

    def is_vector(at: int, run: int) -> bool:
        rows_line_up = walks[at] is Walk.ROWS and not any(each % run for each in (lengths[-1], *strides[at][:-1]))
        return (walks[at] is Walk.DENSE or rows_line_up) and not arrays[at].misalignment % (run * arrays[at].itemsize)

    most = max(1, min(_MOST_ELEMENTS, _MOST_REGISTERS // max(registers, 1), _MOST_OPERATIONS // operations))
    streamed = [array for array, own in zip(arrays, strides, strict=True) if all(own)]
    widest = max((array.itemsize for array in streamed), default=VECTOR_BYTES)
    run = _power_of_two(min(VECTOR_BYTES // widest, most, lengths[-1]))
    # Separate loads of a run meet in the L1 cache, but separate stores would each go out as a part of a sector.
    while run > 1 and not all(is_vector(at, run) for at, array in enumerate(arrays) if array.is_written):
        run //= 2
    loaded = run * sum(array.itemsize for array in streamed if array.is_read)
    wanted = _BYTES_IN_FLIGHT if count * widest >= _MANY_BYTES else VECTOR_BYTES // 2
    runs = _power_of_two(min(most // run, -(-wanted // max(loaded, run * widest))))
    if count <= FEW_ELEMENTS:
        run, runs = 1, 0

    accesses = tuple(Access(walk, run > 1 and is_vector(at, run)) for at, walk in enumerate(walks))
    layout = Layout(accesses, len(lengths), is_wide, run, runs, is_strided and lengths[-1] % run != 0)
    tiles, left = divmod(count, THREADS * run * runs) if runs else (0, count)
    divisions = [number for length in lengths[1:] for number in (length, *inverse_of(length, 64 if is_wide else 32))]
    steps = [step for walk, own in zip(walks, strides, strict=True) if walk.is_strided for step in own]
    return layout, (count, tiles, *divisions, *steps), tiles + -(-left // THREADS)


def merged_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """The lengths and each array's strides, with neighbouring axes joined where they line up in all."""
    axes: list[tuple[int, ...]] = []
    for length, *own in zip(shape, *strides, strict=True):
        if axes and all(outer == inner * length for outer, inner in zip(axes[-1][1:], own, strict=True)):
            axes[-1] = (axes[-1][0] * length, *own)
        elif length != 1:
            axes.append((length, *own))
    lengths, *merged = map(list, zip(*axes or [(1, *[0] * len(strides))], strict=True))
    return lengths, merged


def _walk(lengths: Sequence[int], strides: Sequence[int]) -> Walk:
    if not any(strides):
        return Walk.CONSTANT
    if tuple(strides) == dense_strides(lengths):
        return Walk.DENSE
    return {0: Walk.REPEATED, 1: Walk.ROWS}.get(strides[-1], Walk.STEPPED)


def inverse_of(length: int, bits: int) -> tuple[int, int]:
    """m and s such that n // length = n * m >> bits + s, for n under 2**(bits - 1) and a length of 2 or more."""
    shift = (length - 1).bit_length() - 1
    return -(-(1 << bits + shift) // length), shift


def _power_of_two(limit: int) -> int:
    return 1 << limit.bit_length() - 1
