"""A GPU, as a device."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.errors import DeviceError
from warpsmith.isa import tensor_map as maps
from warpsmith.isa.chips import CHIPS
from warpsmith.runtime.arrays import dlpack
from warpsmith.runtime.arrays.buffer import Buffer
from warpsmith.runtime.arrays.view import bytes_at
from warpsmith.runtime.contract.call import Call
from warpsmith.runtime.cuda.context import Context, Resource
from warpsmith.runtime.cuda.driver import find_driver, launches_block
from warpsmith.runtime.cuda.graph import Graph
from warpsmith.runtime.device import DEFAULT_STREAM, Device

_SUPPORTED = ", ".join(f"{chip} ({chip.cards})" for chip in CHIPS.values() if chip.name[-1].isdigit())
_MAX_ALLOCATION = 2**63


class CudaDevice(Context, Device):
    """An NVIDIA GPU."""

    def __init__(self, ordinal: int) -> None:
        cu = find_driver()
        if cu is None:
            raise DeviceError("there is no NVIDIA GPU, or no driver for it; use the emulator instead")
        Context.__init__(self, cu, ordinal)
        action, kinds = f"open GPU {ordinal}", cu.CUdevice_attribute
        handle = self._result(action, cu.cuDeviceGet(ordinal))
        name = self._result(action, cu.cuDeviceGetName(256, handle)).split(b"\0")[0].decode()
        major, minor, sm_count = (
            self._result(action, cu.cuDeviceGetAttribute(getattr(kinds, f"CU_DEVICE_ATTRIBUTE_{kind}"), handle))
            for kind in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        arch = f"sm_{major}{minor}"
        if arch not in CHIPS:
            raise DeviceError(
                f"{name} is {arch}, and Warpsmith supports {_SUPPORTED}. "
                "Choose another GPU with CUDA_VISIBLE_DEVICES, or use the emulator (--device emulator)"
            )
        version = self._result(action, cu.cuDriverGetVersion())
        self.cuda_version = version // 1000, version % 1000 // 10
        if self.cuda_version < (13, 0):
            raise DeviceError(
                f"the driver of {name} is older than 580; update it, or use the emulator (--device emulator)"
            )
        Device.__init__(self, name, CHIPS[arch], sm_count, (dlpack.CUDA, ordinal))
        self._context = self._result(action, cu.cuDevicePrimaryCtxRetain(handle))
        self._spare_pinned = defaultdict[int, list[Resource]](list)
        """Host memory that copies can fill while the host goes on, by its size. To allocate it takes milliseconds."""

    def __repr__(self) -> str:
        return f"cuda:{self.ordinal} ({self.name})"

    def launch(self, call: Call, stream: int = DEFAULT_STREAM) -> None:
        function, geometry = self.function(call.program), self.configure(call.program, call.geometry)
        memory, submit = function.block.ends
        function.writer(f"{len(call.params)}s")(memory, 0, call.params, geometry, stream)
        self.running[function.name] = None
        if submit():
            self.resubmit(function.name, submit)

    def order(self, earlier: int, later: int) -> None:
        """What the stream `later` gets from now on waits for all that `earlier` has. The host does not wait.

        A stream that is being captured can have no such tie to another, and its capture began with a wait anyway.
        """
        cu, action = self.driver, "order two streams"
        if earlier == later or self.call(action, cu.cuStreamIsCapturing, earlier or later):
            return
        event = self._event_after(action, earlier)
        self.call(action, cu.cuStreamWaitEvent, later, event.handle, 0)

    def _event_after(self, action: str, stream: int) -> Resource:
        cu, untimed = self.driver, self.driver.CUevent_flags.CU_EVENT_DISABLE_TIMING
        event = self.own(self.call(action, cu.cuEventCreate, untimed), cu.cuEventDestroy)
        self.call(action, cu.cuEventRecord, event.handle, stream)
        return event

    def snapshot(self, buffer: Buffer) -> Callable[[], NDArray[Any]]:
        if not (buffer.placed().view.contiguous and buffer.nbytes):
            return super().snapshot(buffer)
        cu, action, nbytes = self.driver, f"copy from {self.name}", buffer.nbytes
        spare = self._spare_pinned[nbytes]
        pinned = spare.pop() if spare else self.own(self.call(action, cu.cuMemAllocHost, nbytes), cu.cuMemFreeHost)
        self.call(action, cu.cuMemcpyDtoHAsync, pinned.handle, buffer.address, nbytes, DEFAULT_STREAM)
        copied = self._event_after(action, DEFAULT_STREAM)
        self._downloads += 1

        @functools.cache
        def values() -> NDArray[Any]:
            self.call(action, cu.cuEventSynchronize, copied.handle)
            own = np.array(bytes_at(range(pinned.handle, pinned.handle + nbytes)))
            spare.append(pinned)
            return own.view(buffer.dtype).reshape(buffer.shape)

        return values

    def resubmit(self, name: str, submit: Callable[[], int]) -> None:
        """After a refusal. Our context is nearly always current already, and to ask costs more than to be refused."""
        if launches_block():  # then the others have finished
            self.running.clear()
            self.running[name] = None
        self.call(f"launch {name}", lambda: (self.driver.CUresult(submit()),))

    def record(self, calls: Sequence[Call], dependencies: Sequence[Sequence[int]]) -> Callable[[], None]:
        if launches_block():
            return super().record(calls, dependencies)
        graph = Graph(self)
        nodes = [graph.add_kernel(call) for call in calls]
        has_background = any(call.background for call in calls)
        for call, node, earlier in zip(calls, nodes, dependencies, strict=True):
            if has_background and not call.background:
                graph.hurry(node)
            for at in earlier:
                # A kernel's own wait is trusted with one predecessor, as on a stream. The others must have finished.
                is_early = call.program.dependent and at == earlier[-1] and not calls[at].program.cooperative
                graph.add_edge(nodes[at], node, programmatic=is_early)
        return graph.starter()

    def time(self, calls: Sequence[Call]) -> list[float]:
        """Events between the kernels of a graph, so that none of the host's time counts."""
        cu, graph, action = self.driver, Graph(self), "time a plan"
        events = [self.own(self.call(action, cu.cuEventCreate, 0), cu.cuEventDestroy) for _ in range(len(calls) + 1)]
        nodes = [graph.add_event(events[0].handle)]
        for call, event in zip(calls, events[1:], strict=True):
            nodes += graph.add_kernel(call), graph.add_event(event.handle)
        for earlier, later in itertools.pairwise(nodes):
            graph.add_edge(earlier, later)
        start = graph.starter()
        start()
        self.synchronize()
        return [
            self.call(action, cu.cuEventElapsedTime, a.handle, b.handle) / 1e3 for a, b in itertools.pairwise(events)
        ]

    def encode_tensor_map(self, descriptor: maps.Descriptor) -> bytes:
        cu, rank = self.driver, descriptor.rank
        encoded = self.call(
            f"encode {descriptor}",
            cu.cuTensorMapEncodeTiled,
            getattr(cu.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{descriptor.element.name}"),
            rank,
            descriptor.address,
            [*map(cu.cuuint64_t, descriptor.sides)],
            [*map(cu.cuuint64_t, descriptor.strides_bytes or [0])],  # the list may not be empty
            [*map(cu.cuuint32_t, descriptor.box)],
            [*map(cu.cuuint32_t, descriptor.steps[:rank])],
            cu.CUtensorMapInterleave(maps.INTERLEAVES.index(descriptor.interleave_bytes)),
            cu.CUtensorMapSwizzle(maps.SWIZZLES.index(descriptor.swizzle_bytes)),
            cu.CUtensorMapL2promotion(maps.L2_PROMOTIONS.index(descriptor.l2_promotion_bytes)),
            cu.CUtensorMapFloatOOBfill(descriptor.fills_nan),
        )
        return ctypes.string_at(encoded.getPtr(), maps.TENSOR_MAP_BYTES)

    def free_bytes(self) -> int:
        return int(self.call(f"measure the memory of {self.name}", lambda: self.driver.cuMemGetInfo()[:2]))

    def reserve(self, nbytes: int) -> tuple[int, object]:
        cu, action = self.driver, f"allocate {nbytes:,} bytes on {self.name}"
        memory = self.own(self.call(action, cu.cuMemAlloc, min(nbytes, _MAX_ALLOCATION)), cu.cuMemFree)
        self.call(action, cu.cuMemsetD8, memory.handle, 0, nbytes)
        return int(memory.handle), memory

    def _copy_in(self, address: int, host_address: int, nbytes: int) -> None:
        self.call(f"copy to {self.name}", self.driver.cuMemcpyHtoD, address, host_address, nbytes)

    def _copy_out(self, host_address: int, address: int, nbytes: int) -> None:
        self.call(f"copy from {self.name}", self.driver.cuMemcpyDtoH, host_address, address, nbytes)

    def _wait(self) -> None:
        self.call(f"wait for {self.name}", self.driver.cuCtxSynchronize)
        self.running.clear()


_opened: dict[int, CudaDevice] = {}


def gpu(ordinal: int) -> CudaDevice:
    """The one device object of a GPU, even when several threads ask at once."""
    return _opened.get(ordinal) or _opened.setdefault(ordinal, CudaDevice(ordinal))
