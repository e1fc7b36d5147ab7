"""The definition in float64, which judges the kernels in tests and benchmarks."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def reference(q: Array, k: Array, v: Array, causal: bool = True, scale: float | None = None) -> tuple[Array, Array]:
    """The output, and each row's log-sum-exp of its scaled scores."""
    weights, log_total = _softmax(q.astype(np.float64), _spread(k, q), causal, scale)
    return weights @ _spread(v, q), log_total


def reference_gradients(
    q: Array, k: Array, v: Array, upstream: Array, causal: bool = True, scale: float | None = None
) -> tuple[Array, Array, Array]:
    """Of the sum of output * upstream, by q, k and v."""
    queries, keys, values, upstream = q.astype(np.float64), _spread(k, q), _spread(v, q), upstream.astype(np.float64)
    weights, _ = _softmax(queries, keys, causal, scale)
    by_weights = upstream @ values.swapaxes(2, 3)
    by_scores = weights * (by_weights - (weights * by_weights).sum(axis=-1, keepdims=True)) * _scale(q, scale)
    by_keys, by_values = by_scores.swapaxes(2, 3) @ queries, weights.swapaxes(2, 3) @ upstream
    grouped = (*k.shape[:2], -1, *k.shape[2:])
    return by_scores @ keys, by_keys.reshape(grouped).sum(axis=2), by_values.reshape(grouped).sum(axis=2)


def _spread(shared: Array, q: Array) -> Array:
    return shared.astype(np.float64).repeat(q.shape[1] // shared.shape[1], axis=1)


def _scale(q: Array, scale: float | None) -> float:
    return q.shape[-1] ** -0.5 if scale is None else scale


def _softmax(q: Array, k: Array, causal: bool, scale: float | None) -> tuple[Array, Array]:
    scores = q @ k.swapaxes(2, 3) * _scale(q, scale)
    if causal:
        scores = np.where(np.tri(q.shape[2], k.shape[2]) > 0, scores, -np.inf)
    log_total = np.logaddexp.reduce(scores, axis=-1)
    return np.exp(scores - log_total[..., None]), log_total
