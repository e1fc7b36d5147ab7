"""Gives an operation's inputs the types that `torch.autocast` gives those of PyTorch's own."""

from typing import Any, Literal

from warpsmith.runtime.libraries import imported_torch

Precision = Literal["lower", "float32"]
"""That of the autocast region, as for a matrix product, or float32, as for a loss."""


def autocast(precision: Precision, *args: Any) -> tuple[Any, ...]:
    """Only tensors of 16-bit and 32-bit floats change, and only inside a region for their kind of device."""
    torch = imported_torch()
    if torch is None or not torch._C._is_any_autocast_enabled():
        return args
    floats, cast = (torch.float32, torch.float16, torch.bfloat16), []
    for arg in args:
        if isinstance(arg, torch.Tensor) and arg.dtype in floats and arg.device.type in ("cuda", "cpu"):
            kind = arg.device.type
            if torch.is_autocast_enabled(kind):
                arg = arg.to(torch.get_autocast_dtype(kind) if precision == "lower" else torch.float32)
        cast.append(arg)
    return tuple(cast)
