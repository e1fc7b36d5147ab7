"""What a meaning function may ask of whatever runs it. It names a parameter `m` to receive one."""

from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

from warpsmith.isa.chips import Chip
from warpsmith.isa.control import Scoreboard
from warpsmith.isa.kinds import Array
from warpsmith.isa.op import Space
from warpsmith.isa.operands import Reg, Special, Target


class Machine(Protocol):
    """Some warps, all at one instruction. Every method acts for the `active` lanes alone."""

    @property
    def chip(self) -> Chip: ...

    @property
    def active(self) -> Array:
        """`(warps, 32)`: the lanes that are here and whose guard holds."""

    @property
    def alive(self) -> Array:
        """`(warps, 32)`: the lanes that exist and have not exited."""

    def fault(self, lanes: Array, message: str) -> NoReturn:
        """Stops the launch, blaming the first of `lanes`."""

    def special(self, register: Special) -> Array: ...

    def load(self, space: Space, address: Array, size_bytes: int) -> Sequence[Array]:
        """One array of 32-bit words for each register; narrower data is zero-extended."""

    def store(self, space: Space, address: Array, size_bytes: int, words: Sequence[Array]) -> None: ...

    def atomic(self, space: Space, address: Array, words: Array, combine: Callable[[Array, Array], Array]) -> Array:
        """Replaces each lane's 32-bit word with `combine(old, word)`, a lane at a time. Returns the old."""

    def copy_async(self, to_shared: Array, from_global: Array, size_bytes: int, valid: Array) -> None:
        """Starts a copy that lands when its group is awaited. Where not `valid`, it writes zeros."""

    def commit_async(self) -> None:
        """Closes a group of copies, counted on the instruction's write scoreboard."""

    def await_async(self, scoreboard: Scoreboard, pending: int) -> None:
        """Lands all but the newest `pending` groups counted on `scoreboard`."""

    def branch(self, taken: Array, target: Target) -> None: ...

    def exit(self, lanes: Array) -> None: ...

    def mark_convergence(self, barrier: Reg) -> None:
        """Records the active lanes as the members of a convergence barrier."""

    def reconverge(self, barrier: Reg) -> None:
        """Waits until every member that has not exited is here."""

    def sync_lanes(self, members: Array) -> None:
        """Waits until the lanes of the bit mask `members` that have not exited are here."""

    def block_barrier(self, number: int, threads: int, wait: bool) -> None:
        """Arrives at a barrier of `threads` threads, or of the whole block if that is 0."""
