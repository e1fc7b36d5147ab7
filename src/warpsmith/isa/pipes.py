"""How soon a warp can use an execution pipe again. The hardware enforces this, so only speed depends on it.

Writing it into the stalls, as ptxas does, lets the same cycles count towards the latency of earlier results.
"""

from typing import NamedTuple

from warpsmith.isa import kinds
from warpsmith.isa.op import Variant
from warpsmith.isa.timing import Timing, Unit


class Pipe(NamedTuple):
    name: str
    occupies: tuple[tuple[str, int], ...]
    """The pipes that are busy after it, and for how many cycles."""


_MULTIPLIER = "integer multiplier"
_SHARERS = {Unit.VOTE: Unit.ALU, Unit.CLOCK: Unit.ALU, Unit.F16_OTHER: Unit.F16, Unit.MMA_SHORT: Unit.MMA}
_SPACING = {
    **dict.fromkeys((Unit.ALU, Unit.VOTE, Unit.CLOCK, Unit.UALU, Unit.F64, Unit.F16, Unit.F16_OTHER, Unit.F16_MMA), 2),
    Unit.MMA_SHORT: 4,
    Unit.MMA: 6,
}


def pipe_of(variant: Variant, timing: Timing) -> Pipe:
    unit = variant.unit
    if unit is Unit.WIDE or (unit is Unit.FMA and variant.slots[0].kind is not kinds.F32):
        return Pipe(_MULTIPLIER, ((_MULTIPLIER, 4 if unit is Unit.WIDE else 2),))
    name, cycles = _SHARERS.get(unit, unit).name, _SPACING.get(unit, 1)
    return Pipe(name, ((name, cycles),) if cycles > 1 else ())
