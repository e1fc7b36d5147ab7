"""What every `launch_...` function is given, so that one piece of code both runs its kernels and records them."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from warpsmith.build import Kernel
from warpsmith.runtime import Dims


class Launch(Protocol):
    """`Kernel.launch`, or a plan's."""

    def __call__(self, kernel: Kernel, /, *args: Any, grid: Dims) -> None: ...


Empty = Callable[[tuple[int, ...], np.dtype[Any]], Any]
"""Makes a contiguous array of a shape and a type: one like the caller's, or a plan's scratch."""
