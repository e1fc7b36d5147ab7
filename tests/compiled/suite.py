"""Every CUDA case, by group, and how a group is compiled."""

import functools

from compiled import arithmetic, spaces, tensors, threads
from compiled.case import HEADER
from support.vendor import nvcc

GROUPS = {
    name.lower(): cases
    for module in (arithmetic, threads, spaces, tensors)
    for name, cases in vars(module).items()
    if isinstance(cases, list)
}
CASES = {case.name: case for cases in GROUPS.values() for case in cases}


@functools.cache
def cubin(names, arch, *options):
    return nvcc("\n".join([HEADER, *(CASES[name].source for name in names)]), arch, "-w", *options)
