"""Every entry, modifier and form must print as nvdisasm prints it, and assemble back to its word."""

import random
import re

import pytest

from support.instructions import random_word, variants
from support.vendor import nvdisasm
from warpsmith.asm import assemble, disassemble
from warpsmith.isa.chips import CHIPS
from warpsmith.isa.codec import code_of, words_of
from warpsmith.isa.table import OPS


def as_nvdisasm_prints(line, chip):
    """Drops what we print beyond nvdisasm, to stay lossless."""
    text = line.partition("] ")[2].removesuffix(" ;")
    if not chip.prints_descriptor:
        text = re.sub(r"desc\[\w+\]", "", text)
    text = re.sub(r"(IADD3(?:\.X)? \w+), U?PT, (U?P\d)", r"\1, \2", text)
    return re.sub(r"\b0f[0-9a-f]{4,8}\b|[-+][QS]NAN", "NAN", text)


def mismatches(words, chip):
    text = disassemble(code_of(words), chip)
    assert ".raw" not in text
    assert words_of(assemble(text, chip)) == words
    ours = [as_nvdisasm_prints(line, chip) for line in text.splitlines()]
    theirs = [re.sub(r"[-+][QS]NAN", "NAN", line or "rejected") for line in nvdisasm(words, chip.name)]
    return [(mine, other) for mine, other in zip(ours, theirs, strict=True) if mine != other]


@pytest.mark.parametrize("chip", CHIPS.values(), ids=str)
def test_every_variant_in_every_form(chip):
    rng = random.Random(chip.name)
    words = []
    for op in OPS:
        if chip in op.chips:
            layouts = [layout for variant in variants(op) for layout in variant.on(chip).layouts.values()]
            words += [random_word(layout, chip, rng) for layout in layouts * max(1, 80 // len(layouts))]
    assert mismatches(words, chip) == []


@pytest.mark.parametrize("chip", CHIPS.values(), ids=str)
def test_examples(chip):
    examples = [example for op in OPS if chip in op.chips for example in op.examples]
    code = assemble("\n".join(f"[B------:R-:W-:-:S01] {example}" for example in examples), chip)
    assert mismatches(words_of(code), chip) == []
