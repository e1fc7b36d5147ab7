"""An epilogue's tiles by ordinary loads and stores, for the kernels that have no TMA."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from warpsmith.blocks.epilogue import Epilogue
from warpsmith.blocks.fragment import Fragment, Layout
from warpsmith.blocks.shared_tile import SharedTile
from warpsmith.blocks.tile_copy import store_tile
from warpsmith.build import I32, U32, U64, Bool, Ptr, Strided
from warpsmith.build.matrices import PAIRS
from warpsmith.build.signature import Parameter
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.pointwise import Element
from warpsmith.runtime import view_of


class Matrices(NamedTuple):
    """A batch of matrices as a kernel sees it: `stride` is that of the axis which does not run through memory."""

    pointer: Ptr[Any]
    batch_stride: U64
    stride: U64

    @staticmethod
    def parameters(name: str, elements: Sequence[Element]) -> list[Parameter]:
        names = [name] if len(elements) == 1 else [f"{name}{at}" for at in range(len(elements))]
        return [
            parameter
            for each, element in zip(names, elements, strict=True)
            for parameter in (
                Parameter(each, Ptr, element, (Strided,)),
                Parameter(f"{each}_batch_stride", None, U64, ()),
                Parameter(f"{each}_stride", None, U64, ()),
            )
        ]

    @staticmethod
    def arguments(arrays: Sequence[Any], transposed: bool = False) -> list[Any]:
        strides = [view_of(array).strides for array in arrays]
        return [x for array, own in zip(arrays, strides, strict=True) for x in (array, own[0], own[1 + transposed])]

    @classmethod
    def take(cls, given: Iterator[Any], count: int) -> "list[Matrices]":
        return [cls(next(given), next(given), next(given)) for _ in range(count)]

    def at(self, batch: U32, line: U32, along: U32) -> Ptr[Any]:
        return self.pointer + (batch.to(U64) * self.batch_stride + line.to(U64) * self.stride + along.to(U64))


def tile_parameters(epilogue: Epilogue) -> list[Parameter]:
    return Matrices.parameters("tile", epilogue.tiles_in) + Matrices.parameters("out", epilogue.tiles_out)


class Window:
    """A warp's rectangle of the product. Unless `is_ragged`, the rows are whole pieces of 16 bytes."""

    def __init__(self, layout: Layout, rows: U32, columns: U32, is_ragged: bool) -> None:
        self.k, self.layout, self._rows, self._columns, self._is_ragged = layout.k, layout, rows, columns, is_ragged
        self._run = 1 if is_ragged else 2

    def load(self, matrices: Matrices, batch: U32) -> Fragment[Any]:
        """Beyond an edge, it has zeros."""
        k, element = self.k, matrices.pointer.element
        kind = element if self._is_ragged else PAIRS.get(element, element)
        values: list[Any] = []
        for pointer, is_inside in self._runs(matrices, batch):
            run = [k.var(kind, 0.0) for _ in range(self._run * element.dtype.itemsize // kind.dtype.itemsize)]
            with k.if_(is_inside):
                for variable, value in zip(run, k.load_vec(pointer.cast(kind), len(run)), strict=True):
                    variable.set(value)
            values += [variable.get() for variable in run]
        if kind in PAIRS:
            values = [PAIRS[kind](k.trace, kind.packed(values[at : at + 2])) for at in range(0, len(values), 2)]
        return Fragment(self.layout, values)

    def store(self, matrices: Matrices, batch: U32, fragment: Fragment[Any], staging: SharedTile[Any]) -> None:
        """`staging` is the warp's own, through which 16-bit results go so that they leave in whole lines."""
        k, layout, element = self.k, self.layout, matrices.pointer.element
        if self._is_ragged or not fragment.is_packed:
            self._store_directly(matrices, batch, fragment)
            return
        top, left = (U32.coerce(k.trace, each) for each in (layout.first_row, layout.first_column))
        staging = replace(staging, pointer=staging.pointer.cast(element))
        k.sync_warp()
        Fragment(replace(layout, first_row=0, first_column=0), fragment.values).store(staging)
        k.sync_warp()
        edges = {"rows": self._rows - top, "columns": self._columns - left}
        store_tile(k, matrices.at(batch, top, left), matrices.stride, staging, threads=WARP_SIZE, **edges)

    def _store_directly(self, matrices: Matrices, batch: U32, fragment: Fragment[Any]) -> None:
        k, values = self.k, fragment.values
        if fragment.is_packed:
            values = [pair.element.within(k.trace, pair.word(), byte) for pair in values for byte in (0, 2)]
        for at, (pointer, is_inside) in enumerate(self._runs(matrices, batch)):
            with k.if_(is_inside):
                k.store_vec(pointer, values[at * self._run : (at + 1) * self._run])

    def _runs(self, matrices: Matrices, batch: U32) -> Iterator[tuple[Ptr[Any], Bool]]:
        """For each access in the order of a fragment's values: where it goes, and whether that is inside."""
        layout, left = self.layout, self.layout.corner[1]
        pointers = [matrices.at(batch, row, left) for row in layout.rows()]
        room = [self.k.select(row < self._rows, (self._columns - left).bitcast(I32), 0) for row in layout.rows()]
        offsets = layout.column_offsets
        for row, column in layout.places[:: self._run]:
            yield pointers[row] + offsets[column], room[row] > offsets[column]
