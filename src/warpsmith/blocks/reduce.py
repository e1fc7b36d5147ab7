"""Reductions in a fixed order, so that a sum has the same bits on every run."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from warpsmith.build import Builder, Value
from warpsmith.isa.chips import WARP_SIZE

V = TypeVar("V", bound=Value)
Combine = Callable[[V, V], V]


def tree(combine: Combine[V], values: Sequence[V]) -> V:
    """Combines one thread's values pairwise, which keeps few alive and lets the pairs overlap."""
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    return combine(tree(combine, values[:middle]), tree(combine, values[middle:]))


def reduce_lanes(k: Builder, combine: Combine[V], value: V, lanes: int = WARP_SIZE) -> V:
    """Gives every lane the result for its aligned group of `lanes`, a power of two. `combine` must commute."""
    for step in range(lanes.bit_length() - 1):
        value = combine(value, k.shuffle_xor(value, 1 << step))
    return value


def across_warps(k: Builder, values: Sequence[V]) -> list[V]:
    """Each warp offers `values`, and lane i receives those of warp i modulo the number of warps.

    It has one barrier, and shared memory of its own. In a loop, put another barrier before the next pass.
    """
    warps = k.threads[0] // WARP_SIZE
    offers = k.shared(type(values[0]), (warps, len(values)))
    with k.if_(k.lane_id == 0):
        k.store_vec(offers.at(k.thread_id.x // WARP_SIZE, 0), values)
    k.barrier()
    return k.load_vec(offers.at(k.lane_id % warps, 0), len(values))


def reduce_block(k: Builder, combine: Combine[V], value: V) -> V:
    """Gives every thread the result for its block, which is a row of a power of two of whole warps."""
    (offered,) = across_warps(k, [reduce_lanes(k, combine, value)])
    return reduce_lanes(k, combine, offered, k.threads[0] // WARP_SIZE)
