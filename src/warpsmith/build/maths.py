"""Functions of float32 values.

Those that end in `_approx` are one instruction of the special-function unit. All but `tanh_approx` read
and write subnormal numbers as zero.
"""

from warpsmith.build.floats import F32
from warpsmith.isa.families.convert import FRND


def exp2_approx(x: F32) -> F32:
    """2**x, within 2 units in the last place."""
    return x.special("EX2")


def log2_approx(x: F32) -> F32:
    """Within 2**-22: absolute for x from 0.5 to 2, relative elsewhere."""
    return x.special("LG2")


def reciprocal_approx(x: F32) -> F32:
    """1 / x, within 1 unit in the last place."""
    return x.special("RCP")


def sqrt_approx(x: F32) -> F32:
    """Within a relative 2**-23."""
    return x.special("SQRT")


def rsqrt_approx(x: F32) -> F32:
    """1 / sqrt(x), within a relative 2**-22.9."""
    return x.special("RSQ")


def tanh_approx(x: F32) -> F32:
    """Within a relative 2**-11."""
    return x.special("TANH")


def _whole(x: F32, rnd: str) -> F32:
    return F32(x.trace, x.trace.compute(FRND(rnd=rnd), b=x.operand()))


def floor(x: F32) -> F32:
    return _whole(x, "FLOOR")


def ceil(x: F32) -> F32:
    return _whole(x, "CEIL")


def trunc(x: F32) -> F32:
    return _whole(x, "TRUNC")


def rint(x: F32) -> F32:
    """The nearest whole number, ties to even."""
    return _whole(x, "ROUND")
