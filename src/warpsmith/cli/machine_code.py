"""`warpsmith check` and `warpsmith reschedule`."""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from warpsmith.cli.options import Arch, Dialect, Json
from warpsmith.errors import Error, InputError
from warpsmith.files import read_whole, write_whole
from warpsmith.wording import counted


def check(
    files: Annotated[list[Path], typer.Argument(help="Cubins, listings, or with --arch files of bare 16-byte words.")],
    arch: Arch = None,
    dialect: Dialect = None,
    kernel: Annotated[str | None, typer.Option(help="Only the kernels with this in their name.")] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Show why each instruction stalls and waits, and what registers cost.")
    ] = False,
    threads: Annotated[int | None, typer.Option(min=1, max=1024, help="The block size, for the occupancy.")] = None,
    shared: Annotated[int, typer.Option(min=0, help="Bytes of dynamic shared memory, for the occupancy.")] = 0,
    as_json: Json = False,
) -> None:
    """Find hazards in machine code."""
    from warpsmith.edit.reports import View, report_on

    found: dict[str, list[tuple[Path, Any]]] = {"explanations": [], "findings": [], "notes": []}
    kernels = 0
    for file in files:
        try:
            report = report_on(read_whole(file), arch, dialect, kernel, View(threads, shared) if explain else None)
        except Error as error:
            raise InputError(f"{file}: {error}") from None
        kernels += len(report.kernels)
        for heading, entries in found.items():
            entries += [(file, each) for each in getattr(report, heading)]
    if as_json:
        print(json.dumps({"kernels": kernels} | {name: _records(entries) for name, entries in found.items()}))
    else:
        for file, explanation in found["explanations"]:
            print(f"{file}: {explanation}\n")
        for file, finding in found["findings"]:
            print(f"{_where(file, finding.kernel)}: {finding}\n")
        for file, note in found["notes"]:
            print(f"note: {_where(file, note.kernel)} at {note.offset:#06x}: {note.message}")
        print(f"{counted(len(found['findings']), 'finding')} in {counted(kernels, 'kernel')}")
    raise typer.Exit(bool(found["findings"]))


def reschedule(
    file: Annotated[Path, typer.Argument(help="A cubin.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="The cubin to write.")],
) -> None:
    """Work out every stall, scoreboard and wait of a cubin afresh."""
    from warpsmith.edit import reschedule

    write_whole(out, reschedule.reschedule(read_whole(file)))


def _records(entries: list[tuple[Path, Any]]) -> list[dict[str, Any]]:
    return [{"file": str(file), **dataclasses.asdict(each)} for file, each in entries]


def _where(file: Path, kernel: str) -> str:
    return f"{file}: {kernel}" if kernel else str(file)
