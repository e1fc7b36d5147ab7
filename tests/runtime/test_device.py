from enum import IntEnum
from types import SimpleNamespace

import numpy as np
import pytest

from warpsmith.errors import DeviceError, InputError, KernelFault
from warpsmith.runtime import EmulatedDevice, Traffic, open_device
from warpsmith.runtime.cuda import device as cuda
from warpsmith.runtime.cuda import driver

Status = IntEnum(
    "Status",
    {
        "CUDA_SUCCESS": 0,
        "CUDA_ERROR_NO_DEVICE": 100,
        "CUDA_ERROR_ILLEGAL_ADDRESS": 700,
        "CUDA_ERROR_UNKNOWN": 999,
    },
)


def test_a_buffer_starts_as_zeros_and_keeps_what_is_written(device):
    buffer = device.allocate((3, 4), np.int16)
    assert not buffer.read().any()
    assert buffer.address % 256 == 0
    values = np.arange(12, dtype=np.int16).reshape(4, 3).T
    buffer.write(values)
    assert np.array_equal(buffer.read(), values)


def test_snapshots_keep_what_was_there_in_whatever_order_they_are_read(device):
    buffer, snapshots = device.allocate((3, 2), np.int16), []
    for turn in range(4):
        buffer.write(np.full((3, 2), turn, np.int16))
        snapshots.append(device.snapshot(buffer if turn < 3 else buffer[:, 1]))
        assert not snapshots[0]().any()
    assert [each().tolist() for each in snapshots[::-1]] == [[3] * 3, *[[[turn] * 2] * 3 for turn in (2, 1, 0)]]


@pytest.mark.parametrize("shape", [(), (0, 3)])
def test_the_smallest_shapes_round_trip(device, shape):
    assert np.array_equal(device.upload(np.full(shape, 2.5)).read(), np.full(shape, 2.5))


def test_slices_share_memory(device):
    buffer = device.allocate((4, 2), np.int64)
    buffer[1:3].write([[1, 2], [3, 4]])
    buffer[-1][1:].write([5])
    assert buffer.reshape(8).read().tolist() == [0, 0, 1, 2, 3, 4, 0, 5]
    assert buffer[3:99].shape == (1, 2)


@pytest.mark.parametrize(
    ("misuse", "reason"),
    [
        (lambda buffer: buffer[4], "no index 4"),
        (lambda buffer: buffer[0, 1], "cannot take the index"),
        (lambda buffer: buffer.reshape(5), "number of elements"),
        (lambda buffer: buffer.write(np.zeros(4)), "takes float32"),
        (lambda buffer: buffer.write(np.zeros(5, np.float32)), r"shape \(4,\)"),
        (lambda buffer: buffer.device.allocate(-1, np.float32), "negative"),
        (lambda buffer: buffer.device.upload([None]), "cannot hold object"),
    ],
)
def test_misuse_of_a_buffer_is_refused(misuse, reason):
    with pytest.raises(InputError, match=reason):
        misuse(open_device("emulator").allocate(4, np.float32))


def test_traffic_is_counted(device):
    before = device.traffic
    buffer = device.upload(np.zeros(4))
    buffer.write(np.ones(4))
    buffer.read()
    device.synchronize()
    assert device.traffic - before == Traffic(uploads=2, downloads=1, synchronizations=2)


@pytest.mark.parametrize("nbytes", [1 << 60, 1 << 70])
def test_running_out_of_memory_is_a_device_error(device, nbytes):
    with pytest.raises(DeviceError, match="out of memory"):
        device.allocate(nbytes, np.uint8)


def test_unknown_names_are_refused():
    with pytest.raises(InputError, match="auto, cuda, emulator"):
        open_device("gpu")
    with pytest.raises(InputError, match="sm_86"):
        open_device("emulator", "sm_70")


@pytest.fixture
def machine(monkeypatch):
    """Gives the machine a driver that starts with a status and then finds a card, or no driver."""
    bindings = pytest.importorskip("cuda.bindings.driver")

    def install(status=None, capability=(7, 0)):
        attributes, fine = iter([*capability, 40]), Status.CUDA_SUCCESS
        monkeypatch.setattr(driver, "_LIBRARY", "absent" if status is None else None)
        fakes = SimpleNamespace(
            cuInit=lambda flags: (status,),
            cuDeviceGet=lambda ordinal: (fine, ordinal),
            cuDriverGetVersion=lambda: (fine, 13000),
            cuDeviceGetName=lambda length, handle: (fine, b"Card\0 "),
            cuDeviceGetAttribute=lambda kind, handle: (fine, next(attributes)),
            cuDevicePrimaryCtxRetain=lambda handle: (fine, 1),
        )
        for name, fake in vars(fakes).items():
            monkeypatch.setattr(bindings, name, fake)

    monkeypatch.setattr(cuda, "_opened", {})
    driver.find_driver.cache_clear()
    yield install
    driver.find_driver.cache_clear()


@pytest.mark.parametrize("status", [None, Status.CUDA_ERROR_NO_DEVICE])
def test_without_a_gpu_auto_emulates(machine, status):
    machine(status)
    device = open_device("auto", "sm_89")
    assert (type(device), device.chip.name) == (EmulatedDevice, "sm_89")
    with pytest.raises(DeviceError, match="no NVIDIA GPU"):
        open_device("cuda")


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (Status.CUDA_ERROR_UNKNOWN, "CUDA_ERROR_UNKNOWN"),
        (Status.CUDA_SUCCESS, r"Card is sm_70.*sm_80.*sm_86"),
    ],
)
def test_an_unusable_gpu_is_never_replaced_by_the_emulator(machine, status, reason):
    machine(status)
    with pytest.raises(DeviceError, match=reason):
        open_device("auto")


@pytest.mark.parametrize(("capability", "runs", "refuses"), [((8, 6), "sm_80", "sm_89"), ((9, 0), "sm_90a", "sm_86")])
def test_a_gpu_runs_only_its_own_generation(machine, capability, runs, refuses):
    machine(Status.CUDA_SUCCESS, capability)
    assert open_device("auto", runs).sm_count == 40
    with pytest.raises(DeviceError, match=f"cannot run {refuses}"):
        open_device("auto", refuses)


def test_a_late_fault_names_every_kernel_that_was_running():
    error = driver.error_for(Status.CUDA_ERROR_ILLEGAL_ADDRESS, "wait", ["add", "scale"])
    assert isinstance(error, KernelFault)
    assert str(error).startswith("one of add, scale accessed memory")
