"""Takes a model through its steps, logging as it goes."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from warpsmith.runtime import unchecked
from warpsmith.train.folder import RunFolder

_REPORTS = 50
_VALIDATE_EVERY = 5  # reports


class Model(Protocol):
    def train(self, steps: int) -> list[float]: ...
    def validation_loss(self) -> float: ...


class Progress(NamedTuple):
    step: int
    loss: float
    """The mean since the last report."""
    validation_loss: float | None
    """The latest."""


@dataclass
class History:
    losses: list[float] = field(default_factory=list)
    validation: dict[int, float] = field(default_factory=dict)
    step_seconds: list[float] = field(default_factory=list)
    """The mean of each stretch of steps between two reports."""
    first_step_ended: float = 0.0

    @property
    def step_ms(self) -> float:
        return 1000 * statistics.median(self.step_seconds)


@unchecked()  # the kernels are tested with the checks on
def run_steps(
    model: Model, steps: int, longest_stretch: int, folder: RunFolder, report: Callable[[Progress], None]
) -> History:
    """The host waits for the device only at the end of each stretch of steps."""
    history = History()
    for number, stretch in enumerate(_stretches(steps, min(longest_stretch, -(-steps // _REPORTS)))):
        started = time.perf_counter()
        losses = model.train(len(stretch))
        ended = time.perf_counter()
        history.step_seconds.append((ended - started) / len(stretch))
        history.first_step_ended = history.first_step_ended or ended
        history.losses += losses
        records = [{"step": step, "loss": loss} for step, loss in zip(stretch, losses, strict=True)]
        if number % _VALIDATE_EVERY == 0 or stretch[-1] == steps:
            history.validation[stretch[-1]] = records[-1]["validation_loss"] = model.validation_loss()
        folder.log(records)
        report(Progress(stretch[-1], statistics.fmean(losses), next(reversed(history.validation.values()))))
    return history


def _stretches(steps: int, length: int) -> Iterator[range]:
    """The first step goes alone, so that its time is known."""
    yield range(1, 2)
    for first in range(2, steps + 1, length):
        yield range(first, min(first + length, steps + 1))
