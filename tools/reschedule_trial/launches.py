"""Runs versions of one kernel on the same input, in turn, and times them."""

from typing import NamedTuple

import numpy as np

import warpsmith as ws
from warpsmith.runtime.driver import find_driver
from warpsmith.runtime.loading import LoadedKernel

_THREADS, _ROUNDS, _LAUNCHES = 128, 3, 4
_INPUT_WORDS, _OUTPUT_WORDS = 1 << 23, 2112 * 128 * 4


class Shape(NamedTuple):
    grid: int | tuple[int, int]
    n: int
    shared: int = 0


def shapes(file_name: str) -> dict[str, Shape]:
    """With few warps nothing hides a stall, whether it is too short or too long."""
    if "triton.matmul" in file_name:
        return {"full GPU": Shape((8, 8), 1024, 100 << 10), "few warps": Shape((1, 1), 1024, 100 << 10)}
    if "triton" in file_name:
        return {"full GPU": Shape(256, 1024, 160 << 10), "few warps": Shape(8, 1024, 160 << 10)}
    return {"full GPU": Shape(2112, 32), "few warps": Shape(132, 128)}


class Bench:
    def __init__(self) -> None:
        self.device, self.driver = ws.open_device("cuda"), find_driver()
        # Each half is a float16 of about 1, so that the words are ordinary numbers in every format.
        words = np.random.default_rng(0).integers(0, 1 << 32, _INPUT_WORDS, np.uint32) & 0x83FF83FF | 0x3C003C00
        self.input = self.device.upload(words)
        self.output, self.scratch = (self.device.allocate(_OUTPUT_WORDS, np.uint32) for _ in range(2))
        self.events = [self.driver.cuEventCreate(0)[1] for _ in range(2)]

    def compare(self, versions: list[LoadedKernel], shape: Shape) -> tuple[list[bool], list[float]]:
        """Whether each version's output is the first's, and each one's least time."""
        first, *others = [self._output(kernel, shape) for kernel in versions]
        if not first.any():
            raise ws.Error(f"{versions[0].image.name} wrote nothing, so there is nothing to compare")
        rounds = [[self._milliseconds(kernel, shape) for kernel in versions] for _ in range(_ROUNDS)]
        return [np.array_equal(first, each) for each in others], [min(each) for each in zip(*rounds, strict=True)]

    def _launch(self, kernel: LoadedKernel, shape: Shape) -> None:
        hidden = [self.scratch] * (len(kernel.image.params) - 3)  # Triton's
        kernel.launch(self.output, self.input, shape.n, *hidden, grid=shape.grid, block=_THREADS, shared=shape.shared)

    def _output(self, kernel: LoadedKernel, shape: Shape) -> np.ndarray:
        self.driver.cuMemsetD32(self.output.address, 0, _OUTPUT_WORDS)
        self._launch(kernel, shape)
        return self.output.read()

    def _milliseconds(self, kernel: LoadedKernel, shape: Shape) -> float:
        start, end = self.events
        # The GPU is kept busy while the host queues the launches, so that only their own time counts.
        for _ in range(40):
            self.driver.cuMemsetD32Async(self.scratch.address, 0, _OUTPUT_WORDS, 0)
        self._launch(kernel, shape)
        self.driver.cuEventRecord(start, 0)
        for _ in range(_LAUNCHES):
            self._launch(kernel, shape)
        self.driver.cuEventRecord(end, 0)
        self.device.synchronize()
        return self.driver.cuEventElapsedTime(start, end)[1] / _LAUNCHES
