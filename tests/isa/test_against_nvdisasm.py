"""Every entry, modifier and form must print as nvdisasm prints it, and assemble back to its word."""

import random

import pytest

from support.instructions import layouts, random_word
from support.printing import mismatches
from warpsmith.asm import assemble
from warpsmith.isa.chips import CHIPS
from warpsmith.isa.codec import words_of
from warpsmith.isa.table import OPS


@pytest.mark.parametrize("chip", CHIPS.values(), ids=str)
def test_every_variant_in_every_form(chip):
    rng = random.Random(chip.name)
    words = []
    for op in OPS:
        if chip in op.chips:
            forms = layouts(op, chip)
            words += [random_word(layout, chip, rng) for layout in forms * max(1, 80 // len(forms))]
    assert mismatches(words, chip) == []


@pytest.mark.parametrize("chip", CHIPS.values(), ids=str)
def test_examples(chip):
    examples = [example for op in OPS if chip in op.chips for example in op.examples]
    code = assemble("\n".join(f"[B------:R-:W-:-:S01] {example}" for example in examples), chip)
    assert mismatches(words_of(code), chip) == []
