"""Tensor-core products, with each chip's way of summing."""

from collections.abc import Sequence

import numpy as np

from warpsmith.isa.chips import AMPERE, HOPPER, Chip
from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Machine
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.rounding import F32, F64, canonical, to_float32, widen

# How many products one adder takes at once, how many fraction bits it keeps of each, and its least exponent.
_ADDERS = {**dict.fromkeys(AMPERE, (8, 24, -132)), **dict.fromkeys(HOPPER, (16, 25, -133))}


def dot_accumulate(a: Array, b: Array, c: Array, chip: Chip, bf16: bool) -> Array:
    """`c + sum(a * b)` over the last axis.

    Terms are cut to the grid of the largest exponent, where a product's is the sum of its factors'.
    They are then added exactly, and the sum is truncated.
    """
    block, fraction_bits, floor = _ADDERS[chip]
    least = -126 if bf16 else -14
    products = np.multiply(a, b, dtype=F64)
    exponents = np.where(products == 0, floor, _exponent(a, least) + _exponent(b, least))
    for start in range(0, products.shape[-1], block):
        terms = products[..., start : start + block]
        own = np.where(c == 0, floor, _exponent(c, -126))
        grid = np.ldexp(1.0, np.maximum(exponents[..., start : start + block].max(axis=-1), own) - fraction_bits)
        total = (np.trunc(terms / grid[..., None]).sum(axis=-1) + np.trunc(c / grid)) * grid
        c = np.where(np.abs(total) >= 2.0**128, total.astype(F32), to_float32(total, "RZ"))
    return canonical(c + F32(0))  # a zero is never negative, even after underflow


def _exponent(x: Array, least: int) -> Array:
    exponent: Array = np.maximum(np.frexp(x)[1] - 1, least)
    return exponent


def _tiles(registers: Sequence[Array], warps: int, bf16: bool) -> list[Array]:
    """Each register holds an 8 x 8 tile of halves, a row to four lanes."""
    pairs = (np.broadcast_to(each, (warps, 32)) for each in registers)
    return [np.stack([widen(p, bf16), widen(p >> 16, bf16)], axis=-1).reshape(warps, 8, 8) for p in pairs]


def multiply_accumulate(m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], bf16: bool) -> Results:
    warps = len(m.active)
    a_tiles, b_columns = _tiles(a, warps, bf16), np.concatenate(_tiles(b, warps, bf16), axis=2)
    result = []
    for half in range(2):
        rows = np.concatenate(a_tiles[half::2], axis=2)
        pair = [np.broadcast_to(each.view(F32), (warps, 32)) for each in c[2 * half : 2 * half + 2]]
        sums = dot_accumulate(rows[:, :, None], b_columns[:, None], np.stack(pair, -1).reshape(-1, 8, 8), m.chip, bf16)
        result += list(np.moveaxis(sums.reshape(warps, 32, 2), 2, 0))
    yield result
