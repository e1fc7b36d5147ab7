"""Draws docs/coppelius-speed.svg, and prints the tables of docs/performance.md that go with it.

warpsmith bench coppelius coppelius-kernels --json | python tools/report_coppelius.py
"""

import collections
import json
import sys
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure

PEER = "torch.compile"
CHART = Path(__file__).parents[1] / "docs" / "coppelius-speed.svg"


def cases_of(results: list[Any], kind: str) -> dict[str, Any]:
    own = [each for each in results if each["benchmark"] == "coppelius" and each["case"].startswith(kind)]
    return {each["case"].removeprefix(f"{kind}, "): each for each in own}


def print_steps(steps: dict[str, Any], memories: dict[str, Any]) -> None:
    print("| Case | Ours, ms | Peer, ms | Lead | Ours, GiB | Peer, GiB |\n|---|--:|--:|--:|--:|--:|")
    for case, step in steps.items():
        cells = [""] * 4
        if memory := memories.get(case):
            figures = (step["lead"], memory["ours"], memory["peers"][PEER])
            cells = [f"{step['peers'][PEER]:.3g}", *[f"{figure:.2f}" for figure in figures]]
        print("|", " | ".join([case, f"{step['ours']:.3g}", *cells]), "|")


def print_kernels(results: list[Any]) -> None:
    rows: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for each in results:
        if each["benchmark"] == "coppelius-kernels":
            batch, job, _ = each["case"].split(", ")
            rows[job][batch] = f"{each['ours']:,.0f} | {each['peers']['floor']:,.0f}"
    batches = list(next(iter(rows.values()), []))
    print("| Launches |", " | ".join(f"{batch.capitalize()} | Floor" for batch in batches), "|")
    print("|---|" + "--:|--:|" * len(batches))
    for job, cells in rows.items():
        print(f"| {job} |", " | ".join(cells.values()), "|")


def draw(steps: dict[str, Any], gpu: str) -> None:
    contests = {case.replace(", ", ",\n", 1): step for case, step in steps.items() if step["lead"]}
    figure = Figure(figsize=(8, 1.2 + 0.6 * len(contests)), layout="constrained")
    axes = figure.add_subplot(title=f"A training step of Coppelius on an {gpu}", xlabel="speed, with the peer's as 1")
    places, ours = range(len(contests)), [step["lead"] for step in contests.values()]
    bars = axes.barh([at - 0.2 for at in places], ours, 0.4, label="Warpsmith", color="#d9622b")
    axes.bar_label(bars, [f"{step['ours']:.3g} ms, {step['lead']:.2f}x" for step in contests.values()], padding=3)
    bars = axes.barh([at + 0.2 for at in places], 1, 0.4, label=f"{PEER}, one CUDA graph", color="#9aa0a6")
    axes.bar_label(bars, [f"{step['peers'][PEER]:.3g} ms" for step in contests.values()], padding=3)
    axes.set(yticks=places, yticklabels=contests, xlim=(0, 1.3 * max(ours)), ylim=(len(contests) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "the same file from the same figures"}):
        figure.savefig(CHART, metadata={"Date": None})


if __name__ == "__main__":
    report = json.load(sys.stdin)
    steps = cases_of(report["results"], "step")
    draw(steps, report["machine"]["gpu"])
    print_steps(steps, cases_of(report["results"], "memory"))
    print()
    print_kernels(report["results"])
