"""ptxas's code is clean, and stops being so when a wait or a stall that it plainly needs is taken away."""

import itertools

import pytest

from support.corpus import BUILDS, TARGETS, compiled
from warpsmith.check import check
from warpsmith.cubin import read_cubin
from warpsmith.isa.codec import code_of, decode_all, words_of
from warpsmith.isa.control import CONTROL_MASK, Ctl
from warpsmith.isa.op import Effect

FOUR_CYCLES_OR_MORE = {"IADD3", "LOP3", "SHF", "LEA", "MOV", "SEL", "ISETP", "IMAD", "FADD", "FMUL", "FFMA"}


@pytest.mark.parametrize(("arch", "level"), BUILDS)
def test_no_false_alarms(arch, level):
    cubin = compiled(arch, level)
    findings = check(cubin)
    assert [str(each) for each in findings if each.kind != "incomplete"] == []
    assert len(findings) < len(read_cubin(cubin)) * (0.1 if level else 0.5)


def feeds(first, second):
    return first.guard is None and not set(first.writes()).isdisjoint(second.reads())


def dropped_waits(instructions):
    """The first wait after a scoreboarded result, where the waiting instruction reads that result."""
    for start, first in enumerate(instructions):
        for at in range(start + 1, len(instructions) if first.ctl.write is not None else 0):
            second = instructions[at]
            if second.ctl.wait == {first.ctl.write} and feeds(first, second):
                yield at, Ctl(second.ctl.stall, read=second.ctl.read, write=second.ctl.write), (start, at)
            if second.ctl.wait or second.variant.op.effect in (Effect.BRANCH, Effect.EXIT, Effect.WAIT):
                break


def shortened_stalls(instructions):
    for at, (first, second) in enumerate(itertools.pairwise(instructions)):
        if {first.variant.op.name, second.variant.op.name} <= FOUR_CYCLES_OR_MORE and feeds(first, second):
            yield at, Ctl(3, wait=first.ctl.wait), (at, at + 1)


@pytest.mark.parametrize("arch", TARGETS)
@pytest.mark.parametrize("mutations", [dropped_waits, shortened_stalls])
def test_every_mutant_is_caught_at_its_offset(arch, mutations):
    mutants = []
    for kernel in read_cubin(compiled(arch, 1)):
        instructions = decode_all(kernel.code, kernel.chip)
        if all(instructions):
            mutants += [(kernel, *mutation) for mutation in mutations(instructions)]
    assert len(mutants) > 50
    for kernel, at, ctl, (first, second) in mutants:
        words = words_of(kernel.code)
        words[at] = words[at] & ~CONTROL_MASK | ctl.bits
        pairs = [(each.other_offset, each.offset) for each in check(code_of(words), arch)]
        assert (16 * first, 16 * second) in pairs, kernel.name
