"""`warpsmith bench`."""

import dataclasses
import enum
import json
from typing import Annotated

import typer

from warpsmith.cli.options import Json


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
    """Measure Warpsmith beside its peers."""
    from rich.console import Console
    from rich.table import Table

    from warpsmith.bench import machine, run_benchmarks

    log = Console(stderr=True)
    results = list(run_benchmarks(names or [], lambda message: log.out(message, highlight=False), shapes, with_compile))
    if as_json:
        print(json.dumps({"machine": machine(), "results": [dataclasses.asdict(each) for each in results]}))
        return
    table = Table("benchmark", "case", "ours", "TB/s", "peers", "lead", caption=", ".join(machine().values()), box=None)
    for each in results:
        peers = ", ".join(f"{name} {figure:,.4g}" for name, figure in each.peers.items())
        lead = "" if each.lead is None else f"{each.lead:.2f}x"
        bandwidth = "" if each.terabytes_per_second is None else f"{each.terabytes_per_second:.2f}"
        table.add_row(each.benchmark, each.case, f"{each.ours:,.4g} {each.unit}", bandwidth, peers, lead)
    Console(width=160).print(table)
