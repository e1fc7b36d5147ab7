"""Computes before a loop what does not change in it."""

from warpsmith.isa.operands import UP, P
from warpsmith.passes.ir import Function


def hoist(function: Function) -> None:
    if function.frugal:
        return
    # Inner loops come last, so what leaves one may then leave the loop around it.
    for loop, span in reversed(function.spans().items()):
        if not loop.is_loop or loop.parent is None:
            continue
        blocks = function.blocks[span.start : span.stop]
        changing = {virtual for block in blocks for node in block.nodes for virtual in node.defs}
        hoisted = []
        for block in blocks:
            if block.scope is loop and not block.exact:
                nodes, block.nodes = block.nodes, []
                for node in nodes:
                    scarce = any([virtual.file is P or virtual.file is UP for virtual in node.defs])
                    if changing.isdisjoint(node.uses) and node.is_value and not scarce:
                        changing.difference_update(node.defs)
                        hoisted.append(node)
                    else:
                        block.nodes.append(node)
        function.blocks[span.start - 1].append_before_branch(hoisted)
