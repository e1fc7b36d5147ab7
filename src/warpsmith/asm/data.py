"""The bytes of a section of data, from the `.byte`, `.word` and other lines of a listing."""

import re
from collections.abc import Callable, Sequence

from warpsmith.asm.listing import LABEL, Directive
from warpsmith.asm.numbers import parse_integer
from warpsmith.errors import AssemblyError, EncodingError

_SIZES = {".byte": 1, ".short": 2, ".word": 4, ".dword": 8}
_DIFFERENCE = re.compile(rf"\( ?({LABEL}) ?- ?({LABEL}) ?\)")
_MAX_BYTES = 1 << 20


def section_bytes(directives: Sequence[Directive], value_of: Callable[[str], int] = parse_integer) -> bytes:
    """`value_of` is given, in upper case, each value that is not a difference of the section's labels."""
    labels: dict[str, int] = {}
    fields: list[tuple[int, int, int, str]] = []
    size = line = 0
    try:
        for line, name, value in directives:
            if name == ":":
                labels[value] = size
            elif name in _SIZES:
                for text in value.split(","):
                    fields.append((line, size, _SIZES[name], text.strip()))
                    size += _SIZES[name]
            elif name in (".zero", ".align"):
                count = max(parse_integer(value.upper()), 0)
                size += count if name == ".zero" else -size % max(count, 1)
            elif name == ".string":
                raise EncodingError("this section cannot hold a string")
            if size > _MAX_BYTES:
                raise EncodingError(f"this section can hold at most {_MAX_BYTES} bytes")
        data = bytearray(size)
        for line, at, width, text in fields:  # noqa: B007, for the handler below reads `line`
            ends = _DIFFERENCE.fullmatch(text)
            known = ends and ends[1] in labels and ends[2] in labels
            number = labels[ends[1]] - labels[ends[2]] if ends and known else value_of(text.upper())
            if not -(1 << 8 * width - 1) <= number < 1 << 8 * width:
                raise EncodingError(f"{text} does not fit in {width} bytes")
            data[at : at + width] = number.to_bytes(width, "little", signed=number < 0)
    except EncodingError as error:
        raise AssemblyError(str(error), line) from None
    return bytes(data)
