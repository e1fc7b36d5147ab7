"""What a main loop is given, once the dispatch has put every array in a form that all loops can take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol

from warpsmith.blocks.epilogue import Epilogue
from warpsmith.builder import F32, I32
from warpsmith.builder.statements.matrices import sums_type
from warpsmith.isa.chips import VECTOR_BYTES, Chip
from warpsmith.kernels.gemm.side_job import SideJob
from warpsmith.pointwise import Element
from warpsmith.rounding import ceil_div
from warpsmith.runtime import window
from warpsmith.runtime.queue import Queue

ALIGNMENT = VECTOR_BYTES
"""In bytes, of each matrix and of its rows in memory."""
STEP_BYTES = 128
"""Of K in one step of a main loop: a row of the widest swizzle. Split-K cuts only between steps."""


class Accumulation(Enum):
    """What becomes of the tensor cores' sums."""

    DIRECT = auto()
    """They run over all of K."""
    PROMOTED = auto()
    """After each step they are added to a float32 total."""
    SCALED = auto()
    """The same, times a scale for their row and one for their 64 columns."""
    SCALED_BY_COLUMN = auto()
    SCALED_BY_ROW = auto()
    """All the columns have one scale."""


@dataclass(frozen=True)
class GemmSpec:
    """All that a kernel is built for, apart from its tiling."""

    a_element: Element
    b_element: Element
    """They differ only among 8-bit floats."""
    a_transposed: bool
    """Whether A is M-major: its M, and not its K, runs through memory."""
    b_transposed: bool
    """Whether B is K-major, as in `x @ weight.T`."""
    epilogue: Epilogue
    accumulation: Accumulation
    last_step: int = 0
    """If not 0, K is not split, takes at least three steps, and has at most so many elements in the last."""

    @property
    def name(self) -> str:
        """What the names of its kernels start with."""
        return self.epilogue.program.name

    @property
    def element_bytes(self) -> int:
        """Of one element of an operand."""
        return self.a_element.dtype.itemsize

    @property
    def terms(self) -> type[F32] | type[I32]:
        """The type in which the tensor cores add."""
        return sums_type(self.a_element, self.b_element) or F32

    @property
    def sums(self) -> type[F32] | type[I32]:
        """That of the product."""
        return F32 if self.is_promoted else self.terms

    @property
    def is_promoted(self) -> bool:
        """Whether the main loop keeps a float32 total beside the tensor cores' sums."""
        return self.accumulation is not Accumulation.DIRECT

    @property
    def is_scaled(self) -> bool:
        """Whether each step has scales."""
        return self.accumulation not in (Accumulation.DIRECT, Accumulation.PROMOTED)

    @property
    def swapped(self) -> "GemmSpec":
        """That of B^T @ A^T."""
        turned = replace(self, a_transposed=not self.b_transposed, b_transposed=not self.a_transposed)
        return replace(turned, a_element=self.b_element, b_element=self.a_element)

    @property
    def k_step(self) -> int:
        """The elements of K in one step."""
        return STEP_BYTES // self.element_bytes


class Typical(NamedTuple):
    """Sizes for which to choose the kernel, so that one serves calls in which they vary. 0 is the call's own."""

    rows: int = 0
    """Of the whole batch."""
    k_size: int = 0
    splits: int = 0
    """Those of the typical call, once they are known."""


class Work(NamedTuple):
    """Every matrix is a view of three axes, with the batch first. That has a stride of 0 where it is broadcast.

    No size but K is 0, and any may be ragged.
    """

    spec: GemmSpec
    chip: Chip
    batch: int
    rows: int
    columns: int
    """Of one side."""
    k_size: int
    a: Any
    bs: list[Any]
    """One for each of the epilogue's sides."""
    tiles_in: list[Any]
    tiles_out: list[Any]
    """Their rows are contiguous, and `columns` rounded up to whole pieces of 16 bytes long.

    With split-K, they have a matrix for each split of each product.
    """
    small: list[Any]
    """The arguments for the epilogue's own parameters."""
    scales: Sequence[Any] = ()
    """Those for `scale_parameters`."""
    upward: bool = False
    """Whether to start with the last rows."""
    typical: Typical = Typical()
    side_job: SideJob | None = None
    """Only for the Hopper loop."""

    @property
    def as_typical(self) -> "Work":
        """What its kernel is chosen for."""
        rows, k_size, _ = self.typical
        return self._replace(batch=1 if rows else self.batch, rows=rows or self.rows, k_size=k_size or self.k_size)

    @property
    def swapped(self) -> "Work":
        """B^T @ A^T, for an epilogue that treats all elements alike. Its results stay as they are stored."""
        (b,), (rows, columns, *numbers) = self.bs, self.small
        sizes = self._replace(spec=self.spec.swapped, rows=self.columns, columns=self.rows)
        return sizes._replace(a=window(b).T, bs=[window(self.a).T], small=[columns, rows, *numbers])

    def k_share(self, splits: int) -> int:
        """How much of K each split takes, but for the last."""
        return ceil_div(self.k_size, splits * self.spec.k_step) * self.spec.k_step


class MainLoop(Protocol):
    """The modules `hopper` and `portable`."""

    def splits(self, work: Work) -> int:
        """Into how many parts it would cut K."""

    def enqueue(self, queue: Queue, work: Work, splits: int) -> None:
        """Launches or records its kernel."""
