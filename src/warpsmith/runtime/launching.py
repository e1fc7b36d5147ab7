"""Runs a kernel on whichever device holds its arrays."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from warpsmith.errors import LaunchError
from warpsmith.runtime.arrays.buffer import Buffer
from warpsmith.runtime.binding import bind
from warpsmith.runtime.contract.call import Call
from warpsmith.runtime.contract.geometry import Dims
from warpsmith.runtime.contract.program import Launchable
from warpsmith.runtime.cuda.device import CudaDevice
from warpsmith.runtime.device import DEFAULT_STREAM, Device
from warpsmith.runtime.libraries import base_of, device_of, imported_torch, is_tensor, library_of, torch_version_bumper
from warpsmith.runtime.shortcut import Shortcut, decline, launch_on_tensors, shortcut_for


class Launcher:
    """Launches one kernel, trying first the shortcut that served its last launch."""

    def __init__(self, kernel: Launchable) -> None:
        self._kernel = kernel
        self.shortcut: Shortcut = decline
        """A caller in a hurry may try it before `launch`."""

    def launch(self, args: Sequence[object], grid: Dims, block: Dims | None = None, shared: int = 0) -> None:
        """As the function `launch` does."""
        torch = imported_torch()
        if torch and torch.compiler.is_dynamo_compiling():
            # Breaks the graph, and keeps Dynamo out of the builder and the emulator.
            torch.compiler.disable(self.launch)(args, grid, block, shared)
        elif not self.shortcut(args, grid, block, shared):
            self.shortcut = shortcut_for(self._kernel, args)
            launch(self._kernel, args, grid, block, shared)


def launch(kernel: Launchable, args: Sequence[object], grid: Dims, block: Dims | None = None, shared: int = 0) -> None:
    """Checks the launch against the kernel's contract, and starts it on the caller's current stream."""
    if launch_on_tensors(kernel, args, grid, block, shared):
        return
    args = [arg.placed() if isinstance(arg, Buffer) else arg for arg in args]
    device = device_for(args)
    call = bind(kernel.program(device.chip), device, args, grid, block, shared)
    if call.geometry.empty:
        return
    _tell_autograd(call, args)
    if isinstance(device, CudaDevice):
        _launch_in_order(device, call, args)
    else:
        device.launch(call)


def _tell_autograd(call: Call, args: Sequence[object]) -> None:
    """It may have saved a tensor that the kernel overwrites."""
    if tensors := {at: base for at, base in enumerate(map(base_of, args)) if is_tensor(base)}:
        torch_version_bumper()([tensors[at] for at in call.program.written if at in tensors])


def _launch_in_order(device: CudaDevice, call: Call, args: Sequence[object]) -> None:
    """After the work that has been asked of each of its arrays, and before any that will be."""
    libraries = [library for arg in args if (library := library_of(base_of(arg)))]
    streams = (library.stream(device.ordinal) for library in libraries)
    stream = next((stream for stream in streams if stream is not None), DEFAULT_STREAM)
    if any(library.hides_stream for library in libraries):
        # Only by waiting can we keep in order with work on a stream that we cannot see.
        device.synchronize()
        device.launch(call, stream)
        device.synchronize()
    elif any(isinstance(arg, Buffer) for arg in args):
        # A buffer is zeroed, written and replayed on the default stream.
        device.order(DEFAULT_STREAM, stream)
        device.launch(call, stream)
        device.order(stream, DEFAULT_STREAM)
    else:
        device.launch(call, stream)


def device_for(args: Sequence[object]) -> Device:
    """Prefers a GPU, so that an array left on the host is the one blamed. `bind` reports unusable arrays."""
    found = None
    for arg in args:
        with suppress(LaunchError):
            if library := library_of(arg):
                device = cast(Device, library.view(arg).device)
                if isinstance(device, CudaDevice):
                    return device
                found = found or device
    return found or device_of()
