"""What a function of CUDA tensors allocated and launched, done again for others like them without running it.

Tensors are alike if they have the same shape, strides, dtype and device, and start at the same place in 256 bytes.
"""

import functools
import operator
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from warpsmith.runtime.arrays import base_of, empty_like, is_tensor, library_of, torch_stream_getter, view_of
from warpsmith.runtime.contract import ArrayParam
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.geometry import Dims, geometry_for
from warpsmith.runtime.launching import launch
from warpsmith.runtime.program import Launchable
from warpsmith.runtime.view import ALLOCATION_ALIGNMENT, overlap, within

_Replay: TypeAlias = Callable[[Sequence[Any], list[Any]], Any]
"""Takes the arguments, and the same with each tensor's address in its place. It may decline with `NotImplemented`."""

_MOST_RECORDINGS = 1024
_SETTINGS = (int, bool, str, type(None))


def nothing_updated(*_: object) -> Collection[int]:
    return ()


class Replayer:
    """Calls `function(launch, empty, *args)`, where `empty(shape, dtype)` makes an array like the first one given.

    The function may look at where an array's elements are, and at any argument but a float, which it must hand to a
    kernel as it is. `updated(*args)` numbers the arguments that it writes, and only their overlap may matter to it.
    """

    def __init__(self, function: Callable[..., Any], updated: Callable[..., Collection[int]] = nothing_updated) -> None:
        self._function, self._updated = function, updated
        self._replays: dict[tuple[Any, ...], _Replay | None] = {}

    def run(self, args: Sequence[Any]) -> Any:
        likeness, values = _likeness(args)
        replay = self._replays.get(likeness)
        if replay and (results := replay(args, values)) is not NotImplemented:
            return results
        like = next(filter(library_of, args), None)
        if likeness and (replay or likeness not in self._replays) and _on_current_gpu(args):
            recorder = _Recorder(args, like)
            results = self._function(recorder.launch, recorder.empty, *recorder.args)
            if len(self._replays) >= _MOST_RECORDINGS:
                self._replays.clear()
            self._replays[likeness] = recorder.replay(results, self._updated(*args))
        else:
            results = self._function(_launch, functools.partial(empty_like, like), *args)
        if any(map(is_tensor, args)) and (changed := [args[at] for at in self._updated(*args) if is_tensor(args[at])]):
            sys.modules["torch"].autograd.graph.increment_version(changed)  # autograd may have saved them
        return results


def _launch(kernel: Launchable, /, *args: Any, grid: Dims) -> None:
    launch(kernel, args, grid)


def _likeness(args: Sequence[Any]) -> tuple[tuple[Any, ...], list[Any]]:
    """What alike arguments have in common, or nothing if they cannot be replayed; and what a replay takes."""
    torch = sys.modules.get("torch")
    if torch is None:
        return (), []
    likeness: list[Any] = []
    values = []
    for arg in args:
        kind = type(arg)
        if kind is torch.Tensor or kind is torch.nn.Parameter:
            try:
                values.append(address := arg.data_ptr())
                likeness += arg.shape, arg.stride(), arg.dtype, arg.get_device(), address % ALLOCATION_ALIGNMENT
                likeness += arg.is_conj(), arg.is_neg()
            except RuntimeError:  # sparse or nested, as the function will say
                return (), []
        elif kind is float:
            likeness.append(kind)
            values.append(arg)
        elif kind in _SETTINGS:
            likeness += kind, arg
            values.append(arg)
        else:
            return (), []
    return tuple(likeness), values


def _on_current_gpu(args: Sequence[Any]) -> bool:
    torch = sys.modules["torch"]
    tensors = [*filter(is_tensor, args)]
    return bool(tensors) and all([each.is_cuda and each.get_device() == torch._C._cuda_getDevice() for each in tensors])


class _Launch(NamedTuple):
    kernel: Launchable
    args: Sequence[Any]
    grid: Dims


class _Recorder:
    """Its `launch` and `empty` do their work, and note it.

    A replay lists the arguments, then the new tensors, the stream and the constants. A place is an index in that list.
    A view is a constant too: its distance from the array that it is a view of, until a replay adds that one's address.
    """

    def __init__(self, args: Sequence[Any], like: Any) -> None:
        self._device, self._like = gpu(like.get_device()), like
        self.args: list[Any] = []
        """Each tensor and float is an object of its own, so that it can be known again in a launch."""
        for arg in args:
            repeated = library_of(arg) and any(arg is earlier for earlier in self.args)
            self.args.append(arg * 1.0 if type(arg) is float else arg.detach() if repeated else arg)
        self._made: list[Any] = []
        self._launches: list[_Launch] = []
        self._constants: list[Any] = []
        self._views: list[tuple[int, int]] = []

    def launch(self, kernel: Launchable, /, *args: Any, grid: Dims) -> None:
        launch(kernel, args, grid)
        self._launches.append(_Launch(kernel, args, grid))

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        self._made.append(empty_like(self._like, shape, dtype))
        return self._made[-1]

    def replay(self, results: Any, updated: Collection[int]) -> _Replay | None:
        """There is none if the function used arrays of its own, or kept a float from its kernels."""
        several = isinstance(results, tuple)
        returned = results if several else () if results is None else (results,)
        launched = [arg for each in self._launches for arg in each.args]
        places = self._places([*filter(library_of, launched)], returned)
        floats = {id(arg) for arg in self.args if type(arg) is float}
        if places is None or floats - set(map(id, launched)):
            return None
        steps = [step for each in self._launches if (step := self._step(each, places))]
        shown = dict(enumerate(self._made, len(self.args))) | {places[id(each)]: each for each in returned}
        layouts = [(tuple(each.shape), each.stride(), each.dtype) for at, each in shown.items() if at >= len(self.args)]
        chosen, overlaps = [places[id(each)] for each in returned], self._overlaps(updated)
        ordinal, constants, views, torch = self._device.ordinal, self._constants, self._views, sys.modules["torch"]
        # Inductor's own allocator for the current GPU, which skips the dispatcher.
        allocate, current_gpu = torch._C._dynamo.guards._empty_strided_cuda, torch._C._cuda_getDevice
        stream, mark_changed = torch_stream_getter(), torch.autograd.graph.increment_version

        def replay(args: Sequence[Any], values: list[Any]) -> Any:
            if current_gpu() != ordinal:
                return NotImplemented
            for a, b, low, high, recorded in overlaps:
                if (distance if low < (distance := values[b] - values[a]) < high else None) != recorded:
                    return NotImplemented
            arrays = [*args]
            for layout in layouts:
                arrays.append(tensor := allocate(*layout))
                values.append(tensor.data_ptr())
            values.append(stream(ordinal))
            values += constants
            for place, base in views:
                values[place] += values[base]
            try:
                for start, pick in steps:
                    start(*pick(values))
            except OverflowError:  # a float too large for its parameter, as the function will say
                return NotImplemented
            if updated:
                mark_changed([args[at] for at in updated])
            return tuple([arrays[at] for at in chosen]) if several else arrays[chosen[0]] if chosen else None

        return replay

    def _places(self, launched: Sequence[Any], returned: Sequence[Any]) -> dict[int, int] | None:
        """By identity. A result may be a view of all of a new tensor, and a launch may take any view."""
        known = [*self.args, *self._made]
        places = {id(each): at for at, each in enumerate(known) if type(each) is float or library_of(each)}
        extents = {at: view_of(each).extent for at, each in enumerate(known) if library_of(each)}
        made = {extent: at for at, extent in extents.items() if extent and at >= len(self.args)}
        for each in returned:
            if id(each) not in places:
                if not is_tensor(each) or view_of(each).extent not in made:
                    return None
                places[id(each)] = made[view_of(each).extent]
        for each in launched:
            if id(each) not in places:
                view = view_of(each)
                holders = [at for at, extent in extents.items() if view.size and within(view.extent, extent)]
                # Only a window says which of several arrays in the same memory it is a view of.
                base = places.get(id(base_of(each)), holders[0] if len(holders) == 1 else None)
                if base is None:
                    return None
                places[id(each)] = self._constant(view.address - view_of(known[base]).address)
                self._views.append((places[id(each)], base))
        return places

    def _constant(self, value: object) -> int:
        self._constants.append(value)
        return len(self.args) + len(self._made) + len(self._constants)

    def _overlaps(self, updated: Collection[int]) -> list[tuple[int, int, int, int, int | None]]:
        """Pairs of arguments, the distances between which they overlap, and their distance if they do now."""
        extents = {at: view_of(arg).extent for at, arg in enumerate(self.args) if updated and library_of(arg)}
        return [
            (a, b, -len(other), len(extents[a]), other.start - extents[a].start if overlap(extents[a], other) else None)
            for a in updated
            for b, other in extents.items()
            if b > a or b not in updated
        ]

    def _step(self, launched: _Launch, places: dict[int, int]) -> tuple[Callable[..., None], Callable[..., Any]] | None:
        """What starts the kernel, and what picks the values for that."""
        stream_place, constant = len(self.args) + len(self._made), self._constant
        program = launched.kernel.program(self._device.chip)
        geometry = geometry_for(program.image, launched.grid, None, 0)
        if geometry.empty:
            return None
        picks = []
        for param, arg in zip(program.params, launched.args, strict=True):
            if isinstance(param, ArrayParam):
                picks += [places[id(arg)], *map(constant, param.values(view_of(arg))[1:])]
            elif id(arg) in places:
                picks.append(places[id(arg)])
            else:
                picks.append(constant(arg if param.code else param.encode(arg)))
        picks += [constant(self._device.configure(program, geometry)), stream_place]
        return self._device.starter(program), operator.itemgetter(*picks)
