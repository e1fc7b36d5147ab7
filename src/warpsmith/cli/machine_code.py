"""`warpsmith check`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from warpsmith.cli.options import Arch, Json


def check(
    files: Annotated[list[Path], typer.Argument(help="Cubins, or with --arch files of bare 16-byte words.")],
    arch: Arch = None,
    as_json: Json = False,
) -> None:
    """Find hazards in machine code."""
    from warpsmith.check import check as hazards_in
    from warpsmith.check import notes as notes_on

    images = {str(file): file.read_bytes() for file in files}
    report: dict[str, list[dict[str, Any]]] = {
        heading: [
            {"file": file, "kernel": each.kernel, "offset": each.offset, "kind": each.kind, "message": each.message}
            for file, image in images.items()
            for each in find(image, arch)
        ]
        for heading, find in (("findings", hazards_in), ("notes", notes_on))
    }
    if as_json:
        print(json.dumps(report))
    else:
        for heading, entries in report.items():
            for entry in entries:
                print("note: " * (heading == "notes") + "{file}: {kernel} at {offset:#x}: {message}".format(**entry))
        print(f"{len(report['findings'])} findings")
    raise typer.Exit(bool(report["findings"]))
