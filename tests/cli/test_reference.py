"""The reference pages keep up with the code."""

from pathlib import Path

import typer

import warpsmith as ws
from warpsmith.cli.application import app

DOCS = Path(__file__).parents[2] / "docs"


def test_every_command_and_option_is_listed():
    rows = (DOCS / "commands.md").read_text("utf-8").splitlines()
    for name, command in typer.main.get_command(app).commands.items():
        [row] = [each for each in rows if each.startswith((f"| `{name} ", f"| `{name}`"))]
        for option in command.params if name != "train" else ():
            flags = [each for each in (*option.opts, *option.secondary_opts) if each.startswith("--")]
            assert not flags or any(each in row for each in flags), f"{name} {flags}"


def test_every_exception_is_listed():
    page = (DOCS / "errors.md").read_text("utf-8")
    raised = [
        name for name in ws.__all__ if isinstance(kind := getattr(ws, name), type) and issubclass(kind, Exception)
    ]
    assert len(raised) > 10
    assert [name for name in raised if f"{name}`" not in page] == []
