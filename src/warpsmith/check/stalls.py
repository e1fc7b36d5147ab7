"""Instructions that issue too soon after one whose latency is fixed."""

import functools
from collections.abc import Iterator

from warpsmith.check.finding import Finding, Kind
from warpsmith.check.program import Program, Trail, place, subject
from warpsmith.check.step import Step, whole
from warpsmith.isa.control import MAX_STALL
from warpsmith.isa.operands import UP, UR, File, P, R
from warpsmith.isa.timing import Timing, Unit

_FILES = [(file, whole(file)) for file in (R, P, UR, UP)]
_WORDING = {
    Kind.READ_AFTER_WRITE: ("read", "write", "the old value may be read"),
    Kind.WRITE_AFTER_WRITE: ("overwritten", "write", "the earlier result may land last"),
    Kind.WRITE_AFTER_READ: ("overwritten", "read", "the earlier instruction may see the new value"),
}


def short_stalls(program: Program) -> Iterator[Finding]:
    for at, step in program.steps.items():
        if not step.late and step.cycles < (reach := _reach(program.timing, step)):
            yield from _too_close(program, at, reach)


def _reach(timing: Timing, step: Step) -> int:
    """The distance from which nothing can depend on this instruction's timing."""
    reach = _read_reach(timing, step.unit) if step.sources else 0
    for file, registers in _FILES:
        if step.writes & registers:
            reach = max(reach, _write_reach(timing, file, step.unit))
    return reach


@functools.cache
def _read_reach(timing: Timing, reader: Unit) -> int:
    return max(timing.write_after_read(file, reader, writer) for file, _ in _FILES for writer in Unit)


@functools.cache
def _write_reach(timing: Timing, file: File, writer: Unit) -> int:
    reads = (timing.read_after_write(file, writer, unit, guard=file in (P, UP)) for unit in Unit)
    return max(*reads, *(timing.write_after_write(file, writer, unit) for unit in Unit))


def _too_close(program: Program, start: int, reach: int) -> Iterator[Finding]:
    """Follows every path from one instruction for `reach` cycles."""
    steps, jumps, first = program.steps, program.jumps, program.steps[start]
    lanes = 0 if first.writes & first.guard else first.lanes
    paths = [(start + 1, first.cycles, first.writes, lanes, Trail(start))]
    seen = set()
    while paths:
        at, distance, results, lanes, trail = paths.pop()
        while distance < reach and at < program.end:
            step = steps[at]
            related = step.reads & results or step.writes & (results | first.sources)
            if related and not (lanes and step.lanes == -lanes):
                for kind, registers, needed in _dependences(program.timing, first, step, results):
                    if distance < needed:
                        yield _finding(program, kind, at, trail, registers, distance, needed)
                if not step.guard:
                    results &= ~step.writes
            if step.writes & first.guard:
                lanes = 0
            distance += step.cycles
            if at in jumps:
                for target in jumps[at]:
                    if (state := (target, distance, results, lanes)) not in seen:
                        seen.add(state)
                        paths.append((*state, trail.across(at, target)))
                break
            at += 1


def _dependences(timing: Timing, first: Step, second: Step, results: int) -> Iterator[tuple[Kind, int, int]]:
    """The kind, the registers and the least distance of each. `results` are those not yet overwritten."""
    a, b = first.unit, second.unit
    related = second.reads & results | second.writes & (results | first.sources)
    for file, in_file in _FILES:
        if related & in_file:
            if registers := second.guard & results & in_file:
                yield Kind.READ_AFTER_WRITE, registers, timing.read_after_write(file, a, b, guard=True)
            if registers := second.sources & results & in_file:
                yield Kind.READ_AFTER_WRITE, registers, timing.read_after_write(file, a, b)
            if registers := second.writes & results & in_file:
                yield Kind.WRITE_AFTER_WRITE, registers, timing.write_after_write(file, a, b)
            if registers := second.writes & first.sources & in_file:
                yield Kind.WRITE_AFTER_READ, registers, timing.write_after_read(file, a, b)


def _finding(
    program: Program, kind: Kind, at: int, trail: Trail, registers: int, distance: int, needed: int
) -> Finding:
    happens, earlier, outcome = _WORDING[kind]
    first = program.steps[trail.start]
    stall = first.cycles + needed - distance
    if stall <= MAX_STALL:
        yields = " with the yield flag" * (first.cycles < first.instruction.ctl.stall)
        fix = f"set stall={stall}{yields} at {place(trail.start)}."
    else:
        fix = f"add {_cycles(needed - distance)} between {place(trail.start)} and {place(at)}, with a NOP."
    return program.finding(
        kind,
        f"{subject(registers)} {happens} {_cycles(distance)} after a {earlier} that needs {needed}",
        at,
        trail,
        registers,
        reason=f"The hardware does not wait for a fixed-latency {earlier}, so {outcome}.",
        fix=fix,
    )


def _cycles(count: int) -> str:
    return f"{count} cycle{'s' * (count != 1)}"
