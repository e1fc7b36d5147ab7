"""The formats of data files. A new format of records is a function here, and a row of `RECORD_FORMATS`.

A file is read a little at a time, so that memory stays bounded.
"""

import bz2
import codecs
import contextlib
import csv
import gzip
import io
import itertools
import json
import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from warpsmith.errors import InputError

MAX_RECORD_CHARACTERS = 2**28
MAX_CSV_ROW_BYTES = 2**23

Records = Iterator[tuple[str, Any]]
"""Each record, after its place in the file, such as `line 3`."""

_READ_CHARACTERS = 2**18
_ROWS_AT_ONCE = 256
_MAX_CSV_COLUMNS = 4096
_JSON = json.JSONDecoder(strict=False)
_JSON_GAP = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks


@dataclass(frozen=True)
class DataFile:
    """A file, and how its bytes become text."""

    path: Path
    encoding: str | None = None
    keeps_stray_bytes: bool = False
    """Whether bytes that are not UTF-8 stand as Python's escaped surrogates, where they would be refused."""
    as_text: bool = False
    """Whether it is plain text whatever its name."""

    @property
    def errors(self) -> str:
        """The codec's error handler."""
        return "surrogateescape" if self.keeps_stray_bytes and not self.encoding else "strict"

    @property
    def has_records(self) -> bool:
        """Otherwise it is plain text."""
        return not self.as_text and suffix_of(self.path) in RECORD_FORMATS

    def records(self, keys: Collection[str]) -> Records:
        """Columns other than `keys` may be left unread."""
        return RECORD_FORMATS[suffix_of(self.path)](self, keys)

    @contextlib.contextmanager
    def binary(self) -> Iterator[io.BufferedReader]:
        """Unpacked. Whatever goes wrong while it is read names the file."""
        if not self.as_text and (problem := _REFUSED.get(suffix_of(self.path))):
            raise InputError(f"{self.path} is {problem}")
        try:
            with _COMPRESSIONS.get(self.path.suffix.lower(), open)(self.path, "rb") as file:
                yield file
        except UnicodeError as error:
            raise InputError(
                f"{self.path} is not {self.encoding or 'UTF-8'} text ({getattr(error, 'reason', error)}); "
                "give --encoding the one that it was saved in, such as cp1252 or utf-16"
            ) from None
        except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
            raise InputError(f"cannot read {self.path}: {getattr(error, 'strerror', None) or error}") from None

    @contextlib.contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Decoded, without a byte-order mark. Line ends are as they were saved."""
        with self.binary() as binary:
            if not self.encoding and binary.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise InputError(f"{self.path} is UTF-16 or UTF-32; give --encoding, or save it as UTF-8")
            codec = codecs.lookup(self.encoding or "utf-8").name
            if not codec.startswith("utf-8") and binary.peek(3).startswith(codecs.BOM_UTF8):
                raise InputError(f"{self.path} has the mark of UTF-8, and --encoding is {self.encoding}")
            yield io.TextIOWrapper(binary, "utf-8-sig" if codec == "utf-8" else codec, self.errors, newline="")


def suffix_of(path: Path) -> str:
    """The one that tells the format, so `.jsonl` for `a.JSONL.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path).suffix.lower()


def is_csv(path: Path) -> bool:
    """Whether its records' values are all text."""
    return RECORD_FORMATS.get(suffix_of(path)) is _csv_records


def _json_records(file: DataFile, keys: Collection[str]) -> Records:
    """JSON Lines, or arrays, however they are indented."""
    with file.text() as text:
        values = _JsonStream(file.path, text)
        while values.next_character():
            if not values.skip("["):
                yield values.take()
            elif not values.skip("]"):
                yield values.take()
                while not values.skip("]"):
                    if not values.skip(","):
                        raise values.refusal("Expecting ',' or ']'")
                    yield values.take()


class _JsonStream:
    """JSON values one after another, of which only a few are in memory."""

    def __init__(self, path: Path, text: IO[str]) -> None:
        self._path, self._text, self._buffer, self._at, self._line = path, text, "", 0, 1

    def next_character(self) -> str:
        """The next that is not white space, or none at the end."""
        while True:
            gap = _JSON_GAP.match(self._buffer, self._at)
            assert gap
            self._advance(gap.end())
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def skip(self, character: str) -> bool:
        found = self.next_character() == character
        self._at += found
        return found

    def take(self) -> tuple[str, Any]:
        self.next_character()
        while True:
            try:
                value, end = _JSON.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                cut_short = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if not (cut_short and self._read_more()):
                    raise self.refusal(error.msg) from None
            except (ValueError, RecursionError) as error:
                raise self.refusal(str(error)) from None
            else:
                place = f"line {self._line}"
                self._advance(end)
                return place, value

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"{self._path}, line {self._line} is not JSON ({reason}); give an object on each line, or an array of them"
        )

    def _advance(self, end: int) -> None:
        self._line += self._buffer.count("\n", self._at, end)
        self._at = end

    def _read_more(self) -> bool:
        rest = self._buffer[self._at :]
        if len(rest) >= MAX_RECORD_CHARACTERS:
            raise self.refusal(f"a record is over {MAX_RECORD_CHARACTERS:,} characters long")
        more = self._text.read(max(len(rest), _READ_CHARACTERS))
        self._buffer, self._at = rest + more, 0
        return bool(more)


@contextlib.contextmanager
def _table(file: DataFile, kind: str) -> Iterator[io.BufferedReader]:
    import pyarrow  # slow to import, so only for the formats that need it

    with file.binary() as binary:
        try:
            yield binary
        except (pyarrow.ArrowException, json.JSONDecodeError) as error:
            raise InputError(f"{file.path} cannot be read as {kind}: {str(error)[:300]}") from None


def _csv_records(file: DataFile, keys: Collection[str]) -> Records:
    """The first row names the columns, in any case. Every cell is text, so `007` and `NA` stay as they are."""
    import pyarrow.csv

    delimiter, skipped = _csv_layout(file)
    reading = {"skip_rows": skipped, "block_size": MAX_CSV_ROW_BYTES, "encoding": file.encoding or "utf8"}
    parsing = {"delimiter": delimiter, "invalid_row_handler": lambda row: "error" if row.text.strip() else "skip"}
    with _table(file, "CSV whose first row names the columns") as binary:
        reader = pyarrow.csv.open_csv(
            binary,
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, **reading),
            pyarrow.csv.ParseOptions(newlines_in_values=True, **parsing),
            pyarrow.csv.ConvertOptions(column_types={f"f{at}": pyarrow.binary() for at in range(_MAX_CSV_COLUMNS)}),
        )
        cells = (row for batch in reader for row in zip(*(column.to_pylist() for column in batch.columns), strict=True))
        rows = ([cell.decode("utf-8", file.errors) for cell in row] for row in cells)
        header = next(rows)
        names = [name if name in keys or name.lower() not in keys else name.lower() for name in map(str.strip, header)]
        for name in keys:
            if names.count(name) > 1:
                raise InputError(f"{file.path} has {names.count(name)} columns named {name!r}; rename all but one")
        may_be_spaced, needs_quotes = all(name.startswith(" ") for name in header[1:]), {delimiter, '"', "\n"}
        for number, row in enumerate(rows, skipped + 2):
            if may_be_spaced and row[1:]:
                if row[1].startswith(" "):
                    raise InputError(
                        f"{file.path} has a space after each {delimiter!r}, which CSV takes as text; remove them"
                    )
                may_be_spaced = not needs_quotes.isdisjoint(row[1])  # no space can come before a cell's quotes
            if any(map(str.strip, row)):
                yield f"row {number}", dict(zip(names, row, strict=True))


def _csv_layout(file: DataFile) -> tuple[str, int]:
    """The delimiter, and the number of lines before the header, which is 1 if Excel's `sep=;` is there.

    Arrow would let a quote that is never closed swallow the rows after it, so the quotes are checked here.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CSV_ROW_BYTES))
    with file.text() as text:
        lines = iter(lambda: text.readline(MAX_CSV_ROW_BYTES), "")
        start = list(itertools.islice(lines, 16))
        first = next(filter(str.strip, start), "")
        delimiter = max("\t,;|" if suffix_of(file.path) == ".tsv" else ",\t;|", key=first.count)
        rows, line = csv.reader(itertools.chain(start, lines), delimiter=delimiter, strict=True), 0
        try:
            for _ in rows:
                line = rows.line_num
        except csv.Error as error:
            raise InputError(
                f"{file.path}, line {line + 1} is not CSV ({error}); a cell that has a quote must be in quotes, "
                "with its own doubled"
            ) from None
    return delimiter, int(first.strip() == f"sep={delimiter}".strip())


def _parquet_records(file: DataFile, keys: Collection[str]) -> Records:
    from pyarrow import parquet

    with _table(file, "Parquet") as binary:
        table = parquet.ParquetFile(binary, buffer_size=2**20, pre_buffer=False)
        names = table.schema_arrow.names
        yield from _rows(table.iter_batches(_ROWS_AT_ONCE, columns=[n for n in names if n in keys]), names, keys)


def _arrow_records(file: DataFile, keys: Collection[str]) -> Records:
    """Arrow's file format, or its stream format, in which `datasets` saves."""
    from pyarrow import ipc

    with _table(file, "Arrow") as binary:
        if binary.peek(6).startswith(b"ARROW1"):
            table = ipc.open_file(binary)
            batches = map(table.get_batch, range(table.num_record_batches))
        else:
            batches = table = ipc.open_stream(binary)
        yield from _rows(batches, table.schema.names, keys)


def _rows(batches: Iterator[Any], names: list[str], keys: Collection[str]) -> Records:
    """Columns that nobody asked for are null, so that a message can still list them."""
    import pyarrow

    number, unread = 0, dict.fromkeys(names)
    for batch in batches:
        wanted = batch.select([name for name in names if name in keys])
        read = _reader_of(pyarrow.struct(wanted.schema))
        for start in range(0, batch.num_rows, _ROWS_AT_ONCE):
            for row in wanted.slice(start, _ROWS_AT_ONCE).to_pylist():
                number += 1
                yield f"row {number}", unread | read(row)


def _reader_of(kind: Any) -> Callable[[Any], Any]:
    """From a value of this Arrow type to the record that was saved, which is what a chat template should print.

    Arrow gives each struct the keys of all the others, as nulls. `datasets` stores what varies more than that as JSON.
    """
    from pyarrow import types

    if getattr(kind, "extension_name", None) == "arrow.json":
        return _JSON.decode
    if types.is_struct(kind):
        readers = {field.name: _reader_of(field.type) for field in kind}
        return lambda value: {key: readers[key](each) for key, each in value.items() if each is not None}
    if types.is_map(kind):
        read = _reader_of(kind.item_type)
        return lambda pairs: {key: None if each is None else read(each) for key, each in pairs}
    if types.is_nested(kind) and hasattr(kind, "value_type") and (read := _reader_of(kind.value_type)) is not _as_it_is:
        return lambda values: [None if each is None else read(each) for each in values]
    return _as_it_is


def _as_it_is(value: Any) -> Any:
    return value


def _open_zstd(path: Path, mode: str) -> io.BufferedReader:
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(str(path), compression="zstd"))


RECORD_FORMATS: dict[str, Callable[[DataFile, Collection[str]], Records]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_records),
    **dict.fromkeys((".csv", ".tsv"), _csv_records),
    **dict.fromkeys((".parquet", ".pq"), _parquet_records),
    **dict.fromkeys((".arrow", ".feather"), _arrow_records),
}
_COMPRESSIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys((".gz", ".gzip"), gzip.open),
    **dict.fromkeys((".zst", ".zstd"), _open_zstd),
    ".xz": lzma.open,
    ".bz2": bz2.open,
}
_REFUSED = {
    **dict.fromkeys((".tar", ".tgz"), "a tar archive; unpack it, and give the folder"),
    **dict.fromkeys((".zip", ".7z", ".rar", ".npz"), "an archive; unpack it, and give the folder"),
    **dict.fromkeys((".xlsx", ".xls", ".ods"), "a spreadsheet; export it as CSV"),
    **dict.fromkeys((".docx", ".doc", ".odt", ".pptx", ".epub"), "an office document or a book; export its text"),
    **dict.fromkeys((".pkl", ".pt"), "a pickle, which is never opened; save it as JSON Lines or .npy"),
    **dict.fromkeys((".gz", ".xz", ".bz2", ".zst"), "compressed twice; unpack it once"),
    ".pdf": "a PDF; export its text",
}
