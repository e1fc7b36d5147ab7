"""The attention block: y = x + out(attention(RoPE(q), RoPE(k), v)), where q, k and v come from RMSNorm(x)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from warpsmith.blocks.fragment import BAND_ROWS
from warpsmith.blocks.vectors import Half
from warpsmith.builder import maths
from warpsmith.kernels.attention import Float8Copies, enqueue_attention, enqueue_attention_backward
from warpsmith.kernels.decoder import rotation
from warpsmith.kernels.decoder.rows import Norm, make_clear_rows
from warpsmith.layers.linear import Linear
from warpsmith.layers.workspace import Activation, Array, Residual, Stack, Workspace
from warpsmith.pointwise import Expr
from warpsmith.pointwise import epilogue as ep


class AttentionWeights(NamedTuple):
    """An attention block's matrices, RoPE's frequencies, and any biases or gains."""

    qkv: Linear
    out: Linear
    frequencies: Array
    vectors: Array | None = None
    """Float32: the biases as (all heads, head size), or the gains of the norms of q and k as (2, head size)."""


class Mask(NamedTuple):
    """What a query cannot see, besides later keys."""

    window: int | None = None
    documents: Array | None = None
    """Ids, or better their bounds, which serve every layer."""
    blind: Array | None = None
    """Int32, nonzero for a token that sees nothing, not even itself, and so gets zeros."""


class AttentionSaved(NamedTuple):
    """What the forward pass writes and the backward pass reads, and the last two, which that leaves."""

    scale: Array
    qkv: Array
    attended: Activation
    lse: Array
    normed: Array | None
    """With QK norms, q and k before their gains."""
    head_scales: Array | None
    du: Activation
    vector_shares: Array | None
    """The gradient of `vectors` from each head and each 16 tokens, (heads, bands, head size)."""


@dataclass(frozen=True)
class AttentionBlock:
    """A norm, the projections, RoPE, attention and the residual, for one shape."""

    norm: Norm
    heads: int
    key_heads: int
    head_size: int
    half: Half
    amplitude: float = 1.0
    """RoPE's."""
    has_biases: bool = False
    has_qk_norms: bool = False

    @property
    def all_heads(self) -> int:
        """Those of q, k and v together."""
        return self.heads + 2 * self.key_heads

    @property
    def score_scale(self) -> float:
        """What multiplies q . k. RoPE's amplitude is folded into it."""
        return self.amplitude * self.amplitude / math.sqrt(self.head_size)

    def allocate(self, work: Workspace, stack: Stack = (), in_place: bool = False) -> AttentionSaved:
        """`in_place`, the gradients of q, k and v will replace the values of the next layer in the stack."""
        width, size = self.all_heads * self.head_size, self.head_size
        if in_place:
            both = work.activation(stack[0] + 1, width)
            qkv, du = both[:-1].wide, both[1:]
        else:
            qkv, du = work.rows(*stack, width), work.activation(*stack, width)
        normed = head_scales = shares = None
        if self.has_qk_norms:
            normed, head_scales = work.rows(*stack, width), work.numbers(*stack, self.all_heads)
        if self.has_qk_norms or self.has_biases:
            heads = self.all_heads - self.key_heads * self.has_qk_norms
            shares = work.empty((*stack, heads, work.tokens // BAND_ROWS, size), np.float32)
        attended = work.activation(*stack, self.heads * size)
        lse = work.empty((*stack, work.batch, self.heads, work.sequence, 2), np.float32)
        return AttentionSaved(work.numbers(*stack), qkv, attended, lse, normed, head_scales, du, shares)

    def forward(
        self,
        work: Workspace,
        weights: AttentionWeights,
        saved: AttentionSaved,
        x: Residual,
        y: Residual | None,
        mask: Mask,
    ) -> None:
        """With no `y`, it only recomputes what is saved."""
        self.project(work, weights, saved, x)
        qkv, out = self.split(work, saved.qkv), self.by_head(work, saved.attended.wide)
        copies = _float8_copies(saved.attended)
        enqueue_attention(work.queue, *qkv, out=out, lse=saved.lse, copies=copies, **self._options(work, mask))
        _blinded(work, mask, saved.attended)
        if y is None:
            weights.out.adapt(work, saved.attended)
        else:
            weights.out.add_to_residual(work, saved.attended, x, y)

    def project(self, work: Workspace, weights: AttentionWeights, saved: AttentionSaved, x: Residual) -> None:
        """As far as `saved.qkv`."""
        results, vectors = [saved.qkv, saved.scale], []
        if weights.vectors is not None:
            vectors = [weights.vectors.reshape(-1)] if self.has_biases else [weights.vectors[0], weights.vectors[1]]
        if saved.normed is not None and saved.head_scales is not None:
            results += [saved.normed, saved.head_scales.T]
        operands = (work.by_sequence(x.squares.T), weights.frequencies, *vectors)
        out = tuple(map(work.by_sequence, results))
        epilogue: Callable[..., Any] = self.normed_qkv if self.has_qk_norms else self.qkv
        if work.positions is not None:
            epilogue, operands = self.placed_qkv, (work.by_sequence(work.positions), *operands)
        weights.qkv.forward(work, x.x, epilogue, *operands, out=out, by_sequence=True, upward=True)

    def backward(
        self,
        work: Workspace,
        weights: AttentionWeights,
        saved: AttentionSaved,
        x: Activation,
        dy: Activation,
        dx: Activation | None,
        mask: Mask,
    ) -> None:
        """Writes `dx` from `dy`, and leaves `saved.du` for the weights' gradients."""
        attended, d_attended = saved.attended.wide, work.rows(saved.attended.width)
        deltas, dots = work.numbers(self.heads), work.numbers(self.all_heads)
        weights.out.backward(work, dy, self.into_attention, attended, out=(d_attended, deltas.T), upward=True)
        _blinded(work, mask, Activation(d_attended, saved.attended.width))
        (hook, more), positions = self._hook(weights, saved), () if work.positions is None else (work.positions,)
        enqueue_attention_backward(
            work.queue,
            *self.split(work, saved.qkv),
            self.by_head(work, attended),
            saved.lse,
            self.by_head(work, d_attended),
            delta=deltas.reshape(self.heads, work.batch, work.sequence).permute(1, 0, 2),
            out=_float8_copies(saved.du) or self.split(work, saved.du.wide),
            finish=rotation.at_positions(hook) if positions else hook,
            finish_arguments=(*positions, dots, saved.scale, weights.frequencies, self.heads, *more),
            **self._options(work, mask),
        )
        weights.qkv.backward_through_norm(work, self.norm, saved.du, dots, x, saved.scale, dy, dx, upward=True)

    def by_head(self, work: Workspace, rows: Array) -> Array:
        """As (batch, head, position, column)."""
        return rows.reshape(work.batch, work.sequence, -1, self.head_size).permute(0, 2, 1, 3)

    def split(self, work: Workspace, qkv: Array) -> tuple[Array, Array, Array]:
        """Views of q, k and v, by head."""
        heads = self.by_head(work, qkv)
        return heads[:, : self.heads], heads[:, self.heads : -self.key_heads], heads[:, -self.key_heads :]

    def _options(self, work: Workspace, mask: Mask) -> dict[str, Any]:
        return {
            "scale": self.score_scale,
            "portable": work.portable,
            "any_length": bool(work.typical_tokens),
            "window": mask.window,
            "documents": mask.documents,
        }

    def _hook(self, weights: AttentionWeights, saved: AttentionSaved) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        if saved.vector_shares is None:
            return rotation.through_rotation, ()
        more = (saved.vector_shares.reshape(-1, self.head_size), weights.vectors)
        if self.has_biases:
            return rotation.through_biases, more
        return rotation.make_through_head_norms(self.half.dtype.name, self.norm.epsilon), (
            *more,
            saved.normed,
            saved.head_scales,
        )

    def _rotated(self, x: Expr, frequencies: Expr, position: Expr | None, scale: Expr | None = None) -> Expr:
        low, high = ep.split(x, self.head_size)
        cos, sin = rotation.turned(ep.row() if position is None else position, ep.repeat(frequencies))
        if scale is not None:
            cos, sin = cos * scale, sin * scale
        return ep.join(maths.fma(low, cos, -high * sin), maths.fma(high, cos, low * sin))

    def _is_before(self, head: int) -> Expr:
        return ep.column(self.head_size) < head * self.head_size

    def qkv(
        self,
        product: Expr,
        squares: Expr,
        frequencies: Expr,
        biases: Expr | None = None,
        *,
        position: Expr | None = None,
    ) -> tuple[Expr, ...]:
        """The epilogue of the projection: the norm's scale, any biases, and RoPE."""
        scale = self.norm.inverse_rms(ep.total(squares))
        if biases is None:
            plain, rotated = product * scale, self._rotated(product, frequencies, position, scale)
        else:
            plain = maths.fma(product, scale, biases)
            rotated = self._rotated(plain, frequencies, position)
        return maths.select(self._is_before(self.heads + self.key_heads), rotated, plain), scale

    def normed_qkv(
        self, product: Expr, squares: Expr, frequencies: Expr, of_q: Expr, of_k: Expr, *, position: Expr | None = None
    ) -> tuple[Expr, ...]:
        """The same epilogue with QK norms."""
        scale = self.norm.inverse_rms(ep.total(squares))
        sums = ep.row_sums(product * product, self.head_size) * (scale * scale)
        head_scale = Norm(self.head_size, self.norm.epsilon).inverse_rms(sums)
        is_rotated = self._is_before(self.heads + self.key_heads)
        normed = product * maths.select(is_rotated, scale * head_scale, scale)
        gains = maths.select(self._is_before(self.heads), ep.repeat(of_q), ep.repeat(of_k))
        rotated = self._rotated(normed * gains, frequencies, position)
        return maths.select(is_rotated, rotated, normed), scale, normed, head_scale

    def placed_qkv(self, product: Expr, position: Expr, *operands: Expr) -> tuple[Expr, ...]:
        """Either of those two epilogues, with given positions."""
        return (self.normed_qkv if self.has_qk_norms else self.qkv)(product, *operands, position=position)

    def into_attention(self, product: Expr, attended: Expr) -> tuple[Expr, ...]:
        """Attention's backward pass subtracts this sum from others of the rounded gradient, so it is rounded too."""
        rounded = product.to(self.half)
        return rounded, ep.row_sums(rounded * attended, self.head_size)


def _float8_copies(x: Activation) -> Float8Copies | None:
    own = x.quantized
    return Float8Copies(own.rows, own.columns, own.maxima, own.scale) if own else None


def _blinded(work: Workspace, mask: Mask, rows: Activation) -> None:
    if mask.blind is not None:
        assert rows.quantized is None
        work.by_token(make_clear_rows(work.half), rows.storage, mask.blind)
