"""A stretch of one row of W, held in the registers of a group of threads."""

import functools
import itertools
from typing import NamedTuple

from warpsmith.build import F32, U32, U64
from warpsmith.build.memory import Cache
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.linear_step.step import Step, padded


class Tiling(NamedTuple):
    lanes: int
    """Threads to a row: a power of two."""
    held: int
    """Vectors to a thread."""
    width: int

    @classmethod
    def covering(cls, columns: int, width: int, most_lanes: int) -> "Tiling":
        """As much of a row as fits. A warp's accesses are neighbours, and a thread has several in flight."""
        vectors = power_of_two(-(-columns // width))
        held = min(max(vectors // WARP_SIZE, 1), 4 if width > 1 else 8)
        return cls(min(vectors // held, most_lanes), held, width)

    @property
    def columns(self) -> int:
        return self.lanes * self.held * self.width


def power_of_two(least: int) -> int:
    return 1 << max(least - 1, 0).bit_length()


class Segment:
    def __init__(
        self, step: Step, tiling: Tiling, row: U32, start: U32 | int = 0, cache: Cache = "evict_first"
    ) -> None:
        """Loads this thread's share of the row from column `start`, and the same share of x.

        W and the results pass through the caches once, so they yield to x, y, t and the rest of W.
        """
        k, width = step.k, tiling.width
        column = k.thread_id.x % tiling.lanes * width + start
        self._step, self._row, self._column = step, row, column
        self._vectors: dict[int, list[tuple[F32, F32]]] = {}
        """Pairs from W and x, by their distance from the thread's first column."""
        weights, inputs = step.weights(row).after(column), step.inputs().after(column)
        for ahead in range(0, tiling.columns, tiling.lanes * width):
            present = column + ahead < step.columns
            w = padded(k, present, [0.0] * width, functools.partial(weights.vector, ahead, cache))
            x = padded(k, present, [0.0] * width, functools.partial(inputs.vector, ahead))
            self._vectors[ahead] = list(zip(w, x, strict=True))

    def dot(self) -> F32:
        """This thread's part of the row's product with x."""
        k = self._step.k
        total = k.const(F32, 0.0)
        for w, x in itertools.chain(*self._vectors.values()):
            total = k.fma(w, x, total)
        return total

    def update(self, error: F32) -> None:
        """Stores its share of dW and W'."""
        step, k = self._step, self._step.k
        place = self._row.to(U64) * step.columns.to(U64) + self._column.to(U64)
        dw_at, updated_at, rate = step.dw + place, step.updated + place, -step.eta
        # Compared afresh, as there are too few predicates to keep those of the loads.
        columns_left = step.columns - k.minimum(self._column, step.columns)
        for ahead, pairs in self._vectors.items():
            with k.if_(columns_left > ahead):
                dw = [error * x for _, x in pairs]
                updated = [k.fma(slope, rate, w) for slope, (w, _) in zip(dw, pairs, strict=True)]
                k.store_vec(dw_at + ahead, dw, cache="evict_first")
                k.store_vec(updated_at + ahead, updated, cache="evict_first")
