"""Runs the `warpsmith` command as a user would, in a process of its own."""

import json
import os
import socket
import subprocess
import sys
import time

TEXT = "Le café est prêt.\nThe kettle is on.\n".encode() * 40
ENVIRONMENT = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PATH": "", "PYTHONUTF8": "1"}
LOOPBACK = ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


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
    files = [path for path in out.rglob("*") if path.is_file() and path.name not in ("checkpoint.json", ".lock")]
    return {str(path.relative_to(out)): path.read_bytes() for path in files}
