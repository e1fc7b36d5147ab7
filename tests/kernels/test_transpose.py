import math
import random

import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from support.boundary import across_4_gib
from support.queues import queue_of
from warpsmith import ops
from warpsmith.bench.comparison import log_uniform
from warpsmith.isa.chips import MAX_GRID
from warpsmith.kernels.transpose import choice, dispatch, enqueue_transpose, walk
from warpsmith.kernels.transpose.dispatch import plan_transpose
from warpsmith.kernels.transpose.layout import TransposeLayout
from warpsmith.kernels.transpose.staging import RunForm, choose_staging
from warpsmith.runtime import CudaDevice
from warpsmith.runtime.arrays.view import dense_strides

WIDTHS = ["u1", "u2", "u4", "u8"]
VIEWS = {
    "padded rows": lambda x: x[..., 1:-2],
    "stepped columns": lambda x: x[..., ::2],
    "stepped batch": lambda x: x[::2, :, 3:],
    "transposed": lambda x: x.swapaxes(-1, -2),
    "transposed and padded": lambda x: x[..., :32].swapaxes(-1, -2),
    "permuted": lambda x: x.swapaxes(0, 3),
    "batch permuted": lambda x: x.swapaxes(0, 1),
    "one row": lambda x: x.reshape(1, -1)[:, 3:],
    "one element": lambda x: x[0, 0, 1:2, 2:3],
}
NUMPY_VIEWS = {
    "reversed rows": lambda x: x[..., ::-1, :],
    "all reversed": lambda x: x[::-1, ::-1, ::-1, ::-1],
    "broadcast rows": lambda x: np.broadcast_to(x[..., :1, :], x.shape),
    "broadcast columns": lambda x: np.broadcast_to(x[..., :1], x.shape),
    "seven axes": lambda x: x[..., :32, :32].reshape(3, 2, 4, 8, 2, 4, 4).transpose(5, 0, 3, 1, 6, 2, 4),
}


@pytest.fixture
def tuned(monkeypatch):
    """Changes a constant of the dispatch for one test."""
    plan_transpose.cache_clear()
    yield monkeypatch.setattr
    plan_transpose.cache_clear()


@pytest.fixture(params=["small", "as if large"])
def size(request, tuned):
    """Gives small arrays the kernels of large ones too, since the emulator is slow on the real thing."""
    if request.param == "as if large":
        as_if_large(tuned)


def as_if_large(tuned):
    tuned(choice, "_CACHED_ELEMENTS", 0)
    tuned(choice, "_CACHED_BYTES", 0)
    tuned(choice, "_MOSTLY_CACHED_BYTES", 0)


def noise(shape, dtype):
    dtype = np.dtype(dtype)
    data = np.random.default_rng(0).integers(256, size=math.prod(shape) * dtype.itemsize, dtype=np.uint8)
    return data.view(dtype).reshape(shape)


def assert_transposed(out, x):
    assert (out.shape, out.dtype) == (x.swapaxes(-1, -2).shape, x.dtype)
    assert out.tobytes() == x.swapaxes(-1, -2).tobytes()


def check(device, x):
    assert_transposed(ops.transpose(device.upload(x)).read(), x)


def kernel_for(shape, dtype):
    _, [step] = plan_transpose(shape, dense_strides(shape), np.dtype(dtype), 0)
    return step.kernel.name


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half_pattern_survives(device, size, dtype):
    check(device, np.arange(2**16, dtype=np.uint16).view(dtype).reshape(128, 512))


@pytest.mark.parametrize("dtype", [np.bool_, ml_dtypes.float8_e5m2, np.int16, np.float32, np.float64, np.complex64])
def test_any_type_keeps_its_bits(device, dtype):
    check(device, noise((2, 9, 13), dtype))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize("shape", [(1, 1), (5, 3), (700, 5, 7), (4, 5001), (2001, 11), (2, 131, 77), (3, 64, 128)])
def test_shapes(device, size, dtype, shape):
    check(device, noise(shape, dtype))


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize(
    ("shape", "form"), [((275, 501), RunForm.GENERAL), ((33, 1501), RunForm.WIDE), ((1501, 67), RunForm.TALL)]
)
def test_several_staged_tiles_with_ragged_edges(device, tuned, dtype, shape, form):
    as_if_large(tuned)
    item = np.dtype(dtype).itemsize
    assert choose_staging(TransposeLayout.of(shape, (shape[1], 1), item, 0), choice._RAGGED[item]).form is form
    assert kernel_for(shape, dtype) == "transpose_staged"
    check(device, noise(shape, dtype))


@pytest.mark.parametrize(("dtype", "shape"), [("u2", (4099, 5)), ("u4", (5501, 3)), ("u8", (2, 2100, 4))])
def test_narrow_squares(device, dtype, shape):
    assert kernel_for(shape, dtype) == "transpose_square"
    check(device, noise(shape, dtype))


@pytest.mark.parametrize(("dtype", "shape"), [("u1", (330, 40, 64)), ("u2", (160, 36, 48)), ("u4", (2, 36, 3648))])
def test_square_patches(device, dtype, shape):
    assert kernel_for(shape, dtype) == "transpose_direct"
    check(device, noise(shape, dtype))


@pytest.mark.parametrize(("dtype", "shape"), [("u1", (8, 130, 66)), ("u2", (41, 130, 66)), ("u4", (30, 34, 66))])
def test_even_sides_that_fill_a_tile_badly_go_in_pairs(device, dtype, shape):
    assert kernel_for(shape, dtype) == "transpose_direct"
    check(device, noise(shape, dtype))


def test_a_view_at_an_odd_address_does_not_go_in_pairs():
    x = noise((8, 130, 68), "u2")[..., 1:67]
    assert_transposed(ops.transpose(x), x)


@pytest.mark.parametrize("dtype", WIDTHS[:3])
@pytest.mark.parametrize("small_bytes", [0, 2**20])
@pytest.mark.parametrize("shape", [(240, 176), (2, 238, 122), (251, 119), (244, 119), (53, 1002), (1007, 32)])
def test_cached_tiles_of_every_alignment_overlap_at_the_edges(device, tuned, dtype, small_bytes, shape):
    tuned(choice, "_SMALL_BYTES", small_bytes)
    check(device, noise(shape, dtype))
    assert kernel_for(shape, dtype) == "transpose_cached"


@pytest.mark.parametrize("dtype", WIDTHS[1:])
def test_large_aligned_tiles_overlap_at_the_edges(device, tuned, dtype):
    as_if_large(tuned)
    assert kernel_for((2, 240, 248), dtype) == "transpose_cached"
    check(device, noise((2, 240, 248), dtype))


@pytest.mark.parametrize("dtype", WIDTHS[:3])
def test_cached_tiles_follow_the_strides_and_address_of_a_view(dtype):
    base = noise((2, 128, 160), dtype)
    for x in (
        base[::-1, ::-1],
        base[..., 1:129],
        base[..., 2:130],
        base[..., :127],
        np.broadcast_to(base[0], base.shape),
    ):
        launched = []
        enqueue_transpose(queue_of(np.empty, lambda kernel, *_, grid, to=launched: to.append(kernel.name)), x)
        assert launched == ["transpose_cached"]
        assert_transposed(ops.transpose(x), x)


@pytest.mark.parametrize("dtype", ["u1", "u4"])
@pytest.mark.parametrize("view", VIEWS)
def test_views(device, size, dtype, view):
    base = noise((3, 2, 70, 75), dtype)
    if isinstance(device, CudaDevice):
        out = ops.transpose(VIEWS[view](pytest.importorskip("torch").from_numpy(base).cuda())).cpu().numpy()
    else:
        out = ops.transpose(VIEWS[view](base))
    assert_transposed(out, VIEWS[view](base))


@pytest.mark.parametrize("view", NUMPY_VIEWS)
def test_negative_and_zero_strides(size, view):
    x = NUMPY_VIEWS[view](noise((3, 2, 70, 75), "u2"))
    assert_transposed(ops.transpose(x), x)


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 3, 4)])
def test_empty_arrays(device, shape):
    check(device, np.zeros(shape, np.float32))


@pytest.mark.parametrize("shape", [(9, 1001), (150, 141), (300, 3, 5)])
def test_a_4_gib_boundary(device, size, monkeypatch, shape):
    x = noise(shape, "u2")
    across = across_4_gib(device, x, monkeypatch)
    assert_transposed(ops.transpose(across).read(), x)
    out = enqueue_transpose(queue_of(lambda shape, _: across.reshape(shape)), device.upload(x))
    assert_transposed(out.read(), x)


@pytest.mark.parametrize("shape", [(301, 203), (3, 9001), (9001, 3), (1001, 5, 7), (1, 30001)])
def test_an_array_too_large_for_one_launch_goes_in_parts(device, size, tuned, shape):
    tuned(dispatch, "MOST_PER_LAUNCH", 20_000)
    assert len(plan_transpose(shape, dense_strides(shape), np.dtype("u2"), 0)[1]) > 1
    check(device, noise(shape, "u2"))


def test_a_tall_matrix_goes_in_bands(device, size, tuned):
    tuned(walk, "BAND_ROWS", 200)
    check(device, noise((2, 601, 141), "u4"))


@pytest.mark.parametrize("shape", [(3, 40), (130, 150)])
def test_offsets_beyond_32_bits(size, shape):
    stride = (2**32 + 2**20) // (shape[0] - 1) | 1
    untouched = np.zeros(stride * shape[0], np.uint8)  # the system gives it pages only where it is written
    x = untouched.reshape(shape[0], stride)[:, : shape[1]]
    x[...] = noise(shape, "u1")
    assert_transposed(ops.transpose(x), x)


@pytest.mark.parametrize("shape", [(65_539, 65_541), (3, 2**31 + 5), (2**27, 5, 7)])
def test_over_2_to_the_32_elements(gpu, shape):
    torch = pytest.importorskip("torch")
    if torch.cuda.mem_get_info()[0] < 24 * 2**30:
        pytest.skip("it needs 24 GiB on the GPU")
    x = torch.randint(256, shape, dtype=torch.uint8, device="cuda")
    same = torch.equal(ops.transpose(x), x.mT)
    del x
    torch.cuda.empty_cache()
    assert same


def random_cases(count, fewest, most):
    rng = random.Random(0)
    for _ in range(count):
        elements = log_uniform(rng, fewest, most)
        batch = rng.choice([1, log_uniform(rng, 1, elements)])
        rows, multiple = log_uniform(rng, 1, elements // batch), rng.choice([1, 1, 4, 64])
        sides = [side // multiple * multiple or side for side in (rows, elements // batch // rows)]
        yield (batch, *sides), np.dtype(rng.choice(WIDTHS))


def test_random_shapes_on_the_gpu(gpu):
    for shape, dtype in random_cases(60, 2**12, 2**25):
        check(gpu, noise(shape, dtype))


def test_every_size_has_launches_that_fit_a_grid():
    for shape, dtype in [*random_cases(300, 1, 2**35), *random_cases(100, 2**23, 2**25)]:
        _, steps = plan_transpose(shape, dense_strides(shape), dtype, 0)
        assert steps
        assert all(0 < count <= most for step in steps for count, most in zip(step.grid, MAX_GRID, strict=True))


def test_a_plan_records_it(device):
    x, plan = noise((40, 50), "u2"), ws.Plan(device)
    out = enqueue_transpose(
        queue_of(lambda shape, dtype: plan.buffer("out", shape, dtype), plan.launch), device.upload(x)
    )
    plan.replay()
    assert_transposed(out.read(), x)


def test_a_lazy_conjugate_is_never_taken_for_its_memory():
    torch = pytest.importorskip("torch")
    x = torch.tensor([[1 + 2j, 3 + 4j]], dtype=torch.complex64)
    with ws.emulate("sm_90"):
        assert torch.equal(ops.transpose(x), x.mT)
        for lazy in (x.conj(), x.conj().imag):
            with pytest.raises(ws.LaunchError, match="resolve"):
                enqueue_transpose(queue_of(), lazy)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros(5), "x must have at least two axes"),
        (np.zeros((2, 2), np.complex128), "x must have elements of 1, 2, 4 or 8 bytes"),
        (np.zeros(17, np.uint8)[1:].view(np.float32).reshape(2, 2), "x must be aligned to its 4-byte elements"),
        ([[1, 2]], "x must be a NumPy"),
    ],
)
def test_bad_input_is_refused_by_name(x, message):
    with pytest.raises(ws.LaunchError, match=message):
        ops.transpose(x)
