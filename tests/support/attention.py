"""Random arrays for the tests of attention."""

import numpy as np

from warpsmith import BF16


def inputs(batch, heads, key_heads, queries, keys, size, element=BF16, gain=1):
    rng = np.random.default_rng(0)
    k, v = rng.normal(size=(2, batch, key_heads, keys, size))
    return [each.astype(element.dtype) for each in (gain * rng.normal(size=(batch, heads, queries, size)), k, v)]
