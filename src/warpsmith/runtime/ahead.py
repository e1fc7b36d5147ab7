"""Builds many kernels at once, in forked processes that leave their results in the kernel cache."""

import contextlib
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

from warpsmith import store
from warpsmith.isa.chips import Chip
from warpsmith.runtime.program import Launchable

_MOST_PROCESSES, _MOST_KERNELS = 12, 256


@runtime_checkable
class Cached(Launchable, Protocol):
    def awaits_building(self, chip: Chip) -> bool: ...


class _Waiting(NamedTuple):
    kernel: Launchable
    chip: Chip
    record: Callable[[], None]


_waiting: ContextVar[list[_Waiting] | None] = ContextVar("launches that plans have yet to record", default=None)


@contextlib.contextmanager
def building_together() -> Iterator[None]:
    """Inside, plans put off checking their launches until one is used, and then all cores build the kernels."""
    catch_up()
    token = _waiting.set([])
    try:
        yield
        catch_up()
    finally:
        _waiting.reset(token)


def once_built(kernel: Launchable, chip: Chip, record: Callable[[], None]) -> None:
    if (waiting := _waiting.get()) is None:
        record()
    else:
        waiting.append(_Waiting(kernel, chip, record))


def catch_up() -> None:
    if waiting := _waiting.get():
        due, waiting[:] = waiting[:], []
        _build(dict.fromkeys((kernel, chip) for kernel, chip, _ in due))
        for each in due:
            each.record()


def _build(wanted: Iterable[tuple[Launchable, Chip]]) -> None:
    """A kernel that fails, or does not reach the cache, is left for this process to build when it is asked for."""
    if sys.platform != "linux" or not store.writable():
        return
    missing = [(kernel, chip) for kernel, chip in wanted if isinstance(kernel, Cached) and kernel.awaits_building(chip)]
    count = min(len(missing), len(os.sched_getaffinity(0)), _MOST_PROCESSES)
    if count < 2:
        return
    tickets, feed = os.pipe()
    os.write(feed, bytes(range(min(len(missing), _MOST_KERNELS))))
    os.close(feed)
    children = [_start(missing, tickets) for _ in range(count)]
    os.close(tickets)
    for child in filter(None, children):
        with contextlib.suppress(ChildProcessError):  # where SIGCHLD is ignored, it still waits
            os.waitpid(child, 0)


def _start(kernels: Sequence[tuple[Launchable, Chip]], tickets: int) -> int | None:
    """The child builds the kernels whose numbers it can take from a pipe. They are closures, so it must be a fork."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # a build takes no lock
            child = os.fork()
    except OSError:
        return None
    if child:
        return child
    try:
        os.dup2(tickets, 0)
        highest = max(int(each.name) for each in Path("/proc/self/fd").iterdir())
        os.closerange(3, highest + 1)  # or a parent that is killed would leave its locks held
        while ticket := os.read(0, 1):
            kernel, chip = kernels[ticket[0]]
            kernel.program(chip)
    finally:
        os._exit(0)
