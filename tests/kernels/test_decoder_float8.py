"""The kernels that only a step in FP8 has, on values that 8 bits hold exactly."""

import numpy as np
import pytest

from warpsmith.builder import BF16, E4M3, E5M2
from warpsmith.kernels.decoder import loss, quantize
from warpsmith.layers import Head, Norm, Workspace
from warpsmith.layers.quantized import Quantized
from warpsmith.runtime import Eager


def quantized(device, element, shape, scale, **copies):
    numbers = [device.upload(np.float32([[each]])) for each in (scale, 1 / scale)]
    return Quantized(element, *numbers, device.allocate((shape[0] // 16, shape[1] // 64), np.float32), **copies)


def test_the_head_gives_every_tokens_gradient_however_sure_or_wrong_it_is(one_device):
    device, rng, (tokens, width, words, padded) = one_device, np.random.default_rng(0), (64, 64, 300, 320)
    x, table = rng.integers(-4, 5, (tokens, width)) / 2, rng.integers(-4, 5, (padded, width)) / 8
    targets = rng.integers(words, size=tokens, dtype=np.int32)
    targets[:4], table[words:] = (299, 5, 200, -1), 0
    x[:2], table[299], table[5] = x[0], x[0], -2 * x[0]

    def on_device(values, scale):
        narrow = (values * scale).astype(E4M3.dtype)
        copies = {"rows": narrow, "columns": narrow.T.copy(), "wide": values.astype(BF16.dtype)}
        return quantized(device, E4M3, values.shape, scale, **{name: device.upload(a) for name, a in copies.items()})

    du = quantized(device, E5M2, (16 * tokens, 64), 2.0**15, columns=device.allocate((padded, tokens), E5M2.dtype))
    losses, dx = device.allocate(tokens, np.float32), device.allocate(x.shape, np.float32)
    arrays = (on_device(table, 4), on_device(x, 8), device.upload(targets), losses, dx)
    weighting = device.upload(np.ones(1)), device.upload(np.float32([0.5]))
    Head(Norm(width, 0.0), words).learn_quantized(Workspace(Eager(losses), BF16, 1, tokens), *arrays, *weighting, du)

    scale, counted = (x**2).mean(1, keepdims=True) ** -0.5, targets >= 0
    wanted, gradient = loss.reference(x * scale @ table[:words].T, targets)
    gradient *= 0.5 * scale * counted[:, None]
    through = gradient @ table[:words]
    through -= x * scale**2 * (through * x).mean(1, keepdims=True)
    assert wanted[0] < 1e-6 and wanted[1] > 200
    np.testing.assert_allclose(losses.read(), wanted * counted, atol=0.03)
    np.testing.assert_allclose(du.maxima.read().ravel(), abs(gradient).max(1), rtol=0.03, atol=1e-9)
    np.testing.assert_allclose(du.columns.read().T[:, :words].astype(float) / 2**15, gradient, rtol=0.2, atol=1e-5)
    assert not du.columns.read()[words:].astype(float).any()
    rounding = abs(gradient) @ np.linalg.norm(table[:words], axis=1) / 16  # half a step of E4M3 in every term
    assert (np.linalg.norm(dx.read() - through, axis=1) <= rounding + 1e-9).all()


@pytest.mark.parametrize("rank", [5, 48])
def test_an_adapter_is_merged_into_both_layouts(one_device, rank):
    device = one_device
    source, scales = np.random.default_rng(0).integers(-2, 3, (2, 192, 128)), np.float32([1, 2])
    source[:, :, 64 + rank :] = 0
    rows, columns = (device.allocate(shape, E4M3.dtype) for shape in ((2, 128, 64), (2, 64, 128)))
    maxima = device.allocate((2, 8, 1), np.float32)
    arrays = quantize.with_stack_strides(rows, columns, maxima, device.upload(source.astype(BF16.dtype)))
    kernel = quantize.make_quantize_merged(BF16, E4M3)
    kernel.launch(*arrays, device.upload(scales), 128, 64, rank, grid=quantize.grid_of(rows.shape))
    merged = source[:, :128, :64] + source[:, :128, 64:] @ source[:, 128:, :64]
    wanted = (merged * scales[:, None, None]).astype(E4M3.dtype)
    assert (rows.read() == wanted).all() and (columns.read() == wanted.swapaxes(1, 2)).all()
    assert (maxima.read().max((1, 2)) == abs(merged).max((1, 2))).all()
