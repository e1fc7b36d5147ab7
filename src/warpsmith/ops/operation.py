"""Sends a call to its kernels: straight, through PyTorch, or into a plan. PyTorch is found, never imported."""

import functools
import importlib
from collections.abc import Callable, Collection, Sequence
from types import ModuleType
from typing import Any

from warpsmith.errors import LaunchError
from warpsmith.ops.definition import Definition, Output, as_tuple, listed
from warpsmith.pointwise.versions import Versions
from warpsmith.runtime import Eager, Queue
from warpsmith.runtime.libraries import imported_torch, is_tensor, library_of
from warpsmith.runtime.recording import Recordings, nothing_updated

_NOT_ARRAYS = frozenset([float, int, str, type(None)])  # quicker to ask than whether they are tensors


class Replayed(Recordings):
    """An operation's `run`: `enqueue(queue, *args)`, or for tensors like earlier ones only its launches.

    `prepared` may change the arguments first, and must leave those that it has changed as they are.
    """

    def __init__(
        self,
        enqueue: Callable[..., Any],
        updated: Callable[..., Collection[int]] = nothing_updated,
        prepared: Callable[[Sequence[Any]], Sequence[Any]] = tuple,
        takes_ints: bool = False,
    ) -> None:
        super().__init__(updated, takes_ints)
        self._enqueue, self._prepared = enqueue, prepared

    def __call__(self, args: Sequence[Any]) -> Any:
        args = self._prepared(args)
        if (results := self.replay(args)) is NotImplemented:
            queue, own = self.queue_for(args)
            results = self._enqueue(queue, *own)
            self.keep(queue, results)
        return results


class Operation(Definition):
    def call(self, *args: Any) -> Any:
        torch = imported_torch()
        if torch is None:
            return self.run(args)
        if torch.compiler.is_dynamo_compiling():
            # Dynamo performs this import as it traces, so nothing need be registered beforehand.
            from warpsmith.ops.torch_graph import call_by_key

            return call_by_key(self.key, *args)
        run = self.run
        if type(run) is Replayed and (results := run.again(args)) is not NotImplemented:
            return results
        if torch._C._is_tracing():
            raise LaunchError(f"torch.jit.trace would not record {self.name}; use torch.compile")
        involved = torch.autograd.forward_ad._current_level >= 0 or torch._C._len_torch_dispatch_stack()
        for arg in args:
            if type(arg) is torch.Tensor:
                involved = involved or arg.requires_grad
            elif type(arg) not in _NOT_ARRAYS and isinstance(arg, torch.Tensor):
                involved = True
        return _torch_layer().call(self, args) if involved else run(args)


def compiled_call(versions_of: Callable[[Any], Versions[Operation]], source: Any) -> Callable[..., Any]:
    """While Dynamo traces, what calls the operation that `versions_of(source)` now has."""
    from warpsmith.ops.torch_graph import call_by_key, guarded_key

    return functools.partial(call_by_key, guarded_key(versions_of, source))


def is_compiling() -> bool:
    torch = imported_torch()
    return torch is not None and torch.compiler.is_dynamo_compiling()


class Destinations:
    """Gives `out=` and `plan=` to an operation that runs `enqueue(queue, *args)` and has `count` results.

    `enqueue` must also take `out=`, with an array or `None` for each result.
    """

    def __init__(self, operation: Operation, enqueue: Callable[..., Any], count: int) -> None:
        self._operation, self._enqueue, self._count = operation, enqueue, count
        run = Replayed(self._fill, self._updated)
        self._with_out = Operation(operation.name, run, self._outputs, updated=self._updated)

    def call(self, args: Sequence[Any], out: Any, plan: Queue | None) -> Any:
        if out is None:
            return self._operation.call(*args) if plan is None else self._enqueue(checked(plan), *args)
        outs = as_tuple(out)
        if len(outs) != self._count:
            raise LaunchError(f"{self._operation.name} has {self._count} results, but out has {len(outs)} arrays")
        if plan is not None:
            return self._enqueue(checked(plan), *args, out=outs)
        results = filled(outs, self._with_out.call(*args, *outs))
        return results if self._count > 1 else results[0]

    def _fill(self, queue: Queue, *given: Any) -> Any:
        outs = given[-self._count :]
        return tuple(unfilled(outs, as_tuple(self._enqueue(queue, *given[: -self._count], out=outs)))) or None

    def _outputs(self, *given: Any) -> list[Output] | None:
        return unfilled(given[-self._count :], listed(self._operation.outputs(*given[: -self._count]))) or None

    def _updated(self, *given: Any) -> list[int]:
        return [at for at in range(len(given) - self._count, len(given)) if given[at] is not None]


def unfilled(outs: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """The results for which the caller gave no array. An operator may return only those."""
    return [result for result, each in zip(results, outs, strict=False) if each is None]


def filled(outs: Sequence[Any], made: Sequence[Any] | None) -> tuple[Any, ...]:
    """`outs`, with the new results in its gaps."""
    new = iter(made or ())
    return tuple([next(new) if each is None else each for each in outs])


def checked(plan: Any) -> Queue:
    if not (hasattr(plan, "launch") and hasattr(plan, "empty")):
        raise LaunchError(f"plan must be a ws.Plan, got {type(plan).__name__}")
    return plan  # type: ignore[no-any-return]


def queue_for(name: str, plan: Queue | None, given: Sequence[Any]) -> Queue:
    """Where a call that has no derivative sends its launches: to the plan, or else to run beside the first array."""
    if plan is not None:
        return checked(plan)
    if any([is_tensor(each) and each.requires_grad for each in given]) and imported_torch().is_grad_enabled():
        raise LaunchError(f"autograd cannot follow this call of {name}; use torch.no_grad(), or detach its inputs")
    for each in given:
        if library_of(each):
            return Eager(each)
    raise LaunchError(f"{name} needs an array among its arguments, to say where it runs")


@functools.cache
def _torch_layer() -> ModuleType:
    return importlib.import_module("warpsmith.ops.torch_layer")
