"""Float64 arithmetic, which keeps subnormals and the payloads of NaNs."""

import math
from fractions import Fraction

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.rounding import F64, U64, redirect

_QUIET = 1 << 51
_INVALID = np.array(0xFFF8 << 48, U64).view(F64)


def add(a: Array, b: Array, rnd: str) -> Results:
    yield _with_payload(a + b if rnd == "RN" else _exact_fma(a, np.ones((1, 1)), b, rnd), b, a)


def multiply(a: Array, b: Array, rnd: str) -> Results:
    yield _with_payload(a * b if rnd == "RN" else _exact_fma(a, b, np.copysign(0.0, a * b), rnd), b, a)


def fma(a: Array, b: Array, c: Array, rnd: str) -> Results:
    yield _with_payload(_exact_fma(a, b, c, rnd), b, c, a)


def _with_payload(result: Array, *by_priority: Array) -> Array:
    """Gives each NaN result the bits of the first operand that is a NaN."""
    if not np.isnan(result).any():
        return result
    result = np.where(np.isnan(result), _INVALID, result)
    for operand in reversed(by_priority):
        result = np.where(np.isnan(operand), (operand.view(U64) | _QUIET).view(F64), result)
    return result


def _exact_fma(a: Array, b: Array, c: Array, rnd: str) -> Array:
    """NumPy has no fused multiply-add and no wider float, so this works on fractions, lane by lane."""
    nearest, excess = np.vectorize(_fma_lane, otypes=[F64, F64])(a, b, c)
    if rnd == "RM":
        nearest = np.where((nearest == 0) & (excess == 0), -(-(a * b) - c), nearest)
    return nearest if rnd == "RN" else redirect(nearest, excess > 0, excess < 0, rnd)


def _fma_lane(a: float, b: float, c: float) -> tuple[float, int]:
    """The nearest float to a * b + c, and the sign of its error."""
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c, 0
    if not math.isfinite(c):
        return c, 0
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if not exact:
        return a * b + c, 0
    try:
        nearest = float(exact)
    except OverflowError:
        nearest = math.inf if exact > 0 else -math.inf
    return nearest, (nearest > exact) - (nearest < exact)
