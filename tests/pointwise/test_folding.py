"""Multiplications by powers of two fold into their neighbours, and no bit changes."""

import numpy as np

import warpsmith as ws
from support.products import normal, single
from warpsmith import epilogue as ep
from warpsmith import maths
from warpsmith.pointwise.folding import folded
from warpsmith.pointwise.graph import ordered


def scaled(z, x, by_row, squares, power):
    z, x = z * power, x * power
    return z * 0.3, (z * (by_row * ep.total(squares))) * x, maths.fma(by_row, x, z + x)


def test_the_results_are_the_same_with_fewer_operations_on_each_element(device):
    counts = []

    def folding(z, x, by_row, squares, power):
        before = scaled(z, x, by_row, squares, power)
        after = folded(before, [power.node], [by_row.node])
        for results in (before, after):
            nodes = ordered(each.node for each in results)
            counts.append(sum(bool(node.operands and {z.node, x.node} & {*ordered([node])}) for node in nodes))
        return after

    arrays = [normal(16, 32), normal(32, 64)]
    arrays += [single(16, 64), single(16, 1), single(16, 3), np.float32([2.0**-9])]
    plain, fewer = (ws.ops.matmul(*map(device.upload, arrays), epilogue=f, dtype=np.float32) for f in (scaled, folding))
    assert [each.read().tobytes() for each in plain] == [each.read().tobytes() for each in fewer]
    assert counts == [7, 6]
