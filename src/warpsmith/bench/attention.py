"""Attention's forward and backward passes, beside cuDNN's or under a mask FlexAttention's, and FlashAttention-4's."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from warpsmith import ops
from warpsmith.bench.measure import OptionalPeer, Result, graph_microseconds
from warpsmith.kernels.attention import enqueue_attention, enqueue_attention_backward
from warpsmith.runtime import Eager

_GRAPH_WORK, _FEWEST_CALLS, _MOST_CALLS = 2**36, 2, 20
_SUSTAINED_WORK = 2**44  # for a turn of about a quarter of a second
_MOST_ERROR = 1.15
"""Over the peer's, as the root mean square of the differences from float64."""
FLASH_4 = OptionalPeer("FlashAttention-4", "flash-attn-4")

Attend = Callable[..., Any]


class Case(NamedTuple):
    batch: int
    heads: int
    length: int
    size: int
    causal: bool = True
    key_heads: int | None = None
    dtype: str = "bfloat16"
    window: int | None = None
    document_length: int | None = None
    """The mean of random lengths, or the row's own length for one document a row."""

    @property
    def work(self) -> int:
        """Multiplications in one GEMM, with no mask."""
        return self.batch * self.heads * self.length**2 * self.size

    @property
    def calls(self) -> int:
        """How many to time in one graph."""
        return min(max(_GRAPH_WORK // self.work, _FEWEST_CALLS), _MOST_CALLS)

    def __str__(self) -> str:
        notes = ["" if self.causal else "full", self.key_heads and f"{self.key_heads} key heads"]
        notes += [
            self.window and f"window {self.window}",
            self.document_length and f"documents of {self.document_length}",
        ]
        return ", ".join([f"{self.dtype} {' x '.join(map(str, self[:4]))}", *map(str, filter(None, notes))])


CASES = (
    *(Case(batch, 8, 1024, 64) for batch in (1, 8, 32)),
    Case(8, 8, 1000, 64, dtype="float16"),
    Case(4, 16, 4096, 64),
    Case(8, 8, 1024, 128),
    Case(4, 16, 4096, 128),
    Case(4, 16, 4001, 128),
    Case(2, 16, 4096, 128, causal=False),
    Case(4, 16, 2048, 96),
    Case(4, 8, 2048, 256),
    # SmolLM2-135M twice, Qwen3-0.6B, Llama-3.2-1B and Llama-3-8B
    Case(1, 9, 1024, 64, key_heads=3),
    Case(8, 9, 2048, 64, key_heads=3),
    Case(4, 16, 2048, 128, key_heads=8),
    Case(4, 32, 2048, 64, key_heads=8),
    Case(2, 32, 4096, 128, key_heads=8),
    Case(8, 9, 2048, 64, key_heads=3, document_length=2048),
    Case(8, 9, 2048, 64, key_heads=3, document_length=300),
    Case(2, 32, 4096, 128, key_heads=8, window=1024),
)
FIVE_GEMM_CASES = (
    Case(1, 16, 16384, 128),
    Case(4, 16, 4096, 128),
    Case(32, 8, 1024, 64),
    # SmolLM2-135M, Qwen3-0.6B and Llama-3.2-1B
    Case(8, 9, 2048, 64, key_heads=3),
    Case(4, 16, 2048, 128, key_heads=8),
    Case(4, 32, 2048, 64, key_heads=8),
    Case(8, 9, 2048, 64, key_heads=3, document_length=300),
    Case(4, 16, 2048, 128, key_heads=8, document_length=300),
)


def measure_attention() -> Iterator[Result]:
    for case in CASES:
        arrays, ids, mask = inputs_of(case)
        ours: dict[str, Attend] = {"attention": functools.partial(ops.attention, **mask)}
        yield from _contest(case, arrays, ids, ours, _peer(case, ids), calls=case.calls)


def measure_five_gemms() -> Iterator[Result]:
    """Both of Hopper's backward kernels, at the power limit. In short turns each inherits the last one's clock."""
    for case in FIVE_GEMM_CASES:
        arrays, ids, mask = inputs_of(case)
        ours = {
            f"attention in {count} GEMMs": _by_kernel(mask, five_gemms=count == "five") for count in ("five", "seven")
        }
        peers = _peer(case, ids) | (_flash_4(case, ids) if FLASH_4.is_installed else {})
        yield from _contest(case, arrays, ids, ours, peers, calls=_SUSTAINED_WORK // case.work, rounds=2)


def inputs_of(case: Case) -> tuple[list[Any], Any, dict[str, Any]]:
    """q, k, v and the output's gradient; the ids of documents; and our mask.

    All rivals prepare their mask beforehand, as a model does once for all its layers.
    """
    import torch

    torch.manual_seed(0)
    heads = [case.heads, *[case.key_heads or case.heads] * 2]
    like = {"device": "cuda", "dtype": getattr(torch, case.dtype)}
    qkv, upstream = (
        torch.randn(case.batch, case.length, n, case.size, **like).transpose(1, 2) for n in (sum(heads), case.heads)
    )
    ids = _document_ids(case)
    bounds = ops.document_bounds(ids) if case.document_length else None
    return [*qkv.split(heads, 1), upstream], ids, {"causal": case.causal, "window": case.window, "documents": bounds}


def _contest(
    case: Case, arrays: list[Any], ids: Any, ours: dict[str, Attend], peers: dict[str, Attend], **turns: int
) -> Iterator[Result]:
    """The backward pass is the time of both less that of the forward pass. The first peer's errors judge ours."""
    import torch

    rivals, tokens = ours | peers, torch.arange(case.length, device="cuda")
    errors = _errors(rivals, _is_seen(case, ids, -1, 0, tokens[:, None], tokens), *arrays)
    forward = graph_microseconds({name: functools.partial(each, *arrays[:3]) for name, each in rivals.items()}, **turns)
    both = graph_microseconds({name: functools.partial(_both, each, *arrays) for name, each in rivals.items()}, **turns)
    backward = {name: both[name] - forward[name] for name in rivals}
    for name in ours:
        fault = _fault(errors[name], errors[next(iter(peers))])
        for part, times in {"forward": forward, "backward": backward, "both": both}.items():
            theirs = {peer: times[peer] for peer in peers}
            yield Result(f"{name}, {part}", str(case), "us", times[name], theirs, fault=fault)


def _by_kernel(mask: dict[str, Any], five_gemms: bool) -> Attend:
    """`ops.attention` with a choice of backward kernel."""
    import torch

    class Attention(torch.autograd.Function):  # type: ignore[misc]
        @staticmethod
        def forward(context: Any, q: Any, k: Any, v: Any) -> Any:
            out, lse = enqueue_attention(Eager(q), q, k, v, **mask)
            context.save_for_backward(q, k, v, out, lse)
            return out

        @staticmethod
        def backward(context: Any, do: Any) -> Any:
            q, k, v, out, lse = context.saved_tensors
            return enqueue_attention_backward(Eager(do), q, k, v, out, lse, do, five_gemms=five_gemms, **mask)

    return cast(Attend, Attention.apply)


def _flash_4(case: Case, ids: Any) -> dict[str, Attend]:
    """It takes the sequence before the heads, and documents as sequences of their own."""
    import torch
    from flash_attn.cute import flash_attn_func, flash_attn_varlen_func

    window = (case.window - 1, 0) if case.window else (None, None)
    mask: dict[str, Any] = {"causal": case.causal, "window_size": window}
    if case.document_length:
        lengths = torch.cat([row.unique_consecutive(return_counts=True)[1] for row in ids])
        starts, longest = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int(), int(lengths.max())
        mask |= {"cu_seqlens_q": starts, "cu_seqlens_k": starts, "max_seqlen_q": longest, "max_seqlen_k": longest}

    def attend(*arrays: Any, deterministic: bool) -> Any:
        q, k, v = (each.transpose(1, 2) for each in arrays)
        if not case.document_length:
            return flash_attn_func(q, k, v, deterministic=deterministic, **mask)[0].transpose(1, 2)
        out = flash_attn_varlen_func(*[each.flatten(0, 1) for each in (q, k, v)], deterministic=deterministic, **mask)
        return out[0].view(q.shape).transpose(1, 2)

    return {
        FLASH_4.name: functools.partial(attend, deterministic=False),
        f"{FLASH_4.name}, deterministic": functools.partial(attend, deterministic=True),
    }


def _document_ids(case: Case) -> Any:
    import torch

    starts = torch.rand(case.batch, case.length, device="cuda") < 1 / (case.document_length or 1)
    return (starts & (case.document_length != case.length)).cumsum(1).int()


def _is_seen(case: Case, ids: Any, batch: Any, head: Any, query: Any, key: Any) -> Any:
    """The mask, as FlexAttention takes it."""
    seen = (key <= query) | (not case.causal)
    if case.window:
        seen = seen & (query - key < case.window)
    return seen & (ids[batch, query] == ids[batch, key]) if case.document_length else seen


def _peer(case: Case, ids: Any) -> dict[str, Attend]:
    """PyTorch gives cuDNN no window and no documents, except as a dense mask. FlexAttention skips hidden tiles."""
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    if not (case.window or case.document_length):
        return {"cuDNN": functools.partial(_by_pytorch, "CUDNN_ATTENTION", is_causal=case.causal)}
    mask = create_block_mask(
        lambda b, h, i, j: _is_seen(case, ids, b, h, i, j), case.batch, None, case.length, case.length
    )
    compiled = torch.compile(flex_attention, dynamic=False)
    return {"FlexAttention": functools.partial(compiled, block_mask=mask, enable_gqa=True)}


def _by_pytorch(backend: str, q: Any, k: Any, v: Any, **mask: Any) -> Any:
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.functional import scaled_dot_product_attention

    with sdpa_kernel(getattr(SDPBackend, backend)):
        return scaled_dot_product_attention(q, k, v, enable_gqa=k.shape[1] < q.shape[1], **mask)


def _both(attend: Attend, *arrays: Any) -> list[Any]:
    """The output and the three gradients, from q, k, v and the output's gradient."""
    import torch

    leaves = [each.detach().requires_grad_() for each in arrays[:3]]
    out = attend(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, arrays[3])]


def _errors(rivals: dict[str, Attend], seen: Any, *arrays: Any) -> dict[str, list[float]]:
    """Of each rival's output and gradients from float64, in the last heads that share keys."""
    group = arrays[0].shape[1] // arrays[1].shape[1]

    def last(four: Any, counts: tuple[int, ...]) -> list[Any]:
        return [each[-1:, -count:].double() for each, count in zip(four, counts, strict=True)]

    exact = _both(functools.partial(_by_pytorch, "MATH", attn_mask=seen), *last(arrays, (group, 1, 1, group)))
    found = {name: last(_both(attend, *arrays), (group, group, 1, 1)) for name, attend in rivals.items()}
    return {
        name: [float((a - b).square().mean().sqrt()) for a, b in zip(own, exact, strict=True)]
        for name, own in found.items()
    }


def _fault(errors: list[float], of_peer: list[float]) -> str | None:
    for name, ours, theirs in zip(("output", "dq", "dk", "dv"), errors, of_peer, strict=True):
        if not ours <= _MOST_ERROR * theirs:
            return f"{name} is {ours:.3g} from float64, where the peer's is {theirs:.3g}"
    return None
