"""`ws.ops.linear_step`."""

from typing import Any, TypeVar, cast

from warpsmith.kernels.linear_step import Order, launch_linear_step
from warpsmith.ops.operation import Operation
from warpsmith.runtime import Replayer

Array = TypeVar("Array")

_LINEAR_STEP = Operation(
    "linear_step",
    Replayer(launch_linear_step).run,
    outputs=lambda w, *_: [(shape, w.dtype) for shape in (w.shape[:1], (), w.shape, w.shape)],
)


def linear_step(
    w: Array, x: Any, t: Any, eta: float, *, order: Order = "sequential"
) -> tuple[Array, Array, Array, Array]:
    """One SGD step of least squares: y = w @ x, the loss |y - t|^2 / 2, its gradient dw, and w - eta * dw.

    w, x, t: float32 of shapes (m, k), (k,) and (m,), with any strides. They are left as they are.
    order: "sequential" adds up each sum from its first term to its last, by fused multiply-adds.
        "tree" is faster, and its bits too depend only on the values and the shape.

    The loss has no axes. Nothing waits for the GPU.
    """
    return cast(tuple[Array, Array, Array, Array], _LINEAR_STEP.call(w, x, t, eta, order))
