"""Runs kernels: one device interface over the CUDA driver and the emulator, launches, and plans."""

from warpsmith.runtime.ahead import building_together
from warpsmith.runtime.arrays import device_of, empty_like, view_of, window
from warpsmith.runtime.buffer import Buffer
from warpsmith.runtime.contract import MatrixParam, Param, Pointer, Scalar
from warpsmith.runtime.cuda import CudaDevice
from warpsmith.runtime.device import Device, Traffic
from warpsmith.runtime.driver import gpu_present
from warpsmith.runtime.emulator import EmulatedDevice, emulate, unchecked
from warpsmith.runtime.geometry import Dims
from warpsmith.runtime.launching import Launcher, launch
from warpsmith.runtime.loading import LoadedKernel, load
from warpsmith.runtime.opening import open_device
from warpsmith.runtime.plan import Plan
from warpsmith.runtime.program import Launchable, Program
from warpsmith.runtime.recording import Replayer
from warpsmith.runtime.tensor_map import TensorMapParam
from warpsmith.runtime.view import ArrayView
from warpsmith.runtime.windows import Window

__all__ = [
    "ArrayView",
    "Buffer",
    "CudaDevice",
    "Device",
    "Dims",
    "EmulatedDevice",
    "Launchable",
    "Launcher",
    "LoadedKernel",
    "MatrixParam",
    "Param",
    "Plan",
    "Pointer",
    "Program",
    "Replayer",
    "Scalar",
    "TensorMapParam",
    "Traffic",
    "Window",
    "building_together",
    "device_of",
    "empty_like",
    "emulate",
    "gpu_present",
    "launch",
    "load",
    "open_device",
    "unchecked",
    "view_of",
    "window",
]
