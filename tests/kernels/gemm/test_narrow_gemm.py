"""Operands and results of 8 bits, and operands of TF32."""

import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from support.products import BFLOAT16, normal, single
from warpsmith import epilogue as ep
from warpsmith.kernels.gemm import hopper, portable
from warpsmith.kernels.gemm.hopper import kernel
from warpsmith.kernels.gemm.hopper.choice import Config
from warpsmith.kernels.gemm.hopper.tiling import HopperTiling, possible, staged

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
ON_GPU = ["cuda"] * ws.gpu_present()
ONE = np.ones((1, 1), np.float32)
EVERY_LOOP = ["sm_80", "sm_90", *ON_GPU, *["cuda-portable"] * ws.gpu_present()]


def device_named(name):
    return ws.open_device("cuda") if name.startswith("cuda") else ws.open_device("emulator", name)


@pytest.fixture(params=["sm_89", "sm_90", *ON_GPU])
def device(request):
    return device_named(request.param)


def integers(*shape):
    return np.random.default_rng(shape).integers(-128, 128, shape, np.int8)


def matmul(device, a, b, *operands, **options):
    """Both K-major."""
    results = ws.ops.matmul(device.upload(a), device.upload(b).T, *map(device.upload, operands), **options)
    return [each.read() for each in results] if isinstance(results, tuple) else results.read()


def exact(a, b):
    return a.astype(np.float64) @ b.astype(np.float64).mT


@pytest.mark.parametrize(("first", "second"), [(E4M3, E4M3), (E5M2, E4M3)])
def test_floats_of_either_type_are_multiplied_and_scaled(device, first, second):
    a, b, by_row, by_column = normal(70, 304, dtype=first), normal(72, 304, dtype=second), single(70, 1), single(72)
    result = matmul(device, a, b, by_row, by_column, epilogue=lambda z, row, column: z * row * column)
    assert result.dtype == BFLOAT16
    np.testing.assert_allclose(result.astype(float) / by_row / by_column, exact(a, b), rtol=2**-8, atol=0.03)


def test_a_long_sum_of_floats_keeps_its_small_terms(device, monkeypatch):
    """The tensor cores' own sum would drop all that follows the first term."""
    for loop in (hopper, portable):
        monkeypatch.setattr(loop, "splits", lambda work: 1)
    a = np.full((8, 1024), 0.25, E4M3)
    a[:, :128], a[:, 0] = 0, 256
    assert (matmul(device, a, a, dtype=np.float32) == 256**2 + 896 / 16).all()
    assert (matmul(device, a, a, dtype=np.float32, fast_accumulation=True) == 256**2).all()


@pytest.mark.parametrize("kind", ["emulator", *ON_GPU])
@pytest.mark.parametrize("columns", [128, 256])
def test_consumers_that_promote_by_turns_give_the_bits_of_one_alone(monkeypatch, kind, columns):
    """The widest tile leaves its epilogue no registers until the main loop has ended."""
    device = ws.open_device(kind, "sm_90")
    monkeypatch.setattr(device, "sm_count", 2)
    arrays = normal(136, 384, dtype=E4M3), normal(272, 384, dtype=E4M3), single(136, 48), normal(136, 272)

    def product(tiling):
        def chosen(work, splits=None):
            assert tiling.defers_epilogue(work.spec) == (tiling.columns == 256)
            return Config(staged(tiling, work.spec)[0], 1)

        monkeypatch.setattr(kernel, "config_for", chosen)
        return matmul(device, *arrays, epilogue=lambda z, partials, x: z * ep.total(partials) + x, dtype=np.float32)

    alone = product(HopperTiling(64, 64, 1, 1, (1, 1), False))
    np.testing.assert_array_equal(product(HopperTiling(64, columns, 2, 2, (2, 1), True)), alone)
    a, b, partials, x = arrays
    np.testing.assert_allclose(alone, exact(a, b) * partials.sum(1, keepdims=True) + x, rtol=0.01, atol=0.5)


@pytest.mark.parametrize("name", EVERY_LOOP)
@pytest.mark.parametrize("k_size", [208, 4224], ids=["whole", "split-K"])
def test_integers_are_exact(name, k_size):
    a, b = integers(19, k_size), integers(24, k_size)
    a[0], b[0], b[0, 0] = 127, 127, 126  # with split-K, an odd sum beyond float32's integers
    result = matmul(device_named(name), a, b, portable=name.endswith("portable"))
    np.testing.assert_array_equal(result, exact(a, b).astype(np.int32), strict=True)


def test_an_epilogue_gets_a_product_of_integers_as_floats(device):
    def gated(z, scale):
        gate, up = ep.split(z)
        return gate * scale + up

    a, b, scale = integers(8, 2048), integers(32, 2048), single(16)
    gate, up = np.split(exact(a, b), 2, 1)
    result = matmul(device, a, b, scale, epilogue=gated)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, gate * scale + up, atol=0.25)


@pytest.mark.parametrize(("dtype", "k_size"), [(np.int8, 21), (E5M2, 32)])
def test_any_layout_is_copied_to_be_k_major(device, dtype, k_size):
    a, b = (integers(2, 1, k_size, 5) // 32).astype(dtype), (integers(3, k_size, 7) // 32).astype(dtype)
    result = ws.ops.matmul(device.upload(a).T, device.upload(b)[:, ::-1]).read()
    np.testing.assert_array_equal(result.astype(float), exact(a.mT, b[:, ::-1].mT))


def small(dtype, *shape):
    """Their sums are exact in any order."""
    return (integers(*shape) // 32).astype(dtype)


def powers(*shape):
    return (2.0 ** np.random.default_rng(shape).integers(-3, 3, shape)).astype(np.float32)


def scaled(operand, scales):
    """Both have K last."""
    for axis in (-2, -1):
        if scales.shape[axis] not in (1, operand.shape[axis]):
            scales = scales.repeat(128, axis).take(range(operand.shape[axis]), axis)
    return operand.astype(np.float64) * scales


def with_scales(device, a, b, of_a, of_b, **options):
    return matmul(device, a, b, block_scales=(device.upload(of_a), device.upload(of_b).T), **options)


@pytest.mark.parametrize(
    ("dtype", "k_size", "of_a", "of_b"),
    [
        (E4M3, 304, (2, 136, 3), (2, 3)),
        (E4M3, 304, (2, 3), (2, 200, 3)),
        (E4M3, 304, (1, 1), (1, 3)),
        (np.int8, 2320, (136, 19), (2, 19)),
    ],
    ids=["rows by blocks", "blocks by columns", "broadcast", "int8 with split-K"],
)
def test_blocks_of_k_have_their_own_scales(device, dtype, k_size, of_a, of_b):
    a, b = small(dtype, *[2] * (k_size < 1000), 136, k_size), small(dtype, 200, k_size)
    of_a, of_b = powers(*of_a), powers(*of_b)
    result = with_scales(device, a, b, of_a, of_b, dtype=np.float32)
    np.testing.assert_array_equal(result, exact(scaled(a, of_a), scaled(b, of_b)))


@pytest.mark.parametrize("kind", ["emulator", *ON_GPU])
def test_halves_that_share_their_registers_take_scales_by_row(monkeypatch, kind):
    """A block has two tiles, so the second must not start with the last scales of the first."""
    device, widest = ws.open_device(kind, "sm_90"), HopperTiling(64, 256, 2, 2, (2, 1), True)
    monkeypatch.setattr(device, "sm_count", 2)
    monkeypatch.setattr(kernel, "config_for", lambda work, splits=None: Config(staged(widest, work.spec)[0], 1))
    a, b, of_a, of_b = small(E4M3, 136, 432), small(E4M3, 272, 432), powers(136, 4), powers(1, 4)
    result = with_scales(device, a, b, of_a, of_b, dtype=np.float32)
    np.testing.assert_array_equal(result, exact(scaled(a, of_a), scaled(b, of_b)))


@pytest.mark.parametrize("columns", [208, 256])
def test_each_half_of_a_split_row_has_its_own_scales(device, columns):
    a, b, of_a, of_b = small(E4M3, 24, 256), small(E4M3, columns, 256), powers(24, 2), powers(2, 2)
    halves = with_scales(device, a, b, of_a, of_b, epilogue=lambda z: ep.split(z), dtype=np.float32)
    np.testing.assert_array_equal(np.hstack(halves), exact(scaled(a, of_a), scaled(b, of_b)))


def quantized(z, before, scale):
    y = z + before
    narrow = (y * scale).to(ws.E4M3)
    return narrow, ep.transposed(narrow), ep.amax(y)


def check_quantized(results, y, scale):
    narrow, transposed, amax = results
    assert narrow.tobytes() == (y * scale).clip(-448, 448).astype(E4M3).tobytes()
    assert transposed.tobytes() == narrow.mT.tobytes()
    np.testing.assert_array_equal(amax, abs(y).max((-2, -1), keepdims=True).astype(np.float32), strict=True)


@pytest.mark.parametrize("shape", [(2, 37, 75, 48), (1, 32, 80, 2304)], ids=["ragged", "split-K"])
def test_an_epilogue_writes_a_scaled_result_its_transpose_and_its_largest_magnitude(device, shape):
    batch, m, n, k = shape
    a, b, before = small(E4M3, batch, m, k), small(E4M3, n, k), small(E5M2, batch, m, n)
    a[..., 0], b[:, 0] = -16, 16  # the largest magnitude is of a negative number
    y, scale = exact(a, b) + before.astype(float), np.full(1, 1.75, np.float32)
    assert abs(y).min() * scale < 448 or k > 1000
    assert abs(y).max() * scale > 448
    check_quantized(matmul(device, a, b, before, scale, epilogue=quantized), y, scale)


@pytest.mark.parametrize("kind", ["emulator", *ON_GPU])
@pytest.mark.parametrize("mode", ["promoted", "scaled", "fast"])
def test_wide_tiles_that_are_shifted_back_and_outnumber_the_blocks(monkeypatch, kind, mode):
    """Such a tile is promoted in halves."""
    device, wanted = ws.open_device(kind, "sm_90"), HopperTiling(64, 192, 2, 2, (2, 1), True)
    monkeypatch.setattr(device, "sm_count", 2)
    monkeypatch.setattr(
        kernel, "config_for", lambda work, _=1: Config(next(t for t in possible(work.spec) if t[:-1] == wanted[:-1]), 1)
    )
    a, b, of_a, of_b = small(E4M3, 144, 1168), small(E4M3, 272, 1168), powers(144, 10), powers(3, 10)
    if mode == "scaled":
        result = with_scales(device, a, b, of_a, of_b, dtype=np.float32)
        np.testing.assert_array_equal(result, exact(scaled(a, of_a), scaled(b, of_b)))
    else:
        before, scale = small(E5M2, 144, 272), np.full(1, 0.75, np.float32)
        results = matmul(device, a, b, before, scale, epilogue=quantized, fast_accumulation=mode == "fast")
        check_quantized(results, exact(a, b) + before.astype(float), scale)


def both_layouts(z, before):
    narrow = (z + before).to(ws.E5M2)
    return narrow, ep.transposed(narrow), z.to(ws.BF16), ep.block_maxima(-abs(z))


@pytest.mark.parametrize("kind", ["emulator", *ON_GPU])
@pytest.mark.parametrize(("stages", "width", "slots"), [(6, 144, 1), (5, 144, 2), (4, 144, 3), (6, 1, 1), (5, 1, 2)])
def test_a_warpgroup_transposes_bytes_from_slots_that_are_used_again(monkeypatch, kind, stages, width, slots):
    """The emulator reports a warp that refills its slot while another still reads it."""
    device, tiling = ws.open_device(kind, "sm_90"), HopperTiling(128, 128, 2, 1, (1, 1), True, stages=stages)

    def config_for(work, _=1):
        assert tiling.slots(work.spec) == slots
        return Config(tiling, 1)

    monkeypatch.setattr(device, "sm_count", 1)
    monkeypatch.setattr(kernel, "config_for", config_for)
    a, b, before = small(E4M3, 165, 32), small(E4M3, 144, 32), small(np.float32, 165, width)
    narrow, transposed, _, maxima = matmul(device, a, b, before, epilogue=both_layouts, fast_accumulation=True)
    assert narrow.tobytes() == (exact(a, b) + before).astype(E5M2).tobytes()
    assert transposed.tobytes() == narrow.T.tobytes()
    padded = np.pad(-abs(exact(a, b)), [(0, 11), (0, 48)], constant_values=-np.inf)
    np.testing.assert_array_equal(maxima, padded.reshape(11, 16, 3, 64).max((1, 3)))


def test_both_halves_of_a_split_row_are_transposed(device):
    def swapped(z):
        narrow = ep.join(*ep.split(z)[::-1]).to(ws.E5M2)
        return narrow, ep.transposed(narrow)

    a, b = small(E4M3, 72, 32), small(E4M3, 160, 32)
    narrow, transposed = matmul(device, a, b, epilogue=swapped)
    assert narrow.tobytes() == np.roll(exact(a, b), 80, axis=1).astype(E5M2).tobytes() == transposed.T.tobytes()


@pytest.mark.parametrize("name", EVERY_LOOP)
def test_results_of_every_width_are_transposed_and_maxima_are_finished(name):
    def outputs(z):
        low, _ = ep.split(z)
        maxima = ep.greatest(ep.row_maxima(z)), ep.greatest(ep.column_maxima(low))
        return ep.transposed(z), ep.transposed(low.to(ws.F32)), ep.transposed((z * 9).to(ws.I8)), *maxima

    a, b = small(np.float16, 21, 16) + 4, small(np.float16, 144, 16) - 4
    z = exact(a, b) / 16
    results = matmul(device_named(name), a / 16, b, epilogue=outputs, portable=name.endswith("portable"))
    expected = z.T, z.T[:72], np.trunc(9 * z.T).clip(-128), z.max(1, keepdims=True), z[:, :72].max(0, keepdims=True)
    assert [each.dtype.name for each in results] == ["float16", "float32", "int8", "float32", "float32"]
    for result, each in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result, each)


def test_a_result_with_scales_for_blocks_is_the_next_operand(device):
    def by_blocks(z):
        scale = ep.row_maxima(abs(z), 128) * (1 / 448)
        return (z / scale).to(ws.E4M3), scale

    a, b, c = normal(16, 32), normal(256, 32), small(E4M3, 8, 256)
    narrow, scales = matmul(device, a, b, epilogue=by_blocks)
    result = with_scales(device, narrow, c, scales, np.ones((1, 1), np.float32), dtype=np.float32)
    expected = exact(exact(a, b), c)
    assert np.linalg.norm(result - expected) < np.linalg.norm(expected) / 20


@pytest.mark.parametrize("name", EVERY_LOOP)
def test_tf32_ignores_the_last_13_bits(name):
    device, a, b = device_named(name), single(70, 101), single(101, 72)
    result = ws.ops.matmul(device.upload(a), device.upload(b), tf32=True, portable=name.endswith("portable")).read()
    a, b = ((each.view(np.uint32) & 0xFFFFE000).view(np.float32) for each in (a, b))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, exact(a, b.T), rtol=1e-5, atol=2e-5)


def test_no_k_gives_zeros():
    assert ws.ops.matmul(integers(3, 0), integers(0, 4)).tolist() == [[0] * 4] * 3


@pytest.mark.parametrize(
    ("arch", "types", "options", "message"),
    [
        ("sm_86", (E4M3, E4M3), {}, "sm_86 has no mma.sync for 8-bit floats"),
        ("sm_90", (E4M3, E4M3), {"portable": True}, "leave out portable=True"),
        ("sm_90", (E4M3, np.int8), {}, "got float8_e4m3fn and int8"),
        ("sm_90", (E4M3, E4M3), {"dtype": np.int32}, "can be int32"),
        ("sm_90", (np.int8, np.int8), {"epilogue": lambda z: z / 2, "out": np.empty((8, 8), np.int32)}, "can be int32"),
        ("sm_90", (np.int8, np.int8), {"block_scales": (ONE, ONE), "dtype": np.int32}, "with no scales"),
        ("sm_90", (np.float32, np.float32), {}, "with tf32=True both float32"),
        ("sm_86", (np.int8, np.int8), {"dtype": E4M3}, "sm_86 has no conversions of E4M3"),
        ("sm_90", (BFLOAT16, BFLOAT16), {"block_scales": (ONE, ONE)}, "are for operands of 8 bits"),
        ("sm_90", (E4M3, E4M3), {"block_scales": ONE}, "a tuple of two arrays"),
        ("sm_90", (E4M3, E4M3), {"block_scales": (ONE, 2.0)}, "of b must be an array of float32; got a number"),
        ("sm_90", (E4M3, E4M3), {"block_scales": (single(8, 2), ONE)}, r"scales of a must have .* got \(8, 2\)"),
        ("sm_90", (E4M3, E4M3), {"epilogue": lambda z: ep.transposed(z) * 2}, "only return what it has transposed"),
        ("sm_90", (E4M3, E4M3), {"epilogue": lambda z: z / ep.amax(z)}, "computes with its own greatest"),
    ],
)
def test_what_cannot_be_done_is_refused(arch, types, options, message):
    with ws.emulate(arch), pytest.raises(ws.Error, match=message):
        ws.ops.matmul(*[np.ones((8, 8), each) for each in types], **options)


def test_tensors_work_and_only_their_scales_have_gradients():
    torch = pytest.importorskip("torch")
    a, scale = torch.ones(8, 16).to(torch.float8_e4m3fn), torch.ones(8, requires_grad=True)
    with ws.emulate("sm_90"):
        ws.ops.matmul(a, a.T, scale, epilogue=lambda z, scale: z * scale).sum().backward()
        assert scale.grad.tolist() == [8 * 16] * 8
        blocks = torch.full((1, 1), 2.0), torch.full((1, 8), 3.0)
        ws.ops.matmul(a, a.T, scale, epilogue=lambda z, scale: z * scale, block_scales=blocks).sum().backward()
        assert scale.grad.tolist() == [7 * 8 * 16] * 8
        x = torch.ones(8, 8, requires_grad=True)
        ws.ops.matmul(x, x.T, tf32=True).sum().backward()
        assert (x.grad == 16).all()
        with pytest.raises(ws.Error, match="block_scales have no gradient"):
            ws.ops.matmul(a, a.T, block_scales=(blocks[0], scale)).sum().backward()
        with pytest.raises(ws.Error, match="8 bits have no gradient"):
            ws.ops.matmul(a.requires_grad_(), a.T).sum().backward()


LARGE = pytest.mark.parametrize("shape", [(2056, 1544, 1040), (4096, 4096, 2048), (264, 136, 18000)], ids=str)


@LARGE
@pytest.mark.parametrize("dtype", [E4M3, np.int8, np.float32])
def test_large_products(gpu, shape, dtype):
    m, n, k = shape
    a, b = ((integers(rows, k) // 32).astype(dtype) for rows in (m, n))
    np.testing.assert_array_equal(matmul(gpu, a, b, dtype=np.float32, tf32=True), exact(a, b))


@LARGE
@pytest.mark.parametrize("by_column", [False, True])
def test_large_products_with_block_scales(gpu, shape, by_column):
    m, n, k = shape
    a, b, steps = small(E4M3, m, k), small(E4M3, n, k), -(-k // 128)
    of_a, of_b = powers(m, steps), powers(n if by_column else -(-n // 128), steps)
    result = with_scales(gpu, a, b, of_a, of_b, dtype=np.float32)
    np.testing.assert_array_equal(result, exact(scaled(a, of_a), scaled(b, of_b)))


@pytest.mark.parametrize("fast", [False, True])
def test_large_quantized_results(gpu, fast):
    a, b, before, scale = small(E4M3, 4112, 528), small(E4M3, 2064, 528), small(E5M2, 4112, 2064), ONE * 0.75
    results = matmul(gpu, a, b, before, scale, epilogue=quantized, fast_accumulation=fast)
    check_quantized(results, exact(a, b) + before.astype(float), scale)
