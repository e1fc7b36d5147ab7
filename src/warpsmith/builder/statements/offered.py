"""Which entries of the instruction table have a method of `k.asm`, and why the others have none."""

import difflib
import itertools
from collections.abc import Iterator
from typing import Any

from warpsmith.isa.op import Effect, Op, parameters_of
from warpsmith.isa.slots import Slot
from warpsmith.isa.table import OPS
from warpsmith.isa.timing import Unit

_AS_TEXT = "Write that kernel as SASS text, and let ws.reschedule work out its control words"
_LEAVING = (Effect.BRANCH, Effect.JUMP, Effect.CALL, Effect.RETURN)


def method_name(op: Op) -> str:
    return op.name.replace(".", "_")


def all_slots(op: Op) -> Iterator[Slot]:
    """Those of every variant. Only the modifiers that decide them are varied."""
    named = parameters_of(op.slots) if callable(op.slots) else ()
    takes_all = callable(op.slots) and not named
    options: list[Any] = [
        mod.options if takes_all or name in named else [mod.default] for name, mod in op.settings.items()
    ]
    for settings in itertools.product(*options):
        yield from op.declared_slots(dict(zip(op.settings, settings, strict=True)))


def why_absent(op: Op) -> str | None:
    """With what to do instead. It is `None` for an instruction that has a method."""
    if op.unit is Unit.TEXTURE:  # first, since their variants take seconds to list
        return f"a kernel takes no textures or surfaces. {_AS_TEXT}"
    has_names = any(slot.field and slot.field.shape == "name" for slot in all_slots(op))
    if has_names and (op.unit is Unit.WARPGROUP or op.name.startswith("WARPGROUP")):
        return (
            "a wgmma holds its registers until its wait, which the allocator must know. "
            "Use ws.blocks.wgmma, or k.start_wgmma and k.wait_wgmma"
        )
    if op.effect in _LEAVING and op.name != "BRA":
        return "the builder follows only BRA to a label. Python functions are inlined, and k.if_ and k.loop branch"
    if op.spans or has_names:
        return f"it uses registers that the allocator cannot see. {_AS_TEXT}"
    return None


def refusal_of(name: str) -> str:
    """What to say of a method that `k.asm` lacks."""
    family = [op for op in OPS if f"{method_name(op)}_".startswith(f"{name}_")]
    if family and all(map(why_absent, family)):
        return f"k.asm has no {name}: {why_absent(family[0])}"
    offered = [method_name(op) for op in family or OPS if not why_absent(op)]
    close = offered if family else difflib.get_close_matches(name.upper(), offered)
    return f"k.asm has no {name}" + (f"; it has {', '.join(close)}" if close else "")
