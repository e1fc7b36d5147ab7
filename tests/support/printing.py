"""Our text beside nvdisasm's."""

import re

from support.vendor import nvdisasm
from warpsmith.asm import assemble, disassemble
from warpsmith.isa.codec import code_of, words_of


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
