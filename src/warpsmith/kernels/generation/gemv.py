"""A weight matrix times a vector for each slot, with the norm before it, and SwiGLU or the residual after it.

A tile is 16 rows, and a block's warps share its K. Weights go from memory straight to mma.sync's operand A, and eight
slots are its operand B. A lane loads 16 neighbouring bytes of both: that only permutes K, and in the same way for both.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from warpsmith.blocks import reduce_lanes, tree
from warpsmith.blocks.fragment import QUAD
from warpsmith.blocks.reduce import dot
from warpsmith.blocks.vectors import Half
from warpsmith.builder import F32, U32, Bool, Builder, Kernel, Nullable, Ptr, WriteOnly, kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.statements.matrices import PAIRS
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.occupancy import occupancy, registers_for_block
from warpsmith.kernels.decoder.rows import RUN, Norm, row_of
from warpsmith.kernels.generation.attention import CachedAttention, merged
from warpsmith.kernels.generation.layouts import GROUP, STRIP, in_vectors
from warpsmith.kernels.generation.prefetch import Prefetch, WeightPrefetch
from warpsmith.pointwise import epilogue as ep
from warpsmith.rounding import ceil_div
from warpsmith.runtime.arrays.memory import DeviceMemory

ROWS = 16
"""Of the matrix, in a tile."""
_PIECE = 2 * STRIP  # columns of K, which are a line of the cache in each row
_FEW_REGISTERS = 128  # so that a block of the next launch fits beside one of this
_FEWER_REGISTERS = 96  # enough for one piece, and two blocks of nine warps then fit
_MOST_SHARING_BLOCKS = 1.0  # for each SM, where a matrix has so few tiles that blocks share out its slots
_MOST_WARPS = 12
_ROOMY_WARPS = 8  # which can each have all the registers
_MOST_PIECES = 4  # in a warp's registers at once, which is 64 of them
_STAGING_BYTES = 148 * 1024  # a round of x in 32 slots, and the warps' sums

Words = list[Any]
"""A lane's 8 elements of one row's strip, in pairs."""


class Strip(NamedTuple):
    """It starts at column `first + offset`. A warp that would pass the end of K moves back, and repeats some."""

    first: U32
    offset: int
    is_own: Bool | None


Vectors = Callable[[list[Strip]], list[list[Words]]]
"""Gives the words of these strips, for each group of slots."""


class Gemv(NamedTuple):
    """What a kernel is built for. K alone decides the order of the sums."""

    half: Half
    k_size: int
    slots: int
    """Of a block: a power of two."""
    sharers: int = 1
    """The grid's y: the blocks that take one tile for different slots."""
    is_persistent: bool = False
    """Whether a block keeps x in registers and takes several tiles. Many slots of x outweigh a tile."""
    stages_x: bool = False
    """Whether x comes through shared memory, a whole round before it is needed."""
    prefetch: Prefetch | None = None
    """Only this uses a kernel's `ahead`, `states` and `capacity`."""

    @property
    def _most_warps(self) -> int:
        """One slot gains from more. Many need room for x, so it is fewer if they share K with no waste."""
        is_even = self.k_size % (_ROOMY_WARPS * _MOST_PIECES * _PIECE) == 0
        return _ROOMY_WARPS if is_even else _MOST_WARPS

    @property
    def rounds(self) -> int:
        """Of K. A warp loads the weights of the first before it waits."""
        return ceil_div(self.k_size, self._most_warps * _MOST_PIECES * _PIECE)

    @property
    def split(self) -> tuple[int, int]:
        """The warps, and the pieces that each takes in a round."""
        ways = [(ceil_div(self.k_size, self.rounds * each * _PIECE), each) for each in range(1, _MOST_PIECES + 1)]
        return min([way for way in ways if way[0] <= self._most_warps], key=math.prod)

    @property
    def columns(self) -> int:
        """Those of K that a warp takes in a round."""
        return self.split[1] * _PIECE

    @property
    def threads(self) -> int:
        """Of a block."""
        return self.split[0] * WARP_SIZE

    @property
    def groups(self) -> int:
        """Of slots."""
        return ceil_div(self.slots, GROUP)

    @property
    def registers(self) -> int:
        """The most that a thread may have."""
        warps, pieces = self.split
        needed = pieces * (16 + 8 * self.groups + 4) + 4 * self.groups + 28  # weights, x, sums, and the rest
        is_crowded = self.groups > 1 and pieces == 1 and warps > _ROOMY_WARPS
        return needed if self.is_persistent else _FEWER_REGISTERS if is_crowded else _FEW_REGISTERS

    @property
    def prefetches_early(self) -> bool:
        """Whether that starts before x loads, when in a large layer memory has nothing else to do."""
        return self.is_persistent or isinstance(self.prefetch, WeightPrefetch)

    def by_tile(self, tiles: int, device: DeviceMemory) -> tuple["Gemv", tuple[int, int]]:
        """`residual_gemv` and its grid. After its wait a block only loads x, so SMs that would idle take some slots.

        The other GEMVs have more tiles, and attention needs the room beside `qkv` to load its keys early.
        """
        blocks = 1
        while blocks < self.groups and 2 * blocks * tiles <= _MOST_SHARING_BLOCKS * device.sm_count:
            blocks *= 2
        shared = self._replace(slots=self.slots // blocks, sharers=blocks)
        is_heavy = shared.groups > 2 and self.split == (_ROOMY_WARPS, _MOST_PIECES)
        return shared._replace(stages_x=is_heavy and device.chip.max_shared_bytes >= _STAGING_BYTES), (tiles, blocks)

    def spread(self, tiles: int, device: DeviceMemory, will_prefetch: bool = False) -> tuple["Gemv", int]:
        """The kernel and the grid. Persistent blocks crowd out the next launch: waves or a prefetch must repay it."""
        persistent = self._replace(is_persistent=True)
        fits = self.rounds == 1 and persistent.registers <= registers_for_block(device.chip, self.threads)
        if not fits or self.groups == 1 or tiles <= (1 if will_prefetch else 2) * device.sm_count:
            return self, tiles
        return persistent, min(
            tiles, device.sm_count * occupancy(device.chip, self.threads, persistent.registers).blocks
        )

    def with_prefetch(self, prefetch: Prefetch | None, blocks: int) -> "Gemv":
        """Which all the warps of a launch share."""
        return self._replace(prefetch=prefetch and prefetch.shared_by(blocks * self.split[0]))

    def kernel(self, function: Callable[..., None]) -> Kernel:
        """A decorator."""
        return kernel(threads=self.threads, registers=self.registers, dependent=True)(function)


def _words(k: Builder, start: Ptr[Any], **options: Any) -> Words:
    return k.load_vec(start.cast(PAIRS[start.element]), 4, **options)


def _copy(k: Builder, word: Any) -> Any:
    """In a register of its own."""
    copy = k.var(type(word), 0.0)
    k.asm.MOV(copy, word)
    return copy


class _Product:
    """A block whose warps share K. It starts on its first tile's weights, and then waits for the last launch.

    `rows` gives two rows of a tile for each eighth of a warp. Their sums end up in one thread.
    """

    def __init__(
        self,
        k: Builder,
        gemv: Gemv,
        weights: Ptr[Any],
        rows: Callable[[U32], Sequence[U32]],
        norm: Norm | None = None,
        ahead: tuple[Ptr[Any], Ptr[U32], U32] | None = None,
    ) -> None:
        k.let_next_start()
        self.k, self._gemv, (self._warps, self._pieces) = k, gemv, gemv.split
        self._matrix, self._rows = weights + k.lane_id % QUAD * RUN, rows
        self._norm, self._shares = norm, k.shared(F32, (self._warps, gemv.slots, ROWS + 4))
        self._squares = [k.var(F32, 0.0) for _ in range(gemv.groups)] if norm else []
        self._first = self._weights(k.block_id.x, 0)
        self._prefetch = gemv.prefetch.prepared(k, *ahead) if gemv.prefetch and ahead else lambda: None
        k.wait_for_previous()
        if gemv.prefetches_early:
            self._prefetch()

    def place(self, vectors: Ptr[Any], slot: U32 | int, column: U32 | int) -> Ptr[Any]:
        """For one of this block's slots."""
        slots, sharers = self._gemv.slots, self._gemv.sharers
        offset: U32 | int = in_vectors(
            slots * sharers, slot + self.k.block_id.y * slots if sharers > 1 else slot, column
        )
        return vectors + offset

    def _strips(self, round_: U32 | int) -> list[Strip]:
        """They are neighbours."""
        k, k_size, columns = self.k, self._gemv.k_size, self._gemv.columns
        first, offsets = (k.warp_id + round_ * self._warps) * columns, range(0, columns, STRIP)
        if self._gemv.rounds * self._warps * columns == k_size:
            return [Strip(first, at, None) for at in offsets]
        moved = k.minimum(first, k_size - columns)
        return [Strip(moved, at, moved + at >= first) for at in offsets]

    def _weights(self, tile: U32, round_: U32 | int) -> list[list[Words]]:
        """Of each strip, a lane's two rows."""
        rows = [row_of(self._matrix, row, self._gemv.k_size) for row in self._rows(tile)]
        return [
            [_words(self.k, row + each.first + each.offset, cache="stream") for row in rows]
            for each in self._strips(round_)
        ]

    def rows_of(self, x: Ptr[Any]) -> Vectors:
        """The slots' vectors."""
        k, gemv, step = self.k, self._gemv, self._gemv.slots * self._gemv.sharers
        own = self.place(x, k.minimum(k.lane_id // QUAD, gemv.slots - 1), 0) + k.lane_id % QUAD * RUN
        groups = range(0, gemv.slots, GROUP)
        return lambda strips: [
            [_words(k, own + each.first * step + in_vectors(step, slot, each.offset)) for slot in groups]
            for each in strips
        ]

    def staged(self, x: Ptr[Any]) -> Vectors:
        """`rows_of` through shared memory, a strip at a time. A lane reads only what it copied itself."""
        k, gemv, load = self.k, self._gemv, GROUP * STRIP
        stage = k.shared(gemv.half, (self._warps, gemv.columns * gemv.slots)).at(k.warp_id, k.lane_id * RUN)
        loads = range(0, gemv.slots * STRIP, load)

        def copy(first: U32, offset: int) -> None:
            for at in (offset * gemv.slots + each for each in loads):
                k.copy_async(stage + at, x + first * gemv.slots + k.lane_id * RUN + at, RUN)

        for strip in self._strips(0):
            copy(strip.first, strip.offset)
            k.commit_copies()

        def vectors(strips: list[Strip]) -> list[list[Words]]:
            ((first, offset, _),) = strips
            k.wait_copies(pending=gemv.columns // STRIP - 1)
            words = [_words(k, stage + (offset * gemv.slots + each)) for each in loads]
            following = first + self._warps * gemv.columns
            with k.if_(gemv.rounds > 1 and following < gemv.k_size):
                copy(k.minimum(following, gemv.k_size - gemv.columns), offset)
            k.commit_copies()
            return [words]

        return vectors

    def _operands(self, round_: U32 | int, vectors: Vectors) -> Iterator[list[Words]]:
        """Each strip of x. It loads as many at once as the registers allow."""
        k, gemv, strips = self.k, self._gemv, self._strips(round_)
        at_once = len(strips) if gemv.is_persistent or gemv.groups == 1 else (16 - 3 * self._pieces) // gemv.groups
        for first in range(0, len(strips), at_once):
            own = strips[first : first + at_once]
            for strip, loaded in zip(own, vectors(own), strict=True):
                if strip.is_own is not None:
                    loaded = [[k.select(strip.is_own, word, 0.0) for word in words] for words in loaded]
                yield loaded
                for squares, words in zip(self._squares, loaded, strict=False):
                    values = [value for word in words for value in word.unpack()]
                    squares.set(squares + dot(k, values, values))

    def _multiply(self, sums: list[list[F32]], weights: list[list[Words]], x: Iterator[list[Words]]) -> None:
        for groups, (upper, lower) in zip(x, weights, strict=True):
            for at in range(0, len(upper), 2):
                a = [upper[at], lower[at], upper[at + 1], lower[at + 1]]
                if self._gemv.is_persistent:  # or this order is made as they load, which stalls the last tile's sums
                    a = [_copy(self.k, word) for word in a]
                for own, words in zip(sums, groups, strict=True):
                    self.k.mma(own, a, words[at : at + 2])

    def _zeros(self) -> list[list[F32]]:
        return [[self.k.var(F32, 0.0) for _ in range(4)] for _ in range(self._gemv.groups)]

    def one_tile(self, vectors: Vectors) -> Iterator[tuple[U32, U32, F32, F32]]:
        """For each of `owners`, under the condition that it is this thread's: it, and its two sums, times any scale."""
        k, sums, rounds = self.k, self._zeros(), self._gemv.rounds
        self._multiply(sums, self._first, self._operands(0, vectors))
        if rounds > 1:
            with k.loop(1, rounds) as round_:
                self._multiply(sums, self._weights(k.block_id.x, round_), self._operands(round_, vectors))
        if not self._gemv.prefetches_early:
            self._prefetch()
        self._share_squares()
        yield from self._results(sums)

    def tiles(self, count: U32, vectors: Vectors) -> Iterator[tuple[U32, U32, U32, F32, F32]]:
        """The same for each of this block's tiles, with the tile first."""
        k, step = self.k, self.k.grid.x
        if not self._gemv.is_persistent:
            yield from ((k.block_id.x, *each) for each in self.one_tile(vectors))
            return
        weights = [[[*map(k.var, words)] for words in strip] for strip in self._first]
        x = [*self._operands(0, vectors)]
        self._share_squares()
        with k.loop(k.block_id.x, count, step) as tile:
            sums = self._zeros()
            self._multiply(sums, weights, iter(x))
            with k.if_(tile + step < count):
                for variable, word in zip(_flat(weights), _flat(self._weights(tile + step, 0)), strict=True):
                    variable.set(word)
            yield from ((tile, *each) for each in self._results(sums))
            k.barrier()

    def owners(self) -> list[tuple[U32, U32]]:
        """The slot and the pair of rows of each result that this thread may finish."""
        k, slots = self.k, self._gemv.slots
        tasks = [k.thread_id.x + first for first in range(0, slots * 8, self._gemv.threads)]
        return [(k.minimum(task // 8, slots - 1), task % 8) for task in tasks]

    def _share_squares(self) -> None:
        k = self.k
        for group, squares in enumerate(self._squares):
            total, slot = reduce_lanes(k, operator.add, squares.get(), QUAD), k.lane_id // QUAD + group * GROUP
            with k.if_((slot < self._gemv.slots) & (k.lane_id % QUAD == 0)):
                k.store(self._shares.at(k.warp_id, slot, ROWS), total)

    def _results(self, sums: list[list[F32]]) -> Iterator[tuple[U32, U32, F32, F32]]:
        k, slots, shares, warps = self.k, self._gemv.slots, self._shares, range(self._warps)
        start = shares.at(k.warp_id, k.lane_id % QUAD * 2, k.lane_id // QUAD * 2)
        for group, own in enumerate(sums):
            for odd in range(min(slots, 2)):
                with k.if_(k.lane_id % QUAD * 2 + odd < min(slots, GROUP)):
                    k.store_vec(start + (group * GROUP + odd) * shares.strides[1], own[odd::2])
        k.barrier()
        for at, (slot, pair) in enumerate(self.owners()):
            with k.if_(k.thread_id.x < slots * 8 - at * self._gemv.threads):
                parts = [k.load_vec(shares.at(warp, slot, pair * 2), 2) for warp in warps]
                upper, lower = (tree(operator.add, each) for each in zip(*parts, strict=True))
                if self._norm:
                    squares = [k.load(shares.at(warp, slot, ROWS)) for warp in warps]
                    scale = self._norm.inverse_rms(tree(operator.add, squares))
                    upper, lower = upper * scale, lower * scale
                yield slot, pair, upper, lower


def _flat(strips: list[list[Words]]) -> Words:
    return [word for rows in strips for words in rows for word in words]


def _neighbours(k: Builder) -> Callable[[U32], list[U32]]:
    """The `rows` of a plain product."""
    return lambda tile: [tile * ROWS + k.lane_id // QUAD * 2 + odd for odd in range(2)]


@made_once
def make_normed_gemv(gemv: Gemv, norm: Norm) -> Kernel:
    """out = RMSNorm(x) @ weights.T, in float32."""
    half: Any = gemv.half

    @gemv.kernel
    def normed_gemv(
        k: Builder,
        out: Annotated[Ptr[F32], WriteOnly],
        x: Ptr[half],
        weights: Ptr[half],
        tiles: U32,
        ahead: Annotated[Ptr[half], Nullable],
        states: Annotated[Ptr[U32], Nullable],
        capacity: U32,
    ) -> None:
        product = _Product(k, gemv, weights, _neighbours(k), norm, (ahead, states, capacity))
        for tile, slot, pair, *values in product.tiles(tiles, product.rows_of(x)):
            k.store_vec(out + ((slot * tiles + tile) * ROWS + pair * 2), values)

    return normed_gemv


@made_once
def make_swiglu_gemv(gemv: Gemv, norm: Norm) -> Kernel:
    """A tile is 8 rows of the gate, which is the first half of `weights`, and the same 8 of the second half."""
    half: Any = gemv.half

    @gemv.kernel
    def swiglu_gemv(
        k: Builder,
        hidden: Annotated[Ptr[half], WriteOnly],
        x: Ptr[half],
        weights: Ptr[half],
        tiles: U32,
        ahead: Annotated[Ptr[half], Nullable],
        states: Annotated[Ptr[U32], Nullable],
        capacity: U32,
    ) -> None:
        def rows(tile: U32) -> list[U32]:
            return [each * 8 + k.lane_id // QUAD for each in (tile, tile + tiles)]

        product = _Product(k, gemv, weights, rows, norm, (ahead, states, capacity))
        for tile, slot, pair, gate, up in product.tiles(tiles, product.rows_of(x)):
            k.store(product.place(hidden, slot, tile * 8 + pair), (ep.silu(gate) * up).to(half))

    return swiglu_gemv


def _add_to_residual(product: _Product, x: Ptr[Any], vectors: Vectors) -> None:
    k = product.k
    places = [product.place(x, slot, k.block_id.x * ROWS + pair * 2) for slot, pair in product.owners()]
    places = [place.cast(PAIRS[x.element]) for place in places]
    before = [k.load(place) for place in places]
    for (_, _, upper, lower), place, old in zip(product.one_tile(vectors), places, before, strict=True):
        low, high = old.unpack()
        k.store(place, type(old).pack(upper + low, lower + high))


@made_once
def make_residual_gemv(gemv: Gemv) -> Kernel:
    """x += source @ weights.T, on the grid that `by_tile` gives."""
    half: Any = gemv.half

    @gemv.kernel
    def residual_gemv(
        k: Builder,
        x: Ptr[half],
        source: Ptr[half],
        weights: Ptr[half],
        ahead: Annotated[Ptr[half], Nullable],
        states: Annotated[Ptr[U32], Nullable],
        capacity: U32,
    ) -> None:
        product = _Product(k, gemv, weights, _neighbours(k), ahead=(ahead, states, capacity))
        _add_to_residual(product, x, product.staged(source) if gemv.stages_x else product.rows_of(source))

    return residual_gemv


@made_once
def make_merging_gemv(attention: CachedAttention) -> Kernel:
    """`residual_gemv` for one slot. Each block merges attention's parts for itself, which saves a launch."""
    half: Any = attention.half
    gemv = Gemv(half, attention.width, 1)

    @kernel(threads=gemv.threads, registers=_FEW_REGISTERS, dependent=True)
    def merging_gemv(
        k: Builder, x: Ptr[half], parts: Ptr[F32], states: Ptr[U32], chunks: U32, window: U32, weights: Ptr[half]
    ) -> None:
        count = attention.seen_chunks(k, states, 0, window)

        def vectors(strips: list[Strip]) -> list[list[Words]]:
            words = [merged(k, attention, parts, chunks, count, each.first + each.offset) for each in strips[::2]]
            lanes = [[k.lane_id % QUAD * 4 + (first + at) for at in range(4)] for first in (0, STRIP // 2)]
            return [[[k.shuffle(word, lane) for lane in own]] for word in words for own in lanes]

        _add_to_residual(_Product(k, gemv, weights, _neighbours(k)), x, vectors)

    return merging_gemv
