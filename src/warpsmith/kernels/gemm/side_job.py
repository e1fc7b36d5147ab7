"""Work that has nothing to do with a GEMM but runs under it, on the three idle warps beside its producer.

A GEMM's block takes all of an SM's registers, so no other kernel can use the memory bandwidth that it leaves.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from warpsmith.blocks.parameters import bundled_kernel
from warpsmith.builder import U32, Builder, Kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.compilation.signature import Parameter, parameters_of
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.isa.occupancy import USUAL_SM_COUNT
from warpsmith.runtime.queue import Queue

SideFunction = Callable[..., None]
"""`function(k, crew, *arguments)`, annotated as a kernel is. It has 32 registers, no shared memory and no barriers."""
_WARPS_ALONE, _BLOCKS_ALONE = 8, 8 * USUAL_SM_COUNT


class Crew(NamedTuple):
    """The warps of the whole grid that share a job."""

    warp: U32
    warps: U32

    @classmethod
    def of(cls, k: Builder, warps: range) -> "Crew":
        """These of each block."""
        return cls(k.block_id.x * len(warps) + (k.warp_id - warps.start), k.grid.x * len(warps))


class SideJob(NamedTuple):
    """It must neither write what the GEMM reads nor touch what that writes."""

    function: SideFunction
    arguments: Sequence[Any]

    def enqueue_alone(self, queue: Queue) -> None:
        """For a main loop that has no warps to spare."""
        queue.launch(_make_alone(self.function), *self.arguments, grid=_BLOCKS_ALONE)


def side_parameters(function: SideFunction | None) -> list[Parameter]:
    """Those after the crew."""
    return parameters_of(function, after=2) if function else []


@made_once
def _make_alone(function: SideFunction) -> Kernel:
    def alone(k: Builder, arguments: list[Any]) -> None:
        k.wait_for_previous()
        function(k, Crew.of(k, range(_WARPS_ALONE)), *arguments)

    threads = _WARPS_ALONE * WARP_SIZE
    return bundled_kernel(alone, [side_parameters(function)], threads, name=function.__name__, dependent=True)
