"""What all commands share."""

import os
import subprocess
import sys

import warpsmith as ws
from support.training import ENVIRONMENT, warpsmith


def test_the_version_is_printed():
    done = warpsmith("--version", blocked=("numpy",))
    assert (done.returncode, done.stdout) == (0, f"warpsmith {ws.__version__}\n")


def test_ctrl_c_during_the_imports_is_quiet(tmp_path):
    (tmp_path / "typer.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    done = warpsmith("--help", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (130, "")


def test_a_missing_file_is_named(tmp_path):
    done = warpsmith("check", "no é.cubin", "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (2, "", "error: no é.cubin: No such file or directory\n")


def test_a_file_whose_name_is_in_another_encoding_is_reported_on(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.bin")
    path.write_bytes(bytes(16))
    done = warpsmith("check", path, "--arch", "sm_86", env=ENVIRONMENT | {"PYTHONIOENCODING": "utf-8:strict"})
    assert (done.returncode, done.stderr) == (1, "")
    assert "1 finding" in done.stdout


def test_the_adder_imports_where_numba_can_write_nothing():
    code = "import numba.core.caching as c; c.CacheImpl._locator_classes = []; import warpsmith.isa.meaning.adder"
    subprocess.run([sys.executable, "-c", code], env=ENVIRONMENT, check=True)
