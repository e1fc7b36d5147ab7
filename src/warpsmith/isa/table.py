"""Every entry of the instruction table."""

from warpsmith.isa.families import convert, floating, flow, integer, memory, uniform, warp
from warpsmith.isa.op import Op

FAMILIES = (integer, floating, convert, memory, warp, flow, uniform)
OPS = tuple(entry for family in FAMILIES for entry in vars(family).values() if isinstance(entry, Op))
OPS_BY_NAME = {op.name: op for op in OPS}
