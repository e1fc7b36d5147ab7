"""Initial weights and RoPE's tables. They come from kernels because a host's sine and logarithm vary with the host."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.blocks import random_bits, uniform_float
from warpsmith.build import F32, U32, U64, Builder, Ptr, kernel, maths

HEAD = 64
ROPE_BASE = 10000.0
THREADS = 256
DRAWN = 2 * THREADS
"""How many normal numbers a block draws."""


def reference(sequence: int) -> NDArray[Any]:
    """The cosines and the sines."""
    angles = np.outer(np.arange(sequence), ROPE_BASE ** (-np.arange(0, HEAD, 2) / HEAD))
    return np.stack([np.cos(angles), np.sin(angles)])


@kernel(threads=HEAD // 2)
def rotary_tables(k: Builder, cosines: Ptr[F32], sines: Ptr[F32], banded: Ptr[F32]) -> None:
    """A block for each position. `banded` gets both again, in the order in which a warp's fragment holds them.

    That is (16 positions, cosine or sine, 8 columns, lane, 4 values), so that a warp reads whole lines.
    """
    frequency = maths.exp2(k.lane_id.to(F32) * (-2 / HEAD * math.log2(ROPE_BASE)))
    angle, at = k.block_id.x.to(F32) * frequency, k.block_id.x * (HEAD // 2) + k.lane_id
    row, column = k.block_id.x, k.lane_id
    lane, value = row % 8 * 4 + column % 8 // 2, row % 16 // 8 * 2 + column % 2
    place = banded + (row // 16 * 16 * HEAD + column // 8 * 128 + lane * 4 + value)
    for half, (table, number) in enumerate([(cosines, maths.cos(angle)), (sines, maths.sin(angle))]):
        k.store(table + at, number)
        k.store(place + half * 8 * HEAD, number)


@kernel(threads=THREADS)
def fill_normal(k: Builder, out: Ptr[F32], pairs: U32, deviation: F32, seed: U64, stream: U32) -> None:
    """Each thread draws two numbers, by Box and Muller's method."""
    pair = k.block_id.x * THREADS + k.thread_id.x
    k.exit_if(pair >= pairs)
    bits = random_bits(seed, stream, pair)
    radius = maths.sqrt_approx(abs(maths.log2_approx(1 - uniform_float(bits))) * (2 * math.log(2))) * deviation
    angle = uniform_float(bits << 32) * math.tau
    k.store_vec(out + pair.to(U64) * 2, [radius * maths.cos(angle), radius * maths.sin(angle)])
