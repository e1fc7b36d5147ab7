"""The definition in float64, which judges the kernel in tests and benchmarks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def reference(
    logits: NDArray[Any], targets: NDArray[Any], scale: float | None = None, ignore_index: int = -100
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    x, target = logits.astype(np.float64), targets.astype(np.int64)[..., None]
    ignored, hot = target == ignore_index, np.arange(x.shape[-1]) == target
    valid = hot.any(axis=-1, keepdims=True)
    with np.errstate(all="ignore"):
        shifted = x - x.max(axis=-1, keepdims=True)
        log_p = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        gradient = (np.exp(log_p) - hot) * (1 / np.sum(~ignored) if scale is None else scale)
    loss = -np.where(hot, log_p, 0).sum(axis=-1, keepdims=True)
    loss, gradient = (np.where(ignored, 0, np.where(valid, each, np.nan)) for each in (loss, gradient))
    return loss[..., 0], gradient
