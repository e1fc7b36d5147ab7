"""Checks the arrays, picks the backward kernel for their shape and chip, and launches or records it."""

from collections.abc import Sequence
from typing import Any

from warpsmith.blocks.divisor import Divisor
from warpsmith.builder import F32, Record
from warpsmith.errors import LaunchError
from warpsmith.isa.chips import Feature, fullest_target
from warpsmith.kernels.attention.backward.deltas import enqueue_deltas
from warpsmith.kernels.attention.backward.five_gemms import DEFAULT_TUNINGS, Tuning, enqueue_five_gemms, pays
from warpsmith.kernels.attention.backward.hopper import make_hopper
from warpsmith.kernels.attention.backward.parameters import BackwardVariant, Finish, Heads, unchanged
from warpsmith.kernels.attention.backward.portable import make_portable
from warpsmith.kernels.attention.backward.schedule import deal
from warpsmith.kernels.attention.backward.split import make_sum_of_partials, partials_shape
from warpsmith.kernels.attention.backward.task import passes_of_keys
from warpsmith.kernels.attention.documents import bounds_argument
from warpsmith.kernels.attention.float8 import Float8Copies
from warpsmith.kernels.attention.problem import TILE, Causal, Problem, lse_parts, problem_of, require, require_rows
from warpsmith.kernels.attention.rows import with_strides
from warpsmith.rounding import ceil_div
from warpsmith.runtime import view_of
from warpsmith.runtime.queue import Queue

_DIVISOR, _HEADS = Record(Divisor), Record(Heads)


def enqueue_attention_backward(
    queue: Queue,
    q: Any,
    k: Any,
    v: Any,
    o: Any,
    lse: Any,
    do: Any,
    *,
    causal: Causal = True,
    scale: float | None = None,
    window: int | None = None,
    documents: Any = None,
    out: Sequence[Any] | None = None,
    delta: Any = None,
    finish: Finish | None = None,
    finish_arguments: Sequence[Any] = (),
    portable: bool = False,
    any_length: bool = False,
    five_gemms: bool | Tuning | None = None,
) -> tuple[Any, ...]:
    """Returns the gradients of q, k and v, given the forward pass's results `o` and `lse` and the gradient of `o`.

    They go to the three arrays `out` if given, which may be strided views but share no element with the inputs.
    If `out` is `Float8Copies`, that gets the heads of all three in turn, and nothing is written in 16 bits.
    `delta`, the float32 sums of o * do along each row, saves a launch, and then `o` is not used. `finish` changes the
    gradients before they are rounded. `any_length` is as in the forward pass. `five_gemms` chooses that kernel or
    the other, for the chips and head sizes that it takes. By default the shape and the mask choose.
    """
    problem = problem_of(q, k, v, causal, window, documents)
    shape, dtype = problem.query_shape, problem.element.dtype
    require_rows(do, "do", shape, dtype)
    parts = lse_parts(lse, problem)
    float8 = out.element_for(problem, problem.heads + 2 * problem.key_heads) if isinstance(out, Float8Copies) else None
    results = out if isinstance(out, Float8Copies) else _gradient_arrays(queue, problem, out)
    if delta is None:
        delta = enqueue_deltas(queue, problem, o, do)
    require(delta, "delta", shape[:3], F32.dtype)
    if 0 in problem.key_shape:
        return results
    if 0 in shape:  # the keys still need their zeros, and no tensor map describes an empty array
        problem, portable = problem._replace(heads=problem.key_heads, queries=0), True

    variant = BackwardVariant(
        problem.element, problem.size, problem.mask, parts, problem.group > 1, finish or unchanged, float8
    )
    heads = _HEADS.pack((Divisor.of(problem.key_heads), Divisor.of(problem.group)))
    mask = bounds_argument(queue, documents), problem.mask_sizes
    gradients = results if float8 else with_strides(*results)
    common = (*gradients, *with_strides(lse, delta), *mask, heads, problem.scale(scale))
    device, key_tiles = view_of(q).device, ceil_div(problem.keys, TILE)
    if portable or not fullest_target(device.chip).has(Feature.WGMMA):
        tasks = len(passes_of_keys(problem.size)) * key_tiles + problem.group * ceil_div(problem.queries, TILE)
        own = [*with_strides(q, do, k, v), _DIVISOR.pack(Divisor.of(tasks)), *finish_arguments]
        queue.launch(make_portable(variant), *common, *own, grid=problem.batch * problem.key_heads * tasks)
        return results
    five_gemms = pays(problem, any_length) if five_gemms is None else five_gemms
    if five_gemms and problem.size in DEFAULT_TUNINGS:
        tuning = five_gemms if isinstance(five_gemms, Tuning) else DEFAULT_TUNINGS[problem.size]
        enqueue_five_gemms(queue, problem, variant, tuning, common, (q, do, k, v), finish_arguments)
        return results
    _, split, folds, schedule, grid = deal(problem, device.sm_count, any_length)  # type: ignore[arg-type]
    partials = queue.empty(partials_shape(problem), F32.dtype) if split else 0
    own = [q, do, k, v, schedule, partials, *finish_arguments]
    queue.launch(make_hopper(variant, split, folds), *common, *own, grid=grid)
    if split:
        kernel, own = make_sum_of_partials(variant, problem.group), [partials, *with_strides(k, v), *finish_arguments]
        queue.launch(kernel, *common, *own, grid=(2 * key_tiles, problem.batch * problem.key_heads))
    return results


def _gradient_arrays(queue: Queue, problem: Problem, out: Sequence[Any] | None) -> tuple[Any, ...]:
    shapes, dtype = (problem.query_shape, problem.key_shape, problem.key_shape), problem.element.dtype
    if out is not None and len(out) != len(shapes):
        raise LaunchError(f"out must hold three arrays, for the gradients of q, k and v; got {len(out)}")
    out = [queue.empty(each, dtype) for each in shapes] if out is None else out
    for array, name, each in zip(out, ("dq", "dk", "dv"), shapes, strict=True):
        require_rows(array, name, each, dtype)
    return tuple(out)
