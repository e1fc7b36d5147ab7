"""Where operands sit in the 128-bit word. Each field both encodes and decodes, and nothing wraps."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from warpsmith.errors import EncodingError
from warpsmith.isa.chips import WORD_BYTES
from warpsmith.isa.control import SCOREBOARDS, Scoreboard
from warpsmith.isa.operands import BANK_BYTES, RZ, UR, Boards, Const, File, Mem, Name, Operand, R, Reg, Special, Target

if TYPE_CHECKING:
    from warpsmith.isa.slots import Slot

REUSE_SHIFT = 122
_PLAIN = {"": 0}
_POLICY, _POLICY_BIT = "POLICY", 1 << 101


def ones(lo: int, width: int) -> int:
    return (1 << width) - 1 << lo


def _signed(value: int, width: int) -> int:
    return value - (2 * value >> width << width)


def _fit(what: str, value: int, low: int, high: int, multiple: int = 1) -> int:
    if not low <= value <= high:
        raise EncodingError(f"{what} {value:#x} is outside {low:#x} to {high:#x}")
    if value % multiple:
        raise EncodingError(f"{what} {value:#x} is not a multiple of {multiple}")
    return value


def union(masks: Iterable[int]) -> int:
    total = 0
    for mask in masks:
        total |= mask
    return total


def _named(names: Mapping[Any, int], code: int) -> Any:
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


@dataclass(frozen=True, eq=False, slots=True)
class Signs:
    """The bits for an operand's sign, bars and half selectors; the slot says which it honours."""

    sign: int = 0
    abs: int = 0
    halves: int = 0
    conjugate: int = 0
    """The bit for `H0_NH1`, which negates the high half, if there is one."""

    def _selectors(self, slot: Slot) -> Mapping[str, int]:
        if slot.halves:
            conjugate = {"H0_NH1": 1 << self.conjugate} if self.conjugate else {}
            return {"": 0, "H0_H0": 2 << self.halves, "H1_H1": 3 << self.halves, **conjugate}
        return slot.selectors or _PLAIN

    def mask(self, slot: Slot) -> int:
        return bool(slot.sign) << self.sign | slot.abs << self.abs | union(self._selectors(slot).values())

    def encode(self, operand: Reg | Const, slot: Slot) -> int:
        if not (operand.sign or operand.abs or operand.halves or slot.selectors):
            return 0
        if operand.sign and operand.sign != slot.sign:
            raise EncodingError(f"`{operand.sign}` is not allowed here")
        if operand.abs and not slot.abs:
            raise EncodingError("`|...|` is not allowed here")
        selectors = self._selectors(slot)
        selector = operand.halves or next(iter(selectors))
        if selector not in selectors:
            raise EncodingError(f"`.{operand.halves}` is not allowed here")
        return bool(operand.sign) << self.sign | operand.abs << self.abs | selectors[selector]

    def decode(self, word: int, slot: Slot) -> tuple[str, bool, str]:
        selectors = self._selectors(slot)
        return (
            slot.sign if word >> self.sign & 1 else "",
            slot.abs and bool(word >> self.abs & 1),
            "" if selectors is _PLAIN else _named(selectors, word & union(selectors.values())),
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
    if index % (multiple := file.alignment(width)):
        raise EncodingError(f"a group of {width} registers must start at a multiple of {multiple}")
    return index


def _register_at(word: int, lo: int, file: File, width: int) -> Reg:
    register = Reg(file, word >> lo & _index_mask(file))
    _index(register, file, width)
    return register


def _index_mask(file: File) -> int:
    return file.count if file.constant_name else file.count - 1


@dataclass(frozen=True, eq=False, slots=True)
class RegField(Field):
    file: File
    lo: int
    signs: Signs = Signs()
    flipped: bool = False
    """The bits of the index are inverted, so that zeros name the constant register."""
    reuse: int | None = None
    """Its own reuse flag, in place of the port's."""

    @property
    def shape(self) -> str:
        return self.file.prefix

    def _reuse_bit(self, slot: Slot) -> int:
        if self.reuse:
            return 1 << self.reuse
        return 0 if slot.port is None or self.file is not R else 1 << REUSE_SHIFT + slot.port

    def mask(self, slot: Slot) -> int:
        return _index_mask(self.file) << self.lo | self.signs.mask(slot) | self._reuse_bit(slot)

    def encode(self, operand: Reg, slot: Slot) -> int:
        if operand.is_constant and not slot.zero:
            raise EncodingError(f"it cannot be {operand.name}")
        index = _index(operand, self.file, slot.width) ^ self.flipped * self.file.count
        bits = index << self.lo | self.signs.encode(operand, slot)
        if operand.reuse and not self._reuse_bit(slot):
            raise EncodingError("`.reuse` is not allowed here")
        return bits | self._reuse_bit(slot) if operand.reuse else bits

    def decode(self, word: int, slot: Slot) -> Reg:
        index = _register_at(~word if self.flipped else word, self.lo, self.file, slot.width).index
        if index == self.file.count and not slot.zero:
            raise EncodingError(f"it cannot be {self.file.constant_name}")
        return Reg(self.file, index, *self.signs.decode(word, slot), bool(word & self._reuse_bit(slot)))


@dataclass(frozen=True, eq=False, slots=True)
class OptionalRegField(RegField):
    """A bit says whether there is a register. The constant register stands for none."""

    present: int = 0

    def mask(self, slot: Slot) -> int:
        return RegField.mask(self, slot) | 1 << self.present

    def encode(self, operand: Reg, slot: Slot) -> int:
        bits = RegField.encode(self, operand, slot)
        return 0 if operand.is_constant else bits | 1 << self.present

    def decode(self, word: int, slot: Slot) -> Reg:
        register = RegField.decode(self, word, slot) if word >> self.present & 1 else Reg(self.file, self.file.count)
        if self.encode(register, slot) != word & self.mask(slot):
            raise EncodingError("an absent register has bits")
        return register


@dataclass(frozen=True, eq=False, slots=True)
class Pieces:
    """A number stored in several runs of bits, each `(lo, width)`, the least significant first."""

    runs: tuple[tuple[int, int], ...]
    width: int
    mask: int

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
        reach = (unit << self.width) // 2
        return self.put(_fit(what, value, -reach, max(reach - 1, 0), multiple) // unit)

    def get_signed(self, word: int) -> int:
        return _signed(self.get(word), self.width)


def bits_at(*runs: int) -> Pieces:
    """`bits_at(lo, width, lo, width, ...)`"""
    pairs = tuple(zip(runs[::2], runs[1::2], strict=True))
    return Pieces(pairs, sum(runs[1::2]), sum([ones(*pair) for pair in pairs]))


_OFFSET = bits_at(40, 24)


@dataclass(frozen=True, eq=False, slots=True)
class ImmField(Field):
    place: Pieces
    unit: int = 1
    signed: bool = False
    shape: str = field(default="immediate", init=False)

    def mask(self, slot: Slot) -> int:
        return self.place.mask

    def encode(self, operand: int, slot: Slot) -> int:
        width, unit = self.place.width, self.unit
        if self.signed:
            return self.place.put_signed("immediate", operand, unit, unit)
        least = -(2**31) if width == 32 else 0
        return self.place.put(_fit("immediate", operand, least, ones(0, width) * unit, unit) // unit)

    def decode(self, word: int, slot: Slot) -> int:
        return self.unit * (self.place.get_signed(word) if self.signed else self.place.get(word))


@dataclass(frozen=True, eq=False, slots=True)
class ConstField(Field):
    """Arithmetic addresses whole words; LDC and ULDC address bytes, and may add a register."""

    offset: Pieces
    unit_bytes: int
    signs: Signs = Signs()
    index: int | None = None
    index_file: File = R
    handle: int | None = None
    """Where the uniform pair is that stands for the bank."""

    @property
    def shape(self) -> str:
        return "cx[UR][]" if self.handle else "c[][UR]" if self.index_file is UR else "constant"

    def mask(self, slot: Slot) -> int:
        index = 0 if self.index is None else self.index_file.count << self.index
        bank = ones(self.handle, 6) if self.handle else ones(54, 5)
        return self.offset.mask | bank | self.signs.mask(slot) | index

    def encode(self, operand: Const, slot: Slot) -> int:
        bits = self.signs.encode(operand, slot)
        if self.handle:
            bits |= _index(operand.handle, UR, 2) << self.handle
        else:
            bits |= _fit("constant bank", operand.bank, 0, 31) << 54
        if operand.index is None or operand.index.is_constant:
            offset = _fit("constant offset", operand.offset, 0, BANK_BYTES - 1, slot.access_bytes)
            no_index = self.index_file.count << self.index if self.index else 0
            return bits | self.offset.put(offset // self.unit_bytes) | no_index
        if self.index is None:
            raise EncodingError("only LDC can index a constant bank with a register")
        bits |= _index(operand.index, self.index_file, 1) << self.index
        return bits | self.offset.put_signed("constant offset", operand.offset)

    def decode(self, word: int, slot: Slot) -> Const:
        handle = _register_at(word, self.handle, UR, 2) if self.handle else None
        bank, signs = 0 if handle else word >> 54 & 31, self.signs.decode(word, slot)
        index = None if self.index is None else _register_at(word, self.index, self.index_file, 1)
        if index is not None and not index.is_constant:
            return Const(bank, self.offset.get_signed(word), *signs, index, handle)
        offset = _fit("constant offset", self.offset.get(word) * self.unit_bytes, 0, BANK_BYTES - 1, slot.access_bytes)
        return Const(bank, offset, *signs, None if (offset or handle) and index == RZ else index, handle)


@dataclass(frozen=True, eq=False, slots=True)
class MemField(Field):
    suffixes: dict[str, int]
    """The bits for each way of reading the base register. The first for a code is how it prints."""
    base: int | None = 24
    offset: Pieces = _OFFSET
    uniform: int | None = None
    descriptor: int | None = None
    policy: bool = False
    """Ampere has a bit for a descriptor that carries a cache policy, which we write `desc[UR4.POLICY]`."""
    bare_uniform: bool = False
    """Whether `[UR4]` stands for `[RZ.64+UR4]`."""

    @property
    def shape(self) -> str:
        return Mem(0, 0, self.uniform, self.descriptor).shape

    def mask(self, slot: Slot) -> int:
        uniform = self.uniform or self.descriptor
        registers = (ones(self.base, 8) if self.base else 0) | (ones(uniform, 6) if uniform else 0)
        return registers | self.offset.mask | union(self.suffixes.values()) | self.policy * _POLICY_BIT

    def encode(self, operand: Mem[Reg], slot: Slot) -> int:
        if self.bare_uniform and operand.base == RZ and not operand.suffix:
            operand = replace(operand, suffix="64")
        if operand.suffix not in self.suffixes:
            wanted = " or ".join(f"`R0.{suffix}`" if suffix else "`R0`" for suffix in self.suffixes)
            raise EncodingError(f"the base register must be written like {wanted}")
        if not self.base and operand.base != RZ:
            raise EncodingError("this address cannot have a vector register")
        bits = _index(operand.base, R, base_width(operand.suffix, slot)) << self.base if self.base else 0
        if self.uniform:
            bits |= _index(operand.uniform, UR, slot.width) << self.uniform
        if self.descriptor:
            if operand.uniform is not None:
                raise EncodingError("an address cannot have both a descriptor and a uniform register")
            bits |= self._descriptor_bits(operand.descriptor) << self.descriptor
            if mark := operand.descriptor and operand.descriptor.halves:
                if mark != _POLICY or not self.policy:
                    raise EncodingError(f"`.{mark}` is not allowed here")
                bits |= _POLICY_BIT
        return bits | self.suffixes[operand.suffix] | self.offset.put_signed("offset", operand.offset)

    def decode(self, word: int, slot: Slot) -> Mem[Reg]:
        suffix = _named(self.suffixes, word & union(self.suffixes.values()))
        descriptor = self._descriptor_in(word >> self.descriptor) if self.descriptor else None
        base = _register_at(word, self.base, R, base_width(suffix, slot)) if self.base else RZ
        return Mem(
            base,
            self.offset.get_signed(word),
            _register_at(word, self.uniform, UR, slot.width) if self.uniform else None,
            replace(descriptor, halves=_POLICY) if descriptor and self.policy and word & _POLICY_BIT else descriptor,
            "" if self.bare_uniform and base == RZ and suffix == "64" else suffix,
        )

    def _descriptor_bits(self, descriptor: Reg | None) -> int:
        return _index(descriptor, UR, 2)

    def _descriptor_in(self, word: int) -> Reg:
        return _register_at(word, 0, UR, 2)


@dataclass(frozen=True, eq=False, slots=True)
class FollowingDescriptorField(MemField):
    """The descriptor is the pair after the uniform register that another operand has in the same bits."""

    def _descriptor_bits(self, descriptor: Reg | None) -> int:
        # Not UR4, which the text leaves out on Ampere: without a descriptor, it stands for another form.
        return _fit("descriptor", _index(descriptor, UR, 1), 5, UR.count - 2) - 1

    def _descriptor_in(self, word: int) -> Reg:
        return UR[self._descriptor_bits(Reg(UR, (word & UR.count) + 1)) + 1]


def base_width(suffix: str, slot: Slot) -> int:
    """How many registers the base of an address spans."""
    return 1 if suffix == "U32" else slot.width


@dataclass(frozen=True, eq=False, slots=True)
class TargetField(Field):
    place: Pieces
    unit: int = 4
    shape: str = field(default="target", init=False)

    def mask(self, slot: Slot) -> int:
        return self.place.mask

    def encode(self, operand: Target, slot: Slot) -> int:
        return self.place.put_signed("branch distance", operand.distance, self.unit, WORD_BYTES)

    def decode(self, word: int, slot: Slot) -> Target:
        target = Target(self.unit * self.place.get_signed(word))
        self.encode(target, slot)
        return target


@dataclass(frozen=True, eq=False, slots=True)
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


def name_field(place: Pieces, texts: Iterable[str | None], first_code: int = 0) -> NameField:
    """Names, listed by code."""
    return NameField(place, {Name(text): code for code, text in enumerate(texts, first_code) if text}, Name.shape)


def special_field(*absent: Special) -> NameField:
    return NameField(bits_at(72, 8), {name: name.value for name in Special if name not in absent}, "special")


SCOREBOARD = NameField(bits_at(44, 3), {board: int(board) for board in Scoreboard}, "scoreboard")
SCOREBOARD_SET = NameField(
    bits_at(32, 6),
    {Boards(frozenset(board for board in SCOREBOARDS if mask >> board & 1)): mask for mask in range(64)},
    "scoreboards",
)
