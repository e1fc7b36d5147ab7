"""A run's folder. It is claimed before training starts, and each file in it appears whole or not at all."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from warpsmith.errors import InputError
from warpsmith.files import write_whole

FORMAT_VERSION = 1
RUN, METRICS, MODEL, PLOT = "run.json", "metrics.jsonl", "model.safetensors", "loss.png"


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} already exists and is not an empty folder; give --out a new one")


class RunFolder:
    def __init__(self, path: Path, settings: Mapping[str, Any]) -> None:
        require_unused(path)
        self.path = path
        path.mkdir(parents=True, exist_ok=True)
        try:
            # Of two runs that start at once, only one can create this.
            with (path / RUN).open("x", encoding="utf-8") as file:
                json.dump({"format": FORMAT_VERSION, **settings}, file, indent=2)
        except FileExistsError:
            raise InputError(f"another run has just taken {path}; give --out a new folder") from None

    def log(self, records: Iterable[Mapping[str, Any]]) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records))

    def save_model(self, weights: dict[str, NDArray[Any]]) -> str:
        """Returns the file's SHA-256."""
        data = safetensors.numpy.save(weights)
        self.write(MODEL, data)
        return hashlib.sha256(data).hexdigest()

    def write(self, name: str, data: bytes) -> None:
        write_whole(self.path / name, data)


def load_weights(path: Path) -> dict[str, NDArray[Any]]:
    if not (path / MODEL).is_file():
        raise InputError(f"{path} has no {MODEL}; give the --out folder of a finished run")
    try:
        return safetensors.numpy.load_file(path / MODEL)
    except (safetensors.SafetensorError, TypeError) as error:
        raise InputError(f"{path / MODEL} is damaged: {error}") from None
