"""The common launch in a few microseconds: CUDA tensors and numbers that keep the contract.

It never reports a bad argument. It declines, and the general path says what is wrong.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

from warpsmith.errors import LaunchError
from warpsmith.runtime.arrays import torch_dtype, torch_stream_getter
from warpsmith.runtime.contract import MAX_MATRIX_SIDE, MatrixParam, Scalar
from warpsmith.runtime.cuda import gpu
from warpsmith.runtime.geometry import Dims, geometry_for
from warpsmith.runtime.program import Launchable, Program

_REMEMBERED_GEOMETRIES = 256


def launch_on_tensors(kernel: Launchable, args: Sequence[Any], grid: Dims, block: Dims | None, shared: int) -> bool:
    """Whether it launched the kernel."""
    tensor_type = getattr(sys.modules.get("torch"), "Tensor", ())
    for first in args:
        if isinstance(first, tensor_type) and first.is_cuda:
            break
    else:
        return False
    ordinal = first.get_device()
    program = kernel.program(gpu(ordinal).chip)
    if ordinal not in program.shortcuts:
        program.shortcuts[ordinal] = _shortcut(program, ordinal)
    return program.shortcuts[ordinal](args, grid, block, shared)


def _shortcut(program: Program, ordinal: int) -> Callable[..., bool]:
    """Works out all that every launch of this program on this GPU has in common."""
    device = gpu(ordinal)
    if not device.accepts(program.image.chip):
        return lambda *_: False
    function, pack, stream = (
        device.function(program),
        _compile_packer(program, ordinal),
        torch_stream_getter(),
    )
    remember = functools.lru_cache(_REMEMBERED_GEOMETRIES, typed=True)
    geometry_of = remember(functools.partial(geometry_for, program.image))

    def run(args: Sequence[object], grid: Any, block: Any, shared: int) -> bool:
        try:
            params, geometry = pack(*args), geometry_of(grid, block, shared)
        except (LaunchError, TypeError, RuntimeError):  # RuntimeError is torch's, for a sparse tensor
            return False
        if params is None:
            return False
        if 0 not in geometry.grid:
            device.start(function, geometry, params, stream(ordinal))
        return True

    return run


def _compile_packer(program: Program, ordinal: int) -> Callable[..., bytes | None]:
    """A function from arguments to the parameter block, or to `None` if a tensor breaks the contract.

    It is one expression with no loop, as a loop over the parameters takes several times as long.
    """
    scope: dict[str, Any] = {"Tensor": sys.modules["torch"].Tensor, "pack": program.packer.pack}
    names = [f"arg{at}" for at in range(len(program.params))]
    tests, values = [], []
    for arg, param in zip(names, program.params, strict=True):
        if isinstance(param, Scalar):
            scope[f"encode_{arg}"] = param.encode
            values.append(f"encode_{arg}({arg})")
            continue
        scope[f"dtype_{arg}"] = torch_dtype(param.dtype)
        tests += [
            f"isinstance({arg}, Tensor) and {arg}.dtype is dtype_{arg}",
            f"{arg}.get_device() == {ordinal}",  # -1 on the host
            f"not (address_{arg} := {arg}.data_ptr()) % {param.align:d}",
        ]
        values.append(f"address_{arg}")
        if isinstance(param, MatrixParam):
            tests.append(f"len(shape_{arg} := {arg}.shape) == 2 and max(shape_{arg}) <= {MAX_MATRIX_SIDE}")
            values.append(f"*shape_{arg}")
        if isinstance(param, MatrixParam) or not param.strided:
            tests.append(f"{arg}.is_contiguous()")
    condition = " and ".join(tests) or "True"
    source = f"lambda {', '.join(names)}: pack({', '.join(values)}) if {condition} else None"
    return cast(Callable[..., bytes | None], eval(source, scope))
