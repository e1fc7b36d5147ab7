"""Every tensor that a step in FP8 keeps in 8 bits, with its scale. kernels/decoder/scales.py has the method."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from warpsmith.builder import E4M3, E5M2
from warpsmith.builder.types.narrow import Float8
from warpsmith.kernels.decoder.scales import INVERSE, SCALE, UNKNOWN, Window, choose_scales, gather_maxima, take_back
from warpsmith.layers.quantized import Quantized
from warpsmith.layers.workspace import Array
from warpsmith.models.coppelius.shape import Shape
from warpsmith.models.trainable import Replicas
from warpsmith.pointwise.spread import BAND, CHUNK
from warpsmith.runtime import Buffer, Device, Plan


class Format(NamedTuple):
    element: type[Float8]
    headroom: float
    legroom: float


STEADY = Format(E4M3, 2, 256)
"""Weights, and the residual stream, whose few huge values hardly change and leave the others little range."""
VARYING = Format(E4M3, 4, 256)
GRADIENT = Format(E5M2, 64, 4096)


def tensors_of(shape: Shape, is_adapted: bool) -> dict[str, tuple[Format, int]]:
    """Each kind of tensor, and how many the model has, in the order in which checkpoints store their scales."""
    layers, norms = shape.layers, shape.norms
    sources = {"stream": (STEADY, norms), "attended": (VARYING, layers), "hidden": (VARYING, layers)}
    sources |= {"d stream": (GRADIENT, norms), "d qkv": (GRADIENT, layers), "d gate_up": (GRADIENT, layers)}
    tensors = sources | {"gate_up": (VARYING, layers), "d logits": (GRADIENT, 1), "head weights": (STEADY, 1)}
    tensors |= {f"{name} weights": (STEADY, layers) for name in shape.matrices}
    if is_adapted:
        tensors |= {f"{name} {side}": (VARYING, layers) for name in shape.matrices for side in "AB"}
        for name, (form, count) in sources.items():
            tensors[f"thin {name}"] = (form if form is GRADIENT else VARYING, count)
    return tensors


class Scales:
    def __init__(self, device: Device, shape: Shape, is_adapted: bool, replicas: Replicas) -> None:
        self._device, self._rank, self._tensors = device, replicas.rank, tensors_of(shape, is_adapted)
        self._spans, self._maxima, windows = dict[str, slice](), dict[str, Buffer](), list[Window]()
        for name, ((element, headroom, legroom), count) in self._tensors.items():
            self._spans[name] = slice(len(windows), len(windows) + count)
            windows += [Window(element.largest, headroom, legroom)] * count
        self._windows = device.upload(np.array(windows, np.float32))
        self._table = device.upload(np.repeat(np.float32([[UNKNOWN], [1], [1]]), len(windows), axis=1))
        self.largest = device.allocate((replicas.size, len(windows)), np.float32)
        """Each replica fills its own row, so that their sum tells every replica of all."""
        self._must_repeat = device.allocate(1, np.uint32)
        self.state = {"scales": self._table, "repeated": device.allocate(1, np.uint32)}

    def tensors(self, name: str, rows: int, columns: int) -> Quantized:
        """All those of a kind, as a stack that has no copies yet."""
        (form, count), span = self._tensors[name], self._spans[name]
        if name not in self._maxima:
            self._maxima[name] = self._device.allocate((count, rows // BAND, columns // CHUNK), np.float32)
        scale, inverse = (self._table[row, span, None, None] for row in (SCALE, INVERSE))
        return Quantized(form.element, scale, inverse, self._maxima[name])

    def record_gathering(self, plan: Plan) -> None:
        """After each batch."""
        for name, maxima in self._maxima.items():
            own, count = self.largest[self._rank, self._spans[name]], maxima.shape[0]
            plan.launch(gather_maxima, own, maxima.reshape(count, -1), grid=count)

    @contextlib.contextmanager
    def judging(self, plan: Plan, losses: Array, step: Buffer, taken: Buffer) -> Iterator[None]:
        """Record the optimiser's decision within. A step that does not stand is then skipped, and counted back."""
        plan.launch(choose_scales, self._table, self._must_repeat, losses, self.largest, self._windows, grid=1)
        yield
        plan.launch(take_back, step, taken, self.state["repeated"], self._must_repeat, grid=1)
