"""The `warpsmith` command. Exit status: 0 fine, 1 findings, 2 bad input.

Each command imports what it needs when it runs, so that `--help` stays quick.
"""

import sys

import typer

from warpsmith.cli import bench, doctor, library, listings, machine_code, training
from warpsmith.errors import Error

app = typer.Typer(
    help="Write NVIDIA machine code in Python, check it, run it with or without a GPU, and train models on it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    training.train,
    training.sample,
    training.tokenize,
    library.build,
    listings.asm,
    listings.disasm,
    machine_code.check,
    machine_code.reschedule,
    bench.bench,
    doctor.doctor,
):
    app.command()(command)


def main() -> None:
    try:
        app(prog_name="warpsmith")
    except (Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
