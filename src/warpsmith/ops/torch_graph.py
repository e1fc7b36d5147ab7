"""The one function of ours that Dynamo puts in a graph. It is imported only while Dynamo traces."""

# mypy: allow-untyped-decorators
from typing import Any

import torch

from warpsmith.ops import torch_layer
from warpsmith.ops.operation import OPERATIONS


@torch.compiler.allow_in_graph
def call_by_key(key: str, *args: Any) -> Any:
    """AOT autograd traces through this to our operators. It caches no such graph, so an edited backward is seen."""
    return torch_layer.call(OPERATIONS[key], args)
