"""Tensors on the GPU if there is one, and otherwise on the host, where they run in the emulator."""

import pytest

from warpsmith.runtime import gpu_present

torch = pytest.importorskip("torch")
WHERE = "cuda" if gpu_present() else "cpu"
close = torch.testing.assert_close


def randn(*shape, **options):
    return torch.randn(shape, device=WHERE, **options)


def compiled(function, **options):
    return torch.compile(function, fullgraph=True, backend="inductor" if gpu_present() else "aot_eager", **options)
