"""Operands that find the corners of an instruction. Made from integers alone, so every host gets the same."""

import functools

import numpy as np

THREADS = 2048
SHAPE = (THREADS, 3, 4)
"""Three sources of four words for each thread."""

_FORMATS = {"float64": (11, 52), "float32": (8, 23), "float16": (5, 10), "bfloat16": (8, 7)}
_INTEGER_EDGES = [
    0,
    0,
    1,
    2,
    31,
    32,
    33,
    63,
    64,
    0x80,
    0xFFFF,
    0x10000,
    2**24 + 1,
    2**25 + 2,
    2**31 - 1,
    2**31,
]


def _pick(rng, shape, *choices):
    return np.choose(rng.randint(len(choices), size=shape), choices)


def _integers(rng):
    noise = rng.randint(2**32, size=SHAPE, dtype=np.int64)
    edges = rng.choice(_INTEGER_EDGES, SHAPE)
    values = _pick(rng, SHAPE, noise, noise, noise >> rng.randint(32, size=SHAPE), noise % 70, edges, -edges)
    values[::8, 1] = values[::8, 0]
    values[1::16, 1] = -values[1::16, 0]
    return values.astype(np.uint32)


def _floats(rng, name, shape, regime):
    """Regimes: 0 special values, 1 near one, 2 anything, 3 near where conversions round or overflow,
    4 tiny, 5 a product at the least normal number, 6 huge, 7 a mixture, 8 a subnormal product."""
    exponent_bits, fraction_bits = _FORMATS[name]
    top, full = 2**exponent_bits - 1, 2**fraction_bits - 1
    bias = top // 2

    def between(low, high):
        return rng.randint(low, high + 1, size=shape, dtype=np.int64)

    noise, place, few = between(0, full), between(0, fraction_bits - 1), between(0, 2)
    tie = (noise >> place | 1) << place
    fraction = _pick(rng, shape, noise, noise, tie, tie, few, full - few, 1 << place, 0)
    source = np.arange(3)[:, None]
    exponents = [
        _pick(rng, shape, 0, 0, bias, top, top),
        bias + between(-2, 2),
        between(0, top),
        bias + _pick(rng, shape, between(-27, 33), between(-27, 33), between(-152, -124), between(126, 129)),
        _pick(rng, shape, between(0, 3), bias + between(-fraction_bits - 2, 2), bias // 2 + between(-3, 3)),
        np.choose(source, [1, bias - 1, between(0, 1) * between(0, 1)]),
        _pick(rng, shape, top - 1, top - 2, bias, bias + 1),
    ]
    exponent = np.choose(regime, [*exponents, _pick(rng, shape, *exponents), bias // 2 - between(5, 12)]).clip(0, top)
    fraction = np.where(regime == 0, fraction * between(0, 1), fraction)
    fraction = np.where(regime == 5, np.choose(source, [few, full - between(0, 4), few * between(0, 1)]), fraction)
    magnitude = (exponent << fraction_bits | fraction).astype(np.uint64)
    return magnitude | between(0, 1).astype(np.uint64) << exponent_bits + fraction_bits


def _float_words(rng, name, regime):
    bits = 1 + sum(_FORMATS[name])
    values = _floats(rng, name, (THREADS, 3, 128 // bits), regime)
    return values.astype(f"<u{bits // 8}").view(np.uint32)


def _matrices(rng, name):
    """A regime for each warp, with zeros mixed in ever more thickly, so that not every sum is a NaN."""
    warp = np.arange(THREADS)[:, None, None] // 32
    regime = np.array([1, 1, 3, 4, 5, 6, 7, 0, 2, 4, 8])[warp % 11]
    words = _float_words(rng, name, regime)
    words[:, 2] = _float_words(rng, "float32", np.where(warp % 3 == 0, 4, regime))[:, 2]
    words[:, 2] *= regime[:, 0] != 8
    halves = words[:, :2].view(np.uint16)
    halves &= np.where(rng.randint(64, size=halves.shape) < warp, 0x8000, 0xFFFF).astype(np.uint16)
    words[:, 2] &= np.where(rng.randint(4, size=(THREADS, 4)), 0xFFFFFFFF, 0x80000000).astype(np.uint32)
    return words


@functools.cache
def rows(pool):
    """16 words for each thread: three sources of four, then bits for predicates."""
    rng = np.random.RandomState(0)  # unlike the newer generators, its stream is frozen
    if pool in _FORMATS:
        sources = _float_words(rng, pool, rng.randint(8, size=(THREADS, 1, 1)))
    else:
        sources = _integers(rng) if pool == "integer" else _matrices(rng, pool.removesuffix(" matrices"))
    flags = rng.randint(2**32, size=(THREADS // 32, 32, 4), dtype=np.uint32)
    flags[::2] = flags[::2, :1]  # so that some votes are unanimous
    return np.hstack([sources.reshape(THREADS, 12), flags.reshape(THREADS, 4)])
