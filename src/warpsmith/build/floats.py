"""Float32 and float64. Each operator is one IEEE operation, rounded to nearest; nothing is fused unasked."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from warpsmith.build.flow import branch_scope
from warpsmith.build.integers import U32
from warpsmith.build.trace import Trace, split
from warpsmith.build.values import Bool, Ordered
from warpsmith.isa.families import floating
from warpsmith.isa.op import Op
from warpsmith.isa.operands import RZ
from warpsmith.passes.constants import predicate
from warpsmith.passes.ir import Arg, Ref

_SIGN = 1 << 31


def float_words(trace: Trace, number: Any, dtype: np.dtype[Any], name: str) -> list[int]:
    if not isinstance(number, Real):
        raise trace.error(f"expected {name}, got {number!r}")
    with np.errstate(over="ignore"):
        rounded = np.array([float(number)]).astype(dtype)
    if math.isfinite(number) and not np.isfinite(rounded[0]):
        raise trace.error(f"{number} is too large for {name}")
    return [int(word) for word in rounded.view(f"u{min(dtype.itemsize, 4)}")]


class Float(Ordered):
    _ops: ClassVar[tuple[Op, Op, Op, Op]]
    """Add, multiply, fused multiply-add and compare."""

    @classmethod
    def constant(cls, trace: Trace, number: Any) -> Self:
        return cls(trace, *float_words(trace, number, cls.dtype, cls.__name__))

    def operand(self) -> Ref | int:
        """An immediate holds the top 32 bits, so a float64 can be one if the rest are zero."""
        words = self.words()
        if isinstance(top := words[-1], int) and words[:-1] in ((), (0,)):
            return top
        return self.trace.joined(words)

    def _apply(self, op: Op, **sources: Arg) -> Self:
        return self.made_of(*split(self.trace.compute(op(), **sources)))

    def _compare(self, cmp: str, other: Self) -> Bool:
        variant = self._ops[3](cmp="NEU" if cmp == "NE" else cmp)  # only != holds for NaN
        return Bool.of(self.trace, variant, a=self.operand(), b=other.operand())

    def __add__(self, other: Self | float) -> Self:
        return self._apply(self._ops[0], a=self.operand(), b=self.like(other).operand())

    def __sub__(self, other: Self | float) -> Self:
        return self._apply(self._ops[0], a=self.operand(), b=_minus(self.like(other).operand()))

    def __rsub__(self, other: float) -> Self:
        return self.like(other) - self

    def __mul__(self, other: Self | float) -> Self:
        return self._apply(self._ops[1], a=self.operand(), b=self.like(other).operand())

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Self:
        return self._apply(self._ops[0], a=_minus(self.operand()), b=-RZ)

    def __abs__(self) -> Self:
        operand = self.operand()
        return self._apply(
            self._ops[0], a=operand & ~_SIGN if isinstance(operand, int) else operand._replace(abs=True), b=-RZ
        )

    def fma(self, factor: Self, addend: Self) -> Self:
        return self._apply(self._ops[2], a=self.operand(), b=factor.operand(), c=addend.operand())

    def is_nan(self) -> Bool:
        return self != self


def _minus(operand: Ref | int) -> Ref | int:
    return operand ^ _SIGN if isinstance(operand, int) else operand.signed("-")


class F64(Float):
    dtype = np.dtype(np.float64)
    _ops = floating.DADD, floating.DMUL, floating.DFMA, floating.DSETP

    def extremum(self, other: Self, minimum: bool) -> Self:
        return self.selected(other, (self < other if minimum else self > other) | other.is_nan())

    def __truediv__(self, other: object) -> Self:
        raise self.trace.error("F64 has no division", "multiply by the reciprocal, or divide in F32.")


class F32(Float):
    dtype = np.dtype(np.float32)
    _ops = floating.FADD, floating.FMUL, floating.FFMA, floating.FSETP

    def extremum(self, other: Self, minimum: bool) -> Self:
        return self._apply(floating.FMNMX, a=self.operand(), b=other.operand(), minimum=predicate(minimum))

    def special(self, function: str) -> F32:
        return F32(self.trace, self.trace.compute(floating.MUFU(function=function), b=self.operand()))

    def __truediv__(self, other: F32 | float) -> F32:
        """Correctly rounded: a dozen instructions, and a branch for zeros and extreme magnitudes."""
        a, b = self.get(), self.like(other).get()
        estimate = b.special("RCP")
        inverse = estimate.fma((-b).fma(estimate, a.like(1.0)), estimate)
        first = a * inverse
        quotient = inverse.fma((-b).fma(first, a), first).to_variable()
        least, most = abs(a).extremum(abs(b), True), abs(a).extremum(abs(b), False)
        with branch_scope(self.trace, (least < 2.0**-60) | (most > 2.0**60)):
            quotient.set(_divide_in_float64(a, b))
        return quotient.get()

    def __rtruediv__(self, other: float) -> F32:
        return self.like(other) / self


def _divide_in_float64(a: F32, b: F32) -> F32:
    """Float64 has the range for any quotient, and enough spare bits that rounding it again is exact."""
    scale = b.like(2.0**64).selected(b.like(2.0**-64).selected(b.like(1.0), abs(b) > 2.0**64), abs(b) < 2.0**-64)
    inverse = (b * scale).special("RCP").to(F64) * scale.to(F64)
    error = 1.0 - b.to(F64) * inverse
    first = a.to(F64) * inverse
    refined = first + first * (error + error * error)
    # With a zero or an infinity among the operands, the estimate is already the answer.
    magnitude = abs(first.selected(refined, refined.is_nan()).to(F32))
    signed = magnitude.bitcast(U32) | (a.bitcast(U32) ^ b.bitcast(U32)) & _SIGN
    return magnitude.selected(signed.bitcast(F32), magnitude.is_nan())
