"""Branches, reconvergence and barriers."""

import numpy as np

from warpsmith.isa.kinds import Array
from warpsmith.isa.machine import Machine
from warpsmith.isa.operands import Reg, Target

_EVERY_LANE = np.full((1, 1), 0xFFFFFFFF, np.uint32)


def nothing() -> None:
    """For an instruction that only takes time, or orders what the emulator never reorders."""


def branch(m: Machine, q: Array, target: Target) -> None:
    m.branch(q, target)


def exit_thread(m: Machine, q: Array) -> None:
    m.exit(q)


def mark_convergence(m: Machine, barrier: Reg) -> None:
    m.mark_convergence(barrier)


def reconverge(m: Machine, barrier: Reg) -> None:
    m.reconverge(barrier)


def sync_lanes(m: Machine, members: Array = _EVERY_LANE) -> None:
    m.sync_lanes(members)


def block_barrier(m: Machine, number: int, threads: int, mode: str) -> None:
    m.block_barrier(number, threads, wait=mode != "ARV")
