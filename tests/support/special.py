"""The inputs on which a card's special-function unit is recorded, and the model is replayed."""

import functools
import hashlib

import numpy as np

from warpsmith.isa.meaning import special


def model(function, arguments):
    return next(special.evaluate(arguments, function)).view(np.float32)


@functools.cache
def input_sets():
    """Float32 arguments by name. Made by arithmetic alone, since NumPy's random streams may change."""
    powers = 1 << np.arange(23)
    segment_starts = np.arange(128) << 16
    fractions = np.concatenate([powers, -powers, segment_starts, segment_starts - 1]) & 0x7FFFFF
    edges = (np.arange(512)[:, None] << 23 | fractions).astype(np.uint32).ravel()
    spread = np.arange(1 << 21, dtype=np.uint32) * 0x9E3779B1
    # Far from 1 most functions saturate, so crowd the exponents from -8 to 7.
    moderate = (spread & 0x87FFFFFF) + (127 - 8 << 23)
    sets = {"edges": edges, "spread": spread[: 1 << 19], "moderate": moderate}
    return {name: bits.view(np.float32) for name, bits in sets.items()}


def digests(unit, function):
    return {name: hashlib.sha256(unit(function, x).tobytes()).hexdigest() for name, x in input_sets().items()}
