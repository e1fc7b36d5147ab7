"""GEMMs beside cuBLAS and QuACK, in 16 bits and FP8, and the portable loop beside the same algorithm from nvcc."""

import dataclasses
import functools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from warpsmith import ops
from warpsmith.bench.comparison import RANDOM_CASES, log_uniform
from warpsmith.bench.measure import OptionalPeer, Result, compiled_by_nvcc, graph_microseconds, with_mean
from warpsmith.bench.shapes import public_shape
from warpsmith.isa.chips import Chip
from warpsmith.kernels.catalog.dry_run import DryRun
from warpsmith.kernels.gemm import enqueue_gemm
from warpsmith.rounding import ceil_div
from warpsmith.runtime import load, open_device
from warpsmith.runtime.arrays.dtypes import dtype_named
from warpsmith.workers import on_all_cores

_LAYERS = ((512, 1536), (512, 512), (512, 2816), (1408, 512), (512, 12288))
_GRAPH_OPERATIONS, _FEWEST_CALLS, _MOST_CALLS = 10**12, 3, 50
_JUDGED_ROWS = 64
_MANY_CASES = 210
_PEER_SIDE, _PEER_THREADS, _PEER_SHARED_BYTES = 128, 128, 96 * 1024
QUACK = OptionalPeer("QuACK", "quack-kernels")


class Gemm(NamedTuple):
    rows: int
    columns: int
    k_size: int
    layout: str = "NT"
    """T for each operand that is a transposed view, so NT is `x @ weight.T`."""
    dtype: str = "bfloat16"

    def __str__(self) -> str:
        return f"{self.dtype} {self.layout} {self.rows} x {self.columns} x {self.k_size}"

    def operands(self) -> list[Any]:
        import torch

        torch.manual_seed(0)
        dtype = getattr(torch, self.dtype)

        def make(shape: tuple[int, int]) -> Any:
            return torch.randn(shape, device="cuda", dtype=dtype if dtype.itemsize > 1 else torch.bfloat16).to(dtype)

        return self.operands_from(make)

    def operands_from(self, make: Callable[[tuple[int, int]], Any]) -> list[Any]:
        """`make` gives a contiguous array."""
        shapes = zip(((self.rows, self.k_size), (self.k_size, self.columns)), self.layout, strict=True)
        return [make(shape[::-1]).T if letter == "T" else make(shape) for shape, letter in shapes]


SQUARES = [Gemm(side, side, side) for side in (4096, 8192)]
LARGE = [Gemm(32768, 2816, 512), Gemm(8192, 8192, 8192), Gemm(8192, 16384, 2048)]
COPPELIUS = [
    gemm
    for tokens in (1024, 8192, 32768)
    for inputs, outputs in _LAYERS
    for gemm in (
        Gemm(tokens, outputs, inputs, "NT"),
        Gemm(tokens, inputs, outputs, "NN"),
        Gemm(outputs, inputs, tokens, "TN"),
    )
]
"""Each layer's forward GEMM, its input's gradient and its weight's."""


def random_gemms(count: int = RANDOM_CASES) -> list[Gemm]:
    """Sides from 64 to 8192 that keep rows aligned to 16 bytes, and the same on every run."""
    rng = random.Random(11)  # the tilings' cost model was fitted to other seeds
    return [
        Gemm(
            8 * log_uniform(rng, 8, 1024),
            8 * log_uniform(rng, 8, 1024),
            8 * log_uniform(rng, 8, 1024),
            rng.choice(["NN", "NT", "TN", "TT"]),
            rng.choice(["bfloat16", "float16"]),
        )
        for _ in range(count)
    ]


def model_gemms() -> list[Gemm]:
    """The forward GEMMs of a layer of each model that `fine-tuning` and `coppelius` train, at their tokens a step."""
    sides = [(8192, *each) for each in _LAYERS[:4]]
    for name, tokens in (("SmolLM2-135M", 16384), ("Qwen3-0.6B", 8192), ("Llama-3.2-1B", 8192)):
        shape = public_shape(name, 2048)
        queries, keys, width = shape.heads * shape.head_size, shape.key_heads * shape.head_size, shape.width
        layers = (width, queries + 2 * keys), (queries, width), (width, 2 * shape.hidden), (shape.hidden, width)
        sides += [(tokens, *each) for each in layers]
    return [Gemm(tokens, outputs, inputs, dtype="float8_e4m3fn") for tokens, inputs, outputs in sides]


def measure_matmul() -> Iterator[Result]:
    yield from (beside_cublas("matmul", each) for each in SQUARES)
    yield from _with_mean("matmul, Coppelius", COPPELIUS, beside_cublas)
    yield from _with_mean("matmul, random", random_gemms(), beside_cublas)


def measure_random() -> Iterator[Result]:
    """It ends with their mean, and then the least lead again."""
    gemms, results = random_gemms(_MANY_CASES), []
    list(on_all_cores(functools.partial(build_for, open_device("cuda").chip), gemms))
    for result in _with_mean("matmul-random", gemms, beside_cublas):
        results.append(result)
        yield result
    least = min(results[:-1], key=lambda each: each.lead or 0)
    yield dataclasses.replace(least, case=f"the least lead, {least.case}")


def build_for(chip: Chip, gemm: Gemm) -> None:
    """Puts its kernels in the cache. Building takes longer than timing."""
    run, dtype = DryRun(chip), dtype_named(gemm.dtype)
    enqueue_gemm(run, *gemm.operands_from(lambda shape: run.empty(shape, dtype)))
    for each in run.launches:
        each.kernel.program(chip)


def measure_large() -> Iterator[Result]:
    """QuACK runs its default config, since its tuner compiles every other one for each shape."""
    import torch

    peers = {"cuBLAS": torch.matmul}
    if QUACK.is_installed:
        from quack.gemm_interface import gemm

        peers[f"{QUACK.name}, untuned"] = functools.partial(gemm, tuned=False)
    yield from (_contest("matmul-large", each, ops.matmul, peers) for each in LARGE)


def measure_float8() -> Iterator[Result]:
    square = Gemm(8192, 8192, 8192, dtype="float8_e4m3fn")
    for is_fast in (False, True):
        name = f"matmul-float8, {'fast' if is_fast else 'promoted'} sums"
        yield beside_scaled_mm(name, square, is_fast=is_fast)
        yield beside_scaled_mm(f"{name}, scales by row and column", square, is_fast=is_fast, by_line=True)
        yield from _with_mean(name, model_gemms(), functools.partial(beside_scaled_mm, is_fast=is_fast))


def beside_scaled_mm(name: str, gemm: Gemm, *, is_fast: bool, by_line: bool = False) -> Result:
    """Both sides scale the product, by tensor or else by row and column, and round it to bfloat16."""
    import torch

    shapes = ((gemm.rows, 1), (1, gemm.columns)) if by_line else ((), ())
    of_a, of_b = (torch.rand(shape, device="cuda") + 0.5 for shape in shapes)

    def ours(a: Any, b: Any) -> Any:
        return ops.matmul(a, b, of_a, of_b, epilogue=_scaled, fast_accumulation=is_fast)

    def theirs(a: Any, b: Any) -> Any:
        return torch._scaled_mm(a, b, of_a, of_b, out_dtype=torch.bfloat16, use_fast_accum=is_fast)

    return _contest(name, gemm, ours, {"torch._scaled_mm": theirs}, of_a * of_b)


def _scaled(product: Any, of_a: Any, of_b: Any) -> Any:
    return product * (of_a * of_b)


def beside_cublas(name: str, gemm: Gemm) -> Result:
    import torch

    return _contest(name, gemm, ops.matmul, {"cuBLAS": torch.matmul})


def measure_portable() -> Iterator[Result]:
    peer = load(compiled_by_nvcc("portable_peer.cu", open_device("cuda").chip.name))["gemm"]

    def theirs(a: Any, b: Any) -> Any:
        (rows, k_size), columns = a.shape, b.shape[1]
        out, tiles = a.new_empty(rows, columns), ceil_div(rows, _PEER_SIDE) * ceil_div(columns, _PEER_SIDE)
        peer.launch(out, a, b.T, rows, columns, k_size, grid=tiles, block=_PEER_THREADS, shared=_PEER_SHARED_BYTES)
        return out

    for gemm in (*SQUARES, Gemm(8192, 1536, 512), Gemm(32768, 512, 1408), Gemm(3000, 5000, 1000)):
        yield _contest("matmul-portable", gemm, functools.partial(ops.matmul, portable=True), {"nvcc": theirs})


def _with_mean(name: str, gemms: Iterable[Gemm], measure: Callable[[str, Gemm], Result]) -> Iterator[Result]:
    return with_mean(measure(name, gemm) for gemm in gemms)


def _contest(
    name: str, gemm: Gemm, ours: Callable[..., Any], peers: dict[str, Callable[..., Any]], scale: Any = None
) -> Result:
    a, b = gemm.operands()
    fault = next(filter(None, (_fault(a, b, ours(a, b), theirs(a, b), scale) for theirs in peers.values())), None)
    operations = 2 * gemm.rows * gemm.columns * gemm.k_size
    calls = min(max(_GRAPH_OPERATIONS // operations, _FEWEST_CALLS), _MOST_CALLS)
    rivals = {rival: functools.partial(each, a, b) for rival, each in {"ours": ours, **peers}.items()}
    times = graph_microseconds(rivals, calls)
    time = times.pop("ours")
    return Result(name, f"{gemm}, {operations / time / 1e6:.0f} TFLOP/s", "us", time, times, fault=fault)


def _fault(a: Any, b: Any, ours: Any, theirs: Any, scale: Any) -> str | None:
    """All of ours must be near the peer's, and some of its rows as near float64's as the peer's are."""
    if not (apart := (ours - theirs).abs().max()) <= theirs.abs().max() / 64:
        return f"an element is {apart} from the peer's"
    rows = slice(None, None, ceil_div(len(a), _JUDGED_ROWS))
    exact = a[rows].double() @ b.double()
    if scale is not None:
        exact *= scale.expand(ours.shape)[rows]
    mine, peers = ((each[rows].double() - exact).norm() for each in (ours, theirs))
    return None if mine <= 1.02 * peers else f"our error is {mine / peers:.2f} times the peer's"
