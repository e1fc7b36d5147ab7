"""Reductions in a fixed order, so that a sum has the same bits on every run."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from warpsmith.builder import F32, I32, Builder, Shared, Value
from warpsmith.isa.chips import WARP_SIZE

V = TypeVar("V", bound=Value)
Combine = Callable[[V, V], V]


def tree(combine: Combine[V], values: Sequence[V]) -> V:
    """Combines one thread's values pairwise, which keeps few alive and lets the pairs overlap."""
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    return combine(tree(combine, values[:middle]), tree(combine, values[middle:]))


def dot(k: Builder, left: Sequence[F32], right: Sequence[F32]) -> F32:
    """Of one thread's values, from the first to the last."""
    total = left[0] * right[0]
    for a, b in zip(left[1:], right[1:], strict=True):
        total = k.fma(a, b, total)
    return total


def reduce_lanes(k: Builder, combine: Combine[V], value: V, lanes: int = WARP_SIZE) -> V:
    """Gives every lane the result for its aligned group of `lanes`, a power of two. `combine` must commute."""
    if lanes.bit_count() != 1 or not 0 < lanes <= WARP_SIZE:
        raise k.error(f"lanes must be a power of two up to {WARP_SIZE}, got {lanes}")
    for step in range(lanes.bit_length() - 1):
        value = combine(value, k.shuffle_xor(value, 1 << step))
    return value


def warp_maximum(k: Builder, value: F32) -> F32:
    """By one integer reduction in place of five shuffles. A NaN wins if it is a result of `maths.maximum`."""

    def flipped(bits: I32) -> I32:  # negative floats are in the reverse order of their bits
        return bits ^ (bits >> 31 & 0x7FFFFFFF)

    return flipped(k.reduce("max", flipped(value.bitcast(I32)))).bitcast(F32)


def offered_by_warps(k: Builder, values: Sequence[V]) -> Shared[V]:
    """Shared memory with a row for each warp, which holds that warp's `values`.

    It has one barrier, and memory of its own. In a loop, put another barrier before the next pass.
    """
    warps, left = divmod(math.prod(k.threads), WARP_SIZE)
    if left:
        raise k.error(f"a reduction over a block needs whole warps, got {k.threads} threads")
    offers = k.shared(type(values[0]), (warps, len(values)))
    with k.if_(k.lane_id == 0):
        k.store_vec(offers.at(k.warp_id, 0), values)
    k.barrier()
    return offers


def reduce_block(k: Builder, combine: Combine[V], value: V) -> V:
    """Gives every thread the result for its block."""
    offers = offered_by_warps(k, [reduce_lanes(k, combine, value)])
    warps = offers.shape[0]
    if warps.bit_count() == 1:
        return reduce_lanes(k, combine, k.load(offers.at(k.lane_id % warps, 0)), warps)
    return tree(combine, [k.load(offers.at(warp, 0)) for warp in range(warps)])
