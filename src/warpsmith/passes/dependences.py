"""Which instructions of a block must follow which, and by how many cycles."""

from collections import defaultdict

from warpsmith.isa.op import Effect, Space
from warpsmith.isa.ordering import gap
from warpsmith.isa.timing import Timing, Unit
from warpsmith.passes.ir import Node, Ref, Virtual

Edges = list[list[tuple[int, int]]]
"""For each instruction, the index of each that depends on it and the cycles between them."""


def result_cycles(writer: Node, virtual: Virtual, reader: Node, timing: Timing) -> int:
    """Exact for a fixed latency, and typical for a scoreboarded one."""
    unit = writer.variant.unit
    if unit is Unit.WARPGROUP:  # only the next product of a chain reads it before a wait, and products queue
        return gap(writer.variant, reader.variant)
    if timing.is_late(unit):
        return timing.typical_cycles[unit]
    guard = type(reader.guard) is Ref and reader.guard.values[0] is virtual
    return timing.read_after_write(virtual.file, unit, reader.variant.unit, guard=guard)


def dependences(nodes: list[Node], timing: Timing) -> Edges:
    edges: Edges = [[] for _ in nodes]
    writer: dict[object, int] = {}
    readers: dict[object, list[int]] = defaultdict(list)
    for at, node in enumerate(nodes):
        for virtual in node.uses:
            place = virtual.id if virtual.pinned else virtual
            if place in writer:
                edges[writer[place]].append((at, result_cycles(nodes[writer[place]], virtual, node, timing)))
            readers[place].append(at)
        reads, writes = _memory(node)
        for space in reads:
            if space in writer:
                edges[writer[space]].append((at, 1))
            readers[space].append(at)
        for written in [*[virtual.id if virtual.pinned else virtual for virtual in node.defs], *writes]:
            for earlier in readers.pop(written, ()):
                if earlier != at:
                    edges[earlier].append((at, 1))
            if written in writer:
                edges[writer[written]].append((at, 1))
            writer[written] = at
    return edges


_LANES = "which lanes are running"
_EVERYTHING = (Space.GLOBAL, Space.SHARED, _LANES)


def _memory(node: Node) -> tuple[tuple[object, ...], tuple[object, ...]]:
    """What it reads and writes besides registers. Any two accesses to one space may alias."""
    op = node.variant.op
    if op.pure:
        return (), ()
    if op.effect not in (Effect.NONE, Effect.LANES):
        return (), _EVERYTHING
    order = node.variant.mods.get("order")
    if isinstance(order, str) and order.startswith("STRONG"):
        return (), (Space.GLOBAL,)
    reads = (_LANES,) if op.loads is None or order == "CONSTANT" else (_LANES, op.loads)
    return reads, () if op.stores is None else (op.stores,)
