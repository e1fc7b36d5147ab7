"""How much memory training takes, worked out before anything is allocated or built."""

import bisect
import dataclasses
import math
from typing import Any

from warpsmith.blocks.vectors import Element
from warpsmith.builder import BF16, F16, F32
from warpsmith.errors import InputError
from warpsmith.kernels.gemm.dispatch import multiplies_float8
from warpsmith.models.coppelius.lora import adapter_layout, is_fused, margins_for
from warpsmith.models.coppelius.network import groups_of, head_parts
from warpsmith.models.coppelius.parameters import layout_of
from warpsmith.models.coppelius.shape import UNIT, Shape
from warpsmith.models.coppelius.weights import half_named
from warpsmith.models.trainable import DTYPES, Recipe
from warpsmith.rounding import ceil_div, round_up
from warpsmith.runtime import Device

MOST_TOKENS = 2**24
"""In one batch."""
_MOST_FLOAT8_TOKENS = UNIT * (2**16 - 1)  # whose cast has a row of its grid for each `UNIT`
FED_STEPS = 32
"""The most steps whose rows the device holds at once."""
_SPARE_BYTES = 2**26  # for code, graphs, and the partial results of split-K


def gradient_element(shape: Shape, recipe: Recipe, replicas: int) -> Element:
    """One GEMM's gradient is rounded to bfloat16, as under PyTorch's autocast. Sums and scaled ones are not."""
    parts = 1 if recipe.is_float8 else len(head_parts(shape, recipe.batch * shape.sequence))
    return BF16 if recipe.accumulate * replicas * parts == 1 and half_named(recipe.wide_dtype) is BF16 else F32


def validation_batch(recipe: Recipe) -> int:
    return min(recipe.batch, 8)


def frozen_bytes(shape: Shape, rank: int = 0) -> int:
    """With a tied head's own copy, and room to convert the largest tensor."""
    margins, table = margins_for(rank), shape.padded_vocabulary * shape.width
    layer = sum((rows + margins[name]) * (columns + margins[name]) for name, (rows, columns) in shape.matrices.items())
    return 2 * (shape.layers * layer + 2 * table) + 8 * shape.hidden * shape.width


def _state_bytes(shape: Shape, recipe: Recipe, replicas: int) -> int:
    if recipe.lora_rank:
        adapters = math.prod(adapter_layout(shape, recipe.lora_rank).shape)
        in_8_bits = 2 * (shape.layers * shape.layer_parameters + adapters) * recipe.is_float8
        return frozen_bytes(shape, recipe.lora_rank) + 16 * adapters + in_8_bits
    return math.ceil(
        (14.3 + gradient_element(shape, recipe, replicas).dtype.itemsize) * math.prod(layout_of(shape).shape)
    )


def _token_bytes(shape: Shape, recipe: Recipe, is_float8: bool = False) -> tuple[int, int, int]:
    """For a token in a layer: its residual stream, what the forward pass saves, and the gradients of both."""
    width, hidden, spare = shape.width, shape.hidden, max(margins_for(recipe.lora_rank).values())
    (qkv, _), (_, attended) = shape.matrices["qkv"], shape.matrices["out"]
    stream = 4 * (width + spare) + width // 8
    saved = 2 * (qkv * (1 + shape.has_qk_norms) + attended + 2 * spare) + qkv // 8 + 8
    shares = qkv // 4 * (shape.has_biases or shape.has_qk_norms)
    gradients = stream + 2 * (qkv + 2 * hidden + 2 * spare)
    if is_float8:
        return stream, saved + attended + 3 * hidden, gradients // 2 + shares
    return stream, saved + 2 * hidden * (2 + (half_named(recipe.wide_dtype) is F16)), gradients + shares


def _float8_bytes(shape: Shape, recipe: Recipe) -> int:
    """What only such a step has: the copies that are read at once, the head's 8-bit arrays, and all the maxima."""
    tokens, words = recipe.batch * shape.sequence, shape.padded_vocabulary
    sides = sum(map(sum, shape.matrices.values()))
    head = words * (2 * shape.width if recipe.lora_rank else tokens)
    return 3 * tokens * sides + head + (2 * tokens * shape.layers * sides + shape.parameters) // 256


def _share_bytes(shape: Shape, recipe: Recipe) -> int:
    """Of fused adapters' unfinished products, with the narrowest strips."""
    outputs = sum(rows for rows, _ in shape.matrices.values())
    return (recipe.batch * shape.sequence * outputs // 16 + 2**21) * round_up(recipe.lora_rank, 16)


def scoring_bytes(shape: Shape, recipe: Recipe) -> int:
    stream, saved, _ = _token_bytes(shape, recipe)
    return validation_batch(recipe) * shape.sequence * (2 * stream + saved + shape.padded_vocabulary // 16 + 64)


def needed_bytes(shape: Shape, recipe: Recipe, replicas: int = 1, recomputes: bool = True) -> int:
    """An upper bound for the state, one step and validation, without the text."""
    (stream, saved, gradients), groups = _token_bytes(shape, recipe, recipe.is_float8), groups_of(shape)
    tokens, group = recipe.batch * shape.sequence, len(groups[0])
    if len(groups) == 1 and not recipe.is_float8:  # in place
        layers = group * (2 * stream + saved + 2 * shape.hidden) + gradients
    else:
        layers = shape.layers * stream + (group if recomputes else shape.layers) * saved + group * (gradients + stream)
    passing = 10 * shape.width + shape.hidden // 8 + 64 + (16 + 12 * FED_STEPS) * recipe.accumulate
    passing += 4 * shape.heads * shape.head_size  # dq in float32, where attention takes five GEMMs
    head: int = head_parts(shape, tokens, recipe.is_float8)[0].stop * shape.padded_vocabulary
    head = head * (10 if recipe.is_float8 else 17) // 8  # the exponentials, with their sums and any scales
    step = tokens * (layers + passing) + head + _float8_bytes(shape, recipe) * recipe.is_float8
    step += _share_bytes(shape, recipe) * is_fused(shape, recipe)
    return _state_bytes(shape, recipe, replicas) + step + 2 * scoring_bytes(shape, recipe) + _SPARE_BYTES


def require_fit(device: Device, shape: Shape, recipe: Recipe, replicas: int = 1) -> None:
    """Refuses what cannot run in the device's free memory, even if it recomputes, and names the nearest that can."""
    if recipe.dtype not in DTYPES:
        raise InputError(f"dtype must be {' or '.join(DTYPES)}, got {recipe.dtype!r}")
    if recipe.is_float8 and not multiplies_float8(device.chip, recipe.portable):
        subject = f"the portable loop on {device.chip}" if multiplies_float8(device.chip, False) else device.chip
        raise InputError(f"{subject} cannot multiply 8-bit floats, so it cannot train in float8; use bfloat16")
    if min(recipe.batch, recipe.accumulate) < 1:
        raise InputError(f"batch and accumulate must be at least 1, got {recipe.batch} and {recipe.accumulate}")
    free, most = device.free_bytes(), _MOST_FLOAT8_TOKENS if recipe.is_float8 else MOST_TOKENS

    def fits(shape: Shape, batch: int, rank: int = recipe.lora_rank) -> bool:
        changed = dataclasses.replace(recipe, batch=batch, lora_rank=rank)
        return batch * shape.sequence <= most and needed_bytes(shape, changed, replicas) <= free

    if fits(shape, recipe.batch):
        return
    problem = f"this model at batch {recipe.batch} needs {needed_bytes(shape, recipe, replicas) / 2**30:.1f} GiB"
    problem += f", and {device.name} has {free / 2**30:.1f} GiB free"
    if batch := bisect.bisect(range(1, recipe.batch), False, key=lambda batch: not fits(shape, batch)):
        turns = ceil_div(recipe.batch * recipe.accumulate, batch)
        raise InputError(f"{problem}; the largest batch that fits is {batch}, and accumulating {turns} makes up for it")
    if not recipe.lora_rank:
        problem += f"; given weights, --lora 16 {'would fit' if fits(shape, 1, 16) else 'needs much less'}"
    is_own = shape == Shape(shape.layers, shape.width, shape.hidden, shape.vocabulary, shape.sequence)
    for name in ("layers", "sequence", "hidden", "width") if is_own else ("sequence",):
        unit = 1 if name == "layers" else UNIT
        for size in range(getattr(shape, name) - unit, 0, -unit):
            smaller: dict[str, Any] = {name: size}
            if fits(dataclasses.replace(shape, **smaller), 1):
                raise InputError(f"{problem}; the nearest that fits has batch 1 and {name} {size}")
    raise InputError(f"{problem}; no one smaller size is enough, so choose a smaller model")
