"""Conversions between integers and floats, and between float widths."""

import functools

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.rounding import (
    F32,
    F64,
    FORMATS,
    TO_WHOLE,
    U32,
    U64,
    canonical,
    flush,
    flush_halves,
    narrow,
    redirect,
    round_to,
    sum_to_odd,
    to_float32,
    two_sum,
    widen,
)

_NAN8, _NAN_TF32 = 0x7F, 0x7FFFE000


@functools.cache
def _limits(type: str) -> "np.iinfo[np.integer]":
    return np.iinfo(np.dtype(f"{'u' if type[0] == 'U' else 'i'}{int(type[1:]) // 8}"))


def _value(b: Array, type: str, ftz: bool = False) -> Array:
    """A source as a NumPy float."""
    if type.endswith("16"):
        return widen(b, type == "BF16")
    return flush(b) if ftz and type == "F32" else b


def _float(exact: Array, type: str, rnd: str) -> Array:
    """What a register holds for a float64, or a stand-in rounded to odd, rounded to this type."""
    if type == "F64":
        return exact
    return to_float32(exact, rnd) if type == "F32" else narrow(round_to(exact, type, rnd), type == "BF16")


def _halves(whole: Array) -> tuple[Array, Array]:
    """Two float64s whose sum is a 64-bit integer."""
    return (whole >> 32).astype(F64) * 2.0**32, (whole & 0xFFFFFFFF).astype(F64)


def integer_to_float64(b: Array, source: str, rnd: str = "RN") -> Results:
    whole = b.astype(_limits(source).dtype, copy=False)
    if whole.itemsize < 8 or rnd == "RN":
        yield whole.astype(F64)
    else:
        nearest, error = two_sum(*_halves(whole))
        yield redirect(nearest, error < 0, error > 0, rnd)


def integer_to_float(b: Array, source: str, rnd: str, to: str = "F32") -> Results:
    whole = b.astype(_limits(source).dtype, copy=False)
    yield _float(whole.astype(F64) if whole.itemsize < 8 else sum_to_odd(*_halves(whole)), to, rnd)


def _clamped(x: Array, to: str, rnd: str, ntz: bool) -> Array:
    limits = _limits(to)
    whole = TO_WHOLE[rnd](x).astype(F64)
    result = np.clip(whole, limits.min, limits.max).astype(limits.dtype)
    if limits.bits == 64:  # the greatest is no float64
        result = np.where(whole >= limits.max, limits.max, result)
    result = result.astype(np.int32 if limits.bits < 32 else limits.dtype)
    # A NaN sets the top bit of the type alone: in 8 and 16 bits it is not extended as a sign.
    return np.where(np.isnan(x), 0 if ntz else np.ones(1, result.dtype) << limits.bits - 1, result)


def float_to_integer(b: Array, to: str, rnd: str, ftz: bool, source: str = "F32", ntz: bool = True) -> Results:
    yield _clamped(_value(b, source, ftz), to, rnd, ntz)


def round_to_whole(b: Array, rnd: str, ftz: bool, type: str = "F64") -> Results:
    whole = TO_WHOLE[rnd](_value(b, type, ftz))
    yield whole if type == "F64" else canonical(whole) if type == "F32" else narrow(whole, type == "BF16")


def _narrow_nan(bits: Array, to: str) -> Array:
    count = FORMATS[to].fraction_bits
    payload = bits >> 52 - count & (1 << count) - 1
    return (bits >> 48 & 0x8000 | 0x7FFF & -(1 << count - 1) | payload).astype(U32)


def change_width(b: Array, types: str, rnd: str, ftz: bool) -> Results:
    """A NaN keeps its sign and as much of its payload as fits."""
    to, source = types.split(".")
    exact = _value(b, source, ftz).astype(F64, copy=False)
    result = _float(exact, to, rnd)
    if to.endswith("16"):
        result = np.where(np.isnan(exact), _narrow_nan(exact.view(U64), to), result)
    yield flush(result) if ftz and to == "F32" else result


def change_narrow_width(b: Array, types: str, rnd: str, ftz: bool) -> Results:
    to, source = types.split(".")
    value = _value(flush_halves(b, source == "BF16") if ftz and source != "F32" else b, source, ftz)
    if to == "F32":
        yield canonical(value)
    else:
        result = _float(value.astype(F64), to, rnd)
        yield flush_halves(result, to == "BF16") if ftz else result


def _limited(x: Array, to: str, rnd: str, satfinite: bool, relu: bool) -> Array:
    """A float32 rounded to a narrower format, after the clamps of F2FP."""
    if relu:
        x = np.where(x <= 0, F32(0), x)
    if satfinite:
        x = np.clip(x, -FORMATS[to].greatest, FORMATS[to].greatest)
    return x if rnd == "RN" and to.endswith("16") else round_to(x.astype(F64), to, rnd)


def pack(a: Array, b: Array, to: str, rnd: str, satfinite: bool, relu: bool) -> Results:
    high, low = (narrow(_limited(x, to, rnd, satfinite, relu), to == "BF16") for x in (a, b))
    yield high << 16 | low


def merge(b: Array, c: Array, to: str, rnd: str, satfinite: bool, relu: bool) -> Results:
    yield c.view(U32) << 16 | narrow(_limited(b, to, rnd, satfinite, relu), to == "BF16")


def _byte_float(x: Array, to: str, relu: bool) -> Array:
    """Scaled so that the least normal numbers coincide, an 8-bit float is the top of a float16."""
    format = FORMATS[to]
    half = narrow(_limited(x, to, "RN", True, relu) * F32(2.0 ** (-14 - format.least_exponent)), False)
    return np.where(np.isnan(x), _NAN8, half >> 8 & 0x80 | half >> 10 - format.fraction_bits & 0x7F)


def pack_byte_floats(a: Array, b: Array, c: Array, to: str, relu: bool) -> Results:
    yield c.view(U32) << 16 | _byte_float(a, to, relu) << 8 | _byte_float(b, to, relu)


def halves_to_byte_floats(b: Array, c: Array, to: str, relu: bool) -> Results:
    return pack_byte_floats(widen(b.view(U32) >> 16, False), widen(b.view(U32), False), c, to, relu)


def unpack_byte_floats(b: Array, source: str, relu: bool) -> Results:
    def half(byte: Array) -> Array:
        format = FORMATS[source]
        scaled = widen((byte & 0x80) << 8 | (byte & 0x7F) << 10 - format.fraction_bits, False)
        value = np.where(byte & 0x7F == _NAN8, np.nan, scaled * F32(2.0 ** (14 + format.least_exponent)))
        return narrow(_limited(value, "F16", "RN", False, relu), False)

    yield half(b.view(U32) >> 8) << 16 | half(b.view(U32))


def to_tf32(b: Array, rnd: str, relu: bool) -> Results:
    yield np.where(np.isnan(b), _NAN_TF32, _limited(b, "TF32", rnd, False, relu).view(U32))


def pack_bytes(a: Array, b: Array, c: Array, to: str, rnd: str, ntz: bool, relu: bool) -> Results:
    high, low = (_clamped(np.fmax(x, 0) if relu else x, to, rnd, ntz).astype(U32) & 0xFF for x in (a, b))
    yield c.view(U32) << 16 | high << 8 | low


def clamp_integer(b: Array, to: str) -> Results:
    yield np.clip(b.view(np.int32), _limits(to).min, _limits(to).max)


def pack_integers(a: Array, b: Array, c: Array, to: str) -> Results:
    limits = _limits(to)
    high, low = (np.clip(x.view(np.int32), limits.min, limits.max).view(U32) & (1 << limits.bits) - 1 for x in (a, b))
    yield (c.view(U32).astype(U64) << limits.bits | high) << limits.bits | low
