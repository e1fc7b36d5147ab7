"""A word of each form that ptxas emits for our corpus, and its text, which nvdisasm confirmed at the time."""

from pathlib import Path

import pytest

from warpsmith.asm import assemble, disassemble


@pytest.mark.parametrize("arch", ["sm_86", "sm_90"])
def test_golden_words(arch):
    lines = Path(__file__).with_name(f"golden_{arch}.txt").read_text().splitlines()
    assert len(lines) > 100
    for digits, text in (line.split(" ", 1) for line in lines):
        word = int(digits, 16).to_bytes(16, "little")
        assert disassemble(word, arch) == f"{text} ;\n"
        assert assemble(text, arch) == word
