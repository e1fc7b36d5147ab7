"""The modes of the Hopper GEMM, each a part that its loader and consumers are given."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from warpsmith.blocks import tma
from warpsmith.blocks.epilogue import Epilogue
from warpsmith.blocks.fragment import BAND_ROWS, Fragment, Layout
from warpsmith.blocks.ring import Cursor, Ring
from warpsmith.blocks.tile import Index, SharedTile, SharedTiles, shared_tiles
from warpsmith.builder import U8, U32, Bool, Builder, Ptr, TensorMap
from warpsmith.isa.chips import WARPGROUP_SIZE
from warpsmith.kernels.gemm.hopper.tiling import HopperTiling, piece_bytes, shift_units
from warpsmith.kernels.gemm.order import TileOrder, TilePlace
from warpsmith.kernels.gemm.spec import STEP_BYTES, GemmSpec
from warpsmith.pointwise import Element
from warpsmith.pointwise.spread import CHUNK

CONSUMER_BARRIER = 1
"""The first of two named barriers."""
_ALTERNATING_BARRIER = 14  # and the next, which is the last
_NEVER = 2**32 - 1
_TILES_AHEAD = 2


def operand_stages(k: Builder, element: Element, count: int, height: int, is_k_major: bool) -> SharedTiles[Any]:
    """Stages of `height` rows of A or columns of B, seen with K along their columns."""
    k_step = STEP_BYTES // element.dtype.itemsize
    shape = (height, k_step) if is_k_major else (k_step, height)
    stages = shared_tiles(k, element, shape, count)
    return stages if is_k_major else replace(stages, first=stages.first.T)


def corner_of(stage: SharedTile[Any], batch: U32, line: U32, step: U32) -> tuple[U32, U32, U32]:
    """Where in its operand the copy starts that fills a stage."""
    along_k = step * stage.shape[1]
    return (batch, along_k, line) if stage.transposed else (batch, line, along_k)


def packed_tiles(
    k: Builder, memory: Ptr[Any], elements: Sequence[Element], rows: int, columns: int = CHUNK
) -> list[SharedTile[Any]]:
    """One of each type, in room for whole chunks."""
    starts = [memory.cast(U8) + piece_bytes(elements[:at]) * rows // BAND_ROWS for at in range(len(elements))]
    return [
        shared_tiles(k, element, (rows, columns), over=start.cast(element))[0]
        for element, start in zip(elements, starts, strict=True)
    ]


class Cluster(NamedTuple):
    """Multicast: blocks side by side share their rows of A, and those above one another their columns of B."""

    of_a: tma.Sharers
    of_b: tma.Sharers

    @classmethod
    def of(cls, tiling: HopperTiling) -> "Cluster":
        """Ranks count down first."""
        down, across = tiling.cluster
        return cls(tma.Sharers(across, apart=down), tma.Sharers(down))


class Span(NamedTuple):
    """A tile's rows, or its columns.

    TMA takes about three times as long to fill a line with zeros as to fetch it. So a tile that overhangs an edge is
    shifted back over its neighbour, and the results that it repeats are sent beyond the edge, where nothing is stored.
    """

    start: U32
    length: int
    shift: U32 | None

    @property
    def own_start(self) -> U32:
        """Where it would start with no shift."""
        return self.start if self.shift is None else self.start + self.shift

    def line(self, offset: Index) -> U32:
        """Where the results go that are so far into the tile."""
        place = self.start + offset
        if self.shift is None:
            return place
        return place + ((offset - self.shift) >> 31) * self.length  # with no predicate, it stays uniform


class Tiles:
    """The tile scheduler: a block takes every `stride`th tile from `first`, each of `steps` steps along K.

    `edges` are the product's rows and one side's columns, if tiles are shifted back from them.
    """

    def __init__(
        self,
        k: Builder,
        epilogue: Epilogue,
        tiling: HopperTiling,
        order: TileOrder,
        steps: U32,
        edges: Sequence[U32 | None],
    ) -> None:
        self._k, self._epilogue, self._tiling, self._edges = k, epilogue, tiling, edges
        self.order, self.count, self.steps = order, order.tiles, steps
        self.first, self.stride = k.block_id.x // tiling.blocks, k.grid.x // tiling.blocks

    def place(self, tile: U32) -> TilePlace:
        """Of a cluster's tile. With stationary B, blocks walk the transposed order."""
        place = self.order.place(self._k, tile)
        return place._replace(down=place.across, across=place.down) if self._tiling.is_b_stationary else place

    def spans(self, place: TilePlace) -> list[Span]:
        """This block's rows and columns, in uniform registers, from which copies take their coordinates."""
        k, (down, across) = self._k, self._tiling.cluster
        counts = place.down * down + k.cluster_rank % down, place.across * across + k.cluster_rank // down
        lengths = self._tiling.block_rows, self._tiling.columns // self._epilogue.sides
        spans = []
        for count, length, edge, unit in zip(counts, lengths, self._edges, shift_units(self._epilogue), strict=True):
            start = count * length
            if edge is None:
                spans.append(Span(k.uniform(start), length, None))
            else:
                shift = k.minimum(k.maximum(start + length, edge) - edge, start) // unit * unit
                spans.append(Span(k.uniform(start - shift), length, k.uniform(shift)))
        return spans


class Cooperative:
    """Consumers share each tile: one takes `rows` of it from `top`. The tensor cores idle during the epilogue."""

    def __init__(self, k: Builder, tiles: Tiles, rows: int, number: U32, at: Cursor) -> None:
        self._at, self.top, self.first, self.stride = at, number * rows, tiles.first, tiles.stride

    def turn(self, tile: U32) -> contextlib.AbstractContextManager[None]:
        """Around a tile's main loop."""
        return contextlib.nullcontext()

    def end_tile(self) -> None:
        """Moves the cursor to the first stage of this consumer's next tile."""
        self._at.advance()


class PingPong:
    """Two consumers take whole tiles in turns, so that one's epilogue runs under the other's main loop."""

    def __init__(self, k: Builder, tiles: Tiles, rows: int, number: U32, at: Cursor) -> None:
        self._k, self._tiles, self._number, self._at = k, tiles, number, at
        self.top, self.first = k.const(U32, 0), tiles.first + number * tiles.stride
        at.advance(number * tiles.steps)

    @property
    def stride(self) -> U32:
        """From one of this consumer's tiles to the next."""
        return self._tiles.stride * 2

    @contextlib.contextmanager
    def turn(self, tile: U32) -> Iterator[None]:
        """Waits for the other's main loop before, and lets its next one start afterwards."""
        k, tiles = self._k, self._tiles
        with k.if_(tile != tiles.first):
            k.barrier(CONSUMER_BARRIER + self._number, 2 * WARPGROUP_SIZE)
        yield
        with k.if_(tile + tiles.stride < tiles.count):
            k.signal(CONSUMER_BARRIER + 1 - self._number, 2 * WARPGROUP_SIZE)

    def end_tile(self) -> None:
        """Moves the cursor past the other's stages."""
        self._at.advance(1 + self._tiles.steps)


class Together:
    """Consumers start their products whenever they are ready."""

    def __init__(self, k: Builder, number: U32) -> None:
        self._k, self._number = k, number

    def turn(self) -> contextlib.AbstractContextManager[None]:
        """Around the start of each group of products."""
        return contextlib.nullcontext()

    def end(self) -> None:
        """After the last tile."""


class Alternating(Together):
    """Two consumers start groups of products by turns, so that one promotes its sums while the other multiplies.

    Left alone they fall into step, and the tensor cores idle while both add.
    """

    def __init__(self, k: Builder, number: U32) -> None:
        super().__init__(k, number)
        with k.if_(number == 1):
            self._hand_over()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Waits until the other has started its group."""
        self._await_turn()
        yield
        self._hand_over()

    def end(self) -> None:
        """The first takes the turn that is left over."""
        with self._k.if_(self._number == 0):
            self._await_turn()

    def _await_turn(self) -> None:
        self._k.barrier(_ALTERNATING_BARRIER + self._number, 2 * WARPGROUP_SIZE)

    def _hand_over(self) -> None:
        self._k.signal(_ALTERNATING_BARRIER + 1 - self._number, 2 * WARPGROUP_SIZE)


class StreamedB:
    """B goes through the ring beside A. All but `tile` are the loader's calls."""

    def __init__(self, k: Builder, spec: GemmSpec, tiling: HopperTiling) -> None:
        self._k = k
        self.stages = operand_stages(k, spec.b_element, tiling.b_stages, tiling.loaded_columns(spec), spec.b_transposed)

    def tile(self, at: Cursor, step: Index) -> SharedTile[Any]:
        """Where this step's part of B lies."""
        return self.stages[at.stage]

    def begin(self) -> None:
        """Before the first tile."""

    def begin_tile(self, tiles: Tiles, tile: U32, columns: Span) -> Bool | bool:
        """Whether B must be loaded for this tile."""
        return True

    def prefetch(self, stage: SharedTile[Any], a: TensorMap[Any], step: U32, sharers: tma.Sharers) -> None:
        """After a step's copies have started."""

    def end_tile(self, columns: Span) -> None:
        """After the last step's copies have started."""


class StationaryB(StreamedB):
    """All of K for a block's columns stays in shared memory, from one tile to the next, and only A streams past.

    New columns land with a tile's stages. The ring has no more stages than K has steps, so their last reader is done.
    That leaves a ring too short for memory's latency, so a later tile's rows of A are brought to the L2 cache.
    """

    def tile(self, at: Cursor, step: Index) -> SharedTile[Any]:
        """Each step has its own."""
        return self.stages[step]

    def begin(self) -> None:
        """No columns are there yet."""
        self._present = self._k.var(U32, _NEVER)

    def begin_tile(self, tiles: Tiles, tile: U32, columns: Span) -> Bool | bool:
        """B is needed if its columns change."""
        k, is_new, later = self._k, columns.start != self._present, tile + _TILES_AHEAD * tiles.stride
        place, first_turn = tiles.place(later), tiles.order.height.split(tile)[1]
        self._batch, self._top, self._readers = place.batch, tiles.spans(place)[0].start, tiles.order.height.value
        self._turn = k.var(k.select(later < tiles.count, first_turn, _NEVER))
        return is_new

    def prefetch(self, stage: SharedTile[Any], a: TensorMap[Any], step: U32, sharers: tma.Sharers) -> None:
        """The blocks that will read the later tile's rows take its steps in turn."""
        with self._k.if_(step == self._turn):
            tma.prefetch(self._k, stage, a, corner_of(stage, self._batch, self._top, step), multicast=sharers)
            self._turn.set(step + self._readers)

    def end_tile(self, columns: Span) -> None:
        """These columns are now there."""
        self._present.set(columns.start)


class Relay(NamedTuple):
    """The epilogue's inputs follow the operands through the ring: a stage for each chunk of columns, in B's place."""

    k: Builder
    ring: Ring
    stages: SharedTiles[Any]
    inputs: list[TensorMap[Any]]
    rows: int

    def send(self, at: Cursor, batch: U32, rows: Span, columns: Span) -> None:
        """For the loader, after a tile's last step."""
        with self.k.loop(0, columns.length, CHUNK) as offset:
            tiles = self._tiles(at)
            full = self.ring.acquire(at, sum([each.nbytes for each in tiles]))
            for each, source in zip(tiles, self.inputs, strict=True):
                tma.load(self.k, each, source, (batch, rows.own_start, columns.line(offset)), full)
            at.advance()

    def receive(self, at: Cursor, top: U32) -> list[Fragment[Any]]:
        """For a consuming warp: the next chunk of each input, in the band that is so far down the stage."""
        at.advance()
        self.ring.wait_full(at)
        bands = [each.rows(top, BAND_ROWS) for each in self._tiles(at)]
        fragments = [Layout(self.k, 1, CHUNK).load(each) for each in bands]
        self.k.sync_warp()
        self.ring.release(at.stage)
        return fragments

    def _tiles(self, at: Cursor) -> list[SharedTile[Any]]:
        return packed_tiles(self.k, self.stages[at.stage].pointer, [each.element for each in self.inputs], self.rows)
