"""`warpsmith train` and `warpsmith sample`."""

import dataclasses
import json
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from warpsmith.cli.options import Arch, DeviceKind, Json, Seed, Where


class ModelName(StrEnum):
    bob = "bob"


def train(
    model: Annotated[ModelName, typer.Argument(help="bob: a table of which byte follows which.")],
    text: Annotated[list[Path], typer.Argument(help="Text files, plain, .gz or .xz, joined in order.")],
    out: Annotated[Path, typer.Option(help="A new folder for the weights, the metrics and the plot.")],
    steps: Annotated[int | None, typer.Option(help="Gradient steps. The model has a default.")] = None,
    batch: Annotated[int | None, typer.Option(help="Examples in each step. The model has a default.")] = None,
    seed: Seed = 0,
    device: Where = DeviceKind.auto,
    arch: Arch = None,
    as_json: Json = False,
) -> None:
    """Train a model on text."""
    from warpsmith.cli.progress import TrainingBar
    from warpsmith.train.bob import train_bob

    with TrainingBar(chose_device=device is not DeviceKind.auto) as bar:
        options = {"device": device.value, "arch": arch, "on_start": bar.start, "on_progress": bar.advance}
        summary = train_bob(text, out, steps=steps, batch=batch, seed=seed, **options)  # type: ignore[arg-type]
    if as_json:
        print(json.dumps(dataclasses.asdict(summary)))
    else:
        print(
            f"Trained {model} for {summary.steps} steps of {summary.step_ms:.3g} ms: "
            f"validation loss {summary.validation_loss:.4f} nats. The weights, metrics and plot are in {out}."
        )


def sample(
    run: Annotated[Path, typer.Argument(metavar="DIR", help="The --out folder of a finished run.")],
    prompt: Annotated[str, typer.Option(help="Text to continue.")] = "",
    tokens: Annotated[int, typer.Option(help="How many to add. For Bob a token is a byte.")] = 400,
    seed: Seed = 0,
    device: Where = DeviceKind.auto,
) -> None:
    """Print text from a trained model."""
    from warpsmith.train.bob import sample_bob

    start = os.fsencode(prompt)
    typer.echo((start + sample_bob(run, start, tokens, seed, device.value)).decode(errors="replace"))
