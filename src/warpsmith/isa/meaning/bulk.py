"""Copies that the tensor memory accelerator makes for a warp: of a tensor's tile, or of contiguous bytes."""

from collections.abc import Sequence

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Machine
from warpsmith.isa.meaning.atomics import combiner
from warpsmith.isa.meaning.rounding import U64

_UNIT_BYTES = 16


def _address(pair: Sequence[Array]) -> Array:
    address: Array = pair[1].astype(U64) << 32 | pair[0]
    return address


def load_tile(m: Machine, block: Sequence[Array], map: Sequence[Array], extra: Array | None = None) -> None:
    m.bulk.load_tile(_address(map), block[2:], block[0], block[1], None if extra is None else extra >> 16)


def store_tile(m: Machine, block: Sequence[Array], map: Sequence[Array], operation: str = "") -> None:
    m.bulk.store_tile(_address(map), block[1:], block[0], operation)


def copy(
    m: Machine,
    to: Sequence[Array],
    source: Array | Sequence[Array],
    count: Array,
    spaces: str,
    multicast: bool = False,
    operation: str = "",
    type: str = "",
) -> None:
    size_bytes = (count & 0xFFFF) * _UNIT_BYTES
    combine = combiner(operation, type) if operation else None
    if not isinstance(source, np.ndarray):
        m.bulk.load(to[0], to[1], _address(source), size_bytes, count >> 16 if multicast else None)
    elif spaces == "G.S":
        m.bulk.store(_address(to), source, size_bytes, combine)
    else:
        m.bulk.send(to[0], to[1], source, size_bytes, combine)


def commit(m: Machine) -> None:
    m.bulk.commit()
