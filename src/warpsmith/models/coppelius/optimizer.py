"""From a gradient to new weights: clipping, the schedule, loss scaling and AdamW."""

import dataclasses
import itertools
import math
from abc import ABC, abstractmethod

import numpy as np

from warpsmith.blocks.vectors import ELEMENTS
from warpsmith.builder import F16, maths
from warpsmith.isa.chips import Feature, fullest_target
from warpsmith.kernels.adamw import AdamW
from warpsmith.kernels.decoder.totals import close_step
from warpsmith.kernels.decoder.update import BAND, PER_BLOCK, make_embed_ahead, make_side_update, make_update
from warpsmith.kernels.gemm.side_job import SideJob
from warpsmith.kernels.spec.state import state_kernel
from warpsmith.layers.workspace import Array, Residual, Workspace
from warpsmith.models.coppelius.gradient import NORM_BEFORE
from warpsmith.models.coppelius.weights import MasterWeights, half_named
from warpsmith.models.trainable import LOG_SLOTS, Recipe
from warpsmith.pointwise import Expr
from warpsmith.runtime import Buffer, Plan, device_of

EPSILON = 1e-8
_CLIP_EPSILON = 1e-6  # as in PyTorch
_FIRST_SCALE_BITS = 3  # of one token's loss, so that float16 has the same room in any batch
_STEPS_TO_DOUBLE = 2000
LEAST_SIDE_TOKENS, LEAST_SIDE_WIDTH = 8192, 1024
"""With fewer tokens a matrix's update outlasts its GEMM, and a narrower GEMM leaves it too little bandwidth."""
FORWARD_ORDER = ("qkv", "out", "gate_up", "down")
_FACTORS, _MULTIPLIER, _NORM, _LOSS_SCALE, _SLOTS = slice(3, 7), 6, 7, 8, 10

SideJobs = dict[tuple[str, int], SideJob]
"""By the kind of matrix, and the layer, under whose forward GEMM each runs."""


class Optimizer(ABC):
    """For one flat array of float32 weights."""

    def __init__(self, master: Buffer, gradient: Buffer, recipe: Recipe, tokens: int) -> None:
        """`tokens` is how many a step learns from, at most."""
        device = device_of(master)
        self.master, self.gradient, self._clip = master, gradient, recipe.clip
        self.adamw = AdamW(recipe.schedule, *recipe.betas, EPSILON, recipe.weight_decay)
        self.means, self.variances = (device.allocate(master.shape, np.float32) for _ in range(2))
        self.step, self.logs = device.allocate(1, np.uint32), device.allocate((2, LOG_SLOTS), np.float32)
        self._scales_loss, slots = half_named(recipe.wide_dtype) is F16, np.zeros(_SLOTS)
        slots[_LOSS_SCALE] = 2 ** (tokens.bit_length() - 1 + _FIRST_SCALE_BITS) if self._scales_loss else 1
        self.slots = device.upload(slots)
        """The arguments of `_decide`."""
        self.taken, self.loss_scale, self.factors = self.slots[0], self.slots[_LOSS_SCALE], self.slots[_FACTORS]

    @abstractmethod
    def record_start(self, work: Workspace, tokens: Array, x: Residual) -> SideJobs:
        """Starts a step: embeds its first batch, and does whatever the step before left."""

    def record_decision(self, plan: Plan, squares: Array, losses: Buffer, share: Array, replicas: int) -> None:
        """Logs and counts the step, and works out `factors`: AdamW's three, and the gradient's, or 0 to skip it."""
        totals = (losses, losses.size, share, float(replicas), squares, squares.size)
        plan.launch(close_step, self.slots[_NORM], self.logs, self.step, self.loss_scale, *totals, grid=1)
        plan.launch(state_kernel(self._decide), *[self.slots[at] for at in range(_SLOTS)], grid=1)

    @abstractmethod
    def record_update(self, plan: Plan) -> None:
        """Ends a step."""

    def record_settling(self, plan: Plan) -> None:  # noqa: B027
        """Does what the last step left, and leaves nothing."""

    def _decide(
        self,
        taken: Expr,
        mass1: Expr,
        mass2: Expr,
        size: Expr,
        floor: Expr,
        kept: Expr,
        multiplier: Expr,
        norm: Expr,
        loss_scale: Expr,
        streak: Expr,
    ) -> None:
        """A state program. A step that is skipped moves the schedule on, and leaves the bias correction as it was."""
        is_finite, masses = norm < math.inf, (+mass1, +mass2)
        self.adamw.advance(taken, mass1, mass2, size, floor, kept)
        for mass, before in zip((mass1, mass2), masses, strict=True):
            mass[...] = maths.select(is_finite, mass, before)
        clipped = self._clip / (norm + _CLIP_EPSILON)
        multiplier[...] = maths.select(is_finite, maths.select(clipped < 1, clipped, 1.0) / loss_scale, 0.0)
        if self._scales_loss:
            doubles = streak + 1 == _STEPS_TO_DOUBLE
            loss_scale *= maths.select(is_finite, maths.select(doubles, 2.0, 1.0), 0.5)
            streak[...] = maths.select(is_finite & ~doubles, streak + 1, 0.0)


class FullOptimizer(Optimizer):
    """AdamW is bound by memory and the forward pass is not, so a step leaves its matrices' update pending.

    The next step makes it in the background, or as the side job of the same GEMM in the layer before.
    """

    def __init__(self, weights: MasterWeights, gradient: Buffer, recipe: Recipe, tokens: int) -> None:
        super().__init__(weights.master, gradient, recipe, tokens)
        self._weights, self._vector_rows = weights, weights.layout.rows["embedding"].start
        self._for_vectors = self.adamw if recipe.decay_vectors else dataclasses.replace(self.adamw, decay=0.0)

    def record_start(self, work: Workspace, tokens: Array, x: Residual) -> SideJobs:
        """The updates go in the order in which they are needed. The lookup works out its own rows, and needs none."""
        layout, shape = self._weights.layout, self._weights.shape
        embed = make_embed_ahead(self.adamw, work.half, ELEMENTS[self.gradient.dtype.name], shape.width)
        state = (self.master, self.means, self.variances, self.gradient)
        work.by_token(
            embed, x.x.storage, x.squares, tokens, *[layout.view(each, "embedding") for each in state], self.factors
        )
        assert isinstance(work.queue, Plan)
        side_jobs: SideJobs = {}
        for layer, name in itertools.product(range(shape.layers), FORWARD_ORDER):
            if layer and self._updates_aside(work):
                side_jobs[name, layer - 1] = self._side_update(name, layer)
            else:
                self._record_matrix(work.queue, name, layer)
        self._record_head(work.queue)
        if not shape.is_tied:
            self._record_rows(work.queue, self.adamw, layout.rows["embedding"], background=True)
        return side_jobs

    def _updates_aside(self, work: Workspace) -> bool:
        has_idle_warps = not work.portable and fullest_target(self._weights.device.chip).has(Feature.WGMMA)
        return has_idle_warps and work.tokens >= LEAST_SIDE_TOKENS and self._weights.shape.width >= LEAST_SIDE_WIDTH

    def _side_update(self, name: str, layer: int) -> SideJob:
        weights, rows = self._weights, self._weights.layout.layer_rows(name, range(layer, layer + 1))
        own = self._arrays_of(rows)
        gains = weights.masters["gains"][2 * layer + NORM_BEFORE[name]] if name in NORM_BEFORE else None
        update = make_side_update(self.adamw, weights.half, ELEMENTS[self.gradient.dtype.name], weights.shape.width)
        return SideJob(update, (*own, gains, self.factors, own[0].size))

    def _record_head(self, plan: Plan) -> None:
        self._record_rows(plan, self.adamw, self._weights.layout.rows[self._weights.head_name], background=True)

    def _record_matrix(self, plan: Plan, name: str, layer: int) -> None:
        rows = self._weights.layout.layer_rows(name, range(layer, layer + 1))
        self._record_rows(plan, self.adamw, rows, background=True)

    def record_update(self, plan: Plan) -> None:
        """The vectors cannot wait, because the matrices' copies need the new gains."""
        self._record_rows(plan, self._for_vectors, range(self._vector_rows))

    def record_settling(self, plan: Plan) -> None:
        self._record_rows(plan, self.adamw, range(self._vector_rows, self.master.shape[0]))
        plan.launch(state_kernel(_settle), self.slots[_MULTIPLIER], grid=1)

    def _record_rows(self, plan: Plan, adamw: AdamW, rows: range, background: bool = False) -> None:
        weights = self._weights
        update = make_update(adamw, weights.half, ELEMENTS[self.gradient.dtype.name], weights.shape.width)
        own = self._arrays_of(rows)
        shared = (weights.masters["gains"], weights.norms[rows.start // BAND :], self.factors)
        plan.launch(update, *own, *shared, grid=own[0].size // PER_BLOCK, background=background)

    def _arrays_of(self, rows: range) -> list[Buffer]:
        arrays = (self._weights.copies, self.master, self.means, self.variances, self.gradient)
        return [array[rows.start : rows.stop] for array in arrays]


def _settle(multiplier: Expr) -> None:
    multiplier[...] = 0.0
