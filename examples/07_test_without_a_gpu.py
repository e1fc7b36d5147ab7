"""Test a kernel where there is no GPU: `pytest examples/07_test_without_a_gpu.py`.

Installing Warpsmith gives pytest the `ws_device` fixture: two emulated chips, and the GPU if there is one.
"""

import numpy as np
import pytest

import warpsmith as ws
from warpsmith import U32, Builder, Ptr

THREADS = 64


def make_reverse(with_barrier: bool = True) -> ws.Kernel:
    @ws.kernel(threads=THREADS)
    def reverse(k: Builder, p: Ptr[U32]) -> None:
        stage, thread = k.shared(U32, THREADS), k.thread_id.x
        k.store(stage.at(thread), k.load(p + thread))
        if with_barrier:
            k.barrier()
        k.store(p + thread, k.load(stage.at(THREADS - 1 - thread)))

    return reverse


def test_it_reverses(ws_device):
    values = ws_device.upload(np.arange(THREADS, dtype=np.uint32))
    make_reverse().launch(values, grid=1)
    assert values.read().tolist() == list(reversed(range(THREADS)))


def test_the_emulator_finds_a_race_that_a_gpu_would_often_hide():
    with pytest.raises(ws.KernelFault, match="shared memory"):
        make_reverse(with_barrier=False).emulate(np.zeros(THREADS, np.uint32), grid=1)


def test_the_emulator_finds_an_array_that_is_too_short():
    with pytest.raises(ws.KernelFault, match="outside every buffer"):
        make_reverse().emulate(np.zeros(THREADS - 1, np.uint32), grid=1)
