"""Launches or records one GEMM: checks the arrays, makes the results, and chooses the main loop."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from warpsmith.blocks.mma import K_BYTES
from warpsmith.builder import F32
from warpsmith.builder.statements.matrices import FLOAT8
from warpsmith.errors import LaunchError
from warpsmith.isa.chips import Chip, Feature, fullest_target
from warpsmith.kernels.gemm import hopper
from warpsmith.kernels.gemm import portable as portable_loop
from warpsmith.kernels.gemm.call import EpilogueFunction, GemmCall, GemmResult, Shaped, element_of, matmul
from warpsmith.kernels.gemm.side_job import SideJob
from warpsmith.kernels.gemm.spec import MainLoop, Typical, Work
from warpsmith.kernels.gemm.split_k import enqueue_split_k
from warpsmith.kernels.gemm.work import Stager, work_for
from warpsmith.kernels.pointwise.aliasing import placement, refuse_stale_reads, share_memory
from warpsmith.kernels.pointwise.dispatch import COPY, ZERO, enqueue_pointwise, is_number
from warpsmith.kernels.pointwise.function import overlaps_itself, spec_of
from warpsmith.kernels.pointwise.summation import enqueue_sum
from warpsmith.rounding import ceil_div, round_up
from warpsmith.runtime import device_of, view_of
from warpsmith.runtime.queue import Queue


def enqueue_gemm(
    queue: Queue,
    a: Any,
    b: Any,
    *operands: Any,
    epilogue: EpilogueFunction | None = None,
    out: Any = None,
    dtype: Any = None,
    portable: bool = False,
    upward: bool = False,
    typical: Typical | None = None,
    ends_short: bool = False,
    block_scales: Sequence[Any] | None = None,
    fast_accumulation: bool = False,
    tf32: bool = False,
    side_job: SideJob | None = None,
) -> Any:
    """`epilogue(a @ b, *operands)`, as arrays.

    `out` has an array for each result, or `None` for a new one. `portable` keeps to mma.sync on any chip.
    `upward` starts with the last rows, which are still in the L2 cache if the kernel before has just written them.
    `typical` sizes choose the kernel in place of the arrays' own.
    `ends_short` allows a kernel of its own for a K that ends within a step, which multiplies no padding.
    A `side_job` runs under the GEMM, or where that has no warps to spare, before it.
    The other options are those of `ws.ops.matmul`.
    """
    scales = checked_pair(block_scales)
    shaped_scales = [_shaped_or_number(each, "block_scales") for each in scales]
    call = GemmCall(*_shaped(a, b, operands), epilogue or matmul, dtype, shaped_scales, tf32)
    given, outs = [a, b, *operands, *scales], _checked_outs(call, out)
    chip = device_of(*[each for each in (*given, *outs) if each is not None and not is_number(each)]).chip
    loop = _main_loop(call, chip, portable)
    for at in _endangered(call, given, outs):
        given[at] = enqueue_pointwise(queue, COPY, [given[at]])
    targets = [
        each if each is not None and result.shape == result.output.shape else _new_target(queue, result)
        for result, each in zip(call.results, outs, strict=True)
    ]
    if 0 not in (*call.batch, call.rows, call.columns):
        outputs = [(each, given[1 + at]) for at, each in call.writes.items()]
        outputs += zip([each.output for each in call.results], targets, strict=True)
        stager = Stager(queue)
        work = work_for(call, stager, given, outputs, fast_accumulation)
        work = work._replace(upward=upward, typical=typical or Typical(), side_job=side_job)
        _run(queue, work, loop, ends_short and loop is hopper)
        stager.deliver()
    elif any(0 not in each.output.shape for each in call.results):
        raise LaunchError(f"{call.program.name} returns a value for each row, so the product needs a column")
    elif side_job:
        side_job.enqueue_alone(queue)
    results = [_finished(queue, *each) for each in zip(call.results, targets, outs, strict=True)]
    return call.program.returned(results)


def checked_pair(block_scales: Sequence[Any] | None) -> Sequence[Any]:
    """A's scales and B's, or nothing."""
    if block_scales is not None and not (isinstance(block_scales, tuple | list) and len(block_scales) == 2):
        raise LaunchError("matmul: block_scales must be a tuple of two arrays, the scales of a and those of b")
    return block_scales or ()


def multiplies_float8(chip: Chip, portable: bool) -> bool:
    """Whether the main loop that this chip would get can."""
    by_mma = chip.has(Feature.QMMA) or chip.has(Feature.SCALED_MMA)
    return by_mma or (fullest_target(chip).has(Feature.WGMMA) and not portable)


def _main_loop(call: GemmCall, chip: Chip, portable: bool) -> MainLoop:
    has_wgmma = fullest_target(chip).has(Feature.WGMMA)
    if has_wgmma and not portable:
        return hopper
    if call.elements[0] in FLOAT8 and not multiplies_float8(chip, portable):
        advice = "leave out portable=True" if has_wgmma else "convert a and b to bfloat16"
        raise LaunchError(f"matmul: {chip} has no mma.sync for 8-bit floats; {advice}")
    return portable_loop


def _run(queue: Queue, work: Work, loop: MainLoop, ends_short: bool) -> None:
    wanted = loop.splits(work) if work.k_size else 0
    splits = wanted and ceil_div(work.k_size, work.k_share(wanted))
    if any(work.typical):
        work = work._replace(typical=work.typical._replace(splits=wanted))
    is_whole = (work.typical.splits or splits) == 1
    if work.side_job and not (is_whole and loop is hopper):
        work.side_job.enqueue_alone(queue)
        work = work._replace(side_job=None)
    if is_whole:
        loop.enqueue(queue, _with_last_step(work) if ends_short else work, 1)
    else:
        enqueue_split_k(queue, work, loop, splits)


def _with_last_step(work: Work) -> Work:
    spec = work.spec
    last = round_up(work.k_size, K_BYTES // spec.element_bytes) % spec.k_step
    return work._replace(spec=dataclasses.replace(spec, last_step=last)) if work.k_size > 2 * spec.k_step else work


def _shaped(a: Any, b: Any, operands: Sequence[Any]) -> tuple[Shaped, Shaped, list[Shaped | None]]:
    others = [_shaped_or_number(each, f"operand {at + 1}") for at, each in enumerate(operands)]
    return _shaped_array(a, "a"), _shaped_array(b, "b"), others


def _shaped_array(array: Any, name: str) -> Shaped:
    view = view_of(array, f"matmul: {name}")
    return Shaped(view.shape, view.dtype)


def _shaped_or_number(value: Any, name: str) -> Shaped | None:
    return None if is_number(value) else _shaped_array(value, name)


def _checked_outs(call: GemmCall, out: Any) -> list[Any]:
    count = len(call.results)
    outs = [None] * count if out is None else list(out) if isinstance(out, tuple | list) else [out]
    if len(outs) != count:
        raise LaunchError(f"{call.program.name} has {count} results, but out has {len(outs)} arrays")
    for at, (result, each) in enumerate(zip(call.results, outs, strict=True)):
        if each is not None:
            view = view_of(each, f"matmul: out[{at}]")
            call.check_type(result, element_of(view.dtype, f"out[{at}]", is_written=True))
            if view.shape != result.shape:
                raise LaunchError(f"{call.program.name}: out[{at}] must be {result.shape}; got {view.shape}")
    return outs


def _endangered(call: GemmCall, given: Sequence[Any], outs: Sequence[Any]) -> list[int]:
    """The inputs that one block might write before another has read them. Outputs that overlap are refused."""
    name, parameters = call.program.name, call.program.parameters
    written = {parameters[at].name: given[1 + at] for at in call.writes}
    written |= {f"out[{at}]": each for at, each in enumerate(outs) if each is not None}
    for at, (first, array) in enumerate(written.items()):
        if not view_of(array).writable or overlaps_itself(spec_of(view_of(array))):
            raise LaunchError(f"{name}: {first} is written, but is read-only or its elements share memory; pass a copy")
        for second in list(written)[at + 1 :]:
            if share_memory(array, written[second]):
                raise LaunchError(f"{name}: {first} and {second} are both written, but share memory")
    refuse_stale_reads(call.program, {at: given[1 + at] for at in call.operands})
    read = dict.fromkeys([0, 1, *range(1 + len(parameters), len(given))], False)
    read |= {1 + at: each.is_tile for at, each in call.operands.items() if at not in call.writes}
    return [
        at
        for at, is_tile in read.items()
        for array in written.values()
        if share_memory(given[at], array)
        and not (is_tile and placement(view_of(given[at])) == placement(view_of(array)))
    ]


def _new_target(queue: Queue, result: GemmResult) -> Any:
    return queue.empty(
        result.output.shape, result.element.dtype if result.shape == result.output.shape else np.dtype("f4")
    )


def _finished(queue: Queue, result: GemmResult, target: Any, out: Any) -> Any:
    """Makes one result of the partial sums or maxima that the GEMM has left."""
    if result.shape == result.output.shape:
        return target
    if 0 in result.output.shape:
        return enqueue_pointwise(queue, ZERO, [], outs=[queue.empty(result.shape, F32.dtype) if out is None else out])
    total = enqueue_sum(queue, target, result.output.shape, F32, result.shape, F32, greatest=result.is_greatest)
    return total if out is None else enqueue_pointwise(queue, COPY, [total], outs=[out])
