"""Folds multiplications by scales into their neighbours. With powers of two no bit changes, short of an overflow."""

from collections.abc import Collection, Sequence

from warpsmith.builder import maths
from warpsmith.pointwise.expression import Expr
from warpsmith.pointwise.graph import CONSTANT, ExprNode, ordered
from warpsmith.pointwise.spread import Move


def folded(results: Sequence[Expr], scales: Collection[ExprNode], by_row: Collection[ExprNode]) -> list[Expr]:
    """An epilogue's results, with fewer instructions for each element.

    `scales` are the nodes that hold one number, and `by_row` the inputs that are the same all along a row.
    """
    cheap, copies = {*scales, *by_row}, dict[ExprNode, Expr]()
    scaled: dict[ExprNode, tuple[Expr, Expr]] = {}  # those that are some value times a scale

    def copy(node: ExprNode) -> Expr:
        operands = [copies[each] for each in node.operands]
        if node.name in (CONSTANT, Move.TOTAL) or (operands and cheap.issuperset(node.operands)):
            cheap.add(node)
        elif node.name in ("add", "multiply", "fma"):
            for own, other in (node.operands[:2], node.operands[1::-1]):
                if own in scaled and node.name == "add":
                    return maths.fma(*scaled[own], copies[other])
                if own in scaled and other in cheap:
                    value, scale = scaled[own]
                    operands[:2] = value, scale * copies[other]
                elif other in scales and node.name == "multiply":
                    scaled[node] = copies[own], copies[other]
        return Expr(node.applied_to([each.node for each in operands]) if operands else node)

    for node in ordered(each.node for each in results):
        copies[node] = copy(node)
    return [copies[each.node] for each in results]
