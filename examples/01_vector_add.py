"""A first kernel: add two vectors, then read the machine code."""

import numpy as np

import warpsmith as ws
from warpsmith import F32, U32, Builder, Ptr

THREADS = 256


@ws.kernel(threads=THREADS)
def add(k: Builder, out: Ptr[F32], x: Ptr[F32], y: Ptr[F32], n: U32) -> None:
    # This function runs once, at build time. Each call on `k`, and each operator, records instructions.
    i = k.block_id.x * THREADS + k.thread_id.x
    with k.if_(i < n):  # `with` is a branch on the GPU; Python's own `if` would be decided now
        k.store(out + i, k.load(x + i) + k.load(y + i))


n = 1000
values = np.arange(n, dtype=np.float32)

# A kernel runs where its arrays are. These buffers are on the GPU if there is one, and otherwise in the emulator.
device = ws.open_device()
x, out = device.upload(values), device.allocate(n, np.float32)
add.launch(out, x, x, n, grid=-(-n // THREADS))

assert (out.read() == 2 * values).all()
print(add.build(device.chip).listing())
print(f"Added {n} pairs on {device}.")
