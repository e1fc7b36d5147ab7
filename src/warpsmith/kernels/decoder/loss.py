"""The loss, on either side of the GEMM that gives the logits, which never reach memory.

That GEMM stores e = 2 ** y, for y = (logit - the target's logit) * log2(e) - headroom, and sums e and e * y along
each row. No pass has to find a row's greatest logit: bfloat16 has float32's range, so the target's is near enough
unless that token's loss is over 88 nats. Such a row is worked out again, slowly, with the headroom that it needs.
With t the target and w the weight of a token's loss:

    loss = log(sum e / e[t])        gradient of the logits = (e - one_hot(t) * sum e) * (w / sum e)

The first factor differs from e in one element of each row, and the second is folded into the GEMMs that follow.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpsmith.blocks import reduce_lanes
from warpsmith.blocks.reduce import dot
from warpsmith.blocks.vectors import Half
from warpsmith.builder import F32, F64, I32, U32, Builder, Kernel, Matrix, Ptr, kernel, maths
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.decoder.rows import (
    GROUP,
    RUN,
    THREADS,
    WARPS,
    Norm,
    is_own,
    load_run,
    normalized_dot,
    own_row,
    row_of,
    runs,
)

LOG2_E = math.log2(math.e)
HEADROOM = 64.0
_IGNORED_HEADROOM = 2.0**30  # so that all of its row is zero
_LARGEST_TOTAL = 2.0**64  # the GEMMs that follow need room too
_FLOAT16_TOTAL_BITS = 8.0
_SHARES = THREADS // WARPS
_FLIGHT = 8
Place = tuple[U32, U32]


def reference(logits: NDArray[Any], targets: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each row's loss, and the gradient of their sum."""
    rows = np.arange(len(targets))
    logarithms = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    gradient = np.exp(logarithms)
    gradient[rows, targets] -= 1
    return -logarithms[rows, targets], gradient


@made_once
def make_aim(half: Half, norm: Norm) -> Kernel:
    @kernel(threads=THREADS, dependent=True)
    def aim_at_targets(
        k: Builder,
        scales: Ptr[F32],
        aims: Ptr[F32],
        headroom: Ptr[F32],
        x: Matrix[half],  # type: ignore[valid-type]
        table: Matrix[half],  # type: ignore[valid-type]
        targets: Ptr[I32],
    ) -> None:
        """A warp for each token gives its inverse RMS, its target's logit, and the usual headroom."""
        k.wait_for_previous()
        at = own_row(k)
        is_counted, target = target_of(k, targets, table)
        scale, logit = normalized_dot(k, x.at(at, 0), table.at(target, 0), norm)
        with k.if_(k.lane_id == 0):
            k.store(scales + at, scale)
            k.store(aims + at, logit)
            k.store(headroom + at, k.select(is_counted, k.const(F32, HEADROOM), _IGNORED_HEADROOM))

    return aim_at_targets


def target_of(k: Builder, targets: Ptr[I32], table: Matrix[Any]) -> tuple[Any, U32]:
    """Whether this warp's token is counted, as it is unless its target is negative, and a row of the table."""
    target = k.load(targets + own_row(k))
    return target >= 0, k.minimum(target.bitcast(U32), table.rows - 1)


class _Row(NamedTuple):
    """A token's logits, for the rare one whose exponentials overflowed. Each lane takes every 32nd."""

    k: Builder
    x: Ptr[Any]
    table: Matrix[Any]
    """Without its padding."""
    width: int
    scale: F32
    aim: F32

    def _exponent(self, word: U32) -> F32:
        k, weights, total = self.k, self.table.at(word, 0), self.k.var(F32, 0.0)
        with k.loop(0, self.width, GROUP) as left:
            for run in range(0, GROUP, RUN):
                total.set(total + dot(k, load_run(k, self.x + left + run), load_run(k, weights + left + run)))
        return k.fma(total, self.scale, -self.aim) * LOG2_E

    def redo(self, room: F32, total: F32, moment: F32 | None = None, powers: Ptr[Any] | None = None) -> None:
        """If `total` is too large, sets these variables anew, and writes the exponentials again."""
        k = self.k
        with k.if_(total > _LARGEST_TOTAL):
            with k.loop(k.lane_id, self.table.rows, WARP_SIZE) as word:
                room.set(k.maximum(room, self._exponent(word)))
            room.set(reduce_lanes(k, k.maximum, room.get()))
            sums = [each for each in (total, moment) if each is not None]
            for each in sums:
                each.set(0.0)
            with k.loop(k.lane_id, self.table.rows, WARP_SIZE) as word:
                exponent = self._exponent(word) - room
                power = maths.exp2_approx(exponent)
                for each, term in zip(sums, (power, power * exponent), strict=False):
                    each.set(each + term)
                if powers is not None:
                    k.store(powers + word, power.to(powers.element))
            for each in sums:
                each.set(reduce_lanes(k, operator.add, each.get()))
            k.sync_warp()


def over_column(
    k: Builder,
    combine: Callable[[F32, F32], F32],
    identities: Sequence[float],
    rows: U32,
    terms: Callable[[Place], list[F32]],
    keep: Callable[[Place, list[F32]], None] | None = None,
) -> list[F32]:
    """Gives each warp its token's `terms`, combined down a column. Neighbouring threads read neighbouring tokens."""
    share, token = divmod(k.thread_id.x, WARPS)
    totals = [k.var(F32, each) for each in identities]
    with k.loop(share, rows, _FLIGHT * _SHARES) as first:
        wanted = [first + at * _SHARES for at in range(_FLIGHT)]
        places = [(k.minimum(row, rows - 1), k.block_id.x * WARPS + token) for row in wanted]
        for row, place, values in zip(wanted, places, [*map(terms, places)], strict=True):
            for total, value, identity in zip(totals, values, identities, strict=False):
                total.set(combine(total.get(), k.select(row < rows, value, identity)))
            if keep:
                with k.if_(row < rows):
                    keep(place, values)
    offers = k.shared(F32, (len(totals), WARPS, _SHARES), pad=1)
    for at, total in enumerate(totals):
        k.store(offers.at(at, token, share), total)
    k.barrier()
    return [reduce_lanes(k, combine, k.load(offers.at(at, k.warp_id, k.lane_id))) for at in range(len(totals))]


def _totals(k: Builder, *partials: Matrix[F32]) -> list[F32]:
    zeros = [0.0] * len(partials)
    return over_column(k, operator.add, zeros, partials[0].rows, lambda at: [k.load(each.at(*at)) for each in partials])


@made_once
def make_measure_loss(half: Half, width: int) -> Kernel:
    @kernel(threads=THREADS, dependent=True)
    def measure_loss(
        k: Builder,
        losses: Ptr[F32],
        sums: Matrix[F32],
        scales: Ptr[F32],
        aims: Ptr[F32],
        headroom: Ptr[F32],
        x: Matrix[half],  # type: ignore[valid-type]
        table: Matrix[half],  # type: ignore[valid-type]
        targets: Ptr[I32],
    ) -> None:
        """Each token's loss, and the headroom with which a second GEMM's exponentials would suit float16."""
        k.wait_for_previous()
        at, (is_counted, _) = own_row(k), target_of(k, targets, table)
        room, (total,) = k.var(k.load(headroom + at)), map(k.var, _totals(k, sums))
        _Row(k, x.at(at, 0), table, width, k.load(scales + at), k.load(aims + at)).redo(room, total)
        bits = maths.log2_approx(total) + room
        with k.if_(k.lane_id == 0):
            k.store(losses + at, k.select(is_counted, bits * math.log(2), 0.0))
            k.store(headroom + at, k.select(is_counted, bits - _FLOAT16_TOTAL_BITS, room))

    return measure_loss


@made_once
def make_start_backward(half: Half, norm: Norm) -> Kernel:
    width = norm.width

    @kernel(threads=THREADS, dependent=True)
    def start_backward(
        k: Builder,
        losses: Ptr[F32],
        factors: Ptr[F32],
        pulls: Ptr[F32],
        scaled_x: Ptr[half],  # type: ignore[valid-type]
        exponentials: Matrix[half],  # type: ignore[valid-type]
        sums: Matrix[F32],
        moments: Matrix[F32],
        scales: Ptr[F32],
        aims: Ptr[F32],
        headroom: Ptr[F32],
        x: Matrix[half],  # type: ignore[valid-type]
        table: Matrix[half],  # type: ignore[valid-type]
        targets: Ptr[I32],
        loss_scale: Ptr[F64],
        share: Ptr[F32],
    ) -> None:
        """Each token's loss, weighted by `share` of the loss scale, and what the head's two gradients need.

        With E the exponentials as this leaves them, and W the head's weights:

            dW = E.T @ scaled_x        dx = factors * (E @ W) - pulls * x
        """
        k.wait_for_previous()
        at, (is_counted, target) = own_row(k), target_of(k, targets, table)
        scale, aim, room = k.load(scales + at), k.load(aims + at), k.var(k.load(headroom + at))
        weight = k.select(is_counted, k.load(loss_scale).to(F32) * k.load(share), 0.0)
        total, moment = map(k.var, _totals(k, sums, moments))
        _Row(k, x.at(at, 0), table, width, scale, aim).redo(room, total, moment, exponentials.at(at, 0))
        inverse = k.select(is_counted, maths.reciprocal_approx(total), 0.0)
        factor = weight * scale * inverse
        for column, values in [(column, load_run(k, x.at(at, column))) for column in runs(k, width)]:
            with k.if_(is_own(k, column)):
                k.store_vec(row_of(scaled_x, at, width) + column, [(value * factor).to(half) for value in values])
        with k.if_(k.lane_id == 0):
            logits_dot_gradient = k.fma(moment, inverse, room) * (weight * math.log(2))
            k.store(losses + at, k.select(is_counted, (maths.log2_approx(total) + room) * math.log(2), 0.0))
            k.store(factors + at, factor)
            k.store(pulls + at, logits_dot_gradient * (scale * scale * norm.share))
            k.store(exponentials.at(at, target), (maths.exp2_approx(-room) - total).to(half))

    return start_backward
