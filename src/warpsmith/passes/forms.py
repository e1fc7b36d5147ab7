"""Finds the form of an instruction that fits its operands best, reordering them where that is exact."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from warpsmith.isa.chips import Chip
from warpsmith.isa.families.floating import DSETP, FSETP
from warpsmith.isa.families.integer import ISETP, LOP3, SEL
from warpsmith.isa.families.uniform import UISETP, ULOP3, USEL
from warpsmith.isa.op import Variant
from warpsmith.isa.operands import Reg, shape_of
from warpsmith.passes.ir import Arg, Block, Node, Ref

_MIRRORED = {"LT": "GT", "GT": "LT", "LE": "GE", "GE": "LE"}
_IMPOSSIBLE = 1000
# What it takes to move an operand of one shape to a field of another.
_MOVES = {
    **dict.fromkeys([("zero", "R"), ("zero", "UR"), ("zero", "immediate")], 0),
    **dict.fromkeys([("immediate", "R"), ("immediate", "UR"), ("UR", "R"), ("mixed", "R")], 1),
    ("R", "UR"): 10,
}


class Fit(NamedTuple):
    node: Node
    """The instruction, perhaps reordered."""
    shapes: tuple[str, ...]
    """What its form wants for each operand."""
    misfits: tuple[int, ...]
    """The operands that must move into a register first."""
    cost: int


def shape_in_ir(arg: Arg) -> str:
    if type(arg) is Ref:
        file = arg.values[0].file
        for virtual in arg.values:
            if virtual.file is not file:
                return "mixed"
        return file.prefix
    if type(arg) is int:
        return "immediate" if arg else "zero"
    return "target" if isinstance(arg, Block) else shape_of(arg)  # type: ignore[arg-type]


def best_fit(node: Node, chip: Chip) -> Fit:
    best = _fit(node, chip)
    if best.cost:
        for reordered in _reorderings(node):
            fit = _fit(reordered, chip)
            best = fit if fit.cost < best.cost else best
    return best


def _fit(node: Node, chip: Chip) -> Fit:
    return Fit(node, *_closest_form(node.variant, tuple(map(shape_in_ir, node.args)), chip))


@functools.cache
def _closest_form(variant: Variant, have: tuple[str, ...], chip: Chip) -> tuple[tuple[str, ...], tuple[int, ...], int]:
    def costs(want: tuple[str, ...]) -> list[int]:
        return [
            0 if mine == theirs else _MOVES.get((mine, theirs), _IMPOSSIBLE) * slot.width
            for mine, theirs, slot in zip(have, want, variant.slots, strict=True)
        ]

    want = min(variant.on(chip).layouts, key=lambda form: sum(costs(form)))
    # What no move can mend is left for the encoder to name.
    return want, tuple(at for at, cost in enumerate(costs(want)) if 0 < cost < _IMPOSSIBLE), sum(costs(want))


def _reorderings(node: Node) -> Iterator[Node]:
    variant, op = node.variant, node.variant.op
    if op.commutes:
        for pair in ("ab", "bc", "ac")[: 1 if len(op.commutes) == 2 else 3]:
            yield _swapped(node, variant, *pair)
    elif op in (ISETP, UISETP, FSETP, DSETP) and not variant.mods.get("ex"):
        name = str(variant.mods["cmp"])
        yield _swapped(node, variant.but(cmp=_MIRRORED.get(name[:2], name[:2]) + name[2:]), "a", "b")
    elif op in (SEL, USEL) and isinstance(condition := node["p"], Ref | Reg):
        yield _swapped(node, variant, "a", "b", p=~condition if isinstance(condition, Reg) else condition.signed("!"))
    elif op in (LOP3, ULOP3) and isinstance(table := node["table"], int):
        yield _swapped(node, variant, "a", "b", table=table & 0xC3 | (table & 0x30) >> 2 | (table & 0x0C) << 2)


def _swapped(node: Node, variant: Variant, first: str, second: str, **changes: Arg) -> Node:
    changes |= {first: node[second], second: node[first]}
    args = [changes.get(slot.name, arg) for slot, arg in zip(variant.slots, node.args, strict=True)]
    return Node(variant, args, node.origin, node.guard)
