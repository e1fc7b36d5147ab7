"""A GPU's primary context, which PyTorch and CuPy also use: calls of the driver in it, and the kernels loaded there."""

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

from warpsmith.runtime.contract.geometry import Geometry
from warpsmith.runtime.contract.program import Program
from warpsmith.runtime.cuda.driver import error_for, launch_entry
from warpsmith.runtime.cuda.function import LoadedFunction, packed

_DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel must ask for more


class Resource:
    """A handle that is given back to the driver when the last reference to this goes."""

    def __init__(self, handle: Any, release: Callable[[Any], object]) -> None:
        self.handle = handle
        weakref.finalize(self, release, handle).atexit = False


class Context:
    def __init__(self, driver: Any, ordinal: int) -> None:
        self.driver, self.ordinal = driver, ordinal
        self._context: Any = None
        """Retained only once the GPU is known to be one that we can use."""
        self.running: dict[str, None] = {}
        """The names of the kernels started since the device was last seen to be well."""
        self._modules: dict[bytes, Any] = {}
        self._functions: dict[tuple[object, ...], LoadedFunction] = {}
        self._shared_limits: dict[int, int] = {}
        self._limits_lock = threading.Lock()

    def function(self, program: Program) -> LoadedFunction:
        """Loads a kernel once and for good: another library's captured graph may still refer to it."""
        cubin, name, *_ = key = (
            program.cubin,
            program.name,
            program.image.cluster,
            program.dependent,
            program.cooperative,
        )
        if key not in self._functions:
            action = f"load {name}"
            if cubin not in self._modules:
                self._modules[cubin] = self.call(action, self.driver.cuModuleLoadData, cubin)
            handle = self.call(action, self.driver.cuModuleGetFunction, self._modules[cubin], name.encode())
            self._functions[key] = LoadedFunction(handle, program, launch_entry())
        return self._functions[key]

    def configure(self, program: Program, geometry: Geometry) -> bytes:
        """Readies the kernel for this geometry, and gives that in the form that its `writer` takes."""
        shared_bytes = program.image.dynamic_shared_bytes + geometry.shared_bytes
        self._allow_shared(program, shared_bytes)
        return packed(geometry._replace(shared_bytes=shared_bytes))

    def _allow_shared(self, program: Program, shared_bytes: int) -> None:
        if shared_bytes <= max(_DEFAULT_SHARED_BYTES - program.image.static_shared_bytes, 0):
            return
        handle = self.function(program).handle
        limit = self.driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        action = f"give {program.name} {shared_bytes} bytes of shared memory"
        with self._limits_lock:
            if shared_bytes > self._shared_limits.get(int(handle), 0):
                self.call(action, self.driver.cuFuncSetAttribute, handle, limit, shared_bytes)
                self._shared_limits[int(handle)] = shared_bytes

    def own(self, handle: Any, release: Callable[..., Any]) -> Resource:
        """Holds a handle of the driver's, and calls `release` on it when the holder goes."""
        return Resource(handle, functools.partial(self._in_context, release))

    def call(self, action: str, function: Callable[..., Any], *arguments: object) -> Any:
        """What a function of the driver gives. If it fails, the error says that we cannot do `action`."""
        return self._result(action, self._in_context(function, *arguments))

    def _in_context(self, function: Callable[..., Any], *arguments: object) -> Any:
        """Calls the driver from any thread, and leaves that thread's current device as it was."""
        if self.ordinal == 0 and not int(self.driver.cuCtxGetCurrent()[1] or 0):
            self.driver.cuCtxSetCurrent(self._context)  # no context means GPU 0 too, and launches need one
        pushed = self.driver.cuCtxPushCurrent(self._context)
        if pushed[0]:
            return pushed
        try:
            return function(*arguments)
        finally:
            self.driver.cuCtxPopCurrent()

    def _result(self, action: str, returned: tuple[Any, ...]) -> Any:
        if returned[0]:
            raise error_for(returned[0], action, self.running)
        return returned[-1]
