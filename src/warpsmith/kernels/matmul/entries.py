"""A plain product as a library entry."""

import functools
from typing import Any

from warpsmith.build import BF16, F16, Kernel
from warpsmith.errors import InputError
from warpsmith.isa.chips import MAX_REGISTERS, Chip
from warpsmith.kernels.library import require_range
from warpsmith.kernels.matmul.dispatch import launch_matmul
from warpsmith.kernels.realization import Policy, Realization
from warpsmith.runtime import Plan, open_device

_ELEMENTS = {7: BF16, 10: F16}


def matmul(
    chip: Chip,
    *,
    rows: int,
    columns: int,
    depth: int = 4096,
    a_transposed: int = 0,
    b_transposed: int = 1,
    fraction_bits: int = 7,
    portable: int = 0,
) -> Realization:
    """The main kernel that `ws.ops.matmul` picks. Factors have 7 or 10 fraction bits: bfloat16, float16."""
    require_range(8, 2**24, rows=rows, columns=columns, depth=depth)
    require_range(0, 1, a_transposed=a_transposed, b_transposed=b_transposed, portable=portable)
    if rows % 8 or columns % 8 or depth % 8:
        raise InputError(f"rows, columns and depth must be multiples of 8, got {rows}, {columns} and {depth}")
    if fraction_bits not in _ELEMENTS:
        raise InputError(f"fraction_bits must be 7 (bfloat16) or 10 (float16), got {fraction_bits}")
    launches: list[tuple[Kernel, int]] = []

    def note(kernel: Kernel, /, *_: Any, grid: Any) -> None:
        launches.append((kernel, grid))

    empty = functools.partial(Plan(open_device("emulator", chip.name)).scratch, "matrix")  # which takes no memory
    dtype = _ELEMENTS[fraction_bits].dtype
    a = empty((depth, rows), dtype).T if a_transposed else empty((rows, depth), dtype)
    b = empty((columns, depth), dtype).T if b_transposed else empty((depth, columns), dtype)
    launch_matmul(note, empty, a, b, portable=bool(portable))
    (kernel, grid), *later = launches
    policy = Policy(registers=MAX_REGISTERS, shared_bytes=chip.max_shared_bytes)
    return Realization(kernel, (grid, 1, 1), policy, manifest={"followed_by": [each.name for each, _ in later]})
