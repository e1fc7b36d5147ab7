"""The kinds of array that a kernel takes. Their libraries are never imported, only found."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from warpsmith.errors import DeviceError, LaunchError
from warpsmith.runtime.arrays import dlpack
from warpsmith.runtime.arrays.buffer import Buffer, new_buffer
from warpsmith.runtime.arrays.dtypes import dtype_named
from warpsmith.runtime.arrays.view import ArrayView
from warpsmith.runtime.arrays.windows import Shape, Window, shape_of
from warpsmith.runtime.cuda.device import gpu
from warpsmith.runtime.cuda.driver import gpu_present
from warpsmith.runtime.device import Device
from warpsmith.runtime.emulator import emulating, host_device
from warpsmith.runtime.opening import open_device

Array = TypeVar("Array")


class Library(ABC):
    """How to use one library's arrays. Errors read as the end of a sentence about the array."""

    hides_stream = False
    """Whether the library does its own work on a stream that we cannot learn."""

    @abstractmethod
    def view(self, array: Any) -> ArrayView: ...

    @abstractmethod
    def empty(self, like: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any: ...

    def contiguous(self, array: Any) -> Any:
        """The array or a contiguous copy, if the library can make one."""
        return array

    def stream(self, ordinal: int) -> int | None:
        """The caller's current stream on this GPU, if the library has such a thing."""
        return None


class _Buffers(Library):
    def view(self, array: Buffer) -> ArrayView:
        return array.view

    def empty(self, like: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        return new_buffer(like.device, shape, dtype)


class _Windows(Library):
    def view(self, array: Window) -> ArrayView:
        return array.view

    def empty(self, like: Window, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return library_for(like.base).empty(like.base, shape, dtype)


class _NumPy(Library):
    def view(self, array: Any) -> ArrayView:
        if array.dtype.hasobject or not array.dtype.isnative or not array.itemsize:
            raise LaunchError(f"holds {array.dtype}; convert it to a native numeric type")
        strides, address = _element_strides(array), array.ctypes.data
        return ArrayView(host_device(), array.shape, strides, array.dtype, address, array.flags.writeable)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        try:
            return np.empty(shape, dtype)
        except (MemoryError, ValueError):
            raise DeviceError(
                f"out of memory: the host has no room for {dtype} of {shape}; use smaller arrays"
            ) from None

    def contiguous(self, array: Any) -> Any:
        return np.asarray(array, order="C")


class _Torch(Library):
    def view(self, array: Any) -> ArrayView:
        if array.layout is not sys.modules["torch"].strided:
            raise LaunchError("is sparse; call .to_dense() on it")
        if not has_memory(array):
            raise LaunchError(
                f"is a {type(array).__name__}, which has no memory of its own; "
                "pass a plain tensor, or for torch.compile put the launch in a ws.custom_op"
            )
        if array.is_conj() or array.is_neg():
            raise LaunchError("is a lazily conjugated or negated view; call .resolve_conj().resolve_neg() on it")
        device, dtype = self._device(array), dtype_of(array.dtype)
        return ArrayView(device, tuple(array.shape), array.stride(), dtype, array.data_ptr())

    def empty(self, like: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        if torch_dtype(dtype) is None:
            raise LaunchError(f"is a tensor, and PyTorch has no {dtype}; use NumPy arrays or buffers")
        return like.new_empty(shape, dtype=torch_dtype(dtype))

    def contiguous(self, array: Any) -> Any:
        return array.contiguous()

    def stream(self, ordinal: int) -> int:
        return torch_stream_getter()(ordinal)

    def _device(self, array: Any) -> Device:
        if array.is_cuda:
            return gpu(array.get_device())
        if not array.is_cpu:
            raise LaunchError(f"is on the device {array.device}; move it to an NVIDIA GPU or to the host")
        if not emulating() and gpu_present():
            raise LaunchError(
                "is a host tensor, though there is a GPU; call .cuda() on it, or run inside ws.emulate(arch)"
            )
        return host_device()


class _CuPy(Library):
    def view(self, array: Any) -> ArrayView:
        return ArrayView(gpu(array.device.id), array.shape, _element_strides(array), array.dtype, array.data.ptr)

    def empty(self, like: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(shape, dtype)

    def contiguous(self, array: Any) -> Any:
        return array if array.flags.c_contiguous else array.copy(order="C")

    def stream(self, ordinal: int) -> int:
        return cast(int, sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr)


class _DLPack(Library):
    hides_stream = True

    def view(self, array: Any) -> ArrayView:
        kind, ordinal = array.__dlpack_device__()
        on_gpu = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
        if not on_gpu and kind not in (dlpack.CPU, dlpack.CUDA_PINNED):
            raise LaunchError(f"is on a device of DLPack type {kind}; move it to an NVIDIA GPU or to the host")
        return dlpack.borrow(array, gpu(ordinal) if on_gpu else host_device())

    def empty(self, like: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        buffer = new_buffer(self.view(like).device, shape, dtype)
        return like.__array_namespace__().from_dlpack(buffer) if hasattr(like, "__array_namespace__") else buffer


_LIBRARIES = [
    (Buffer.__module__, "Buffer", _Buffers()),
    (Window.__module__, "Window", _Windows()),
    ("numpy", "ndarray", _NumPy()),
    ("torch", "Tensor", _Torch()),
    ("cupy", "ndarray", _CuPy()),
]
_by_type: dict[type, Library | None] = {}


def library_of(value: object) -> Library | None:
    """The library that made this array, or `None` if it is no array."""
    kind = type(value)
    if kind not in _by_type:
        _by_type[kind] = _find_library(kind)
    return _by_type[kind]


def _find_library(kind: type) -> Library | None:
    for module, name, library in _LIBRARIES:
        if issubclass(kind, getattr(sys.modules.get(module), name, ())):
            return library
    return _DLPack() if hasattr(kind, "__dlpack__") else None


def library_for(array: object) -> Library:
    library = library_of(array)
    if library is None:
        raise LaunchError(f"must be a NumPy, PyTorch, CuPy or other DLPack array, got {type(array).__name__}")
    return library


def blamed(subject: str, error: LaunchError) -> LaunchError:
    """Completes the sentence of an error about one argument."""
    return LaunchError(f"{subject} {error}")


def view_of(array: object, name: str = "the array") -> ArrayView:
    """Where its elements are. `name` is what an error calls it."""
    try:
        return library_for(array).view(array)
    except LaunchError as error:
        raise blamed(name, error) from None


def window(array: object) -> Buffer | Window:
    """Any array as one that can be sliced, transposed, reshaped and broadcast in the same way, with no copy."""
    return array if isinstance(array, Buffer | Window) else Window(array, view_of(array))


def base_of(value: Any) -> Any:
    """The array behind a window, or else the value itself."""
    return value.base if isinstance(value, Window) else value


def empty_like(array: Array, shape: Shape, dtype: DTypeLike) -> Array:
    """A new contiguous array from the same library, on the same device."""
    try:
        return cast(Array, library_for(array).empty(array, shape_of(shape), np.dtype(dtype)))
    except LaunchError as error:
        raise blamed("the array", error) from None


def contiguous(value: Any) -> Any:
    """A contiguous copy of an array that is not contiguous, made by its own library. Anything else as it is."""
    library = library_of(value)
    return library.contiguous(value) if library else value


def device_of(*arrays: object) -> Device:
    """The one device that holds all these arrays. With none, it is the GPU unless we are emulating."""
    devices = [view_of(array, f"array {at}").device for at, array in enumerate(arrays, 1)]
    if len(set(devices)) > 1:
        raise LaunchError(f"the arrays must be on one device, but they are on {', '.join(map(str, devices))}")
    if devices:
        return cast(Device, devices[0])
    return host_device() if emulating() else open_device()


def torch_stream_getter() -> Callable[[int], int]:
    """The public `torch.cuda.current_stream` makes an object at each call, and this does not."""
    return cast(Callable[[int], int], sys.modules["torch"]._C._cuda_getCurrentRawStream)


def torch_guard(tensors: Iterable[Any]) -> Callable[..., bool]:
    """Dynamo's test that tensors have the types, layouts and devices of these, and that PyTorch's modes are as now.

    It looks at them all in one call, and refuses one tensor twice.
    """
    make = sys.modules["torch"]._C._dynamo.guards.TensorGuards
    return cast(Callable[..., bool], make(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check)


def torch_version_bumper() -> Callable[[Iterable[Any]], None]:
    """What the public `torch.autograd.graph.increment_version` calls."""
    return cast(Callable[[Iterable[Any]], None], sys.modules["torch"]._C._increment_version)


@functools.cache
def torch_dtype(dtype: np.dtype[Any]) -> Any:
    return getattr(sys.modules["torch"], dtype.name, None)


@functools.cache
def dtype_of(dtype: Any) -> np.dtype[Any]:
    """NumPy's form of a dtype that is given as NumPy's, as PyTorch's or by name."""
    by_name = isinstance(dtype, str) or type(dtype).__module__ == "torch"
    return dtype_named(str(dtype).removeprefix("torch.")) if by_name else np.dtype(dtype)


def imported_torch() -> Any:
    """PyTorch, or `None` if nobody has imported it."""
    if not _is_torch_imported():
        return None
    import torch

    return torch


def _is_torch_imported() -> bool:
    return sys.modules.get("torch") is not None


# What `torch.compiler.assume_constant_result` does. Dynamo would walk `sys.modules`, and fail on importing meanwhile.
_is_torch_imported._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def has_memory(tensor: Any) -> bool:
    """A tensor that only stands for others, as the fake and distributed ones do, handles its own operators."""
    return type(tensor).__torch_dispatch__ is sys.modules["torch"].Tensor.__torch_dispatch__


def _element_strides(array: Any) -> tuple[int, ...]:
    if any(stride % array.itemsize for stride in array.strides):
        raise LaunchError(f"has strides of {array.strides} bytes, which split its elements; pass a copy")
    return tuple([stride // array.itemsize for stride in array.strides])
