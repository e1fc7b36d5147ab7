"""Runs machine code on the CPU, bit for bit, and stops at what a GPU would get wrong in silence."""

from warpsmith.emu.hooks import Tool
from warpsmith.emu.launch import DEFAULT_FUEL, run
from warpsmith.emu.memory import POISON, Memory
from warpsmith.emu.module import Module

__all__ = ["DEFAULT_FUEL", "POISON", "Memory", "Module", "Tool", "run"]
