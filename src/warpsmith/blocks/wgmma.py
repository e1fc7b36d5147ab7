"""GEMMs of tiles by Hopper's warpgroups, which run while their warps do other work."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from warpsmith.blocks.fragment import BAND_ROWS, Fragment, Layout
from warpsmith.blocks.mma import K_BYTES, MmaOperand, Scales, as_operand, element_of, one_step, promote
from warpsmith.blocks.tile import PATTERN_ROWS, SharedTile
from warpsmith.builder import F32, I32, U32, Builder, Value
from warpsmith.builder.statements.matrices import PAIRS, sums_type
from warpsmith.builder.statements.wgmma import MatrixDescriptor, Wgmma
from warpsmith.isa.chips import WARPGROUP_SIZE, WARPS_IN_GROUP

ROWS = WARPS_IN_GROUP * BAND_ROWS
"""Of one instruction."""
MOST_COLUMNS = 256
"""Of an accumulator."""
_FEWEST_HALVED_COLUMNS = 160  # each half reads A again, so narrower ones would wait for shared memory
_MOST_DOUBLED_SUMS = 104  # of a thread; a total and as many terms again then fill a consumer's registers
_SWIZZLE_CODES = {128: 1, 64: 2, 32: 3}
_UNIT_BYTES, _ADDRESS_UNITS = 16, 1 << 14  # of a descriptor's fields


class Accumulator:
    """An M x N tile of sums that starts at zero, held by one warpgroup. M is a multiple of 64, and N is at most 256.

    The sums are `F32`, or `I32` for operands of `I8`. Only operands of 16 bits may be other than K-major.
    """

    def __init__(self, k: Builder, element: type[F32] | type[I32], shape: tuple[int, int]) -> None:
        self.k, self.shape = k, shape
        self.layout = Layout.of_warpgroup(k, shape)
        if element not in (F32, I32) or shape[1] > MOST_COLUMNS:
            raise k.error(
                f"a warpgroup sums F32 or I32 in at most {MOST_COLUMNS} columns, got {element.__name__} in {shape[1]}"
            )
        self._element: type[Value] = element
        self._sums = self.layout.full(k.const(self._element, 0)).variable()

    def mma(self, a: MmaOperand, b: SharedTile[Any], accumulate: bool = True) -> None:
        """Starts adding a @ b, or putting it in the sums' place, as one group."""
        a_shape = a.shape if isinstance(a, SharedTile) else (a.layout.bands * ROWS, a.layout.width)
        (m, n), k_size, k_step = self.shape, a_shape[1], K_BYTES // b.element.dtype.itemsize
        if (a_shape, b.shape) != ((m, k_size), (k_size, n)) or k_size % k_step:
            raise self.k.error(f"{a_shape} @ {b.shape} is no {self.shape} product with whole steps of 32 bytes along K")
        if not isinstance(accumulate, bool):
            raise self.k.error("`accumulate` is decided at build time", "do the first step before the loop.")
        if isinstance(a, Fragment):
            a = a.to(b.element) if b.element in PAIRS else as_operand(a, b.element)
        element = element_of(a)
        if sums_type(element, b.element) is not self._element:
            types = f"{element.__name__} and {b.element.__name__} for {self._element.__name__}"
            raise self.k.error(f"the operands must have one type, which suits the sums; got {types}")
        if element not in PAIRS and ((isinstance(a, SharedTile) and a.transposed) or not b.transposed):
            raise self.k.error(f"operands of {element.__name__} must be K-major", "store both with K along their rows.")
        left, right = _Matrix(self.k, a) if isinstance(a, SharedTile) else a, _Matrix(self.k, b.T)
        products = [
            Wgmma(
                self._sums.band(band),
                left.at(band * ROWS, at) if isinstance(left, _Matrix) else one_step(left, at // k_step).band(band),
                right.at(0, at),
                accumulate or at > 0,
            )
            for at in range(0, k_size, k_step)
            for band in range(self.layout.bands)
        ]
        self.k.start_wgmma(element, products, b.element)

    def wait(self, pending: int = 0) -> None:
        """Waits for all but the warpgroup's newest `pending` groups, whichever accumulators they are of."""
        self.k.wait_wgmma(pending)

    def finish(self, pending: int = 0) -> Fragment[Any]:
        """Waits, and gives the sums. The `pending` newest groups, which go on, must be of other accumulators."""
        self.wait(pending)
        return self._sums.map(Value.get)

    def set(self, sums: Fragment[Any]) -> None:
        """Replaces the sums, which is allowed only while none of its products is running."""
        self._sums.set(sums)


def promoted_parts(columns: int) -> tuple[int, int]:
    """In how many parts a `PromotedAccumulator` multiplies so many columns, and how many of them can run at once."""
    parts = 2 if columns >= _FEWEST_HALVED_COLUMNS and columns % 16 == 0 else 1
    return parts, parts if ROWS * columns // WARPGROUP_SIZE <= _MOST_DOUBLED_SUMS else 1


class PromotedAccumulator:
    """An `Accumulator` whose every `mma` is added to a float32 total, which takes as many registers again.

    It is for 8-bit floats, of whose sums the tensor cores keep only about 14 bits, and for scales by blocks of K.
    A wide tile is multiplied in halves, so that each is added while the other runs. That happens in the next `mma` or
    in `finish`, and it is then that `scales` is asked for those of the last `mma`.
    Beyond 208 columns the halves share their registers, so one is added before the other starts.
    Only rows can then have scales, and each `mma` asks for its own.
    Each part is started inside `turn()`, by which two warpgroups can keep out of step.
    """

    def __init__(
        self,
        k: Builder,
        element: type[F32] | type[I32],
        shape: tuple[int, int],
        scales: Callable[[], Scales] | None = None,
        turn: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self.k, self.shape, self._element, self._scales, self._turn = k, shape, element, scales, turn
        self.layout = Layout.of_warpgroup(k, shape)
        self._parts, running = promoted_parts(shape[1])
        self._held = [k.var(F32, 0.0) for _ in self.layout.row_offsets] if scales and running < self._parts else []
        """The rows' scales for a last half that is still running."""
        self._width = shape[1] // self._parts
        self._terms = [Accumulator(k, element, (shape[0], self._width)) for _ in range(running)]
        self._total = self._zeros().variable()

    def mma(self, a: MmaOperand, b: SharedTile[Any], accumulate: bool = True) -> None:
        """Starts adding a @ b, or putting it in the sums' place. The `mma` before has then finished."""
        if b.shape[1] != self.shape[1]:
            raise self.k.error(f"a {b.shape} tile is no operand B of a {self.shape} product")
        scales, running = self._last_scales() if accumulate else None, len(self._terms)
        for part in range(self._parts):
            if self._scales and part == running:
                self.k.keep_order()  # the first half need not wait for them
                scales = self._hold(self._scales())
            if accumulate or part >= running:
                earlier = (part - running) % self._parts  # whose registers this one takes
                self._total_of(earlier).set(self._promoted(earlier, scales, running - 1))
            with self._turn():
                self._terms[part % running].mma(a, b.columns(part * self._width, self._width), accumulate=False)
            if not accumulate and part == running - 1:
                self._total.set(self._zeros())

    def wait(self, pending: int = 0) -> None:
        """Waits for all but the newest `pending` calls of `mma`."""
        if not pending:
            self.k.wait_wgmma()

    def finish(self) -> Fragment[F32]:
        """Waits, and gives the sums."""
        scales, added = self._last_scales(), self._parts - len(self._terms)
        parts = [self._total_of(part).map(Value.get) for part in range(added)]
        parts += [self._promoted(part, scales, self._parts - 1 - part) for part in range(added, self._parts)]
        return Fragment(
            self.layout, [x for band in range(self.layout.bands) for part in parts for x in part.band(band)]
        )

    def set(self, sums: Fragment[F32]) -> None:
        """Replaces the sums, which is allowed only while none of its products is running."""
        self._total.set(sums)
        for terms in self._terms:
            terms.set(terms.layout.full(self.k.const(self._element, 0)))

    def _hold(self, scales: Scales) -> Scales:
        if scales.columns is not None:
            raise self.k.error(f"{self.shape[1]} columns leave no registers for their scales", "use at most 208.")
        for variable, row in zip(self._held, scales.rows.by_rows(), strict=True):
            variable.set(row[0])
        return scales

    def _last_scales(self) -> Scales | None:
        if self._held:
            return Scales(self.layout.by_row(self._held))
        return self._scales() if self._scales else None

    def _total_of(self, part: int) -> Fragment[F32]:
        return self._total.columns(part * self._width, self._width)

    def _promoted(self, part: int, scales: Scales | None, pending: int) -> Fragment[F32]:
        own = scales and scales.of_columns(part * self._width, self._width)
        return promote(self._total_of(part), self._terms[part % len(self._terms)].finish(pending), own)

    def _zeros(self) -> Fragment[F32]:
        return self.layout.full(self.k.const(F32, 0.0))


class _Matrix:
    """The descriptors of an operand in shared memory, seen with K along the second axis."""

    def __init__(self, k: Builder, tile: SharedTile[Any]) -> None:
        self.tile = tile
        first = tile.first_column
        if not isinstance(first, int) and not tile.transposed:
            raise k.error("an operand's K must start at a column that is known at build time")
        start = U32(k.trace, *(tile.start if tile.transposed else tile.pointer).words()) // _UNIT_BYTES
        # Across panels along K, each step has its own descriptor; in the other axis, the hardware strides.
        self._base = (start % _ADDRESS_UNITS if k.cluster > 1 else start) + (tile.panel_bytes // _UNIT_BYTES << 16)
        self._first = first if isinstance(first, int) else 0
        self._high = _SWIZZLE_CODES[tile.swizzle] << 30 | PATTERN_ROWS * tile.swizzle // _UNIT_BYTES
        if tile.transposed and self._first and self._first + tile.shape[0] > tile.panel_columns:
            raise k.error("a transposed operand must start at the edge of a panel, or stay inside one")

    def at(self, row: int, along_k: int) -> MatrixDescriptor:
        tile = self.tile
        stored_row, stored_column = (along_k, row) if tile.transposed else (row, self._first + along_k)
        panel, within = divmod(stored_column, tile.panel_columns)
        offset_bytes = panel * tile.panel_bytes + stored_row * tile.swizzle + within * tile.element.dtype.itemsize
        return MatrixDescriptor(self._base, offset_bytes // _UNIT_BYTES, self._high, tile.transposed)
