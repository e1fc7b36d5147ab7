"""The text of one instruction."""

import difflib
import functools
import re
from collections.abc import Callable
from dataclasses import replace

from warpsmith.asm.numbers import parse_floats, parse_integer
from warpsmith.asm.operand_parser import parse_operand
from warpsmith.asm.printer import IMPLIED_DESCRIPTOR
from warpsmith.errors import EncodingError
from warpsmith.isa.chips import Chip
from warpsmith.isa.control import Ctl
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.modifiers import Setting
from warpsmith.isa.op import Variant
from warpsmith.isa.operands import Mem, Operand, Reg, Target, shape_of
from warpsmith.isa.slots import Slot
from warpsmith.isa.table import OPS_BY_NAME

_PARTS = re.compile(r"(?:@(\S+)\s+)?(\S+)\s*(.*)", re.DOTALL)
_COMMA = re.compile(r",(?![^{]*\})")
_UNJOINED = re.compile(r"[\w.]+\s+[\w.]+")
_ALIASES = ("MOV", "SHL", "IADD")


def parse_instruction(text: str, ctl: Ctl, chip: Chip, target_of: Callable[[str], Target]) -> Instruction:
    """`target_of` resolves the text of a label or an offset."""
    parts = _PARTS.fullmatch(text)
    if not parts:
        raise EncodingError("expected an instruction")
    variant = parse_mnemonic(parts[2].upper(), chip)
    if unjoined := _UNJOINED.search(parts[3]):
        raise EncodingError(f"expected a comma in `{unjoined[0]}`")
    texts = _COMMA.split("".join(parts[3].split())) if parts[3] else []
    operands = _match_operands(variant, texts, chip, target_of)
    return Instruction(variant, operands, _parse_guard(parts[1].upper()) if parts[1] else None, ctl)


def _parse_guard(text: str) -> Reg:
    guard = parse_operand(text)
    if not isinstance(guard, Reg) or guard.abs or guard.halves or guard.reuse:
        raise EncodingError(f"`@{text}` is not a guard")
    return guard


@functools.lru_cache(maxsize=1 << 12)
def parse_mnemonic(mnemonic: str, chip: Chip) -> Variant:
    names = [name for name in OPS_BY_NAME if f"{mnemonic}.".startswith(f"{name}.")]
    if not names:
        known = [name for name, op in OPS_BY_NAME.items() if chip in op.chips]
        nearest = difflib.get_close_matches(mnemonic.split(".")[0], known, n=1)
        raise EncodingError(f"unknown instruction {mnemonic}" + (f"; did you mean {nearest[0]}?" if nearest else ""))
    op = OPS_BY_NAME[max(names, key=len)]
    rest = mnemonic.removeprefix(op.name) + "."
    if op.alias:
        rest = re.sub(rf"^\.({'|'.join(_ALIASES)})\.", ".", rest)
    mods: dict[str, Setting] = {}
    for mod in op.mods:
        spelled = [(text, setting) for setting, (text, _) in mod.options.items() if text and f".{text}." in rest]
        if spelled:
            text, setting = max(spelled, key=lambda pair: len(pair[0]))
            rest = rest.replace(f".{text}.", ".", 1)
            mods[mod.name] = setting
        elif mod.mask and not mod.name:
            raise EncodingError(f"{op.name} is supported only with .{mod.options[''][0]}")
    if rest != ".":
        allowed = dict.fromkeys(f".{text}" for mod in op.mods for text, _ in mod.options.values() if text)
        raise EncodingError(f"{op.name} cannot take {rest[:-1]} here; it has {' '.join(allowed) or 'no modifiers'}")
    mods.pop("", None)
    return op(**mods)


def _match_operands(
    variant: Variant, texts: list[str], chip: Chip, target_of: Callable[[str], Target]
) -> tuple[Operand, ...]:
    forms = variant.on(chip).layouts
    operands: list[Operand] = []
    for at, slot in enumerate(variant.slots):
        shapes = {form[at] for form in forms}
        operand = parse_operand(texts[0].upper()) if texts else None
        if slot.optional and slot.default is not None and not _offers(texts, operand, shapes):
            operands.append(slot.default)
            continue
        if not texts:
            raise EncodingError(f"{variant.op.name} lacks operand {slot.name}")
        taken = 1
        if operand is None and "target" in shapes:
            operand = target_of(texts[0])
        elif operand is None and "immediate" not in shapes:
            wanted = " or ".join(sorted(shapes))
            raise EncodingError(f"operand {slot.name} of {variant.op.name} must be {wanted}, got `{texts[0]}`")
        elif operand is None:
            taken = len(slot.kind.floats) or 1
            operand = _immediate(texts[:taken], slot)
        elif isinstance(operand, Mem) and operand.shape == "[R]" and operand.suffix == "64":
            operand = operand if chip.prints_descriptor else replace(operand, descriptor=IMPLIED_DESCRIPTOR)
        operands.append(operand)
        texts = texts[taken:]
    if texts:
        raise EncodingError(f"{variant.op.name} has no operand for `{texts[0]}`")
    return tuple(operands)


def _offers(texts: list[str], operand: Operand | None, shapes: set[str]) -> bool:
    return bool(texts) and ("immediate" if operand is None else shape_of(operand)) in shapes


def _immediate(texts: list[str], slot: Slot) -> int:
    texts = [text.upper() for text in texts]
    try:
        return parse_floats(texts, slot.kind) if slot.kind.floats else parse_integer(texts[0])
    except EncodingError as error:
        raise EncodingError(f"operand {slot.name}: {error}") from None
