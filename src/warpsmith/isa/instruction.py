"""One machine instruction, and the registers that it reads and writes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from warpsmith.isa.address_fields import base_width
from warpsmith.isa.control import Ctl
from warpsmith.isa.op import Variant
from warpsmith.isa.operands import Const, Mem, Operand, Reg
from warpsmith.isa.slots import Slot


@dataclass(frozen=True, slots=True)
class Instruction:
    """One decoded word. `instruction["a"]` is the operand in the slot of that name."""

    variant: Variant
    operands: tuple[Operand, ...]
    """One for each of the variant's slots."""
    guard: Reg | None
    """`None` if it always runs."""
    ctl: Ctl

    def __getitem__(self, slot_name: str) -> Operand:
        return self.operands[self.variant.position[slot_name]]

    def writes(self) -> list[int]:
        """The ids of the registers that it writes, if its guard holds."""
        return [register_id for group in self.result_groups() for register_id in _ids(*group)]

    def reads(self) -> list[int]:
        """The ids of the registers that its operands read. The guard is apart: it is always read at issue."""
        return [register_id for group in self.source_groups() for register_id in _ids(*group)]

    def result_groups(self) -> Iterator[tuple[Reg, int]]:
        """The first register and the width of each group that it writes."""
        return self.groups(writes=True)

    def source_groups(self) -> Iterator[tuple[Reg, int]]:
        """The first register and the width of each group that it reads."""
        return self.groups(writes=False)

    def groups(self, writes: bool | None = None) -> Iterator[tuple[Reg, int]]:
        """Those that it writes, or those that it reads, or by default both."""
        spans = self.variant.op.spans(self) if self.variant.op.spans else {}
        for slot, operand in zip(self.variant.slots, self.operands, strict=True):
            if writes is None or slot.writes == writes:
                yield from spans[slot.name] if slot.name in spans else groups_in(operand, slot)


def groups_in(operand: Operand, slot: Slot) -> list[tuple[Reg, int]]:
    """The first register and the width of each group that an operand names, unless its entry's `spans` says."""
    if isinstance(operand, Reg):
        return [(operand, slot.width)]
    found: list[tuple[Reg | None, int]] = []
    if isinstance(operand, Mem):
        found = [(operand.base, base_width(operand.suffix, slot)), (operand.uniform, slot.width)]
        if operand.descriptor is not None:
            found.append((operand.descriptor, 2 - operand.descriptor.index % 2))  # an odd one ends a pair
    elif isinstance(operand, Const):
        found = [(operand.index, 1), (operand.handle, 2)]
    return [(first, width) for first, width in found if first is not None]


def register_set(groups: Iterable[tuple[Reg, int]]) -> int:
    """A bit for the id of each of their registers."""
    registers = 0
    for first, width in groups:
        ids = _ids(first, width)
        registers |= (1 << len(ids)) - 1 << ids.start
    return registers


def _ids(register: Reg, width: int) -> range:
    first = register.file.first_id + register.index
    return range(first, first + min(width, register.file.count - register.index))
