"""`ws.ops.matmul`."""

import sys
from collections.abc import Callable, Hashable
from typing import Any

from warpsmith.errors import LaunchError
from warpsmith.ops.matmul_operation import PLAIN, operation_for


def matmul(
    a: Any,
    b: Any,
    *operands: Any,
    epilogue: Callable[..., Any] | None = None,
    out: Any = None,
    dtype: Any = None,
    portable: bool = False,
) -> Any:
    """`a @ b`, summed in float32, or what `epilogue(a @ b, *operands)` returns.

    a, b: bfloat16 or float16, (..., M, K) and (..., K, N), with any strides. The batches broadcast.
    epilogue: a pointwise function, which may also use `ws.epilogue`. It runs in the product's kernel.
    operands: numbers, and arrays that broadcast to the product's shape.
    out: an array to take the result, or a tuple with an array or `None` for each result.
    dtype: that of new results with an element for each of the product's. By default, that of `a`.
    portable: whether to use the loop for every chip even on one that has a faster.
    """
    outs = () if out is None else tuple(out) if isinstance(out, tuple | list) else (out,)
    name = None if dtype is None else dtype.__name__ if isinstance(dtype, type) else str(dtype)
    args = (len(outs), name, portable, a, b, *operands, *outs)
    torch = sys.modules.get("torch")
    if epilogue is None:
        made = PLAIN.call(*args)
    elif torch is None or not torch.compiler.is_dynamo_compiling():
        if not isinstance(epilogue, Hashable):
            raise LaunchError(f"matmul: epilogue must be a function, or a hashable callable; got {epilogue!r}")
        made = operation_for(epilogue).call(*args)
    else:
        from warpsmith.ops.torch_graph import call_by_key, matmul_key

        made = call_by_key(matmul_key(epilogue), *args)
    if not outs:
        return made
    new = iter(made or ())
    results = tuple([next(new) if each is None else each for each in outs])
    return results if isinstance(out, tuple | list) else results[0]
