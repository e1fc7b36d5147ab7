"""What a running wave reports, and so all that the checks and the debugging tools know of it.

A feature that touches memory or orders threads calls these hooks on `wave.monitors`, and is then checked like the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from warpsmith.emu.memory import Piece
from warpsmith.isa.kinds import Array
from warpsmith.isa.op import Space

if TYPE_CHECKING:
    from warpsmith.emu.program import Step
    from warpsmith.emu.wave import Wave


class Verb(Enum):
    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"


class Access(NamedTuple):
    """What the instruction at `pc` does to one buffer or bank. Each array has an entry for each cell touched."""

    pc: int
    space: Space
    verb: Verb
    piece: Piece
    threads: Array
    """Who touches it, as 32 * the warp's place in the wave + the lane."""
    values: Array | None = None
    """The cells that a store writes."""

    @property
    def size_bytes(self) -> int:
        return self.piece.cells.itemsize

    def only(self, chosen: Array) -> Access:
        piece = self.piece._replace(places=self.piece.places[chosen])
        values = None if self.values is None else self.values[chosen]
        return self._replace(piece=piece, threads=self.threads[chosen], values=values)

    def __str__(self) -> str:
        return f"a {self.size_bytes}-byte {self.space.name.lower()} {self.verb.value}"


class Monitor:
    """Follows one wave. It must not keep the wave, whose memory would then outlast it.

    `warps` has a boolean for each warp of the wave, and `masks` a bit mask of lanes for each.
    """

    def around(self, step: Step) -> Step:
        """What to do instead of `step`, which runs the instruction at `wave.pc`."""
        return step

    def accessed(self, wave: Wave, access: Access) -> None:
        """A legal access is about to take effect."""

    def started(self, wave: Wave, access: Access) -> None:
        """An asynchronous load or store has begun, and may touch its cells at any time from now."""

    def landed(self, wave: Wave, access: Access) -> None:
        """It, or a part of it, has been awaited. A store is about to take effect."""

    def promised(self, wave: Wave, registers: Sequence[int], warps: Array) -> None:
        """The running instruction will write the registers with these ids, asynchronously."""

    def delivered(self, wave: Wave, registers: Sequence[int], warps: Array) -> None:
        """The last such write to them has been awaited."""

    def released(self, wave: Wave, key: Hashable, warps: Array) -> None:
        """These warps arrive at their block's barrier `key`."""

    def acquired(self, wave: Wave, key: Hashable, warps: Array) -> None:
        """These warps leave it, and so follow all that was done before each arrival."""

    def met(self, wave: Wave, masks: Array) -> None:
        """These lanes of each warp are together now, though they may run apart next."""


Tool: TypeAlias = Callable[["Wave"], Monitor]
"""Makes the monitor for each wave as it starts."""
