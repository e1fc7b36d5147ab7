"""Tensor-core products, with each chip's way of summing."""

from collections.abc import Callable, Sequence

import numpy as np

from warpsmith.isa.chips import AMPERE, HOPPER, Chip
from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Machine
from warpsmith.isa.meaning import Results, fp64
from warpsmith.isa.meaning.packed import elements
from warpsmith.isa.meaning.rounding import F32, F64, U32, U64, canonical, narrow, round_to, to_float32, widen

_Unpack = Callable[[Array], list[Array]]

# How many products one adder takes at once, how many fraction bits it keeps of each, and its least exponent.
_ADDERS = {**dict.fromkeys(AMPERE, (8, 24, -132)), **dict.fromkeys(HOPPER, (16, 25, -133))}
_HALF_FLOOR_RISE = 112  # of that exponent, for a float16 result


def dot_accumulate(a: Array, b: Array, c: Array, chip: Chip, type: str, result: str = "F32") -> Array:
    """`c + sum(a * b)` over the last axis, for factors of `type` F16, BF16 or TF32.

    Terms are cut to the grid of the largest exponent, where a product's is the sum of its factors'.
    They are then added exactly. A float32 sum is truncated, and a float16 one rounded.
    """
    block, fraction_bits, floor = _ADDERS[chip]
    if type == "TF32":
        a, b, block = (a.view(U32) & 0xFFFFE000).view(F32), (b.view(U32) & 0xFFFFE000).view(F32), block // 2
    least, least_sum = (-14 if each == "F16" else -126 for each in (type, result))
    floor += _HALF_FLOOR_RISE * (result == "F16")
    products = np.multiply(a, b, dtype=F64)
    exponents = np.where(products == 0, floor, _exponent(a, least) + _exponent(b, least))
    for start in range(0, products.shape[-1], block):
        terms = products[..., start : start + block]
        own = np.where(c == 0, floor, _exponent(c, least_sum))
        grid = np.ldexp(1.0, np.maximum(exponents[..., start : start + block].max(axis=-1), own) - fraction_bits)
        total = (np.trunc(terms / grid[..., None]).sum(axis=-1) + np.trunc(c / grid)) * grid
        if result == "F16":
            c = round_to(total, "F16", "RN")
        else:
            c = np.where(np.abs(total) >= 2.0**128, total.astype(F32), to_float32(total, "RZ"))
    return canonical(c + F32(0))  # a zero is never negative, even after underflow


def _exponent(x: Array, least: int) -> Array:
    exponent: Array = np.maximum(np.frexp(x)[1] - 1, least)
    return exponent


def _tile(parts: Sequence[Array], warps: int) -> Array:
    """A row of a tile is spread over four lanes, each of which holds these neighbouring elements."""
    return np.stack([np.broadcast_to(each, (warps, 32)) for each in parts], axis=-1).reshape(warps, 8, -1)


def _product(
    m: Machine,
    a: Sequence[Array],
    b: Sequence[Array],
    c: Sequence[Array],
    unpack: tuple[_Unpack, _Unpack],
    accumulate: Callable[[Array, Array, Array], Array],
) -> list[Array]:
    """`c` and the result have two elements a lane for each eight rows. Registers of `a` alternate between those."""
    warps, halves, result = len(m.active), len(c) // 2, []
    columns = np.concatenate([_tile(unpack[1](each), warps) for each in b], axis=2)
    for half in range(halves):
        rows = np.concatenate([_tile(unpack[0](each), warps) for each in a[half::halves]], axis=2)
        sums = accumulate(rows[:, :, None], columns[:, None], _tile(c[2 * half : 2 * half + 2], warps))
        result += list(np.moveaxis(sums.reshape(warps, 32, 2), 2, 0))
    return result


def multiply_accumulate(
    m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], result: str, bf16: bool, tf32: bool
) -> Results:
    def unpack(word: Array) -> list[Array]:
        return [word.view(F32)] if tf32 else [widen(word, bf16), widen(word >> 16, bf16)]

    type = "TF32" if tf32 else "BF16" if bf16 else "F16"
    addends = [each.view(F32) for each in c] if result == "F32" else [half for each in c for half in unpack(each)]
    d = _product(m, a, b, addends, (unpack, unpack), lambda x, y, z: dot_accumulate(x, y, z, m.chip, type, result))
    yield d if result == "F32" else [narrow(d[at + 1], False) << 16 | narrow(d[at], False) for at in (0, 2)]


def multiply_integers(
    m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], a_type: str, b_type: str, sat: bool
) -> Results:
    def accumulate(x: Array, y: Array, z: Array) -> Array:
        total: Array = (x * y).sum(axis=-1) + z.view(np.int32)
        return (np.clip(total, -(2**31), 2**31 - 1) if sat else total).astype(U32)

    yield _product(m, a, b, c, (lambda word: elements(word, a_type), lambda word: elements(word, b_type)), accumulate)


def count_bits(m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], operation: str) -> Results:
    def accumulate(x: Array, y: Array, z: Array) -> Array:
        total: Array = np.bitwise_count(x & y if operation == "AND" else x ^ y).sum(axis=-1, dtype=U32) + z
        return total

    yield _product(m, a, b, c, (_whole, _whole), accumulate)


def multiply_doubles(m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], rnd: str) -> Results:
    """A chain of fused multiply-adds, in order."""

    def doubles(words: Sequence[Array]) -> list[Array]:
        return [(high.astype(U64) << 32 | low).view(F64) for low, high in zip(words[::2], words[1::2], strict=True)]

    def accumulate(x: Array, y: Array, z: Array) -> Array:
        for k in range(x.shape[-1]):
            z = np.asarray(next(fp64.fma(x[..., k], y[..., k], z, rnd)))
        return z

    sums = _product(m, doubles(a), doubles(b), doubles(c), (_whole, _whole), accumulate)
    yield [(each.view(U64) >> shift).astype(U32) for each in sums for shift in (0, 32)]


def _whole(element: Array) -> list[Array]:
    return [element]


def transpose(m: Machine, a: Array) -> Results:
    halves = np.ascontiguousarray(np.broadcast_to(a, m.active.shape)).view(np.uint16).reshape(-1, 8, 8)
    yield np.ascontiguousarray(halves.swapaxes(1, 2)).view(U32).reshape(-1, 32)
