"""An epilogue's tiles by TMA. Each warp moves its own rows, through slots of its own.

A piece is 16 rows by 64 columns of every array. Its results take the place of its inputs in the slot,
unless the loader relays those through the ring.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from warpsmith.blocks import tma
from warpsmith.blocks.epilogue import EpilogueArguments, Evaluation
from warpsmith.blocks.fragment import BAND_ROWS, QUAD, Fragment, Layout
from warpsmith.blocks.ring import Cursor
from warpsmith.blocks.tile import SharedTile
from warpsmith.blocks.tile_copy import byte_squares, load_byte_columns
from warpsmith.builder import U8, U32, Builder, Ptr, TensorMap
from warpsmith.isa.chips import WARP_SIZE, WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.gemm.hopper.parts import CONSUMER_BARRIER, Relay, Tiles, packed_tiles
from warpsmith.kernels.gemm.hopper.tiling import HopperTiling, piece_bytes
from warpsmith.kernels.gemm.spec import GemmSpec
from warpsmith.pointwise import Element
from warpsmith.pointwise.spread import CHUNK
from warpsmith.rounding import ceil_div

_MIRROR_BARRIER = CONSUMER_BARRIER + 2  # the first of one for each consumer
_NAP_NANOSECONDS = 1024
_NAP_BYTES = 1700 * 1024  # two thirds of what memory moves meanwhile
_NAP_SUMS = 4 * 128 * 128  # to which an SM's tensor cores add one step meanwhile


class EpilogueMaps(NamedTuple):
    """The tensor maps of an epilogue's (M, N) arrays."""

    inputs: list[TensorMap[Any]]
    outputs: list[TensorMap[Any]]
    narrow_outputs: list[TensorMap[Any]]
    """The same again, if a tile ends in part of a piece: a map copies boxes of one shape."""


class Slots:
    """`count` slots for each consuming warp, through which the pieces of a tile go in turn.

    A block with a single tile may have them in the ring, at `idle`.
    """

    def __init__(
        self,
        k: Builder,
        spec: GemmSpec,
        tiling: HopperTiling,
        maps: EpilogueMaps,
        small: EpilogueArguments,
        idle: Ptr[Any],
    ) -> None:
        epilogue = spec.epilogue
        self.k, self.epilogue, self.maps, self.small = k, epilogue, maps, small
        self.count, self.pieces, self.fetched = tiling.slots(spec), tiling.pieces(epilogue), tiling.fetched(epilogue)
        self._warps, self._slot_bytes = tiling.consumers * WARPS_IN_GROUP, tiling.slot_bytes(epilogue)
        self._overlays = tiling.overlays(epilogue)
        size = 0 if self._overlays else self._warps * self.count * self._slot_bytes
        self._memory = k.shared(U8, size, align=1024).pointer if size else idle.overlay().cast(U8)
        self._rounds = 1 + self.pieces - self.count  # the first fills every slot, and each of the others one
        self._barriers = k.mbarriers(self._warps * self._rounds, arrivals=1) if self.fetched else None
        self._tiling = tiling

    def stagger(self, tiles: Tiles) -> None:
        """Holds a block back until memory would have served the epilogues of those before it.

        Cooperative consumers multiply nothing during an epilogue, and in step all blocks would wait for memory at once.
        Only those with a tile fewer than the rest wait, and for less than that would take, so none ends later.
        """
        k, tiling, epilogue = self.k, self._tiling, self.epilogue
        if tiling.is_persistent and not tiling.is_ping_pong:
            moved = tiling.blocks * self._warps * self.pieces * piece_bytes([*epilogue.tiles_in, *epilogue.tiles_out])
            spare = tiles.steps * (tiling.block_rows * tiling.columns) // _NAP_SUMS
            naps = k.minimum(tiles.first * moved // _NAP_BYTES, spare)
            with k.if_(tiles.first > (tiles.count - 1) % tiles.stride), k.loop(0, naps):
                k.asm.NANOSLEEP(_NAP_NANOSECONDS)

    def await_room(self) -> None:
        """Slots in the ring are free once every consumer has finished its main loop."""
        if self._overlays:
            self.k.barrier(CONSUMER_BARRIER, self._warps * WARP_SIZE)

    def tiles(self, warp: U32, piece: int, elements: Sequence[Element], width: int = CHUNK) -> list[SharedTile[Any]]:
        """One for each array, in a piece's slot."""
        slot = self._memory + warp * (self.count * self._slot_bytes) + piece % self.count * self._slot_bytes
        return packed_tiles(self.k, slot, elements, BAND_ROWS, width)

    def barrier(self, warp: U32, piece: int) -> Ptr[Any]:
        """That on which a piece's inputs land."""
        assert self._barriers is not None
        return self._barriers + warp * self._rounds + max(0, piece + 1 - self.count)


class Delivery:
    """One warp's part of one tile. Making it starts the loads, so do that some time before the main loop ends.

    `layout` is that of the sums, which start at row `top` of the tile. The warp has `delivered` so many tiles before.
    """

    def __init__(
        self,
        slots: Slots,
        tiles: Tiles,
        tile: U32,
        top: U32,
        layout: Layout,
        delivered: U32,
        relay: Relay | None,
        at: Cursor,
    ) -> None:
        k, self._place = slots.k, tiles.place(tile)
        rows, self._span = tiles.spans(self._place)
        self._k, self._slots, self._relay, self._at = k, slots, relay, at
        self._tops = [rows.line(top + layout.band(band).first_row) for band in range(layout.bands)]
        if relay:  # a band that is beyond the edge may read any rows, so long as they are in the stage
            self._relayed_top = k.minimum(self._tops[0] - rows.own_start, rows.length - BAND_ROWS)
        self._parity, self._warp = delivered.get(), k.warp_id - WARPS_IN_GROUP
        self._width, self._chunks = self._span.length, ceil_div(self._span.length, CHUNK)
        self._bands = [Layout(k, 1, self._width, each) for each in self._tops]
        if slots.fetched:
            k.wait_stores()
            self._fetch(range(slots.count))
        self._evaluations = [
            Evaluation(slots.epilogue, slots.small, self._place.batch, each, leaves_mirrors=True)
            for each in self._bands
        ]
        self._quad_tops = [
            rows.line(top + band * layout.band_step + byte_squares(k)[1] * BAND_ROWS) for band in range(layout.bands)
        ]

    def prepare(self) -> None:
        """The work that needs no sums."""
        for band, evaluation in enumerate(self._evaluations):
            evaluation.prepare(tables=band == 0)

    def deliver(self, sums: Fragment[Any]) -> None:
        """Runs the epilogue and stores its results. `sums` has its sides one after another."""
        slots = self._slots
        lag = int(slots.count > 2)  # a slot is refilled this many pieces late, when its store has had time to end
        together = slots.epilogue.span // CHUNK
        slots.await_room()
        for first in range(0, slots.pieces, together):
            pieces = range(first, first + together)
            results, (band, chunk) = self._evaluated(pieces, sums), divmod(pieces.stop, self._chunks)
            if chunk == 0 and band < len(self._bands):  # the band before has left room for this one's tables
                self._evaluations[band].prepare(tables=True)
            for at, piece in enumerate(pieces):
                self._store(piece, [each.columns(at * CHUNK, self._columns(piece)) for each in results])
                refills = bool(slots.fetched) and lag <= piece < slots.pieces - slots.count + lag
                if self._evaluations[0].mirrors:
                    self._mirror(piece)
                    if piece + 1 == slots.pieces or slots.count == 1 or (refills and not lag):
                        self._meet()  # or else the next piece's barrier comes before this slot is written again
                if refills:
                    self._k.wait_stores(lag)
                    self._fetch([piece - lag + slots.count])

    def _meet(self) -> None:
        self._k.barrier(_MIRROR_BARRIER + self._warp // WARPS_IN_GROUP, WARPGROUP_SIZE)

    def _mirror(self, piece: int) -> None:
        """Transposes a piece of all four warps, each taking 16 columns. One warp's 16 rows fill only half a sector."""
        k, slots, band = self._k, self._slots, piece // self._chunks
        own = self._warp % WARPS_IN_GROUP
        tiles = slots.tiles(self._warp - own + byte_squares(k)[0], piece, slots.epilogue.tiles_out)
        left = own * BAND_ROWS
        self._meet()
        for target, at in self._evaluations[band].mirrors:
            for side in range(target.small.spread.sides):
                column = self._corner(piece)[1] + left + k.lane_id // QUAD * 2
                target.store_columns(load_byte_columns(k, tiles[at + side], left), self._quad_tops[band], column, side)

    def _corner(self, piece: int) -> tuple[U32, U32]:
        return self._tops[piece // self._chunks], self._span.line(piece % self._chunks * CHUNK)

    def _columns(self, piece: int) -> int:
        return min(CHUNK, self._width - piece % self._chunks * CHUNK)

    def _fetch(self, pieces: Sequence[int]) -> None:
        k, slots = self._k, self._slots
        barrier = slots.barrier(self._warp, pieces[0])
        k.arrive(barrier, expect_bytes=len(pieces) * piece_bytes(slots.fetched))
        for piece in pieces:
            for tile, source in zip(slots.tiles(self._warp, piece, slots.fetched), slots.maps.inputs, strict=True):
                tma.load(k, tile, source, (self._place.batch, *self._corner(piece)), barrier)

    def _inputs(self, piece: int) -> list[Fragment[Any]]:
        k, slots = self._k, self._slots
        if self._relay:
            return self._relay.receive(self._at, self._relayed_top)
        if slots.fetched and (piece == 0 or piece >= slots.count):
            k.wait(slots.barrier(self._warp, piece), self._parity)
        return [Layout(k, 1, CHUNK).load(tile) for tile in slots.tiles(self._warp, piece, slots.fetched)]

    def _evaluated(self, pieces: range, sums: Fragment[Any]) -> list[Fragment[Any]]:
        (band, chunk), columns = divmod(pieces[0], self._chunks), sum(map(self._columns, pieces))
        inputs = [
            Fragment(Layout(self._k, 1, columns), [value for part in parts for value in part.values])
            for parts in zip(*map(self._inputs, pieces), strict=True)
        ]
        whole, layout = Fragment(sums.layout.band(band), sums.band(band)), replace(self._bands[band], width=columns)
        starts = [side * self._width + chunk * CHUNK for side in range(self._slots.epilogue.sides)]
        sides = [Fragment(layout, whole.columns(start, columns).values) for start in starts]
        return self._evaluations[band].apply(self._corner(pieces[0])[1], sides, inputs)

    def _store(self, piece: int, results: Sequence[Fragment[Any]]) -> None:
        k, slots, maps, columns = self._k, self._slots, self._slots.maps, self._columns(piece)
        tiles = slots.tiles(self._warp, piece, slots.epilogue.tiles_out, columns)
        if slots.fetched:
            k.sync_warp()  # a lane may overwrite what another has just read
        elif tiles and (piece == 0 or piece >= slots.count):
            k.wait_stores(slots.count - 1 if piece else 0)
        for result, tile in zip(results, tiles, strict=True):
            Fragment(Layout(k, 1, columns), result.values).store(tile)
        if tiles or slots.fetched:
            k.fence_async()
            k.sync_warp()
            for tile, target in zip(tiles, maps.outputs if columns == CHUNK else maps.narrow_outputs, strict=True):
                tma.store(k, target, (self._place.part, *self._corner(piece)), tile)
            k.commit_stores()
