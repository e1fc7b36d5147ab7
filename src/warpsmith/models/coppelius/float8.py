"""A step in FP8: the same layers on `Quantized` arrays. docs/float8.md has the recipe, and the reasons for it."""

import dataclasses
from typing import Literal

from warpsmith.blocks.vectors import ELEMENTS
from warpsmith.kernels.decoder.quantize import grid_of, with_stack_strides
from warpsmith.kernels.decoder.update import make_update_quantized
from warpsmith.layers import Activation, Linear
from warpsmith.layers.quantized import Quantized, enqueue_quantize, enqueue_quantized_gemm
from warpsmith.layers.workspace import Array, Operand
from warpsmith.models.coppelius.gradient import NORM_BEFORE, Gradient
from warpsmith.models.coppelius.lora import AdaptedWeights
from warpsmith.models.coppelius.network import Batch, Network, Stacks, Weighting, groups_of, head_parts
from warpsmith.models.coppelius.optimizer import FullOptimizer
from warpsmith.models.coppelius.scales import Scales
from warpsmith.models.coppelius.weights import MasterWeights, Weights
from warpsmith.models.trainable import Recipe, Replicas
from warpsmith.pointwise import Expr
from warpsmith.runtime import Buffer, Plan
from warpsmith.runtime.arrays.view import dense_strides, swapped

Copies = tuple[Literal["rows", "columns", "wide"], ...]


class Float8Weights(Weights):
    """The blocks' matrices in both 8-bit layouts, which each step casts afresh."""

    def __init__(self, source: MasterWeights | AdaptedWeights, replicas: Replicas) -> None:
        super().__init__(source.device, source.shape, source.half, source.arrays, {})
        self.source = source
        self.scales = scales = Scales(self.device, self.shape, bool(source.margins), replicas)
        self.matrices = {name: self._stack(name, *sides) for name, sides in self.shape.matrices.items()}
        self._adapters: dict[str, tuple[Quantized, Quantized]] = {}
        for name, margin in source.margins.items():
            outputs, inputs = self.shape.matrices[name]
            a, b = scales.tensors(f"{name} A", margin, inputs), scales.tensors(f"{name} B", outputs, margin)
            rows, columns = (self.device.allocate(shape, a.element.dtype) for shape in (a.shape, swapped(b.shape)))
            self._adapters[name] = dataclasses.replace(a, rows=rows), dataclasses.replace(b, columns=columns)

    def _stack(self, name: str, outputs: int, inputs: int) -> Quantized:
        """Trained weights have them in the bytes of their 16-bit copies, which only scoring reads."""
        stack, shape = self.scales.tensors(f"{name} weights", outputs, inputs), (self.shape.layers, 2, outputs * inputs)
        if isinstance(self.source, MasterWeights):
            like = {"shape": shape, "strides": dense_strides(shape), "dtype": stack.element.dtype}
            rows, columns = (dataclasses.replace(self.arrays[name], **like)[:, at] for at in range(2))  # type: ignore[arg-type]
        else:
            rows, columns = (self.device.allocate(stack.shape, stack.element.dtype) for _ in range(2))
        return dataclasses.replace(stack, rows=rows.reshape(stack.shape), columns=columns.reshape(swapped(stack.shape)))

    def linear(self, name: str, layer: int) -> Linear:
        adapter = self._adapters.get(name)
        return Linear(self.matrices[name][layer], merged=adapter and (adapter[0][layer], adapter[1][layer]))

    def record_merging(self, plan: Plan) -> None:
        """Adds any adapters to their matrices. In the margins they would have to share the matrices' scales."""
        for name, (a, b) in self._adapters.items():
            (outputs, inputs), operand = self.shape.matrices[name], self.arrays[name]
            wide_a, wide_b = operand[:, outputs:, :inputs], operand[:, :outputs, inputs:]
            enqueue_quantized_gemm(plan, wide_b, wide_a, [operand[:, :outputs, :inputs]], merged, [self.matrices[name]])
            enqueue_quantize(plan, a, wide_a)
            enqueue_quantize(plan, b, wide_b)


def merged(product: Expr, weight: Expr) -> Expr:
    return product + weight


class Float8Optimizer(FullOptimizer):
    def __init__(self, weights: Float8Weights, gradient: Buffer, recipe: Recipe, tokens: int) -> None:
        assert isinstance(weights.source, MasterWeights)
        super().__init__(weights.source, gradient, recipe, tokens)
        self._matrices = weights.matrices

    def _record_matrix(self, plan: Plan, name: str, layer: int) -> None:
        weights, target = self._weights, self._matrices[name][layer]
        arrays = (self.master, self.means, self.variances, self.gradient)
        state = [weights.layout.view(each, name)[layer] for each in arrays]
        gains = weights.masters["gains"][2 * layer + NORM_BEFORE[name]] if name in NORM_BEFORE else None
        kernel = make_update_quantized(self.adamw, target.element, ELEMENTS[self.gradient.dtype.name])
        copies = (*with_stack_strides(target.rows, target.columns, target.maxima), target.scale)
        plan.launch(kernel, *copies, *state, gains, self.factors, grid=grid_of(target.shape), background=True)


class Float8Network(Network):
    weights: Float8Weights

    def __init__(self, plan: Plan, weights: Float8Weights, rows: int, batch: Batch, portable: bool) -> None:
        super().__init__(plan, weights, rows, batch, portable)
        self.feed_forward = dataclasses.replace(self.feed_forward, is_quantized=True)
        self._thin_width = max(weights.source.margins.values(), default=0)
        self._for_head_gradient: Copies = () if self._thin_width else ("columns",)

    def _quantized(self, name: str, own: range, width: int, kept: Copies, passing: Copies = ()) -> Quantized:
        """Some tensors of a kind. The `passing` copies are read at once, so all the tensors share one array."""
        stack, copies = self.weights.scales.tensors(name, self.work.tokens, width)[own.start : own.stop], {}
        for copy in (*kept, *passing):
            shape = swapped(stack.shape) if copy == "columns" else stack.shape
            dtype = (self.work.half if copy == "wide" else stack.element).dtype
            copies[copy] = self.work.empty(shape[1:] if copy in passing else shape, dtype).broadcast_to(shape)
        return dataclasses.replace(stack, **copies)  # type: ignore[arg-type]

    def _activation(self, name: str, own: range, like: Activation, kept: Copies, passing: Copies) -> Activation:
        stack = self._quantized(name, own, like.width, kept, passing)
        thin = self._quantized(f"thin {name}", own, self._thin_width, ("columns",)) if self._thin_width else None
        return Activation(like.storage if stack.wide is None else stack.wide, like.width, stack, thin)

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
            gate=self._quantized("gate_up", group, 2 * self.shape.hidden, ("rows",)),
            hidden=self._activation("hidden", group, feed_forward.hidden, ("columns",), ("rows",)),
            du=self._activation("d gate_up", group, feed_forward.du, ("columns",), ("rows",)),
        )
        return Stacks(attention, feed_forward)

    def _head_input(self, plain: Activation) -> Activation:
        last = self._quantized("stream", range(self.shape.norms)[-1:], plain.width, ("rows", *self._for_head_gradient))[0]
        return Activation(plain.storage, plain.width, dataclasses.replace(last, wide=plain.storage))

    def _head(
        self, gradient: Gradient, x: Activation, dx: Activation, losses: Array, weighting: Weighting, adds: bool
    ) -> tuple[Operand, Operand] | None:
        """The logits stay in 16 bits, and only the two gradients are GEMMs in 8."""
        from warpsmith.layers.head import OPTIONS
        if not OPTIONS["old"]:
            return self._new_head(gradient, x, dx, losses, weighting, adds)
        work, wide = self.work, self.weights.arrays["head"]
        table = self.weights.scales.tensors("head weights", *wide.shape)[0]
        table = dataclasses.replace(table, columns=work.empty(swapped(wide.shape), table.element.dtype))
        enqueue_quantize(work.queue, table, wide)
        du = self._quantized("d logits", range(1), wide.shape[0], self._for_head_gradient)[0]
        for part in head_parts(self.shape, work.tokens, is_quantized=True):
            own = dataclasses.replace(du[part], rows=work.empty(du[part].shape, du.element.dtype))
            self._head_part(part, x, dx, losses, weighting, (table, own))
        if len(groups_of(self.shape)) == 1:
            return du, x.values
        gradient.record_head(work, du, x.values, adds)
        return None

    def _new_head(self, gradient, x, dx, losses, weighting, adds):
        from warpsmith.layers.head import OPTIONS
        work, wide = self.work, self.weights.arrays["head"]
        table = self.weights.scales.tensors("head weights", *wide.shape)[0]
        table = dataclasses.replace(table, columns=work.empty(swapped(wide.shape), table.element.dtype), wide=wide)
        if OPTIONS["logits8"]:
            table = dataclasses.replace(table, rows=work.empty(wide.shape, table.element.dtype))
        enqueue_quantize(work.queue, table, wide)
        table = dataclasses.replace(table, rows=wide if table.rows is None else table.rows)
        du = None
        if self._for_head_gradient:
            du = self.weights.scales.tensors("d logits", 16 * work.tokens, 64)[0]
            du = dataclasses.replace(du, columns=work.empty((wide.shape[0], work.tokens), du.element.dtype))
        for part in OPTIONS.get("parts", head_parts)(self.shape, work.tokens, True):
            own = du and dataclasses.replace(du, columns=du.columns[:, part], maxima=du.maxima[part])
            of_part = dataclasses.replace(work, batch=1, sequence=part.stop - part.start)
            arrays = (x.values[part], self.batch.targets[part], losses[part], dx.values[part])
            self.head.learn_quantized(of_part, table, *arrays, *weighting, own)
        if du is None:
            return None
        if len(groups_of(self.shape)) == 1:
            return du, x.values
        gradient.record_head(work, du, x.values, adds)
        return None
