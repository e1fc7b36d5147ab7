"""A product on the tensor cores, with your own arithmetic done on its float32 sums before they are stored."""

import numpy as np

import warpsmith as ws


def gated(z, bias):
    """SwiGLU: the left half of the columns gates the right. This is traced once, into the product's kernel."""
    gate, up = ws.epilogue.split(z + bias)
    return ws.epilogue.silu(gate) * up


rng = np.random.default_rng(0)
x = rng.standard_normal((128, 64)).astype(np.float16)
weights = (rng.standard_normal((64, 256)) / 8).astype(np.float16)
bias = rng.standard_normal(256).astype(np.float32)

device = ws.open_device()
ours = ws.ops.matmul(*map(device.upload, (x, weights, bias)), epilogue=gated).read()

gate, up = np.split(x.astype(np.float64) @ weights + bias, 2, axis=1)
np.testing.assert_allclose(ours, gate / (1 + np.exp(-gate)) * up, rtol=2e-3, atol=2e-3)
print(f"One kernel on {device} gave {ours.dtype} of shape {ours.shape}.")
