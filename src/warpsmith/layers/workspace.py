"""What the layers share during one batch: where launches go, and the arrays that pass between them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from warpsmith.blocks.vectors import Half
from warpsmith.builder import Kernel
from warpsmith.kernels.decoder.rows import GROUP, WARPS
from warpsmith.kernels.gemm import enqueue_gemm
from warpsmith.kernels.gemm.side_job import SideJob
from warpsmith.kernels.gemm.spec import Typical
from warpsmith.layers.quantized import Factor, Quantized, enqueue_quantize, enqueue_quantized_gemm
from warpsmith.runtime import Buffer, Queue, Window, window

Array: TypeAlias = Buffer | Window
Operand: TypeAlias = Array | Quantized
Stack: TypeAlias = tuple[int, ...]
"""Leading axes, so that one array serves several layers."""


@dataclass(frozen=True)
class Activation:
    """A row of 16-bit values for each token, and after them any spare columns, for LoRA's thin GEMMs."""

    storage: Array
    width: int
    quantized: Quantized | None = None
    """In FP8, what GEMMs take and give in its place."""
    thin: Operand | None = None
    """In FP8 the spare columns, which need a scale of their own, or 16 bits."""

    @property
    def wide(self) -> Array:
        """In 16 bits, without the spare columns."""
        return self.storage[..., : self.width]

    @property
    def values(self) -> Operand:
        """As GEMMs take them."""
        return self.quantized or self.wide

    def spare(self, columns: int) -> Operand:
        """The first so many spare columns."""
        return self.storage[..., self.width : self.width + columns] if self.thin is None else self.thin[..., :columns]

    def with_spare(self, columns: int) -> Operand:
        """The values, and so many spare columns after them."""
        return self.storage[..., : self.width + columns] if columns else self.values

    def __getitem__(self, index: int | slice) -> Self:
        """Along its first axis: of a stack, layers, and otherwise tokens."""
        quantized, thin = self.quantized and self.quantized[index], self.thin and self.thin[index]
        return type(self)(self.storage[index], self.width, quantized, thin)


class Residual(NamedTuple):
    """The residual stream before a norm."""

    x: Activation
    squares: Array
    """Partial sums of each token's squares, (width / 64, tokens)."""


@dataclass(frozen=True)
class Workspace:
    """Where one batch's launches go, and the maker of its arrays."""

    queue: Queue
    half: Half
    batch: int
    sequence: int
    """A multiple of 64."""
    portable: bool = False
    spare: int = 0
    """The spare columns of each activation."""
    positions: Array | None = None
    """Float32, for each token's RoPE. By default, its place in its sequence."""
    typical_tokens: int = 0
    """If given, kernels are chosen as if for so many, and a new length needs no new one."""

    @property
    def tokens(self) -> int:
        """How many the batch has."""
        return self.batch * self.sequence

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Array:
        """A new array of the queue's."""
        return window(self.queue.empty(shape, np.dtype(dtype)))

    def rows(self, *sizes: int) -> Array:
        """A row of 16-bit values for each token. The last size is its width."""
        return self.empty((*sizes[:-1], self.tokens, sizes[-1]), self.half.dtype)

    def numbers(self, *sizes: int) -> Array:
        """Float32 for each token. The tokens come last, so that the rows of a tile write whole sectors."""
        return self.empty((*sizes, self.tokens), np.float32)

    def activation(self, *sizes: int) -> Activation:
        """As `rows`, with the spare columns."""
        return Activation(self.rows(*sizes[:-1], sizes[-1] + self.spare), sizes[-1])

    def residual(self, x: Activation) -> Residual:
        """`x`, with room for the partial sums of its squares."""
        return Residual(x, self.numbers(x.width // GROUP))

    def by_sequence(self, rows: Operand) -> Any:
        """A view with a matrix for each sequence."""
        return rows.reshape(self.batch, self.sequence, -1)

    def quantize(self, x: Activation) -> None:
        """Makes any 8-bit copies of what a kernel other than a GEMM has written."""
        if x.quantized:
            enqueue_quantize(self.queue, x.quantized, x.wide)

    def gemm(
        self,
        a: Operand | Factor,
        b: Operand | Factor,
        epilogue: Callable[..., Any] | None,
        *operands: Any,
        out: Any,
        upward: bool = False,
        side_job: SideJob | None = None,
    ) -> None:
        """GEMMs walk the tokens down and up by turns, so that each starts with what is still in the L2 cache."""
        options: dict[str, Any] = {"upward": upward, "portable": self.portable, "typical": Typical(self.typical_tokens)}
        options["side_job"] = side_job
        outs = out if isinstance(out, tuple) else (out,)
        if any(isinstance(each, Quantized | Factor) for each in (a, *outs)):
            enqueue_quantized_gemm(self.queue, a, b, operands, epilogue, outs, **options)
        else:
            enqueue_gemm(self.queue, a, b, *operands, epilogue=epilogue, out=out, ends_short=True, **options)

    def by_token(self, kernel: Kernel, *args: object) -> None:
        """Launches a kernel that has a warp for each token."""
        self.queue.launch(kernel, *args, grid=self.tokens // WARPS)


def column(numbers: Array) -> Array:
    return numbers.reshape(-1, 1)
