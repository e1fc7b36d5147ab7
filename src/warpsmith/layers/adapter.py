"""A LoRA adapter on kernels of its own, which read the gradient of y once for both dt and the gradient of B."""

from typing import NamedTuple, Self

from warpsmith.kernels.lora import Scaled, Target, enqueue_finish, enqueue_gradient, enqueue_projection
from warpsmith.layers.quantized import Quantized
from warpsmith.layers.workspace import Activation, Operand
from warpsmith.runtime import Queue


class FusedAdapter(NamedTuple):
    """A and sB, with no padding. In 8 bits sB is transposed, while t and dt keep 16."""

    a: Scaled
    b: Scaled
    firsts: tuple[int, ...]
    """The first row of each of the matrices that it adapts, such as q, k and v."""
    learning: tuple[Activation, Target] | None = None
    """For a backward pass: x, and where the gradient of B goes."""

    @property
    def ranks(self) -> int:
        """Of all its matrices together."""
        return int(self.a.values.shape[0])

    def quantized(self, a: Quantized, b: Quantized) -> Self:
        """The same on 8-bit copies of the padded A and sB."""
        assert a.rows is not None and b.columns is not None
        return self._replace(a=Scaled(a.rows[: self.ranks], a.inverse), b=Scaled(b.columns[: self.ranks], b.inverse))

    def forward(self, queue: Queue, x: Activation) -> None:
        """Writes t to the spare columns of x."""
        enqueue_projection(queue, x.spare(self.ranks), _rows(x.values), self.a)

    def backward(self, queue: Queue, dy: Activation, dt: Operand) -> None:
        """Writes dt and the gradient of B."""
        assert self.learning
        x, b = self.learning
        of_b, of_dt = enqueue_gradient(queue, _rows(dy.values), x.spare(self.ranks), self.firsts, self.b)
        enqueue_finish(queue, b, of_b)
        enqueue_finish(queue, Target(dt), of_dt)

    def learn_a(self, queue: Queue, x: Activation, dt: Operand, a: Target) -> None:
        """Writes the transposed gradient of A."""
        enqueue_finish(queue, a, *enqueue_gradient(queue, _rows(x.values), dt))


def _rows(x: Operand) -> Scaled:
    return Scaled(x.rows, x.inverse) if isinstance(x, Quantized) else Scaled(x)
