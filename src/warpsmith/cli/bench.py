"""`warpsmith bench`."""

import dataclasses
import enum
import json
from typing import TYPE_CHECKING, Annotated

import typer

from warpsmith.cli.options import Json

if TYPE_CHECKING:
    from rich.table import Table

    from warpsmith.bench.measure import Result


class Shapes(enum.StrEnum):
    NAMED = "named"
    RANDOM = "random"
    ALL = "all"


def bench(
    names: Annotated[
        list[str] | None, typer.Argument(help="Which benchmarks. By default, all that can run here.")
    ] = None,
    shapes: Annotated[
        Shapes, typer.Option(help="An operation's named cases, its seeded random ones, or both.")
    ] = Shapes.ALL,
    with_compile: Annotated[
        bool, typer.Option("--compile/--no-compile", help="Whether torch.compile is a peer.")
    ] = True,
    as_json: Json = False,
) -> None:
    """Measure Warpsmith beside its peers. Exits with 1 if a result of ours is wrong."""
    from rich.console import Console

    from warpsmith.bench import machine, run_benchmarks

    log = Console(stderr=True)
    results = list(run_benchmarks(names or [], lambda message: log.out(message, highlight=False), shapes, with_compile))
    if as_json:
        print(json.dumps({"machine": machine(), "results": [dataclasses.asdict(each) for each in results]}))
    else:
        Console(width=160).print(_table(results, ", ".join(machine().values())))
    if any(each.fault for each in results):
        raise typer.Exit(1)


def _table(results: list["Result"], caption: str) -> "Table":
    from rich.table import Table

    table = Table("benchmark", "case", "ours", "TB/s", "peers", "lead", caption=caption, box=None)
    for each in results:
        lead = "WRONG" if each.fault else "" if each.lead is None else f"{each.lead:.2f}x"
        bandwidth = "" if each.terabytes_per_second is None else f"{each.terabytes_per_second:.2f}"
        table.add_row(each.benchmark, each.case, f"{each.ours:,.4g} {each.unit}", bandwidth, each.peer_figures, lead)
    return table
