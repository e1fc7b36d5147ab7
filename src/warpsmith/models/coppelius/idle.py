"""Lends a step's saved activations the memory of arrays whose contents are dead for just as long."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpsmith.runtime import Buffer


def retyped(dense: Buffer, dtype: np.dtype[Any]) -> Buffer:
    """The same bytes, as a flat array of another type."""
    return dataclasses.replace(dense, shape=(dense.nbytes // dtype.itemsize,), strides=(1,), dtype=dtype)


class IdleBytes:
    """Of dense stacks in which each layer's part is dead from its forward pass until its backward pass.

    What a later layer saves lives within that time. The plan sees the shared addresses, and keeps their users in order.
    """

    def __init__(self, stacks: Sequence[Buffer]) -> None:
        self._stacks = sorted(stacks, key=lambda stack: stack.nbytes)
        self._taken = [0] * len(stacks)

    def take(self, shape: tuple[int, ...], dtype: np.dtype[Any], layers: int) -> Buffer | None:
        """An array within the parts of the first so many layers, if they still have room."""
        size = math.prod(shape)
        for at, stack in enumerate(self._stacks):
            start = self._taken[at]
            if (stop := start + size * dtype.itemsize) <= layers * stack[0].nbytes:
                self._taken[at] = stop
                return retyped(stack, dtype)[start // dtype.itemsize :][:size].reshape(shape)
        return None
