"""Finds each array's elements from their position in the result."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from warpsmith.build import I32, I64, U32, U64, Builder, Ptr, Value
from warpsmith.kernels.pointwise.layout import Access, Layout, Walk

Index = Any
"""An I32, or in a wide layout an I64."""


class Operand(NamedTuple):
    pointer: Ptr[Any]
    access: Access
    strides: Sequence[Index]


class Divisor(NamedTuple):
    length: Index
    multiplier: Any
    shift: U32

    def split(self, position: Index) -> tuple[Index, Index]:
        if isinstance(position, I32):
            high: Any = position.unsigned().high_product(self.multiplier)
        else:
            high = _high_product(position.bitcast(U64), self.multiplier)
        quotient = (high >> self.shift).bitcast(type(position))
        return quotient, position + quotient * -self.length


def _high_product(a: U64, b: U64) -> U64:
    (a_low, a_high), (b_low, b_high) = ([U64(a.trace, word, 0) for word in each.words()] for each in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 0xFFFFFFFF) >> 32)


def size_parameters(layout: Layout) -> list[tuple[str, type[Value]]]:
    """The names and types of the numbers that `plan_layout` gives."""
    index, multiplier = (I64, U64) if layout.is_wide else (I32, U32)
    sizes: list[tuple[str, type[Value]]] = [("count", index), ("tiles", U32)]
    for axis in range(1, layout.axes):
        sizes += [(f"length_{axis}", index), (f"multiplier_{axis}", multiplier), (f"shift_{axis}", U32)]
    for at, access in enumerate(layout.accesses):
        sizes += [(f"stride_{at}_{axis}", index) for axis in range(layout.axes) if access.walk.is_strided]
    return sizes


class Walker:
    def __init__(self, k: Builder, layout: Layout, pointers: Sequence[Ptr[Any]], sizes: Iterator[Any]) -> None:
        self._k, self._straddles = k, layout.straddles
        self._divisors = [Divisor(next(sizes), next(sizes), next(sizes)) for _ in range(1, layout.axes)]
        self.operands = [
            Operand(pointer, access, [next(sizes) for _ in range(layout.axes) if access.walk.is_strided])
            for pointer, access in zip(pointers, layout.accesses, strict=True)
        ]

    def load(self, operand: Operand, position: Index, ahead: int, run: int) -> list[Value]:
        """The `run` elements from `position + ahead`. One that repeats is the same object each time."""
        k, walk = self._k, operand.access.walk
        if self._straddles and walk.is_strided and run > 1:
            return self._load_across_rows(operand, position + ahead, run)
        first = self.pointer(operand, position, ahead)
        if operand.access.is_vector:
            return k.load_vec(first, run)
        if walk in (Walk.CONSTANT, Walk.REPEATED):
            return [k.load(first)] * run
        return [k.load(self._along_row(operand, first, step)) for step in range(run)]

    def pointer(self, operand: Operand, position: Index, ahead: int) -> Ptr[Any]:
        if operand.access.walk is Walk.CONSTANT:
            return operand.pointer
        if operand.access.walk is Walk.DENSE:
            return operand.pointer + position + ahead
        return operand.pointer + self._offset(operand, self._coordinates(position + ahead))  # type: ignore[no-any-return]

    def _load_across_rows(self, operand: Operand, position: Index, run: int) -> list[Value]:
        """A run is no longer than a row, so each element is in the row of its first or of its last."""
        k, start, end = self._k, self._coordinates(position), self._coordinates(position + (run - 1))
        first, last = self._offset(operand, start), self._offset(operand, end)
        in_first_row = self._divisors[-1].length - start[-1] if self._divisors else position.like(run)
        if operand.access.walk is Walk.REPEATED:
            a, b = k.load(operand.pointer + first), k.load(operand.pointer + last)
            return [a, *[k.select(in_first_row > step, a, b) for step in range(1, run - 1)], b]
        # Where the run would start if it were all in the row of its last element.
        before = last - (run - 1) * (1 if operand.access.walk is Walk.ROWS else operand.strides[-1])
        starts = [first, *[k.select(in_first_row > step, first, before) for step in range(1, run - 1)], before]
        return [k.load(self._along_row(operand, operand.pointer + each, step)) for step, each in enumerate(starts)]

    def _along_row(self, operand: Operand, pointer: Ptr[Any], steps: int) -> Ptr[Any]:
        distance: Index | int = operand.strides[-1] * steps if steps and operand.access.walk is Walk.STEPPED else steps
        return pointer + distance

    def _coordinates(self, position: Index) -> list[Index]:
        coordinates: list[Index] = []
        for divisor in reversed(self._divisors):
            position, within = divisor.split(position)
            coordinates.insert(0, within)
        return [position, *coordinates]

    def _offset(self, operand: Operand, coordinates: Sequence[Index]) -> Index:
        along = {Walk.ROWS: 1, Walk.REPEATED: 0}.get(operand.access.walk, operand.strides[-1])
        offset = coordinates[-1] * along
        for coordinate, stride in zip(coordinates[:-1], operand.strides, strict=False):
            offset += coordinate * stride
        return offset
