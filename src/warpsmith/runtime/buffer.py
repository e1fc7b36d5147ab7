"""An array in a device's memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from warpsmith.errors import InputError, LaunchError
from warpsmith.runtime import dlpack
from warpsmith.runtime.view import ArrayView, dense_strides

if TYPE_CHECKING:
    from warpsmith.runtime.device import Device

Shape: TypeAlias = int | Sequence[int]


def shape_of(shape: Shape) -> tuple[int, ...]:
    lengths = tuple(map(operator.index, shape if isinstance(shape, tuple | Iterable) else [shape]))
    if lengths and min(lengths) < 0:
        raise InputError(f"a shape cannot have a negative length, got {lengths}")
    return lengths


@dataclass(frozen=True, eq=False)
class Buffer:
    """Always contiguous. Its memory is freed when neither it nor a slice of it is left."""

    device: Device
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    address: int = field(repr=False)
    owner: object = field(repr=False)
    """What keeps the memory, shared by all slices of one allocation."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def view(self) -> ArrayView:
        return ArrayView(self.device, self.shape, dense_strides(self.shape), self.dtype, self.address)

    def __getitem__(self, index: int | slice) -> Self:
        """One row, or a run of them, in the same memory."""
        if not self.shape or isinstance(index, tuple):
            raise InputError(f"only the first axis of a buffer can be sliced, and its shape is {self.shape}")
        count, *row = self.shape
        if isinstance(index, slice):
            rows = range(count)[index]
            if rows.step != 1:
                raise InputError(f"a slice of a buffer must be contiguous, so it cannot step by {rows.step}")
            first, shape = rows.start, (len(rows), *row)
        elif -count <= index < count:
            first, shape = int(index) % count, tuple(row)
        else:
            raise InputError(f"a buffer of shape {self.shape} has no row {index}")
        return replace(self, shape=shape, address=self.address + first * math.prod(row) * self.dtype.itemsize)

    def reshape(self, shape: Shape) -> Self:
        """The same memory with another shape."""
        reshaped = replace(self, shape=shape_of(shape))
        if reshaped.size != self.size:
            raise InputError(f"shape {reshaped.shape} has a different number of elements from {self.shape}")
        return reshaped

    def read(self) -> NDArray[Any]:
        """A copy in host memory, once the device has finished its work."""
        array = np.empty(self.shape, self.dtype)
        self.device.copy_to_host(array, self.placed().address)
        return array

    def write(self, values: ArrayLike) -> None:
        """Replaces the contents with an array of the same shape and dtype."""
        array = np.asarray(values, order="C")
        if (array.shape, array.dtype) != (self.shape, self.dtype):
            raise InputError(
                f"this buffer takes {self.dtype} of shape {self.shape}, got {array.dtype} of {array.shape}"
            )
        self.device.copy_from_host(self.placed().address, array)

    def placed(self) -> Self:
        """Itself, if it has memory of its own to read, write or launch on."""
        return self

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.dlpack_device

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **_: object) -> Any:
        self.device.synchronize()
        return dlpack.export(self.placed().view, self.owner, max_version)


@dataclass(frozen=True, eq=False)
class Scratch(Buffer):
    """An intermediate of a plan. Its address counts from a place that the plan has yet to choose."""

    name: str

    def placed(self) -> NoReturn:
        raise LaunchError(f"the scratch {self.name!r} exists only inside its plan; make it a buffer")
