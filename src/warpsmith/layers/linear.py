"""A weight matrix in its three GEMMs, with or without a LoRA adapter.

An adapter lies in the margins of its matrix, and its thin GEMMs write to the spare columns of an activation. So the
large GEMM only has a longer K, and keeps its epilogue:

    operand = [W  sB]        t = x @ A.T        y = [x  t] @ [W  sB].T
              [A    ]        dt = dy @ sB       dx = [dy  dt] @ [W; A]
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from warpsmith.builder import maths
from warpsmith.kernels import lora
from warpsmith.kernels.lora.operands import TUNE
from warpsmith.kernels.decoder.rows import Norm
from warpsmith.layers.quantized import Quantized
from warpsmith.layers.workspace import Activation, Array, Operand, Residual, Workspace, column
from warpsmith.pointwise import Expr
from warpsmith.pointwise import epilogue as ep

Epilogue = Callable[..., Any]


class AdapterGradients(NamedTuple):
    """Where those of A and B go, if the backward pass makes them on its way, and the input that they need."""

    x: Activation
    a: lora.Target
    b: lora.Target


class Linear(NamedTuple):
    """A weight matrix, with any LoRA adapter in its margins."""

    operand: Operand
    """(outputs + margin, inputs + margin), times the gain of any norm before it."""
    margin: int = 0
    merged: tuple[Operand, Operand] | None = None
    """A and sB of an adapter that has been added to the matrix instead. Only its gradients need t and dt."""
    parts: tuple[int, ...] = ()
    """The first row of each matrix that it fuses, if `kernels.lora` runs the thin GEMMs. Then they have no padding."""
    gradients: AdapterGradients | None = None
    used: int = 0

    @property
    def adapter(self) -> tuple[Operand, Operand] | None:
        """A and sB."""
        own, added = slice(-self.margin), slice(-self.margin, None)
        return (self.operand[added, own], self.operand[own, added]) if self.margin else self.merged

    def adapt(self, work: Workspace, x: Activation) -> None:
        """Fills the spare columns of x, as `forward` does."""
        if adapter := self.adapter:
            if self.parts:
                queue = work.background if self.merged and TUNE["fbg"] else work.queue
                lora.enqueue_projection(queue, x.spare(self.used), _scaled(x.values), _scaled(adapter[0], self.used))
            else:
                work.gemm(x.values, adapter[0].T, None, out=x.spare(adapter[0].shape[0]))

    @contextlib.contextmanager
    def _adapting(self, work: Workspace, dy: Activation) -> Iterator[None]:
        """Around the large GEMM of the backward pass. Fills the spare columns of dy, and makes any `gradients`."""
        if not (self.gradients and self.adapter):
            if adapter := self.adapter:
                work.gemm(dy.values, adapter[1], None, out=dy.spare(adapter[1].shape[1]))
            yield
            return
        (x, a, b), dt, weights, order = self.gradients, dy.spare(self.used), self.adapter[1], TUNE["order"]
        weights = lora.Scaled(weights.columns[: self.used], weights.inverse) if self.merged else lora.Scaled(weights)
        if order == "alllate":
            yield
            return
        back = work.queue if order == "fore" else work.background
        of_b, of_dt = lora.enqueue_gradient(back if order == "all" else work.queue, _scaled(dy.values), x.spare(self.used), self.parts, weights)
        if order == "all":
            yield
        if TUNE["bfin"] == "now":
            lora.enqueue_finish(back if order == "all" else work.queue, b, of_b)
        lora.enqueue_finish(back if order == "all" else work.queue, lora.Target(dt), of_dt)
        if order == "late":
            yield
            return
        if order == "after":
            yield
        (of_a,) = lora.enqueue_gradient(back, _scaled(x.values), dt)
        if order in ("before", "fore"):
            yield
        if TUNE["bfin"] != "now":
            lora.enqueue_finish(back, b, of_b)
        lora.enqueue_finish(back, a, of_a)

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
        work.gemm(work.by_sequence(a) if by_sequence else a, b, epilogue, *operands, **options)

    def backward(self, work: Workspace, dy: Activation, epilogue: Epilogue, *operands: Any, **options: Any) -> None:
        """The epilogue gets the gradient of x."""
        inputs = self.operand.shape[1] - self.margin
        if self.parts and self.margin and TUNE["up"]:
            options["upward"] = False
        with self._adapting(work, dy):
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
            with self._adapting(work, du):
                return
        operands = (x.values, dy.wide, column(scale), dots.T, -norm.share)
        self.backward(work, du, through_norm, *operands, out=dx.values, upward=upward)


def _scaled(x: Operand, rows: int | None = None) -> lora.Scaled:
    return lora.Scaled(x.rows[:rows], x.inverse) if isinstance(x, Quantized) else lora.Scaled(x[:rows])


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
