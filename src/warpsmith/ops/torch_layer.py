"""Operations under autograd, and as custom operators. It is imported only once a tensor calls for it."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from warpsmith.errors import LaunchError
from warpsmith.ops.operation import Operation
from warpsmith.runtime.arrays import dtype_of, has_memory, torch_dtype

_LIBRARY = torch.library.Library("warpsmith", "FRAGMENT")
_SCHEMA_TYPES = {
    torch.Tensor: "Tensor",
    bool | torch.SymBool: "bool",
    int | torch.SymInt: "SymInt",
    float | torch.SymFloat: "float",
    str: "str",
    type(None): "Tensor?",
}


def call(operation: Operation, args: Sequence[Any]) -> Any:
    if torch.is_grad_enabled() and any([isinstance(arg, torch.Tensor) and arg.requires_grad for arg in args]):
        if operation.updated:
            raise LaunchError(
                f"{operation.name} updates in place, which autograd cannot follow; call it under torch.no_grad()"
            )
        return _Warpsmith.apply(operation, *args)
    return _forward(operation, args)


class _Warpsmith(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, operation: Operation, *args: Any) -> Any:
        results = _forward(operation, args)
        each_result = _as_tuple(results)
        saved = operation.saved(results, *args) if operation.backward else ()
        context.save_for_backward(*[each if isinstance(each, torch.Tensor) else None for each in saved])
        context.numbers = [None if isinstance(each, torch.Tensor) else each for each in saved]
        context.operation, context.several = operation, isinstance(results, tuple)
        context.mark_non_differentiable(*[each_result[at] for at in operation.constant_results])
        context.set_materialize_grads(not operation.constant_results)  # zeros for a constant would be wasted
        return results

    @staticmethod
    def backward(context: Any, *upstream: Any) -> tuple[Any, ...]:
        operation, needed = context.operation, context.needs_input_grad[1:]
        if operation.backward is None:
            raise LaunchError(
                f"{operation.name} has no backward, so no gradient can pass through it; detach its inputs"
            )
        pairs = zip(context.saved_tensors, context.numbers, strict=True)
        saved = [number if tensor is None else tensor for tensor, number in pairs]
        gradients = _as_tuple(operation.backward(upstream if context.several else upstream[0], *saved))
        if any(needed[len(gradients) :]) or len(gradients) > len(needed):
            raise LaunchError(
                f"the backward of {operation.name} gave {len(gradients)} gradients for {len(needed)} arguments; "
                "give one for each, or None"
            )
        return None, *[each if wanted else None for each, wanted in itertools.zip_longest(gradients, needed)]


def _forward(operation: Operation, args: Sequence[Any]) -> Any:
    """Runs it directly, unless PyTorch is tracing and so must see it."""
    tensors = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if not tensors or (not torch._C._len_torch_dispatch_stack() and all(map(has_memory, tensors))):
        return _run(operation, args)
    args = [arg.item() if isinstance(arg, np.generic) else arg for arg in args]
    described = operation.outputs(*args)
    dtypes = [dtype_of(dtype).name for _, dtype in (described if isinstance(described, list) else [described])]
    operator = _operator(operation, tuple([_schema_type(operation, arg) for arg in args]), len(dtypes))
    # Inductor's cache knows an operator by its name and arguments, which must change if its results' types do.
    results = operator(*args, " ".join(dtypes))
    return (results,) if len(dtypes) == 1 and isinstance(described, list) else results


def _run(operation: Operation, args: Sequence[Any]) -> Any:
    results = operation.run(args)
    if operation.updated:
        torch.autograd.graph.increment_version([args[at] for at in operation.updated if torch.is_tensor(args[at])])
    return results


@functools.cache
def _operator(operation: Operation, types: tuple[str, ...], count: int) -> Any:
    """`torch.ops.warpsmith.<name>`, for arguments of these types and this many results."""
    names = itertools.chain([operation.name], (f"{operation.name}_{number}" for number in itertools.count(2)))
    name = next(each for each in names if not hasattr(torch.ops.warpsmith, each))
    params = [f"{each}{f'(a{at}!)' * (at in operation.updated)} arg{at}" for at, each in enumerate(types)]
    schema = f"{name}({', '.join(params)}, str dtypes) -> ({', '.join(['Tensor'] * count)})"

    def returned(results: Sequence[Any]) -> Any:
        return tuple(results) if count > 1 else results[0] if count else None

    def real(*args: Any) -> Any:
        return returned(_as_tuple(_run(operation, args[:-1])))

    def fake(*args: Any) -> Any:
        like, described = args[types.index("Tensor")], operation.outputs(*args[:-1])
        outputs = described if isinstance(described, list) else [described]
        return returned([like.new_empty(shape, dtype=torch_dtype(dtype_of(dtype))) for shape, dtype in outputs])

    _LIBRARY.define(schema, tags=[torch.Tag.needs_fixed_stride_order, torch.Tag.pt2_compliant_tag])
    _LIBRARY.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"warpsmith::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.warpsmith, name).default


def _schema_type(operation: Operation, arg: object) -> str:
    for kind, name in _SCHEMA_TYPES.items():
        if isinstance(arg, kind):
            return name
    raise LaunchError(f"under a tracer, {operation.name} takes tensors, numbers, strings and None; got {arg!r}")


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return tuple(results) if isinstance(results, tuple | list) else () if results is None else (results,)
