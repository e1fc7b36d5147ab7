import ml_dtypes
import numpy as np
import pytest

from support.text_kernels import (
    U32,
    add,
    add_any_block,
    echo,
    gather,
    result,
    reverse_through_shared,
    shape_of_matrix,
    source,
)
from warpsmith.errors import KernelFault, LaunchError
from warpsmith.isa.chips import SM86, SM90
from warpsmith.runtime import Program, Scalar, emulate, launch


def counting(n=100):
    return np.arange(n, dtype=U32)


def read_only(array):
    array.flags.writeable = False
    return array


def test_runs_on_buffers(device):
    out, x = device.allocate(100, U32), device.upload(counting())
    launch(add, (out, x, x, 99), grid=4)
    assert out.read().tolist() == [*range(0, 198, 2), 0]


def test_an_output_may_be_an_input(device):
    x = device.upload(counting())
    launch(add_any_block, (x, x, x, 100), grid=(2, 1), block=[np.int64(64)])
    assert np.array_equal(x.read(), 2 * counting())


def test_an_empty_grid_does_nothing(device):
    x = device.upload(counting())
    launch(add, (x, x, x, 100), grid=(4, 0))
    assert np.array_equal(x.read(), counting())


def test_a_matrix_brings_its_shape(device):
    out = device.allocate(2, U32)
    launch(shape_of_matrix, (out, device.allocate((0, 7), U32)), grid=1)
    assert out.read().tolist() == [0, 7]


@pytest.mark.parametrize("static_share", [0, 0.25, 1])
def test_all_shared_memory_can_be_used(device, static_share):
    most = device.chip.max_shared_bytes
    static, out = int(most * static_share), device.allocate(32, U32)
    launch(reverse_through_shared(static), (out, most - 128), grid=1, shared=most - static)
    assert np.array_equal(out.read(), counting(32)[::-1])


def test_numpy_arrays_are_updated_in_place():
    out = np.zeros(100, U32)
    launch(add, (out, read_only(counting()), counting(), 100), grid=4)
    assert np.array_equal(out, 2 * counting())


def test_overlapping_views_share_memory():
    x = counting(64)
    launch(add, (x[32:], x[:40], x[:32], 32), grid=1)
    assert np.array_equal(x[32:], 2 * counting(32))


@pytest.mark.parametrize("stride", [3, -2])
def test_a_strided_pointer_takes_a_view(stride):
    view = counting()[::stride]
    out = np.zeros(len(view), U32)
    launch(gather, (out, view, stride, len(view)), grid=2)
    assert np.array_equal(out, view)


def test_the_emulator_keeps_alignment_and_stops_at_the_end_of_a_view():
    x, out = counting(), np.zeros(1, U32)
    launch(echo(source("x"), words=[0]), (out, x[3:]), grid=1)
    assert out[0] % 256 == x[3:].ctypes.data % 256
    with pytest.raises(KernelFault, match="add"):
        launch(add, (x[:10], x[10:], x[10:], 11), grid=1)


def test_the_emulator_holds_a_kernel_to_its_declared_writes():
    lying = Program(add.program(SM90).image, (source("out"), *add.params[1:]))
    out = counting()
    with pytest.raises(KernelFault, match="out"):
        launch(lying, (out, counting(), counting(), 100), grid=4)
    assert np.array_equal(out, counting())


@pytest.mark.parametrize(
    ("dtype", "value", "words"),
    [
        (np.int32, -(2**31), [0x80000000]),
        (np.uint32, np.int64(2**32 - 1), [0xFFFFFFFF]),
        (np.int64, -2, [0xFFFFFFFE, 0xFFFFFFFF]),
        (np.float32, 3, [0x40400000]),
        (np.float32, -np.inf, [0xFF800000]),
        (np.float32, np.uint32(0x7F800001).view(np.float32), [0x7F800001]),
        (np.float64, ml_dtypes.bfloat16(1.5), [0, 0x3FF80000]),
    ],
)
def test_scalars_arrive_as_their_type(device, dtype, value, words):
    out = device.allocate(len(words), U32)
    launch(echo(Scalar("s", np.dtype(dtype)), range(len(words))), (out, value), grid=1)
    assert out.read().tolist() == words


def test_narrow_scalars_are_encoded():
    assert Scalar("s", np.dtype(ml_dtypes.bfloat16)).encode(-1.5) == b"\xc0\xbf"
    assert Scalar("s", np.dtype(np.float16)).encode(np.nan) == b"\x00\x7e"
    assert Scalar("s", np.dtype(bool)).encode(True) == b"\x01"


@pytest.mark.parametrize(
    ("dtype", "value", "reason"),
    [
        (np.uint32, -1, "from 0 to 4294967295"),
        (np.uint32, 2**32, "from 0 to 4294967295"),
        (np.int32, np.uint32(2**31), "to 2147483647"),
        (np.uint32, 1.0, "an integer"),
        (np.float32, 1e39, "to fit float32"),
        (np.float64, 10**400, "to fit float64"),
        (ml_dtypes.bfloat16, -1e39, "to fit bfloat16"),
        (np.bool_, 2, "0 or 1"),
        (np.float32, "1", "a number"),
        (np.float32, np.ones(1, np.float32), "a number"),
    ],
)
def test_a_scalar_that_does_not_fit_is_refused(dtype, value, reason):
    with pytest.raises(LaunchError, match=f"echo: s must be .*{reason}"):
        launch(echo(Scalar("s", np.dtype(dtype)), [0]), (counting(), value), grid=1)


@pytest.mark.parametrize(
    ("param", "array", "reason"),
    [
        (source("p"), counting().astype(np.int32), "must hold uint32, got int32"),
        (source("p"), counting().astype(">u4"), "native"),
        (source("p"), counting()[::2], "contiguous"),
        (source("p"), counting().reshape(10, 10).T, "contiguous"),
        (source("p", align=16), counting()[1:], "aligned to 16"),
        (source("p", strided=True), np.zeros(4, "u4,u1")["f0"], "split its elements"),
        (result("p"), read_only(counting()), "read-only"),
        (source("p"), [1, 2], "array, got list"),
    ],
)
def test_an_array_outside_the_contract_is_refused(param, array, reason):
    with pytest.raises(LaunchError, match=f"echo: p .*{reason}"):
        launch(echo(param, [0]), (counting(), array), grid=1)


def test_a_matrix_needs_two_axes():
    with pytest.raises(LaunchError, match="m must have two axes"):
        launch(shape_of_matrix, (counting(), counting()), grid=1)


@pytest.mark.parametrize(
    ("kernel", "options", "reason"),
    [
        (add, {"grid": -1}, "grid must be from 0"),
        (add, {"grid": (1, 65536)}, "grid must be from 0"),
        (add, {"grid": 1.0}, "grid must be an integer"),
        (add, {"grid": (1, 1, 1, 1)}, "up to three"),
        (add, {"grid": 1, "block": 64}, r"block must be \(32, 1, 1\)"),
        (add, {"grid": 1, "shared": 1 << 20}, "shared must be 0 to"),
        (add_any_block, {"grid": 1}, "pass block="),
        (add_any_block, {"grid": 1, "block": (32, 33)}, "1 to 1024 threads"),
        (add_any_block, {"grid": 1, "block": 0}, "1 to 1024 threads"),
    ],
)
def test_a_bad_geometry_is_refused(kernel, options, reason):
    with pytest.raises(LaunchError, match=reason):
        launch(kernel, (counting(), counting(), counting(), 1), **options)


def test_the_argument_count_is_checked():
    with pytest.raises(LaunchError, match=r"add\(out, x, y, n\) takes 4 arguments, got 1"):
        launch(add, (counting(),), grid=1)


def test_arrays_on_two_devices_are_refused():
    with emulate("sm_86") as other:
        buffer = other.upload(counting())
    with pytest.raises(LaunchError, match=r"y is on emulator \(sm_86\)"):
        launch(add, (counting(), counting(), buffer, 1), grid=1)


def test_a_contract_must_match_its_image():
    with pytest.raises(LaunchError, match="contract"):
        Program(add.program(SM86).image, add.params[:3])
