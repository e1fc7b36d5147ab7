"""Reusable parts of kernels. Each is a page of public builder calls, to use or to copy and change."""

from warpsmith.blocks.random import random_bits, uniform_float
from warpsmith.blocks.reduce import reduce_block, reduce_lanes, tree

__all__ = ["random_bits", "reduce_block", "reduce_lanes", "tree", "uniform_float"]
