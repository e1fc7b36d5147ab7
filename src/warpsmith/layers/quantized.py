"""Matrices in 8 bits, and the GEMM that takes them wherever a layer would give a 16-bit array.

A layer's epilogue is the same in either case: it sees true values, and what it returns is scaled and cast here.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

from warpsmith.blocks.vectors import HALVES
from warpsmith.builder import F32, maths
from warpsmith.builder.types.narrow import Float8
from warpsmith.kernels.decoder.quantize import grid_of, make_quantize, with_stack_strides
from warpsmith.kernels.gemm import enqueue_gemm
from warpsmith.kernels.gemm.call import matmul
from warpsmith.pointwise import Expr
from warpsmith.pointwise import epilogue as ep
from warpsmith.pointwise.folding import folded
from warpsmith.pointwise.program import name_of, values_in
from warpsmith.pointwise.spread import BAND, CHUNK
from warpsmith.runtime import Buffer, Queue, Window, view_of

Array: TypeAlias = Buffer | Window

LONGEST_FAST_SUM = 2048
"""Longer ones are promoted. Up to here the tensor cores' own sums lose 0.1%, or 1.2% if all terms have one sign."""


@dataclass(frozen=True)
class Quantized:
    """A matrix or a stack of them, each times a scale. It has whichever copies its readers need.

    Tensor cores take 8 bits only along K, so a sum over a row reads `rows`, and one down a column reads `columns`.
    """

    element: type[Float8]
    scale: Array
    """Float32, (..., 1, 1)."""
    inverse: Array
    maxima: Array
    """Where its writer leaves the largest magnitude of every 16 rows by 64 columns."""
    rows: Array | None = None
    columns: Array | None = None
    """Its transpose."""
    wide: Array | None = None
    """In 16 bits, with no scale."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of its `rows`."""
        *stack, down, across = self.maxima.shape
        return (*stack, down * BAND, across * CHUNK)

    def __getitem__(self, index: Any) -> Self:
        """Integers and slices, after an optional `...`. A slice of a matrix takes whole blocks of `maxima`."""
        parts, rank = list(index) if isinstance(index, tuple) else [index], len(self.shape)
        parts = [slice(None)] * (rank + 1 - len(parts)) + parts[1:] if parts[0] is ... else parts
        *stack, down, across = parts + [slice(None)] * (rank - len(parts))
        spans = [range(length)[part] for length, part in zip(self.shape[-2:], (down, across), strict=True)]
        blocks = [slice(span.start // unit, span.stop // unit) for span, unit in zip(spans, (BAND, CHUNK), strict=True)]
        places = {"rows": (down, across), "wide": (down, across), "columns": (across, down), "maxima": blocks}
        places |= {"scale": (...,), "inverse": (...,)}
        arrays = {name: getattr(self, name) for name in places if getattr(self, name) is not None}
        return dataclasses.replace(self, **{name: each[*stack, *places[name]] for name, each in arrays.items()})

    @property
    def T(self) -> "Factor":
        """As an operand of a GEMM."""
        return Factor(self.columns, self.rows, self.inverse)

    def reshape(self, *shape: int) -> "Factor":
        """As A of a GEMM."""
        return Factor(None if self.rows is None else self.rows.reshape(shape), None, self.inverse)


class Factor(NamedTuple):
    """All that a GEMM needs of A or B."""

    rows: Array | None
    columns: Array | None
    inverse: Array


def enqueue_quantize(queue: Queue, target: Quantized, source: Array) -> None:
    """Writes the 8-bit copies of a 16-bit array."""
    arrays = with_stack_strides(target.rows, target.columns, target.maxima, source)
    kernel = make_quantize(HALVES[source.dtype.name], target.element)
    queue.launch(kernel, *arrays, target.scale, grid=grid_of(source.shape))


def enqueue_quantized_gemm(
    queue: Queue,
    a: Array | Quantized | Factor,
    b: Array | Quantized | Factor,
    operands: Sequence[Any],
    epilogue: Callable[..., Any] | None,
    out: Sequence[Any],
    **options: Any,
) -> None:
    """`enqueue_gemm`, where A and B, any operand and any result may be `Quantized`."""
    numbers: dict[object, Array] = {}

    def numbered(number: Array) -> int:
        numbers.setdefault(view_of(number), number)
        return [*numbers].index(view_of(number))

    inverses: tuple[int, ...] = ()
    if isinstance(a, Quantized | Factor) and isinstance(b, Quantized | Factor):
        assert a.rows is not None and b.columns is not None
        inverses, a, b = (numbered(a.inverse), numbered(b.inverse)), a.rows, b.columns.T
        options["fast_accumulation"] = a.shape[-1] <= LONGEST_FAST_SUM
    reads = tuple(numbered(each.inverse) if isinstance(each, Quantized) else None for each in operands)
    writes, targets, maxima = list[_Copies | None](), list[Array](), dict[int, Array]()
    for each in out:
        if isinstance(each, Quantized):
            copies = each.wide, each.rows, each.columns
            writes.append(_Copies(each.element, numbered(each.scale), *[copy is not None for copy in copies]))
            targets += [copy for copy in copies if copy is not None]
            maxima.setdefault(numbered(each.scale), each.maxima)
        else:
            writes.append(None)
            targets.append(each)
    given = [each.rows if isinstance(each, Quantized) else each for each in operands]
    by_row = tuple(getattr(each, "shape", ())[-1:] in ((), (1,)) for each in operands)
    converting = _converting(epilogue or matmul, inverses, reads, by_row, tuple(writes))  # type: ignore[arg-type]  # a class is hashable
    results = (*targets, *maxima.values())
    enqueue_gemm(queue, a, b, *given, *numbers.values(), epilogue=converting, out=results, **options)


class _Copies(NamedTuple):
    element: type[Float8]
    scale: int
    wide: bool
    rows: bool
    columns: bool


@functools.cache
def _converting(
    epilogue: Callable[..., Any],
    inverses: tuple[int, ...],
    reads: tuple[int | None, ...],
    by_row: tuple[bool, ...],
    writes: tuple[_Copies | None, ...],
) -> Callable[..., tuple[Expr, ...]]:
    """The integers are places among the scales and inverses, which follow the epilogue's own operands.

    `by_row` marks the operands that are numbers or single columns.
    """

    def converting(product: Expr, *arguments: Expr) -> tuple[Expr, ...]:
        numbers = arguments[len(reads) :]
        scales = [each.node for each in numbers]
        if inverses:
            product = product * (inverse := numbers[inverses[0]] * numbers[inverses[1]])
            scales.append(inverse.node)
        operands = [
            each if at is None else each.to(F32) * numbers[at] for each, at in zip(arguments, reads, strict=False)
        ]
        results: list[Any] = []
        largest: dict[int, Expr] = {}  # results with one scale are parts of one matrix, and share their maxima
        for value, copies in zip(values_in(epilogue(product, *operands)), writes, strict=True):
            if copies is None:
                results.append(value)
                continue
            assert isinstance(value, Expr)
            narrow, at = (value * numbers[copies.scale]).to(copies.element), copies.scale
            results += [value] * copies.wide + [narrow] * copies.rows + [ep.transposed(narrow)] * copies.columns
            largest[at] = maths.maximum(largest[at], abs(value)) if at in largest else abs(value)
        results += map(ep.block_maxima, largest.values())
        return tuple(folded(results, scales, [each.node for each in itertools.compress(arguments, by_row)]))

    converting.__name__ = f"{name_of(epilogue)}_float8"
    return converting
