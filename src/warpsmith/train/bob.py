"""Training Bob on text files, and sampling from the result."""

import importlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from warpsmith import __version__
from warpsmith.errors import InputError
from warpsmith.kernels.bigram import BYTES
from warpsmith.models import bob
from warpsmith.runtime import Device, open_device
from warpsmith.train.folder import MODEL, PLOT, RunFolder, load_weights, require_unused
from warpsmith.train.loop import Progress, run_steps
from warpsmith.train.text import read_text

MAX_STEPS = 10**7
MAX_SAMPLE_BYTES = 2**24


@dataclass(frozen=True)
class Summary:
    steps: int
    loss: float
    """Of the last batch, in nats."""
    validation_loss: float
    step_ms: float
    first_step_s: float
    """From the call to the end of the first step: reading, starting the device and building kernels."""
    device: str
    arch: str
    weights_sha256: str


def train_bob(
    paths: Sequence[Path],
    out: Path,
    *,
    steps: int | None = None,
    batch: int | None = None,
    seed: int = 0,
    device: str = "auto",
    arch: str | None = None,
    on_start: Callable[[Device, int], None] = lambda device, steps: None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Summary:
    """Nothing is written until the settings, the text and the device have all been accepted."""
    started = time.perf_counter()
    steps = _within("steps", bob.STEPS if steps is None else steps, 1, MAX_STEPS)
    batch = _within("batch", bob.BATCH if batch is None else batch, 1, bob.MAX_BATCH)
    _within("seed", seed, 0, 2**64 - 1)
    require_unused(out)
    text = read_text(paths)
    # Matplotlib takes as long to import as the driver takes to start, and the two can overlap.
    threading.Thread(target=importlib.import_module, args=["warpsmith.train.plot"]).start()
    opened = open_device(device, arch)
    model = bob.Bob(opened, *text, steps, batch, seed)
    settings = {"model": "bob", "version": __version__, "text": [str(path) for path in paths]}
    folder = RunFolder(out, settings | {"steps": steps, "batch": batch, "seed": seed, "arch": opened.chip.name})
    on_start(opened, steps)
    history = run_steps(model, steps, bob.LOG_SLOTS, folder, on_progress)
    digest = folder.save_model(model.weights())

    from warpsmith.train.plot import loss_plot

    folder.write(PLOT, loss_plot("Bob", history.losses, history.validation))
    timings = history.step_ms, history.first_step_ended - started
    return Summary(
        steps, history.losses[-1], history.validation[steps], *timings, opened.name, opened.chip.name, digest
    )


def sample_bob(run: Path, prompt: bytes, count: int, seed: int, device: str = "auto") -> bytes:
    """`count` bytes that continue `prompt`, or that start a line."""
    _within("tokens", count, 0, MAX_SAMPLE_BYTES)
    _within("seed", seed, 0, 2**64 - 1)
    table = load_weights(run).get("logits")
    if table is None or table.shape != (BYTES, BYTES) or table.dtype != np.float32 or not np.isfinite(table).all():
        raise InputError(f"{run / MODEL} is not Bob's: it needs `logits`, {BYTES} x {BYTES} finite float32s")
    return bob.sample(open_device(device), table, (prompt or b"\n")[-1], count, seed)


def _within(name: str, value: int, least: int, most: int) -> int:
    if not least <= value <= most:
        raise InputError(f"{name} must be from {least} to {most}, got {value}")
    return value
