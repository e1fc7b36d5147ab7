"""A step in FP8: the same layers on `Quantized` arrays. docs/float8.md has the recipe, and the reasons for it."""

import dataclasses
from typing import Literal

from warpsmith.blocks.vectors import ELEMENTS
from warpsmith.kernels.decoder.quantize import grid_of, make_quantize_merged, with_stack_strides
from warpsmith.kernels.decoder.update import make_update_quantized
from warpsmith.layers import Activation, Linear
from warpsmith.layers.quantized import Quantized, enqueue_quantize
from warpsmith.layers.workspace import Array, Operand, Workspace
from warpsmith.models.coppelius.gradient import NORM_BEFORE, Gradient
from warpsmith.models.coppelius.idle import IdleBytes, retyped
from warpsmith.models.coppelius.lora import PARTS, AdaptedWeights
from warpsmith.models.coppelius.network import Batch, Network, Stacks, Weighting, groups_of, head_parts
from warpsmith.models.coppelius.optimizer import FullOptimizer
from warpsmith.models.coppelius.scales import Scales, tensors_of
from warpsmith.models.coppelius.weights import MasterWeights, Weights
from warpsmith.models.trainable import Recipe, Replicas
from warpsmith.runtime import Buffer, Plan
from warpsmith.runtime.arrays.view import swapped

Copies = tuple[Literal["rows", "columns", "wide"], ...]
_SAVED = ("stream", "attended", "gate_up", "hidden")


class Float8Weights(Weights):
    """The matrices in both 8-bit layouts, which each step casts afresh."""

    def __init__(self, source: MasterWeights | AdaptedWeights, tokens: int, replicas: Replicas) -> None:
        super().__init__(source.device, source.shape, source.half, source.arrays, {})
        self.source = source
        self.scales = scales = Scales(self.device, tensors_of(self.shape, tokens, source.margins), replicas)
        self.matrices = {name: self._stack(name) for name in self.shape.matrices}
        self.table = self._stack("head")[0]
        self._adapters: dict[str, tuple[Quantized, Quantized]] = {}
        for name in source.margins:
            a, b = scales.tensors(f"{name} A"), scales.tensors(f"{name} B")
            rows, columns = (self.device.allocate(shape, a.element.dtype) for shape in (a.shape, swapped(b.shape)))
            self._adapters[name] = dataclasses.replace(a, rows=rows), dataclasses.replace(b, columns=columns)

    def _stack(self, name: str) -> Quantized:
        """Trained weights have them in the bytes of their 16-bit copies, which only scoring reads."""
        stack = self.scales.tensors(f"{name} weights")
        both = (
            self.arrays[name]
            if isinstance(self.source, MasterWeights)
            else self.device.allocate(stack.shape, self.half.dtype)
        )
        rows, columns = (retyped(both, stack.element.dtype).reshape(2, -1)[at] for at in range(2))
        return dataclasses.replace(stack, rows=rows.reshape(stack.shape), columns=columns.reshape(swapped(stack.shape)))

    def linear(self, name: str, layer: int) -> Linear:
        adapter = self._adapters.get(name)
        pair, fused = adapter and (adapter[0][layer], adapter[1][layer]), self.source.linear(name, layer).fused
        return Linear(self.matrices[name][layer], merged=pair, fused=fused.quantized(*pair) if fused and pair else None)

    def idle_stacks(self, gradient: Gradient) -> list[Buffer]:
        """What a layer has no use for between its two passes: its forward weights, and the gradient it learned from."""
        stacks = [each.rows for each in self.matrices.values() if isinstance(each.rows, Buffer)]
        if isinstance(self.source, MasterWeights):
            stacks += [self.source.layout.view(gradient.values, name) for name in self.matrices]
        return stacks

    def record_merging(self, plan: Plan) -> None:
        """Casts frozen weights, with their adapters added: in the margins those would have to share their scales."""
        if isinstance(self.source, MasterWeights):
            return
        enqueue_quantize(plan, self.table, self.arrays["head"])
        for name, (a, b) in self._adapters.items():
            (outputs, inputs), operand = self.shape.matrices[name], self.arrays[name]
            wide_a, wide_b = operand[:, outputs:, :inputs], operand[:, :outputs, inputs:]
            target, rank = self.matrices[name], PARTS[name] * self.source.rank
            arrays = with_stack_strides(target.rows, target.columns, target.maxima, operand)
            kernel = make_quantize_merged(self.half, target.element)
            plan.launch(kernel, *arrays, target.scale, outputs, inputs, rank, grid=grid_of(target.shape))
            enqueue_quantize(plan, a, wide_a)
            enqueue_quantize(plan, b, wide_b)


class Float8Optimizer(FullOptimizer):
    def __init__(self, weights: Float8Weights, gradient: Buffer, recipe: Recipe, tokens: int) -> None:
        assert isinstance(weights.source, MasterWeights)
        super().__init__(weights.source, gradient, recipe, tokens)
        self._float8 = weights

    def _updates_aside(self, work: Workspace) -> bool:
        return False  # a side job has no room to transpose

    def _record_matrix(self, plan: Plan, name: str, layer: int) -> None:
        norm = 2 * layer + NORM_BEFORE[name] if name in NORM_BEFORE else None
        self._record_quantized(plan, self._float8.matrices[name][layer], name, layer, norm)

    def _record_head(self, plan: Plan) -> None:
        self._record_quantized(plan, self._float8.table, self._weights.head_name, slice(None), -1)

    def _record_quantized(self, plan: Plan, target: Quantized, name: str, at: int | slice, norm: int | None) -> None:
        weights, arrays = self._weights, (self.master, self.means, self.variances, self.gradient)
        state = [weights.layout.view(each, name)[at] for each in arrays]
        gains = None if norm is None else weights.masters["gains"][norm]
        kernel = make_update_quantized(self.adamw, target.element, ELEMENTS[self.gradient.dtype.name])
        copies = (*with_stack_strides(target.rows, target.columns, target.maxima), target.scale)
        plan.launch(kernel, *copies, *state, gains, self.factors, grid=grid_of(target.shape), background=True)


class Float8Network(Network):
    weights: Float8Weights

    def __init__(
        self, plan: Plan, weights: Float8Weights, rows: int, batch: Batch, portable: bool, idle: IdleBytes
    ) -> None:
        super().__init__(plan, weights, rows, batch, portable)
        self.feed_forward = dataclasses.replace(self.feed_forward, is_quantized=True)
        self._thin_width, self._idle = max(weights.source.margins.values(), default=0), idle
        self._learns_head = not self._thin_width

    def _quantized(self, name: str, own: range, kept: Copies, passing: Copies = ()) -> Quantized:
        """Some tensors of a kind. The `passing` copies are read at once, so all the tensors share one array."""
        stack, copies = self.weights.scales.tensors(name)[own.start : own.stop], {}
        writer = (own.start - 1) // 2 if name == "stream" else own.start  # the first layer that writes any
        lenders = writer if name in _SAVED and own.stop < self.shape.norms else 0
        for copy in (*kept, *passing):
            shape = swapped(stack.shape) if copy == "columns" else stack.shape
            dtype = (self.work.half if copy == "wide" else stack.element).dtype
            array = self.work.empty(shape[1:], dtype) if copy in passing else self._idle.take(shape, dtype, lenders)
            copies[copy] = (self.work.empty(shape, dtype) if array is None else array).broadcast_to(shape)
        return dataclasses.replace(stack, **copies)  # type: ignore[arg-type]

    def _activation(self, name: str, own: range, like: Activation, kept: Copies, passing: Copies) -> Activation:
        is_fused = isinstance(source := self.weights.source, AdaptedWeights) and source.is_fused
        if is_fused:  # its kernels read rows, so there is a transpose only where attention always writes one
            kept = ("rows", *[each for each in kept if each == "wide"])
            passing = ("columns",) if name in ("attended", "d qkv") else tuple({*passing} - {"rows"})
        stack = self._quantized(name, own, kept, passing)
        spare: Operand | None = None
        if is_fused:
            spare = self.work.rows(len(own), self._thin_width)
        elif self._thin_width:
            spare = self._quantized(f"thin {name}", own, ("columns",))
        return Activation(like.storage if stack.wide is None else stack.wide, like.width, stack, spare)

    def _stream_stack(self, norms: range, is_gradient: bool) -> Activation:
        like = super()._stream_stack(norms, is_gradient)
        if is_gradient:
            return self._activation("d stream", norms, like, ("columns",), ("wide", "rows"))
        return self._activation("stream", norms, like, ("rows", "columns"), ("wide",))

    def _stacks(self, group: range, in_place: bool = False) -> Stacks:
        attention, feed_forward = super()._stacks(group)
        attention = attention._replace(
            attended=self._activation("attended", group, attention.attended, ("wide", "columns"), ("rows",)),
            du=self._activation("d qkv", group, attention.du, ("columns",), ("rows",)),
        )
        feed_forward = feed_forward._replace(
            gate=self._quantized("gate_up", group, ("rows",)),
            hidden=self._activation("hidden", group, feed_forward.hidden, ("columns",), ("rows",)),
            du=self._activation("d gate_up", group, feed_forward.du, ("columns",), ("rows",)),
        )
        return Stacks(attention, feed_forward)

    def _head_input(self, plain: Activation) -> Activation:
        copies: Copies = ("rows", "columns") if self._learns_head else ("rows",)
        last = self._quantized("stream", range(self.shape.norms)[-1:], copies)[0]
        return Activation(plain.storage, plain.width, dataclasses.replace(last, wide=plain.storage))

    def _head(
        self, gradient: Gradient, x: Activation, dx: Activation, losses: Array, weighting: Weighting, adds: bool
    ) -> tuple[Operand, Operand] | None:
        assert x.quantized
        work, table, du = self.work, self.weights.table, None
        if self._learns_head:
            du = self.weights.scales.tensors("d logits")[0]
            du = dataclasses.replace(du, columns=work.empty((table.shape[0], work.tokens), du.element.dtype))
        for part in head_parts(self.shape, work.tokens, is_quantized=True):
            own = None
            if du and du.columns is not None:
                own = dataclasses.replace(du, columns=du.columns[:, part], maxima=du.maxima[part])
            of_part, arrays = self._for_head(part, dx, losses)
            self.head.learn_quantized(of_part, table, x.quantized[part], *arrays, *weighting, own)
        if du is None:
            return None
        if len(groups_of(self.shape)) == 1:
            return du, x.values
        gradient.record_head(work, du, x.values, adds)
        return None
