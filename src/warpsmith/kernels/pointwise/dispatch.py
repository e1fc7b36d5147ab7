"""Launches or records one call: looks at the arrays, makes the results, and deals with shared memory."""

import functools
import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from warpsmith.errors import LaunchError
from warpsmith.isa.chips import VECTOR_BYTES
from warpsmith.kernels.launching import Empty, Launch
from warpsmith.kernels.pointwise.function import ArraySpec, Choice, Function, Spec
from warpsmith.pointwise.program import argument_names
from warpsmith.runtime import ArrayView, view_of
from warpsmith.runtime.arrays import library_of
from warpsmith.runtime.buffer import Scratch
from warpsmith.runtime.view import bytes_at, overlap

COPY, ZERO = Function(operator.pos), Function(lambda: 0.0)
_OVERLAP_EFFORT = 10_000  # NumPy's measure; the exact answer can take exponential time


def launch_pointwise(
    launch: Launch,
    empty: Empty,
    function: Function,
    args: Sequence[Any],
    keywords: tuple[str, ...] = (),
    outs: Sequence[Any] | None = None,
) -> Any:
    """Returns what the function does, as arrays. The last of `args` go by these keywords."""
    given = [*args, *(outs or ())]
    views = _views(function, given, len(args), keywords)
    specs = tuple([spec_of(views[at]) if at in views else number_spec(each) for at, each in enumerate(given)])
    reorders = can_reorder(given[next(iter(views))])
    choice = function.choose(specs[: len(args)], keywords, None if outs is None else specs[len(args) :], reorders)
    if outs is None:
        given += [_new_result(empty, choice, each.dtype, reorders) for each in choice.results]
    if choice.kernel:
        if choice.program.writes or outs:
            for at in _endangered(function, choice, given, views):
                copies = [*args[:at], launch_pointwise(launch, empty, COPY, [args[at]]), *args[at + 1 :]]
                return launch_pointwise(launch, empty, function, copies, keywords, outs)
        launch(choice.kernel, *[given[at] for at in choice.positions], *choice.sizes, grid=choice.grid)
    results = given[len(args) :]
    return choice.program.returned(results)


def spec_of(view: ArrayView) -> ArraySpec:
    return ArraySpec(view.shape, view.strides, view.dtype, view.address % VECTOR_BYTES)


def is_number(value: object) -> bool:
    return type(value) is float or (library_of(value) is None and isinstance(value, Real | np.generic))


def can_reorder(array: object) -> bool:
    """Whether its library has views with the axes in another order."""
    return hasattr(array, "permute") or hasattr(array, "strides")


def number_spec(value: object) -> Spec:
    return bool if isinstance(value, bool | np.bool_) else float


def _views(function: Function, given: Sequence[Any], count: int, keywords: Sequence[str]) -> dict[int, ArrayView]:
    views: dict[int, ArrayView] = {}
    for at, each in enumerate(given):
        if at >= count or not is_number(each):
            try:
                views[at] = view_of(each, "")
            except LaunchError as error:
                name = argument_names(function.function, count, keywords)[at] if at < count else f"out[{at - count}]"
                raise LaunchError(f"{function.name}: {name}{error}") from None
    if not views:
        raise LaunchError(f"{function.name} needs an array among its arguments, to say where it runs")
    return views


def _new_result(empty: Empty, choice: Choice, dtype: np.dtype[Any], reorders: bool) -> Any:
    shape, order = choice.shape, choice.order
    if not reorders or order == tuple(range(len(order))):
        return empty(shape, dtype)
    array = empty(tuple([shape[axis] for axis in order]), dtype)
    return getattr(array, "permute", array.transpose)([order.index(axis) for axis in range(len(order))])


def _endangered(function: Function, choice: Choice, given: Sequence[Any], views: dict[int, ArrayView]) -> list[int]:
    """The inputs that one thread might write before another has read them. Outputs that overlap are refused."""
    program, count = choice.program, len(choice.program.parameters)
    written = [at for at in views if at in program.writes or at >= count]
    used = [at for at in choice.positions if at in views]
    endangered = []
    for target in written:
        for at in used:
            if at == target or (at not in written and placement(views[at]) == placement(views[target])):
                continue
            if share_memory(given[target], given[at]):
                if at in written:
                    names = [program.parameters[i].name if i < count else f"out[{i - count}]" for i in (target, at)]
                    raise LaunchError(f"{function.name}: {' and '.join(names)} are both written, but share memory")
                endangered.append(at)
    return endangered


def share_memory(first: Any, second: Any) -> bool:
    """Whether an element of one array may lie in one of the other."""
    a, b = view_of(first), view_of(second)
    # The addresses of a plan's scratch count from places of their own.
    spaces = [each.owner if isinstance(each, Scratch) else None for each in (first, second)]
    is_near = spaces[0] is spaces[1] and overlap(a.extent, b.extent)
    return is_near and _share_memory(spec_of(a), spec_of(b), b.address - a.address)


def placement(view: ArrayView) -> tuple[object, ...]:
    return view.address, view.shape, view.strides, view.dtype.itemsize


@functools.lru_cache(maxsize=1024)
def _share_memory(first: ArraySpec, second: ArraySpec, distance: int) -> bool:
    """Whether they may, with the second this many bytes after the first. NumPy solves that, and reads nothing."""
    arrays = []
    for spec, address in ((first, 2**62), (second, 2**62 + distance)):
        size = spec.dtype.itemsize
        element = bytes_at(range(address, address + size)).view(f"u{size}")
        arrays.append(as_strided(element, spec.shape, [stride * size for stride in spec.strides]))
    return np.may_share_memory(arrays[0], arrays[1], max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
