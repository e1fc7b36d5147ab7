import gzip
import hashlib
import json
import lzma
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import warpsmith as ws
from warpsmith.train.bob import sample_bob, train_bob
from warpsmith.train.text import read_text

TEXT = "Le café est prêt.\nThe kettle is on.\n".encode() * 40


def warpsmith(*args, blocked=()):
    """Runs the command in a process where the `blocked` modules cannot be imported and no tool is on the path."""
    start = f"import sys; sys.modules.update(dict.fromkeys({blocked!r})); from warpsmith.cli import main; main()"
    env = os.environ | {"PYTHONPATH": str(Path(ws.__file__).parents[1]), "PATH": "", "PYTHONUTF8": "1"}
    return subprocess.run(
        [sys.executable, "-c", start, *map(str, args)], capture_output=True, encoding="utf-8", env=env
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a run é")
    (folder / "text.txt").write_bytes(TEXT)
    options = ("--out", folder / "out", "--steps", 12, "--batch", 64, "--json")
    return folder / "out", warpsmith("train", "bob", folder / "text.txt", *options, blocked=("torch", "triton"))


def test_train_reports_and_leaves_its_files(trained):
    out, done = trained
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report.keys() >= {"steps", "loss", "validation_loss", "step_ms", "first_step_s", "device", "weights_sha256"}
    assert ("No GPU was found" in done.stderr) == ("emulator" in report["device"]) == (not ws.gpu_present())
    assert "12/12" in done.stderr
    assert sorted(path.name for path in out.iterdir()) == ["loss.png", "metrics.jsonl", "model.safetensors", "run.json"]
    assert hashlib.sha256((out / "model.safetensors").read_bytes()).hexdigest() == report["weights_sha256"]
    (table,) = safetensors.numpy.load_file(out / "model.safetensors").values()
    assert (table.shape, table.dtype) == ((256, 256), np.float32)
    metrics = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert [each["step"] for each in metrics] == list(range(1, 13))
    assert metrics[-1]["validation_loss"] == report["validation_loss"] < metrics[0]["validation_loss"]
    assert (out / "loss.png").read_bytes().startswith(b"\x89PNG")


def test_sample_continues_the_prompt(trained):
    done = warpsmith("sample", trained[0], "--prompt", "Thé", "--tokens", 30, "--seed", 5)
    assert done.stdout.startswith("Thé")
    samples = [sample_bob(trained[0], b"T", 30, seed) for seed in (5, 5, 6)]
    assert samples[0] == samples[1] != samples[2]
    assert len(samples[0]) == 30


def test_an_existing_run_is_never_overwritten(trained):
    out = trained[0]
    before = {path: path.read_bytes() for path in out.iterdir()}
    done = warpsmith("train", "bob", out.parent / "text.txt", "--out", out)
    assert (done.returncode, done.stdout) == (2, "")
    assert "already exists" in done.stderr
    assert before == {path: path.read_bytes() for path in out.iterdir()}


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("missing.txt", None, {}, "cannot read .*missing.txt: No such file"),
        (".", None, {}, "cannot read"),
        ("empty.txt", b"", {}, "empty.txt is empty"),
        ("short.txt", b"ab", {}, "2 bytes of text"),
        ("wide.txt", TEXT.decode().encode("utf-16"), {}, "save it as UTF-8"),
        ("cut.gz", gzip.compress(TEXT)[:30], {}, "cannot read .*cut.gz"),
        ("plain.xz", TEXT, {}, "cannot read .*plain.xz"),
        ("text.txt", TEXT, {"steps": 0}, "steps must be from 1"),
        ("text.txt", TEXT, {"batch": 2**30}, "batch must be from 1"),
        ("text.txt", TEXT, {"seed": -1}, "seed must be from 0"),
        ("text.txt", TEXT, {"arch": "sm_75"}, "unknown target"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_leaves_nothing(tmp_path, name, content, options, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(ws.InputError, match=message):
        train_bob([tmp_path / name], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_text_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.txt").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(ws.InputError, match="over 2 GiB"):
        read_text([tmp_path / "huge.txt"])


@pytest.mark.parametrize(
    "files",
    [
        {"windows.txt": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n")},
        {"text.txt.gz": gzip.compress(TEXT)},
        {"TEXT.XZ": lzma.compress(TEXT)},
        {"one.txt": TEXT[:100], "two.txt": TEXT[100:]},
    ],
    ids=lambda files: next(iter(files)),
)
def test_other_ways_of_saving_give_the_same_text(tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    assert np.concatenate(read_text([tmp_path / name for name in files])).tobytes() == TEXT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "has no model.safetensors"),
        (b"not a model", "is damaged"),
        (safetensors.numpy.save({"logits": np.zeros((4, 4), np.float32)}), "is not Bob's"),
    ],
    ids=["missing", "damaged", "another model"],
)
def test_sampling_a_bad_run(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(ws.InputError, match=message):
        sample_bob(tmp_path, b"", 5, 0)


def test_importing_the_package_loads_nothing_heavy():
    done = warpsmith("--help", blocked=("numpy", "torch", "matplotlib", "cuda"))
    assert done.returncode == 0, done.stderr
    assert "train" in done.stdout
