"""Lines of text to machine code: control prefixes, labels, comments and raw words."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace

from warpsmith.asm.display import plain_text
from warpsmith.asm.numbers import parse_integer
from warpsmith.asm.parser import Reading, parse_instruction, read
from warpsmith.errors import AssemblyError, EncodingError, InputError
from warpsmith.isa.chips import WORD_BYTES, Chip, chip_named
from warpsmith.isa.codec import code_of, encode
from warpsmith.isa.control import BATCH_SHIFT, Ctl, decode_control
from warpsmith.isa.instruction import Instruction
from warpsmith.isa.memo import Memo
from warpsmith.isa.operands import Reg, Target

_COMMENT = re.compile(r"/\*.*?(?:\*/|(\Z))|\(\*.*?(?:\*\)|(\Z))|(?://|#)[^\n]*", re.DOTALL)
_LABEL = re.compile(r"((?!\d)[\w.$]+):\s*")
_LONGEST_STATEMENT = 400  # far beyond any instruction; it bounds the time that the patterns can take
_PREFIX = re.compile(r"\[(?:([R-]{4}):)?B([0-][1-][2-][3-][4-][5-]):R([\d-]):W([\d-]):([Y-]):S(\d\d)\]")
_RAW = re.compile(r"\.RAW\s+0X([0-9A-F]{32})")
_PREFIX_LENGTH = len(str(Ctl()))
_Body = tuple[int, bool, tuple[Reading, str] | None]
"""A word without its control bits and its target, whether it may set a write scoreboard, and its form with the text
of the target if it has one. Most hold no object, so the garbage collector forgets them."""
_UNUSUAL = 0, False, None
"""For a line that `_word` must take: a raw word, an older prefix or a mistake."""


def assemble(text: str, arch: str | Chip) -> bytes:
    """16 bytes for each instruction line, encoded exactly as written."""
    chip = chip_named(arch)
    if not isinstance(text, str):
        raise InputError(f"expected SASS text as a str, got {type(text).__name__}")
    numbers, statements, labels = _statements(text)
    bodies, prefixes = _bodies(chip), _PREFIXES
    words: list[int] = []

    def target_of(text: str) -> Target:
        return _target(labels, (len(words) + 1) * WORD_BYTES, text)

    for line, statement in zip(numbers, statements, strict=True):
        control, sets_write = prefixes[statement[:_PREFIX_LENGTH]]
        word, takes_write, target = bodies[statement[_PREFIX_LENGTH:]] if control else _UNUSUAL
        try:
            if not word or sets_write > takes_write:
                words.append(_word(_tidied(statement), chip, target_of))
            elif target:
                reading, last = target
                words.append(word | control | reading.target_bits(last, target_of))
            else:
                words.append(word | control)
        except EncodingError as error:
            raise AssemblyError(f"{error}\n    {_tidied(statement)[:200]}", line) from None
    return code_of(words)


def _tidied(statement: str) -> str:
    return " ".join(statement.split()).removesuffix(";").rstrip()


def _prefix_bits(text: str) -> tuple[int, bool]:
    """The control bits and whether they set a write scoreboard. Zero for any but the usual prefix."""
    try:
        ctl, _ = _parse_prefix(text.upper())
    except EncodingError:
        return 0, False
    return ctl.bits, ctl.write is not None


_PREFIXES = Memo(_prefix_bits, 1 << 17)


@functools.cache
def _bodies(chip: Chip) -> Memo[str, _Body]:
    """The bits of what follows a prefix, joined from those that each field remembers for its texts."""

    def body(text: str) -> _Body:
        text = text.removesuffix(";")
        if len(text) > _LONGEST_STATEMENT - _PREFIX_LENGTH or not text.isascii() or ";" in text:
            return _UNUSUAL
        try:
            guard, reading, texts = read(text, chip)
            word = reading.bits | reading.guards[guard]
            for known, at in reading.encoders:
                word |= known[texts[at]]
        except EncodingError:
            return _UNUSUAL
        layout = reading.layout
        if layout.tied or (layout.clash and word & layout.clash == layout.clash):
            return _UNUSUAL
        return word, reading.variant.takes_write_scoreboard, (reading, texts[-1]) if reading.has_target else None

    return Memo(body, 1 << 17)


def _statements(text: str) -> tuple[list[int], list[str], dict[str, int]]:
    """The instructions' line numbers and texts, and the offset of each label."""
    numbers: list[int] = []
    statements: list[str] = []
    labels: dict[str, int] = {}
    for number, line in enumerate(map(str.strip, _without_comments(text).replace("\t", " ").split("\n")), 1):
        while line[:1] != "[" and (label := _LABEL.match(line)):
            if label[1] in labels:
                raise AssemblyError(f"label {label[1]} is defined twice", number)
            labels[label[1]] = len(statements) * WORD_BYTES
            line = line[label.end() :]
        if line:
            numbers.append(number)
            statements.append(line)
    return numbers, statements, labels


def _without_comments(text: str) -> str:
    """Every line keeps its number."""

    def blank(comment: re.Match[str]) -> str:
        if comment.lastindex:
            raise AssemblyError("this comment is never closed", text.count("\n", 0, comment.start()) + 1)
        return " " + "\n" * comment[0].count("\n")

    text = plain_text(text)
    return _COMMENT.sub(blank, text) if any(mark in text for mark in "/*#") else text


def _target(labels: dict[str, int], next_offset: int, text: str) -> Target:
    name = text.removeprefix("`(").removesuffix(")")
    if name in labels:
        return Target(labels[name] - next_offset)
    if not name.lstrip("-")[:1].isdigit():
        raise EncodingError(f"label {name} is not defined")
    return Target(parse_integer(name.upper()) - next_offset)


def _word(statement: str, chip: Chip, target_of: Callable[[str], Target]) -> int:
    if len(statement) > _LONGEST_STATEMENT:
        raise EncodingError(f"{len(statement)} characters are too many for one instruction")
    if not statement.isascii():
        stray = next(character for character in statement if not character.isascii())
        raise EncodingError(f"{stray!r} (U+{ord(stray):04X}) can only be in a comment")
    if ";" in statement:
        raise EncodingError("a line holds one instruction, and only a comment may follow its `;`")
    if statement.startswith("."):
        if raw := _RAW.fullmatch(statement.upper()):
            return int(raw[1], 16)
        raise EncodingError("the only directive is `.raw 0x` with 32 hexadecimal digits")
    end = statement.find("]") + 1
    ctl, reuse_marks = _parse_prefix(statement[:end].upper())
    instruction = parse_instruction(statement[end:].strip(), ctl, chip, target_of)
    return encode(_with_reuse(instruction, reuse_marks) if "R" in reuse_marks else instruction, chip)


@functools.lru_cache(maxsize=1 << 12)
def _parse_prefix(text: str) -> tuple[Ctl, str]:
    prefix = _PREFIX.fullmatch(text)
    if not prefix:
        problem = "this is not" if text.startswith("[") else "an instruction needs"
        raise EncodingError(f"{problem} a control prefix, such as `[B------:R-:W-:-:S01]` or `[B0-2---:R3:W4:Y:S12]`")
    marks, wait, read, write, yields, stall = prefix.groups("")
    ctl = Ctl(
        int(stall),
        wait=[int(digit) for digit in wait if digit != "-"],
        read=None if read == "-" else int(read),
        write=None if write == "-" else int(write),
        yields=yields == "Y",
    )
    return ctl, marks


def _with_reuse(instruction: Instruction, marks: str) -> Instruction:
    """Older `.cuasm` prefixes start with a mark for each port whose register is reused, or with a batch mark."""
    operands, ctl = list(instruction.operands), instruction.ctl
    ports = {slot.port: at for at, slot in enumerate(instruction.variant.slots)}
    for port in (port for port, mark in enumerate(marks) if mark == "R"):
        if bit := 1 << BATCH_SHIFT + port & instruction.variant.marks:
            ctl = decode_control(ctl.bits | bit)
            continue
        operand = operands[ports[port]] if port in ports else None
        if not isinstance(operand, Reg):
            raise EncodingError(f"reuse mark {port + 1} of the prefix has no register to apply to")
        operands[ports[port]] = replace(operand, reuse=True)
    return replace(instruction, operands=tuple(operands), ctl=ctl)
