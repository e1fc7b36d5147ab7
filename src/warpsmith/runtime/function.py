"""A kernel loaded on a GPU, and the block of memory from which the driver reads each launch of it."""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any

from warpsmith.cubin import KernelImage
from warpsmith.runtime.geometry import Geometry

_DEFAULT_SHARED_BYTES = 48 * 1024  # a kernel must ask for more
_GEOMETRY = struct.Struct("<7I")
_CONFIG = struct.Struct(f"<{_GEOMETRY.size}s4xQ16x")
"""The driver's `CUlaunchConfig`: the geometry, the stream, and no attributes."""


class _Block(threading.local):
    """Each thread has its own, so launches need no lock."""

    def __init__(self, handle: Any, image: KernelImage, launch: Callable[..., int]) -> None:
        memory = ctypes.create_string_buffer(_CONFIG.size + image.param_bytes)
        self.params = (ctypes.c_char * image.param_bytes).from_buffer(memory, _CONFIG.size)
        addresses = [ctypes.addressof(self.params) + slot.offset for slot in image.params]
        table = (ctypes.c_void_p * len(addresses))(*addresses)
        self.table_address = ctypes.addressof(table)
        arguments = ctypes.byref(memory), ctypes.c_void_p.from_param(int(handle)), ctypes.byref(table), None
        self.ends = memory, functools.partial(launch, *arguments)
        """What a launch is written to, and what submits it and returns the driver's status."""


class Function:
    def __init__(self, handle: Any, image: KernelImage, launch: Callable[..., int]) -> None:
        """`launch` is `cuLaunchKernelEx`, whose arguments are the same for every launch and so are converted once."""
        self.handle, self.name, self.block = handle, image.name, _Block(handle, image, launch)
        self.dynamic_shared_limit = max(_DEFAULT_SHARED_BYTES - image.shared_bytes, 0)
        self.limit_lock = threading.Lock()


def writer_for(layout: str) -> Callable[..., None]:
    """The `pack_into` that fills a block from a packed geometry, a stream, and parameters in this `struct` layout."""
    return struct.Struct(_CONFIG.format + layout).pack_into


def packed(geometry: Geometry) -> bytes:
    return _GEOMETRY.pack(*geometry.grid, *geometry.block, geometry.shared_bytes)
