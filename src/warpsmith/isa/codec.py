"""Instructions to 128-bit words and back."""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeAlias

from warpsmith.errors import EncodingError, InputError
from warpsmith.isa.chips import WORD_BYTES, Chip
from warpsmith.isa.control import CONTROL_MASK, decode_control
from warpsmith.isa.fields import Field
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.op import GUARD_SHIFT, Layout, Op, Variant
from warpsmith.isa.operands import File, Operand, Reg, Target, shape_of
from warpsmith.isa.slots import Slot
from warpsmith.isa.table import OPS

_OPCODE_MASK = 0xFFF
_ALWAYS = 7
_Reader: TypeAlias = tuple[int, Callable[[int], Operand]]
"""The bits of a word that hold an operand, and what decodes them."""


def encode(instruction: Instruction, chip: Chip) -> int:
    variant, operands = instruction.variant, instruction.operands
    layout = _layout(variant, operands, chip)
    word = layout.bits | _encode_guard(instruction.guard, variant.op) | instruction.ctl.bits
    for slot, field, operand in zip(variant.slots, layout.fields, operands, strict=True):
        try:
            word |= field.encode(operand, slot)
        except EncodingError as error:
            shown = "" if isinstance(operand, int | Target) else f", {operand}"  # the error quotes numbers
            raise EncodingError(f"operand {slot.name} of {variant.op.name}{shown}: {error}") from None
    if instruction.ctl.write is not None and not variant.takes_write_scoreboard:
        raise EncodingError(f"{variant.op.name} has no result, so it cannot set a write scoreboard")
    return word


def _layout(variant: Variant, operands: tuple[Operand, ...], chip: Chip) -> Layout:
    encoding = variant.on(chip)
    shapes = tuple(map(shape_of, operands))
    if shapes in encoding.layouts:
        return encoding.layouts[shapes]
    for at, (slot, shape) in enumerate(zip(variant.slots, shapes, strict=False)):
        allowed = dict.fromkeys(form[at] for form in encoding.layouts if form[:at] == shapes[:at])
        if shape not in allowed:
            wanted = f"must be {' or '.join(allowed)} here"
            raise EncodingError(f"operand {slot.name} of {encoding.mnemonic} {wanted}, got {operands[at]}")
    raise EncodingError(f"{encoding.mnemonic} takes {len(variant.slots)} operands, got {len(operands)}")


def _encode_guard(guard: Reg | None, op: Op) -> int:
    if guard is None:
        return _ALWAYS << GUARD_SHIFT
    if guard.file is not op.guard_file or guard.sign not in ("", "!") or not 0 <= guard.index <= _ALWAYS:
        raise EncodingError(f"the guard of {op.name} must be a {op.guard_file} register, got {guard}")
    return (guard.index | bool(guard.sign) << 3) << GUARD_SHIFT


def decode(word: int, chip: Chip) -> Instruction | None:
    """The instruction that encodes to exactly this word, or `None` if any bit is unexplained."""
    try:
        ctl = decode_control(word & CONTROL_MASK)
        body = _decode_body(word & ~CONTROL_MASK, chip)
    except EncodingError:
        return None
    if body is None or (ctl.write is not None and not body[0].takes_write_scoreboard):
        return None
    return Instruction(*body, ctl)


@functools.lru_cache(maxsize=1 << 16)
def _decode_body(word: int, chip: Chip) -> tuple[Variant, tuple[Operand, ...], Reg | None] | None:
    for op, modifier_mask in _ops_by_opcode(chip).get(word & _OPCODE_MASK, ()):
        for variant, mask, bits, readers in _patterns(op, word & (modifier_mask | _OPCODE_MASK), chip):
            if word & mask == bits:
                operands = tuple([read(word & place) for place, read in readers])
                return variant, operands, _decode_guard(word >> GUARD_SHIFT & 15, op.guard_file)
    return None


@functools.cache
def _decode_guard(code: int, file: File) -> Reg | None:
    return None if code == _ALWAYS else Reg(file, code & 7, "!" * (code >> 3))


@functools.cache
def _ops_by_opcode(chip: Chip) -> dict[int, list[tuple[Op, int]]]:
    index = defaultdict(list)
    for op in OPS:
        modifier_mask = 0
        for mod in op.mods:
            modifier_mask |= mod.mask if chip in mod.chips else 0
        opcodes = {(op.opcode | form.bits) & _OPCODE_MASK for form in op.forms if chip in form.chips & op.chips}
        for opcode in opcodes:
            index[opcode].append((op, modifier_mask))
    return dict(index)


@functools.lru_cache(maxsize=1 << 12)
def _patterns(op: Op, bits: int, chip: Chip) -> list[tuple[Variant, int, int, list[_Reader]]]:
    """Each layout that has these opcode and modifier bits: its variant, mask, fixed bits and readers."""
    variant = _variant(op, bits, chip)
    if variant is None:
        return []
    return [
        (variant, layout.mask, layout.bits, list(map(_reader, layout.fields, variant.slots)))
        for layout in variant.on(chip).layouts.values()
        if not (layout.bits ^ bits) & _OPCODE_MASK
    ]


def _reader(field: Field, slot: Slot) -> _Reader:
    # Words seldom repeat but operands do, and looking one up is much faster than building it.
    return field.mask(slot), functools.lru_cache(maxsize=512)(lambda bits: field.decode(bits, slot))


def _variant(op: Op, bits: int, chip: Chip) -> Variant | None:
    mods = {}
    for mod in op.mods:
        if mod.name and chip in mod.chips:
            found = [setting for setting, (_, code) in mod.options.items() if code == bits & mod.mask]
            if not found:
                return None
            mods[mod.name] = found[0]
    return op(**mods)


def words_of(code: bytes) -> list[int]:
    if not isinstance(code, bytes | bytearray | memoryview):
        raise InputError(f"expected machine code as bytes, got {type(code).__name__}")
    code = bytes(code)
    if len(code) % WORD_BYTES:
        raise EncodingError(f"machine code is {WORD_BYTES} bytes an instruction, got {len(code)} bytes")
    return [int.from_bytes(code[at : at + WORD_BYTES], "little") for at in range(0, len(code), WORD_BYTES)]


def code_of(words: Iterable[int]) -> bytes:
    return b"".join([word.to_bytes(WORD_BYTES, "little") for word in words])


def decode_all(code: bytes, chip: Chip) -> list[Instruction | None]:
    return [decode(word, chip) for word in words_of(code)]
