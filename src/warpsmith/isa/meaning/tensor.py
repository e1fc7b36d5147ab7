"""Tensor-core products, with each chip's way of summing."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from warpsmith.isa.chips import AMPERE, HOPPER, Chip
from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Machine
from warpsmith.isa.meaning import Results, fp64
from warpsmith.isa.meaning.packed import elements
from warpsmith.isa.meaning.rounding import F32, F64, FORMATS, U32, U64, canonical, narrow, widen

_Unpack = Callable[[Array], list[Array]]

# How many products one adder takes at once, how many fraction bits it keeps of each, and its least exponent.
_ADDERS = {**dict.fromkeys(AMPERE, (8, 24, -132)), **dict.fromkeys(HOPPER, (16, 25, -133))}
_BYTE_ADDER = 32, 13, -133
_HALF_FLOOR_RISE = 112  # of that exponent, for a float16 result


def matmul_accumulate(a: Array, b: Array, c: Array, chip: Chip, types: tuple[str, str], result: str = "F32") -> Array:
    """`a @ b + c` for stacks of float32 matrices, whose factors are values of `types`.

    Terms are cut to the grid of the largest exponent, where a product's is the sum of its factors'.
    They are then added exactly. A float32 sum is truncated, and a float16 one rounded.
    """
    from warpsmith.isa.meaning.adder import accumulate

    block, fraction_bits, floor = _BYTE_ADDER if types[0].startswith("E") else _ADDERS[chip]
    if types[0] == "TF32":
        a, b, block = (a.view(U32) & 0xFFFFE000).view(F32), (b.view(U32) & 0xFFFFE000).view(F32), block // 2
    is_half = result == "F16"
    a, b, d = (np.array(each, F32, order="C") for each in (a, b, c))
    kept_bits = 10 if is_half else min(23, fraction_bits)
    least = FORMATS[types[0]].least_exponent, FORMATS[types[1]].least_exponent
    accumulate(a, b, d, block, fraction_bits, floor + _HALF_FLOOR_RISE * is_half, least, kept_bits, is_half)
    return canonical(d)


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
    warps, halves = len(m.active), len(c) // 2
    columns = np.concatenate([_tile(unpack[1](each), warps) for each in b], axis=2)
    rows = [[_tile(unpack[0](each), warps) for each in a[half::halves]] for half in range(halves)]
    addends = [[_tile(c[2 * half : 2 * half + 2], warps)] for half in range(halves)]
    sums = accumulate(np.block(rows), columns.swapaxes(1, 2), np.block(addends)).reshape(warps, halves, 32, 2)
    return [sums[:, half, :, at] for half in range(halves) for at in range(2)]


def multiply_accumulate(
    m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], result: str, bf16: bool, tf32: bool
) -> Results:
    def unpack(word: Array) -> list[Array]:
        return [word.view(F32)] if tf32 else [widen(word, bf16), widen(word >> 16, bf16)]

    type = "TF32" if tf32 else "BF16" if bf16 else "F16"
    addends = [each.view(F32) for each in c] if result == "F32" else [half for each in c for half in unpack(each)]
    d = _product(
        m, a, b, addends, (unpack, unpack), partial(matmul_accumulate, chip=m.chip, types=(type, type), result=result)
    )
    yield d if result == "F32" else [narrow(d[at + 1], False) << 16 | narrow(d[at], False) for at in (0, 2)]


def matmul_integers(a: Array, b: Array, c: Array, sat: bool) -> Array:
    total: Array = (a.astype(F64) @ b).astype(np.int64) + c.view(np.int32)  # exact, and faster than integers
    return (np.clip(total, -(2**31), 2**31 - 1) if sat else total).astype(U32)


def multiply_integers(
    m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], a_type: str, b_type: str, sat: bool
) -> Results:
    unpack = partial(elements, type=a_type), partial(elements, type=b_type)
    yield _product(m, a, b, c, unpack, partial(matmul_integers, sat=sat))


def count_bits(m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], operation: str) -> Results:
    def accumulate(x: Array, y: Array, z: Array) -> Array:
        x, y = x[..., None], y[:, None]
        total: Array = np.bitwise_count(x & y if operation == "AND" else x ^ y).sum(axis=2, dtype=U32) + z
        return total

    yield _product(m, a, b, c, (_whole, _whole), accumulate)


def multiply_doubles(m: Machine, a: Sequence[Array], b: Sequence[Array], c: Sequence[Array], rnd: str) -> Results:
    """A chain of fused multiply-adds, in order."""

    def doubles(words: Sequence[Array]) -> list[Array]:
        return [(high.astype(U64) << 32 | low).view(F64) for low, high in zip(words[::2], words[1::2], strict=True)]

    def accumulate(x: Array, y: Array, z: Array) -> Array:
        for k in range(x.shape[-1]):
            z = np.asarray(next(fp64.fma(x[..., k, None], y[:, None, k], z, rnd)))
        return z

    sums = _product(m, doubles(a), doubles(b), doubles(c), (_whole, _whole), accumulate)
    yield [(each.view(U64) >> shift).astype(U32) for each in sums for shift in (0, 32)]


def _whole(element: Array) -> list[Array]:
    return [element]


def transpose(m: Machine, a: Array) -> Results:
    halves = np.ascontiguousarray(np.broadcast_to(a, m.active.shape)).view(np.uint16).reshape(-1, 8, 8)
    yield np.ascontiguousarray(halves.swapaxes(1, 2)).view(U32).reshape(-1, 32)
