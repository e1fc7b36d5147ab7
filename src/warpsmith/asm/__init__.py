"""SASS text to machine code and back, in nvdisasm's syntax with a control prefix."""

from warpsmith.asm.assembler import assemble
from warpsmith.asm.display import Sass
from warpsmith.asm.printer import disassemble, format_instruction

__all__ = ["Sass", "assemble", "disassemble", "format_instruction"]
