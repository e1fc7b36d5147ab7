"""When results are ready and operands are free, per chip. The scheduler and the checker both read this.

A distance is the sum of the stalls from the first instruction's issue to the second's. The figures are
the least that ptxas leaves or, where it was never seen to pack a pair tightly, those of Mesa's NAK.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from itertools import chain, repeat

from warpsmith.isa.chips import SM80, SM86, SM89, SM90, SM90A, Chip
from warpsmith.isa.operands import UP, UR, File, P, R


class Unit(IntEnum):
    """The latency class of an instruction."""

    ALU = auto()
    FMA = auto()
    WIDE = auto()  # IMAD.WIDE and IMAD.HI
    F16 = auto()
    F64 = auto()
    MMA_SHORT = auto()
    MMA = auto()
    VOTE = auto()
    CLOCK = auto()  # CS2R
    XU = auto()  # special functions, conversions and bit counts
    SPECIAL = auto()  # S2R, S2UR and REDUX
    CONSTANT = auto()
    SHUFFLE = auto()
    SHARED = auto()
    GLOBAL = auto()
    BRANCH = auto()
    UALU = auto()
    UMOVE = auto()  # UMOV and ULDC
    R2UR = auto()


class Completion(Enum):
    FIXED = auto()
    """Sources are read at issue and results follow after a known distance."""
    SCOREBOARD = auto()
    """Sources are read late and results arrive late; only a scoreboard tells when."""
    IN_ORDER = auto()
    """As SCOREBOARD, but a unit's instructions finish in the order of their issue."""


MAX_DISTANCE = 24
"""No fixed-latency dependence reaches further."""

_U = Unit
_MEMORY = (_U.SPECIAL, _U.CONSTANT, _U.SHUFFLE, _U.SHARED, _U.GLOBAL)
_COLUMNS = (
    (_U.ALU, _U.VOTE, _U.CLOCK),
    (_U.FMA,),
    (_U.WIDE,),
    (_U.F16,),
    (_U.F64,),
    (_U.MMA_SHORT, _U.MMA),
    (_U.XU,),
    (*_MEMORY, _U.BRANCH, _U.R2UR),
    (_U.UALU,),
    (_U.UMOVE,),
)


def _row(*distances: int) -> dict[Unit, int]:
    """Columns that are left out, since those units cannot read the file, repeat the last."""
    columns = zip(_COLUMNS, chain(distances, repeat(distances[-1])), strict=False)
    return {unit: far for units, far in columns for unit in units}


# fmt: off
# From a write to a read, by the reader's unit:
#                         ALU FMA WIDE F16 F64 MMA  XU MEM UALU UMOVE
_READ_AFTER_WRITE: Mapping[tuple[File, Unit], Mapping[Unit, int]] = {
    (R, _U.ALU):       _row(4,  5,  5,  5,  6,  7,  4,  5),
    (R, _U.VOTE):      _row(4,  5,  5,  5,  6,  7,  4,  5),
    (R, _U.FMA):       _row(5,  4,  4,  5,  6,  7,  4,  5),
    (R, _U.WIDE):      _row(5,  4,  6,  5,  6,  7,  4,  5),
    (R, _U.F16):       _row(5,  5,  5,  5,  6,  7,  4,  5),
    (R, _U.CLOCK):     _row(6,  6,  6,  6,  6,  7,  4,  5),
    (R, _U.F64):       _row(10, 10, 10, 10, 8,  13, 6,  7),
    (R, _U.MMA_SHORT): _row(16, 16, 16, 16, 16, 16, 14, 15),
    (R, _U.MMA):       _row(24, 24, 24, 24, 24, 24, 22, 23),
    (P, _U.ALU):       _row(4,  5,  5,  5,  13, 13, 13, 13),
    (P, _U.VOTE):      _row(4,  5,  5,  5,  13, 13, 13, 13),
    (P, _U.FMA):       _row(5,  4,  4,  5,  13, 13, 13, 13),
    (P, _U.WIDE):      _row(5,  4,  4,  5,  13, 13, 13, 13),
    (P, _U.F16):       _row(5,  5,  5,  5,  13, 13, 13, 13),
    (P, _U.F64):       _row(6,  6,  6,  6,  14, 14, 14, 14),
    (UR, _U.UALU):     _row(6,  6,  6,  6,  9,  9,  9,  9,  4,  7),
    (UR, _U.UMOVE):    _row(2,  2,  2,  2,  2,  2,  2,  2,  2,  2),
    (UR, _U.R2UR):     _row(13, 13, 13, 13, 13, 13, 13, 13, 13, 13),
    (UP, _U.UALU):     _row(6,  6,  6,  6,  9,  9,  9,  9,  4,  11),
}
# fmt: on
_GUARD_DISTANCE = {P: 13, UP: 11}


@dataclass(frozen=True, eq=False, slots=True)
class Timing:
    completions: Mapping[Unit, Completion]
    """Of the units that are not FIXED."""
    issue_cycles: Mapping[Unit, int]
    """How long a warp's instruction occupies its unit, where more than 1. Only speed depends on it."""
    typical_cycles: Mapping[Unit, int]
    """How long a scoreboarded result usually takes. Only speed depends on it."""

    def completion(self, unit: Unit) -> Completion:
        return self.completions.get(unit, Completion.FIXED)

    def is_late(self, unit: Unit) -> bool:
        return unit in self.completions

    def reads_in_order(self, first: Unit, second: Unit) -> bool:
        """Whether a late instruction has read its sources by the time that a later one has."""
        return first is second

    def read_after_write(self, file: File, writer: Unit, reader: Unit, *, guard: bool = False) -> int:
        """The distance from a FIXED write to a read, as an operand or as the guard."""
        row = _READ_AFTER_WRITE[file, writer]
        if guard or (file is P and reader is _U.VOTE):
            return max(_GUARD_DISTANCE[file], row[_U.BRANCH])
        return row[reader]

    def write_after_write(self, file: File, first: Unit, second: Unit) -> int:
        """The distance from a FIXED write to another write of the same register."""
        if first is second:
            return 1
        row = _READ_AFTER_WRITE[file, first]
        if self.is_late(second):
            return max(6, row[_U.GLOBAL])
        if file is UR or file is UP:
            return max(row.values()) if first is _U.R2UR else 7 if first is _U.UALU else 1
        if first in (_U.F64, _U.MMA_SHORT, _U.MMA):
            return row[_U.ALU] - 1
        return 4 if second is _U.WIDE else 2

    def write_after_read(self, file: File, reader: Unit, writer: Unit) -> int:
        """The distance from a read at issue to a write of the same register."""
        if reader is _U.MMA and writer is not _U.MMA and file is R:
            return 7
        if reader is _U.UALU and writer is _U.UMOVE:
            return 3
        return 2 if self.is_late(writer) or writer in (_U.MMA_SHORT, _U.MMA) else 1


_LATE = {
    _U.XU: Completion.IN_ORDER,
    _U.SHARED: Completion.IN_ORDER,
    _U.SHUFFLE: Completion.SCOREBOARD,
    _U.SPECIAL: Completion.SCOREBOARD,
    _U.CONSTANT: Completion.SCOREBOARD,
    _U.GLOBAL: Completion.SCOREBOARD,
}
_HOPPER = Timing(
    _LATE,
    issue_cycles={
        **dict.fromkeys((_U.ALU, _U.F16, _U.F64, _U.VOTE, _U.UALU, _U.SHUFFLE), 2),
        **dict.fromkeys((_U.WIDE, _U.SHARED, _U.GLOBAL), 4),
        **dict.fromkeys((_U.XU, _U.MMA_SHORT), 8),
        _U.MMA: 16,
    },
    typical_cycles={
        _U.XU: 20,
        _U.SHARED: 28,
        _U.SHUFFLE: 24,
        _U.SPECIAL: 24,
        _U.CONSTANT: 28,
        _U.GLOBAL: 300,
        _U.F64: 48,
        _U.R2UR: 14,
    },
)
_AMPERE = replace(_HOPPER, completions={**_LATE, _U.F64: Completion.IN_ORDER, _U.R2UR: Completion.SCOREBOARD})

TIMINGS: Mapping[Chip, Timing] = {SM80: _AMPERE, SM86: _AMPERE, SM89: _AMPERE, SM90: _HOPPER, SM90A: _HOPPER}
