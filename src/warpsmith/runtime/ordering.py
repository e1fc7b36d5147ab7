"""What follows from the order of a plan's calls: which must wait for which, and what can share memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from warpsmith.rounding import round_up
from warpsmith.runtime.call import Call
from warpsmith.runtime.view import ALLOCATION_ALIGNMENT, overlap

Key = TypeVar("Key")
_BACKGROUND = range(-1, 0), True  # an imaginary byte that background calls write, which keeps them in order


class Need(NamedTuple):
    nbytes: int
    steps: range
    """From the first call that uses the memory to the last."""


def dependencies_of(calls: Sequence[Call]) -> list[list[int]]:
    """For each call, the earlier ones that it must follow, less any that it follows through another."""
    touched = [[(access.view.extent, access.param.writes) for access in call.accesses] for call in calls]
    for call, own in zip(calls, touched, strict=True):
        own += [_BACKGROUND] * call.background
    dependencies: list[list[int]] = []
    ancestors: list[int] = []  # bit sets
    for at, mine in enumerate(touched):
        direct, reached, earlier = [], 0, at
        while (earlier := (~reached & (1 << earlier) - 1).bit_length() - 1) >= 0:  # the latest not yet reached
            if _conflict(mine, touched[earlier]):
                direct.append(earlier)
                reached |= ancestors[earlier] | 1 << earlier
        dependencies.append(direct[::-1])
        ancestors.append(reached)
    return dependencies


def _conflict(first: Sequence[tuple[range, bool]], second: Sequence[tuple[range, bool]]) -> bool:
    return any((a_writes or b_writes) and overlap(a, b) for a, a_writes in first for b, b_writes in second)


def place(needs: Mapping[Key, Need]) -> dict[Key, range]:
    """Offsets in one block of memory, largest need first, each as low as those alive with it allow."""
    placed: dict[Key, range] = {}
    for key, (nbytes, steps) in sorted(needs.items(), key=lambda item: -item[1].nbytes):
        taken = [extent for other, extent in placed.items() if overlap(steps, needs[other].steps)]
        offset = 0
        for extent in sorted(taken, key=lambda extent: extent.start):
            if offset + nbytes <= extent.start:
                break
            offset = max(offset, round_up(extent.stop, ALLOCATION_ALIGNMENT))
        placed[key] = range(offset, offset + nbytes)
    return placed
