"""A model's weights on the device, with all that the forward pass reads."""

import numpy as np

from warpsmith.blocks.vectors import HALVES, Half
from warpsmith.errors import InputError
from warpsmith.kernels.decoder.normal import DRAWN, fill_normal
from warpsmith.kernels.decoder.rotation import FREQUENCIES
from warpsmith.kernels.decoder.update import PER_BLOCK, make_fold
from warpsmith.models.coppelius.parameters import flat_shape, flattened, named, norms_of_bands, parts
from warpsmith.models.coppelius.shape import Shape
from warpsmith.models.trainable import Arrays
from warpsmith.rounding import ceil_div
from warpsmith.runtime import Device, Plan

DEVIATION = 0.02
_STREAMS = 2**32 - 2  # of random bits, beyond those of any step's batch


def half_named(dtype: str) -> Half:
    if dtype not in HALVES:
        raise InputError(f"dtype must be {' or '.join(HALVES)}, got {dtype!r}")
    return HALVES[dtype]


class Weights:
    def __init__(self, device: Device, shape: Shape, dtype: str) -> None:
        self.shape, self.half = shape, half_named(dtype)
        self.master = device.allocate(flat_shape(shape), np.float32)
        self.copies = device.allocate(flat_shape(shape), self.half.dtype)
        """What the products read: each matrix times the gain of the norm before it, in 16 bits."""
        self.norms = device.upload(norms_of_bands(shape))
        self.frequencies = device.upload(FREQUENCIES)

    def record_drawing(self, plan: Plan, seed: int) -> None:
        shape, master = self.shape, parts(self.shape, self.master)
        master.gains[: shape.norms].write(np.ones((shape.norms, shape.width), np.float32))
        layers = self.master[master.gains.shape[0] + shape.padded_vocabulary :]
        for stream, matrices in enumerate([master.embedding[: shape.vocabulary], layers], _STREAMS):
            grid = ceil_div(matrices.size, DRAWN)
            plan.launch(fill_normal, matrices, matrices.size // 2, DEVIATION, seed, stream, grid=grid)

    def record_refresh(self, plan: Plan) -> None:
        """Works out all that follows from `master`."""
        shape, gains = self.shape, parts(self.shape, self.master).gains
        fold = make_fold(self.half, shape.width)
        plan.launch(fold, self.copies, self.master, gains, self.norms, grid=self.master.size // PER_BLOCK)

    def read(self) -> Arrays:
        return named(self.shape, self.master.read())

    def write(self, weights: Arrays) -> None:
        self.master.write(flattened(self.shape, weights))
