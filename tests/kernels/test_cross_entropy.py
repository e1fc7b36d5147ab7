import ml_dtypes
import numpy as np
import pytest

from warpsmith import ops
from warpsmith.errors import LaunchError
from warpsmith.kernels.cross_entropy import reference
from warpsmith.runtime import Buffer, emulate, gpu_present

BF16 = ml_dtypes.bfloat16
DTYPES = [np.float32, np.float16, BF16]


def run(device, logits, targets, **options):
    results = ops.cross_entropy(device.upload(logits), device.upload(targets), **options)
    assert all(isinstance(each, Buffer) for each in results)
    return [each.read() for each in results]


def assert_matches(results, logits, targets, **options):
    """Within half a unit in the last place of the result's type, plus float32's own error."""
    (loss, gradient), (true_loss, true_gradient) = results, reference(logits, targets, **options)
    assert (loss.dtype, gradient.dtype) == (np.float32, logits.dtype)
    np.testing.assert_allclose(loss, true_loss, rtol=1e-6, atol=1e-6)
    limits = ml_dtypes.finfo(logits.dtype)
    hot = np.arange(logits.shape[-1]) == targets[..., None]
    weight = abs(options.get("scale") or 1 / max(1, np.sum(targets != options.get("ignore_index", -100))))
    floor = max(float(limits.smallest_subnormal), 1e-37)
    # Rounding an exponent costs a relative error in proportion to its size.
    exponent = -np.log(np.abs(true_gradient) / weight + floor).clip(max=0)
    relative = float(limits.eps) / 2 + 5e-7 + 1.5e-7 * exponent
    allowed = np.abs(true_gradient) * relative + floor + hot * weight * 4e-7
    np.testing.assert_array_equal(np.isnan(gradient.astype(np.float32)), np.isnan(true_gradient))
    assert not np.any(np.abs(gradient.astype(np.float64) - true_gradient) > allowed)


def problem(shape, dtype, seed=0):
    rng = np.random.default_rng(seed)
    return (3 * rng.standard_normal(shape, np.float32)).astype(dtype), rng.integers(0, shape[-1], shape[:-1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(5, 1), (300, 2), (70, 10), (33, 127), (256, 256), (9, 257), (9, 1000), (9, 4099), (3, 12288), (8, 50257)]
)
def test_matches_float64(device, shape, dtype):
    logits, targets = problem(shape, dtype)
    targets[:3] = 0, shape[1] - 1, -100
    assert_matches(run(device, logits, targets), logits, targets)


@pytest.mark.parametrize(
    ("vocabulary", "dtype"), [(70001, BF16), (262144, BF16), (262143, np.float16), (131073, np.float32)]
)
def test_rows_too_long_for_registers(device, vocabulary, dtype):
    logits, targets = problem((3, vocabulary), dtype)
    targets[1] = vocabulary - 2
    logits[2, -9] = 40
    assert_matches(run(device, logits, targets, scale=64.0), logits, targets, scale=64.0)


def test_every_column_of_a_ragged_row_can_be_the_target(device):
    logits, _ = problem((8 * 259, 259), np.float16)
    targets = np.arange(len(logits)) // 8
    assert_matches(run(device, logits, targets, scale=1.0), logits, targets, scale=1.0)


@pytest.mark.parametrize("rows", [7, 256, 257, 140_000])
def test_the_mean_counts_the_rows_that_are_not_ignored(device, rows):
    logits, targets = problem((rows, 4), np.float32)
    assert_matches(run(device, logits, targets, ignore_index=2), logits, targets, ignore_index=2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("vocabulary", [8, 515, 9000])
def test_extreme_logits(device, dtype, vocabulary):
    logits, targets = problem((8, vocabulary), dtype)
    huge = ml_dtypes.finfo(dtype).max
    targets[:] = 1
    logits[0] = huge
    logits[1] = -huge
    logits[2, :2] = huge, huge / 2
    logits[3, 2:] = -np.inf
    logits[4, 1] = -np.inf
    logits[5] = -np.inf
    logits[6, 3] = np.nan
    logits[7] += dtype(1000)
    loss, gradient = results = run(device, logits, targets)
    assert_matches(results, logits, targets)
    assert np.isfinite(gradient[:5].astype(np.float32)).all()
    assert loss[4] == np.inf


@pytest.mark.parametrize("vocabulary", [5, 777, 5000])
def test_bad_targets_spoil_only_their_own_rows(device, vocabulary):
    logits, targets = problem((8, vocabulary), np.float32)
    targets[:6] = -1, vocabulary, 2**32, 2**63 - 1, -(2**63), -100
    logits[5] = np.nan
    loss, gradient = results = run(device, logits, targets)
    assert_matches(results, logits, targets)
    assert np.isnan(loss[:5]).all()
    assert np.isnan(gradient[:5]).all()
    assert not gradient[5].any()


def test_all_rows_ignored(device):
    logits, targets = problem((4, 64), np.float32)
    loss, gradient = run(device, logits, np.full_like(targets, -100))
    assert not loss.any()
    assert not gradient.any()


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int16, np.uint16, np.uint8])
def test_target_types(device, dtype):
    logits, targets = problem((40, 200), np.float32)
    assert_matches(run(device, logits, targets.astype(dtype)), logits, targets)


VIEWS = {
    "shifted by a token": lambda x, t: (x[:, :-1], t[:, 1:]),
    "padded vocabulary": lambda x, t: (x[..., :515], t),
    "misaligned start": lambda x, t: (x[..., 1:513], t),
    "every other class": lambda x, t: (x[..., ::2], t),
    "transposed batch": lambda x, t: (x.swapaxes(0, 1), t.T),
    "one row": lambda x, t: (x[1, 2], t[1, 2, ...]),
    "no rows": lambda x, t: (x[:0], t[:0]),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("length", [5, 100])
def test_views(view, length):
    logits, targets = problem((3, length, 520), np.float16)
    logits, targets = view(logits, targets % 250)
    assert_matches(ops.cross_entropy(logits, targets), logits, targets)


def test_reversed_views():
    logits, targets = problem((6, 300), np.float32)
    assert_matches(ops.cross_entropy(logits[::-1, ::-1], targets[::-1]), logits[::-1, ::-1], targets[::-1])


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_torch_tensors_agree_with_autograd(view):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    where = "cuda" if gpu_present() else "cpu"
    logits, targets = view(torch.randn(3, 7, 520, device=where), torch.randint(250, (3, 7), device=where))
    loss, gradient = ops.cross_entropy(logits, targets)
    leaf = logits.double().requires_grad_()
    expected = torch.nn.functional.cross_entropy(leaf.reshape(-1, leaf.shape[-1]), targets.flatten(), reduction="none")
    expected.mean().backward()
    torch.testing.assert_close(loss.flatten(), expected.float())
    torch.testing.assert_close(gradient, leaf.grad.float(), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize(("shape", "dtype"), [((256, 256), np.float32), ((300, 1001), BF16), ((2, 200001), np.float16)])
def test_gpu_gives_the_emulators_bits_without_waiting(gpu, shape, dtype):
    logits, targets = problem(shape, dtype)
    arrays = gpu.upload(logits), gpu.upload(targets)
    before = gpu.traffic
    results = ops.cross_entropy(*arrays)
    assert gpu.traffic == before
    with emulate(gpu.chip):
        emulated = ops.cross_entropy(logits, targets)
    assert [each.read().tobytes() for each in results] == [each.tobytes() for each in emulated]


@pytest.mark.parametrize(
    ("logits", "targets", "message"),
    [
        (np.zeros((2, 3)), np.zeros(2, int), "logits must be one of float32"),
        (np.zeros((2, 3), np.float32), np.zeros(2), "targets must be class numbers"),
        (np.zeros((2, 3), np.float32), np.zeros(3, int), "targets must have the shape"),
        (np.zeros((2, 0), np.float32), np.zeros(2, int), "from 1 to"),
        (np.zeros((2, 3), np.float32), [0, 1], "targets must be a NumPy"),
        (np.zeros((4, 4, 4, 3), np.float32)[::2, :3, :3], np.zeros((2, 3, 3), int), "more than two strides"),
    ],
)
def test_refusals(logits, targets, message):
    with pytest.raises(LaunchError, match=message):
        ops.cross_entropy(logits, targets)


def test_long_rows_that_are_strided_ignored_or_out_of_range():
    logits, targets = problem((3, 140002), BF16)
    targets[:] = 5, -100, 140002
    for view in (logits, logits[:, ::2]):
        assert_matches(ops.cross_entropy(view, targets), view, targets)
