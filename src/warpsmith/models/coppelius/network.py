"""The layers in order, forward and backward, for one batch.

Layers go in groups, whose arrays are stacked, so that one GEMM makes a kind of weight gradient for a whole group.
A large model has a layer in each, and holds the gradients of only that layer's activations.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from warpsmith.kernels.attention import enqueue_document_bounds
from warpsmith.layers import Activation, AttentionSaved, FeedForwardSaved, Mask, Residual, Workspace, embed
from warpsmith.layers.feed_forward import FeedForwardWeights
from warpsmith.layers.workspace import Array, Operand
from warpsmith.models.coppelius.gradient import Gradient
from warpsmith.models.coppelius.optimizer import FORWARD_ORDER, SideJobs
from warpsmith.models.coppelius.shape import UNIT, Shape
from warpsmith.models.coppelius.weights import Weights
from warpsmith.rounding import ceil_div, power_of_two_from
from warpsmith.runtime import Plan

GROUP_PARAMETERS = 36 * 10**6
"""Enough for the tiles of a group's weight gradients to fill an H100 about eight times."""
HEAD_BYTES = 2**32
"""Of exponentials, at most. The head takes more tokens than that in parts."""

Weighting = tuple[Array, Array]
_Saved = TypeVar("_Saved", AttentionSaved, FeedForwardSaved)


def groups_of(shape: Shape) -> list[range]:
    count = ceil_div(shape.layers, ceil_div(GROUP_PARAMETERS, shape.layer_parameters))
    size = ceil_div(shape.layers, count)
    return [range(shape.layers)[first : first + size] for first in range(0, shape.layers, size)]


def head_parts(shape: Shape, tokens: int, is_quantized: bool = False) -> list[slice]:
    """In FP8 they are smaller, since their gradient's transpose needs room too, and parts add no GEMM of weights."""
    nbytes = 2 * tokens * shape.padded_vocabulary
    count = power_of_two_from(ceil_div(4 * nbytes, HEAD_BYTES)) if is_quantized else ceil_div(nbytes, HEAD_BYTES)
    size = ceil_div(tokens // UNIT, count) * UNIT
    return [slice(first, min(first + size, tokens)) for first in range(0, tokens, size)]


class Batch(NamedTuple):
    tokens: Array
    targets: Array
    documents: Array | None = None


class Stacks(NamedTuple):
    attention: AttentionSaved
    feed_forward: FeedForwardSaved


def _layer_of(stacks: _Saved, at: int) -> _Saved:
    arrays: list[Any] = [None if each is None else each[at] for each in stacks]
    return type(stacks)(*arrays)


class Network:
    def __init__(self, plan: Plan, weights: Weights, rows: int, batch: Batch, portable: bool) -> None:
        self.plan, self.weights, self.shape, self.batch = plan, weights, weights.shape, batch
        spare = max(weights.margins.values(), default=0)
        self.work = Workspace(plan, weights.half, rows, self.shape.sequence, portable, spare)
        self.attention, self.feed_forward, self.head = self.shape.blocks(weights.half)
        self._bounds = None if batch.documents is None else enqueue_document_bounds(plan, batch.documents)

    def forward(self) -> Array:
        """The residual stream after the last layer. It keeps nothing for a backward pass."""
        groups = [range(layer, layer + 1) for layer in range(self.shape.layers)]
        stream = [*map(self.work.residual, self._stream(groups)[1])]
        self._embed(self.work, self.batch.tokens, stream[0])
        for group in groups:
            self._forward(group, self._stacks(group), stream, {})
        return stream[-1].x.wide

    def score(self, losses: Array) -> None:
        """Each token's loss."""
        self.head.score(self.work, self.weights.arrays["head"], self.forward(), self.batch.targets, losses)

    def learn(
        self,
        gradient: Gradient,
        losses: Array,
        weighting: Weighting,
        adds: bool,
        recomputes: bool,
        start: Callable[[Workspace, Array, Residual], SideJobs] | None,
        after_group: Callable[[range], None],
    ) -> None:
        """Each token's loss, and the gradient of their sum times the loss scale and the share in `weighting`.

        One that `recomputes` keeps only the residual stream, and runs part of each group's forward pass again.
        `start` stands in for the embedding's lookup, and gives what the forward pass must do on the side.
        """
        work, groups = self.work, groups_of(self.shape)
        (x_stacks, xs), (dx_stacks, dxs) = self._stream(groups), self._stream(groups, is_gradient=True)
        stream, kept = [*map(work.residual, xs)], [self._stacks(group, len(groups) == 1) for group in groups]
        side_jobs = (start or self._embed)(work, self.batch.tokens, stream[0])
        work.quantize(xs[0])
        for group, stacks in zip(groups, kept, strict=True):
            self._forward(group, stacks, stream, side_jobs)

        waiting = self._head(gradient, xs[-1], dxs[-1], losses, weighting, adds)
        for group, stacks, x, dy in reversed([*zip(groups, kept, x_stacks, dx_stacks, strict=True)]):
            if recomputes and group is not groups[-1]:
                self._forward(group, stacks := self._stacks(group), stream, {}, is_again=True)
            self._backward(group, stacks, xs, dxs, gradient, adds)
            if waiting:
                self.plan.join()  # the five GEMMs then share out the SMs, and only the last leaves any idle
                gradient.record_head(work, *waiting, adds)
            attention, feed_forward = stacks
            operands = {
                "gate_up": (feed_forward.du, x[1::2]),
                "qkv": (attention.du, x[::2]),
                "down": (dy[1::2], feed_forward.hidden),
                "out": (dy[::2], attention.attended),
            }
            for name in gradient.order:
                gradient.record_matrices(work, name, group, *operands[name], adds)
            if attention.vector_shares is not None:
                gradient.record_vectors(work, group, attention.vector_shares, adds)
            after_group(group)
        gradient.record_finish(work, dxs[0].wide, self.batch.tokens, adds)

    def _embed(self, work: Workspace, tokens: Array, x: Residual) -> SideJobs:
        embed(work, self.weights.arrays["embedding"], tokens, x)
        return {}

    def _stream(self, groups: list[range], is_gradient: bool = False) -> tuple[list[Activation], list[Activation]]:
        """A stack for each group, and the same arrays numbered as the norms are.

        A stack has its blocks' inputs, or the gradients of their outputs. That leaves one array at an end, which no
        adapter reads, and so has no spare columns.
        """
        norms = [range(2 * group.start + is_gradient, 2 * group.stop + is_gradient) for group in groups]
        stacks = [self._stream_stack(each, is_gradient) for each in norms]
        arrays = [stack[at] for stack, group in zip(stacks, groups, strict=True) for at in range(2 * len(group))]
        plain = Activation(self.work.rows(self.shape.width), self.shape.width)
        return stacks, [plain, *arrays] if is_gradient else [*arrays, self._head_input(plain)]

    def _stream_stack(self, norms: range, is_gradient: bool) -> Activation:
        return self.work.activation(len(norms), self.shape.width)

    def _head_input(self, plain: Activation) -> Activation:
        return plain

    def _stacks(self, group: range, in_place: bool = False) -> Stacks:
        stack = (len(group),)
        return Stacks(*[block.allocate(self.work, stack, in_place) for block in (self.attention, self.feed_forward)])  # type: ignore[arg-type]

    def _mask(self, layer: int) -> Mask:
        window = self.shape.window(layer)
        return Mask(window if window and window < self.shape.sequence else None, self._bounds)

    def _forward(
        self, group: range, stacks: Stacks, stream: list[Residual], side_jobs: SideJobs, is_again: bool = False
    ) -> None:
        work, weights = self.work, self.weights
        for at, layer in enumerate(group):
            x, middle, y = stream[2 * layer : 2 * layer + 3]
            qkv, out, gate_up, down = (
                weights.linear(name, layer)._replace(side_job=side_jobs.get((name, layer))) for name in FORWARD_ORDER
            )
            saved, result = _layer_of(stacks.attention, at), None if is_again else middle
            self.attention.forward(
                work, weights.attention(layer)._replace(qkv=qkv, out=out), saved, x, result, self._mask(layer)
            )
            kept, result = _layer_of(stacks.feed_forward, at), None if is_again else y
            self.feed_forward.forward(work, FeedForwardWeights(gate_up, down), kept, middle, result)

    def _backward(
        self, group: range, stacks: Stacks, xs: list[Activation], dxs: list[Activation], gradient: Gradient, adds: bool
    ) -> None:
        work, weights = self.work, self.weights
        for at, layer in reversed([*enumerate(group)]):
            (x, middle), (dx, d_middle, dy) = xs[2 * layer : 2 * layer + 2], dxs[2 * layer : 2 * layer + 3]
            kept, saved = _layer_of(stacks.feed_forward, at), _layer_of(stacks.attention, at)
            inputs = {"qkv": x, "out": saved.attended, "gate_up": middle, "down": kept.hidden}
            qkv, out, gate_up, down = (
                gradient.learning(weights.linear(name, layer), name, layer, each, adds) for name, each in inputs.items()
            )
            self.feed_forward.backward(work, FeedForwardWeights(gate_up, down), kept, middle, dy, d_middle)
            own, wanted = weights.attention(layer)._replace(qkv=qkv, out=out), layer or gradient.reaches_embedding
            self.attention.backward(work, own, saved, x, d_middle, dx if wanted else None, self._mask(layer))

    def _head(
        self, gradient: Gradient, x: Activation, dx: Activation, losses: Array, weighting: Weighting, adds: bool
    ) -> tuple[Operand, Operand] | None:
        """In a model of one group its weight gradient waits to run with the others', and this gives its operands."""
        parts = head_parts(self.shape, self.work.tokens)
        for part in parts:
            work, arrays = self._for_head(part, dx, losses)
            operands = self.head.learn(work, self.weights.arrays["head"], x.wide[part], *arrays, *weighting)
            if len(parts) == len(groups_of(self.shape)) == 1:
                return operands
            gradient.record_head(self.work, *operands, adds or part.start > 0)
        return None

    def _for_head(self, part: slice, dx: Activation, losses: Array) -> tuple[Workspace, tuple[Array, Array, Operand]]:
        work = dataclasses.replace(self.work, batch=1, sequence=part.stop - part.start)
        return work, (self.batch.targets[part], losses[part], dx.values[part])
