"""Reusable parts of kernels. Each is a page of public builder calls, to use or to copy and change."""

from warpsmith.blocks import epilogue, mma, tma, wgmma
from warpsmith.blocks.fragment import Fragment, Layout
from warpsmith.blocks.random import random_bits, uniform_float
from warpsmith.blocks.reduce import reduce_block, reduce_lanes, tree
from warpsmith.blocks.ring import Cursor, Ring
from warpsmith.blocks.tile import SharedTile, shared_tile, shared_tiles
from warpsmith.blocks.tile_copy import await_tiles, copy_tile, store_tile

__all__ = [
    "Cursor",
    "Fragment",
    "Layout",
    "Ring",
    "SharedTile",
    "await_tiles",
    "copy_tile",
    "epilogue",
    "mma",
    "random_bits",
    "reduce_block",
    "reduce_lanes",
    "shared_tile",
    "shared_tiles",
    "store_tile",
    "tma",
    "tree",
    "uniform_float",
    "wgmma",
]
