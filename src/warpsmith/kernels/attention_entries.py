"""Attention's two passes as library entries, on contiguous arrays."""

from typing import Any

import numpy as np

from warpsmith.isa.chips import Chip
from warpsmith.kernels.attention import launch_attention, launch_attention_backward
from warpsmith.kernels.dry_run import DryRun, half_type
from warpsmith.kernels.library import require_range
from warpsmith.kernels.realization import Realization


def forward(
    chip: Chip,
    *,
    batch: int = 8,
    heads: int = 8,
    sequence: int = 1024,
    head_size: int = 64,
    causal: int = 1,
    fraction_bits: int = 7,
    portable: int = 0,
) -> Realization:
    """The kernel that `ws.ops.attention` picks. Arrays have 7 or 10 fraction bits: bfloat16, float16."""
    require_range(0, 1, causal=causal, portable=portable)
    run = DryRun(chip)
    x = _heads(run, batch, heads, sequence, head_size, fraction_bits)
    launch_attention(run.launch, run.empty, x, x, x, bool(causal), portable=bool(portable))
    return run.first()


def backward(
    chip: Chip,
    *,
    batch: int = 8,
    heads: int = 8,
    sequence: int = 1024,
    head_size: int = 64,
    causal: int = 1,
    fraction_bits: int = 7,
    portable: int = 0,
) -> Realization:
    """The main kernel of that attention's backward pass."""
    require_range(0, 1, causal=causal, portable=portable)
    run = DryRun(chip)
    x = _heads(run, batch, heads, sequence, head_size, fraction_bits)
    rows = run.empty((batch, heads, sequence), np.float32)
    launch_attention_backward(
        run.launch, run.empty, x, x, x, x, rows, x, delta=rows, causal=bool(causal), portable=bool(portable)
    )
    return run.first()


def _heads(run: DryRun, batch: int, heads: int, sequence: int, head_size: int, fraction_bits: int) -> Any:
    require_range(1, 2**12, batch=batch, heads=heads, head_size=head_size)
    require_range(1, 2**20, sequence=sequence)
    return run.empty((batch, heads, sequence, head_size), half_type(fraction_bits))
