"""Where a step keeps its vectors and its cache: in the order of mma.sync's fragments.

So a warp's load is 512 neighbouring bytes. From plain rows it would ask the L2 cache for parts of lines, and two to
four times as often. These functions give offsets in elements, from the builder's integers, Python's or NumPy's.
"""

from typing import Any

from warpsmith.blocks.fragment import QUAD
from warpsmith.kernels.decoder.rows import RUN

STRIP = QUAD * RUN
"""The columns that one load gives a warp of each of its rows."""
GROUP = 8
"""The rows in one load, which are slots or positions."""


def vectors_shape(slots: int, width: int) -> tuple[int, int, int]:
    """Of a vector for each slot."""
    return width // STRIP, slots, STRIP


def in_vectors(slots: Any, slot: Any, column: Any) -> Any:
    """In an array of `vectors_shape`."""
    return column // STRIP * (slots - 1) * STRIP + slot * STRIP + column


def in_cache(head_size: int, position: Any, is_value: Any, column: Any) -> Any:
    """In one head's cache. A group of positions has its keys, as operand B, and then its values, as A transposed."""
    row, wide = position % GROUP, GROUP * RUN
    key = in_vectors(GROUP, row, column)
    value = (
        (column // wide * 2 + row % 2) * (GROUP * STRIP) + column % wide // RUN * STRIP + row // 2 * RUN + column % RUN
    )
    return (position // GROUP * 2 + is_value) * (GROUP * head_size) + key + is_value * (value - key)
