"""Text files as the bytes that a model learns."""

import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpsmith.errors import InputError

MAX_BYTES = 2**31
MIN_BYTES = 4
HELD_OUT = 20  # one part in this many

_OPENERS: dict[str, Callable[..., IO[bytes] | Any]] = {".gz": gzip.open, ".xz": lzma.open}
_CHUNK_BYTES = 1 << 24


class Text(NamedTuple):
    training: NDArray[np.uint8]
    validation: NDArray[np.uint8]
    """The end of the text, which training never sees."""


def read_text(paths: Sequence[Path]) -> Text:
    """The files joined in order, without byte-order marks and with Windows line ends made `\\n`."""
    parts: list[bytes] = []
    for path in paths:
        parts.append(_read(path, MAX_BYTES - sum(map(len, parts))))
    text = np.frombuffer(b"".join(parts), np.uint8)
    if len(text) < MIN_BYTES:
        raise InputError(f"there are {len(text)} bytes of text, and training and validation need {MIN_BYTES}")
    boundary = len(text) - max(2, len(text) // HELD_OUT)
    return Text(text[:boundary], text[boundary:])


def _read(path: Path, room: int) -> bytes:
    too_much = InputError(f"{path} brings the text to over {MAX_BYTES // 2**30} GiB, the most that Bob reads")
    data = bytearray()
    try:
        if path.stat().st_size > room:
            raise too_much
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                data += chunk
                if len(data) > room:
                    raise too_much
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is UTF-16, whose bytes are half zeros; save it as UTF-8")
    text = bytes(data.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n"))
    if not text:
        raise InputError(f"{path} is empty")
    return text
