"""RoPE's angles, and the end of attention's backward pass, which goes back through RoPE to the QKV GEMM's sums.

Forward, with z = scale * (x @ W.T), a head's q or k is RoPE(z), RoPE(z + bias) or RoPE(gain * RMSNorm(z)). Each hook
turns that gradient into du = scale * dz, and notes each row's z . du, which the block's own norm needs.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from warpsmith.blocks.fragment import BAND_ROWS, QUAD, Fragment, Layout, column_from_lanes
from warpsmith.blocks.reduce import dot, reduce_lanes
from warpsmith.blocks.vectors import HALVES
from warpsmith.builder import F32, U32, U64, Builder, Matrix, Ptr, maths
from warpsmith.builder.statements.matrices import PAIRS
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.attention.backward import GradientTile

_STRIP = 4
"""Of a thread's columns in each half of a head. With both halves they are 8, one for each row of lanes to sum."""
_MOST_EARLY_ANGLES = 32

Grid = list[list[F32]]
"""A thread's values, by row and then by column."""


def turned(position: Any, frequency: Any) -> tuple[Any, Any]:
    """The cosine and the sine, in a kernel or a pointwise program. They cost less than reading them from a table."""
    turns = position * frequency
    return maths.cos_turns_approx(turns), maths.sin_turns_approx(turns)


class _Placed(NamedTuple):
    """Stands for the frequencies, if a token's position is not its place in the row."""

    frequencies: Ptr[F32]
    positions: Ptr[F32]


class _WarpVector:
    """A float for each column, spread over a warp's lanes. A load at each use would wait for the L2 cache."""

    def __init__(self, layout: Layout, start: Ptr[F32], length: int) -> None:
        k, self._layout = layout.k, layout
        places = [k.minimum(k.lane_id * 2 + first, length - 2) for first in range(0, length, 2 * WARP_SIZE)]
        self._held = [each for place in places for each in k.load_vec(start + place, 2)]

    def at(self, column: int) -> F32:
        """In one of this thread's columns."""
        return column_from_lanes(self._layout.k, self._held, self._layout.column_offsets[column])


class _Head:
    """A thread's part of one tile. Heads are numbered through q, k and v, as the QKV GEMM's columns are."""

    def __init__(
        self, k: Builder, tile: GradientTile, dots: Matrix[F32], scales: Ptr[F32], frequencies: Ptr[F32], heads: U32
    ) -> None:
        self.k, self.tile, self.layout, self._dots = k, tile, tile.value.layout, dots
        self.number = tile.head + (0, heads, (heads + dots.rows) >> 1)[tile.which]
        self.tokens = [tile.batch * tile.length + k.minimum(row, tile.length - 1) for row in self.layout.rows()]
        self.scales = [k.load(scales + token) for token in self.tokens]
        self.columns = len(self.layout.column_offsets)
        self._positions, self._angles = None, dict[int, list[tuple[F32, F32]]]()
        if isinstance(frequencies, _Placed):
            self._positions = [k.load(frequencies.positions + token) for token in self.tokens]
            frequencies = frequencies.frequencies
        self._frequencies = _WarpVector(self.layout, frequencies, self.layout.width // 2)
        if tile.which < 2 and self.layout.width // 2 <= _MOST_EARLY_ANGLES:  # while the last GEMMs still run
            for column in range(self.columns // 2):
                self._angles_of(column)
        self._column_sums: list[tuple[U32, Ptr[F32], F32]] = []

    @property
    def gradient(self) -> Grid:
        """It waits for the last GEMMs."""
        return self.tile.gradient.by_rows()

    def _angles_of(self, column: int) -> list[tuple[F32, F32]]:
        if column not in self._angles:
            positions = self._positions or (row.to(F32) for row in self.layout.rows())
            frequency = self._frequencies.at(column)
            self._angles[column] = [turned(position, frequency) for position in positions]
        return self._angles[column]

    def value_dots(self) -> list[F32]:
        """This thread's share of each row's gradient . value, which a rotation keeps."""
        return [dot(self.k, *rows) for rows in zip(self.gradient, self.tile.value.to(F32).by_rows(), strict=True)]

    def strips(self) -> Iterator[tuple[list[int], Grid]]:
        """The gradient before RoPE, a few columns at a time, so that few registers are needed."""
        k, half = self.k, self.columns // 2
        for first in range(0, half, _STRIP):
            lows = range(first, first + _STRIP)
            columns = [*lows, *[low + half for low in lows]]
            strip = [[row[column] for column in columns] for row in self.gradient]
            for at, low in enumerate(lows if self.tile.which < 2 else ()):
                for row, (cos, sin) in zip(strip, self._angles_of(low), strict=True):
                    a, b = row[at], row[at + _STRIP]
                    row[at], row[at + _STRIP] = k.fma(a, cos, b * sin), k.fma(b, cos, -a * sin)
            yield columns, strip

    def sum_columns(self, shares: Matrix[F32], columns: Sequence[int], terms: Grid) -> None:
        """`shares` has a row for each head's each band of 16 tokens. `finish` stores them: no load can pass a store."""
        k, bands = self.k, self._dots.cols // BAND_ROWS
        own = k.lane_id // QUAD
        column = self.layout.column_offsets[columns[0]] + k.lane_id % QUAD * 2
        column = column + own // 4 * (self.layout.width // 2) + own // 2 % 2 * 8 + own % 2
        for row, token, upper, lower in zip(
            self.layout.rows()[::2], self.tokens[::2], terms[::2], terms[1::2], strict=True
        ):
            values = [a + b for a, b in zip(upper, lower, strict=True)]
            for bit in (16, 8, 4):
                middle, is_upper = len(values) // 2, k.lane_id & bit != 0
                values = [
                    k.select(is_upper, high, low) + k.shuffle_xor(k.select(is_upper, low, high), bit)
                    for low, high in zip(values[:middle], values[middle:], strict=True)
                ]
            self._column_sums.append((row, shares.at(self.number * bands + token // BAND_ROWS, column), values[0]))

    def whole(self, shares: Sequence[F32]) -> list[F32]:
        return [reduce_lanes(self.k, operator.add, share, QUAD) for share in shares]

    def finish(
        self, strips: Sequence[tuple[list[int], Grid]], dots: Sequence[F32], factors: Sequence[F32] = ()
    ) -> Fragment[F32]:
        """From dz, which may still lack a factor for each row, and each row's z . dz."""
        k, scales = self.k, [*map(operator.mul, self.scales, factors)] or self.scales
        for row, place, total in self._column_sums:
            with k.if_(row < self.tile.length):
                k.store(place, total)
        for row, token, total, scale in zip(self.layout.rows(), self.tokens, dots, self.scales, strict=True):
            place, scaled = self._dots.at(self.number, token), total * scale
            with k.if_((row < self.tile.length) & (k.lane_id % QUAD == 0)):
                k.store(place, scaled)
        values = {
            (row, column): value * scale
            for columns, strip in strips
            for row, (own, scale) in enumerate(zip(strip, scales, strict=True))
            for column, value in zip(columns, own, strict=True)
        }
        return Fragment(self.layout, [values[place] for place in self.layout.places])


def through_rotation(
    k: Builder, tile: GradientTile, dots: Matrix[F32], scales: Ptr[F32], frequencies: Ptr[F32], heads: U32
) -> Fragment[F32]:
    head = _Head(k, tile, dots, scales, frequencies, heads)
    totals = head.whole(head.value_dots())
    return head.finish([*head.strips()], totals)


def through_biases(
    k: Builder,
    tile: GradientTile,
    dots: Matrix[F32],
    scales: Ptr[F32],
    frequencies: Ptr[F32],
    heads: U32,
    shares: Matrix[F32],
    biases: Ptr[F32],
) -> Fragment[F32]:
    """Also leaves shares of the biases' gradient."""
    head = _Head(k, tile, dots, scales, frequencies, heads)
    own_biases = _WarpVector(head.layout, biases + head.number * head.layout.width, head.layout.width)
    totals, strips = head.value_dots(), []
    for columns, strip in head.strips():
        own = [*map(own_biases.at, columns)]
        totals = [total - dot(k, row, own) for total, row in zip(totals, strip, strict=True)]
        head.sum_columns(shares, columns, strip)
        strips.append((columns, strip))
    return head.finish(strips, head.whole(totals))


@functools.cache
def make_through_head_norms(dtype: str, epsilon: float) -> Callable[..., Fragment[F32]]:
    half: Any = HALVES[dtype]

    def through_head_norms(
        k: Builder,
        tile: GradientTile,
        dots: Matrix[F32],
        scales: Ptr[F32],
        frequencies: Ptr[F32],
        heads: U32,
        shares: Matrix[F32],
        gains: Ptr[F32],
        normed: Ptr[half],
        head_scales: Matrix[F32],
    ) -> Fragment[F32]:
        """Also leaves shares of the gains' gradient. `normed` was kept, since a gain may be too small to divide by."""
        if tile.which == 2:
            return through_rotation(k, tile, dots, scales, frequencies, heads)
        head, size = _Head(k, tile, dots, scales, frequencies, heads), tile.value.layout.width
        own_gains = _WarpVector(head.layout, gains + tile.which * size, size)
        inverses = [k.load(head_scales.at(head.number, token)) for token in head.tokens]
        starts = [normed + (token * dots.rows + head.number).to(U64) * size for token in head.tokens]
        pairs = [start.cast(PAIRS[half]) + k.lane_id % QUAD for start in starts]
        # While the last GEMMs still run. `tile.value` goes unused, which leaves the registers for these.
        kept = [[k.load(pair + offset // 2) for offset in head.layout.column_offsets[::2]] for pair in pairs]

        def unpacked(row: int, column: int) -> F32:
            value: F32 = kept[row][column // 2].unpack()[column % 2]
            return value

        totals, strips = [k.const(F32, 0.0)] * len(pairs), []
        for columns, strip in head.strips():
            own, terms = [*map(own_gains.at, columns)], [list[F32]() for _ in strip]
            for row, (at, column) in itertools.product(range(len(strip)), enumerate(columns)):
                terms[row].append(strip[row][at] * unpacked(row, column))
                totals[row] = k.fma(terms[row][at], own[at], totals[row])
                strip[row][at] *= own[at]
            head.sum_columns(shares, columns, terms)
            strips.append((columns, strip))
        totals = head.whole(totals)
        k.compute_afresh()  # unpacked, they would take twice the registers
        for (columns, strip), (row, total) in itertools.product(strips, enumerate(totals)):
            pull = total * (-1 / size)
            strip[row] = [k.fma(unpacked(row, column), pull, d) for column, d in zip(columns, strip[row], strict=True)]
        # But for epsilon, a norm's gradient would be at right angles to its input.
        z_dots = [total * (each * each * epsilon) for total, each in zip(totals, inverses, strict=True)]
        return head.finish(strips, z_dots, inverses)

    return through_head_norms


@functools.cache
def at_positions(hook: Callable[..., Fragment[F32]]) -> Callable[..., Fragment[F32]]:
    """One of the hooks above, which first takes each token's position."""

    def placed(k: Builder, tile: GradientTile, positions: Ptr[F32], *others: Any) -> Fragment[F32]:
        dots, scales, frequencies, *rest = others
        return hook(k, tile, dots, scales, _Placed(frequencies, positions), *rest)

    vars(placed)["inner_hook"] = hook
    return placed
