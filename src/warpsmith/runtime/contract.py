"""What a kernel asks of each argument."""

import math
import operator
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, TypeAlias

import numpy as np

from warpsmith.errors import LaunchError
from warpsmith.runtime.dtypes import largest_float
from warpsmith.runtime.view import ArrayView

MAX_MATRIX_SIDE = 2**32 - 1


@dataclass(frozen=True)
class ArrayParam:
    name: str
    dtype: np.dtype[Any]
    align: int
    """Of the first element's address, in bytes."""
    reads: bool
    writes: bool

    def _check(self, view: ArrayView, contiguous: bool) -> None:
        if view.dtype != self.dtype:
            raise LaunchError(f"must hold {self.dtype}, got {view.dtype}; convert it first")
        if contiguous and not view.contiguous:
            raise LaunchError(
                f"must be contiguous, got shape {view.shape} with strides {view.strides}; pass a copy"
            )
        if view.address % self.align and view.size:
            raise LaunchError(
                f"must be aligned to {self.align} bytes but starts {view.address % self.align} past that; "
                "pass a copy"
            )
        if self.writes and not view.writable:
            raise LaunchError("is written by the kernel, but the array is read-only; pass a copy")


@dataclass(frozen=True)
class Pointer(ArrayParam):
    """An array, passed as the address of its first element."""

    strided: bool = False
    """Whether the array need not be contiguous. The kernel then takes its strides as scalars."""
    sizes: ClassVar[tuple[int, ...]] = (8,)
    formats: ClassVar[tuple[str, ...]] = ("Q",)

    def values(self, view: ArrayView) -> tuple[int, ...]:
        self._check(view, contiguous=not self.strided)
        return (view.address,)


@dataclass(frozen=True)
class MatrixParam(ArrayParam):
    """A contiguous array with two axes, passed as its address, rows and columns."""

    sizes: ClassVar[tuple[int, ...]] = (8, 4, 4)
    formats: ClassVar[tuple[str, ...]] = ("Q", "I", "I")

    def values(self, view: ArrayView) -> tuple[int, ...]:
        if len(view.shape) != 2 or max(view.shape) > MAX_MATRIX_SIDE:
            raise LaunchError(f"must have two axes, each shorter than 2**32, got shape {view.shape}")
        self._check(view, contiguous=True)
        return (view.address, *view.shape)


@dataclass(frozen=True)
class Scalar:
    """A number, passed by value. A float is rounded to `dtype`, but nothing wraps or overflows."""

    name: str
    dtype: np.dtype[Any]

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.dtype.itemsize,)

    @property
    def formats(self) -> tuple[str, ...]:
        return (f"{self.dtype.itemsize}s",)

    def encode(self, value: Any) -> bytes:
        if type(value) not in (int, float):
            if isinstance(value, np.generic):
                if value.dtype == self.dtype:
                    return value.tobytes()
                value = value.item()
            if not isinstance(value, Real):
                raise LaunchError(f"must be a number, got {type(value).__name__}")
        least, most = self._limits
        if not least <= value <= most and (isinstance(most, int) or abs(value) < math.inf):
            raise LaunchError(f"must be from {least} to {most} to fit {self.dtype}, got {value}")
        if isinstance(most, float):
            return bytes(self.dtype.type(float(value)).tobytes())
        try:
            return operator.index(value).to_bytes(self.dtype.itemsize, "little", signed=least < 0)
        except TypeError:
            raise LaunchError(f"must be an integer, got {value!r}") from None

    @cached_property
    def _limits(self) -> tuple[float, float]:
        """Integers for an integer type and floats for a float type."""
        if self.dtype.kind == "b":
            return 0, 1
        if self.dtype.kind in "iu":
            return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
        most = largest_float(self.dtype)
        return -most, most


Param: TypeAlias = Pointer | MatrixParam | Scalar
