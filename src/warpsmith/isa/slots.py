"""The operands that a table entry declares, and the forms that say where they sit."""

from collections.abc import Mapping
from dataclasses import dataclass

from warpsmith.isa import kinds
from warpsmith.isa.chips import EVERY, Chip
from warpsmith.isa.fields import ConstField, Field, ImmField, RegField, Signs, bits_at
from warpsmith.isa.kinds import Kind
from warpsmith.isa.operands import PT, UR, Operand, P, R


@dataclass(frozen=True, eq=False, slots=True)
class Slot:
    name: str
    kind: Kind
    field: Field | None
    """Where it sits in forms that do not move it."""
    writes: bool = False
    width: int = 1
    """How many registers it spans."""
    sign: str = ""
    abs: bool = False
    halves: bool = False
    port: int | None = None
    """The register-file port that reads it, which has a reuse flag."""
    default: Operand | None = None
    optional: bool = False
    """Whether the text leaves it out when it has its default."""
    absent: bool = False
    """These modifiers do not have this operand, and its bits hold the default."""
    narrow_bytes: int = 0

    @property
    def access_bytes(self) -> int:
        return self.narrow_bytes or 4 * self.width


@dataclass(frozen=True, eq=False, slots=True)
class Form:
    """Bits added to the opcode, and the fields of the slots that this form places."""

    bits: int
    fields: Mapping[str, Field]
    chips: frozenset[Chip] = EVERY


UNIFORM_BIT = 1 << 91  # set in every form that names a uniform register

_WIDE_SIGNS = Signs(sign=63, abs=62, halves=60)
RD = RegField(R, 16)
RA = RegField(R, 24, Signs(sign=72, abs=73, halves=74))
RB = RegField(R, 32, _WIDE_SIGNS)
RC = RegField(R, 64, Signs(sign=75, abs=74))
URD = RegField(UR, 16)
URB = RegField(UR, 32, _WIDE_SIGNS)
IMM = ImmField(bits_at(32, 32))
CONST = ConstField(bits_at(40, 14), unit_bytes=4, signs=_WIDE_SIGNS)


def predicate_field(lo: int) -> RegField:
    return RegField(P, lo, Signs(sign=lo + 3))


def _form(number: int, **fields: Field) -> Form:
    return Form(number << 9 | UNIFORM_BIT * (number >= 6), fields)


def three_source_forms(third: Field = RC) -> tuple[Form, ...]:
    """Either `b` or `c` may take the wide bits 32-63; the other is then the register at 64."""
    return (
        *(Form(form.bits, {**form.fields, "c": third}) for form in WIDE_B),
        *(Form(form.bits, {"b": third, "c": form.fields["b"]}) for form in WIDE_C[1:]),
    )


WIDE_B = (_form(1, b=RB), _form(4, b=IMM), _form(5, b=CONST), _form(6, b=URB))
WIDE_C = (_form(1, b=RB), _form(2, b=IMM), _form(3, b=CONST), _form(7, b=URB))
"""For adders, whose second operand the hardware takes as the `c` of a multiply-add."""
WIDE_B_OR_C = three_source_forms()
ONE_FORM = (Form(0, {}),)

PRED_RESULT = Slot("p", kinds.PRED, RegField(P, 81), writes=True)
_HOMES = {"a": (RA, 0), "b": (RB, 1), "c": (RC, 2)}


def dst(kind: Kind, width: int | None = None) -> Slot:
    return Slot("d", kind, RD, writes=True, width=width or kind.width)


def src(
    name: str,
    kind: Kind,
    sign: str = "",
    *,
    abs: bool = False,
    halves: bool = False,
    port: int | None = None,
    width: int | None = None,
) -> Slot:
    """Source `a`, `b` or `c` of a fixed-latency instruction."""
    field, own_port = _HOMES[name]
    port = own_port if port is None else port
    return Slot(name, kind, field, False, width or kind.width, sign, abs, halves, port)


def late_src(name: str, kind: Kind, sign: str = "", *, abs: bool = False, width: int | None = None) -> Slot:
    """A source of a scoreboarded instruction, which the reuse cache does not serve."""
    return Slot(name, kind, _HOMES[name][0], False, width or kind.width, sign, abs)


def pred_dst(name: str, lo: int = 81, *, optional: bool = False) -> Slot:
    return Slot(name, kinds.PRED, RegField(P, lo), writes=True, default=PT, optional=optional)


def pred_src(
    name: str, lo: int = 87, default: Operand | None = None, *, optional: bool = False, absent: bool = False
) -> Slot:
    field = predicate_field(lo)
    return Slot(name, kinds.PRED, field, sign="!", default=default, optional=optional, absent=absent)


def number(name: str, *runs: int, default: int | None = None, optional: bool = False) -> Slot:
    """A small immediate that the meaning function receives as an `int`."""
    return Slot(name, kinds.SYMBOL, ImmField(bits_at(*runs)), default=default, optional=optional)
