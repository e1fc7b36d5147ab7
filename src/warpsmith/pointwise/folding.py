"""Folds multiplications by powers of two into their neighbours. Short of an overflow or underflow, no bit changes."""

from collections.abc import Collection, Sequence

from warpsmith.builder import maths
from warpsmith.pointwise.expression import Expr
from warpsmith.pointwise.graph import CONSTANT, ExprNode, ordered
from warpsmith.pointwise.spread import Move


def folded(results: Sequence[Expr], powers: Collection[ExprNode], by_row: Collection[ExprNode]) -> list[Expr]:
    """An epilogue's results, with fewer instructions for each element.

    `powers` are the nodes that hold powers of two, and `by_row` the inputs that are the same all along a row.
    """
    cheap, copies = {*powers, *by_row}, dict[ExprNode, Expr]()
    scaled: dict[ExprNode, tuple[Expr, Expr]] = {}  # those that are some value times a power of two

    def copy(node: ExprNode) -> Expr:
        operands = [copies[each] for each in node.operands]
        if node.name in (CONSTANT, Move.TOTAL) or (operands and cheap.issuperset(node.operands)):
            cheap.add(node)
        elif node.name in ("add", "multiply", "fma"):
            for own, other in (node.operands[:2], node.operands[1::-1]):
                if own in scaled and node.name == "add":
                    return maths.fma(*scaled[own], copies[other])
                if own in scaled and other in cheap:
                    value, power = scaled[own]
                    operands[:2] = value, power * copies[other]
                elif other in powers and node.name == "multiply":
                    scaled[node] = copies[own], copies[other]
        return Expr(node.applied_to([each.node for each in operands]) if operands else node)

    for node in ordered(each.node for each in results):
        copies[node] = copy(node)
    return [copies[each.node] for each in results]
