"""A training run's progress bar, on standard error."""

from typing import Self

from rich import progress
from rich.console import Console

from warpsmith.runtime import Device, EmulatedDevice
from warpsmith.train.loop import Progress


class TrainingBar:
    def __init__(self, chose_device: bool) -> None:
        self._chose_device = chose_device
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=20),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.description}"),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            console=Console(stderr=True),
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar.tasks:
            self._bar.stop()

    def start(self, device: Device, steps: int) -> None:
        if isinstance(device, EmulatedDevice):
            why = "Training" if self._chose_device else "No GPU was found, so training"
            self._bar.console.out(f"{why} in the emulator, as {device.chip}.", highlight=False)
        else:
            self._bar.console.out(f"Training on {device.name}.", highlight=False)
        self._task = self._bar.add_task("", total=steps)
        self._bar.start()

    def advance(self, now: Progress) -> None:
        description = f"loss {now.loss:.3f}, validation {now.validation_loss:.3f}"
        self._bar.update(self._task, completed=now.step, description=description)
