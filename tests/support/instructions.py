"""Seeded random instructions, generated from the table."""

import contextlib
import itertools

from warpsmith.errors import EncodingError
from warpsmith.isa.codec import decode
from warpsmith.isa.control import CONTROL_MASK, Ctl
from warpsmith.isa.operands import RZ, Mem


def variants(op):
    """Every combination of an entry's modifiers."""
    names = list(op.settings)
    for settings in itertools.product(*(mod.options for mod in op.settings.values())):
        with contextlib.suppress(EncodingError):  # a combination that the entry does not allow
            yield op(**dict(zip(names, settings, strict=True)))


def layouts(op, chip):
    """Every form of every variant that the chip has."""
    found = []
    for variant in variants(op):
        with contextlib.suppress(EncodingError):
            found += variant.on(chip).layouts.values()
    return found


def _is_degenerate(operand):
    """Addresses that nvdisasm abbreviates until bits are lost: a widened or scaled RZ, or one below zero."""
    return isinstance(operand, Mem) and operand.base == RZ and bool(operand.suffix or operand.offset < 0)


def random_word(layout, chip, rng):
    """A word of this layout with random operands. Bytes are often all ones or zeros, to reach RZ and PT."""
    for _ in range(10_000):
        noise = int.from_bytes(
            bytes(rng.choice([0, 255, rng.randrange(256), rng.randrange(64) * 4]) for _ in range(16))
        )
        word = layout.bits | noise & ~layout.mask & ~CONTROL_MASK | Ctl(2).bits
        instruction = decode(word, chip)
        if instruction is not None and not any(map(_is_degenerate, instruction.operands)):
            return word
    raise AssertionError("no word of this layout decodes")
