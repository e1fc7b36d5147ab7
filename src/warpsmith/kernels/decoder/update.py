"""AdamW over all the weights in one pass, which also writes the 16-bit copies that the GEMMs read.

The weights are rows of the model's width. A copy is multiplied by the gain of the norm before its matrix, so that
the GEMM needs nothing of that norm but one number for each token.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.blocks.vectors import Element, Half, padded
from warpsmith.builder import F32, F64, U32, Bool, Builder, Kernel, Matrix, Nullable, Ptr, kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.types.narrow import Float8
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.adamw import AdamW
from warpsmith.kernels.decoder import quantize
from warpsmith.kernels.decoder.embedding import look_up
from warpsmith.kernels.decoder.quantize import Patch, Stack, StackStrides
from warpsmith.kernels.decoder.rows import THREADS, load_run, row_of
from warpsmith.kernels.gemm.side_job import Crew, SideFunction

BAND = 64
"""How many rows each entry of `norms` stands for."""
NO_NORM = 2**32 - 1
_LEAST_GAIN = 2.0**-50
_THREADS, _PER_THREAD = 256, 4
PER_BLOCK = _THREADS * _PER_THREAD


def reference(weights: NDArray[Any], gains: NDArray[Any], norms: NDArray[Any], dtype: Any) -> NDArray[Any]:
    """The copies of weights that have been updated."""
    rows = np.repeat(norms, BAND)
    return np.where(rows[:, None] == NO_NORM, weights, weights * gains[rows % len(gains)]).astype(dtype)


def folded_gain(k: Builder, gain: F32) -> F32:
    """Never quite zero, so that a gain's gradient can be had from the copies, by dividing."""
    return k.select(abs(gain) < _LEAST_GAIN, _LEAST_GAIN, gain)


def _place(k: Builder, width: int) -> tuple[U32, U32]:
    """This thread's band, and its first element's place in that."""
    band, block = divmod(k.block_id.x, BAND * width // PER_BLOCK)
    return band, block * PER_BLOCK + k.thread_id.x * _PER_THREAD


def _own(k: Builder, array: Ptr[Any], width: int) -> Ptr[Any]:
    band, within = _place(k, width)
    return row_of(array, band, BAND * width) + within


def _own_gains(k: Builder, gains: Ptr[F32], norms: Ptr[U32], width: int) -> list[F32]:
    band, within = _place(k, width)
    norm = k.load(norms + band)
    return _gains_or_ones(k, norm != NO_NORM, gains + (norm * width + within % width))


def _gains_or_ones(k: Builder, has_norm: Bool, gains: Ptr[F32]) -> list[F32]:
    return padded(k, has_norm, F32, [1.0] * _PER_THREAD, lambda: k.load_vec(gains, _PER_THREAD))


def _store_copies(k: Builder, copies: Ptr[Any], weights: Sequence[F32], gains: Sequence[F32]) -> None:
    folded = [w * folded_gain(k, gain) for w, gain in zip(weights, gains, strict=True)]
    k.store_vec(copies, [each.to(copies.element) for each in folded])


def _update(
    k: Builder,
    optimizer: AdamW,
    factors: Sequence[F32],
    arrays: Sequence[Ptr[Any]],
    at: U32,
    gains: Callable[[], list[F32]],
) -> None:
    """A thread's elements from `at` on, of the copies, weights, means, variances and gradients."""
    (copies, *state), (*common, multiplier) = arrays, factors
    old, own_gains = [k.load_vec(array + at, _PER_THREAD, cache="evict_first") for array in state], gains()
    k.compute_afresh()  # a side job has no registers to keep the addresses in
    stepped = [optimizer.stepped(w, m, v, g.to(F32) * multiplier, *common) for w, m, v, g in zip(*old, strict=True)]
    new = list(zip(*stepped, strict=True))
    for array, values in zip(state, new, strict=False):
        k.store_vec(array + at, values, cache="evict_first")
    _store_copies(k, copies + at, new[0], own_gains)


@made_once
def make_fold(half: Half, width: int) -> Kernel:
    @kernel(threads=_THREADS, dependent=True)
    def fold_gains(k: Builder, copies: Ptr[half], weights: Ptr[F32], gains: Ptr[F32], norms: Ptr[U32]) -> None:  # type: ignore[valid-type]
        """The copies alone, for weights that were drawn or loaded."""
        k.wait_for_previous()
        own = k.load_vec(_own(k, weights, width), _PER_THREAD)
        _store_copies(k, _own(k, copies, width), own, _own_gains(k, gains, norms, width))

    return fold_gains


@made_once
def make_update(optimizer: AdamW, half: Half, element: Element, width: int) -> Kernel:
    @kernel(threads=_THREADS, dependent=True)
    def update_weights(
        k: Builder,
        copies: Ptr[half],  # type: ignore[valid-type]
        weights: Ptr[F32],
        means: Ptr[F32],
        variances: Ptr[F32],
        gradients: Ptr[element],  # type: ignore[valid-type]
        gains: Ptr[F32],
        norms: Ptr[U32],
        factors: Ptr[F64],
    ) -> None:
        """`factors` are AdamW's three and one for the gradient. If that is zero, it does nothing."""
        k.wait_for_previous()
        own_factors = [k.load(factors + at).to(F32) for at in range(4)]
        k.exit_if(own_factors[-1] == 0)
        band, within = _place(k, width)
        bands = [row_of(array, band, BAND * width) for array in (copies, weights, means, variances, gradients)]
        _update(k, optimizer, own_factors, bands, within, lambda: _own_gains(k, gains, norms, width))

    return update_weights


@made_once
def make_side_update(optimizer: AdamW, half: Half, element: Element, width: int) -> SideFunction:
    def update_matrix(
        k: Builder,
        crew: Crew,
        copies: Ptr[half],  # type: ignore[valid-type]
        weights: Ptr[F32],
        means: Ptr[F32],
        variances: Ptr[F32],
        gradients: Ptr[element],  # type: ignore[valid-type]
        gains: Annotated[Ptr[F32], Nullable],
        factors: Ptr[F64],
        count: U32,
    ) -> None:
        """`update_weights` for one matrix, as a GEMM's side job."""
        own_factors = [k.uniform(k.load(factors + at).to(F32)) for at in range(4)]
        k.exit_if(own_factors[-1] == 0)
        arrays, first = (
            (copies, weights, means, variances, gradients),
            (crew.warp * WARP_SIZE + k.lane_id) * _PER_THREAD,
        )
        with k.loop(first, count, crew.warps * (WARP_SIZE * _PER_THREAD)) as at:
            _update(
                k, optimizer, own_factors, arrays, at, lambda: _gains_or_ones(k, ~gains.is_null, gains + at % width)
            )

    return update_matrix


@made_once
def make_update_quantized(optimizer: AdamW, narrow: type[Float8], element: Element) -> Kernel:
    target = Annotated[Ptr[narrow], Nullable]  # type: ignore[valid-type]

    @kernel(threads=quantize.THREADS, dependent=True)
    def update_quantized(
        k: Builder,
        rows: target,
        rows_strides: StackStrides,
        columns: target,
        columns_strides: StackStrides,
        maxima: Ptr[F32],
        maxima_strides: StackStrides,
        scale: Ptr[F32],
        weights: Matrix[F32],
        means: Matrix[F32],
        variances: Matrix[F32],
        gradients: Matrix[element],  # type: ignore[valid-type]
        gains: Annotated[Ptr[F32], Nullable],
        factors: Ptr[F64],
    ) -> None:
        """One matrix's update, with its copies in 8 bits. It makes those even if there is no update to make."""
        patch = Patch(k)
        k.wait_for_previous()
        *common, multiplier = (k.load(factors + at).to(F32) for at in range(4))
        starts = [[each.at(row, patch.left) for each in (weights, means, variances, gradients)] for row in patch.rows]
        old = [[patch.load_row(start, "evict_first") for start in own] for own in starts]
        own_gains = padded(k, ~gains.is_null, F32, [1.0] * len(old[0][0]), lambda: patch.load_row(gains + patch.left))
        folded, own_scale = [], k.load(scale)
        for own, row in zip(starts, old, strict=True):
            stepped = [optimizer.stepped(w, m, v, g * multiplier, *common) for w, m, v, g in zip(*row, strict=True)]
            new = list(zip(*stepped, strict=True))
            with k.if_(multiplier != 0):
                for start, values in zip(own, new, strict=False):
                    k.store_vec(start, values, cache="evict_first")
            triples = zip(row[0], new[0], own_gains, strict=True)
            folded.append([k.select(multiplier == 0, before, after) * gain for before, after, gain in triples])
        copies = Stack(rows, rows_strides), Stack(columns, columns_strides), Stack(maxima, maxima_strides)
        patch.store_copies(folded, own_scale, *copies)

    return update_quantized


@made_once
def make_embed_ahead(optimizer: AdamW, half: Half, element: Element, width: int) -> Kernel:
    @kernel(threads=THREADS, dependent=True)
    def embed_ahead(
        k: Builder,
        x: Matrix[half],  # type: ignore[valid-type]
        squares: Matrix[F32],
        tokens: Ptr[U32],
        weights: Matrix[F32],
        means: Matrix[F32],
        variances: Matrix[F32],
        gradients: Matrix[element],  # type: ignore[valid-type]
        factors: Ptr[F64],
    ) -> None:
        """Looks tokens up in the table as `update_weights` will leave it, so that a step need not wait for that."""
        k.wait_for_previous()
        *common, multiplier = (k.load(factors + at).to(F32) for at in range(4))

        def updated(token: U32, column: U32) -> list[F32]:
            old = [load_run(k, array.at(token, column)) for array in (weights, means, variances, gradients)]
            return [
                k.select(multiplier == 0, w, optimizer.stepped(w, m, v, g * multiplier, *common)[0])
                for w, m, v, g in zip(*old, strict=True)
            ]

        look_up(k, x, squares, tokens, weights.rows, width, updated)

    return embed_ahead
