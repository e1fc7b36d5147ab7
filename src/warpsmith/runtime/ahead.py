"""Builds many kernels at once, in forked processes that leave their results in the kernel cache."""

import os
import sys
import warnings
from collections.abc import Iterable, Sequence
from typing import Protocol, runtime_checkable

from warpsmith import store
from warpsmith.isa.chips import Chip
from warpsmith.runtime.program import Launchable

_MOST_PROCESSES = 12


@runtime_checkable
class Cached(Launchable, Protocol):
    def awaits_building(self, chip: Chip) -> bool: ...


def build_ahead(kernels: Iterable[Launchable], chip: Chip) -> None:
    """A failed build is left for `program` to do again, as is any kernel that does not reach the cache."""
    if sys.platform != "linux" or not store.writable():
        return
    missing = [each for each in dict.fromkeys(kernels) if isinstance(each, Cached) and each.awaits_building(chip)]
    count = min(len(missing), len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    children = [_start(missing[at::count], chip) for at in range(count)] if count > 1 else []
    for child in filter(None, children):
        os.waitpid(child, 0)


def _start(kernels: Sequence[Launchable], chip: Chip) -> int | None:
    """Kernels are closures, which only a fork can hand over."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # a build takes no lock
            child = os.fork()
    except OSError:
        return None
    if child:
        return child
    try:
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # or a parent that is killed would leave its locks held
        for kernel in kernels:
            kernel.program(chip)
    finally:
        os._exit(0)
