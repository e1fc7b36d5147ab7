"""`ws.ops.transpose`."""

import functools
from typing import TypeVar, cast

from warpsmith.build import Kernel
from warpsmith.kernels.transpose import launch_transpose
from warpsmith.runtime import empty_like

Array = TypeVar("Array")


def transpose(x: Array) -> Array:
    """A new contiguous array with the last two axes of `x` swapped.

    `x` may have any shape and strides, and any type of 1, 2, 4 or 8 bytes. Every bit is kept, NaN payloads included.
    """
    return cast(Array, launch_transpose(Kernel.launch, functools.partial(empty_like, x), x))
