"""Float64 arithmetic, which keeps subnormals and the payloads of NaNs."""

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.meaning import Results, fp32
from warpsmith.isa.meaning.integer import LOGIC
from warpsmith.isa.meaning.rounding import F64, U64, redirect, sum_to_odd, two_sum

_QUIET = 1 << 51
_INVALID = np.array(0xFFF8 << 48, U64).view(F64)
_LEAST_EXPONENT = -1074
_NEGLIGIBLE = -200  # of a term this many binary places below the other, only the sign matters


def add(a: Array, b: Array, rnd: str) -> Results:
    yield _with_payload(a + b if rnd == "RN" else _exact_fma(a, np.ones((1, 1)), b, rnd), b, a)


def multiply(a: Array, b: Array, rnd: str) -> Results:
    yield _with_payload(a * b if rnd == "RN" else _exact_fma(a, b, np.copysign(0.0, a * b), rnd), b, a)


def fma(a: Array, b: Array, c: Array, rnd: str) -> Results:
    yield _with_payload(_exact_fma(a, b, c, rnd), b, c, a)


def compare(a: Array, b: Array, q: Array, cmp: str, combine: str) -> Results:
    """MIN and MAX tell whether `a` is the one to take, and whether both are NaNs."""
    if cmp not in ("MIN", "MAX"):
        yield from fp32.compare(a, b, q, cmp, combine)
        return
    greater = (a > b) | (a == b) & ~np.signbit(a) & np.signbit(b)
    wins = greater if cmp == "MAX" else ~greater
    yield LOGIC[combine]((wins | np.isnan(b)) & ~np.isnan(a), q)
    yield np.isnan(a) & np.isnan(b)


def add_in_memory(old: Array, new: Array) -> Array:
    """The adder of the atomics passes a signalling NaN on as it is."""
    return _with_payload(old + new, new, old, quiet=0)


def _with_payload(result: Array, *by_priority: Array, quiet: int = _QUIET) -> Array:
    """Gives each NaN result the bits of the first operand that is a NaN."""
    if not np.isnan(result).any():
        return result
    result = np.where(np.isnan(result), _INVALID, result)
    for operand in reversed(by_priority):
        result = np.where(np.isnan(operand), (operand.view(U64) | quiet).view(F64), result)
    return result


def _exact_fma(a: Array, b: Array, c: Array, rnd: str) -> Array:
    """NumPy has no fused multiply-add and no wider float, so this carries each rounding error along."""
    scaled, error, exponent = _scaled_fma(a, b, c)
    nearest = np.ldexp(scaled, exponent)
    # A subnormal result has now been rounded twice, which is wrong if the first rounding made a tie.
    lost = scaled - np.ldexp(nearest, -exponent)
    false_tie = (np.abs(lost) == np.ldexp(0.5, _LEAST_EXPONENT - exponent)) & (np.sign(lost) * error > 0)
    nearest = np.where(false_tie, np.nextafter(nearest, np.copysign(np.inf, lost)), nearest)
    error = np.where(false_tie, -lost, np.where(lost == 0, error, lost))
    result = nearest if rnd == "RN" else redirect(nearest, error < 0, error > 0, rnd)
    result = np.where(scaled == 0, -(-(a * b) - c) if rnd == "RM" else a * b + c, result)
    return np.where(np.isfinite(a) & np.isfinite(b), np.where(np.isfinite(c), result, c), a * b + c)


def _scaled_fma(a: Array, b: Array, c: Array) -> tuple[Array, Array, Array]:
    """The nearest float to (a * b + c) / 2**e, something with the sign of its error, and e.

    This is Boldo and Melquiond's algorithm, on operands scaled so that nothing overflows or underflows.
    """
    (a, a_exponent), (b, b_exponent), (c, c_exponent) = map(np.frexp, (a, b, c))
    high, low = _two_product(a, b)
    product_exponent = np.where(high == 0, c_exponent, a_exponent + b_exponent)
    exponent = np.where(c == 0, product_exponent, np.maximum(product_exponent, c_exponent))
    high, low, c = (
        np.ldexp(term, np.maximum(own - exponent, _NEGLIGIBLE))
        for term, own in ((high, product_exponent), (low, product_exponent), (c, c_exponent))
    )
    head, tail = two_sum(high, c)
    return *two_sum(head, sum_to_odd(tail, low)), exponent


def _two_product(a: Array, b: Array) -> tuple[Array, Array]:
    """The rounded product and its exact error, by Dekker's method."""
    (a_high, a_low), (b_high, b_low), product = _split(a), _split(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _split(x: Array) -> tuple[Array, Array]:
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high
