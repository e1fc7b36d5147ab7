"""`warpsmith bench`."""

import dataclasses
import json
from typing import Annotated

import typer

from warpsmith.cli.options import Json


def bench(
    names: Annotated[
        list[str] | None, typer.Argument(help="Which benchmarks. By default, all that can run here.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure Warpsmith beside its peers."""
    from rich.console import Console
    from rich.table import Table

    from warpsmith.bench import machine, run_benchmarks

    log = Console(stderr=True)
    results = list(run_benchmarks(names or [], lambda message: log.out(message, highlight=False)))
    if as_json:
        print(json.dumps({"machine": machine(), "results": [dataclasses.asdict(each) for each in results]}))
        return
    table = Table("benchmark", "case", "ours", "peers", "lead", caption=", ".join(machine().values()), box=None)
    for each in results:
        peers = ", ".join(f"{name} {figure:,.4g}" for name, figure in each.peers.items())
        lead = "" if each.lead is None else f"{each.lead:.2f}x"
        table.add_row(each.benchmark, each.case, f"{each.ours:,.4g} {each.unit}", peers, lead)
    Console(width=160).print(table)
