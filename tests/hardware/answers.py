"""The record of a card's answers: a line for each case, with a short hash for each of its probes."""

import hashlib
from pathlib import Path

RECORD = Path(__file__).with_name("answers.txt")


def digest(answers):
    return hashlib.sha256(answers.tobytes()).hexdigest()[:6]


def read(path=RECORD):
    lines = (line.split(": ") for line in path.read_text().splitlines() if not line.startswith("#"))
    return {name: digests.split() for name, digests in lines}


def write(path, card, digests, by="tests/hardware/record.py"):
    lines = [f"# Recorded on {card} by {by}"]
    path.write_text("\n".join([*lines, *(f"{name}: {' '.join(each)}" for name, each in digests.items()), ""]))
