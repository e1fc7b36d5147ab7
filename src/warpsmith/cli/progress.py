"""A run's notes and progress, on standard error: one moving line on a terminal, and a line now and then in a log."""

import datetime
import shutil
import sys
import time
import warnings
from typing import Self

from warpsmith.train import Progress, Watcher

_LOG_SECONDS = 10
_BAR_WIDTH = 12
_CLEAR_LINE = "\r\x1b[K"


class Display(Watcher):
    def __init__(self) -> None:
        self._next_line_at = 0.0
        self._line_open = False
        self._warnings = warnings.catch_warnings()

    def __enter__(self) -> Self:
        self._warnings.__enter__()
        warnings.showwarning = lambda message, *_: self.note(f"warning: {message}")
        return self

    def __exit__(self, *error: object) -> None:
        self._warnings.__exit__(None, None, None)
        self._end_line()

    def note(self, message: str) -> None:
        self._end_line()
        print(message, file=sys.stderr)

    def progress(self, now: Progress) -> None:
        validation = "" if now.validation_loss is None else f" (validation {now.validation_loss:.3f})"
        left = datetime.timedelta(seconds=round(now.seconds_left))
        speed = f"{now.tokens_per_second:,.0f} tokens/s  {left} left"
        line = f"{now.step}/{now.steps}  loss {now.loss:.3f}{validation}  {speed}"
        if sys.stderr.isatty():
            bar = ("#" * (_BAR_WIDTH * now.step // now.steps)).ljust(_BAR_WIDTH, ".")
            fitted = f"{line}  {bar}"[: shutil.get_terminal_size().columns - 1]
            print(_CLEAR_LINE + fitted, end="", file=sys.stderr, flush=True)
            self._line_open = True
        elif time.monotonic() >= self._next_line_at or now.step == now.steps:
            self.note(line)
            self._next_line_at = time.monotonic() + _LOG_SECONDS

    def _end_line(self) -> None:
        if self._line_open:
            print(file=sys.stderr)
            self._line_open = False
