"""Instructions that issue too soon after one whose latency is fixed."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from warpsmith.check.finding import Finding, Kind
from warpsmith.check.program import Program, Trail, place, subject
from warpsmith.check.step import DATA_FILES, Step, group, members
from warpsmith.isa.control import MAX_STALL
from warpsmith.isa.operands import UP, File, P, Reg, register_of
from warpsmith.isa.timing import Timing, Unit, Word

_WORDING = {
    Kind.READ_AFTER_WRITE: ("read", "write", "the old value may be read"),
    Kind.WRITE_AFTER_WRITE: ("overwritten", "write", "the earlier result may land last"),
    Kind.WRITE_AFTER_READ: ("overwritten", "read", "the earlier instruction may see the new value"),
}


class _Dependence(NamedTuple):
    kind: Kind
    register: int
    needed: int


def short_stalls(program: Program) -> Iterator[Finding]:
    for at, step in program.steps.items():
        if not step.pipe.late and step.cycles < (reach := _reach(program.timing, step)):
            yield from _too_close(program, at, reach)


def _reach(timing: Timing, step: Step) -> int:
    """The distance from which nothing can depend on this instruction's timing."""
    reach = _read_reach(timing, step.pipe.unit) if step.sources else 0
    for file, registers in DATA_FILES.items():
        if step.writes & registers:
            reach = max(reach, _write_reach(timing, file, step.pipe.unit))
    return reach


@functools.cache
def _read_reach(timing: Timing, reader: Unit) -> int:
    return max(timing.write_after_read(file, reader, writer) for file in DATA_FILES for writer in Unit)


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
                if broken := [
                    each
                    for each in _dependences(program.timing, first, step, results)
                    if distance < each.needed
                ]:
                    yield _finding(program, at, trail, broken, distance)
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


def _dependences(timing: Timing, first: Step, second: Step, results: int) -> Iterator[_Dependence]:
    """`results` are those of `first` that nothing has overwritten."""
    a, b = first.pipe.unit, second.pipe.unit
    for register_id in members(second.reads & results | second.writes & (results | first.sources)):
        register, file = 1 << register_id, register_of(register_id).file
        if register & results & second.reads:
            needed = timing.read_after_write(
                file,
                a,
                b,
                guard=register == second.guard,
                written=_word(first, register, writes=True),
                read=_word(second, register, writes=False),
            )
            yield _Dependence(Kind.READ_AFTER_WRITE, register, needed)
        if register & results & second.writes:
            needed = timing.write_after_write(file, a, b, rewritten=_word(second, register, writes=True))
            yield _Dependence(Kind.WRITE_AFTER_WRITE, register, needed)
        if register & first.sources & second.writes:
            yield _Dependence(Kind.WRITE_AFTER_READ, register, timing.write_after_read(file, a, b))


def _word(step: Step, register: int, *, writes: bool) -> Word | None:
    """The register's place in a 64-bit result or source, unless it is also another operand."""
    places = {
        (Word.LOW if register == group(operand, 1) else Word.HIGH) if slot.width == 2 else None
        for slot, operand in zip(step.instruction.variant.slots, step.instruction.operands, strict=True)
        if slot.writes == writes and isinstance(operand, Reg) and group(operand, slot.width) & register
    }
    return places.pop() if len(places) == 1 else None


def _finding(program: Program, at: int, trail: Trail, broken: list[_Dependence], distance: int) -> Finding:
    """Reports the dependence that needs the most, since mending that one mends them all."""
    kind, _, needed = max(broken, key=lambda each: each.needed)
    registers = sum(each.register for each in broken if each.kind is kind)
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
