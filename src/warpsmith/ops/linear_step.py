"""`ws.ops.linear_step`."""

import functools
from typing import Any, TypeVar

from warpsmith.build import Kernel
from warpsmith.kernels.linear_step import Order, launch_linear_step
from warpsmith.runtime import empty_like

Array = TypeVar("Array")


def linear_step(
    w: Array, x: Any, t: Any, eta: float, *, order: Order = "sequential"
) -> tuple[Array, Array, Array, Array]:
    """One SGD step of least squares: y = w @ x, the loss |y - t|^2 / 2, its gradient dw, and w - eta * dw.

    w, x, t: float32 of shapes (m, k), (k,) and (m,), with any strides. They are left as they are.
    order: "sequential" adds up each sum from its first term to its last, by fused multiply-adds.
        "tree" is faster, and its bits too depend only on the values and the shape.

    The loss has no axes. Nothing waits for the GPU.
    """
    return launch_linear_step(Kernel.launch, functools.partial(empty_like, w), w, x, t, eta, order)
