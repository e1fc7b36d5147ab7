"""A matrix product in Triton. Import this only where Triton is installed."""

import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, k, n, step, scale, SIDE: tl.constexpr):
    rows = tl.program_id(0) * SIDE + tl.arange(0, SIDE)[:, None]
    cols = tl.program_id(1) * SIDE + tl.arange(0, SIDE)[None, :]
    depth = tl.arange(0, SIDE)
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for at in range(0, k, SIDE):
        left = tl.load(a + rows * k + (at + depth[None, :]) * step)
        total = tl.dot(left, tl.load(b + (at + depth[:, None]) * n + cols), total)
    tl.store(c + rows * n + cols, total * scale)
