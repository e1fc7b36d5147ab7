"""One batch's intermediate arrays, as a plan's scratch, and the views of them that the kernels take."""

import numpy as np

from warpsmith.blocks.vectors import Half
from warpsmith.kernels.decoder.rotation import HEAD
from warpsmith.kernels.decoder.rows import GROUP
from warpsmith.models.coppelius.shape import Shape
from warpsmith.runtime import Buffer, Plan


class Activations:
    """They are stacked by layer or by norm. Unless a backward pass will read them, the layers take turns at a few."""

    def __init__(self, plan: Plan, shape: Shape, half: Half, batch: int, learns: bool) -> None:
        self._plan, self._shape, self._half, self._batch = plan, shape, half, batch
        self.count, layers = batch * shape.sequence, shape.layers if learns else 1
        self.tokens, self.targets = (plan.scratch(name, self.count, np.uint32) for name in ("tokens", "targets"))
        self.x = self.rows("x", 2 * layers + 1, shape.width)
        self.squares = self.numbers("squares", shape.width // GROUP)
        self.scales = self.numbers("scales", 2 * layers)
        self.qkv = self.rows("qkv", layers + learns, 3 * shape.width)
        self.attended = self.rows("attended", layers, shape.width)
        self.log_totals = self.numbers("log totals", layers, shape.heads)
        self.gate_up = self.rows("gate and up", layers, 2 * shape.hidden)
        self.hidden = self.rows("hidden", layers, shape.hidden)
        # What one kernel of the backward pass hands to the next. Scratch that no launch takes has no memory.
        self.d_attended, self.deltas = self.rows("d attended", shape.width), self.numbers("deltas", shape.heads)
        self.dots = self.numbers("dots", max(shape.hidden // GROUP, 3 * shape.heads))

    def rows(self, name: str, *sizes: int) -> Buffer:
        """A row of 16-bit values for each token. The last size is its width."""
        return self._plan.scratch(name, (*sizes[:-1], self.count, sizes[-1]), self._half.dtype)

    def numbers(self, name: str, *sizes: int) -> Buffer:
        """The tokens come last, so that the rows of a tile write whole sectors."""
        return self._plan.scratch(name, (*sizes, self.count), np.float32)

    def by_sequence(self, rows: Buffer) -> Buffer:
        return rows.reshape(self._batch, self._shape.sequence, -1)

    def heads(self, rows: Buffer) -> list[Buffer]:
        """Each width of the columns, as (batch, head, position, column)."""
        split = rows.reshape(self._batch, self._shape.sequence, -1, self._shape.heads, HEAD).permute(2, 0, 3, 1, 4)
        return [split[part] for part in range(split.shape[0])]

    def by_head(self, numbers: Buffer) -> Buffer:
        return numbers.reshape(self._shape.heads, self._batch, self._shape.sequence).permute(1, 0, 2)


def turn(stack: Buffer, index: int) -> Buffer:
    return stack[index % stack.shape[0]]


def column(numbers: Buffer) -> Buffer:
    return numbers.reshape(-1, 1)
