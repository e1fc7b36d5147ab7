"""Branches, reconvergence and barriers."""

import numpy as np

from warpsmith.isa.chips import WORD_BYTES
from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Fence, Machine
from warpsmith.isa.meaning import Results
from warpsmith.isa.meaning.warp import ballot
from warpsmith.isa.operands import Name, Reg, Target

_EVERY_LANE = np.full((1, 1), 0xFFFFFFFF, np.uint32)
_NO_BASE = np.zeros((1, 1), np.uint64)
_HERE = Target(-WORD_BYTES)


def nothing() -> None:
    """For an instruction that only takes time, or orders what the emulator never reorders."""


def branch(m: Machine, q: Array, target: Target) -> None:
    m.branch(q, target)


def branch_uniformly(m: Machine, q: Array, uniform: Array, target: Target) -> None:
    m.branch(q & uniform, target)


def branch_on_divergence(m: Machine, q: Array, target: Target, mode: str, members: Array = _EVERY_LANE) -> None:
    """The lanes of `members` are together if all of them that are alive take the branch."""
    apart = (members & ballot(m.alive & ~(m.active & q)) != 0) & m.active
    m.branch(q & (apart.any(axis=1, keepdims=True) == (mode == "DIV")), target)


def branch_on_vote(m: Machine, q: Array, target: Target, mode: str, any: bool) -> None:
    if mode == "U":
        m.branch_together(q, target, unanimous=not any)
    else:
        branch_on_divergence(m, q, target, mode)


def jump_relative(m: Machine, q: Array, base: Array, target: Target) -> None:
    m.jump(q, base + np.uint64(m.address_of(target) % 2**64))


def jump_absolute(m: Machine, q: Array, address: int, base: Array = _NO_BASE) -> None:
    m.jump(q, base + np.uint64(address % 2**64))


def locate(m: Machine, target: Target = _HERE) -> Results:
    yield np.full((1, 1), m.address_of(target) % 2**64, np.uint64)


def read_return_address(m: Machine, half: Name) -> Results:
    yield m.return_address(int(half.text == "Rpc.HI"))


def write_return_address(m: Machine, half: Name, b: Array) -> None:
    m.return_address(int(half.text == "Rpc.HI"), b)


def trap(m: Machine) -> None:
    m.fault(m.active, "the kernel stops itself with a trap")


def exit_thread(m: Machine, q: Array) -> None:
    m.exit(q)


def mark_convergence(m: Machine, barrier: Reg) -> None:
    m.mark_convergence(barrier)


def reconverge(m: Machine, barrier: Reg) -> None:
    m.reconverge(barrier)


def leave_convergence(m: Machine, q: Array, barrier: Reg) -> None:
    m.set_members(barrier, m.members(barrier) & ~ballot(m.active & q))


def save_convergence(m: Machine, state: Reg, clear: bool) -> Results:
    members = m.members(state)
    if clear:
        m.set_members(state, np.zeros_like(members))
    yield members


def restore_convergence(m: Machine, state: Reg, b: Array) -> None:
    m.set_members(state, np.bitwise_or.reduce(b * m.active, axis=1, keepdims=True))


def sync_lanes(m: Machine, members: Array = _EVERY_LANE) -> None:
    m.sync_lanes(members)


def run_alone(m: Machine, members: Array) -> None:
    for each in np.unique(np.broadcast_to(members, m.active.shape)[m.active]).tolist():
        with m.only(members == each):
            m.run_alone(each)


def give_way(m: Machine, q: Array) -> None:
    if (m.active & q).any():
        with m.only(q):
            m.give_way()


def block_barrier(m: Machine, number: int | Array, threads: int | Array, mode: str, q: Array | None = None) -> None:
    if q is not None:
        m.cast_votes(q, unanimous="AND" in mode)
    if isinstance(number, int) and isinstance(threads, int):
        m.block_barrier(number, threads, wait=mode != "ARV")
        return
    # One register may hold both, and each warp may name a barrier of its own.
    both = np.broadcast_to((threads & 0xFFF) << 4 | number & 15, m.active.shape)
    for each in np.unique(both[m.active]).tolist():
        with m.only(both == each):
            m.block_barrier(each & 15, each >> 4, wait=mode != "ARV")


def order_memory(m: Machine, scope: str) -> None:
    if scope in ("GPU", "SYS"):
        m.fence(Fence.RELEASE)


def order_proxies(m: Machine) -> None:
    m.fence(Fence.PROXY)


def control_cache(m: Machine, operation: str) -> None:
    if operation.startswith("IV"):
        m.fence(Fence.ACQUIRE)


def barrier_result(m: Machine) -> Results:
    yield from m.vote_result()
