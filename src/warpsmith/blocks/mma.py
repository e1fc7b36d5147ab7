"""GEMMs of tiles by ldmatrix and mma.sync, on every chip. `wgmma.Accumulator` has the same methods."""

import math
import operator
from dataclasses import replace
from typing import Any, NamedTuple

from warpsmith.blocks.fragment import BAND_ROWS, QUAD, Fragment, Layout
from warpsmith.blocks.tile import SharedTile
from warpsmith.builder import F16, F32, I32, TF32, U32, Bool, Builder, Value
from warpsmith.builder.statements.matrices import FLOAT8, OPERAND_WORDS, PAIRS
from warpsmith.builder.types.narrow import HalfPair, Quad, TF32x1, picked_bytes
from warpsmith.isa.chips import WARP_SIZE

MmaOperand = SharedTile[Any] | Fragment[Any]
"""A or B, in shared memory or in registers."""
K_BYTES = 32
"""Of K in one instruction, whatever the type."""


class Scales(NamedTuple):
    """What a block of K is multiplied by, from a layout's `by_row` and `by_column`."""

    rows: Fragment[F32]
    columns: Fragment[F32] | None = None

    def of_columns(self, start: int, count: int) -> "Scales":
        """Those of some of the warp's columns."""
        return Scales(self.rows.columns(start, count), self.columns and self.columns.columns(start, count))


def promote(total: Fragment[F32], terms: Fragment[Any], scales: Scales | None = None) -> Fragment[F32]:
    """`total` plus the tensor cores' sums over a block of K, in float32."""
    if scales is None:
        return total.map(operator.add, terms.to(F32))
    factors = scales.rows if scales.columns is None else scales.rows.map(operator.mul, scales.columns)
    # Row by row, so that a factor comes by operand reuse: any three registers have two in one bank.
    places, sums = total.layout.places, list(total.values)
    for at in sorted(range(len(places)), key=places.__getitem__):
        sums[at] = terms.values[at].to(F32).fma(factors.values[at], sums[at])
    return Fragment(total.layout, sums)


class Accumulator:
    """An M x N tile of sums that starts at zero, shared by `warps` down and across: by default the block's, down.

    The sums are `F32`, or `I32` for operands of `I8`. Only operands of 16 bits may be other than K-major.
    Tensor cores keep only about 14 bits of a sum of 8-bit floats, so unless it is `fast`, each is added in float32.
    """

    def __init__(
        self,
        k: Builder,
        element: type[F32] | type[I32],
        shape: tuple[int, int],
        warps: tuple[int, int] | None = None,
        *,
        fast: bool = False,
    ) -> None:
        self.k, self.shape, self._is_fast = k, shape, fast
        self.layout = Layout.of_warps(k, shape, warps or (math.prod(k.threads) // WARP_SIZE, 1))
        if element not in (F32, I32) or self.layout.width % BAND_ROWS:
            raise k.error(f"each warp sums F32 or I32 in a multiple of 16 columns, got {self.layout.width}")
        self._element: type[Value] = element
        self._sums = self._zeros().variable()

    def load_a(self, a: SharedTile[Any]) -> Fragment[Any]:
        """This warp's part of an M x K operand, for use in several products or ahead of its turn."""
        return _loaded(replace(self.layout, width=a.shape[1], first_column=0), a)

    def load_b(self, b: SharedTile[Any]) -> Fragment[Any]:
        """The same of a K x N operand. The fragment is of its transpose."""
        layout = Layout(self.k, self.layout.width // BAND_ROWS, b.shape[0], self.layout.first_column)
        return _loaded(layout, b.T, across=True)

    def mma(self, a: MmaOperand, b: MmaOperand, accumulate: Bool | bool = True) -> None:
        """Adds a @ b, or takes its place."""
        k_size, k_step = self._k_size(a, b), K_BYTES // element_of(b).dtype.itemsize
        if isinstance(a, Fragment):
            a = as_operand(a, element_of(b))
        if isinstance(accumulate, Bool):
            with self.k.if_(~accumulate):
                self.set(self._zeros())
        for at in range(0, k_size, k_step):
            left = self.load_a(a.columns(at, k_step)) if isinstance(a, SharedTile) else one_step(a, at // k_step)
            right = self.load_b(b.rows(at, k_step)) if isinstance(b, SharedTile) else one_step(b, at // k_step)
            self._step(left, right, accumulate is not False or at > 0)

    def wait(self, pending: int = 0) -> None:
        """These products need no wait: the scheduler knows how long they take."""

    def finish(self) -> Fragment[Any]:
        """The sums as they are now."""
        return self._sums.map(Value.get)

    def set(self, sums: Fragment[Any]) -> None:
        """Replaces the sums."""
        self._sums.set(sums)

    def _zeros(self) -> Fragment[Any]:
        return self.layout.full(self.k.const(self._element, 0))

    def _step(self, a: Fragment[Any], b: Fragment[Any], accumulate: bool) -> None:
        k, is_promoted = self.k, accumulate and not self._is_fast and element_of(a) in FLOAT8
        for eighth in range(self.layout.width // 8):
            for band in range(self.layout.bands):
                sums = self._sums.band(band)[4 * eighth : 4 * eighth + 4]
                own = [k.var(F32, 0.0) for _ in sums] if is_promoted else sums
                k.mma(
                    own, a.band(band), b.band(eighth // 2)[eighth % 2 :: 2], accumulate=accumulate and not is_promoted
                )
                if is_promoted:
                    for total, term in zip(sums, own, strict=True):
                        total.set(total + term)

    def _k_size(self, a: MmaOperand, b: MmaOperand) -> int:
        (m, n), layout = self.shape, self.layout
        a_shape = a.shape if isinstance(a, SharedTile) else (m * a.layout.bands // layout.bands, a.layout.width)
        b_shape = (
            b.shape if isinstance(b, SharedTile) else (b.layout.width, n * b.layout.bands * BAND_ROWS // layout.width)
        )
        k_size = a_shape[1]
        if (a_shape, b_shape) != ((m, k_size), (k_size, n)) or k_size * element_of(b).dtype.itemsize % K_BYTES:
            raise self.k.error(f"{a_shape} @ {b_shape} is no {self.shape} product with whole steps of 32 bytes along K")
        return k_size


def element_of(operand: MmaOperand) -> type[Value]:
    """The type of its elements, however they are packed."""
    first = operand if isinstance(operand, SharedTile) else operand.values[0]
    return first.element if isinstance(first, SharedTile | HalfPair | Quad | TF32x1) else type(first)


def as_operand(a: Fragment[Any], element: type[Value]) -> Fragment[Any]:
    """A fragment as the operand A of a product with `element`. One that `load_a` gave, or that is in pairs, is kept.

    A lane's columns of the sums are its columns of a 16-bit operand too. Other types take shuffles within each quad.
    """
    if isinstance(a.values[0], Quad | TF32x1) or (a.is_packed and element in PAIRS):
        return a
    values: Any = a.to(element_of(a) if element_of(a) in FLOAT8 and element in FLOAT8 else element).values
    if element in PAIRS:
        return Fragment(a.layout, values)
    k, own = a.layout.k, type(values[0])
    in_quad, words = k.lane_id % QUAD, []
    if own is TF32:
        sources = [k.lane_id - in_quad + in_quad // 2 + right for right in (0, 2)]
        for at in range(0, len(values), 4):
            pairs = [[k.shuffle(x, lane) for x in values[at + down :][:2]] for lane in sources for down in (0, 2)]
            words += [k.select(in_quad % 2 == 0, *pair) for pair in pairs]
    else:
        first = k.lane_id - in_quad + in_quad % 2 * 2
        selector = k.select(in_quad < 2, k.const(U32, 0x5410), 0x7632)
        for at in [left + down for left in range(0, len(values), 8) for down in (0, 2)]:
            word = U32(k.trace, own.packed([values[at + right] for right in (0, 1, 4, 5)]))
            words.append(picked_bytes(k.shuffle(word, first), k.shuffle(word, first + 1), selector))
    return Fragment(a.layout, [each.bitcast(OPERAND_WORDS[own]) for each in words])


def _loaded(layout: Layout, tile: SharedTile[Any], across: bool = False) -> Fragment[Any]:
    """ldmatrix moves 16-bit units, so it can load elements of other sizes but not transpose them."""
    element = tile.element
    if element in PAIRS or element not in OPERAND_WORDS:
        return layout.load(tile, across=across)
    if tile.transposed:
        raise layout.k.error(f"an operand of {element.__name__} must be K-major", "store it with K along its rows.")
    pairs = replace(layout, width=layout.width * element.dtype.itemsize // 2).load(tile.cast(F16), across=across)
    return Fragment(layout, [pair.bitcast(OPERAND_WORDS[element]) for pair in pairs.values])


def one_step(operand: Fragment[Any], step: int) -> Fragment[Any]:
    """What one instruction takes: four registers of each band."""
    layout = replace(operand.layout, width=K_BYTES // element_of(operand).dtype.itemsize)
    return Fragment(layout, [each for band in range(layout.bands) for each in operand.band(band)[4 * step :][:4]])
