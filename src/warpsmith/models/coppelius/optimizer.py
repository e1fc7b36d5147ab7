"""From a gradient to new weights: clipping, the schedule, loss scaling and AdamW."""

import math

import numpy as np

from warpsmith.build import F16, maths
from warpsmith.kernels.adamw import AdamW
from warpsmith.kernels.decoder.totals import close_step
from warpsmith.kernels.decoder.update import BAND, PER_BLOCK, make_update
from warpsmith.kernels.reference.state import state_kernel
from warpsmith.models.coppelius.gradient import Gradient
from warpsmith.models.coppelius.parameters import parts
from warpsmith.models.coppelius.weights import Weights
from warpsmith.models.trainable import LOG_SLOTS, Recipe
from warpsmith.pointwise import Expr
from warpsmith.runtime import Buffer, Plan

BETAS, EPSILON = (0.9, 0.95), 1e-8
_CLIP_EPSILON = 1e-6  # as in PyTorch
_FIRST_SCALE_BITS = 3  # of one token's loss, so that float16 has the same room in any batch
_STEPS_TO_DOUBLE = 2000
_FACTORS, _NORM, _LOSS_SCALE, _SLOTS = slice(3, 7), 7, 8, 10


class Optimizer:
    def __init__(self, weights: Weights, recipe: Recipe, tokens: int) -> None:
        """`tokens` is how many a step learns from."""
        device = weights.master.device
        self._weights, self._clip = weights, recipe.clip
        self._adamw = AdamW(recipe.schedule, *BETAS, EPSILON, recipe.weight_decay)
        self.means, self.variances = (device.allocate(weights.master.shape, np.float32) for _ in range(2))
        self.step, self.logs = device.allocate(1, np.uint32), device.allocate((2, LOG_SLOTS), np.float32)
        slots = np.zeros(_SLOTS)
        slots[_LOSS_SCALE] = 2 ** (tokens.bit_length() - 1 + _FIRST_SCALE_BITS) if weights.half is F16 else 1
        self.slots = device.upload(slots)
        """The arguments of `_decide`."""
        self.loss_scale = self.slots[_LOSS_SCALE]

    def record(self, plan: Plan, gradient: Gradient, squares: Buffer, losses: Buffer) -> None:
        weights, slots, width = self._weights, self.slots, self._weights.shape.width
        totals = (losses, losses.size, squares, squares.size)
        plan.launch(close_step, slots[_NORM], self.logs, self.step, self.loss_scale, *totals, grid=1)
        plan.launch(state_kernel(self._decide), *[slots[at] for at in range(_SLOTS)], grid=1)

        update = make_update(self._adamw, weights.half, gradient.element, width)
        gains = parts(weights.shape, weights.master).gains
        arrays = (weights.copies, weights.master, self.means, self.variances, gradient.values)
        for rows in (slice(0, gains.shape[0]), slice(gains.shape[0], None)):  # the copies need the new gains
            own, norms = [array[rows] for array in arrays], weights.norms[rows.start // BAND :]
            plan.launch(update, *own, gains, norms, slots[_FACTORS], grid=own[0].size // PER_BLOCK)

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
        self._adamw.advance(taken, mass1, mass2, size, floor, kept)
        for mass, before in zip((mass1, mass2), masses, strict=True):
            mass[...] = maths.select(is_finite, mass, before)
        clipped = self._clip / (norm + _CLIP_EPSILON)
        multiplier[...] = maths.select(is_finite, maths.select(clipped < 1, clipped, 1.0) / loss_scale, 0.0)
        if self._weights.half is F16:
            doubles = streak + 1 == _STEPS_TO_DOUBLE
            loss_scale *= maths.select(is_finite, maths.select(doubles, 2.0, 1.0), 0.5)
            streak[...] = maths.select(is_finite & ~doubles, streak + 1, 0.0)
