"""Results that nearly all operands give by a short path, and the rest by a long one."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from warpsmith.build.flow import branch_scope
from warpsmith.build.values import Bool, Value


@dataclass
class Speculation:
    failed: Bool | None = None
    """Whether some result needed its long path. It is `None` if none has one."""


_speculation: ContextVar[Speculation | None] = ContextVar("speculation", default=None)


@contextlib.contextmanager
def speculating() -> Iterator[Speculation]:
    """Leaves out the long paths, so that the work on many elements has no branch and can be interleaved.

    The results are right unless `failed` holds. The caller must then compute them again, outside this block.
    """
    speculation = Speculation()
    token = _speculation.set(speculation)
    try:
        yield speculation
    finally:
        _speculation.reset(token)


def unless(rare: Bool, usual: tuple[Value, ...], careful: Callable[[], tuple[Value, ...]]) -> tuple[Any, ...]:
    """The `usual` results, except that a branch to `careful` replaces them where `rare` holds."""
    if speculation := _speculation.get():
        speculation.failed = rare if speculation.failed is None else speculation.failed | rare
        return usual
    results = [value.to_variable() for value in usual]
    with branch_scope(rare.trace, rare):
        for result, value in zip(results, careful(), strict=True):
            result.set(value)
    return tuple([result.get() for result in results])
