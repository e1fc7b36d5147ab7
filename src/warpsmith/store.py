"""A folder of results that can be made again, kept by key. Any failure to read or write it is just a miss."""

import contextlib
import hashlib
import os
import zlib
from pathlib import Path

from warpsmith.errors import InputError
from warpsmith.files import write_whole

VARIABLE, OFF = "WARPSMITH_CACHE", "off"
SHELF_BYTES = 1 << 20
"""A key's first byte picks one of 256 shelves, and a full one drops what was used longest ago."""
_ENTRIES = "entries"
_SEAL_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path | None:
    chosen = os.environ.get(VARIABLE)
    if chosen:
        return None if chosen == OFF else Path(chosen)
    base = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111  (never raises)
    return base / "warpsmith" if base.is_absolute() else None


def writable() -> bool:
    if folder := cache_folder():
        with contextlib.suppress(OSError):
            (folder / _ENTRIES).mkdir(0o700, parents=True, exist_ok=True)  # its writers choose what the GPU runs
            return os.access(folder / _ENTRIES, os.W_OK)
    return False


def fetch(key: bytes) -> bytes | None:
    with contextlib.suppress(OSError, zlib.error):
        if path := _path(key):
            with path.open("rb") as file:
                seal, packed = file.read(_SEAL_BYTES), file.read(SHELF_BYTES)
            if seal == _seal(key, packed):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return zlib.decompress(packed)
    return None


def keep(key: bytes, content: bytes) -> None:
    path, packed = _path(key), zlib.compress(content, 1)
    if path and writable() and _SEAL_BYTES + len(packed) <= SHELF_BYTES:
        with contextlib.suppress(OSError, InputError):
            path.parent.mkdir(exist_ok=True)
            write_whole(path, [_seal(key, packed), packed])
            _trim(path.parent)


def _path(key: bytes) -> Path | None:
    folder = cache_folder()
    return folder and folder / _ENTRIES / key[:1].hex() / key.hex()


def _seal(key: bytes, packed: bytes) -> bytes:
    return hashlib.sha256(key + packed).digest()


def _trim(shelf: Path) -> None:
    total = 0
    for status, path in sorted([(each.stat(), each) for each in shelf.iterdir()], key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > SHELF_BYTES:
            path.unlink(missing_ok=True)
