"""What a GPU and the emulator have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from warpsmith.isa.chips import Chip
from warpsmith.runtime.arrays.buffer import Buffer, new_buffer
from warpsmith.runtime.arrays.memory import DeviceMemory
from warpsmith.runtime.arrays.windows import Shape
from warpsmith.runtime.contract.call import Call

DEFAULT_STREAM = 0


class Device(DeviceMemory):
    """A GPU or the emulator, with a `name`, a `chip` and an `sm_count`. `ws.open_device` gives one."""

    def accepts(self, target: Chip) -> bool:
        """Whether it runs code for `target`: its own, or that of an earlier chip of its generation."""
        if target.accelerated:
            return target.sm == self.chip.sm
        return target.sm // 10 == self.chip.sm // 10 and target.sm <= self.chip.sm

    def allocate(self, shape: Shape, dtype: DTypeLike) -> Buffer:
        """A new buffer of zeros."""
        return new_buffer(self, shape, dtype)

    def upload(self, values: ArrayLike) -> Buffer:
        """A new buffer with a copy of this array."""
        array = np.asarray(values)
        buffer = self.allocate(array.shape, array.dtype)
        buffer.write(array)
        return buffer

    def snapshot(self, buffer: Buffer) -> Callable[[], NDArray[Any]]:
        """A function that gives the buffer as the work started so far leaves it, and waits for no later work."""
        values = buffer.read()
        return lambda: values

    @abstractmethod
    def launch(self, call: Call, stream: int = DEFAULT_STREAM) -> None:
        """Starts a kernel, and need not wait for it."""

    def record(self, calls: Sequence[Call], dependencies: Sequence[Sequence[int]]) -> Callable[[], None]:
        """A function that starts all these calls, each after the earlier ones that it depends on."""

        def replay() -> None:
            for call in calls:
                self.launch(call)

        return replay

    @abstractmethod
    def time(self, calls: Sequence[Call]) -> list[float]:
        """Runs the calls one after another, and gives the seconds that each took."""
