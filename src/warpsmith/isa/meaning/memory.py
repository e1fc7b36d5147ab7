"""Loads, stores, atomics and asynchronous copies."""

from collections.abc import Callable, Sequence

import numpy as np

from warpsmith.isa.control import Scoreboard
from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Machine
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.integer import LOGIC
from warpsmith.isa.meaning.rounding import F32, U32, canonical, flush
from warpsmith.isa.modifiers import Setting
from warpsmith.isa.op import Space
from warpsmith.isa.operands import Boards

SIZE_BYTES: dict[Setting, int] = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, 32: 4, 64: 8, 128: 16}
_SIGNED: dict[Setting, type[np.generic]] = {"S8": np.int8, "S16": np.int16}


def load_constant(source: Sequence[Array], size: Setting) -> Results:
    yield [source[0].astype(_SIGNED[size]).astype(np.int32)] if size in _SIGNED else source


def load(space: Space) -> Callable[..., Results]:
    def run(m: Machine, address: Array, size: Setting) -> Results:
        return load_constant(m.load(space, address, SIZE_BYTES[size]), size)

    return run


def store(space: Space) -> Callable[..., None]:
    def run(m: Machine, address: Array, data: Sequence[Array], size: Setting) -> None:
        m.store(space, address, SIZE_BYTES[size], data)

    return run


def _combiner(operation: str, type: str) -> Callable[[Array, Array], Array]:
    if type.startswith("F32"):
        return lambda old, new: canonical(flush(flush(old.view(F32)) + flush(new.view(F32)))).view(U32)
    if operation in ("MIN", "MAX"):
        pick, dtype = np.minimum if operation == "MIN" else np.maximum, np.int32 if type == "S32" else U32
        return lambda old, new: pick(old.view(dtype), new.view(dtype)).view(U32)
    return {"ADD": np.add, "EXCH": lambda old, new: new, **LOGIC}[operation]  # type: ignore[return-value]


def reduce_global(m: Machine, address: Array, data: Array, operation: str = "ADD", type: str = "F32") -> None:
    m.atomic(Space.GLOBAL, address, data, _combiner(operation, type))


def atomic_global(m: Machine, address: Array, data: Array, operation: str, type: str) -> Results:
    old = m.atomic(Space.GLOBAL, address, data, _combiner(operation, type))
    yield np.zeros((1, 1), bool)  # an H100 clears the predicate on every ordinary access
    yield old


def load_matrices(m: Machine, address: Array, layout: str, count: int) -> Results:
    """Lanes 8i to 8i + 7 give the rows of matrix i; each lane receives two neighbouring elements of each."""
    row_addresses = np.broadcast_to(address, m.active.shape)[:, np.arange(32) % (8 * count)]
    rows = np.stack(m.load(Space.SHARED, row_addresses, 16), axis=-1)
    matrices = rows.view(np.uint16).reshape(-1, 4, 8, 8)
    if layout == "MT88":
        matrices = np.ascontiguousarray(matrices.swapaxes(2, 3))
    yield list(matrices.view(U32).reshape(-1, 4, 32).swapaxes(0, 1)[:count])


def copy_async(m: Machine, to: Array, address: Array, valid: Array, size: Setting) -> None:
    m.copy_async(to, address, SIZE_BYTES[size], valid)


def commit_async(m: Machine) -> None:
    m.commit_async()


def await_async(m: Machine, scoreboard: Scoreboard, pending: int, drained: Boards) -> None:
    m.await_async(scoreboard, pending)
    for board in drained.members:
        m.await_async(board, 0)
