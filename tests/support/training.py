"""Runs the `warpsmith` command as a user would, in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import warpsmith as ws

TEXT = "Le café est prêt.\nThe kettle is on.\n".encode() * 40
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(ws.__file__).parents[1]), "PATH": "", "PYTHONUTF8": "1"}


def start(*args, blocked=(), **options):
    """The `blocked` modules cannot be imported, and no tool is on the path."""
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked!r})); from warpsmith.cli import main; main()"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8", "env": ENVIRONMENT}
    return subprocess.Popen([sys.executable, "-c", code, *map(str, args)], **pipes | options)


def finish(process):
    stdout, stderr = process.communicate(timeout=300)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def warpsmith(*args, **options):
    return finish(start(*args, **options))


def checkpoint_step(out):
    path = out / "checkpoint.json"
    return json.loads(path.read_text())["position"]["step"] if path.exists() else 0


def await_checkpoint(process, out, after=0):
    while checkpoint_step(out) <= after:
        assert process.poll() is None, finish(process).stderr
        time.sleep(0.002)


def results(out):
    """The bytes of every file but the one that holds a time."""
    return {path.name: path.read_bytes() for path in out.iterdir() if path.name not in ("checkpoint.json", ".lock")}
