"""The step word for word in NumPy, which judges the kernels in tests and benchmarks.

It shares no arithmetic with the emulator, so that one mistake cannot pass in both.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float32]
_NAN = np.array(0x7FFFFFFF, np.uint32).view(np.float32)  # the only one that a GPU's arithmetic makes


def definition(w: Floats, x: Floats, t: Floats, eta: float) -> tuple[Floats, Floats, Floats, Floats]:
    """y, the loss, dW and W'."""
    y, squares = np.zeros(len(w), np.float32), np.zeros((), np.float32)
    with np.errstate(all="ignore"):
        for column, factor in zip(w.T, x, strict=True):
            y = fma(column, factor, y)
        for error in y - t:
            squares = fma(error, error, squares)
        dw = np.outer(y - t, x)
        results = y, np.float32(0.5) * squares, dw, fma(dw, -np.float32(eta), w)
    y, loss, dw, updated = (np.where(np.isnan(each), _NAN, each) for each in results)
    return y, loss, dw, updated


def fma(a: ArrayLike, b: ArrayLike, c: ArrayLike) -> Floats:
    """`a * b + c` for float32, rounded once."""
    product, addend = np.multiply(a, b, dtype=np.float64), np.asarray(c, np.float64)
    total = np.asarray(product + addend)
    lost = np.where(abs(product) > abs(addend), addend - (total - product), product - (total - addend))
    # The product is exact. Truncating the sum, with a sticky last bit, makes the next rounding the only one.
    inexact = abs(lost) > 0
    truncated = total.view(np.int64) - (inexact & (np.signbit(lost) != np.signbit(total)))
    return np.asarray(truncated | inexact).view(np.float64).astype(np.float32)
