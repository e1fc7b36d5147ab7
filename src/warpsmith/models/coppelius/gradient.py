"""The gradient of all the weights, in one buffer, with the partial sums from which its norm and the vectors' follow."""

import math
from abc import ABC, abstractmethod

import numpy as np

from warpsmith import ops
from warpsmith.blocks.vectors import ELEMENTS, Element
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.decoder.embedding_gradient import owners
from warpsmith.kernels.decoder.rows import GROUP
from warpsmith.kernels.decoder.totals import SQUARED, make_gain_gradient, make_sum_squares
from warpsmith.layers import Activation, Linear, Workspace, embedding_backward
from warpsmith.layers.linear import gained_weight_gradient, weight_gradient
from warpsmith.layers.workspace import Array, Operand
from warpsmith.models.coppelius.weights import MasterWeights
from warpsmith.pointwise.spread import BAND
from warpsmith.rounding import round_up
from warpsmith.runtime import Buffer, Plan, Queue

_SUMMED_ROWS = BAND  # by an epilogue's sums over columns and over blocks
NORM_BEFORE = {"qkv": 0, "gate_up": 1}
"""Which of a layer's two norms comes before each matrix that has one."""


@ops.pointwise
def zero() -> float:
    return 0.0


def gains_before(gains: Buffer, name: str, layers: range) -> Buffer:
    """As a row for each of a stack of matrices."""
    return gains[2 * layers.start + NORM_BEFORE[name] : 2 * layers.stop : 2, None]


def record_squares(queue: Queue, squares: Array, values: Buffer) -> Array:
    queue.launch(make_sum_squares(ELEMENTS[values.dtype.name]), squares, values, grid=values.size // SQUARED)
    return squares


class Gradient(ABC):
    """Makes weight gradients of what a backward pass leaves. One that `adds` adds to the gradient that is there."""

    values: Buffer
    order = ("gate_up", "qkv", "down", "out")
    """In which it takes a group's matrices."""
    reaches_embedding = True
    """Whether it needs the gradient of the first layer's input."""

    def learning(self, linear: Linear, name: str, layer: int, x: Activation, adds: bool) -> Linear:
        """The matrix as the backward pass should take it, which may then make its gradient on the way."""
        return linear

    @abstractmethod
    def record_matrices(
        self, work: Workspace, name: str, layers: range, du: Activation, x: Activation, adds: bool
    ) -> None:
        """Of one kind of matrix, in a stack of layers."""

    def record_vectors(self, work: Workspace, layers: range, shares: Array, adds: bool) -> None:  # noqa: B027
        """Of biases, or of the gains of QK norms."""

    def record_head(self, work: Workspace, du: Operand, x: Operand, adds: bool) -> None:  # noqa: B027
        """With the last norm's gain."""

    def record_finish(self, work: Workspace, dx: Array, tokens: Array, adds: bool) -> None:  # noqa: B027
        """After the rest: the layers' gains, and what the embedding gets from its lookups."""

    def finished_by(self, layers: range | None) -> list[Buffer]:
        """The parts that are whole after these layers' matrices, or with `None` all the others."""
        return [] if layers else [self.values]

    def record_squares(self, plan: Plan, is_summed: bool) -> Array:
        """Shares of the square of its norm. It `is_summed` if other replicas have added to it."""
        count = self.values.size // SQUARED
        return record_squares(plan, plan.scratch("squares", count, np.float32), self.values)


class FullGradient(Gradient):
    def __init__(self, weights: MasterWeights, element: Element, reads_copies: bool) -> None:
        """The gains' gradients may come from the 16-bit copies, which are half the bytes of the masters."""
        shape, device, layout = weights.shape, weights.device, weights.layout
        self._weights, self._shape, self._layout, self._element = weights, shape, layout, element
        self.values = device.allocate(layout.shape, element.dtype)
        self._views = layout.views(self.values)
        self._reads_copies = reads_copies
        self._operands = layout.views(weights.copies if self._reads_copies else weights.master)

        vectors = self._views["vectors"].size if "vectors" in self._views else 0
        counts = [self.values.size // SQUARED, self._views["gains"].size // WARP_SIZE]
        counts += [math.prod(owners(shape.padded_vocabulary, shape.width)), vectors // WARP_SIZE]
        self._squares = device.allocate(round_up(sum(counts), 4), np.float32)
        self._block_squares, gain_squares, self._growth, vector_squares = (
            self._squares[sum(counts[:at]) :][:count] for at, count in enumerate(counts)
        )
        self._gain_squares = gain_squares.reshape(shape.norms, -1)
        self._vector_squares = vector_squares.reshape(shape.layers, vectors // WARP_SIZE // shape.layers)

        self._gain_shares = device.allocate((layout.shape[0] // _SUMMED_ROWS, shape.width), np.float32)
        spans = [(rows.start // _SUMMED_ROWS, rows.stop // _SUMMED_ROWS) for rows in weights.normed_rows]
        self._spans = device.upload(np.array(spans, np.uint32))

    def record_matrices(
        self, work: Workspace, name: str, layers: range, du: Activation, x: Activation, adds: bool
    ) -> None:
        gains = gains_before(self._weights.masters["gains"], name, layers) if name in NORM_BEFORE else None
        self._record_gemm(work, name, slice(layers.start, layers.stop), du.values, x.values, gains, adds)

    def record_head(self, work: Workspace, du: Operand, x: Operand, adds: bool) -> None:
        self._record_gemm(work, self._weights.head_name, slice(None), du, x, self._weights.masters["gains"][-1:], adds)
        self._record_gains(work, slice(-1, None), adds)

    def _record_gemm(
        self, work: Workspace, name: str, layers: slice, du: Operand, x: Operand, gains: Buffer | None, adds: bool
    ) -> None:
        values = self._views[name][layers]
        results = (values, self._layout.view(self._block_squares, name, (_SUMMED_ROWS, GROUP))[layers])
        if gains is None:
            work.gemm(du.T, x, weight_gradient, *[values] * adds, out=results)
        else:
            shares = self._layout.view(self._gain_shares, name, (_SUMMED_ROWS, 1))[layers]
            operands = (gains, self._operands[name][layers], *[values] * adds)
            work.gemm(du.T, x, gained_weight_gradient, *operands, out=(*results, shares))

    def record_vectors(self, work: Workspace, layers: range, shares: Array, adds: bool) -> None:
        shape, own, (_, heads, bands, size) = self._shape, slice(layers.start, layers.stop), shares.shape
        firsts = (
            np.arange(heads) if shape.has_biases else np.array([0, shape.heads])
        )  # of the heads that share a vector
        edges = np.append(np.add.outer(np.arange(len(layers)) * heads, firsts), len(layers) * heads) * bands
        spans = self._weights.device.upload(np.stack([edges[:-1], edges[1:]], 1).astype(np.uint32))
        values, vectors = (each["vectors"][own].reshape(-1, size) for each in (self._views, self._weights.masters))
        arrays = (values, self._vector_squares[own], shares.reshape(-1, size), spans, vectors)
        work.queue.launch(make_gain_gradient(self._element, adds), *arrays, grid=(size // WARP_SIZE, len(edges) - 1))

    def _record_gains(self, work: Workspace, norms: slice, adds: bool) -> None:
        values, gains = self._views["gains"][norms], self._weights.masters["gains"][norms]
        arrays = (values, self._gain_squares[norms], self._gain_shares, self._spans[norms], gains)
        kernel, (count, width) = make_gain_gradient(self._element, adds, self._reads_copies), gains.shape
        work.queue.launch(kernel, *arrays, grid=(width // WARP_SIZE, count))

    def record_finish(self, work: Workspace, dx: Array, tokens: Array, adds: bool) -> None:
        table, is_tied = self._views["embedding"], self._shape.is_tied
        if not is_tied and not adds:
            zero(out=table, plan=work.queue)
        embedding_backward(work, table, tokens, dx, self._shape.padding_token, self._growth if is_tied else None)
        if not is_tied:
            record_squares(
                work.queue, self._layout.view(self._block_squares, "embedding", (_SUMMED_ROWS, GROUP)), table
            )
        self._record_gains(work, slice(-1), adds)

    def finished_by(self, layers: range | None) -> list[Buffer]:
        layout = self._layout
        if layers:
            parts = [layout.layer_rows(name, layers) for name in self._shape.matrices]
        else:
            parts = [range(layout.rows["embedding"].stop), *[layout.rows[name] for name in {"head"} & {*layout.rows}]]
        return [self.values[rows.start : rows.stop] for rows in parts]

    def record_squares(self, plan: Plan, is_summed: bool) -> Array:
        return super().record_squares(plan, is_summed) if is_summed else self._squares
