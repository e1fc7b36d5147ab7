"""A whole training step as one plan, wherever its batches come from."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.errors import InputError
from warpsmith.layers.workspace import Array
from warpsmith.models.coppelius.float8 import Float8Network, Float8Optimizer, Float8Weights
from warpsmith.models.coppelius.gradient import FullGradient, Gradient
from warpsmith.models.coppelius.idle import IdleBytes
from warpsmith.models.coppelius.lora import AdaptedWeights, AdapterGradient, AdapterOptimizer
from warpsmith.models.coppelius.memory import gradient_element, needed_bytes, require_fit
from warpsmith.models.coppelius.network import Batch, Network
from warpsmith.models.coppelius.optimizer import FullOptimizer, Optimizer
from warpsmith.models.coppelius.parameters import named
from warpsmith.models.coppelius.shape import Shape
from warpsmith.models.coppelius.weights import MasterWeights
from warpsmith.models.trainable import Arrays, Recipe, Replicas
from warpsmith.runtime import Buffer, Device, Plan


class Training:
    """The weights, the optimiser and the count of steps, all on the device. With no `weights` it draws them."""

    _weights: MasterWeights | AdaptedWeights
    gradient: Gradient
    _optimizer: Optimizer

    def __init__(
        self, device: Device, shape: Shape, recipe: Recipe, weights: Arrays | None, replicas: Replicas
    ) -> None:
        require_fit(device, shape, recipe, replicas.size)
        self.device, self.shape, self.recipe, self._replicas = device, shape, recipe, replicas
        self.recomputes = needed_bytes(shape, recipe, replicas.size, recomputes=False) > device.free_bytes()
        """Whether the backward pass makes activations again, which changes no bit."""
        tokens = recipe.batch * shape.sequence * recipe.accumulate * replicas.size
        if recipe.lora_rank:
            self._weights = _adapted(device, shape, recipe, weights)
            self._weights.draw(recipe.seed)
        else:
            self._weights = MasterWeights(device, shape, recipe.wide_dtype)
            self._weights.draw(recipe.seed) if weights is None else self._weights.write(weights)
        each = recipe.batch * shape.sequence
        self._float8 = Float8Weights(self._weights, each, replicas) if recipe.is_float8 else None
        if isinstance(self._weights, AdaptedWeights):
            self.gradient = AdapterGradient(self._weights, self._float8 or self._weights)
            self._optimizer = AdapterOptimizer(self._weights, self.gradient.values, recipe, tokens)
        else:
            has_true_copies = recipe.dtype == "bfloat16"  # in float16 a small gain loses them
            self.gradient = FullGradient(self._weights, gradient_element(shape, recipe, replicas.size), has_true_copies)
            own = (self.gradient.values, recipe, tokens)
            self._optimizer = (
                Float8Optimizer(self._float8, *own) if self._float8 else FullOptimizer(self._weights, *own)
            )
        self.plan, self._settling = Plan(device), Plan(device)
        self._optimizer.record_settling(self._settling)
        self._is_pending = False

    def _record_step(self, batches: Sequence[Batch], share: Array) -> None:
        """`share` is that of one token in the loss of the whole step, over all the replicas."""
        plan, recipe, optimizer, replicas = self.plan, self.recipe, self._optimizer, self._replicas
        losses = self.device.allocate((len(batches), recipe.batch * self.shape.sequence), np.float32)
        float8, scales = self._float8, self._float8 and self._float8.scales
        has_one_pass = len(batches) == 1 and not self.recomputes
        idle = IdleBytes(float8.idle_stacks(self.gradient) if float8 and has_one_pass else [])
        if float8:
            float8.record_merging(plan)
        for turn, batch in enumerate(batches):
            own = (recipe.batch, batch, recipe.portable)
            network = Float8Network(plan, float8, *own, idle) if float8 else Network(plan, self._weights, *own)
            exchange = self._record_exchange if batch is batches[-1] else lambda _: None
            weighting, start = (optimizer.loss_scale, share), None if turn else optimizer.record_start
            network.learn(self.gradient, losses[turn], weighting, turn > 0, self.recomputes, start, exchange)
            if scales:
                scales.record_gathering(plan)
        self._record_exchange(None)
        squares = self.gradient.record_squares(plan, is_summed=replicas.add is not None)
        with scales.judging(plan, losses, optimizer.step, optimizer.taken) if scales else contextlib.nullcontext():
            optimizer.record_decision(plan, squares, losses, share, replicas.size)
        optimizer.record_update(plan)

    def _record_exchange(self, layers: range | None) -> None:
        """Replicas start to add up each part of the gradient as soon as it is whole, under the backward pass."""
        add, parts = self._replicas.add, self.gradient.finished_by(layers)
        if self._float8 and layers is None:
            parts.append(self._float8.scales.largest)
        if add and parts:
            self.plan.external(functools.partial(self._exchange, parts, waits=layers is None))

    def _exchange(self, parts: list[Buffer], waits: bool) -> None:
        assert self._replicas.add
        for part in parts:
            self._replicas.add(part)
        if waits:
            self._replicas.wait()

    @property
    def state(self) -> Mapping[str, Buffer]:
        """All that a checkpoint must hold. Ask for it again after any step."""
        self._settle()
        optimizer = self._optimizer
        moments = {"means": optimizer.means, "variances": optimizer.variances}
        own = {"weights": optimizer.master, **moments, "schedule": optimizer.slots, "step": optimizer.step}
        return own | (self._float8.scales.state if self._float8 else {})

    @property
    def repeated_steps(self) -> int:
        """How many times a step in FP8 has been taken again, because a tensor did not suit its scale."""
        return int(self._float8.scales.state["repeated"].read()[0]) if self._float8 else 0

    @property
    def logs(self) -> Mapping[str, Buffer]:
        """Rings of each step's `loss` and `gradient_norm`."""
        return {"loss": self._optimizer.logs[0], "gradient_norm": self._optimizer.logs[1]}

    def loss_scale(self) -> float:
        """What the next step's loss, and so `gradient`, will be multiplied by. In bfloat16 it is always 1."""
        return float(self._optimizer.loss_scale.read())

    def refresh(self) -> None:
        """Works out the 16-bit weights again, after the host has written `state`."""
        self._settle()
        self._weights.refresh()

    def advance(self, steps: int, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Starts these steps, and calls `meanwhile`. Only in FP8 does it wait for them, to make up for any repeats."""
        counted, self._is_pending = self.repeated_steps, True
        self.plan.replay(steps)
        meanwhile()
        while owed := self.repeated_steps - counted:
            self.plan.replay(owed)
            counted += owed

    def _settle(self) -> None:
        """Makes the update that the last step left to the next."""
        if self._is_pending:
            self._settling.replay()
            self._is_pending = False

    def _refresh_for_scoring(self) -> None:
        """In FP8 a step leaves its 8-bit weights where the 16-bit ones were."""
        self._settle()
        if self._float8:
            self._weights.refresh()

    def named(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Views of an array like the state's weights or the gradient, under the names of `transformers` or PEFT."""
        return self._weights.named(flat) if isinstance(self._weights, AdaptedWeights) else named(self.shape, flat)

    def weights(self) -> Arrays:
        """Float32, with any adapter merged. Each is read when it is asked for."""
        self._settle()
        return self._weights.read()

    def set_weights(self, weights: Arrays) -> None:
        """Starts from arrays like those of `weights()`."""
        if not isinstance(self._weights, MasterWeights):
            raise InputError("under LoRA the weights are frozen; give them to a new model")
        self._settle()
        self._weights.write(weights)


def weights_in(device: Device, shape: Shape, recipe: Recipe, state: Arrays, base: Arrays | None = None) -> Arrays:
    """The weights in a checkpoint of `Training.state`. Under LoRA they are merged with `base`."""
    if not recipe.lora_rank:
        return named(shape, state["weights"])
    adapted = _adapted(device, shape, recipe, base)
    adapted.master.write(state["weights"])
    return adapted.read()


def _adapted(device: Device, shape: Shape, recipe: Recipe, base: Arrays | None) -> AdaptedWeights:
    if base is None:
        raise InputError("LoRA adapts a model's weights, and none were given")
    return AdaptedWeights(device, shape, recipe, base)
