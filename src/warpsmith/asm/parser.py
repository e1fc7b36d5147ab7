"""The text of one instruction.

Which form a line has, and which of its texts goes to which slot, follows from the mnemonic and the shapes of
the texts alone. That is worked out once, as a `Reading`, and each field remembers the bits of the texts it has seen.
"""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

from warpsmith.asm.mnemonics import parse_mnemonic
from warpsmith.asm.numbers import parse_integer
from warpsmith.asm.operand_parser import operand_for, parse_operand, shape_of_text, shapes_for
from warpsmith.errors import EncodingError
from warpsmith.isa import kinds
from warpsmith.isa.chips import Chip
from warpsmith.isa.codec import encode_guard
from warpsmith.isa.control import Ctl
from warpsmith.isa.fields import Field, union
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.memo import Memo
from warpsmith.isa.op import Layout, Op, Variant
from warpsmith.isa.operands import Operand, Reg, Target, shape_of
from warpsmith.isa.slots import Slot

_COMMA = re.compile(r",(?![^{]*\})")
_COMMA_OR_SPACE = re.compile(r",|(?<=\w)\s+(?=[^\s,])")
_SHAPES = Memo(shape_of_text, 1 << 16)

_Texts = tuple[str, ...]
_Place = int | slice | None
"""Which of a line's texts an operand takes. A pair of halves takes two; `None` is the slot's default."""


class Reading:
    def __init__(self, variant: Variant, layout: Layout, places: list[_Place]) -> None:
        self.variant, self.layout, self.places = variant, layout, places
        parts = list(zip(layout.fields, variant.slots, places, strict=True))
        self.bits = layout.bits | union(field.encode(slot.default, slot) for field, slot, at in parts if at is None)
        self.guards = _guard_bits(variant.op)
        self.target: int | None = None
        """Which text is a label or an offset. It is the last operand, and `encoders` leaves it out."""
        self.encoders = []
        for field, slot, at in parts:
            if field.shape == "target" and isinstance(at, int):
                self.target = at
            elif at is not None:
                self.encoders.append((_operand_bits(field, slot), at))


class _Mnemonic(NamedTuple):
    variants: list[Variant]
    spaced: bool
    readings: dict[tuple[str, ...], Reading]


@functools.cache
def _mnemonics(chip: Chip) -> Memo[str, _Mnemonic]:
    def parse(text: str) -> _Mnemonic:
        variants = parse_mnemonic(text.upper(), chip)
        return _Mnemonic(variants, any(slot.spaced for variant in variants for slot in variant.slots), {})

    return Memo(parse)


def read(text: str, chip: Chip) -> tuple[str, Reading, _Texts]:
    """The guard, the form and the operands' texts. Words in `text` are separated by single spaces."""
    guard = ""
    first, _, rest = text.partition(" ")
    if first[:1] == "@":
        guard, (first, _, rest) = first, rest.partition(" ")
    if not first:
        raise EncodingError("expected an instruction")
    variants, spaced, readings = _mnemonics(chip)[first]
    if spaced or "{" in rest:
        texts = tuple((_COMMA_OR_SPACE if spaced else _COMMA).split(rest)) if rest else ()
    else:
        texts = tuple(rest.split(",")) if rest else ()
    shapes = tuple(map(_SHAPES.__getitem__, texts))
    reading = readings.get(shapes)
    if reading is None:
        reading = readings[shapes] = _first_match(variants, texts, chip)
    return guard, reading, texts


def parse_instruction(text: str, ctl: Ctl, chip: Chip, target_of: Callable[[str], Target]) -> Instruction:
    """`target_of` resolves the text of a label or an offset."""
    guard, reading, texts = read(" ".join(text.split()), chip)
    operands: list[Operand] = []
    for field, slot, at in zip(reading.layout.fields, reading.variant.slots, reading.places, strict=True):
        if at is None:
            assert slot.default is not None
            operands.append(slot.default)
        elif field.shape == "target" and isinstance(at, int):
            operands.append(_parse_target(texts[at], slot, target_of))
        else:
            operands.append(operand_for(texts[at], field, slot))
    return Instruction(reading.variant, tuple(operands), _parse_guard(guard), ctl)


def _parse_target(text: str, slot: Slot, target_of: Callable[[str], Target]) -> Target:
    text = text.replace(" ", "")
    if slot.kind is kinds.DISTANCE and text.lstrip("-")[:1].isdigit():
        return Target(parse_integer(text.upper()))
    return target_of(text)


def _parse_guard(text: str) -> Reg | None:
    if not text:
        return None
    guard = parse_operand(text[1:].upper())
    if not isinstance(guard, Reg) or guard.abs or guard.halves or guard.reuse:
        raise EncodingError(f"`{text}` is not a guard")
    return guard


@functools.cache
def _guard_bits(op: Op) -> Memo[str, int]:
    return Memo(lambda text: encode_guard(_parse_guard(text), op))


@functools.lru_cache(maxsize=1 << 12)
def _operand_bits(field: Field, slot: Slot) -> Memo[str | _Texts, int]:
    return Memo(lambda text: field.encode(operand_for(text, field, slot), slot))


class _MismatchError(EncodingError):
    matched = 0
    """How many texts fitted before it."""


def _first_match(variants: list[Variant], texts: _Texts, chip: Chip) -> Reading:
    errors = []
    for variant in variants:
        try:
            return _match(variant, texts, chip)
        except _MismatchError as error:
            errors.append(error)
    raise EncodingError(str(max(errors, key=lambda error: error.matched)))


def _match(variant: Variant, texts: _Texts, chip: Chip) -> Reading:
    layouts, name = variant.on(chip).layouts, variant.op.mnemonic
    forms, taken = list(layouts), 0
    places: list[_Place] = []

    def mismatch(message: str) -> _MismatchError:
        error = _MismatchError(message)
        error.matched = taken
        return error

    for at, slot in enumerate(variant.slots):
        allowed = dict.fromkeys(form[at] for form in forms)
        offered = shapes_for(_SHAPES[texts[taken]], slot, chip) if taken < len(texts) else ()
        if shape := next((shape for shape in offered if shape in allowed), None):
            count = len(slot.kind.floats) if shape == "immediate" else 1
            places.append(slice(taken, taken + count) if count > 1 else taken)
            taken += count or 1
        elif slot.optional and slot.default is not None:
            shape = shape_of(slot.default)
            places.append(None)
        elif offered:
            wanted = " or ".join(map(slot.text.format, allowed))
            raise mismatch(f"operand {slot.name} of {name} must be {wanted} here, got `{texts[taken].strip()}`")
        forms = [form for form in forms if form[at] == shape]
        if not forms:
            raise mismatch(f"{name} lacks operand {slot.name}")
    if taken < len(texts):
        raise mismatch(f"{name} has no operand for `{texts[taken].strip()}`")
    return Reading(variant, layouts[forms[0]], places)
