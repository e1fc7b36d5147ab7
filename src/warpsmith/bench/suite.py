"""The list of benchmarks, and what each needs."""

import functools
import importlib.metadata
import importlib.util
import platform
import shutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from warpsmith.bench import (
    accelerate,
    attention,
    building,
    coppelius,
    cross_entropy,
    emulator,
    examples,
    fine_tuning,
    float8,
    generation,
    growth,
    linear_step,
    pointwise,
    step_profile,
    training,
    transpose,
)
from warpsmith.bench.comparison import Comparison
from warpsmith.bench.fused_matmul import FUSED
from warpsmith.bench.matmul import (
    QUACK,
    measure_float8,
    measure_large,
    measure_matmul,
    measure_portable,
    measure_random,
)
from warpsmith.bench.measure import OptionalPeer, Result
from warpsmith.bench.ordinary.measure import measure_instructions, measure_times
from warpsmith.bench.warming import compile_case, warm_inductor
from warpsmith.errors import InputError
from warpsmith.runtime import gpu_present, open_device


class Benchmark(NamedTuple):
    measure: Callable[[], Iterator[Result]]
    needs_gpu: bool = False
    """And with it PyTorch and Triton, which are the peers."""
    needs_nvcc: bool = False
    library: str = "warpsmith"
    """A further one that must be installed."""
    needs_checkout: bool = False
    optional_peer: OptionalPeer | None = None


BENCHMARKS: dict[str, Benchmark | Comparison[Any]] = {
    "build": Benchmark(building.measure_build),
    "growth": Benchmark(growth.measure_growth),
    "launch": Benchmark(lambda: building.measure_launch(_operations()), needs_gpu=True),
    "bob": Benchmark(training.measure_bob),
    "coppelius": Benchmark(coppelius.measure_coppelius, needs_gpu=True),
    "coppelius-kernels": Benchmark(step_profile.measure_kernels, needs_gpu=True),
    "fine-tuning": Benchmark(fine_tuning.measure_fine_tuning, needs_gpu=True),
    "fine-tuning-kernels": Benchmark(fine_tuning.measure_kernels, needs_gpu=True),
    "float8": Benchmark(float8.measure_steps, needs_gpu=True),
    "float8-kernels": Benchmark(float8.measure_kernels, needs_gpu=True),
    "accelerate": Benchmark(accelerate.measure_accelerate, needs_gpu=True, library="transformers"),
    "generation": Benchmark(generation.measure_generation, needs_gpu=True),
    "emulator": Benchmark(emulator.measure_emulator),
    "attention": Benchmark(attention.measure_attention, needs_gpu=True),
    "attention-five-gemms": Benchmark(attention.measure_five_gemms, needs_gpu=True, optional_peer=attention.FLASH_4),
    "cross-entropy": cross_entropy.COMPARISON,
    "examples-cub": Benchmark(examples.measure_beside_cub, needs_gpu=True, needs_nvcc=True, needs_checkout=True),
    "examples-triton": Benchmark(examples.measure_beside_triton, needs_gpu=True, needs_checkout=True),
    "linear-step": linear_step.COMPARISON,
    "matmul": Benchmark(measure_matmul, needs_gpu=True),
    "matmul-float8": Benchmark(measure_float8, needs_gpu=True),
    "matmul-fused": FUSED,
    "matmul-large": Benchmark(measure_large, needs_gpu=True, optional_peer=QUACK),
    "matmul-portable": Benchmark(measure_portable, needs_gpu=True, needs_nvcc=True),
    "matmul-random": Benchmark(measure_random, needs_gpu=True),
    "ordinary": Benchmark(measure_times, needs_gpu=True, needs_nvcc=True),
    "ordinary-instructions": Benchmark(measure_instructions, needs_nvcc=True),
    "pointwise": pointwise.COMPARISON,
    "transpose": transpose.COMPARISON,
}
_PEERS = ("torch", "triton")


def run_benchmarks(
    names: Sequence[str], log: Callable[[str], None], shapes: str = "all", with_compile: bool = True
) -> Iterator[Result]:
    """With no names, all that this machine can run. `shapes` is "named", "random" or "all"."""
    for result in _results(_runnable(names, log), shapes, with_compile):
        log(str(result))
        yield result


def _operations() -> dict[str, Comparison[Any]]:
    return {name: each for name, each in BENCHMARKS.items() if isinstance(each, Comparison) and each.draw}


def _runnable(names: Sequence[str], log: Callable[[str], None]) -> list[str]:
    equipped = gpu_present() and all(map(importlib.util.find_spec, _PEERS))
    runnable = []
    for name in names or BENCHMARKS:
        if name not in BENCHMARKS:
            raise InputError(f"unknown benchmark {name!r}; there are {', '.join(BENCHMARKS)}")
        benchmark = BENCHMARKS[name]
        if not equipped and (isinstance(benchmark, Comparison) or benchmark.needs_gpu):
            if names:
                raise InputError(f"{name} needs a GPU, PyTorch and Triton")
            log(f"skipped {name}, which needs a GPU, PyTorch and Triton")
        elif isinstance(benchmark, Benchmark) and benchmark.needs_nvcc and not shutil.which("nvcc"):
            log(f"skipped {name}, whose peer needs nvcc")
        elif isinstance(benchmark, Benchmark) and not importlib.util.find_spec(benchmark.library):
            log(f"skipped {name}, which needs {benchmark.library}")
        elif isinstance(benchmark, Benchmark) and benchmark.needs_checkout and not examples.EXAMPLES.is_dir():
            log(f"skipped {name}, whose kernels are in the repository's examples/")
        else:
            runnable.append(name)
            if isinstance(benchmark, Benchmark) and (peer := benchmark.optional_peer) and not peer.is_installed:
                log(f"{name} runs without {peer.name}, which needs {peer.distribution}")
    return runnable


def _results(names: Sequence[str], shapes: str, with_compile: bool) -> Iterator[Result]:
    cases: list[tuple[str, Comparison[Any], Any]] = []
    for name in names:
        benchmark = BENCHMARKS[name]
        if isinstance(benchmark, Benchmark):
            yield from benchmark.measure()
            continue
        if shapes != "random":
            cases += [(name, benchmark, case) for case in benchmark.named]
        if shapes != "named":
            cases += [(f"{name}, random", benchmark, case) for case in benchmark.random()]
    with warm_inductor([functools.partial(compile_case, *case) for _, *case in cases if with_compile]):
        for name, comparison, case in cases:
            yield comparison.measure(name, case, with_compile)


def machine() -> dict[str, str]:
    versions = {name: f"{name} {importlib.metadata.version(name)}" for name in _PEERS if importlib.util.find_spec(name)}
    gpu = open_device("cuda").name if gpu_present() else "no GPU"
    return {"gpu": gpu, "python": f"Python {platform.python_version()}", **versions}
