"""The list of benchmarks, and what each needs."""

import importlib.metadata
import importlib.util
import platform
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from warpsmith.bench import building, cross_entropy, training
from warpsmith.bench.measure import Result
from warpsmith.errors import InputError
from warpsmith.runtime import gpu_present, open_device


class Benchmark(NamedTuple):
    measure: Callable[[], Iterator[Result]]
    needs_gpu: bool = False
    """And with it PyTorch and Triton, which are the peers."""


BENCHMARKS = {
    "build": Benchmark(building.measure_build),
    "launch": Benchmark(building.measure_launch, needs_gpu=True),
    "bob": Benchmark(training.measure_bob),
    "cross-entropy": Benchmark(cross_entropy.measure_all, needs_gpu=True),
}
_PEERS = ("torch", "triton")


def run_benchmarks(names: Sequence[str], log: Callable[[str], None]) -> Iterator[Result]:
    """With no names, all that this machine can run."""
    equipped = gpu_present() and all(map(importlib.util.find_spec, _PEERS))
    for name in names:
        if name not in BENCHMARKS:
            raise InputError(f"unknown benchmark {name!r}; there are {', '.join(BENCHMARKS)}")
        if BENCHMARKS[name].needs_gpu and not equipped:
            raise InputError(f"{name} needs a GPU, PyTorch and Triton")
    for name in names or BENCHMARKS:
        if BENCHMARKS[name].needs_gpu and not equipped:
            log(f"skipped {name}, which needs a GPU, PyTorch and Triton")
            continue
        for result in BENCHMARKS[name].measure():
            log(f"{name}, {result.case}: {result.ours:.4g} {result.unit}")
            yield result


def machine() -> dict[str, str]:
    versions = {name: f"{name} {importlib.metadata.version(name)}" for name in _PEERS if importlib.util.find_spec(name)}
    gpu = open_device("cuda").name if gpu_present() else "no GPU"
    return {"gpu": gpu, "python": f"Python {platform.python_version()}", **versions}
