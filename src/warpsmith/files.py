"""Writes a file so that it appears whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path

from warpsmith.errors import InputError

PARTIAL = ".partial"
"""Ends the name of a file that is still being written, or whose writer was killed."""


def write_whole(path: Path, data: bytes | Iterable[bytes]) -> None:
    """An earlier file of this name stays as it was unless all of `data` reaches the disk."""
    pieces = [data] if isinstance(data, bytes) else data
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(b"".join(pieces))  # a pipe or a device must not be replaced
        else:
            _replace(path.resolve(), pieces)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _replace(path: Path, pieces: Iterable[bytes]) -> None:
    partial = path.with_name(f"{path.name}.{os.getpid()}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
