"""Finds the special-function unit's coefficients from its answers.

A result is a sum that was truncated, so it bounds that sum on both sides. Least squares through the middles
of those bounds lands next to a row's linear and quadratic coefficients, and the bounds then settle all three.
"""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.meaning.special import LG2_STEP, OFFSET_BITS, SUM_BITS, TANH_SEGMENTS, truncated_squares

Unit = Callable[[str, Array], Array]
"""Gives a function's float32 results for float32 arguments."""

NEARBY = sorted(itertools.product(range(-3, 4), repeat=2), key=np.linalg.norm)


def binade(exponent: int, count: int = 1 << 23) -> Array:
    """Evenly spaced floats from 2**exponent up to twice that: by default, all of them."""
    return np.ldexp(1 + np.arange(count) / count, exponent).astype(np.float32)


def bounds(results: Array, last_bit: int = 1) -> Array:
    """The least sum that truncates to each result's size, and the least that exceeds it."""
    low = np.abs(results).astype(np.float64) * 2.0**SUM_BITS
    step = np.spacing(np.abs(results)).astype(np.float64) * 2.0**SUM_BITS
    return np.stack([low, low + np.maximum(step, last_bit)])


def except_at_one(sums: Array) -> Array:
    """The card answers for 1 without its table."""
    sums[:, 0] = -np.inf, np.inf
    return sums


def observe(unit: Unit) -> Iterator[tuple[str, int, Array]]:
    """Each table's name, its number of rows, and bounds on its sum at every position."""
    one_to_two, one_to_four = binade(0), np.concatenate([binade(0), binade(1)])
    yield "EX2", 64, bounds(unit("EX2", one_to_two) / 2)

    # A logarithm shows the more of its sum the nearer it is to zero, so look from both sides of 1.
    above = except_at_one(bounds(unit("LG2", one_to_two), LG2_STEP))
    below = 2.0**SUM_BITS - bounds(unit("LG2", binade(-1)), LG2_STEP)[::-1]
    yield "LG2", 64, np.stack([np.maximum(above[0], below[0]), np.minimum(above[1], below[1])])

    yield "RCP", 128, bounds(unit("RCP", one_to_two))
    yield "RSQ", 128, except_at_one(bounds(unit("RSQ", one_to_four)))
    yield "SQRT", 128, bounds(unit("SQRT", one_to_four))
    yield "SIN", 64, bounds(unit("SIN", (one_to_two - 1) / 4))
    covered = np.concatenate([binade(exponent, n << OFFSET_BITS) for exponent, n in TANH_SEGMENTS.items()])
    yield "TANH", sum(TANH_SEGMENTS.values()), bounds(unit("TANH", covered))


def fit_row(low: Array, high: Array) -> tuple[int, int, int]:
    """Whole coefficients whose sum is within bounds throughout a segment, with the least such constant."""
    offset = np.arange(0, 1 << OFFSET_BITS, (1 << OFFSET_BITS) // len(low))
    known = np.isfinite(low)
    low, high, offset = low[known], high[known], offset[known]
    square = truncated_squares()[offset].astype(np.int64)
    terms = np.column_stack([np.ones_like(offset), offset, square])
    estimate = np.rint(np.linalg.lstsq(terms, (low + high) / 2)[0][1:])
    for linear, quadratic in estimate + NEARBY:
        varying = linear * offset + quadratic * square
        constant = (low - varying).max()
        if constant < (high - varying).min():
            return int(constant), int(linear), int(quadratic)
    raise ValueError("no quadratic gives these results: this unit is built differently")


def fit(unit: Unit) -> str:
    """The text of the coefficient file."""
    lines = ["table,constant,linear,quadratic"]
    for table, rows, sums in observe(unit):
        for low, high in zip(*sums.reshape(2, rows, -1), strict=True):
            lines.append(",".join([table, *map(str, fit_row(low, high))]))
    return "\n".join(lines) + "\n"
