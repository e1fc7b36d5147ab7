"""A warp's work on one token's row of 16-bit values, and the row's RMS norm."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from warpsmith.blocks import reduce_lanes, tree
from warpsmith.blocks.reduce import dot
from warpsmith.blocks.vectors import Half
from warpsmith.builder import F32, I32, U32, U64, Builder, Kernel, Matrix, Ptr, kernel, maths
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.isa.chips import VECTOR_BYTES, WARP_SIZE
from warpsmith.pointwise.spread import CHUNK

GROUP = CHUNK
"""How many columns each partial sum of a row covers, here and in the GEMMs' epilogues."""
WARPS = 8
"""In a block, each with a row of its own."""
THREADS = WARPS * WARP_SIZE
RUN = 8
"""The neighbouring columns that a lane moves at once."""


class Norm(NamedTuple):
    """RMSNorm, but for its gain."""

    width: int
    """As stored."""
    epsilon: float
    padding: float = 0
    """How many of the columns are zeros that the mean leaves out."""

    @classmethod
    def identity(cls, width: int) -> "Norm":
        """One that scales every row by 1, since no column has a share in its mean."""
        return cls(width, 1.0, -math.inf)

    @property
    def share(self) -> float:
        """Of one column in the mean."""
        return 1 / (self.width - self.padding)

    def inverse_rms(self, squares: Any) -> Any:
        """From a row's sum of squares, in a kernel or a pointwise program."""
        return maths.rsqrt_approx(maths.fma(squares, self.share, self.epsilon))


def own_row(k: Builder) -> U32:
    return k.block_id.x * WARPS + k.warp_id


def row_of(array: Ptr[Any], row: U32, width: int) -> Ptr[Any]:
    return array + row.to(U64) * width


def runs(k: Builder, width: int) -> Iterator[U32]:
    """The first column of each of a lane's runs. Lanes past the end repeat the last group's, and must not count."""
    for first in range(0, width, RUN * WARP_SIZE):
        column = k.lane_id * RUN + first
        if first + RUN * WARP_SIZE > width:
            column = k.select(column < width, column, column % GROUP + (width - GROUP))
        yield column


def is_own(k: Builder, column: U32) -> Any:
    """Whether a run of `runs` is this lane's, and no repeat."""
    return column // RUN % WARP_SIZE == k.lane_id


def load_run(k: Builder, start: Ptr[Any]) -> list[F32]:
    step = min(VECTOR_BYTES // start.element.dtype.itemsize, RUN)
    return [value.to(F32) for at in range(0, RUN, step) for value in k.load_vec(start + at, step)]


def dot_rows(k: Builder, left: Ptr[Any], right: Ptr[Any], width: int) -> F32:
    """Every lane gets the dot product of two rows."""
    shares = [
        k.select(is_own(k, column), dot(k, load_run(k, left + column), load_run(k, right + column)), 0.0)
        for column in runs(k, width)
    ]
    return reduce_lanes(k, operator.add, tree(operator.add, shares))


def normalized_dot(k: Builder, x: Ptr[Any], weights: Ptr[Any], norm: Norm) -> tuple[F32, F32]:
    """The inverse RMS of x, and the logit of x with one row of the weights."""
    scale = norm.inverse_rms(dot_rows(k, x, x, norm.width))
    return scale, scale * dot_rows(k, x, weights, norm.width)


@made_once
def make_clear_rows(half: Half) -> Kernel:
    @kernel(threads=THREADS, dependent=True)
    def clear_rows(k: Builder, x: Matrix[half], chosen: Ptr[I32]) -> None:  # type: ignore[valid-type]
        """Zeros in each row whose flag is set."""
        k.wait_for_previous()
        k.exit_if(k.load(chosen + own_row(k)) == 0)
        with k.loop(k.lane_id * RUN, x.cols, RUN * WARP_SIZE) as column:
            k.store_vec(x.at(own_row(k), column), [k.const(F32, 0.0).to(half)] * RUN)

    return clear_rows
