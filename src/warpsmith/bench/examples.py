"""The kernels of examples/, beside CUB or the same algorithm in Triton."""

import ctypes
import functools
import importlib.resources
import runpy
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from warpsmith.bench.comparison import difference
from warpsmith.bench.measure import Result, graph_microseconds
from warpsmith.builder.compilation.autotune import autotune
from warpsmith.errors import DeviceError
from warpsmith.rounding import ceil_div
from warpsmith.runtime import address_of, device_of, open_device

EXAMPLES = Path(__file__).parents[3] / "examples"
"""Only a checkout has them."""
_CALLS = 10


class Trial(NamedTuple):
    """One case. Each side writes the results of its own."""

    label: str
    ours: Callable[[], object]
    peer: Callable[[], object]
    results: Sequence[Any]
    """Ours, then the peer's, then anything else that must stay alive."""
    tolerance: float = 0

    def fault(self) -> str | None:
        self.ours(), self.peer()
        return difference(self.results[0], self.results[1], {"rtol": self.tolerance, "atol": self.tolerance})


def measure_beside_cub() -> Iterator[Result]:
    for count in (2**20, 2**24, 2**28):
        yield _measured("CUB", scan(count))
    for count, spread in ((2**24, 256), (2**28, 256), (2**28, 4)):
        yield _measured("CUB", histogram(count, spread))


def measure_beside_triton() -> Iterator[Result]:
    for rows, columns in ((4096, 4096), (28672, 8192), (8192, 28672)):
        yield _measured("Triton", int4_gemv(rows, columns))
    for sizes in ([(side,) * 3 for side in (1024, 512, 256, 128)], [(200 + 150 * at, 4096, 2048) for at in range(8)]):
        yield _measured("Triton", grouped_gemm(sizes))
    for sequences, longest in ((32, 2048), (128, 4096)):
        yield _measured("Triton", paged_attention(sequences, longest))


def _measured(peer: str, trial: Trial) -> Result:
    fault, times = trial.fault(), graph_microseconds({"ours": trial.ours, peer: trial.peer}, _CALLS)
    return Result(f"examples-{peer.lower()}", trial.label, "us", times.pop("ours"), times, fault=fault)


def scan(count: int, device: str = "cuda") -> Trial:
    """Both sides clear their tiles' statuses in each call."""
    import torch

    example, x = _example("10_scan"), torch.randint(0, 2**31, (count,), dtype=torch.int32, device=device)
    tiles, results = ceil_div(count, example["TILE"]), x.new_zeros(2, count)
    state = x.new_empty(tiles + 1, dtype=torch.int64)

    def ours() -> None:
        example["scan"].launch(*_unsigned(results[0], x), count, *_unsigned(state.zero_()), grid=tiles)

    return Trial(f"scan of {count:,} uint32", ours, _cub("scan", results[1], x), results)


def histogram(count: int, spread: int, device: str = "cuda") -> Trial:
    import torch

    kernel, x = (
        _example("11_histogram")["histogram"],
        torch.randint(0, spread, (count,), dtype=torch.uint8, device=device),
    )
    results, grid = x.new_zeros(2, 256, dtype=torch.int32), kernel.resident_blocks(device_of(x))

    def ours() -> None:
        kernel.launch(*_unsigned(results[0].zero_()), x, count, grid=grid)

    return Trial(f"histogram of {count:,} bytes below {spread}", ours, _cub("histogram", results[1], x), results)


def int4_gemv(rows: int, columns: int, device: str = "cuda") -> Trial:
    import torch

    from warpsmith.bench import triton_peers

    example, peer = _example("12_int4_gemv"), triton_peers.int4_gemv[lambda chosen: (rows // chosen["height"],)]
    weights = torch.randint(-(2**31), 2**31, (rows, columns // 8), dtype=torch.int32, device=device)
    scales, x = _normal(device, rows, columns // 128) / 100, _normal(device, columns)
    results = x.new_zeros(2, rows)
    return Trial(
        f"int4 GEMV {rows} x {columns}",
        lambda: example["gemv"].launch(results[0], *_unsigned(weights), scales, x, grid=rows // example["ROWS"]),
        lambda: peer(results[1], weights, scales, x, rows, columns // 8),
        results,
        2e-3,
    )


def grouped_gemm(sizes: Sequence[tuple[int, int, int]], device: str = "cuda") -> Trial:
    import torch

    from warpsmith.bench import triton_peers

    kernel, tiles = (
        _example("13_grouped_gemm")["grouped_gemm"],
        max(ceil_div(m, 128) * ceil_div(n, 128) for m, n, _ in sizes),
    )
    operands = [[_normal(device, size[axis], size[2]) for size in sizes] for axis in (0, 1)]
    results = [[operands[0][0].new_zeros(m, n) for m, n, _ in sizes] for _ in range(2)]
    c, peer_c, a, b = (torch.tensor([*map(address_of, each)], device=device) for each in (*results, *operands))
    table, grid = torch.tensor(sizes, dtype=torch.int32, device=device), (tiles, len(sizes))
    tuner = autotune(kernel, {"stages": [3, 4]})  # as the peer is tuned
    tuned = tuner.tune(*_unsigned(c, a, b, table), grid=grid, overwrites=results[0]).kernel
    return Trial(
        f"{len(sizes)} GEMMs, up to {' x '.join(map(str, max(sizes)))}",
        lambda: tuned.launch(*_unsigned(c, a, b, table), grid=grid),
        lambda: triton_peers.grouped_gemm[grid](peer_c, a, b, table, tiles),
        [*results, operands],
        2e-3,
    )


def paged_attention(sequences: int, longest: int, device: str = "cuda") -> Trial:
    """With Llama 3's 8 key heads, each for 4 query heads."""
    import torch

    from warpsmith.bench import triton_peers

    kernel, heads, group, most_pages = _example("14_paged_attention")["attend"], 8, 4, longest // 16
    lengths = torch.randint(longest // 2, longest + 1, (sequences,), dtype=torch.int32, device=device)
    pages = torch.randperm(sequences * most_pages, dtype=torch.int32, device=device).view(sequences, most_pages)
    inputs = _normal(device, sequences, heads, group, 128), *_normal(device, 2, pages.numel(), heads, 16, 128)
    results, grid = inputs[0].new_zeros(2, *inputs[0].shape), (heads, sequences)
    return Trial(
        f"paged attention, {sequences} sequences of up to {longest}",
        lambda: kernel.launch(results[0], *inputs, *_unsigned(pages, lengths), group, grid=grid),
        lambda: triton_peers.paged_attention[grid](results[1], *inputs, pages, lengths, most_pages, group),
        results,
        2e-3,
    )


@functools.cache
def _example(name: str) -> dict[str, Any]:
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def _normal(device: str, *shape: int) -> Any:
    import torch

    return torch.randn(shape, dtype=torch.float16, device=device)


def _unsigned(*tensors: Any) -> list[Any]:
    import torch

    return [each.view(torch.uint32 if each.itemsize == 4 else torch.uint64) for each in tensors]


def _cub(name: str, out: Any, x: Any) -> Callable[[], None]:
    import torch

    function, size = getattr(compiled_cub(open_device().chip.name), name), ctypes.c_size_t()
    function.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int, ctypes.c_void_p]

    def run(scratch: int) -> None:
        stream = torch.cuda.current_stream().cuda_stream
        if status := function(scratch, ctypes.byref(size), out.data_ptr(), x.data_ptr(), len(x), stream):
            raise DeviceError(f"CUB's {name} failed with CUDA error {status}")

    run(0)
    scratch = x.new_empty(size.value, dtype=torch.uint8)
    return lambda: run(scratch.data_ptr())


@functools.cache
def compiled_cub(arch: str) -> ctypes.CDLL:
    source = importlib.resources.files(__package__) / "cub_peer.cu"
    with tempfile.TemporaryDirectory() as folder, importlib.resources.as_file(source) as path:
        library = str(Path(folder, "cub.so"))
        subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", "-O3", f"-arch={arch}", path, "-o", library], check=True)
        return ctypes.CDLL(library)
