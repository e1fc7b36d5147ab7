"""The arguments that all of the step's kernels take, and the accesses that they share."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple

from warpsmith.build import F32, I64, U32, Bool, Builder, Kernel, Ptr, Strided, kernel
from warpsmith.build.memory import Cache


class Layout(NamedTuple):
    width: int
    """How many neighbouring columns a thread takes together: 4 if that divides a row, else 1."""
    unit: bool
    """Whether neighbouring columns of W and x are neighbours in memory."""
    wide: bool
    """Whether one access can load `width` of them."""


@dataclass(frozen=True, eq=False)
class Columns:
    """A row of W, or x, from some column on."""

    k: Builder
    layout: Layout
    pointer: Ptr[F32]
    stride: I64

    def after(self, columns: U32) -> "Columns":
        return replace(self, pointer=self.pointer + (columns if self.layout.unit else columns.to(I64) * self.stride))

    def vector(self, ahead: int = 0, cache: Cache = "normal") -> list[F32]:
        """Loads `width` elements, from this many columns further on."""
        width, unit, wide = self.layout
        if wide:
            return self.k.load_vec(self.pointer + ahead, width, cache=cache)
        return [self.k.load(self.pointer + (at if unit else self.stride * at)) for at in range(ahead, ahead + width)]


@dataclass(frozen=True, eq=False)
class Step:
    k: Builder
    layout: Layout
    y: Ptr[F32]
    loss: Ptr[F32]
    dw: Ptr[F32]
    updated: Ptr[F32]
    w: Ptr[F32]
    x: Ptr[F32]
    t: Ptr[F32]
    eta: F32
    rows: U32
    columns: U32
    row_stride: I64
    column_stride: I64
    x_stride: I64
    t_stride: I64

    def weights(self, row: U32) -> Columns:
        """Rows past the end repeat the last."""
        start = self.w + self.k.minimum(row, self.rows - 1).to(I64) * self.row_stride
        return Columns(self.k, self.layout, start, self.column_stride)

    def inputs(self) -> Columns:
        return Columns(self.k, self.layout, self.x, self.x_stride)

    def target(self, row: U32) -> F32:
        return self.k.load(self.t + row.to(I64) * self.t_stride)

    def error(self, row: U32) -> F32:
        """y - t, once y has been stored."""
        return self.k.load(self.y + row) - self.target(row)


def padded(k: Builder, present: Bool, padding: Sequence[float], load: Callable[[], Sequence[F32]]) -> list[F32]:
    """What `load` gives where `present`. Elsewhere it does not run, and `padding` stands in."""
    values = [k.var(F32, each) for each in padding]
    with k.if_(present):
        for value, loaded in zip(values, load(), strict=True):
            value.set(loaded)
    return values


@functools.cache
def make_kernel(threads: int, layout: Layout, body: Callable[..., None], *settings: object) -> Kernel:
    """The kernel that runs `body(step, *settings)`."""

    @kernel(threads=threads, name=f"linear_step_{body.__name__}")
    def part(
        k: Builder,
        y: Ptr[F32],
        loss: Ptr[F32],
        dw: Ptr[F32],
        updated: Ptr[F32],
        w: Annotated[Ptr[F32], Strided],
        x: Annotated[Ptr[F32], Strided],
        t: Annotated[Ptr[F32], Strided],
        eta: F32,
        rows: U32,
        columns: U32,
        row_stride: I64,
        column_stride: I64,
        x_stride: I64,
        t_stride: I64,
    ) -> None:
        strides = row_stride, column_stride, x_stride, t_stride
        body(Step(k, layout, y, loss, dw, updated, w, x, t, eta, rows, columns, *strides), *settings)

    return part
