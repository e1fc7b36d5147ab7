"""The common launch in a few microseconds: CUDA tensors and numbers that keep the contract.

It never reports a bad argument. It declines, and the general path says what is wrong.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from warpsmith.errors import LaunchError
from warpsmith.runtime.arrays import TORCH, library_of, torch_dtype
from warpsmith.runtime.contract import MAX_MATRIX_SIDE, MatrixParam, Param, Scalar
from warpsmith.runtime.cuda import CudaDevice, gpu
from warpsmith.runtime.geometry import Dims, Geometry, geometry_for
from warpsmith.runtime.program import Launchable, Program

_Reader = Callable[[Any], Sequence[int | bytes]]
_REMEMBERED_GEOMETRIES = 256


class _Declined(Exception):
    pass


class _Shortcut:
    """All that can be worked out once about launching one program on one GPU."""

    def __init__(self, program: Program, device: CudaDevice) -> None:
        if not device.accepts(program.image.chip):
            raise _Declined
        self.function = device.function(program)
        self.readers = [_reader(param, device.ordinal) for param in program.params]
        self.pack = program.packer.pack
        remember = functools.lru_cache(_REMEMBERED_GEOMETRIES, typed=True)
        self.geometry: Callable[..., Geometry] = remember(functools.partial(geometry_for, program.image))


_shortcuts: WeakKeyDictionary[Program, dict[int, _Shortcut]] = WeakKeyDictionary()


def launch_on_tensors(
    kernel: Launchable, args: Sequence[Any], grid: Dims, block: Dims | None, shared: int
) -> bool:
    """Whether it launched the kernel."""
    for first in args:
        if library_of(first) is TORCH and first.is_cuda:
            break
    else:
        return False
    ordinal = first.get_device()
    device = gpu(ordinal)
    program = kernel.program(device.chip)
    values: list[int | bytes] = []
    try:
        try:
            shortcut = _shortcuts[program][ordinal]
        except KeyError:
            shortcut = _shortcuts.setdefault(program, {})[ordinal] = _Shortcut(program, device)
        for read, arg in zip(shortcut.readers, args, strict=True):
            values += read(arg)
        geometry = shortcut.geometry(grid, block, shared)
    except (_Declined, LaunchError, ValueError, TypeError, RuntimeError):
        return False
    if not geometry.empty:
        device.start(shortcut.function, geometry, shortcut.pack(*values), TORCH.stream(ordinal))
    return True


def _reader(param: Param, ordinal: int) -> _Reader:
    """A function from an argument to the values of its slots."""
    if isinstance(param, Scalar):
        encode = param.encode
        return lambda number: (encode(number),)
    dtype, align, is_matrix = torch_dtype(param.dtype), param.align, isinstance(param, MatrixParam)
    strided = not isinstance(param, MatrixParam) and param.strided

    def read(tensor: Any) -> tuple[int, ...]:
        if (
            library_of(tensor) is not TORCH
            or tensor.dtype is not dtype
            or not tensor.is_cuda
            or tensor.get_device() != ordinal
            or not (strided or tensor.is_contiguous())
            or (address := tensor.data_ptr()) % align
        ):
            raise _Declined
        if not is_matrix:
            return (address,)
        rows, columns = tensor.shape
        if rows | columns > MAX_MATRIX_SIDE:
            raise _Declined
        return address, rows, columns

    return read
