"""The DWARF tables from which profilers tell an instruction's source line, and how they follow an edit."""

import struct
from collections.abc import Callable, Mapping

from warpsmith.cubin.elf import damaged

LINE_TABLES = (".debug_line", ".nv_debug_line_sass")
_HEADER = struct.Struct("<IHIBBbBB")  # of DWARF 2 and 3, which ptxas writes
_HEADER_LENGTH_END = 10
_EXTENDED, _ADVANCE, _ADVANCE_AS_255, _ADVANCE_FIXED = 0, 2, 8, 9
_SET_ADDRESS = 2

Place = Callable[[int], int]
"""From an instruction's old distance from the start of a sequence to its new one."""


def follow_lines(table: bytes, sequences: Mapping[int, Place]) -> tuple[bytes, dict[int, int]]:
    """The new table, and the new position of each operand of an extended opcode, since relocations name those.

    sequences: those whose code has moved, by the position of the address that starts each.
    """
    new, positions, at = bytearray(), dict[int, int](), 0
    try:
        while at < len(table):
            at = _Unit(table, at, sequences).copy_to(new, positions)
    except (IndexError, struct.error, ZeroDivisionError):
        raise damaged("its table of source lines cannot be read") from None
    return bytes(new), positions


class _Unit:
    def __init__(self, table: bytes, start: int, sequences: Mapping[int, Place]) -> None:
        length, _, header_length, self.step, _, _, self.line_range, self.first_special = _HEADER.unpack_from(
            table, start
        )
        self.table, self.start, self.sequences = table, start, sequences
        self.at: int = start + _HEADER_LENGTH_END + header_length
        self.end: int = start + 4 + length

    def copy_to(self, new: bytearray, positions: dict[int, int]) -> int:
        """Returns where the next unit starts."""
        table, start = self.table, len(new)
        new += table[self.start : self.at]
        place, old_address, new_address = None, 0, 0
        while self.at < self.end:
            at = self.at
            steps, without_steps = self._operation()
            if table[at] == _EXTENDED:
                positions.update((each, len(new) + each - at) for each in range(at, self.at))
                if table[at + 2] == _SET_ADDRESS:
                    place, old_address, new_address = self.sequences.get(at + 3), 0, 0
            if not place or not steps:
                new += table[at : self.at]
                continue
            old_address += steps * self.step
            advance = max(place(old_address) - new_address, 0)
            new_address += advance
            new += bytes([_ADVANCE]) + _leb128(advance // self.step) + without_steps
        struct.pack_into("<I", new, start, len(new) - start - 4)
        return max(self.at, self.end)

    def _operation(self) -> tuple[int, bytes]:
        """Reads one. Returns how far it moves the address, and what does the rest of its work."""
        opcode = self.table[self.at]
        self.at += 1
        if opcode >= self.first_special:
            steps, line = divmod(opcode - self.first_special, self.line_range)
            return steps, bytes([self.first_special + line])
        if opcode == _ADVANCE:
            return self._number(), b""
        if opcode == _ADVANCE_AS_255:
            return (255 - self.first_special) // self.line_range, b""
        if opcode == _ADVANCE_FIXED:
            self.at += 2
            return int.from_bytes(self.table[self.at - 2 : self.at], "little") // self.step, b""
        if opcode == _EXTENDED:
            length = self._number()
            self.at += length
        else:
            for _ in range(self.table[self.start + _HEADER.size + opcode - 1]):
                self._number()
        if self.at > len(self.table):
            raise IndexError
        return 0, b""

    def _number(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            number |= (self.table[self.at] & 0x7F) << shift
            self.at += 1
            if self.table[self.at - 1] < 0x80:
                break
        return number


def _leb128(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _leb128(number >> 7)
