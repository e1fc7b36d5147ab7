"""Runs of the `warpsmith train` command, each in a process of its own."""

import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

KILLS = 10
_LONGEST_WAIT_SECONDS = 1.5


class Runs:
    def __init__(self, tokens: Path, scratch: Path, options: dict) -> None:
        self.tokens, self.scratch, self.options = tokens, scratch, options
        paths = os.pathsep.join(sys.path)
        self._environment = os.environ | {"WARPSMITH_CACHE": str(scratch / "cache"), "PYTHONPATH": paths}

    def start(self, name: str, *flags: str, launcher: tuple[str, ...] = (), **options) -> subprocess.Popen:
        given = [f"--{key.replace('_', '-')}={value}" for key, value in (self.options | options).items()]
        command = ["-m", "warpsmith", "train", "coppelius", self.tokens, "--out", self.scratch / name, "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, *launcher, *command, *given, *flags], env=self._environment, **pipes)

    def whole(self, name: str, *flags: str, **options) -> dict:
        stdout, stderr = (process := self.start(name, *flags, **options)).communicate()
        if process.returncode:
            raise RuntimeError(f"the run {name!r} failed:\n{stderr[-3000:]}")
        return json.loads(stdout)

    def first_step_seconds(self, name: str) -> float:
        """By this process's clock, from before the other exists until it reports a step."""
        began = time.perf_counter()
        with self.start(name) as process:
            lines = []
            for line in process.stderr:
                if line.startswith("1/"):
                    seconds = time.perf_counter() - began
                    process.kill()
                    return seconds
                lines.append(line)
        raise RuntimeError(f"the run {name!r} failed:\n{''.join(lines)[-3000:]}")

    def killed(self, name: str) -> dict:
        """Killed at random moments, and resumed each time. `resumed_from` has the checkpoint that each kill left.

        Every other kill first waits for a new checkpoint, so that the run advances however busy the machine is.
        """
        moments, steps, every = random.Random(0), [], max(self.options["steps"] // 50, 1)
        for kill in range(KILLS):
            before = self._checkpoint_step(name)
            with self.start(name, "--resume", checkpoint_every=every) as process:
                while kill % 2 and self._checkpoint_step(name) == before and process.poll() is None:
                    time.sleep(0.01)
                time.sleep(moments.uniform(0, _LONGEST_WAIT_SECONDS))
                if process.poll() is not None:
                    raise RuntimeError(f"the run {name!r} ended before its kill:\n{process.stderr.read()[-3000:]}")
                process.kill()
            steps.append(self._checkpoint_step(name))
        return self.whole(name, "--resume") | {"resumed_from": steps}

    def _checkpoint_step(self, name: str) -> int:
        path = self.scratch / name / "checkpoint.json"
        return json.loads(path.read_text())["position"]["step"] if path.exists() else 0

    def under_torchrun(self, name: str, ranks: int, **options) -> dict:
        with socket.create_server(("127.0.0.1", 0)) as server:
            place = ("--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}")
        return self.whole(
            name, launcher=("-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *place), **options
        )

    def metrics(self, name: str) -> list[dict]:
        return [json.loads(line) for line in (self.scratch / name / "metrics.jsonl").read_text().splitlines()]
