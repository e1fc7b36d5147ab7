"""A kernel built for one target: its cubin, its receipt and its listing."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from warpsmith.asm import format_instruction
from warpsmith.isa.chips import WORD_BYTES
from warpsmith.isa.instruction import Instruction
from warpsmith.origin import source_lines
from warpsmith.runtime import Program, Scalar

_SASS_COLUMNS = 52


@dataclass(frozen=True, eq=False)
class Built:
    program: Program
    instructions: Sequence[Instruction]

    @property
    def cubin(self) -> bytes:
        return self.program.cubin

    @property
    def receipt(self) -> dict[str, Any]:
        """The code's identity, size, resources and launch contract, as JSON can hold them."""
        image = self.program.image
        return {
            "name": image.name,
            "arch": image.chip.name,
            "sha256": hashlib.sha256(image.code).hexdigest(),
            "instructions": len(self.instructions),
            "bytes": len(image.code),
            "registers": image.registers,
            "shared_bytes": image.shared_bytes,
            "barriers": image.barriers,
            "threads": list(image.threads or ()),
            "parameters": [
                {"name": param.name, "dtype": str(param.dtype)}
                | (
                    {}
                    if isinstance(param, Scalar)
                    else {"align": param.align, "reads": param.reads, "writes": param.writes}
                )
                for param in self.program.params
            ],
        }

    def listing(self) -> str:
        """The SASS beside the Python line that each instruction came from. `ws.assemble` reads it back."""
        image = self.program.image
        rows = [
            f"// {image.name} for {image.chip}: {len(self.instructions)} instructions, "
            f"{image.registers} registers, {image.shared_bytes} bytes of shared memory"
        ]
        previous = None
        for at, (instruction, origin) in enumerate(zip(self.instructions, self.program.origins, strict=True)):
            text = format_instruction(instruction, image.chip, at * WORD_BYTES) + " ;"
            line = next(iter(source_lines(origin)), None)
            note = "" if line is None else f"// {line}" if line == previous else f"// {line}  {line.text}"
            rows.append(f"/*{at * WORD_BYTES:04x}*/ {instruction.ctl} {text:{_SASS_COLUMNS}} {note}".rstrip())
            previous = line
        return "\n".join(rows) + "\n"
