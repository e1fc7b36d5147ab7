"""What Dynamo calls in place of tracing our code. This is imported only while Dynamo traces."""

# mypy: allow-untyped-decorators
from collections.abc import Callable
from typing import Any

import torch

from warpsmith.kernels.pointwise import Function
from warpsmith.ops import matmul_operation, torch_layer
from warpsmith.ops.operation import OPERATIONS, Operation
from warpsmith.ops.pointwise_operation import operation_for

_made_while_tracing: list[Operation] = []
"""Nothing else holds these, as a graph has only their keys."""


@torch.compiler.allow_in_graph
def call_by_key(key: str, *args: Any) -> Any:
    """AOT autograd traces through this to our operators. It caches no such graph, so an edited backward is seen."""
    return torch_layer.call(OPERATIONS[key], args)


@torch.compiler.assume_constant_result
def pointwise_key(function: Callable[..., Any]) -> str:
    _made_while_tracing.append(operation_for(Function(function)))
    return _made_while_tracing[-1].key


@torch.compiler.assume_constant_result
def matmul_key(epilogue: Callable[..., Any]) -> str:
    _made_while_tracing.append(matmul_operation.operation_for(epilogue))
    return _made_while_tracing[-1].key
