"""A weight matrix in its three GEMMs, with or without a LoRA adapter.

An adapter lies in the margins of its matrix, and its thin GEMMs write to the spare columns of an activation. So the
large GEMM only has a longer K, and keeps its epilogue:

    operand = [W  sB]        t = x @ A.T        y = [x  t] @ [W  sB].T
              [A    ]        dt = dy @ sB       dx = [dy  dt] @ [W; A]
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from warpsmith.builder import maths
from warpsmith.kernels.decoder.rows import Norm
from warpsmith.kernels.gemm.side_job import SideJob
from warpsmith.layers.adapter import FusedAdapter
from warpsmith.layers.workspace import Activation, Array, Operand, Residual, Workspace, column
from warpsmith.pointwise import Expr
from warpsmith.pointwise import epilogue as ep

Epilogue = Callable[..., Any]


class Linear(NamedTuple):
    """A weight matrix, with any LoRA adapter in its margins."""

    operand: Operand
    """(outputs + margin, inputs + margin), times the gain of any norm before it."""
    margin: int = 0
    merged: tuple[Operand, Operand] | None = None
    """A and sB of an adapter that has been added to the matrix instead. Only its gradients need t and dt."""
    fused: FusedAdapter | None = None
    """The adapter again, if it has kernels of its own."""
    side_job: SideJob | None = None
    """What runs under its forward GEMM."""

    @property
    def adapter(self) -> tuple[Operand, Operand] | None:
        """A and sB."""
        own, added = slice(-self.margin), slice(-self.margin, None)
        return (self.operand[added, own], self.operand[own, added]) if self.margin else self.merged

    def adapt(self, work: Workspace, x: Activation) -> None:
        """Fills the spare columns of x, as `forward` does."""
        if self.fused:
            self.fused.forward(work.queue, x)
        elif adapter := self.adapter:
            work.gemm(x.values, adapter[0].T, None, out=x.spare(adapter[0].shape[0]))

    def adapt_backward(self, work: Workspace, dy: Activation) -> None:
        """Fills the spare columns of dy, as `backward` does. A fused adapter that is merged leaves that for later."""
        if self.fused:
            if self.margin:
                self.fused.backward(work.queue, dy, dy.spare(self.margin))
        elif adapter := self.adapter:
            work.gemm(dy.values, adapter[1], None, out=dy.spare(adapter[1].shape[1]))

    def forward(
        self,
        work: Workspace,
        x: Activation,
        epilogue: Epilogue,
        *operands: Any,
        by_sequence: bool = False,
        **options: Any,
    ) -> None:
        """`by_sequence` makes each sequence a matrix of its own, so that `ep.row()` is a token's position."""
        self.adapt(work, x)
        a, b = x.with_spare(self.margin), self.operand[: self.operand.shape[0] - self.margin].T
        work.gemm(work.by_sequence(a) if by_sequence else a, b, epilogue, *operands, side_job=self.side_job, **options)

    def backward(self, work: Workspace, dy: Activation, epilogue: Epilogue, *operands: Any, **options: Any) -> None:
        """The epilogue gets the gradient of x."""
        inputs = self.operand.shape[1] - self.margin
        self.adapt_backward(work, dy)
        work.gemm(dy.with_spare(self.margin), self.operand[:, :inputs], epilogue, *operands, **options)

    def add_to_residual(self, work: Workspace, source: Activation, x: Residual, y: Residual) -> None:
        """How a block ends: y = x + source @ W.T."""
        self.forward(work, source, residual, x.x.wide, out=(y.x.values, y.squares.T), upward=True)

    def backward_through_norm(
        self,
        work: Workspace,
        norm: Norm,
        du: Activation,
        dots: Array,
        x: Activation,
        scale: Array,
        dy: Activation,
        dx: Activation | None,
        upward: bool,
    ) -> None:
        """How a block's backward pass ends: dx = dy + the gradient through its first matrix and its norm."""
        if dx is None:
            self.adapt_backward(work, du)
        else:
            operands = (x.values, dy.wide, column(scale), dots.T, -norm.share)
            self.backward(work, du, through_norm, *operands, out=dx.values, upward=upward)


def residual(product: Expr, x: Expr) -> tuple[Expr, ...]:
    y = product + x
    return y, ep.row_sums(y * y)


def through_norm(product: Expr, x: Expr, dy: Expr, scale: Expr, dots: Expr, share: Expr) -> Expr:
    return maths.fma(x, ep.total(dots) * scale * share, product + dy)


def weight_gradient(product: Expr, earlier: Expr | None = None) -> tuple[Expr, ...]:
    """The epilogue of du.T @ x. It also gives shares of the gradient's squared norm."""
    gradient = product if earlier is None else product + earlier
    return gradient, ep.block_sums(gradient * gradient)


def gained_weight_gradient(product: Expr, gain: Expr, weight: Expr, earlier: Expr | None = None) -> tuple[Expr, ...]:
    """The product is the gradient of weight * gain, from which both of theirs follow."""
    return *weight_gradient(product * gain, earlier), ep.column_sums(product * weight)
