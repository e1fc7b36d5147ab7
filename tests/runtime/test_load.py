import numpy as np
import pytest

from support.text_kernels import U32, add, echo, gather
from warpsmith.cubin import write_cubin
from warpsmith.errors import InputError, LaunchError
from warpsmith.isa.chips import SM86, SM90
from warpsmith.runtime import Scalar, emulate, load


def cubin_of(chip, *kernels):
    return write_cubin([kernel.program(chip).image for kernel in kernels])


def test_each_kernel_of_a_cubin_runs(device):
    kernels = load(cubin_of(device.chip, add, gather))
    x, out = device.upload(np.arange(8, dtype=U32)), device.allocate(4, U32)
    kernels["add"].launch(x, x, x, np.int32(8), grid=1, block=32)
    kernels["gather"].launch(out, x, 2, 4, grid=1)
    assert out.read().tolist() == [0, 4, 8, 12]
    assert kernels.get("sub") is None
    with pytest.raises(InputError, match="no kernel 'sub'; it has add, gather"):
        kernels["sub"]


@pytest.mark.parametrize(
    ("size", "value", "words"),
    [
        (4, -1, [0xFFFFFFFF]),
        (4, 2**32 - 1, [0xFFFFFFFF]),
        (8, 1 << 32, [0, 1]),
        (4, 1.0, [0x3F800000]),
        (8, 1.0, [0, 0x3FF00000]),
        (12, np.array((1, 2, 3), "u4,u4,u4")[()], [1, 2, 3]),
    ],
)
def test_a_number_takes_the_size_of_its_parameter(size, value, words):
    kernel = load(cubin_of(SM90, echo(Scalar("s", np.dtype(f"V{size}")), range(len(words)))))["echo"]
    out = np.zeros(len(words), U32)
    kernel.launch(out, value, grid=1)
    assert out.tolist() == words


@pytest.mark.parametrize(
    ("last", "reason"),
    [
        ([], "takes 4 arguments, got 3"),
        ([np.int64(1)], "argument 4 must be 4 bytes, but int64 is 8"),
        ([np.zeros(1, U32)], "argument 4 must be 4 bytes, but a pointer is 8"),
        ([2**32], "argument 4 must be an integer from 0 to"),
        (["1"], "argument 4.*got str"),
    ],
)
def test_a_wrong_count_or_size_is_refused(last, reason):
    x = np.zeros(1, U32)
    with pytest.raises(LaunchError, match=reason):
        load(cubin_of(SM90, add))["add"].launch(x, x, x, *last, grid=1)


def test_host_arrays_run_as_the_cubins_chip_unless_another_is_chosen():
    kernel, x = load(cubin_of(SM86, add))["add"], np.ones(1, U32)
    kernel.launch(x, x, x, 1, grid=1)
    assert x[0] == 2
    with emulate("sm_90"), pytest.raises(LaunchError, match="code for sm_86"):
        kernel.launch(x, x, x, 1, grid=1)
