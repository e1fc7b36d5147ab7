"""Copies between shared tiles and arrays, by the tensor memory accelerator. Each call acts once for its warp.

`at` is the array's index of the tile's first element as it is stored, so the tile spans the last two axes. What lies
beyond the array's edges loads as zero, and is not stored.
"""

from collections.abc import Iterator
from typing import Any

from warpsmith.blocks.shared_tile import SharedTile
from warpsmith.build import U64, Builder, Ptr, TensorMap
from warpsmith.build.bulk import Coordinates, Keep


def load(
    k: Builder,
    tile: SharedTile[Any],
    source: TensorMap[Any],
    at: Coordinates,
    barrier: Ptr[U64],
    *,
    multicast: bool = False,
    cache: Keep = "normal",
) -> None:
    """`tile.nbytes` count on the barrier. With `multicast`, each block of the cluster fetches a part for them all."""
    everyone = None
    if multicast and k.cluster > 1:
        tile = tile.T if tile.transposed else tile
        height, everyone = tile.shape[0] // k.cluster, (1 << k.cluster) - 1
        tile, at = tile.rows(k.cluster_rank * height, height), (*at[:-2], at[-2] + k.cluster_rank * height, at[-1])  # type: ignore[operator]
    for start, corner in _boxes(k, tile, source, at, writes=False):
        k.load_box(start, source.address, corner, barrier, multicast=everyone, cache=cache)


def prefetch(k: Builder, tile: SharedTile[Any], source: TensorMap[Any], at: Coordinates) -> None:
    """Brings what `load` would read into the L2 cache."""
    for _, corner in _boxes(k, tile, source, at, writes=False):
        k.prefetch_box(source.address, corner)


def store(
    k: Builder,
    target: TensorMap[Any],
    at: Coordinates,
    tile: SharedTile[Any],
    *,
    add: bool = False,
    cache: Keep = "normal",
) -> None:
    """Every thread that wrote the tile runs `k.fence_async()`, and then a barrier or `k.sync_warp()`, before this."""
    for start, corner in _boxes(k, tile, target, at, writes=True, reads=add):
        k.store_box(target.address, corner, start, add=add, cache=cache)


def _boxes(
    k: Builder, tile: SharedTile[Any], array: TensorMap[Any], at: Coordinates, writes: bool, reads: bool = False
) -> Iterator[tuple[Ptr[Any], Coordinates]]:
    """One copy moves one panel."""
    stored, width = tile.T if tile.transposed else tile, tile.panel_columns
    if array.element is not tile.element or len(at) < 2:
        raise k.error(f"{array.name} needs a tile of {array.element.__name__}, and an index for each of its axes")
    if stored.shape[1] % width or not isinstance(stored.first_column, int) or stored.first_column:
        raise k.error(f"a copy moves whole panels of {width} columns")
    array.use((*[1] * (len(at) - 2), stored.shape[0], width), tile.swizzle, reads=reads or not writes, writes=writes)
    for left in range(0, stored.shape[1], width):
        yield stored.columns(left, width).start, (*at[:-1], at[-1] + left)
