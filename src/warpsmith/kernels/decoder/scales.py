"""Delayed scales: each 8-bit tensor of a step is multiplied by a number that the steps before it chose.

A tensor's `reference` is its largest magnitude of late. If a step finds one that saturated, or that lay so far under
its reference as to lose precision, the step is taken back, and so taken again with that reference set right.
Nothing else changes, so each try settles at least the first such tensor, and in practice nearly all of them.
"""

import math
import operator
from typing import NamedTuple

from warpsmith.blocks import reduce_block, tree
from warpsmith.builder import F32, F64, U32, Bool, Builder, Matrix, Ptr, kernel, maths
from warpsmith.isa.chips import MAX_THREADS

REFERENCE, SCALE, INVERSE = range(3)
"""The rows of the table of scales."""
UNKNOWN = 2.0**100
"""The reference of a tensor that has not yet been seen, which nothing suits."""
_FADING, _FALLING = 0.99, 0.5  # of a reference in each step: usually, and once half its legroom's bits are used
_NEGLIGIBLE = 2.0**-60  # no tensor needs a scale for less, and zeros suit any
_FRACTION_BITS = 23
_GOLDEN = 0x9E3779B9  # whose multiples spread the most evenly
_FLIGHT = 8


class Window(NamedTuple):
    """Where a tensor's largest magnitude may lie."""

    largest: float
    """Of its type."""
    headroom: float
    """How many times its reference it may be, at least."""
    legroom: float
    """How many times smaller."""
    is_dithered: bool
    """Whether its scale has new fraction bits in each step. Otherwise it is a power of two."""


@kernel(threads=MAX_THREADS, dependent=True)
def gather_maxima(k: Builder, largest: Ptr[F32], maxima: Ptr[F32], edges: Ptr[U32]) -> None:
    """A block for each tensor raises its `largest` to the greatest of its `maxima`, which lie between two `edges`."""
    k.wait_for_previous()
    tensor = k.block_id.x
    found, start, stop = k.var(k.load(largest + tensor)), k.load(edges + tensor), k.load(edges + tensor + 1)
    with k.loop(start + k.thread_id.x * 4, stop, _FLIGHT * 4 * MAX_THREADS) as first:
        places = [k.minimum(first + at * 4 * MAX_THREADS, stop - 4) for at in range(_FLIGHT)]
        values = [each for place in places for each in k.load_vec(maxima + place, 4)]
        found.set(maths.maximum(found, tree(maths.maximum, values)))
    greatest = reduce_block(k, maths.maximum, found.get())
    with k.if_(k.thread_id.x == 0):
        k.store(largest + tensor, greatest)


@kernel(threads=MAX_THREADS, dependent=True)
def choose_scales(
    k: Builder,
    table: Matrix[F32],
    must_repeat: Ptr[U32],
    loss: Ptr[F32],
    largest: Matrix[F32],
    windows: Matrix[F32],
    step: Ptr[U32],
) -> None:
    """Ends a step, and clears `largest`, which has a row for each replica. Launch one block.

    A step that must be repeated, or in which a tensor was not finite, gets a `loss` of NaN, which stops its update.
    """
    k.wait_for_previous()

    def judged(tensor: U32) -> tuple[F32, Bool]:
        """Its largest magnitude, and whether that was finite and outside its window."""
        found = k.var(F32, 0.0)
        with k.loop(0, largest.rows) as replica:
            found.set(maths.maximum(found, k.load(largest.at(replica, tensor))))
        top, _, legroom, _ = k.load_vec(windows.at(tensor, 0), 4)
        reference, scale = (k.load(table.at(row, tensor)) for row in (REFERENCE, SCALE))
        is_outside = (found * scale > top) | (found * legroom < reference)
        return found.get(), is_outside & (found > _NEGLIGIBLE) & (found < math.inf)

    misfits, strays = k.var(U32, 0), k.var(U32, 0)
    with k.loop(k.thread_id.x, table.cols, MAX_THREADS) as tensor:
        found, is_misfit = judged(tensor)
        misfits.set(misfits | is_misfit.to(U32))
        strays.set(strays | (~(found < math.inf)).to(U32))
    repeats, is_spoilt = (reduce_block(k, operator.or_, each.get()) != 0 for each in (misfits, strays))

    with k.loop(k.thread_id.x, table.cols, MAX_THREADS) as tensor:
        (found, is_misfit), before = judged(tensor), k.load(table.at(REFERENCE, tensor))
        with k.if_(is_misfit | (~repeats & (found > _NEGLIGIBLE) & (found < math.inf))):
            top, headroom, legroom, is_dithered = k.load_vec(windows.at(tensor, 0), 4)
            faded = before * k.select(found * maths.sqrt_approx(legroom) < before, k.const(F32, _FALLING), _FADING)
            reference = k.select(repeats, found, k.maximum(found, faded))
            fraction = k.select(is_dithered != 0, (k.load(step) + tensor) * _GOLDEN >> 32 - _FRACTION_BITS, 0)
            most = (top / headroom / reference).bitcast(U32)
            exponent = most - fraction >> _FRACTION_BITS  # the greatest that keeps the scale under it
            scale = ((exponent << _FRACTION_BITS) + fraction).bitcast(F32)
            for row, value in ((REFERENCE, reference), (SCALE, scale), (INVERSE, maths.reciprocal(scale))):
                k.store(table.at(row, tensor), value)
        with k.loop(0, largest.rows) as replica:
            k.store(largest.at(replica, tensor), 0.0)
    with k.if_(k.thread_id.x == 0):
        k.store(must_repeat, repeats.to(U32))
        with k.if_(repeats | is_spoilt):
            k.store(loss, math.nan)


@kernel(threads=1, dependent=True)
def take_back(k: Builder, step: Ptr[U32], taken: Ptr[F64], repeated: Ptr[U32], must_repeat: Ptr[U32]) -> None:
    """Undoes the counting of a step that must be repeated, in the log and in the schedule."""
    k.wait_for_previous()
    count = k.load(must_repeat)
    k.store(step, k.load(step) - count)
    k.store(taken, k.load(taken) - count.to(F64))
    k.store(repeated, k.load(repeated) + count)
