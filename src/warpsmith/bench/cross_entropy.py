"""Cross-entropy with its gradient, against PyTorch eager and torch.compile."""

from collections.abc import Iterator, Sequence
from typing import Any

from warpsmith import ops
from warpsmith.bench.measure import CEILING, Result, graph_microseconds

Case = tuple[str, int, int]
CASES: Sequence[Case] = (
    ("float32", 256, 256),
    ("bfloat16", 32768, 12288),
    ("bfloat16", 8192, 50257),
    ("bfloat16", 4096, 128256),
    ("bfloat16", 2048, 262144),
    ("float16", 16384, 32001),
    ("float16", 262144, 1000),
    ("float32", 32768, 4099),
    ("float32", 4096, 50257),
    ("float32", 1024, 262143),
)


def measure_all(cases: Sequence[Case] = CASES) -> Iterator[Result]:
    for dtype, rows, vocabulary in cases:
        times = _measure(dtype, rows, vocabulary)
        yield Result("cross-entropy", f"{dtype} {rows} x {vocabulary}", "us", times.pop("ours"), times)


def _measure(dtype: str, rows: int, vocabulary: int) -> dict[str, float]:
    import torch

    def mean_loss(logits: Any, targets: Any) -> Any:
        return torch.nn.functional.cross_entropy(logits.float(), targets)

    def with_gradient(loss_of: Any) -> Any:
        return torch.autograd.grad(loss_of(leaf, targets), leaf)[0]

    torch.manual_seed(0)
    torch.compiler.reset()
    logits = torch.randn(rows, vocabulary, device="cuda", dtype=getattr(torch, dtype))
    targets = torch.randint(vocabulary, (rows,), device="cuda")
    leaf, compiled = logits.detach().requires_grad_(), torch.compile(mean_loss, dynamic=False)
    limits = torch.finfo(logits.dtype)
    tolerance = {"rtol": 2 * limits.eps + 1e-5, "atol": limits.smallest_normal * limits.eps}
    torch.testing.assert_close(ops.cross_entropy(logits, targets)[1], with_gradient(mean_loss), **tolerance)
    rivals = {
        "ours": lambda: ops.cross_entropy(logits, targets),
        "torch.compile": lambda: with_gradient(compiled),
        "eager": lambda: with_gradient(mean_loss),
        CEILING: logits.clone,
    }
    return graph_microseconds(rivals, calls=100 if logits.numel() < 2**22 else 3)
