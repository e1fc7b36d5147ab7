"""Writes the typed `asm.FFMA(...)` methods from the instruction table: python tools/generate_opcodes.py"""

import contextlib
import itertools
from pathlib import Path

from warpsmith.errors import EncodingError
from warpsmith.isa.table import OPS

TARGET = Path(__file__).parents[1] / "src/warpsmith/build/opcodes.py"
HEADER = '''"""A typed method for each entry of the instruction table. Written by tools/generate_opcodes.py."""

# ruff: noqa: E501
# fmt: off
from typing import Literal

from warpsmith.build.exact import Emitter, Operand
from warpsmith.build.values import Bool
from warpsmith.isa.control import Ctl
from warpsmith.isa.operands import Reg
from warpsmith.isa.table import OPS_BY_NAME


class Asm(Emitter):
    """Operands go in text order. Those with defaults, and the modifiers, go by keyword."""
'''


def slots_of(op):
    """Whether each operand that some variant has is required, by name."""
    required = {}
    for settings in itertools.product(*(mod.options for mod in op.settings.values())):
        with contextlib.suppress(EncodingError):
            for slot in op.declared_slots(op(**dict(zip(op.settings, settings, strict=True))).mods):
                required[slot.name] = slot.default is None or slot.name == "d"
    return required


def modifier(mod):
    options = list(mod.options)
    kind = "bool" if options == [False, True] else f"Literal[{', '.join(map(repr, options))}]"
    return f"{mod.name}: {kind}" + ("" if mod.default is None else f" = {mod.default!r}")


def method(op):
    slots = slots_of(op)
    positional = [f"{name}: Operand" for name, required in slots.items() if required]
    keywords = [f"{name}: Operand | None = None" for name, required in slots.items() if not required]
    keywords += [*map(modifier, op.settings.values()), "guard: Bool | Reg | None = None", "ctl: Ctl | None = None"]
    operands, mods = ("{" + ", ".join(f"{name!r}: {name}" for name in names) + "}" for names in (slots, op.settings))
    return f'''
    def {op.name.replace(".", "_")}(
        {", ".join(["self", *positional, "*"])},
        {", ".join(keywords)},
    ) -> None:
        """{op.summary}"""
        self._emit(OPS_BY_NAME[{op.name!r}], {operands}, {mods}, guard, ctl)
'''.replace("'", '"').replace(op.summary.replace("'", '"'), op.summary)


def generate():
    return HEADER + "".join(map(method, OPS))


if __name__ == "__main__":
    TARGET.write_text(generate())
