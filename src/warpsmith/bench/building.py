"""From a Python function to a checked cubin with nothing cached, and the host's cost of a launch."""

import importlib.util
import itertools
import os
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

from warpsmith.bench.comparison import Comparison
from warpsmith.bench.measure import Result, host_microseconds, median_seconds
from warpsmith.build import F32, U32, Builder, Kernel, Ptr, kernel


def vector_add() -> Kernel:
    @kernel(threads=256)
    def add(k: Builder, out: Ptr[F32], x: Ptr[F32], y: Ptr[F32], n: U32) -> None:
        thread = k.block_id.x * 256 + k.thread_id.x
        body = n // 4 * 4
        with k.loop(thread * 4, body, step=k.grid.x * 256 * 4) as i:
            xs, ys = k.load_vec(x + i, 4), k.load_vec(y + i, 4)
            k.store_vec(out + i, [a + b for a, b in zip(xs, ys, strict=True)])
        tail = body + thread
        with k.if_(tail < n):
            k.store(out + tail, k.load(x + tail) + k.load(y + tail))

    return add


def measure_build() -> Iterator[Result]:
    ours = median_seconds(lambda: vector_add().build("sm_90").cubin, repeats=30)
    peers = {"Triton": 1000 * _triton_build_seconds()} if importlib.util.find_spec("triton") else {}
    yield Result("build", "vector add for sm_90", "ms", 1000 * ours, peers)


def _triton_build_seconds() -> float:
    import triton

    from warpsmith.bench.triton_peers import add

    salts = itertools.count()

    def build() -> Any:
        signature = {"out": "*fp32", "x": "*fp32", "y": "*fp32", "n": "i32", "salt": "constexpr"}
        source = triton.compiler.ASTSource(add, signature, {"salt": next(salts)})
        return triton.compile(source, triton.backends.compiler.GPUTarget("cuda", 90, 32))

    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache):
        return median_seconds(build, repeats=5)


def measure_launch(operations: Mapping[str, Comparison[Any]]) -> Iterator[Result]:
    """A bare launch beside Triton's, and a small case of each operation beside PyTorch eager's."""
    import torch

    from warpsmith.bench.triton_peers import add

    out, x, y = torch.rand(3, 1024, device="cuda")
    ours = vector_add()
    times = host_microseconds(
        {"ours": lambda: ours.launch(out, x, y, 1024, grid=1), "Triton": lambda: add[(1,)](out, x, y, 1024, 0)}
    )
    yield Result("launch", "vector add", "us", times.pop("ours"), times)
    for name, comparison in operations.items():
        contest = comparison.contest(comparison.random()[0])
        times = host_microseconds(contest.rivals(with_compile=False))
        yield Result("launch", f"{name}, {contest.label}", "us", times.pop("ours"), times)
