"""The text of one operand, already in upper case and without spaces."""

import functools
import re

from warpsmith.asm.numbers import parse_integer
from warpsmith.errors import EncodingError
from warpsmith.isa.control import SCOREBOARDS
from warpsmith.isa.operands import BANK_BYTES, FILES, RZ, UR, Boards, Const, Mem, Operand, R, Reg, Special

_FILES = {file.prefix: file for file in FILES}
_CONSTANT_REGISTERS = {file.constant_name: Reg(file, file.count) for file in FILES}
_NAMES: dict[str, Operand] = {str(each).upper(): each for each in (*Special, *SCOREBOARDS)}

_REGISTER = r"U?RZ|U?PT|(?:U?[RP]|B)\d{1,9}"
_DECORATED = re.compile(rf"([-~!]?)(\|?)({_REGISTER}|C\[[^\]]+\]\[[^\]]+\])((?:\.\w+)*)\2((?:\.\w+)*)")
_ADDRESS = re.compile(rf"(?:DESC\[({_REGISTER})\])?\[([^\]]+)\]")
_TERM = re.compile(rf"({_REGISTER})(?:\.(\w+))?")


@functools.lru_cache(maxsize=1 << 14)
def parse_operand(text: str) -> Operand | None:
    """`None` for a number or a label, whose meaning depends on the slot that takes it."""
    if text in _NAMES:
        return _NAMES[text]
    if found := _DECORATED.fullmatch(text):
        return _decorated(found[1], bool(found[2]), found[3], (found[4] + found[5]).split(".")[1:])
    if found := _ADDRESS.fullmatch(text):
        return _address(found[2], _register(found[1]) if found[1] else None)
    if re.fullmatch(r"\{[0-5](,[0-5])*\}", text):
        return Boards(frozenset(SCOREBOARDS[int(digit)] for digit in text[1::2] if digit.isdigit()))
    return None


def _register(name: str) -> Reg:
    prefix = name.rstrip("0123456789")
    return _CONSTANT_REGISTERS.get(name) or _FILES[prefix][int(name[len(prefix) :])]


def _decorated(sign: str, bars: bool, core: str, suffixes: list[str]) -> Reg | Const:
    halves = ".".join(suffix for suffix in suffixes if suffix != "REUSE")
    if not core.startswith("C"):
        register = _register(core)
        return Reg(register.file, register.index, sign, bars, halves, "REUSE" in suffixes)
    bank, place = core[2:-1].split("][")
    address = _address(place, None)
    if address.uniform or address.suffix or "REUSE" in suffixes:
        raise EncodingError(f"`{core}` is not a constant that an instruction can name")
    index = address.base if _TERM.match(place) else None
    # nvdisasm prints the upper half of a bank with negative offsets.
    upper_half = (index is None or index.is_constant) and -BANK_BYTES // 2 <= address.offset < 0
    return Const(parse_integer(bank), address.offset + BANK_BYTES * upper_half, sign, bars, halves, index)


def _address(text: str, descriptor: Reg | None) -> Mem[Reg]:
    base, uniform, suffix, offset = None, None, "", None
    for term in re.sub(r"(?<=\w)-", "+-", text).split("+"):
        found = _TERM.fullmatch(term)
        register = _register(found[1]) if found else None
        if found and register and register.file is R and base is None:
            base, suffix = register, found[2] or ""
        elif found and register and register.file is UR and uniform is None and not found[2]:
            uniform = register
        elif not found and offset is None:
            offset = parse_integer(term)
        else:
            raise EncodingError(f"`{term}` has no place in the address `[{text}]`")
    return Mem(base or RZ, offset or 0, uniform, descriptor, suffix)
