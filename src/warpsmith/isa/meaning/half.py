"""Arithmetic on packed pairs of float16 or bfloat16."""

from collections.abc import Callable

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.fp32 import extremum
from warpsmith.isa.meaning.rounding import F64, canonical, narrow, sum_to_odd, to_odd_float32, widen


def _pairwise(function: Callable[..., Array], bf16: bool, *pairs: Array) -> Array:
    low, high = (narrow(function(*(widen(pair >> shift, bf16) for pair in pairs)), bf16) for shift in (0, 16))
    packed: Array = high << 16 | low
    return packed


def _fused(a: Array, b: Array, c: Array) -> Array:
    return to_odd_float32(sum_to_odd(np.multiply(a, b, dtype=F64), c.astype(F64)))


def add(a: Array, b: Array) -> Results:
    # Float32 has over twice the precision, so rounding through it changes nothing.
    yield _pairwise(np.add, False, a, b)


def multiply(a: Array, b: Array) -> Results:
    yield _pairwise(np.multiply, False, a, b)


def to_float32(b: Array) -> Results:
    yield canonical(widen(b, False))


def fma(a: Array, b: Array, c: Array, bf16: bool = False) -> Results:
    yield _pairwise(_fused, bf16, a, b, c)


def min_max(a: Array, b: Array, minimum: Array, bf16: bool, nan: bool) -> Results:
    yield _pairwise(lambda x, y: extremum(x, y, minimum, nan), bf16, a, b)


def pack(a: Array, b: Array, to: str) -> Results:
    yield narrow(a, to == "BF16") << 16 | narrow(b, to == "BF16")
