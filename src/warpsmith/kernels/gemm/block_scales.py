"""Scales for blocks of K, which a main loop applies as it promotes each step's sums."""

from collections.abc import Sequence
from typing import NamedTuple

from warpsmith.blocks.epilogue import EpilogueArguments
from warpsmith.blocks.fragment import QUAD, Layout, column_from_lanes
from warpsmith.blocks.mma import Scales
from warpsmith.blocks.parameters import Bundle
from warpsmith.builder import F32, I32, I64, U32, Ptr, Strided
from warpsmith.builder.compilation.signature import Parameter
from warpsmith.kernels.gemm.spec import STEP_BYTES, Accumulation, GemmSpec
from warpsmith.pointwise.spread import CHUNK

BLOCK = STEP_BYTES
"""The elements of K that share a scale, and the rows or columns that may."""


class ScaleArgument(NamedTuple):
    """The scales of an operand, whose lines are A's rows or B's columns."""

    pointer: Ptr[F32]
    batch_stride: I64
    line_stride: I32
    step_stride: I32
    last_step: U32
    shift: U32
    """From a line's number to that of its scale."""


def scale_parameters(spec: GemmSpec) -> list[Bundle]:
    """Those of A's `ScaleArgument` and of B's, if there are scales."""
    kinds = dict(zip(ScaleArgument._fields[1:], (I64, I32, I32, U32, U32), strict=True))

    def bundle(name: str) -> Bundle:
        numbers = [Parameter(f"{name}_{field}", None, kind) for field, kind in kinds.items()]
        return Bundle(ScaleArgument, [Parameter(name, Ptr, F32, (Strided,)), *numbers])

    return [bundle("a_scales"), bundle("b_scales")] if spec.is_scaled else []


def scale_registers(spec: GemmSpec, rows: int, columns: int) -> int:
    """About how many a thread needs for them, with so many rows and columns of the sums."""
    if spec.accumulation is Accumulation.SCALED_BY_ROW:
        return 6 + 3 * rows
    chunks, is_by_column = columns // CHUNK, spec.accumulation is Accumulation.SCALED_BY_COLUMN
    return spec.is_scaled * (4 + 2 * rows + chunks * (6 + CHUNK // QUAD if is_by_column else 2 + rows))


class BlockScales:
    """A warp's scales for one step at a time. Beyond an edge, they are those of the last row or column.

    `layout` has the warp's rows of the matrix, and each side's columns one after another, which start at `left`.
    """

    def __init__(
        self,
        spec: GemmSpec,
        arguments: Sequence[ScaleArgument],
        sizes: EpilogueArguments,
        batch: U32,
        layout: Layout,
        left: U32,
        first_step: U32,
    ) -> None:
        k, sides = layout.k, spec.epilogue.sides
        self._k, self._layout, self._arguments, self._first_step = k, layout, arguments, first_step
        self._is_by_column = spec.accumulation is Accumulation.SCALED_BY_COLUMN
        self._is_by_row = spec.accumulation is Accumulation.SCALED_BY_ROW
        # By column, a lane loads two of each chunk's scales, and gets those that it needs by shuffles.
        within: list[U32 | int] = [k.lane_id * 2, k.lane_id * 2 + 1] if self._is_by_column else [0]
        rows = [k.minimum(row, sizes.rows - 1) for row in layout.rows()]
        columns = [
            k.minimum(left + chunk + own, sizes.columns - 1) + sizes.columns * side
            for side in range(sides)
            for chunk in range(0, layout.width // sides, CHUNK)
            for own in within
        ]
        if self._is_by_row:
            columns = [k.const(U32, 0)]
        self._matrices = [each.pointer + batch.to(I64) * each.batch_stride for each in arguments]
        self._offsets = [
            [(line >> each.shift).to(I32) * each.line_stride for line in lines]
            for each, lines in zip(arguments, (rows, columns), strict=True)
        ]
        self._values = [[k.var(F32, 0.0) for _ in offsets] for offsets in self._offsets]

    def fetch(self, step: U32 | int) -> None:
        """Starts loading those of a step, counted from the first. With split-K, it may lie beyond the end of K."""
        k = self._k
        for each, matrix, offsets, values in zip(
            self._arguments, self._matrices, self._offsets, self._values, strict=True
        ):
            along = k.minimum(self._first_step + step, each.last_step).to(I32) * each.step_stride
            for offset, value in zip(offsets, values, strict=True):
                value.set(k.load(matrix + (offset + along)))

    def fetched(self) -> Scales:
        """Those of the last `fetch`."""
        k, layout = self._k, self._layout
        rows, held = ([each.get() for each in values] for values in self._values)
        if self._is_by_row:
            return Scales(layout.by_row([row * held[0] for row in rows]))
        columns = [
            column_from_lanes(k, held, at) if self._is_by_column else held[at // CHUNK] for at in layout.column_offsets
        ]
        return Scales(layout.by_row(rows), layout.by_column(columns))
