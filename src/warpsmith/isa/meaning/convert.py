"""Conversions between integers and floats, and between float widths."""

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.rounding import F64, canonical, flush, to_float32

_TO_WHOLE = {"ROUND": np.rint, "FLOOR": np.floor, "CEIL": np.ceil, "TRUNC": np.trunc}


def integer_to_float64(b: Array, source: str) -> Results:
    yield (b if source == "U32" else b.view(np.int32)).astype(F64)


def integer_to_float(b: Array, source: str, rnd: str) -> Results:
    yield to_float32((b if source == "U32" else b.view(np.int32)).astype(F64), rnd)


def float_to_integer(b: Array, to: str, rnd: str, ftz: bool) -> Results:
    limits = np.iinfo(np.uint32 if to == "U32" else np.int32)
    whole = _TO_WHOLE[rnd](flush(b) if ftz else b).astype(F64)
    yield np.where(np.isnan(b), 0, np.clip(whole, limits.min, limits.max)).astype(limits.dtype)


def round_to_whole(b: Array, rnd: str, ftz: bool) -> Results:
    yield canonical(_TO_WHOLE[rnd](flush(b) if ftz else b))


def change_width(b: Array, types: str, rnd: str) -> Results:
    """A NaN keeps its sign and as much of its payload as fits."""
    yield b.astype(F64) if types == "F64.F32" else to_float32(b, rnd)
