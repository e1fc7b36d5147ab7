"""A table entry, and what follows from it: variants for its modifiers, layouts for its forms."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from functools import cached_property, partial
from typing import Any, TypeVar

from warpsmith.errors import EncodingError
from warpsmith.isa.chips import EVERY, Chip
from warpsmith.isa.control import CONTROL_MASK
from warpsmith.isa.fields import Field, ones
from warpsmith.isa.modifiers import Modifier, Setting
from warpsmith.isa.operands import File, Operand, P
from warpsmith.isa.slots import ONE_FORM, Form, Slot
from warpsmith.isa.timing import Unit

GUARD_SHIFT = 12
T = TypeVar("T")


class Space(Enum):
    GLOBAL = auto()
    SHARED = auto()


class Effect(Enum):
    """What an instruction does besides computing its results and accessing memory."""

    NONE = auto()
    LANES = auto()
    """Its result depends on which lanes run it together."""
    FENCE = auto()
    """No access to memory, and no other fence, may be moved across it."""
    COMMIT = auto()
    """A fence that closes a group of asynchronous copies, counted on its write scoreboard."""
    WAIT = auto()
    """A fence that waits for the scoreboards that its operands name."""
    CONVERGE = auto()
    """It changes which lanes run together, so nothing may be moved across it."""
    BRANCH = auto()
    EXIT = auto()


@dataclass(eq=False)
class Op:
    name: str
    """The first word of the mnemonic, and any that always follow it: `IMAD.WIDE`."""
    summary: str
    _: KW_ONLY
    opcode: int
    unit: Unit | Callable[..., Unit]
    slots: Sequence[Slot] | Callable[..., Sequence[Slot]]
    """In text order. Like `unit`, it may be a function of the modifiers that it names."""
    run: Callable[..., Any]
    """The meaning. It names the sources and modifiers that it needs, and `m` for the machine."""
    examples: Sequence[str]
    forms: Sequence[Form] = ONE_FORM
    mods: Sequence[Modifier] = ()
    allows: Callable[..., bool] = lambda: True
    """Whether the modifiers that it names go together."""
    chips: frozenset[Chip] = EVERY
    loads: Space | None = None
    stores: Space | None = None
    effect: Effect = Effect.NONE
    min_stall: int = 1
    """The least stall that ptxas gives it."""
    commutes: str = ""
    """The sources that may be swapped with one another."""
    guard_file: File = P
    alias: Callable[[Sequence[Operand]], str] | None = None
    """A word that nvdisasm adds to the name for certain operands, as in `IMAD.MOV`."""
    _variants: dict[tuple[Any, ...], Variant] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def settings(self) -> dict[str, Modifier]:
        """The modifiers that offer a choice, by name."""
        return {mod.name: mod for mod in self.mods if mod.name}

    @cached_property
    def pure(self) -> bool:
        """Whether its results depend on its own lane's operands alone, and it does nothing else."""
        return self.effect is Effect.NONE and self.loads is None and self.stores is None

    def __call__(self, **mods: Setting) -> Variant:
        """This opcode with these modifiers, and the defaults of the others."""
        key = tuple(mods.items())
        if key not in self._variants:
            complete = self._complete(mods)
            canonical = tuple(complete.items())
            if canonical not in self._variants:
                self._variants[canonical] = Variant(self, complete)
            self._variants[key] = self._variants[canonical]
        return self._variants[key]

    def declared_slots(self, mods: Mapping[str, Setting]) -> Sequence[Slot]:
        return _call_with(self.slots, mods) if callable(self.slots) else self.slots

    def _complete(self, given: Mapping[str, Setting]) -> dict[str, Setting]:
        for name in given.keys() - self.settings.keys():
            raise EncodingError(f"{self.name} has no modifier {name!r}")
        complete = {}
        for name, mod in self.settings.items():
            setting = given.get(name, mod.default)
            if setting is None or setting not in mod.options:
                allowed = ", ".join(map(str, mod.options))
                raise EncodingError(f"{self.name} needs {name} to be one of {allowed}; got {setting!r}")
            complete[name] = setting
        if not _call_with(self.allows, complete):
            raise EncodingError(f"{self.name} cannot combine {', '.join(given)}")
        return complete


def _call_with(function: Callable[..., T], mods: Mapping[str, Setting]) -> T:
    """Calls `function` with the modifiers that it names, or with all if it takes `**mods`."""
    takes_all = function.__code__.co_flags & inspect.CO_VARKEYWORDS
    return function(**{name: mods[name] for name in (mods if takes_all else parameters_of(function))})


def parameters_of(function: Callable[..., Any]) -> tuple[str, ...]:
    return function.__code__.co_varnames[: function.__code__.co_argcount]


class Variant:
    """An opcode with all its modifiers settled. There is one object for each, so compare with `is`."""

    def __init__(self, op: Op, mods: dict[str, Setting]) -> None:
        self.op, self.mods = op, mods
        declared = op.declared_slots(mods)
        self.slots: tuple[Slot, ...] = tuple(slot for slot in declared if not slot.absent)
        self.unit: Unit = _call_with(op.unit, mods) if callable(op.unit) else op.unit
        self.results = sum(slot.writes for slot in self.slots)
        """How many operands it writes. They come first."""
        self.position = {slot.name: at for at, slot in enumerate(self.slots)}
        self.takes_write_scoreboard = (
            any(slot.writes for slot in self.slots) or op.stores is None or op.loads is not None
        )
        self._absent = [slot for slot in declared if slot.absent]
        self._encodings: dict[Chip, Encoding] = {}

    @cached_property
    def meaning(self) -> Callable[..., Any]:
        """The entry's `run` with the modifiers filled in. It still takes its sources and `m` by name."""
        named = parameters_of(self.op.run)
        return partial(self.op.run, **{name: setting for name, setting in self.mods.items() if name in named})

    def but(self, **changes: Setting) -> Variant:
        return self.op(**{**self.mods, **changes})

    def on(self, chip: Chip) -> Encoding:
        if chip not in self._encodings:
            self._encodings[chip] = self._encoding(chip)
        return self._encodings[chip]

    def _encoding(self, chip: Chip) -> Encoding:
        op = self.op
        if chip not in op.chips:
            raise EncodingError(f"{chip} has no {op.name}")
        for name in op.settings.keys() - {mod.name for mod in op.mods if chip in mod.chips}:
            if self.mods[name] != op.settings[name].default:
                raise EncodingError(f"{op.name} has no modifier {name!r} on {chip}")
        words, bits = [op.name], op.opcode
        for mod in op.mods:
            if chip in mod.chips:
                text, mod_bits = mod.options[self.mods.get(mod.name, "")]
                words += [text] * bool(text)
                bits |= mod_bits
        for slot in self._absent:
            assert slot.field is not None
            bits |= slot.field.encode(slot.default, slot)
        layouts = [self._layout(form, bits) for form in op.forms if chip in form.chips]
        return Encoding(".".join(words), {tuple(f.shape for f in each.fields): each for each in layouts})

    def _layout(self, form: Form, bits: int) -> Layout:
        fields, free = [], CONTROL_MASK | ones(GUARD_SHIFT, 4)
        for slot in self.slots:
            place = form.fields.get(slot.name, slot.field)
            assert place is not None, f"a form of {self.op.name} does not place {slot.name}"
            fields.append(place)
            free |= place.mask(slot)
        return Layout(bits | form.bits, ones(0, 128) ^ free, tuple(fields))

    def __repr__(self) -> str:
        return self.on(max(self.op.chips, key=lambda chip: chip.sm)).mnemonic


@dataclass(frozen=True, slots=True)
class Layout:
    """One form of one variant: a word has it if `word & mask == bits`."""

    bits: int
    mask: int
    fields: tuple[Field, ...]


@dataclass(frozen=True, slots=True)
class Encoding:
    """A variant on one chip."""

    mnemonic: str
    layouts: Mapping[tuple[str, ...], Layout]
    """By the shapes of the operands."""
