"""The layers for one new token in each slot of a batch, with a cache of keys and values.

They take the blocks and the weights of training. kernels/generation/ has the method.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from warpsmith.blocks.vectors import Half
from warpsmith.kernels.decoder.rows import RUN, Norm
from warpsmith.kernels.generation import attention, gemv, sampling, slots
from warpsmith.kernels.generation.layouts import vectors_shape
from warpsmith.kernels.generation.prefetch import Prefetch
from warpsmith.layers.attention import AttentionBlock, AttentionWeights
from warpsmith.layers.feed_forward import FeedForwardBlock, FeedForwardWeights
from warpsmith.layers.head import Head
from warpsmith.layers.workspace import Array, Operand
from warpsmith.rounding import ceil_div
from warpsmith.runtime import Device, Queue

_MOST_MERGED_COLUMNS, _MOST_MERGED_CHUNKS = 1024, 16
"""Up to here, merging in every block of the next launch is quicker than a launch for it."""


def fill_cache(queue: Queue, block: AttentionBlock, cache: Array, qkv: Array, slot: Array) -> None:
    """Copies a prompt's keys and values. A layer's `cache` is (slots, key heads, capacity, 2 * head size)."""
    kernel = slots.make_fill_cache(block.half, block.key_heads, block.head_size)
    runs = qkv.shape[0] * 2 * block.key_heads * block.head_size // RUN
    queue.launch(kernel, cache, qkv, slot, cache.shape[2], grid=runs // slots.THREADS)


class Ahead(NamedTuple):
    """What a GEMV fetches for a later launch."""

    prefetch: Prefetch | None = None
    array: Array | None = None
    capacity: int = 0
    """If that is a layer's cache."""


@dataclass(frozen=True)
class Step:
    """Each method adds a layer's launches. Their queue must run one step at a time, as a plan's replay does."""

    queue: Queue
    device: Device
    half: Half
    states: Array
    x: Array
    """The residual stream, in `vectors_shape`, which the layers update in place."""

    @property
    def _slots(self) -> int:
        return self.states.shape[0]

    def embed(self, table: Array) -> None:
        """Each slot's latest token."""
        grid = (ceil_div(table.shape[1], slots.THREADS * RUN), self._slots)
        self.queue.launch(slots.make_embed_latest(self.half), self.x, self.states, table, grid=grid)

    def attend(
        self,
        block: AttentionBlock,
        weights: AttentionWeights,
        cache: Array,
        window: int | None,
        ahead: tuple[Ahead, Ahead],
    ) -> None:
        """Also adds the token's key and value to the cache. `ahead` is for `qkv` and `out`."""
        queue, (count, _, capacity, *_), out = self.queue, cache.shape, weights.out.operand
        norm = Norm(block.head_size, block.norm.epsilon) if block.has_qk_norms else None
        sizes = block.heads, block.key_heads, block.head_size
        spec = attention.CachedAttention(self.half, *sizes, block.score_scale, block.has_biases, norm)
        window = min(window or capacity, capacity)
        chunks = min(ceil_div(capacity, spec.chunk), ceil_div(window - 1, spec.chunk) + 1)
        qkv = self._normed(block.norm, weights.qkv.operand, ahead[0])
        parts = queue.empty((count, block.heads, chunks, spec.part_size), np.dtype(np.float32))
        vectors = weights.frequencies, weights.frequencies if weights.vectors is None else weights.vectors
        grid = (chunks, block.heads // spec.queries, count)
        queue.launch(attention.make_attend(spec), parts, cache, qkv, self.states, *vectors, capacity, window, grid=grid)
        sources = (parts, self.states, chunks, window)
        if count == 1 and spec.width <= _MOST_MERGED_COLUMNS and chunks <= _MOST_MERGED_CHUNKS:
            queue.launch(gemv.make_merging_gemv(spec), self.x, *sources, out, grid=out.shape[0] // gemv.ROWS)
            return
        attended, strips = self._vectors(spec.width), spec.width // attention.MERGED_COLUMNS
        queue.launch(attention.make_merge_parts(spec), attended, *sources, grid=(strips, count))
        self._add(attended, out, ahead[1])

    def feed_forward(self, block: FeedForwardBlock, weights: FeedForwardWeights, ahead: Ahead) -> None:
        """The gate and SwiGLU, and then the way down to the residual."""
        hidden = self._vectors(block.hidden)
        matrix, tiles = weights.gate_up.operand, 2 * block.hidden // gemv.ROWS
        spec, blocks = self._gemv(matrix).spread(tiles, self.device)
        kernel = gemv.make_swiglu_gemv(spec.with_prefetch(ahead.prefetch, blocks), block.norm)
        self.queue.launch(kernel, hidden, self.x, matrix, tiles, *self._arguments(ahead), grid=blocks)
        self._add(hidden, weights.down.operand, Ahead())

    def draw(self, head: Head, table: Array, flags: Array, ring: Array) -> None:
        """Each slot's next token, which ends the step."""
        queue, segments, count = self.queue, sampling.Segments(head.vocabulary), self._slots
        logits = self._normed(head.norm, table, Ahead())
        arrays = (queue.empty((count, segments.number, 4), logits.dtype), logits, flags, self.states)
        queue.launch(sampling.make_survey_logits(segments), *arrays, grid=(segments.blocks, count))
        queue.launch(sampling.make_draw_token(segments), ring, *arrays, grid=count)

    def _vectors(self, width: int) -> Array:
        vectors: Array = self.queue.empty(vectors_shape(self._slots, width), self.half.dtype)
        return vectors

    def _gemv(self, matrix: Operand) -> gemv.Gemv:
        return gemv.Gemv(self.half, matrix.shape[1], self._slots)

    def _arguments(self, ahead: Ahead) -> tuple[Array | None, Array | None, int]:
        return ahead.array, self.states if ahead.capacity else None, ahead.capacity

    def _normed(self, norm: Norm, matrix: Operand, ahead: Ahead) -> Array:
        out: Array = self.queue.empty((self._slots, matrix.shape[0]), np.dtype(np.float32))
        tiles = matrix.shape[0] // gemv.ROWS
        spec, blocks = self._gemv(matrix).spread(tiles, self.device, ahead.prefetch is not None)
        if spec.is_persistent:  # or attention's own blocks start beside it
            spec = spec.with_prefetch(ahead.prefetch, blocks)
        kernel = gemv.make_normed_gemv(spec, norm)
        self.queue.launch(kernel, out, self.x, matrix, tiles, *self._arguments(ahead), grid=blocks)
        return out

    def _add(self, source: Array, matrix: Operand, ahead: Ahead) -> None:
        spec, grid = self._gemv(matrix).by_tile(matrix.shape[0] // gemv.ROWS, self.device)
        kernel = gemv.make_residual_gemv(spec.with_prefetch(ahead.prefetch, grid[0] * grid[1]))
        self.queue.launch(kernel, self.x, source, matrix, *self._arguments(ahead), grid=grid)
