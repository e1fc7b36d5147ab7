"""Attention's forward and backward passes, beside cuDNN's through PyTorch."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from warpsmith import ops
from warpsmith.bench.measure import Result, graph_microseconds

_GRAPH_WORK, _FEWEST_CALLS, _MOST_CALLS = 2**36, 2, 20
_MOST_ERROR = 1.15
"""Over cuDNN's, as the root mean square of the differences from float64."""


class Case(NamedTuple):
    batch: int
    heads: int
    length: int
    size: int
    causal: bool = True
    key_heads: int | None = None
    dtype: str = "bfloat16"

    def __str__(self) -> str:
        notes = ["" if self.causal else "full", self.key_heads and f"{self.key_heads} key heads"]
        return ", ".join([f"{self.dtype} {' x '.join(map(str, self[:4]))}", *map(str, filter(None, notes))])


CASES = (
    *(Case(batch, 8, 1024, 64) for batch in (1, 8, 32)),
    Case(8, 8, 1000, 64, dtype="float16"),
    Case(4, 16, 4096, 64),
    Case(8, 8, 1024, 128),
    Case(4, 16, 4096, 128),
    Case(4, 16, 4001, 128),
    Case(2, 32, 4096, 128, key_heads=8),
    Case(2, 16, 4096, 128, causal=False),
)


def measure_attention() -> Iterator[Result]:
    for case in CASES:
        yield from measure_case(case)


def measure_case(case: Case) -> Iterator[Result]:
    """The backward pass is the time of both less that of the forward pass."""
    import torch

    torch.manual_seed(0)
    heads = [case.heads, *[case.key_heads or case.heads] * 2, case.heads]
    like = {"device": "cuda", "dtype": getattr(torch, case.dtype)}
    q, k, v, upstream = (torch.randn(case.batch, case.length, n, case.size, **like).transpose(1, 2) for n in heads)
    rivals: dict[str, Callable[..., Any]] = {
        "ours": functools.partial(ops.attention, causal=case.causal),
        "cuDNN": functools.partial(_by_pytorch, "CUDNN_ATTENTION", case.causal),
    }
    fault = _fault(rivals, case.causal, q, k, v, upstream)
    calls = min(max(_GRAPH_WORK // (q.numel() * case.length), _FEWEST_CALLS), _MOST_CALLS)
    forward = graph_microseconds({name: functools.partial(each, q, k, v) for name, each in rivals.items()}, calls)
    both = graph_microseconds(
        {name: functools.partial(_both, each, q, k, v, upstream) for name, each in rivals.items()}, calls
    )
    backward = {name: both[name] - forward[name] for name in rivals}
    for part, times in {"forward": forward, "backward": backward, "both": both}.items():
        yield Result(f"attention, {part}", str(case), "us", times.pop("ours"), times, fault=fault)


def _by_pytorch(backend: str, causal: bool, q: Any, k: Any, v: Any) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    with sdpa_kernel(getattr(SDPBackend, backend)):
        return scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=k.shape[1] < q.shape[1])


def _both(attend: Callable[..., Any], *arrays: Any) -> list[Any]:
    """The output and the three gradients, from q, k, v and the output's gradient."""
    import torch

    leaves = [each.detach().requires_grad_() for each in arrays[:3]]
    out = attend(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, arrays[3])]


def _errors(rivals: dict[str, Callable[..., Any]], causal: bool, *arrays: Any) -> dict[str, list[float]]:
    """Of each rival's output and gradients from float64, in the last heads that share keys."""
    group = arrays[0].shape[1] // arrays[1].shape[1]

    def last(four: Any, counts: tuple[int, ...]) -> list[Any]:
        return [each[-1:, -count:].double() for each, count in zip(four, counts, strict=True)]

    exact = _both(functools.partial(_by_pytorch, "MATH", causal), *last(arrays, (group, 1, 1, group)))
    found = {name: last(_both(attend, *arrays), (group, group, 1, 1)) for name, attend in rivals.items()}
    return {
        name: [float((a - b).square().mean().sqrt()) for a, b in zip(own, exact, strict=True)]
        for name, own in found.items()
    }


def _fault(rivals: dict[str, Callable[..., Any]], causal: bool, *arrays: Any) -> str | None:
    found = _errors(rivals, causal, *arrays)
    for name, ours, theirs in zip(("output", "dq", "dk", "dv"), found["ours"], found["cuDNN"], strict=True):
        if not ours <= _MOST_ERROR * theirs:
            return f"{name} is {ours:.3g} from float64, where cuDNN's is {theirs:.3g}"
    return None
