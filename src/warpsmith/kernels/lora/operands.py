"""What LoRA's kernels share: how their matrices are given, and how fused ones are cut into parts."""

import operator
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import tree, wgmma
from warpsmith.builder import F32, U32, Builder, Nullable, Ptr, Record
from warpsmith.kernels.gemm.call import element_of
from warpsmith.pointwise import Element
from warpsmith.rounding import round_up

BAND = wgmma.ROWS
"""Tokens come in bands of so many."""
_RANK_UNIT = 16  # the narrowest panel
_RING_BYTES, _MOST_STAGES = 110 * 1024, 8  # two blocks fit in an SM

Inverse = Annotated[Ptr[F32], Nullable]


class Scaled(NamedTuple):
    """A matrix, and if it has 8 bits, the float32 number that undoes its scale."""

    values: Any
    inverse: Any = None

    @property
    def element(self) -> Element:
        """The type of its values."""
        return element_of(self.values.dtype, "an adapter's operand")


class Parts(NamedTuple):
    """Up to three matrices that are fused along x's columns. Each has `rank` columns of the thin matrices."""

    rank: U32
    second: U32
    third: U32
    """Where those two start, or else the end."""

    @staticmethod
    def of(rank: int, firsts: Sequence[int], end: int) -> bytes:
        """The host's side."""
        return _PARTS.pack((rank, *(*firsts, end, end)[1:3]))

    def first_rank(self, column: U32) -> U32:
        """Of the part that has this column of x."""
        return ((column >= self.second).to(U32) + (column >= self.third).to(U32)) * self.rank


_PARTS = Record(Parts)


def padded_rank(rank: int) -> int:
    """How many columns a kernel works out."""
    return round_up(rank, _RANK_UNIT)


def stages_of(stage_bytes: int) -> int:
    """How many a ring has."""
    return min(_RING_BYTES // stage_bytes, _MOST_STAGES)


def product_of(k: Builder, *numbers: Ptr[F32]) -> F32:
    """Of those that are not null."""
    return tree(operator.mul, [k.load_if(~each.is_null, each, 1.0) for each in numbers])
