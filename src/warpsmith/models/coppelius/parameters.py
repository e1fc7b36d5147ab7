"""Where each parameter lies in one flat array, which the weights, their copies, moments and gradients all share."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpsmith.errors import InputError
from warpsmith.kernels.decoder.update import BAND, NO_NORM
from warpsmith.models.coppelius.shape import Shape
from warpsmith.models.trainable import Arrays
from warpsmith.rounding import round_up


class Parts(NamedTuple):
    """Something for each kind of parameter. A matrix is (outputs, inputs), and the layers' are stacked."""

    gains: Any
    embedding: Any
    qkv: Any
    gate_up: Any
    out: Any
    down: Any


def sizes(shape: Shape) -> Parts:
    layers, width, hidden = shape.layers, shape.width, shape.hidden
    return Parts(
        gains=(round_up(shape.norms, BAND), width),
        embedding=(shape.padded_vocabulary, width),
        qkv=(layers, 3 * width, width),
        gate_up=(layers, 2 * hidden, width),
        out=(layers, width, width),
        down=(layers, width, hidden),
    )


def flat_shape(shape: Shape) -> tuple[int, int]:
    return sum(map(math.prod, sizes(shape))) // shape.width, shape.width


def parts(shape: Shape, flat: Any, block: tuple[int, int] = (1, 1)) -> Parts:
    """Views of a NumPy array or a buffer that has an element for each `block` of each matrix."""
    shapes = [(*stack, rows // block[0], columns // block[1]) for *stack, rows, columns in sizes(shape)]
    ends, line = itertools.accumulate(map(math.prod, shapes)), flat.reshape(flat.size)
    return Parts(*[line[end - math.prod(each) : end].reshape(each) for each, end in zip(shapes, ends, strict=True)])


def norms_of_bands(shape: Shape) -> NDArray[np.uint32]:
    """For each band of the flat array's rows, the norm whose output it multiplies."""
    norms = np.full(flat_shape(shape)[0] // BAND, NO_NORM, np.uint32)
    bands, layers = parts_by_rows(shape, norms, BAND), np.arange(shape.layers)[:, None]
    bands.embedding[:], bands.qkv[:], bands.gate_up[:] = shape.norms - 1, 2 * layers, 2 * layers + 1
    return norms


def parts_by_rows(shape: Shape, flat: Any, rows: int) -> Parts:
    """Views of an array that has an item for so many rows of the flat array."""
    views, first = [], 0
    for *stack, outputs, inputs in sizes(shape):
        count = outputs * inputs // (shape.width * rows)
        views.append(flat[first : first + count * math.prod(stack)].reshape((*stack, count, *flat.shape[1:])))
        first += count * math.prod(stack)
    return Parts(*views)


def named(shape: Shape, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Views under the names of Hugging Face's Llama, with no padding."""
    return dict(_named(shape, parts(shape, flat)))


def _named(shape: Shape, weights: Parts) -> Iterator[tuple[str, NDArray[Any]]]:
    yield "model.embed_tokens.weight", weights.embedding[: shape.vocabulary]
    for layer in range(shape.layers):
        (q, k, v), (gate, up) = np.split(weights.qkv[layer], 3), np.split(weights.gate_up[layer], 2)
        arrays = {
            "input_layernorm": weights.gains[2 * layer],
            "self_attn.q_proj": q,
            "self_attn.k_proj": k,
            "self_attn.v_proj": v,
            "self_attn.o_proj": weights.out[layer],
            "post_attention_layernorm": weights.gains[2 * layer + 1],
            "mlp.gate_proj": gate,
            "mlp.up_proj": up,
            "mlp.down_proj": weights.down[layer],
        }
        yield from ((f"model.layers.{layer}.{name}.weight", array) for name, array in arrays.items())
    yield "model.norm.weight", weights.gains[shape.norms - 1]


def flattened(shape: Shape, weights: Arrays) -> NDArray[np.float32]:
    """The flat array of weights that are named as `named` names them."""
    flat = np.zeros(flat_shape(shape), np.float32)
    places = named(shape, flat)
    for name in sorted(places.keys() ^ weights.keys()):
        raise InputError(f"the weights {'lack' if name in places else 'have an unexpected'} {name}, for {shape}")
    for name, place in places.items():
        if weights[name].shape != place.shape:
            raise InputError(f"{name} must have shape {place.shape} for {shape}, got {weights[name].shape}")
        place[...] = weights[name]
    return flat
