"""The whole `warpsmith train bob` command, from the start of its process to its end."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from warpsmith.bench.measure import Result, median_seconds
from warpsmith.runtime import gpu_present


def measure_bob() -> Iterator[Result]:
    for device in ["cuda"] * gpu_present() + ["emulator"]:
        yield from _measure(device, repeats=3 if device == "cuda" else 1)


def _measure(device: str, repeats: int) -> Iterator[Result]:
    """The time does not depend on the text, so it is our own source."""
    text = sorted(map(str, Path(__file__).parents[1].rglob("*.py")))
    summary = {}

    def train() -> None:
        with tempfile.TemporaryDirectory() as out:
            command = [sys.executable, "-m", "warpsmith", "train", "bob", *text, "--out", out, "--device", device]
            summary.update(json.loads(subprocess.run([*command, "--json"], capture_output=True, check=True).stdout))

    yield Result("bob", f"whole command, {device}", "s", median_seconds(train, repeats))
    yield Result("bob", f"one step, {device}", "ms", summary["step_ms"])
