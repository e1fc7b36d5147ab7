"""What the arrays of an attention call must be like, and the numbers that describe them."""

from typing import Any, NamedTuple

import numpy as np

from warpsmith.blocks.vectors import HALVES, Half
from warpsmith.errors import LaunchError
from warpsmith.isa.chips import MAX_GRID, VECTOR_BYTES
from warpsmith.rounding import ceil_div
from warpsmith.runtime import ArrayView, view_of

HEAD_SIZES = (64, 128)
ROW_ALIGNMENT = VECTOR_BYTES
MAX_LENGTH = 2**30
MAX_ROW_STRIDE = 2**24
"""So that offsets within a tile fit 32 bits."""


class Problem(NamedTuple):
    element: Half
    size: int
    batch: int
    heads: int
    key_heads: int
    queries: int
    keys: int
    causal: bool

    @property
    def group(self) -> int:
        """How many query heads share a head of keys and values."""
        return self.heads // self.key_heads

    @property
    def query_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.heads, self.queries, self.size

    @property
    def key_shape(self) -> tuple[int, int, int, int]:
        return self.batch, self.key_heads, self.keys, self.size

    def scale(self, given: float | None) -> float:
        return self.size**-0.5 if given is None else given


def problem_of(q: Any, k: Any, v: Any, causal: bool) -> Problem:
    query, key = view_of(q, "q"), view_of(k, "k")
    if len(query.shape) != 4 or len(key.shape) != 4:
        raise LaunchError(f"q and k must be (batch, heads, sequence, head size); got {query.shape} and {key.shape}")
    if query.dtype.name not in HALVES:
        raise LaunchError(f"q must be one of {', '.join(HALVES)}; got {query.dtype}")
    (batch, heads, queries, size), (_, key_heads, keys, _) = query.shape, key.shape
    if size not in HEAD_SIZES:
        raise LaunchError(f"the head size must be one of {HEAD_SIZES}, got {size}")
    if not key_heads or heads % key_heads:
        raise LaunchError(f"the heads of k must divide those of q; got {key_heads} and {heads}")
    if max(queries, keys) > MAX_LENGTH or (query.size and not keys):
        raise LaunchError(f"attention takes 1 to {MAX_LENGTH} keys and as many queries; got {keys} and {queries}")
    if batch * heads * ceil_div(max(queries, keys), 64) > MAX_GRID[0]:
        raise LaunchError(f"q of shape {query.shape} and k of shape {key.shape} make too many tiles for one launch")
    problem = Problem(HALVES[query.dtype.name], size, batch, heads, key_heads, queries, keys, bool(causal))
    for name, array, shape in (("q", q, problem.query_shape), ("k", k, problem.key_shape), ("v", v, problem.key_shape)):
        require_rows(array, name, shape, query.dtype)
    return problem


def require(array: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> ArrayView:
    view = view_of(array, name)
    if (view.shape, view.dtype) != (shape, dtype):
        raise LaunchError(f"{name} must be {dtype} of shape {shape}; got {view.dtype} of shape {view.shape}")
    return view


def require_rows(array: Any, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Also that the kernels can move its rows 16 bytes at a time."""
    if not has_aligned_rows(require(array, name, shape, dtype)):
        raise LaunchError(
            f"{name} must have contiguous rows that start at multiples of {ROW_ALIGNMENT} bytes, with no stride "
            f"negative and that between rows under {MAX_ROW_STRIDE}; pass a contiguous copy"
        )


def has_aligned_rows(view: ArrayView) -> bool:
    *outer, last = view.effective_strides
    aligned = all([each >= 0 and each * view.dtype.itemsize % ROW_ALIGNMENT == 0 for each in outer])
    return not view.size or (aligned and last == 1 and view.address % ROW_ALIGNMENT == 0 and outer[-1] < MAX_ROW_STRIDE)
