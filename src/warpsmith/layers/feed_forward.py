"""The feed-forward block: y = x + down(silu(gate(n)) * up(n)), where n = RMSNorm(x)."""

from dataclasses import dataclass
from typing import NamedTuple

from warpsmith.blocks.vectors import Half
from warpsmith.builder import F16, maths
from warpsmith.kernels.decoder.rows import GROUP, Norm
from warpsmith.layers.linear import Linear
from warpsmith.layers.workspace import Activation, Array, Operand, Residual, Stack, Workspace, column
from warpsmith.pointwise import Expr
from warpsmith.pointwise import epilogue as ep

_NEARLY_ZERO = 1e-18  # in place of a gate of zero, by which the backward pass could not divide


class FeedForwardWeights(NamedTuple):
    """A feed-forward block's matrices. The rows of gate come before those of up."""

    gate_up: Linear
    down: Linear


class FeedForwardSaved(NamedTuple):
    """What the forward pass writes and the backward pass reads, and `du`, which that leaves."""

    scale: Array
    gate: Operand
    """Followed by up, if that is kept."""
    hidden: Activation
    du: Activation


@dataclass(frozen=True)
class FeedForwardBlock:
    """A norm, SwiGLU between two matrices, and the residual, for one shape."""

    norm: Norm
    hidden: int
    half: Half
    is_quantized: bool = False

    @property
    def keeps_up(self) -> bool:
        """In bfloat16, hidden / gate is as precise as up would be. With less range, a small gate loses hidden."""
        return self.half is F16 or self.is_quantized

    def allocate(self, work: Workspace, stack: Stack = (), in_place: bool = False) -> FeedForwardSaved:
        """`in_place`, the gradients of gate and up will replace their values."""
        du, width = work.activation(*stack, 2 * self.hidden), self.hidden * (1 + self.keeps_up)
        gate = du.wide[..., :width] if in_place else work.rows(*stack, width)
        return FeedForwardSaved(work.numbers(*stack), gate, work.activation(*stack, self.hidden), du)

    def forward(
        self, work: Workspace, weights: FeedForwardWeights, saved: FeedForwardSaved, x: Residual, y: Residual | None
    ) -> None:
        """With no `y`, it only recomputes what is saved."""
        results = (saved.gate, saved.hidden.values, column(saved.scale))
        weights.gate_up.forward(work, x.x, self.swiglu, x.squares.T, out=results)
        if y is None:
            weights.down.adapt(work, saved.hidden)
        else:
            weights.down.add_to_residual(work, saved.hidden, x, y)

    def backward(
        self,
        work: Workspace,
        weights: FeedForwardWeights,
        saved: FeedForwardSaved,
        x: Activation,
        dy: Activation,
        dx: Activation,
    ) -> None:
        """Writes `dx` from `dy`, and leaves `saved.du` for the weights' gradients."""
        hidden, du, dots = self.hidden, saved.du.values, work.numbers(self.hidden // GROUP)
        operands = (saved.gate[:, :hidden], saved.gate[:, hidden:] if self.keeps_up else saved.hidden.values)
        results = (du[:, :hidden], du[:, hidden:], dots.T)
        weights.down.backward(work, dy, self.through_swiglu, *operands, column(saved.scale), out=results, upward=True)
        weights.gate_up.backward_through_norm(work, self.norm, saved.du, dots, x, saved.scale, dy, dx, upward=False)

    def swiglu(self, product: Expr, squares: Expr) -> tuple[Expr, ...]:
        """The epilogue of the first matrix: what is saved, the hidden values and the norm's scale."""
        scale = self.norm.inverse_rms(ep.total(squares))
        if self.keeps_up:
            z = product * scale
            gate, up = ep.split(z)
            return z, ep.silu(gate) * up, scale
        gate, up = ep.split(product)
        gate = maths.fma(gate, scale, _NEARLY_ZERO)
        return gate, ep.silu(gate) * (up * scale), scale

    def through_swiglu(self, product: Expr, gate: Expr, kept: Expr, scale: Expr) -> tuple[Expr, ...]:
        """`kept` is up or hidden."""
        half_gate, d_hidden = gate * 0.5, product * scale
        tanh = maths.tanh_approx(half_gate)
        gated = maths.fma(d_hidden, tanh, d_hidden)  # 1 + tanh is twice the sigmoid
        d_up = gated * half_gate
        excess = maths.fma(-half_gate, tanh, half_gate)  # silu's slope is 1 + this, times the sigmoid
        if self.keeps_up:
            half_up = kept * 0.5
            sloped = maths.fma(half_up, excess, half_up)
            return gated * sloped, d_up, ep.row_sums(d_up * (sloped + half_up)) * 2
        by_up = d_hidden * kept
        by_gate = maths.fma(by_up, excess, by_up)
        return by_gate * maths.reciprocal_approx(gate), d_up, ep.row_sums(by_gate + by_up)
