"""Where operands sit in the 128-bit word. Each field both encodes and decodes, and nothing wraps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from warpsmith.errors import EncodingError
from warpsmith.isa.chips import WORD_BYTES
from warpsmith.isa.control import SCOREBOARDS, Scoreboard
from warpsmith.isa.operands import BANK_BYTES, UR, Boards, Const, File, Mem, Operand, R, Reg, Special, Target

if TYPE_CHECKING:
    from warpsmith.isa.slots import Slot

REUSE_SHIFT = 122
_HALVES = {"": 0, "H0_H0": 2, "H1_H1": 3}


def ones(lo: int, width: int) -> int:
    return (1 << width) - 1 << lo


def _signed(value: int, width: int) -> int:
    return value - (value >> width - 1 << width)


def _fit(what: str, value: int, low: int, high: int, multiple: int = 1) -> int:
    if not low <= value <= high:
        raise EncodingError(f"{what} {value:#x} is outside {low:#x} to {high:#x}")
    if value % multiple:
        raise EncodingError(f"{what} {value:#x} is not a multiple of {multiple}")
    return value


def _named(names: dict[Any, int], code: int) -> Any:
    for name, known in names.items():
        if known == code:
            return name
    raise EncodingError(f"unknown code {code}")


class Field(ABC):
    @property
    @abstractmethod
    def shape(self) -> str:
        """The shape of the operands that this field holds."""

    @abstractmethod
    def mask(self, slot: Slot) -> int: ...

    @abstractmethod
    def encode(self, operand: Any, slot: Slot) -> int: ...

    @abstractmethod
    def decode(self, word: int, slot: Slot) -> Operand: ...


@dataclass(frozen=True, slots=True)
class Signs:
    """The bits for an operand's sign, bars and half selectors; the slot says which it honours."""

    sign: int = 0
    abs: int = 0
    halves: int = 0

    def mask(self, slot: Slot) -> int:
        return bool(slot.sign) << self.sign | slot.abs << self.abs | 3 * slot.halves << self.halves

    def encode(self, operand: Reg | Const, slot: Slot) -> int:
        if operand.sign and operand.sign != slot.sign:
            raise EncodingError(f"`{operand.sign}` is not allowed here")
        if operand.abs and not slot.abs:
            raise EncodingError("`|...|` is not allowed here")
        if operand.halves and not (slot.halves and operand.halves in _HALVES):
            raise EncodingError(f"`.{operand.halves}` is not allowed here")
        return bool(operand.sign) << self.sign | operand.abs << self.abs | _HALVES[operand.halves] << self.halves

    def decode(self, word: int, slot: Slot) -> tuple[str, bool, str]:
        return (
            slot.sign if word >> self.sign & 1 else "",
            slot.abs and bool(word >> self.abs & 1),
            _named(_HALVES, word >> self.halves & 3) if slot.halves else "",
        )


def _index(register: object, file: File, width: int) -> int:
    """The index of a group of `width` registers, which must exist and be aligned."""
    if not isinstance(register, Reg) or register.file is not file:
        raise EncodingError(f"{register} is not a register of file {file}")
    index = register.index
    if index == file.count and file.constant_name:
        return index
    if not 0 <= index <= file.count - width:
        raise EncodingError(f"{file}{index + width - 1} does not exist")
    if index % min(width, 4):
        raise EncodingError(f"a group of {width} registers must start at a multiple of {min(width, 4)}")
    return index


def _register_at(word: int, lo: int, file: File, width: int) -> Reg:
    register = Reg(file, word >> lo & _index_mask(file))
    _index(register, file, width)
    return register


def _index_mask(file: File) -> int:
    return file.count if file.constant_name else file.count - 1


@dataclass(frozen=True, slots=True)
class RegField(Field):
    file: File
    lo: int
    signs: Signs = Signs()

    @property
    def shape(self) -> str:
        return self.file.prefix

    def _reuse_bit(self, slot: Slot) -> int:
        return 0 if slot.port is None or self.file is not R else 1 << REUSE_SHIFT + slot.port

    def mask(self, slot: Slot) -> int:
        return _index_mask(self.file) << self.lo | self.signs.mask(slot) | self._reuse_bit(slot)

    def encode(self, operand: Reg, slot: Slot) -> int:
        bits = _index(operand, self.file, slot.width) << self.lo | self.signs.encode(operand, slot)
        if operand.reuse and not self._reuse_bit(slot):
            raise EncodingError("`.reuse` is not allowed here")
        return bits | self._reuse_bit(slot) if operand.reuse else bits

    def decode(self, word: int, slot: Slot) -> Reg:
        index = _register_at(word, self.lo, self.file, slot.width).index
        return Reg(self.file, index, *self.signs.decode(word, slot), bool(word & self._reuse_bit(slot)))


@dataclass(frozen=True, slots=True)
class Pieces:
    """A number stored in several runs of bits, each `(lo, width)`, the least significant first."""

    runs: tuple[tuple[int, int], ...]

    @property
    def width(self) -> int:
        return sum(width for _, width in self.runs)

    @property
    def mask(self) -> int:
        return sum(ones(lo, width) for lo, width in self.runs)

    def put(self, value: int) -> int:
        bits = 0
        for lo, width in self.runs:
            bits |= (value & ones(0, width)) << lo
            value >>= width
        return bits

    def get(self, word: int) -> int:
        value = 0
        for lo, width in reversed(self.runs):
            value = value << width | word >> lo & ones(0, width)
        return value

    def put_signed(self, what: str, value: int, unit: int = 1, multiple: int = 1) -> int:
        reach = unit << self.width - 1
        return self.put(_fit(what, value, -reach, reach - 1, multiple) // unit)

    def get_signed(self, word: int) -> int:
        return _signed(self.get(word), self.width)


def bits_at(*runs: int) -> Pieces:
    """`bits_at(lo, width, lo, width, ...)`"""
    return Pieces(tuple(zip(runs[::2], runs[1::2], strict=True)))


@dataclass(frozen=True, slots=True)
class ImmField(Field):
    place: Pieces
    shape: str = field(default="immediate", init=False)

    def mask(self, slot: Slot) -> int:
        return self.place.mask

    def encode(self, operand: int, slot: Slot) -> int:
        width = self.place.width
        return self.place.put(_fit("immediate", operand, -(2**31) if width == 32 else 0, ones(0, width)))

    def decode(self, word: int, slot: Slot) -> int:
        return self.place.get(word)


@dataclass(frozen=True, slots=True)
class ConstField(Field):
    """Arithmetic addresses whole words; LDC and ULDC address bytes, and LDC adds a register."""

    offset: Pieces
    unit_bytes: int
    signs: Signs = Signs()
    index: int | None = None
    shape: str = field(default="constant", init=False)

    def mask(self, slot: Slot) -> int:
        index = 0 if self.index is None else ones(self.index, 8)
        return self.offset.mask | ones(54, 5) | self.signs.mask(slot) | index

    def encode(self, operand: Const, slot: Slot) -> int:
        bits = _fit("constant bank", operand.bank, 0, 31) << 54 | self.signs.encode(operand, slot)
        if operand.index is None or operand.index.is_constant:
            offset = _fit("constant offset", operand.offset, 0, BANK_BYTES - 1, slot.access_bytes)
            return bits | self.offset.put(offset // self.unit_bytes) | (R.count << self.index if self.index else 0)
        if self.index is None:
            raise EncodingError("only LDC can index a constant bank with a register")
        bits |= _index(operand.index, R, 1) << self.index
        return bits | self.offset.put_signed("constant offset", operand.offset)

    def decode(self, word: int, slot: Slot) -> Const:
        bank, signs = word >> 54 & 31, self.signs.decode(word, slot)
        index = None if self.index is None else _register_at(word, self.index, R, 1)
        if index is not None and not index.is_constant:
            return Const(bank, self.offset.get_signed(word), *signs, index)
        offset = _fit("constant offset", self.offset.get(word) * self.unit_bytes, 0, BANK_BYTES - 1, slot.access_bytes)
        return Const(bank, offset, *signs, None if offset else index)


@dataclass(frozen=True, slots=True)
class MemField(Field):
    suffixes: dict[str, int]
    """The bits for each way of reading the base register. The first for a code is how it prints."""
    base: int = 24
    offset: Pieces = Pieces(((40, 24),))
    uniform: int | None = None
    descriptor: int | None = None

    @property
    def shape(self) -> str:
        return Mem(0, 0, self.uniform, self.descriptor).shape

    @property
    def _suffix_mask(self) -> int:
        mask = 0
        for bits in self.suffixes.values():
            mask |= bits
        return mask

    def mask(self, slot: Slot) -> int:
        uniform = self.uniform or self.descriptor
        return ones(self.base, 8) | self.offset.mask | self._suffix_mask | (ones(uniform, 6) if uniform else 0)

    def encode(self, operand: Mem[Reg], slot: Slot) -> int:
        if operand.suffix not in self.suffixes:
            wanted = " or ".join(f"`R0.{suffix}`" if suffix else "`R0`" for suffix in self.suffixes)
            raise EncodingError(f"the base register must be written like {wanted}")
        bits = _index(operand.base, R, base_width(operand.suffix, slot)) << self.base
        if self.uniform:
            bits |= _index(operand.uniform, UR, slot.width) << self.uniform
        if self.descriptor:
            if operand.uniform is not None:
                raise EncodingError("an address cannot have both a descriptor and a uniform register")
            bits |= _index(operand.descriptor, UR, 2) << self.descriptor
        return bits | self.suffixes[operand.suffix] | self.offset.put_signed("offset", operand.offset)

    def decode(self, word: int, slot: Slot) -> Mem[Reg]:
        suffix = _named(self.suffixes, word & self._suffix_mask)
        return Mem(
            _register_at(word, self.base, R, base_width(suffix, slot)),
            self.offset.get_signed(word),
            _register_at(word, self.uniform, UR, slot.width) if self.uniform else None,
            _register_at(word, self.descriptor, UR, 2) if self.descriptor else None,
            suffix,
        )


def base_width(suffix: str, slot: Slot) -> int:
    """How many registers the base of an address spans."""
    return 1 if suffix == "U32" else slot.width


@dataclass(frozen=True, slots=True)
class TargetField(Field):
    place: Pieces
    shape: str = field(default="target", init=False)

    def mask(self, slot: Slot) -> int:
        return self.place.mask

    def encode(self, operand: Target, slot: Slot) -> int:
        return self.place.put_signed("branch distance", operand.distance, unit=4, multiple=WORD_BYTES)

    def decode(self, word: int, slot: Slot) -> Target:
        target = Target(4 * self.place.get_signed(word))
        self.encode(target, slot)
        return target


@dataclass(frozen=True, slots=True)
class NameField(Field):
    """One of a closed set of named operands."""

    place: Pieces
    names: dict[Any, int]
    shape: str = ""

    def mask(self, slot: Slot) -> int:
        return self.place.mask

    def encode(self, operand: Operand, slot: Slot) -> int:
        if operand not in self.names:
            raise EncodingError("this instruction cannot name it on this target")
        return self.place.put(self.names[operand])

    def decode(self, word: int, slot: Slot) -> Operand:
        operand: Operand = _named(self.names, self.place.get(word))
        return operand


def special_field(*absent: Special) -> NameField:
    return NameField(bits_at(72, 8), {name: name.value for name in Special if name not in absent}, "special")


SCOREBOARD = NameField(bits_at(44, 3), {board: int(board) for board in Scoreboard}, "scoreboard")
SCOREBOARD_SET = NameField(
    bits_at(32, 6),
    {Boards(frozenset(board for board in SCOREBOARDS if mask >> board & 1)): mask for mask in range(64)},
    "scoreboards",
)
