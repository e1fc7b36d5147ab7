"""Every tensor that a step in FP8 keeps in 8 bits, with its scale. kernels/decoder/scales.py has the method."""

import contextlib
from collections.abc import Iterator, Mapping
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
    is_dithered: bool = False


STEADY = Format(E4M3, 2, 256)
"""The residual stream, whose few huge values hardly change and leave the others little range."""
WEIGHTS = STEADY._replace(is_dithered=True)
"""A model would learn to offset rounding errors that stayed the same, and then miss them in 16 bits."""
VARYING = Format(E4M3, 4, 256)
GRADIENT = Format(E5M2, 64, 4096)


class Kind(NamedTuple):
    form: Format
    number: int
    """How many the model has."""
    rows: int
    columns: int


def tensors_of(shape: Shape, tokens: int, margins: Mapping[str, int]) -> dict[str, Kind]:
    """Each kind of tensor, in the order in which checkpoints store their scales."""
    layers, norms, width, hidden = shape.layers, shape.norms, shape.width, shape.hidden
    (qkv, _), (_, attended) = shape.matrices["qkv"], shape.matrices["out"]
    sources = {
        "stream": Kind(STEADY, norms, tokens, width),
        "attended": Kind(VARYING, layers, tokens, attended),
        "hidden": Kind(VARYING, layers, tokens, hidden),
        "d stream": Kind(GRADIENT, norms, tokens, width),
        "d qkv": Kind(GRADIENT, layers, tokens, qkv),
        "d gate_up": Kind(GRADIENT, layers, tokens, 2 * hidden),
    }
    tensors = sources | {
        "gate_up": Kind(VARYING, layers, tokens, 2 * hidden),
        "d logits": Kind(GRADIENT, 1, BAND * tokens, CHUNK),  # these sides give each token one maximum
        "head weights": Kind(WEIGHTS, 1, shape.padded_vocabulary, width),
    }
    tensors |= {f"{name} weights": Kind(WEIGHTS, layers, *sides) for name, sides in shape.matrices.items()}
    if margins:
        for name, (outputs, inputs) in shape.matrices.items():
            tensors[f"{name} A"] = Kind(VARYING, layers, margins[name], inputs)
            tensors[f"{name} B"] = Kind(VARYING, layers, outputs, margins[name])
        for name, (form, count, *_) in sources.items():
            tensors[f"thin {name}"] = Kind(form if form is GRADIENT else VARYING, count, tokens, max(margins.values()))
    return tensors


class Scales:
    def __init__(self, device: Device, tensors: Mapping[str, Kind], replicas: Replicas) -> None:
        self._rank, self._tensors = replicas.rank, tensors
        self._spans, windows, self._edges = dict[str, slice](), list[Window](), [0]
        for name, (form, count, rows, columns) in tensors.items():
            self._spans[name] = slice(len(windows), len(windows) + count)
            windows += [Window(form.element.largest, *form[1:])] * count
            self._edges += [self._edges[-1] + rows * columns // (BAND * CHUNK) * (at + 1) for at in range(count)]
        self._maxima = device.allocate(self._edges[-1], np.float32)
        self._edges_on_device = device.upload(np.array(self._edges, np.uint32))
        self._windows = device.upload(np.array(windows, np.float32))
        self._table = device.upload(np.repeat(np.array([[UNKNOWN], [1], [1]], np.float32), len(windows), axis=1))
        self.largest = device.allocate((replicas.size, len(windows)), np.float32)
        """Each replica fills its own row, so that their sum tells every replica of all."""
        self._must_repeat = device.allocate(1, np.uint32)
        self.state = {"scales": self._table, "repeated": device.allocate(1, np.uint32)}

    def tensors(self, name: str) -> Quantized:
        """All those of a kind, as a stack that has no copies yet."""
        (form, count, rows, _), span = self._tensors[name], self._spans[name]
        maxima = self._maxima[self._edges[span.start] : self._edges[span.stop]].reshape(count, rows // BAND, -1)
        scale, inverse = (self._table[row, span, None, None] for row in (SCALE, INVERSE))
        return Quantized(form.element, scale, inverse, maxima)

    def record_gathering(self, plan: Plan) -> None:
        """After each batch."""
        own = self.largest[self._rank]
        plan.launch(gather_maxima, own, self._maxima, self._edges_on_device, grid=own.size)

    @contextlib.contextmanager
    def judging(self, plan: Plan, losses: Array, step: Buffer, taken: Buffer) -> Iterator[None]:
        """Record the optimiser's decision within. A step that does not stand is then skipped, and counted back."""
        plan.launch(choose_scales, self._table, self._must_repeat, losses, self.largest, self._windows, step, grid=1)
        yield
        plan.launch(take_back, step, taken, self.state["repeated"], self._must_repeat, grid=1)
