"""The gradient of all the weights, in one buffer, with the partial sums from which its norm and the gains' follow."""

import math
from typing import NamedTuple

import numpy as np

from warpsmith.blocks.vectors import Element
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.decoder.embedding_gradient import make_embedding_gradient, owners
from warpsmith.kernels.decoder.rows import GROUP
from warpsmith.kernels.decoder.totals import SQUARED, make_gain_gradient, sum_squares
from warpsmith.models.coppelius.parameters import Parts, flat_shape, parts, parts_by_rows
from warpsmith.models.coppelius.weights import Weights
from warpsmith.pointwise.spread import BAND
from warpsmith.rounding import round_up
from warpsmith.runtime import Buffer, Plan

_SUMMED_ROWS = BAND  # by an epilogue's sums over columns and over blocks


class Outputs(NamedTuple):
    """Where the products put their results."""

    values: Parts
    squares: Parts
    gain_shares: Parts


class Gradient:
    def __init__(self, weights: Weights, element: Element) -> None:
        shape, device = weights.shape, weights.master.device
        self._shape, self._half, self.element = shape, weights.half, element
        rows, width = flat_shape(shape)
        self.values = device.allocate((rows, width), element.dtype)

        blocks, strips = self.values.size // SQUARED, shape.norms * width // WARP_SIZE
        count = blocks + strips + math.prod(owners(shape.padded_vocabulary, width))
        self.squares = device.allocate(round_up(count, 4), np.float32)
        """They add up to the square of the norm."""
        self._gain_squares, self._growth = self.squares[blocks : blocks + strips], self.squares[blocks + strips :]

        self._gain_shares = device.allocate((rows // _SUMMED_ROWS, width), np.float32)
        shares = parts_by_rows(shape, np.arange(rows // _SUMMED_ROWS), _SUMMED_ROWS)
        by_norm = [each for pair in zip(shares.qkv, shares.gate_up, strict=True) for each in pair] + [shares.embedding]
        self._spans = device.upload(np.array([(each[0], each[-1] + 1) for each in by_norm], np.uint32))
        self.parts = Outputs(
            parts(shape, self.values),
            parts(shape, self.squares[:blocks], (_SUMMED_ROWS, GROUP)),
            parts_by_rows(shape, self._gain_shares, _SUMMED_ROWS),
        )

    def record_finish(self, plan: Plan, dx: Buffer, tokens: Buffer, adds: bool) -> None:
        """After the products: the gains' gradients, and what the embedding gets from its lookups."""
        shape, values = self._shape, self.parts.values
        scatter = make_embedding_gradient(self._half, self.element, shape.width)
        grid = owners(shape.padded_vocabulary, shape.width)
        plan.launch(scatter, values.embedding, self._growth, dx, tokens, tokens.size, grid=grid)
        arrays = (values.gains, self._gain_squares, self._gain_shares, self._spans)
        plan.launch(make_gain_gradient(self.element, adds), *arrays, grid=(shape.width // WARP_SIZE, shape.norms))

    def record_squares(self, plan: Plan) -> Buffer:
        """In place of `squares`, once other replicas have added to the gradient."""
        squares = plan.scratch("squares", self.values.size // SQUARED, np.float32)
        plan.launch(sum_squares, squares, self.values, grid=squares.size)
        return squares
