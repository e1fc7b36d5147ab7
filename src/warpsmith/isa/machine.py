"""What a meaning function may ask of whatever runs it. It names a parameter `m` to receive one."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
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

    def only(self, lanes: Array) -> AbstractContextManager[None]:
        """Within it, just these of the active lanes are active. There must be some."""

    def special(self, register: Special) -> Array: ...

    def load(self, space: Space, address: Array, size_bytes: int) -> Sequence[Array]:
        """One array of 32-bit words for each register; narrower data is zero-extended."""

    def store(self, space: Space, address: Array, size_bytes: int, words: Sequence[Array]) -> None: ...

    def in_space(self, space: Space, address: Array) -> Array:
        """Whether each generic address lies in this space."""

    def atomic(
        self,
        space: Space,
        address: Array,
        operands: Sequence[Sequence[Array]],
        combine: Callable[[Array, Array], Array],
    ) -> Sequence[Array]:
        """Replaces each lane's cell with `combine(old, operand)`, a lane at a time. Returns the old words.

        An operand has a word for each of the cell's. Several reach `combine` along a last axis.
        """

    def copy_async(
        self, to_shared: Array, from_global: Array, size_bytes: int, valid: Array, missing_bytes: Array | None = None
    ) -> None:
        """Starts a copy that lands when its group is awaited.

        It writes zeros where not `valid`, and in place of the last `missing_bytes`, which it does not read.
        """

    def commit_async(self) -> None:
        """Closes a group of copies, counted on the instruction's write scoreboard."""

    def await_async(self, scoreboard: Scoreboard, pending: int) -> None:
        """Lands all but the newest `pending` groups counted on `scoreboard`."""

    def branch(self, taken: Array, target: Target) -> None: ...

    def address_of(self, target: Target) -> int:
        """In bytes. The kernel starts at 0."""

    def jump(self, taken: Array, address: Array) -> None:
        """A branch on which each lane has its own destination."""

    def exit(self, lanes: Array) -> None: ...

    def mark_convergence(self, barrier: Reg) -> None:
        """Records the active lanes as the members of a convergence barrier."""

    def members(self, barrier: Reg) -> Array:
        """`(warps, 1)`: the bit mask of a convergence barrier."""

    def set_members(self, barrier: Reg, members: Array) -> None: ...

    def reconverge(self, barrier: Reg) -> None:
        """Waits until every member that has not exited is here."""

    def sync_lanes(self, members: Array) -> None:
        """Waits until the lanes of the bit mask `members` that have not exited are here."""

    def run_alone(self, members: int) -> None:
        """`sync_lanes`, after which they run apart from the warp's other lanes."""

    def give_way(self) -> None:
        """Lets lanes that wait to reconverge with these go on without them, sooner or later."""

    def block_barrier(self, number: int, threads: int, wait: bool) -> None:
        """Arrives at a barrier of `threads` threads, or of the whole block if that is 0."""

    def cast_votes(self, ayes: Array, unanimous: bool) -> None:
        """Votes, which are counted when these threads next pass a block's barrier."""

    def vote_result(self) -> tuple[Array, Array]:
        """How many were in favour, and whether any was or, if it had to be `unanimous`, all were."""
