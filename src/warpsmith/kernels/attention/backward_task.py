"""The arithmetic of the backward pass, for both main loops.

With weights P = exp(scale * q @ k.T - lse) and slopes dS = P * (do @ v.T - delta), the gradients are

    dq = scale * dS @ k        dk = scale * dS.T @ q        dv = P.T @ do

A task owns a tile of rows of one side, the queries (q, do) or the keys (k, v), and tiles of the other side stream past
it. So each side computes P and dS for itself. That is seven products where five would do, but no task adds to
another's sums: nothing waits, and the order of every sum depends on the shape alone.

The sides mirror each other. With its own (x, y) and the streamed (u, w), each gets P from x @ u.T and dS from y @ w.T,
and adds dS @ u to the gradient of x. The keys also add P @ w to that of y.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warpsmith.blocks.fragment import Fragment
from warpsmith.blocks.mma import Factor
from warpsmith.blocks.shared_tile import Index, SharedTile
from warpsmith.build import F32, I32, U32, maths
from warpsmith.kernels.attention.backward_frame import Frame, GradientTile
from warpsmith.kernels.attention.backward_stages import DELTAS, LOGS, TILE, Stages, Statistic
from warpsmith.kernels.attention.online_softmax import Mask, hiding


class Place(NamedTuple):
    """Of a tile in the arrays of its side."""

    batch: U32
    head: U32
    top: U32


class Side(NamedTuple):
    """Which tiles a task meets. It goes away from the diagonal, so only its first steps can need a mask."""

    frame: Frame
    owns_keys: bool

    @property
    def length(self) -> U32:
        return self.frame.sizes.keys if self.owns_keys else self.frame.sizes.queries

    @property
    def tiles(self) -> U32:
        return self.frame.sizes.key_tiles if self.owns_keys else self.frame.sizes.query_tiles

    @property
    def other(self) -> "Side":
        return Side(self.frame, not self.owns_keys)

    def steps(self, top: U32) -> U32:
        """For the task whose rows start here. There is at least one, even if its mask hides everything."""
        count = self.other.tiles
        if self.frame.variant.causal:
            diagonal = (top // TILE).extremum(count - 1, minimum=True)
            count = count - diagonal if self.owns_keys else diagonal + 1
        return count * self.frame.sizes.group.value if self.owns_keys else count

    @property
    def masked_steps(self) -> U32 | int:
        return self.frame.sizes.group.value if self.owns_keys and self.frame.variant.grouped else 1

    def met(self, own: Place, left: U32) -> Place:
        """The streamed tile after which `left` steps remain. Keys meet each tile in all their query heads in turn."""
        group = self.frame.sizes.group
        if not self.owns_keys:
            return Place(own.batch, group.quotient(own.head), left * TILE)
        later, head = group.split(left)
        return Place(own.batch, own.head * group.value + head, (self.other.tiles - 1 - later) * TILE)


class Task:
    """One tile's sums. `accumulator` is the class of either kind."""

    def __init__(self, side: Side, place: Place, accumulator: Callable[..., Any], stages: Stages, stage: Index) -> None:
        k = self.k = stages.k
        self.side, self.place, self.frame = side, place, side.frame
        self.scores, self.changes = (accumulator(k, F32, (TILE, TILE)) for _ in range(2))
        self.sums = [accumulator(k, F32, (TILE, self.frame.variant.size)) for _ in range(1 + side.owns_keys)]
        self.own: Sequence[Factor] = stages.tiles(stage)
        kinds = () if side.owns_keys else (LOGS, DELTAS)
        self._own_statistics = [stages.of_rows(stage, kind, self.scores.layout) for kind in kinds]

    def hold(self) -> None:
        """Takes its own rows into registers."""
        self.own = [self._in_registers(each) for each in self.own]

    def score(self, streamed: Sequence[SharedTile[Any]], which: int) -> None:
        """Starts x @ u.T for 0, and y @ w.T for 1."""
        (self.scores, self.changes)[which].mma(self.own[which], streamed[which].T, accumulate=False)

    def add(self, factors: Sequence[Fragment[Any]], streamed: Sequence[SharedTile[Any]]) -> None:
        """Starts adding dS @ u and, for keys, P @ w. `factors` are dS and P."""
        for sums, factor, tile in reversed(list(zip(self.sums, factors, streamed, strict=False))):
            sums.mma(factor.to(self.frame.variant.element), tile)

    def first_mask(self) -> Mask | None:
        """For the first tile that it meets, in each head."""
        side, top, causal = self.side, self.place.top, self.frame.variant.causal
        left = side.met(self.place, side.steps(top) - 1).top
        if not side.owns_keys:
            return hiding(top, left, side.other.length, causal)
        return _hiding_earlier_columns(top - left) if causal else None

    def weights(self, scores: Fragment[F32], stages: Stages, stage: Index, mask: Mask | None) -> Fragment[F32]:
        factor = self.frame.sizes.scale * math.log2(math.e)
        logs = self._statistic(stages, stage, LOGS)
        places = zip(scores.values, scores.layout.places, strict=True)
        exponents = Fragment(scores.layout, [self.k.fma(score, factor, -logs(*place)) for score, place in places])
        return (mask(exponents) if mask else exponents).map(maths.exp2_approx)

    def slopes(self, weights: Fragment[F32], changes: Fragment[F32], stages: Stages, stage: Index) -> Fragment[F32]:
        deltas = self._statistic(stages, stage, DELTAS)
        places = zip(weights.values, changes.values, weights.layout.places, strict=True)
        return Fragment(weights.layout, [weight * (change - deltas(*place)) for weight, change, place in places])

    def finish(self) -> list[Fragment[Any]]:
        """The gradients as the hook leaves them, rounded."""
        frame, (batch, head, top) = self.frame, self.place
        gradients = [each.finish() for each in self.sums]
        gradients[0] = gradients[0].map(lambda total: total * frame.sizes.scale)
        finished = []
        for which, (gradient, own) in enumerate(zip(gradients, self.own, strict=False), self.side.owns_keys):
            value = self._in_registers(own).moved(top)
            tile = GradientTile(int(which), gradient.moved(top), value, batch, head, self.side.length)
            result = frame.variant.finish(self.k, tile, *frame.finish_arguments)
            finished.append(Fragment(gradient.layout, result.to(frame.variant.element).values))
        return finished

    def store(self, finished: Sequence[Fragment[Any]], staging: SharedTile[Any]) -> None:
        """As many columns at a time as `staging` has."""
        (batch, head, top), width = self.place, staging.shape[1]
        for gradient, (pointer, strides) in zip(finished, self.frame.gradients[self.side.owns_keys :], strict=False):
            for left in range(0, gradient.layout.width, width):
                rows = strides.of_head(pointer + left, batch, head, self.side.length)
                rows.store(gradient.columns(left, width), top, staging)

    def _in_registers(self, own: Factor) -> Fragment[Any]:
        return own if isinstance(own, Fragment) else self.sums[0].layout.load(own)

    def _statistic(self, stages: Stages, stage: Index, kind: int) -> Statistic:
        return stages.of_columns(stage, kind) if self.side.owns_keys else self._own_statistics[kind]


def _hiding_earlier_columns(ahead: U32) -> Mask:
    """Hides the queries before each key, where the tile's first key is this far past its first query."""

    def mask(exponents: Fragment[F32]) -> Fragment[F32]:
        layout = exponents.layout
        first = (ahead + layout.corner[0] - layout.corner[1]).bitcast(I32)
        offsets = zip(exponents.values, layout.offsets, strict=True)
        return Fragment(layout, [layout.k.select(first > right - down, -math.inf, x) for x, (down, right) in offsets])

    return mask
