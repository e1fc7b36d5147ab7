"""The special-function unit, bit for bit as an H100 computes it. See docs/special-functions.md.

Each function reduces its argument to a position in a table of quadratics, evaluates that quadratic in fixed
point, and truncates the sum to a float32. Floats are handled as their bits, so no host rounding is involved.
"""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.rounding import F64, NAN32, U32, narrow, round_to, widen

COEFFICIENTS = Path(__file__).with_name("special.csv")
SUM_BITS = 40
"""Fraction bits of the coefficients and of their sum."""
OFFSET_BITS = 17
"""A position is a table row followed by this many bits of offset into the row's segment."""
LG2_STEP = 1 << SUM_BITS - 36
"""The last bit of the sum that a logarithm keeps, however small it is."""
TANH_SEGMENTS = {-8: 1, -7: 1, -6: 1, -5: 2, -4: 2, -3: 4, -2: 4, -1: 4, 0: 8, 1: 16, 2: 8}
"""For each exponent that the table covers, the number of equal segments that it is cut into."""

_FRACTION = (1 << 23) - 1
_TINY, _ONE, _INFINITY, _SIGN = 1 << 23, 127 << 23, 255 << 23, 1 << 31
_INFINITY64 = 0x7FF << 20
_NAN = NAN32.view(U32)


@functools.cache
def truncated_squares() -> Array:
    """What the squarer gives for each offset: it never forms the partial products below bit 19."""
    offset = np.arange(1 << OFFSET_BITS, dtype=np.int64)
    square = np.zeros_like(offset)
    for i in range(OFFSET_BITS):
        # Bit i times itself, and twice bit i times the bits above it.
        products = (1 << 2 * i) + (offset >> i + 1 << 2 * i + 2)
        square += (offset >> i & 1) * (products >> 19)
    return square.astype(np.uint16)


@functools.cache
def _coefficients(table: str) -> Array:
    rows = (line.split(",") for line in COEFFICIENTS.read_text().splitlines())
    return np.array([values for name, *values in rows if name == table], np.int64).T.copy()


def _interpolate(table: str, position: Array) -> Array:
    constant, linear, quadratic = _coefficients(table)
    position = position.astype(np.int64)
    row, offset = position >> OFFSET_BITS, position & (1 << OFFSET_BITS) - 1
    total: Array = constant.take(row)
    total += linear.take(row) * offset
    total += quadratic.take(row) * truncated_squares().take(offset)
    return total


def _truncate(total: Array, exponent: Array | int = 0) -> Array:
    """The float32 bits of a sum times 2**exponent. Too small gives zero, and too large infinity."""
    # The conversion is exact. It is NumPy's quickest way to find the leading bit.
    wide = total.astype(F64).view(np.int64)
    wide >>= 52 - 23
    wide += exponent - SUM_BITS - (1023 - 127) << 23
    return np.where(wide < _TINY, 0, np.minimum(wide, _INFINITY)).astype(U32)


def _exponent(bits: Array) -> Array:
    return (bits >> 23 & 0xFF).astype(np.int64) - 127


def _fixed_point(magnitude: Array, fraction_bits: int) -> Array:
    """The low 32 bits of a float in fixed point, truncated. NumPy shifts by 32 or more give zero."""
    significand: Array = magnitude & _FRACTION | _TINY
    shift: Array = (magnitude >> 23) - U32(127 + 23 - fraction_bits)
    # Whichever count is negative wraps round to a large one.
    return significand << shift | significand >> -shift


def _for_positive(result: Array, magnitude: Array, sign: Array, at_zero: Array | int, at_infinity: int) -> Array:
    """Completes a function of positive numbers. Subnormals count as zero, whatever their sign."""
    result = np.where(magnitude == _INFINITY, at_infinity, result)
    return np.where(magnitude < _TINY, at_zero, np.where(sign, _NAN, result))


def _exp2(magnitude: Array, sign: Array) -> Array:
    below_256 = np.minimum(magnitude, _ONE + (8 << 23) - 1)
    fixed = _fixed_point(below_256, 23).view(np.int32)
    # The card negates by inverting the bits, and adds the missing 1 only to whole numbers.
    negative = sign.view(np.int32) >> 31
    fixed = (fixed ^ negative) + (negative & (fixed & _FRACTION == 0))
    return _truncate(_interpolate("EX2", fixed & _FRACTION), (fixed >> 23).astype(np.int64))


def _log2(magnitude: Array, sign: Array) -> Array:
    total = _interpolate("LG2", magnitude & _FRACTION) + (_exponent(magnitude) << SUM_BITS)
    # Here too, a negative sum is negated by inverting its bits.
    size = _truncate((total ^ total >> 63) & -LG2_STEP)
    result = np.where(magnitude == _ONE, 0, size | (magnitude - _ONE) & _SIGN)
    return _for_positive(result, magnitude, sign, at_zero=_SIGN | _INFINITY, at_infinity=_INFINITY)


def _reciprocal(magnitude: Array, sign: Array) -> Array:
    # Twice as many segments as the others, so an offset has a zero for its last bit.
    result = _truncate(_interpolate("RCP", (magnitude & _FRACTION) << 1), -_exponent(magnitude))
    return np.where(magnitude < _TINY, _INFINITY, result) | sign


def _root_position(magnitude: Array) -> Array:
    """Where the argument lies in [1, 4), once scaled by a power of 4."""
    return (magnitude ^ _ONE) & (_TINY | _FRACTION)


def _reciprocal_root(magnitude: Array, sign: Array) -> Array:
    position = _root_position(magnitude)
    total = np.where(position == 0, 1 << SUM_BITS, _interpolate("RSQ", position))
    result = _truncate(total, -(_exponent(magnitude) >> 1))
    return _for_positive(result, magnitude, sign, at_zero=sign | _INFINITY, at_infinity=0)


def _root(magnitude: Array, sign: Array) -> Array:
    result = _truncate(_interpolate("SQRT", _root_position(magnitude)), _exponent(magnitude) >> 1)
    return _for_positive(result, magnitude, sign, at_zero=sign, at_infinity=_INFINITY)


def _sine(magnitude: Array, sign: Array, quarters_ahead: int = 0) -> Array:
    """The argument is in turns, and the table holds the first quarter of one."""
    phase = _fixed_point(magnitude, 25) + (quarters_ahead << 23)
    mirrored, second_half = phase >> 23 & 1, phase >> 24 & 1
    size = _truncate(_interpolate("SIN", (phase ^ -mirrored) & _FRACTION))
    return np.where(magnitude == _INFINITY, _NAN, size | (sign ^ second_half << 31))


def _cosine(magnitude: Array, sign: Array) -> Array:
    return _sine(magnitude, np.zeros_like(sign), quarters_ahead=1)


def _tanh(magnitude: Array, sign: Array) -> Array:
    """Below its table the result is the argument, subnormal or not. Above, it is 1."""
    start, stop = _ONE + (min(TANH_SEGMENTS) << 23), _ONE + (max(TANH_SEGMENTS) + 1 << 23)
    inside = (np.clip(magnitude, start, stop - 1) - start).astype(np.int64)
    counts = np.array([*TANH_SEGMENTS.values()])
    first_rows = counts.cumsum() - counts
    binade = inside >> 23
    rows = (first_rows.take(binade) << 23) + counts.take(binade) * (inside & _FRACTION)
    result = _truncate(_interpolate("TANH", rows >> 23 - OFFSET_BITS))
    return np.where(magnitude < start, magnitude, np.where(magnitude < stop, result, _ONE)) | sign


FUNCTIONS: dict[str, Callable[[Array, Array], Array]] = {
    "EX2": _exp2,
    "LG2": _log2,
    "RCP": _reciprocal,
    "RSQ": _reciprocal_root,
    "SQRT": _root,
    "SIN": _sine,
    "COS": _cosine,
    "TANH": _tanh,
}


def _of_high_word(bits: Array, function: str) -> Array:
    """RCP64H and RSQ64H: the float32 tables, between the high words of two float64s."""
    magnitude, sign = bits & _SIGN - 1, bits & _SIGN
    exponent, root = (magnitude >> 20).astype(np.int64) - 1023, function == "RSQ64H"
    scaled = (magnitude & 0xFFFFF) << 3 | (127 + (exponent & root)).astype(U32) << 23
    single = FUNCTIONS[function[:3]](scaled, np.zeros_like(sign)).astype(np.int64)
    size = (single >> 3) + (1023 - 127 - (exponent >> root) << 20)
    result = np.where((size < 1 << 20) | (exponent == 1024), 0, size).astype(U32) | sign
    result = np.where(exponent == -1023, _INFINITY64 | sign, np.where(sign * root, _NAN, result))
    return np.where(magnitude > _INFINITY64, _NAN, result)


def _of_float32(bits: Array, function: str) -> Array:
    magnitude = bits & _SIGN - 1
    return np.where(magnitude > _INFINITY, _NAN, FUNCTIONS[function](magnitude, bits & _SIGN))


def evaluate(b: Array, function: str, type: str = "F32") -> Results:
    if function not in FUNCTIONS:
        yield _of_high_word(b, function)
    elif type == "F32":
        yield _of_float32(b.view(U32), function)
    else:
        single = _of_float32(widen(b, type == "BF16").view(U32), function).view(np.float32)
        overflows = (np.abs(single) >= 2**16) & (type == "F16")
        yield narrow(np.where(overflows, single, round_to(single.astype(F64), type, "RZ")), type == "BF16")
