"""AdamW over all the weights in one pass, which also writes the 16-bit copies that the products read.

The weights are rows of the model's width. A copy is multiplied by the gain of the norm before its matrix, so that
the product needs nothing of that norm but one number for each token.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.blocks.vectors import Element
from warpsmith.build import F32, F64, U32, Builder, Kernel, Ptr, kernel
from warpsmith.kernels.adamw import AdamW
from warpsmith.kernels.decoder.rows import Half, row_of

BAND = 64
"""How many rows each entry of `norms` stands for."""
NO_NORM = 2**32 - 1
_THREADS, _PER_THREAD = 256, 4
PER_BLOCK = _THREADS * _PER_THREAD


def reference(weights: NDArray[Any], gains: NDArray[Any], norms: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The copies of weights that have been updated."""
    rows = np.repeat(norms, BAND)
    return np.where(rows[:, None] == NO_NORM, weights, weights * gains[rows % len(gains)]).astype(dtype)


@functools.cache
def make_update(optimizer: AdamW, half: Half, element: Element, width: int) -> Kernel:
    @kernel(threads=_THREADS)
    def update_weights(
        k: Builder,
        copies: Ptr[half],  # type: ignore[valid-type]
        weights: Ptr[F32],
        means: Ptr[F32],
        variances: Ptr[F32],
        gradients: Ptr[element],  # type: ignore[valid-type]
        gains: Ptr[F32],
        norms: Ptr[U32],
        factors: Ptr[F64],
    ) -> None:
        """`factors` are AdamW's three and one for the gradient. If that is zero, only the copies are written."""
        band, block = divmod(k.block_id.x, BAND * width // PER_BLOCK)
        within = block * PER_BLOCK + k.thread_id.x * _PER_THREAD
        places = [row_of(array, band, BAND * width) + within for array in (weights, means, variances, gradients)]
        old = [k.load_vec(place, _PER_THREAD, cache="evict_first") for place in places]
        *common, multiplier = (k.load(factors + at).to(F32) for at in range(4))
        norm = k.load(norms + band)
        gain = [k.var(F32, 1.0) for _ in range(_PER_THREAD)]
        with k.if_(norm != NO_NORM):
            for each, value in zip(gain, k.load_vec(gains + (norm * width + within % width), _PER_THREAD), strict=True):
                each.set(value)

        stepped = [optimizer.stepped(w, m, v, g.to(F32) * multiplier, *common) for w, m, v, g in zip(*old, strict=True)]
        new, applies = list(zip(*stepped, strict=True)), multiplier != 0
        with k.if_(applies):
            for place, values in zip(places, new, strict=False):
                k.store_vec(place, values, cache="evict_first")
        folded = [(k.select(applies, after, before) * g).to(half) for after, before, g in zip(new[0], old[0], gain, strict=True)]
        k.store_vec(row_of(copies, band, BAND * width) + within, folded)

    return update_weights
