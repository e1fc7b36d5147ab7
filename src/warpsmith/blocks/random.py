"""Random bits from a counter, so that a result depends on the seed and on nothing else."""

from warpsmith.build import F32, U32, U64


def random_bits(seed: U64, stream: U32, index: U32) -> U64:
    """SplitMix64's output for position (`stream`, `index`) of the sequence that `seed` starts."""
    position = stream.to(U64) << 32 | index.to(U64)
    return _mix(_mix(seed) + position * 0x9E3779B97F4A7C15)


def _mix(x: U64) -> U64:
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


def uniform_float(bits: U64) -> F32:
    """From 0 up to, but never, 1."""
    return (bits >> 40).to(U32).to(F32) * 2.0**-24
