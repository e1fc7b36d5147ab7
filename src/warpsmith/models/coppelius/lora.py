"""LoRA: frozen 16-bit weights, and a trained pair of thin matrices beside each. layers/linear.py has the GEMMs.

The matrices that are fused, such as q, k and v, have their A stacked and their B along a diagonal.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith import ops
from warpsmith.builder import F32, maths
from warpsmith.errors import InputError
from warpsmith.isa.chips import Feature, fullest_target
from warpsmith.kernels.decoder import merge
from warpsmith.kernels.lora import Scaled, Target, suits
from warpsmith.layers import Activation, Linear, Residual, Workspace, embed
from warpsmith.layers.adapter import FusedAdapter
from warpsmith.layers.workspace import Array
from warpsmith.models.coppelius.gradient import NORM_BEFORE, Gradient, gains_before, zero
from warpsmith.models.coppelius.optimizer import Optimizer, SideJobs
from warpsmith.models.coppelius.parameters import FlatLayout, ModelParameter, parameters_of
from warpsmith.models.coppelius.shape import UNIT, Shape
from warpsmith.models.coppelius.weights import FrozenWeights, LazyArrays, Weights, draw, scaled, uploaded
from warpsmith.models.trainable import Arrays, Recipe
from warpsmith.pointwise import Expr
from warpsmith.pointwise import epilogue as ep
from warpsmith.rounding import ceil_div, round_up
from warpsmith.runtime import Buffer, Device, Plan
from warpsmith.runtime.contract.geometry import Dims
from warpsmith.runtime.contract.program import Launchable

MOST_RANK = 512
FUSED_SIZE, _COUNTED_WIDTH = 2**21, 1024
"""The adapters' own kernels pay from so many tokens times the width. A block takes 64 tokens, however wide."""
_VECTOR = 8  # 16-bit values in one access
PARTS = {"qkv": 3, "gate_up": 2, "out": 1, "down": 1}
"""How many matrices each fused one joins."""


def margins_for(rank: int) -> dict[str, int]:
    if not 0 <= rank <= MOST_RANK:
        raise InputError(f"LoRA's rank must be from 1 to {MOST_RANK}, got {rank}")
    return {name: round_up(parts * rank, UNIT) for name, parts in PARTS.items()}


def is_fused(shape: Shape, recipe: Recipe) -> bool:
    """Whether the adapters get kernels of their own, on a chip that runs those."""
    heads = [count * shape.head_size for count in (shape.heads, shape.key_heads)]
    is_large = recipe.batch * shape.sequence * min(shape.width, _COUNTED_WIDTH) >= FUSED_SIZE
    is_suited = suits(recipe.lora_rank, [shape.width, shape.hidden, *heads], 1 if recipe.is_float8 else 2)
    return is_large and is_suited and not recipe.portable


def adapter_layout(shape: Shape, rank: int) -> FlatLayout:
    margins, sides = margins_for(rank), shape.matrices.items()
    shapes = {f"{name} A": (shape.layers, margins[name], inputs) for name, (_, inputs) in sides}
    shapes |= {f"{name} B": (shape.layers, outputs, margins[name]) for name, (outputs, _) in sides}
    return FlatLayout(shapes, UNIT)


class AdaptedWeights(FrozenWeights):
    """`master` is the adapters. `base` is read again when they are merged."""

    def __init__(self, device: Device, shape: Shape, recipe: Recipe, base: Arrays) -> None:
        self.rank, self._base = recipe.lora_rank, base
        super().__init__(device, shape, recipe.wide_dtype, base, margins_for(self.rank))
        self.scale = 1.0 if recipe.lora_alpha is None else recipe.lora_alpha / self.rank
        self.layout = adapter_layout(shape, self.rank)
        self.master = device.allocate(self.layout.shape, np.float32)
        self._masters, self._table = self.layout.views(self.master), {each.name: each for each in parameters_of(shape)}
        self.firsts = {name: [*self._first_rows(name)] for name in shape.matrices}
        """For each fused matrix, the first row of each of its parts."""
        self.is_fused = fullest_target(device.chip).has(Feature.WGMMA) and is_fused(shape, recipe)

    def linear(self, name: str, layer: int) -> Linear:
        if not self.is_fused:
            return super().linear(name, layer)
        (outputs, inputs), ranks = self.shape.matrices[name], PARTS[name] * self.rank
        operand = self.arrays[name][layer, : outputs + ranks, : inputs + ranks]
        a, b = Scaled(operand[outputs:, :inputs]), Scaled(operand[:outputs, inputs:])
        return Linear(operand, ranks, fused=FusedAdapter(a, b, tuple(self.firsts[name])))

    def _first_rows(self, name: str) -> list[int]:
        return sorted({each.place[1].start for each in self._table.values() if each.array == name})  # type: ignore[union-attr]

    def draw(self, seed: int) -> None:
        """B is zero, and A has the variance of PEFT's. Padding must be zero, or Adam would make it grow."""
        inputs = {each.array: each.shape[-1] for each in self._table.values()}
        for stream, name in enumerate(self.shape.matrices, -len(self.shape.matrices)):
            a = self._masters[f"{name} A"]
            draw(a, 1 / math.sqrt(3 * inputs[name]), seed, stream)
            for padding in (a[:, PARTS[name] * self.rank :], a[:, :, inputs[name] :]):
                zero(out=padding)
        self.refresh()

    def refresh(self) -> None:
        """Copies the adapters to the margins of the matrices."""
        for copy, factor, (master,) in self.pieces(self.master):
            scaled(master, factor, out=copy)

    def pieces(self, *flats: Buffer) -> Iterator[tuple[Buffer, Buffer | float, list[Buffer]]]:
        """The adapters with little of their padding: their place in a margin, their factor there, and in `flats`."""
        views = [*map(self.layout.views, flats)]
        for name, (outputs, inputs) in self.shape.matrices.items():
            operand, layers, ranks = self.arrays[name], range(self.shape.layers), slice(PARTS[name] * self.rank)
            gains = gains_before(self.arrays["gains"], name, layers) if name in NORM_BEFORE else 1.0
            yield operand[:, outputs:, :inputs][:, ranks], gains, [each[f"{name} A"][:, ranks] for each in views]
            for part, rows in enumerate(itertools.pairwise([*self.firsts[name], outputs])):
                ranks = slice(part * self.rank // _VECTOR * _VECTOR, round_up((part + 1) * self.rank, _VECTOR))
                place = slice(None), slice(*rows), ranks
                yield operand[:, :outputs, inputs:][place], self.scale, [each[f"{name} B"][place] for each in views]

    def _pair(self, views: dict[str, Any], parameter: ModelParameter) -> tuple[Any, Any, int]:
        """A with its padding, the rows of B, and the first of B's own columns."""
        (layer, rows, _), name = parameter.place, parameter.array
        first = self.firsts[name].index(rows.start) * self.rank  # type: ignore[union-attr]
        return views[f"{name} A"][layer, first : first + self.rank], views[f"{name} B"][layer, rows], first

    def named(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Views of a flat array under the names that PEFT saves."""
        views, found = self.layout.views(flat), {}
        for parameter in self._table.values():
            if parameter.is_adapted:
                (a, b, first), stem = self._pair(views, parameter), parameter.name.removesuffix("weight")
                found[f"base_model.model.{stem}lora_A.weight"] = a[:, : parameter.shape[1]]
                found[f"base_model.model.{stem}lora_B.weight"] = b[:, first : first + self.rank]
        return found

    def read(self) -> Arrays:
        """The merged model."""
        return LazyArrays(self._table, self._merged)

    def _merged(self, parameter: ModelParameter) -> NDArray[Any]:
        values = np.asarray(self._base[parameter.name])
        if not parameter.is_adapted:
            return values.astype(np.float32)
        a, b, first = self._pair(self._masters, parameter)
        return merged_matrix(self.device, values, b, a, first, self.scale)


def merged_matrix(device: Device, values: NDArray[Any], b: Buffer, a: Buffer, first: int, scale: float) -> NDArray[Any]:
    """values + scale * b @ a in float32, with b's columns from `first` on."""
    weight = device.allocate(values.shape, np.float32)
    scaled(uploaded(device, values), 1.0, out=weight)
    grid = (values.shape[0], ceil_div(values.shape[1], merge.THREADS))
    merge.merge_adapter.launch(weight, b, a, first, scale, grid=grid)
    return weight.read()


def a_gradient(product: Expr, gain: Expr, earlier: Expr | None = None) -> Expr:
    return product * gain if earlier is None else maths.fma(product, gain, earlier)


@dataclass(frozen=True)
class _Diagonal:
    firsts: tuple[int, ...]
    rank: int
    scale: float

    def b_gradient(self, product: Expr, earlier: Expr | None = None) -> Expr:
        """Each part's rows learn only in its own columns."""
        left = sum((maths.select(ep.row() >= first, float(self.rank), 0.0) for first in self.firsts[1:]), ep.row() * 0)
        own = maths.select((ep.column() >= left) & (ep.column() < left + self.rank), product * self.scale, 0.0)
        return own if earlier is None else own + earlier


class _Background:
    """A queue whose launches fill the SMs that the last tiles of the large GEMMs leave idle.

    Its arrays are not the plan's scratch, whose other users it would have to wait for. They last until the next such
    queue takes the same from `kept`.
    """

    def __init__(self, plan: Plan, kept: dict[object, Buffer]) -> None:
        self._plan, self._kept, self._numbers = plan, kept, itertools.count()

    def launch(self, kernel: Launchable, /, *args: Any, grid: Dims) -> None:
        self._plan.launch(kernel, *args, grid=grid, background=True)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any], /) -> Buffer:
        if (key := (next(self._numbers), shape, dtype)) not in self._kept:
            self._kept[key] = self._plan.device.allocate(shape, dtype)
        return self._kept[key]


class AdapterGradient(Gradient):
    order = ("gate_up", "down", "out", "qkv")  # down waits for the GEMM that leaves SMs idle longest
    reaches_embedding = False

    def __init__(self, weights: AdaptedWeights, in_use: Weights) -> None:
        """`in_use` has the matrices that the step multiplies: these, or their 8-bit copies."""
        self._in_use, self._kept = in_use, dict[object, Buffer]()
        self._weights, self.values = weights, weights.device.allocate(weights.layout.shape, np.float32)
        self._views = weights.layout.views(self.values)
        self._diagonals = {
            name: _Diagonal(tuple(firsts), weights.rank, weights.scale) for name, firsts in weights.firsts.items()
        }

    def learning(self, linear: Linear, name: str, layer: int, x: Activation, adds: bool) -> Linear:
        if not linear.fused:
            return linear
        b = Target(self._views[f"{name} B"][layer, :, : linear.fused.ranks], adds, self._weights.scale)
        return linear._replace(fused=linear.fused._replace(learning=(x, b)))

    def _record_fused(self, plan: Plan, name: str, layer: int, du: Activation, x: Activation, adds: bool) -> None:
        """What the backward pass did not need."""
        linear = self.learning(self._in_use.linear(name, layer), name, layer, x, adds)
        assert linear.fused
        queue, ranks = _Background(plan, self._kept), linear.fused.ranks
        dt = du.spare(ranks)
        if linear.merged:
            linear.fused.backward(queue, du, dt := queue.empty(dt.shape, self._weights.half.dtype))
        gains = self._weights.arrays["gains"][2 * layer + NORM_BEFORE[name]] if name in NORM_BEFORE else None
        linear.fused.learn_a(queue, x, dt, Target(self._views[f"{name} A"][layer, :ranks].T, adds, gains=gains))

    def record_matrices(
        self, work: Workspace, name: str, layers: range, du: Activation, x: Activation, adds: bool
    ) -> None:
        if self._weights.is_fused:
            assert isinstance(work.queue, Plan)
            for at, layer in reversed([*enumerate(layers)]):
                self._record_fused(work.queue, name, layer, du[at], x[at], adds)
            return
        margin, gains = self._weights.margins[name], self._weights.arrays["gains"]
        a, b = (self._views[f"{name} {which}"][layers.start : layers.stop] for which in "AB")
        gain = gains_before(gains, name, layers) if name in NORM_BEFORE else 1.0
        work.gemm(du.spare(margin).T, x.values, a_gradient, gain, *[a] * adds, out=a)
        work.gemm(du.values.T, x.spare(margin), self._diagonals[name].b_gradient, *[b] * adds, out=b)


class AdapterOptimizer(Optimizer):
    def __init__(self, weights: AdaptedWeights, gradient: Buffer, recipe: Recipe, tokens: int) -> None:
        super().__init__(weights.master, gradient, recipe, tokens)
        self._weights = weights

    def record_start(self, work: Workspace, tokens: Array, x: Residual) -> SideJobs:
        embed(work, self._weights.arrays["embedding"], tokens, x)
        return {}

    def record_update(self, plan: Plan) -> None:
        adamw = self.adamw

        @ops.pointwise
        def update_adapters(
            w: Expr, m: Expr, v: Expr, g: Expr, factor: Expr, size: Expr, floor: Expr, kept: Expr, by: Expr
        ) -> Expr:
            stepped = adamw.stepped(w, m, v, g * by.to(F32), size.to(F32), floor.to(F32), kept.to(F32))
            for old, new in zip((w, m, v), stepped, strict=True):
                old[...] = maths.select(by == 0, old, new)
            return w * factor

        for copy, factor, arrays in self._weights.pieces(self.master, self.means, self.variances, self.gradient):
            update_adapters(*arrays, factor, *[self.factors[at] for at in range(4)], out=copy, plan=plan)
