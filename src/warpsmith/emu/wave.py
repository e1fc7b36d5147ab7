"""Some whole blocks of a launch, with their registers and shared memory, stepped together."""

from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from warpsmith.emu import transfer
from warpsmith.emu.context import Context
from warpsmith.emu.copies import Copies
from warpsmith.emu.flow import Flow
from warpsmith.emu.grid import BLOCK_AXES, CLOCKS, coordinates
from warpsmith.emu.memory import CELL_TYPES, POISON, BadAccess, Banks, Piece
from warpsmith.isa.chips import WARP_SIZE, Chip
from warpsmith.isa.control import Scoreboard
from warpsmith.isa.kinds import Array
from warpsmith.isa.op import Space
from warpsmith.isa.operands import UP, UR, File, P, R, Special


class Wave(Flow):
    """The `Machine` that meaning functions see."""

    def __init__(self, context: Context, blocks: range) -> None:
        super().__init__(context, blocks)
        warps = self.warp_count
        self.registers: dict[File, Array] = {
            R: np.full((context.program.register_count, warps, WARP_SIZE), POISON, np.uint32),
            UR: np.full((UR.count, warps, 1), POISON, np.uint32),
            P: np.zeros((P.count, warps, WARP_SIZE), bool),
            UP: np.zeros((UP.count, warps, 1), bool),
        }
        self._shared = Banks("the block's shared memory", len(blocks), self.chip.shared_base, context.shared_bytes)
        self._copies = Copies(warps)
        self._constants: dict[tuple[int, int, int], Sequence[Array]] = {}

    @property
    def chip(self) -> Chip:
        return self.context.program.chip

    def special(self, register: Special) -> Array:
        if register in CLOCKS:
            return self.executed()[:, None].astype(np.uint32)
        if register in BLOCK_AXES:
            blocks = self.blocks.start + self.warps[:, None] // self.warps_per_block
            return np.asarray(coordinates(blocks, self.context.grid)[BLOCK_AXES[register]], np.uint32)
        return self.layout.specials[register].take(self.warps % self.warps_per_block, axis=0)

    def constant(self, bank: int, offset: int, size_bytes: int) -> Sequence[Array]:
        key = bank, offset, size_bytes
        if key not in self._constants:
            cell = self._read_constants(bank, np.array([offset], np.uint32), size_bytes)
            self._constants[key] = transfer.to_words(cell[None])
        return self._constants[key]

    def indexed_constant(self, bank: int, offset: Array, size_bytes: int) -> Sequence[Array]:
        cells = self._read_constants(bank, self._picked(offset, self.mask), size_bytes)
        return transfer.to_words(self._placed(cells, self.mask))

    def _read_constants(self, bank: int, offsets: Array, size_bytes: int) -> Array:
        if bank:
            self.fault(self.active, f"constant bank {bank} is not loaded")
        try:
            return transfer.gather([self.context.constants.locate(offsets, size_bytes)], len(offsets))
        except BadAccess as error:
            self._blame(error, self.mask, f"a {size_bytes}-byte constant load")

    def load(self, space: Space, address: Array, size_bytes: int) -> Sequence[Array]:
        return transfer.to_words(self._load(space, address, size_bytes, self.mask))

    def _load(self, space: Space, address: Array, size_bytes: int, mask: Array | None) -> Array:
        pieces = self._locate(space, address, size_bytes, mask, "load")
        return self._placed(transfer.gather(pieces, sum(len(piece.places) for piece in pieces)), mask)

    def store(self, space: Space, address: Array, size_bytes: int, words: Sequence[Array]) -> None:
        pieces = self._locate(space, address, size_bytes, self.mask, "store")
        transfer.scatter(pieces, transfer.to_cells([self._picked(each, self.mask) for each in words], size_bytes))

    def atomic(self, space: Space, address: Array, words: Array, combine: Callable[[Array, Array], Array]) -> Array:
        pieces = self._locate(space, address, 4, self.mask, "atomic")
        return self._placed(transfer.update(pieces, self._picked(words, self.mask), combine), self.mask)

    def copy_async(self, to_shared: Array, from_global: Array, size_bytes: int, valid: Array) -> None:
        (destination,) = self._locate(Space.SHARED, to_shared, size_bytes, self.mask, "store")
        reading = self.active & valid
        if reading.any():
            cells = self._load(Space.GLOBAL, from_global, size_bytes, None if reading.all() else reading)
        else:
            cells = np.zeros(self.shape, CELL_TYPES[size_bytes])
        self._copies.start(destination, self._picked(cells, self.mask), self._picked(self.warps[:, None], self.mask))

    def commit_async(self) -> None:
        instruction = self.context.program.instructions[self.pc]
        assert instruction is not None
        self._copies.commit(self.active_masks() != 0, instruction.ctl.write)

    def await_async(self, scoreboard: Scoreboard, pending: int) -> None:
        self._copies.land(self.active_masks() != 0, scoreboard, pending)

    def _picked(self, values: Array, mask: Array | None) -> Array:
        """The values of the lanes of `mask`, in a row."""
        return self.spread(values).ravel() if mask is None else self.spread(values)[mask]

    def _placed(self, values: Array, mask: Array | None) -> Array:
        """Undoes `_picked`, with zeros in the other lanes."""
        if mask is None:
            return values.reshape(self.shape)
        full = np.zeros(self.shape, values.dtype)
        full[mask] = values
        return full

    def _locate(self, space: Space, address: Array, size_bytes: int, mask: Array | None, verb: str) -> list[Piece]:
        addresses = self._picked(address, mask)
        try:
            if space is Space.GLOBAL:
                return self.context.memory.locate(addresses, size_bytes, writes=verb != "load")
            blocks = self._picked(self.warps[:, None] // self.warps_per_block, mask) if len(self.blocks) > 1 else 0
            return [self._shared.locate(addresses, size_bytes, blocks)]
        except BadAccess as error:
            self._blame(error, mask, f"a {size_bytes}-byte {space.name.lower()} {verb}")

    def _blame(self, error: BadAccess, mask: Array | None, access: str) -> NoReturn:
        lanes = np.arange(self.shape[0] * WARP_SIZE).reshape(self.shape)
        self.fault(lanes == self._picked(lanes, mask)[error.position], f"{access} {error}")
