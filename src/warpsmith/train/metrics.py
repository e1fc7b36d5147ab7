"""`metrics.jsonl`: a line for each step. It holds no times, so a resumed run leaves the same bytes."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from warpsmith.errors import InputError

METRICS = "metrics.jsonl"


class Metrics:
    def __init__(self, folder: Path) -> None:
        self._path = folder / METRICS

    def append(self, records: Iterable[Mapping[str, Any]], durably: bool) -> None:
        try:
            with self._path.open("ab") as file:
                file.write("".join(json.dumps(record) + "\n" for record in records).encode())
                if durably:
                    file.flush()
                    os.fsync(file.fileno())
        except OSError as error:
            raise InputError(f"cannot write {self._path}: {error.strerror}") from None

    def rewind(self, step: int) -> None:
        """Forgets the later steps, which are about to be taken again."""
        if self._path.exists():
            os.truncate(self._path, sum(size for size, record in self._lines() if record["step"] <= step))

    def records(self) -> Iterator[dict[str, Any]]:
        return (record for _, record in self._lines())

    def _lines(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each one's size and content, up to the first that a kill or a full disk cut short."""
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            for line in file:
                try:
                    record = json.loads(line)
                except ValueError:
                    return
                if not line.endswith(b"\n") or not isinstance(record, dict) or "step" not in record:
                    return
                yield len(line), record
