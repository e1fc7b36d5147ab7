"""As much of 64-bit ELF as a cubin needs: the header, sections, symbols and string tables."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from warpsmith.errors import CubinError

PROGBITS, SYMTAB, STRTAB, NOTE, NOBITS = 1, 2, 3, 7, 8
WRITE, ALLOC, EXECUTE, INFO_LINK = 0x1, 0x2, 0x4, 0x40
LOCAL_SECTION, GLOBAL_FUNCTION = 0x03, 0x12
FIRST_SECTION = 2
"""The index of the first section given to `write_elf`, which adds the null one and the table of names."""

SYMBOL = struct.Struct("<IBBHQQ")
_HEADER = struct.Struct("<7sBB7xHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_IDENTITY = b"\x7fELF\x02\x01\x01"  # 64 bits, little-endian, version 1
_EXECUTABLE, _CUDA = 2, 190
_PROGRAM_HEADER_BYTES = 56
_MAX_NAME_BYTES = 1 << 16


class Header(NamedTuple):
    os_abi: int
    abi_version: int
    flags: int


class Section(NamedTuple):
    name: str
    type: int
    data: bytes | memoryview = b""
    flags: int = 0
    link: int = 0
    info: int = 0
    align: int = 4
    reserved_bytes: int = 0
    """The size of a NOBITS section, which has no data."""


class Symbol(NamedTuple):
    name_offset: int = 0
    info: int = 0
    other: int = 0
    section: int = 0
    value: int = 0
    size: int = 0


class Strings:
    """A string table being built."""

    def __init__(self) -> None:
        self.data = bytearray(1)

    def add(self, text: str) -> int:
        offset = len(self.data)
        self.data += text.encode() + b"\0"
        return offset


def write_elf(header: Header, sections: Sequence[Section]) -> bytes:
    names = Strings()
    name_offsets = [names.add(name) for name in (".shstrtab", *(section.name for section in sections))]
    sections = [Section(".shstrtab", STRTAB, bytes(names.data), align=1), *sections]
    file, table = bytearray(_HEADER.size), bytearray(_SECTION.size)
    for name, (_, kind, data, flags, link, info, align, reserved) in zip(name_offsets, sections, strict=True):
        file += bytes(-len(file) % align)
        size, entry_bytes = len(data) or reserved, SYMBOL.size * (kind == SYMTAB)
        table += _SECTION.pack(name, kind, flags, 0, len(file), size, link, info, align, entry_bytes)
        file += data
    file += bytes(-len(file) % 8)
    identity = (_IDENTITY, header.os_abi, header.abi_version, _EXECUTABLE, _CUDA, 1)
    sizes = (_HEADER.size, _PROGRAM_HEADER_BYTES, 0, _SECTION.size, len(sections) + 1)
    _HEADER.pack_into(file, 0, *identity, 0, 0, len(file), header.flags, *sizes, 1)
    return bytes(file + table)


def read_elf(data: bytes) -> tuple[Header, list[Section]]:
    """The header and every section, the null one included, so that indices hold."""
    if not data.startswith(_IDENTITY):
        raise CubinError("this is not a cubin; `cuobjdump -xelf all FILE` extracts those inside a program")
    file = memoryview(data)
    fields = _HEADER.unpack(_span(file, 0, _HEADER.size))
    _, os_abi, abi_version, _, machine, _, _, _, table_at, flags, _, _, _, _, count, names_index = fields
    if machine != _CUDA:
        raise CubinError("this ELF file is for a CPU; `cuobjdump -xelf all FILE` extracts its cubins")
    rows = list(_SECTION.iter_unpack(_span(file, table_at, count * _SECTION.size)))
    if names_index >= count:
        raise damaged("it has no section names")
    names = bytes(_span(file, *rows[names_index][4:6]))
    sections = []
    for name, kind, bits, _, offset, size, link, info, align, _ in rows:
        content, reserved = (b"", size) if kind == NOBITS else (_span(file, offset, size), 0)
        sections.append(Section(_string(names, name), kind, content, bits, link, info, align, reserved))
    return Header(os_abi, abi_version, flags), sections


def read_symbols(section: Section) -> list[Symbol]:
    if len(section.data) % SYMBOL.size:
        raise damaged("its symbol table ends inside a symbol")
    return [Symbol(*row) for row in SYMBOL.iter_unpack(section.data)]


def damaged(reason: str) -> CubinError:
    return CubinError(f"the cubin is damaged: {reason}; build or copy it again")


def _span(file: memoryview, offset: int, size: int) -> memoryview:
    if offset + size > len(file):
        raise damaged(f"it ends after {len(file)} bytes but refers to byte {offset + size}")
    return file[offset : offset + size]


def _string(table: bytes, offset: int) -> str:
    end = table.find(0, offset, offset + _MAX_NAME_BYTES)
    if end < 0:
        raise damaged("a section's name has no end")
    return table[offset:end].decode(errors="replace")
