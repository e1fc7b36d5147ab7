"""Attention for one new token in each slot, split over the keys as in Flash-Decoding.

A block takes one chunk of the cache, and up to 8 heads of queries that share its keys. Chunks have a fixed size, and
their parts are merged in order. The kernel also applies any biases or QK norms, and RoPE, and adds to the cache.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warpsmith.blocks import reduce_lanes, tree
from warpsmith.blocks.fragment import QUAD
from warpsmith.blocks.reduce import dot
from warpsmith.blocks.softmax import LOWEST, exp_below
from warpsmith.blocks.vectors import Half, padded
from warpsmith.builder import F32, U32, U64, Bool, Builder, Kernel, Ptr, kernel, maths
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.statements.matrices import PAIRS
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.decoder.rotation import turned
from warpsmith.kernels.decoder.rows import RUN, Norm
from warpsmith.kernels.generation.layouts import GROUP, STRIP, in_cache, in_vectors
from warpsmith.kernels.generation.slots import field

MERGED_COLUMNS = 2 * WARP_SIZE
"""What one warp merges."""
_WARPS, _MOST_QUERIES = 8, 8
_WARP_ELEMENTS = 2048  # of keys, and as many of values, which fill 64 registers
_PARTS_AT_ONCE = 8
_LOW_HALVES, _HIGH_HALVES = 0x5410, 0x7632


class CachedAttention(NamedTuple):
    """What the kernels are built for."""

    half: Half
    heads: int
    key_heads: int
    head_size: int
    scale: float
    has_biases: bool
    qk_norm: Norm | None

    @property
    def width(self) -> int:
        """Of the result."""
        return self.heads * self.head_size

    @property
    def queries(self) -> int:
        """The heads that a block takes."""
        return max(each for each in range(1, _MOST_QUERIES + 1) if self.heads // self.key_heads % each == 0)

    @property
    def chunk(self) -> int:
        """The keys that a block takes."""
        return _WARPS * _WARP_ELEMENTS // self.head_size

    @property
    def part_size(self) -> int:
        """A chunk leaves for each head the weighted sum of its values, then its softmax's peak and total."""
        return self.head_size + 4

    def seen_chunks(self, k: Builder, states: Ptr[U32], slot: U32 | int, window: U32) -> U32:
        """How many chunks leave parts."""
        position: U32 = k.load(field(states, slot, "position"))
        return position // self.chunk - _oldest(k, position, window) // self.chunk + 1


def _oldest(k: Builder, position: U32, window: U32) -> U32:
    return k.maximum(position + 1, window) - window


def _combined(k: Builder, parts: Sequence[tuple[Sequence[F32], Sequence[F32]]]) -> tuple[list[F32], list[F32]]:
    """Each part is some sums, with the peak and the total of their weights."""
    peak = tree(k.maximum, [own for _, (own, _) in parts])
    weights = [exp_below(own, peak) for _, (own, _) in parts]
    *sums, total = (dot(k, weights, each) for each in zip(*[(*own, total) for own, (_, total) in parts], strict=True))
    return sums, [peak, total]


class _NewRow:
    """A warp's work on one head of the new token. A block's rows are its queries, then the key, then the value."""

    def __init__(
        self, k: Builder, spec: CachedAttention, row: U32, position: U32, frequencies: Ptr[F32], vectors: Ptr[F32]
    ) -> None:
        self.k, self._spec, self._count = k, spec, spec.head_size // 2 // WARP_SIZE
        self.row, first = k.minimum(row, spec.queries + 1), k.block_id.y * spec.queries
        shared = spec.heads + first // (spec.heads // spec.key_heads) + (self.row - spec.queries) * spec.key_heads
        self._head = k.select(self.row < spec.queries, first + self.row, shared)
        own = k.load_vec(frequencies + k.lane_id * self._count, self._count)
        self._angles = [turned(position.to(F32), frequency) for frequency in own]
        columns = [k.lane_id * self._count + at for at in (0, spec.head_size // 2)]
        self._cached: list[U32] = [in_cache(spec.head_size, position, self.row - spec.queries, at) for at in columns]
        if spec.has_biases or spec.qk_norm:
            self._vector = self._load(vectors, self._head if spec.has_biases else (self.row >= spec.queries).to(U32))

    def _halves(self, start: Ptr[Any]) -> list[Ptr[Any]]:
        return [start + self.k.lane_id * self._count + at for at in (0, self._spec.head_size // 2)]

    def _load(self, heads: Ptr[F32], head: U32) -> list[F32]:
        halves = self._halves(heads + head * self._spec.head_size)
        return [value for place in halves for value in self.k.load_vec(place, self._count)]

    def finished(self, qkv: Ptr[F32]) -> list[F32]:
        """From the slot's row of the product."""
        k, spec, count = self.k, self._spec, self._count
        plain = self._load(qkv, self._head)
        if spec.has_biases:
            plain = [*map(operator.add, plain, self._vector)]
        values = plain
        if spec.qk_norm:
            scale = spec.qk_norm.inverse_rms(reduce_lanes(k, operator.add, dot(k, plain, plain)))
            values = [value * scale * gain for value, gain in zip(plain, self._vector, strict=True)]
        pairs = [*zip(values[:count], values[count:], self._angles, strict=True)]
        rotated = [k.fma(low, cos, -high * sin) for low, high, (cos, sin) in pairs]
        rotated += [k.fma(high, cos, low * sin) for low, high, (cos, sin) in pairs]
        return [k.select(self.row > spec.queries, *both) for both in zip(plain, rotated, strict=True)]

    def store(self, start: Ptr[Any], values: Sequence[F32]) -> None:
        """Rounds them, and writes the head here."""
        self._store(self._halves(start), values)

    def add_to_cache(self, rows: Ptr[Any], values: Sequence[F32]) -> None:
        """If it is the key or the value."""
        self._store([rows + each for each in self._cached], values)

    def _store(self, halves: Sequence[Ptr[Any]], values: Sequence[F32]) -> None:
        for at, place in enumerate(halves):
            self.k.store_vec(place, [each.to(self._spec.half) for each in values[at * self._count :][: self._count]])


class _Held:
    """16 bytes of the key or the value of one position, for each of `columns`. Later positions are zeros."""

    def __init__(self, k: Builder, places: Sequence[Ptr[Any]], key: U32, position: U32, columns: Sequence[U32]) -> None:
        self._k, self._key, self._columns, self._pair = k, key, columns, PAIRS[places[0].element]
        zeros = [0.0] * 4 * len(columns)
        self.words = padded(k, key < position, self._pair, zeros, lambda: self._load(places, cache="stream"))

    def _load(self, places: Sequence[Ptr[Any]], **options: Any) -> list[Any]:
        return [word for place in places for word in self._k.load_vec(place.cast(self._pair), 4, **options)]

    def take(self, position: U32, row: Ptr[Any]) -> None:
        """The new token's, if this is its position."""
        with self._k.if_(self._key == position):
            for word, new in zip(self.words, self._load([row + each for each in self._columns]), strict=True):
                word.set(new)


def _weights(
    k: Builder, spec: CachedAttention, query: Ptr[Any], keys: Sequence[_Held], is_seen: Callable[[int], Bool]
) -> tuple[list[Any], list[F32]]:
    """The softmax's numerators in pairs, and its peak and total. Each eighth of the warp has one head of queries."""
    pair, zero = PAIRS[spec.half], k.const(PAIRS[spec.half], 0.0)
    places = [(query + k.lane_id % QUAD * 8 + column).cast(pair) for column in range(0, spec.head_size, 32)]
    q = [word for place in places for word in k.load_vec(place, 4)]
    sums = [[k.var(F32, 0.0) for _ in range(4)] for _ in keys]
    for at in range(0, len(q), 2):
        for own, key in zip(sums, keys, strict=True):
            k.mma(own, [q[at], zero, q[at + 1], zero], key.words[at : at + 2])
    products = [each for own in sums for each in own[:2]]
    scores = [k.select(is_seen(at), value * spec.scale, -math.inf) for at, value in enumerate(products)]
    peak = reduce_lanes(k, k.maximum, k.maximum(tree(k.maximum, scores), LOWEST), QUAD)
    powers = [exp_below(score, peak) for score in scores]
    total = reduce_lanes(k, operator.add, tree(operator.add, powers), QUAD)
    return [pair.pack(*powers[at : at + 2]) for at in range(0, len(powers), 2)], [peak, total]


def _weighted_values(k: Builder, values: Sequence[_Held], weights: Sequence[Any]) -> list[list[F32]]:
    """values.T @ weights.T, so that no product is wasted. Gives a lane's columns for each of its two queries."""

    def halves(first: _Held, second: _Held, at: int, selector: int) -> Any:
        word = k.var(U32, 0)
        k.asm.PRMT(word, first.words[at].bitcast(U32), selector, second.words[at].bitcast(U32))
        return word.get().bitcast(type(weights[0]))

    sums = [[k.var(F32, 0.0) for _ in range(4)] for _ in values[0].words]
    for step in range(len(weights) // 2):
        for at, own in enumerate(sums):
            pairs = [values[first : first + 2] for first in (4 * step, 4 * step + 2)]
            a = [halves(first, second, at, each) for first, second in pairs for each in (_LOW_HALVES, _HIGH_HALVES)]
            k.mma(own, a, weights[2 * step : 2 * step + 2])
    return [[each.get() for own in sums for each in own[odd::2]] for odd in range(2)]


def _store_parts(
    k: Builder, spec: CachedAttention, parts: Ptr[F32], sums: Sequence[Sequence[F32]], softmax: Sequence[F32]
) -> None:
    """Merges those of the warps. `parts` is this chunk's for the block's first head."""
    size, queries, eighth, lane = spec.head_size, spec.queries, k.lane_id // QUAD, k.lane_id % QUAD
    shares = k.shared(F32, (_WARPS, queries, spec.part_size))
    with k.if_((eighth < queries) & (lane == 0)):
        k.store_vec(shares.at(k.warp_id, eighth, size), softmax)
    for odd, own in enumerate(sums[:queries]):
        with k.if_(lane * 2 + odd < queries):
            for at in range(0, len(own), 4):
                place = shares.at(k.warp_id, lane * 2 + odd, eighth * 8) + (at // 8 * 64 + at % 8)
                k.store_vec(place, own[at : at + 4])
    k.barrier()
    query, column = divmod(k.thread_id.x * 4, size)
    with k.if_(query < queries):
        starts = [shares.at(warp, query, 0) for warp in range(_WARPS)]
        values, whole = _combined(k, [(k.load_vec(at + column, 4), k.load_vec(at + size, 2)) for at in starts])
        part = parts + query * k.grid.x * spec.part_size
        k.store_vec(part + column, values)
        with k.if_(column == 0):
            k.store_vec(part + size, whole)


@made_once
def make_attend(spec: CachedAttention) -> Kernel:
    """The grid is (chunks, heads / queries, slots), and `parts` is (slots, heads, chunks, part size)."""
    half: Any = spec.half
    size, queries, share = spec.head_size, spec.queries, spec.chunk // _WARPS

    @kernel(threads=_WARPS * WARP_SIZE, registers=128, dependent=True)
    def attend(
        k: Builder,
        parts: Ptr[F32],
        cache: Ptr[half],
        qkv: Ptr[F32],
        states: Ptr[U32],
        frequencies: Ptr[F32],
        vectors: Ptr[F32],
        capacity: U32,
        window: U32,
    ) -> None:
        k.let_next_start()
        slot, eighth, lane = k.block_id.z, k.lane_id // QUAD, k.lane_id % QUAD
        position = k.uniform(k.load(field(states, slot, "position")))
        oldest = _oldest(k, position, window)
        start = (oldest // spec.chunk + k.block_id.x) * spec.chunk
        k.exit_if(start > position)
        key_head, among = divmod(k.block_id.y, spec.heads // spec.key_heads // queries)
        rows = cache + (slot * spec.key_heads + key_head).to(U64) * capacity.to(U64) * (2 * size)
        first = start + k.warp_id * share
        loaded = rows + (first * (2 * size) + k.lane_id * RUN)

        def held(is_value: int, at: int, key: U32, run: U32, step: int) -> _Held:
            """Lane 0 has the warp's key `at`, and this lane the `run`th in every `step` columns of `key`."""
            places = [loaded + in_cache(size, at, is_value, column) for column in range(0, size, step)]
            return _Held(k, places, key, position, [run * RUN + column for column in range(0, size, step)])

        own = {at: first + lane * 2 + at for at in range(share) if at % GROUP < 2}
        keys = [held(0, at, first + eighth + at, lane, STRIP) for at in range(0, share, GROUP)]
        values = [held(1, at, key, eighth, GROUP * RUN) for at, key in own.items()]
        rounds = range(0, queries + 2, _WARPS)
        new_rows = [_NewRow(k, spec, k.warp_id + at, position, frequencies, vectors) for at in rounds]
        k.wait_for_previous()

        new = k.shared(half, (queries + 2, size), pad=32)
        finished = [each.finished(qkv + slot * ((spec.heads + 2 * spec.key_heads) * size)) for each in new_rows]
        for at, each, row in zip(rounds, new_rows, finished, strict=True):
            with k.if_(k.warp_id + at < queries + 2):
                each.store(new.at(each.row, 0), row)
                with k.if_((each.row >= queries) & (among == 0) & (position - start < spec.chunk)):
                    each.add_to_cache(rows, row)
        k.barrier()
        with k.if_(position - first < share):
            for which, holders in enumerate((keys, values), queries):
                for holder in holders:
                    holder.take(position, new.at(which, 0))

        query = new.at(k.minimum(eighth, queries - 1), 0)
        seen = [*own.values()]
        weights, softmax = _weights(k, spec, query, keys, lambda at: seen[at] - oldest <= position - oldest)
        first_part = ((slot * spec.heads + k.block_id.y * queries) * k.grid.x + k.block_id.x) * spec.part_size
        _store_parts(k, spec, parts + first_part, _weighted_values(k, values, weights), softmax)

    return attend


def merged(k: Builder, spec: CachedAttention, parts: Ptr[F32], chunks: U32, count: U32, start: U32) -> Any:
    """A lane's pair of the columns of attention's result from `start` on, which counts through the slots."""
    head, column = divmod(start, spec.head_size)
    first = parts + head * chunks * spec.part_size

    def loaded(chunk: U32 | int) -> tuple[list[F32], list[F32]]:
        part = first + k.minimum(count - 1, chunk) * spec.part_size
        sums, (peak, total) = k.load_vec(part + column + k.lane_id * 2, 2), k.load_vec(part + spec.head_size, 2)
        return sums, [k.select(count > chunk, peak, -math.inf), total]

    sums, softmax = ([*map(k.var, each)] for each in _combined(k, [*map(loaded, range(_PARTS_AT_ONCE))]))
    with k.loop(_PARTS_AT_ONCE, k.uniform(count), _PARTS_AT_ONCE) as chunk:
        more, after = _combined(k, [(sums, softmax), *[loaded(chunk + at) for at in range(_PARTS_AT_ONCE)]])
        for variable, value in zip((*sums, *softmax), (*more, *after), strict=True):
            variable.set(value)
    inverse = maths.reciprocal_approx(softmax[1])
    return PAIRS[spec.half].pack(sums[0] * inverse, sums[1] * inverse)


@made_once
def make_merge_parts(spec: CachedAttention) -> Kernel:
    """The grid is (width / `MERGED_COLUMNS`, slots)."""
    half: Any = spec.half

    @kernel(threads=WARP_SIZE, dependent=True)
    def merge_parts(k: Builder, out: Ptr[half], parts: Ptr[F32], states: Ptr[U32], chunks: U32, window: U32) -> None:
        k.let_next_start()
        count = spec.seen_chunks(k, states, k.block_id.y, window)
        slot, column = k.block_id.y, k.block_id.x * MERGED_COLUMNS
        place = out + in_vectors(k.grid.y, slot, column + k.lane_id * 2)
        k.wait_for_previous()
        k.store(place.cast(PAIRS[half]), merged(k, spec, parts, chunks, count, slot * spec.width + column))

    return merge_parts
