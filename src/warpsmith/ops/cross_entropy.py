"""`ws.ops.cross_entropy`."""

import functools
from typing import Any, TypeVar

from warpsmith.build import Kernel
from warpsmith.kernels.cross_entropy import launch_cross_entropy
from warpsmith.runtime import empty_like

Array = TypeVar("Array")


def cross_entropy(
    logits: Array, targets: Any, *, scale: float | None = None, ignore_index: int = -100
) -> tuple[Array, Array]:
    """The loss of each row, and the gradient of their mean (or of `scale` times their sum).

    logits: float32, float16 or bfloat16, with the classes on the last axis.
    targets: an integer for each row. Rows with `ignore_index` get zeros and do not count towards the mean.
        Any other target outside the classes gives its row a NaN loss and gradient.

    The loss is float32, and the gradient has the type of the logits. Nothing waits for the GPU.
    """
    return launch_cross_entropy(
        Kernel.launch, functools.partial(empty_like, logits), logits, targets, scale, ignore_index
    )
