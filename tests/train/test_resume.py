"""However a run is broken off, it ends with the same bytes; and what cannot be resumed is named."""

import json
import lzma
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import warpsmith as ws
from support.training import TEXT, await_checkpoint, checkpoint_step, finish, results, start, warpsmith
from warpsmith.models.bob import Bob
from warpsmith.train import Watcher, loop, train

OPTIONS = {"steps": 12, "batch": 8, "device": "emulator"}
FLAGS = [word for name, value in OPTIONS.items() for word in (f"--{name}", value)]
FIXTURES = Path(__file__).parent / "format_1"


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_bytes(TEXT)
    return path


@pytest.fixture(scope="module")
def unbroken(text):
    train("bob", text, text.with_name("unbroken"), **OPTIONS)
    return results(text.with_name("unbroken"))


class SignalAt(Watcher):
    def __init__(self, step, number=signal.SIGINT):
        self.step, self.number = step, number

    def progress(self, now):
        if now.step == self.step:
            signal.raise_signal(self.number)


@pytest.fixture(scope="module")
def _stopped(text):
    with pytest.raises(KeyboardInterrupt):
        train("bob", text, text.with_name("stopped"), watcher=SignalAt(2), checkpoint_every=2, **OPTIONS)
    return text.with_name("stopped")


@pytest.fixture
def stopped(_stopped, tmp_path):
    return Path(shutil.copytree(_stopped, tmp_path / "out"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_request_to_stop_saves_a_checkpoint(text, unbroken, tmp_path, number, monkeypatch):
    monkeypatch.setattr(loop, "_STRETCH_SECONDS", 1e-9)
    handler = signal.getsignal(number)
    with pytest.raises(KeyboardInterrupt):
        train("bob", text, tmp_path, watcher=SignalAt(4, number), **OPTIONS)
    assert (checkpoint_step(tmp_path), signal.getsignal(number)) == (5, handler)
    train("bob", text, tmp_path, resume=True, **OPTIONS)
    assert results(tmp_path) == unbroken


def test_a_killed_run_resumes_and_a_running_one_keeps_its_folder(text, unbroken, tmp_path):
    process = start("train", "bob", text, "--out", tmp_path, *FLAGS, "--checkpoint-every", 1, "--resume")
    await_checkpoint(process, tmp_path)
    process.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(ws.InputError, match="another run is using"):
            train("bob", text, tmp_path, resume=True, **OPTIONS)
    finally:
        process.kill()
        finish(process)
    assert checkpoint_step(tmp_path) < OPTIONS["steps"]
    train("bob", text, tmp_path, resume=True, **OPTIONS)
    assert results(tmp_path) == unbroken


class Killed(BaseException):
    pass


@pytest.mark.parametrize("renames", range(8))
def test_a_kill_before_any_file_appears_loses_nothing(text, tmp_path, monkeypatch, renames):
    """Each file appears by one rename, so these are all the states in which a run with two checkpoints can be left."""
    options, left, rename = OPTIONS | {"steps": 2, "checkpoint_every": 1}, iter(range(renames)), os.replace

    def rename_or_die(partial, path):
        if next(left, None) is None:
            shutil.copy(partial, f"{path}.1.partial")
            raise Killed
        rename(partial, path)

    if not (whole := text.with_name("two steps")).exists():
        train("bob", text, whole, **options)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(os, "replace", rename_or_die)
        train("bob", text, tmp_path, **options)
    train("bob", text, tmp_path, resume=True, **options)
    assert results(tmp_path) == results(whole)


def test_a_full_disk_keeps_the_last_checkpoint(text, unbroken, stopped):
    before = checkpoint_step(stopped)
    command = ("train", "bob", text, "--out", stopped, *FLAGS, "--checkpoint-every", 1, "--resume")
    done = warpsmith(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)))
    assert done.returncode == 2 and "cannot write" in done.stderr and "Traceback" not in done.stderr
    assert checkpoint_step(stopped) == before and not list(stopped.glob("*.partial"))
    with (stopped / "metrics.jsonl").open("ab") as file:
        file.write(b'{"step": 99, "lo')
    train("bob", text, stopped, resume=True, **OPTIONS)
    assert results(stopped) == unbroken


@pytest.mark.parametrize(
    "saved",
    [
        lambda lines: b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n"),
        lambda lines: lines.rstrip(),
        lambda lines: b'# notes\n{"step": "one"}\n' + lines.replace(b"\n", b"\n \n"),
    ],
    ids=["on Windows", "with no last line end", "with other lines"],
)
def test_metrics_that_an_editor_saved_lose_no_step(text, unbroken, stopped, saved):
    path = stopped / "metrics.jsonl"
    path.write_bytes(saved(path.read_bytes()))
    train("bob", text, stopped, resume=True, **OPTIONS)
    assert results(stopped) == unbroken


def flip_last_bit(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


def replacing(old, new):
    return lambda path: path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("pattern", "harm", "message"),
    [
        ("*.safetensors", flip_last_bit, r"checkpoint-\d+.safetensors is damaged"),
        ("*.safetensors", lambda path: os.truncate(path, 100), r"checkpoint-\d+.safetensors is damaged"),
        ("*.safetensors", Path.unlink, r"checkpoint-\d+.safetensors is missing"),
        ("checkpoint.json", Path.unlink, "checkpoint.json is missing"),
        ("checkpoint.json", lambda path: os.truncate(path, 50), "checkpoint.json is damaged"),
        ("checkpoint.json", replacing('"skipped_steps": 0', '"skipped_steps": 1'), "checkpoint.json is damaged"),
        ("checkpoint.json", replacing('"format": 1', '"format": 2'), "checkpoint.json has format 2"),
        ("run.json", replacing('"data"', '"date"'), "run.json is damaged"),
        ("run.json", replacing('"bob"', '"coppelius"'), "holds a run of coppelius"),
    ],
)
def test_damage_is_named_and_nothing_is_touched(text, stopped, pattern, harm, message):
    harm(next(stopped.glob(pattern)))
    before = results(stopped)
    with pytest.raises(ws.InputError, match=message):
        train("bob", text, stopped, resume=True, **OPTIONS)
    assert results(stopped) == before


def test_changed_settings_are_named(text, stopped):
    message = "--batch was 8 and is now 9; --seed was 0 and is now 1; --arch was sm_90 and is now sm_86"
    with pytest.raises(ws.InputError, match=message):
        train("bob", text, stopped, resume=True, **OPTIONS | {"batch": 9, "seed": 1, "arch": "sm_86"})
    replacing('"seed": 0', '"seed": 1')(stopped / "run.json")
    with pytest.raises(ws.InputError, match="belongs to a run with other settings"):
        train("bob", text, stopped, resume=True, seed=1, **OPTIONS)


def test_changed_data_is_named_and_moved_data_is_not(text, unbroken, stopped):
    other, moved = stopped.with_name("other.txt"), stopped.with_name("moved.xz")
    other.write_bytes(TEXT.replace(b"kettle", b"cattle", 1))
    moved.write_bytes(lzma.compress(TEXT))
    for paths, message in [([other], "other.txt differs from .*text.txt"), ([text, other], "other.txt is new")]:
        with pytest.raises(ws.InputError, match=message):
            train("bob", paths, stopped, resume=True, **OPTIONS)
    train("bob", moved, stopped, resume=True, **OPTIONS)
    assert results(stopped) == unbroken


def test_gradients_that_stay_not_finite_stop_the_run(text, tmp_path, monkeypatch):
    advance = Bob.advance

    def overflowing(model, steps):
        advance(model, steps)
        for slot in (1, 4, 5, 6):
            model.logs["loss"][slot : slot + 1].write(np.float32([np.inf]))

    monkeypatch.setattr(loop, "PATIENCE", 3)
    monkeypatch.setattr(Bob, "advance", overflowing)
    with pytest.raises(ws.TrainingError, match="not been finite since step 5"):
        train("bob", text, tmp_path, checkpoint_every=1, **OPTIONS)
    assert checkpoint_step(tmp_path) == 4 and not (tmp_path / "model.safetensors").exists()
    losses = [json.loads(line)["loss"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [step for step, loss in enumerate(losses, 1) if loss is None] == [2, 5, 6, 7]


def test_a_format_1_checkpoint_still_resumes(text, unbroken, tmp_path):
    """The fixture is never made again: every later release must go on from it."""
    shutil.unpack_archive(FIXTURES / "bob.tar.xz", tmp_path, filter="data")
    assert checkpoint_step(tmp_path) == 4
    train("bob", text, tmp_path, resume=True, **OPTIONS)
    assert results(tmp_path)["model.safetensors"] == unbroken["model.safetensors"]
