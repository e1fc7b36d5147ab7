"""The end of attention's backward pass in a decoder: back through RoPE, and ready for the norm before it."""

import operator

from warpsmith.blocks.fragment import QUAD, Fragment
from warpsmith.build import F32, Builder, Matrix, Ptr
from warpsmith.kernels.attention.backward_frame import GradientTile
from warpsmith.kernels.decoder.tables import HEAD


def through_rotation(
    k: Builder, tile: GradientTile, dots: Matrix[F32], scales: Ptr[F32], cosines: Matrix[F32], sines: Matrix[F32]
) -> Fragment[F32]:
    """Scales each token's gradient, notes its dot product with q, k or v, which a rotation keeps, and rotates back."""
    layout = tile.gradient.layout
    positions = [k.minimum(row, tile.length - 1) for row in layout.rows()]
    tokens = [tile.batch * tile.length + position for position in positions]
    gradient = tile.gradient.map(operator.mul, layout.by_row([k.load(scales + token) for token in tokens]))
    part = tile.which * (dots.rows // 3) + tile.head
    totals = gradient.map(operator.mul, tile.value.to(F32)).reduce_rows(operator.add)
    for row, token, total in zip(layout.rows(), tokens, totals, strict=True):
        with k.if_((row < tile.length) & (k.lane_id % QUAD == 0)):
            k.store(dots.at(part, token), total)
    if tile.which == 2:
        return gradient

    low, high = gradient.columns(0, HEAD // 2), gradient.columns(HEAD // 2, HEAD // 2)
    left = layout.corner[1]

    def angles(table: Matrix[F32]) -> Fragment[F32]:
        pairs = zip(low.layout.places[::2], low.layout.offsets[::2], strict=True)
        places = [table.at(positions[row], left) + right for (row, _), (_, right) in pairs]
        return Fragment(low.layout, [value for place in places for value in k.load_vec(place, 2)])

    cos, sin = angles(cosines), angles(sines)
    halves = (
        low.map(lambda a, b, c, s: k.fma(a, c, b * s), high, cos, sin),
        low.map(lambda a, b, c, s: k.fma(b, c, -a * s), high, cos, sin),
    )
    return Fragment(layout, [value for band in range(layout.bands) for half in halves for value in half.band(band)])
