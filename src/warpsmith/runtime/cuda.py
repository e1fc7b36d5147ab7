"""A GPU, through the driver API and the primary context, which PyTorch and CuPy also use."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from warpsmith.errors import DeviceError
from warpsmith.isa.chips import CHIPS
from warpsmith.runtime import dlpack
from warpsmith.runtime.call import Call
from warpsmith.runtime.device import DEFAULT_STREAM, Device
from warpsmith.runtime.driver import error_for, find_driver, launch_entry
from warpsmith.runtime.function import Function, packed, writer_for
from warpsmith.runtime.geometry import Geometry
from warpsmith.runtime.program import Program

_MAX_ALLOCATION = 2**63


class _Resource:
    """A handle that is given back to the driver when the last reference to this goes."""

    def __init__(self, handle: Any, release: Callable[[Any], object]) -> None:
        self.handle = handle
        weakref.finalize(self, release, handle).atexit = False


class CudaDevice(Device):
    def __init__(self, ordinal: int) -> None:
        cu = self._cu = find_driver()
        if cu is None:
            raise DeviceError("there is no NVIDIA GPU, or no driver for it; use the emulator instead")
        self.running: dict[str, None] = {}
        """The names of the kernels started since the device was last seen to be well."""
        self._modules: dict[bytes, Any] = {}
        self._functions: dict[tuple[bytes, str], Function] = {}
        action, kinds = f"open GPU {ordinal}", cu.CUdevice_attribute
        handle = self._result(action, cu.cuDeviceGet(ordinal))
        name = self._result(action, cu.cuDeviceGetName(256, handle)).split(b"\0")[0].decode()
        major, minor, sm_count = (
            self._result(action, cu.cuDeviceGetAttribute(getattr(kinds, f"CU_DEVICE_ATTRIBUTE_{kind}"), handle))
            for kind in ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
        )
        arch = f"sm_{major}{minor}"
        if arch not in CHIPS:
            raise DeviceError(f"{name} is {arch}, and the targets are {', '.join(CHIPS)}; use the emulator instead")
        super().__init__(name, CHIPS[arch], sm_count, (dlpack.CUDA, ordinal))
        self.ordinal = ordinal
        self._context = self._result(action, cu.cuDevicePrimaryCtxRetain(handle))

    def __repr__(self) -> str:
        return f"cuda:{self.ordinal} ({self.name})"

    def function(self, program: Program) -> Function:
        """Loads a kernel once and for good: another library's captured graph may still refer to it."""
        cubin, name = key = program.cubin, program.name
        if key not in self._functions:
            action = f"load {name}"
            if cubin not in self._modules:
                self._modules[cubin] = self._call(action, self._cu.cuModuleLoadData, cubin)
            handle = self._call(action, self._cu.cuModuleGetFunction, self._modules[cubin], name.encode())
            self._functions[key] = Function(handle, program.image, launch_entry())
        return self._functions[key]

    def launch(self, call: Call, stream: int = DEFAULT_STREAM) -> None:
        start = self._starter(self.function(call.program), f"{len(call.params)}s")
        start(self.configure(call.program, call.geometry), stream, call.params)

    def configure(self, program: Program, geometry: Geometry) -> bytes:
        """Readies the kernel for this geometry, and gives that in the form that a starter takes."""
        self._allow_shared(self.function(program), geometry.shared_bytes)
        return packed(geometry)

    def starter(self, program: Program) -> Callable[..., None]:
        """Starts the kernel from a geometry, a stream and the values of `program.number_layout`, unchecked."""
        return self._starter(self.function(program), program.number_layout)

    def _starter(self, function: Function, layout: str) -> Callable[..., None]:
        name, block, running, write = function.name, function.block, self.running, writer_for(layout)

        def start(*values: object) -> None:
            memory, submit = block.ends
            write(memory, 0, *values)
            running[name] = None
            if submit():
                self.resubmit(name, submit)

        return start

    def resubmit(self, name: str, submit: Callable[[], int]) -> None:
        """After a refusal. Our context is nearly always current already, and to ask costs more than to be refused."""
        self._call(f"launch {name}", lambda: (self._cu.CUresult(submit()),))

    def record(self, calls: Sequence[Call], dependencies: Sequence[Sequence[int]]) -> Callable[[], None]:
        cu, action = self._cu, "build a CUDA graph"
        graph = self._own(self._call(action, cu.cuGraphCreate, 0), cu.cuGraphDestroy)
        nodes: list[Any] = []
        for call, earlier in zip(calls, dependencies, strict=True):
            nodes.append(self._add_node(graph.handle, call, [nodes[at] for at in earlier]))
        ready = self._own(self._call(action, cu.cuGraphInstantiate, graph.handle, 0), cu.cuGraphExecDestroy)
        names = dict.fromkeys(call.program.name for call in calls)

        def replay() -> None:
            self.running.update(names)
            self._call("replay a plan", cu.cuGraphLaunch, ready.handle, DEFAULT_STREAM)

        return replay

    def _add_node(self, graph: Any, call: Call, after: list[Any]) -> Any:
        function, node = self.function(call.program), self._cu.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = function.handle, function.block.table_address
        node.gridDimX, node.gridDimY, node.gridDimZ = call.geometry.grid
        node.blockDimX, node.blockDimY, node.blockDimZ = call.geometry.block
        node.sharedMemBytes = call.geometry.shared_bytes
        self._allow_shared(function, call.geometry.shared_bytes)
        function.block.params.raw = call.params
        action = f"add {function.name} to a CUDA graph"
        return self._call(action, self._cu.cuGraphAddKernelNode, graph, after, len(after), node)

    def _allow_shared(self, function: Function, shared_bytes: int) -> None:
        if shared_bytes <= function.dynamic_shared_limit:
            return
        limit = self._cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        action = f"give {function.name} {shared_bytes} bytes of shared memory"
        with function.limit_lock:
            if shared_bytes > function.dynamic_shared_limit:
                self._call(action, self._cu.cuFuncSetAttribute, function.handle, limit, shared_bytes)
                function.dynamic_shared_limit = shared_bytes

    def _reserve(self, nbytes: int) -> tuple[int, object]:
        cu, action = self._cu, f"allocate {nbytes:,} bytes on {self.name}"
        memory = self._own(self._call(action, cu.cuMemAlloc, min(nbytes, _MAX_ALLOCATION)), cu.cuMemFree)
        self._call(action, cu.cuMemsetD8, memory.handle, 0, nbytes)
        return int(memory.handle), memory

    def _copy_in(self, address: int, host_address: int, nbytes: int) -> None:
        self._call(f"copy to {self.name}", self._cu.cuMemcpyHtoD, address, host_address, nbytes)

    def _copy_out(self, host_address: int, address: int, nbytes: int) -> None:
        self._call(f"copy from {self.name}", self._cu.cuMemcpyDtoH, host_address, address, nbytes)

    def _wait(self) -> None:
        self._call(f"wait for {self.name}", self._cu.cuCtxSynchronize)
        self.running.clear()

    def _own(self, handle: Any, release: Callable[..., Any]) -> _Resource:
        return _Resource(handle, functools.partial(self._in_context, release))

    def _call(self, action: str, function: Callable[..., Any], *arguments: object) -> Any:
        return self._result(action, self._in_context(function, *arguments))

    def _in_context(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls the driver from any thread, and leaves that thread's current device as it was."""
        pushed = self._cu.cuCtxPushCurrent(self._context)
        if pushed[0]:
            return pushed
        try:
            return function(*arguments)
        finally:
            self._cu.cuCtxPopCurrent()

    def _result(self, action: str, returned: tuple[Any, ...]) -> Any:
        if returned[0]:
            raise error_for(returned[0], action, self.running)
        return returned[-1]


_opened: dict[int, CudaDevice] = {}


def gpu(ordinal: int) -> CudaDevice:
    """The one device object of a GPU, even when several threads ask at once."""
    return _opened.get(ordinal) or _opened.setdefault(ordinal, CudaDevice(ordinal))
