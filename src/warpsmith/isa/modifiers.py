"""The dotted words after an opcode, and the bits that they set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from warpsmith.isa.chips import EVERY, Chip

Setting: TypeAlias = str | int | bool


@dataclass(frozen=True, eq=False, slots=True)
class Modifier:
    name: str
    """Its keyword, in builder calls and in meaning functions. Empty for a word with no alternative."""
    options: Mapping[Setting, tuple[str, int]]
    """The text and the bits of each setting."""
    default: Setting | None
    chips: frozenset[Chip] = EVERY

    @property
    def mask(self) -> int:
        mask = 0
        for _, bits in self.options.values():
            mask |= bits
        return mask


def flag(name: str, bit: int, text: str = "", *, inverted: bool = False) -> Modifier:
    """On or off. `inverted` means that the bit is set when the word is left out."""
    off, on = inverted << bit, (not inverted) << bit
    return Modifier(name, {False: ("", off), True: (text or name.upper(), on)}, False)


def choice(
    name: str,
    lo: int,
    codes: Sequence[Setting | None] | Mapping[Setting, int],
    default: Setting | None = None,
    *,
    shown: bool = False,
    chips: frozenset[Chip] = EVERY,
) -> Modifier:
    """One of several settings, listed by code. The default prints only if `shown`."""
    coded = codes.items() if isinstance(codes, Mapping) else ((s, code) for code, s in enumerate(codes))
    options = {
        setting: ("" if setting == default and not shown else str(setting), code << lo)
        for setting, code in coded
        if setting is not None
    }
    return Modifier(name, options, default, chips)


def word(text: str, bits: int = 0, chips: frozenset[Chip] = EVERY) -> Modifier:
    """Text and bits that every instruction of the entry has."""
    return Modifier("", {"": (text, bits)}, "", chips)


FTZ = flag("ftz", 80)
SAT = flag("sat", 77)
ROUND = choice("rnd", 78, ["RN", "RM", "RP", "RZ"], "RN")
UNSIGNED = flag("unsigned", 73, "U32", inverted=True)
EXTENDED = flag("x", 74)
COMBINE = choice("combine", 74, ["AND", "OR", "XOR"], "AND", shown=True)
