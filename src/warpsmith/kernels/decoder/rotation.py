"""The end of attention's backward pass in a decoder: back through RoPE, and ready for the norm before it."""

import operator
from dataclasses import replace

from warpsmith.blocks.fragment import BAND_ROWS, QUAD, Fragment, Layout
from warpsmith.blocks.reduce import dot, reduce_lanes
from warpsmith.build import F32, U32, Builder, Matrix, Ptr
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.attention.backward import GradientTile
from warpsmith.kernels.decoder.tables import HEAD


def through_rotation(
    k: Builder, tile: GradientTile, dots: Matrix[F32], scales: Ptr[F32], banded: Ptr[F32]
) -> Fragment[F32]:
    """Scales each token's gradient, notes its dot product with q, k or v, which a rotation keeps, and rotates back."""
    layout = tile.value.layout
    tokens = [tile.batch * tile.length + k.minimum(row, tile.length - 1) for row in layout.rows()]
    factors = [k.load(scales + token) for token in tokens]
    angles = _angles(k, banded, layout, tile.length) if tile.which < 2 else []

    gradient = tile.gradient.map(operator.mul, layout.by_row(factors))
    part = tile.which * (dots.rows // 3) + tile.head
    for row, token, total in zip(layout.rows(), tokens, _row_dots(k, gradient, tile.value.to(F32)), strict=True):
        place = dots.at(part, token)
        with k.if_((row < tile.length) & (k.lane_id % QUAD == 0)):
            k.store(place, total)
    if not angles:
        return gradient

    low, high = gradient.columns(0, HEAD // 2), gradient.columns(HEAD // 2, HEAD // 2)
    halves = (
        low.map(lambda a, b, c, s: k.fma(a, c, b * s), high, *angles),
        low.map(lambda a, b, c, s: k.fma(b, c, -a * s), high, *angles),
    )
    return Fragment(layout, [value for band in range(layout.bands) for half in halves for value in half.band(band)])


def _angles(k: Builder, banded: Ptr[F32], layout: Layout, length: U32) -> list[Fragment[F32]]:
    """The cosines and the sines for the warp's one band."""
    band = banded + (k.minimum(layout.first_row, length - BAND_ROWS) * HEAD + k.lane_id * 4)
    values = [value for at in range(0, BAND_ROWS * HEAD, 4 * WARP_SIZE) for value in k.load_vec(band + at, 4)]
    half = replace(layout, width=HEAD // 2)
    return [Fragment(half, values[: len(values) // 2]), Fragment(half, values[len(values) // 2 :])]


def _row_dots(k: Builder, a: Fragment[F32], b: Fragment[F32]) -> list[F32]:
    rows = zip(a.by_rows(), b.by_rows(), strict=True)
    return [reduce_lanes(k, operator.add, dot(k, left, right), QUAD) for left, right in rows]
