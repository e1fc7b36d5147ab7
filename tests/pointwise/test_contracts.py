"""Each function of `ws.maths` against its contract, in float32 and float64."""

import math
import operator
import re

import ml_dtypes
import mpmath
import numpy as np
import pytest

import warpsmith as ws
from warpsmith import maths
from warpsmith.kernels.pointwise import layout

BF16 = ml_dtypes.bfloat16
FLOATS = [np.float32, np.float64]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def run(one_device):
    return lambda function, *arrays: ws.ops.pointwise(function)(*map(one_device.upload, arrays)).read()


def edges(dtype):
    limits = np.finfo(dtype)
    sizes = [
        0,
        limits.smallest_subnormal,
        limits.tiny,
        2**-126,
        0.5,
        0.75,
        1,
        1.5,
        2,
        2.5,
        3,
        2**126,
        limits.max,
        np.inf,
    ]
    sizes = np.array(sizes, dtype)
    sizes = np.concatenate([sizes, np.nextafter(sizes, dtype(0)), np.nextafter(sizes, dtype(np.inf))])
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def samples(dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    spread = rng.choice([-1, 1], count) * np.exp2(rng.uniform(-12, 11, count))
    usual = np.concatenate([spread, rng.uniform(-4, 4, count)]).astype(dtype)
    return np.concatenate([edges(dtype), any_bits(rng, dtype, count), usual])


def assert_same(found, expected):
    """Bit for bit, except that any NaN will do for another."""
    assert found.dtype == expected.dtype
    bits = f"u{found.itemsize}"
    wrong = (found.view(bits) != expected.view(bits)) & ~(np.isnan(found) & np.isnan(expected))
    assert not wrong.any(), (np.flatnonzero(wrong)[:5], found[wrong][:5], expected[wrong][:5])


def ulps(found, x, reference, precise):
    """The greatest error. Where the answer is zero, infinite or NaN, it must be just that."""
    rough = reference(x.astype(np.float64))
    special = ~np.isfinite(x) | (x == 0) | ~np.isfinite(rough.astype(x.dtype)) | (rough == 0)
    assert_same(found[special], rough[special].astype(x.dtype))
    found, x, rough = found[~special], x[~special], rough[~special]
    limits = np.finfo(x.dtype)
    unit = np.maximum(np.ldexp(1.0, np.frexp(rough)[1] - limits.nmant - 1), float(limits.smallest_subnormal))
    assert not np.isnan(found).any()
    if x.dtype == np.float32:
        return np.max(np.abs(found - rough) / unit)
    with mpmath.workprec(90):
        return float(max(abs(a - precise(mpmath.mpf(b))) / c for a, b, c in zip(found, x, unit, strict=True)))


def promised_ulps(function):
    return float(re.search(r"ithin ([\d.]+) ulp", function.__doc__)[1])


def precise_erf(x):
    return mpmath.erf(x) if abs(x) < 10 else mpmath.sign(x)


ROUNDED = {
    maths.exp: (np.exp, mpmath.exp),
    maths.exp2: (np.exp2, lambda x: 2**x),
    maths.log: (np.log, mpmath.log),
    maths.tanh: (np.tanh, mpmath.tanh),
    maths.erf: (np.vectorize(math.erf), precise_erf),
    maths.sin: (np.sin, mpmath.sin),
    maths.cos: (np.cos, mpmath.cos),
    maths.rsqrt: (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", ROUNDED, ids=str)
def test_within_the_promised_error(run, function, dtype):
    x = samples(dtype, 10_000 if dtype is np.float32 else 600)
    assert ulps(run(function, x), x, *ROUNDED[function]) <= promised_ulps(function)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", [maths.sin, maths.cos], ids=str)
def test_sine_and_cosine_next_to_their_zeros(run, function, dtype):
    turns = np.concatenate([np.arange(1, 500), np.exp2(np.linspace(9, 40, 300)).round()])
    hardest = [16367173 * 2.0**72] if dtype is np.float32 else [6381956970095103 * 2.0**797, 45.553093477052]
    x = np.array([*turns * (np.pi / 2), *hardest], dtype)
    assert ulps(run(function, x), x, *ROUNDED[function]) <= promised_ulps(function)


@pytest.mark.parametrize("dtype", FLOATS)
def test_whole_powers_of_two_are_exact(run, dtype):
    n = np.arange(-1100, 1100)
    assert_same(run(maths.exp2, n.astype(dtype)), np.ldexp(dtype(1), n))


EXACT = {
    maths.negate: operator.neg,
    maths.square: np.square,
    maths.reciprocal: lambda x: 1 / x,
    maths.sqrt: np.sqrt,
    maths.abs: np.abs,
    maths.floor: np.floor,
    maths.ceil: np.ceil,
    maths.trunc: np.trunc,
    maths.rint: np.rint,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", EXACT, ids=str)
def test_exact_functions_of_one_operand(run, function, dtype):
    x = samples(dtype, 5000)
    assert_same(run(function, x), EXACT[function](x))


def pairs(dtype):
    a, b = np.meshgrid(edges(dtype), edges(dtype))
    return [np.concatenate([each.ravel(), samples(dtype, 5000, seed)]) for seed, each in enumerate((a, b))]


BINARY = {
    maths.add: operator.add,
    maths.subtract: operator.sub,
    maths.multiply: operator.mul,
    maths.divide: operator.truediv,
    maths.positive_gate: lambda a, b: np.where(a > 0, b, 0),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("function", BINARY, ids=str)
def test_exact_functions_of_two_operands(run, function, dtype):
    a, b = pairs(dtype)
    assert_same(run(function, a, b), BINARY[function](a, b))


@pytest.mark.parametrize("dtype", FLOATS)
def test_extremes_comparisons_and_selection(one_device, dtype):
    def every(a, b):
        tests = [a < b, a <= b, a > b, a >= b, a == b, a != b, (a < 1) & ~(b > 0) | (a == 2) ^ (b < a)]
        return *tests, np.minimum(a, b), np.maximum(a, b), np.where(a < b, a, 7.0)

    a, b = pairs(dtype)
    for found, expected in zip(ws.ops.pointwise(every)(*map(one_device.upload, (a, b))), every(a, b), strict=True):
        np.testing.assert_array_equal(found.read(), expected, strict=True)


@pytest.mark.parametrize("dtype", FLOATS)
def test_fma_rounds_once(run, dtype):
    a = 1 + np.arange(100, dtype=dtype) * np.finfo(dtype).eps
    assert_same(run(lambda a: maths.fma(a, a, -(a * a)), a), (a - 1) ** 2)


@pytest.mark.parametrize("dtype", FLOATS)
def test_quotients_and_roots_that_are_hard_to_round(run, dtype):
    limits, rng = np.finfo(dtype), np.random.default_rng(0)
    steps = np.arange(-40, 40, dtype=dtype) * limits.epsneg
    a, b = (each.ravel() for each in np.meshgrid(1 + steps, np.concatenate([1 + steps, 3 + 4 * steps])))
    assert_same(run(operator.truediv, a, b), a / b)
    # Subnormal quotients at a tie, and within the last place of one.
    b = np.ldexp(np.concatenate([rng.uniform(1, 2, 5000), rng.integers(1, 99, 5000)]), 70).astype(dtype)
    a = b * limits.smallest_subnormal * (rng.integers(-999, 999, len(b)) + 0.5).astype(dtype)
    assert_same(run(operator.truediv, a, b), a / b)
    roots = rng.uniform(1, 2, 5000).astype(dtype)
    x = np.concatenate([roots * np.nextafter(roots, dtype(2)), 1 + steps, 2 + 2 * steps, 4 + 4 * steps])
    assert_same(run(maths.sqrt, x), np.sqrt(x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("half", [np.float16, BF16])
def test_rounding_to_sixteen_bits_happens_once(run, dtype, half):
    patterns = np.arange(np.array(np.inf, half).view(np.uint16), dtype=np.uint16)
    below, above = patterns.view(half), (patterns + 1).view(half)
    gaps = np.diff(below.astype(dtype))
    ties = below.astype(dtype) + np.append(gaps, gaps[-1]) / 2
    x = np.concatenate([np.nextafter(ties, dtype(0)), ties, np.nextafter(ties, dtype(np.inf)), edges(dtype)[-1:]])
    expected = np.concatenate([below, np.where(patterns % 2, above, below), above, np.array([np.nan], half)])
    assert_same(run(lambda x: (-x).to(half), x), -expected)
    if half is BF16:
        assert_same(run(maths.round_bf16, x), expected.astype(dtype))


def test_float64_negation_keeps_a_nan_as_it_is(run):
    bits = np.array([0x7FF0000000000001, 0xFFF8000000000123], np.uint64)
    np.testing.assert_array_equal(run(maths.negate, bits.view(np.float64)).view(np.uint64), bits ^ np.uint64(1 << 63))


def test_approximations(run):
    x = np.exp2(np.random.default_rng(0).uniform(-20, 6.9, 20_000)).astype(np.float32)
    for name in ("exp2", "reciprocal", "sqrt", "rsqrt"):
        function, exact = getattr(maths, f"{name}_approx"), getattr(maths, name)
        assert ulps(run(function, x), x, EXACT.get(exact) or ROUNDED[exact][0], None) <= promised_ulps(function)
    np.testing.assert_allclose(run(maths.tanh_approx, x), np.tanh(x), rtol=2**-11)
    for function, exact in ((maths.sin_turns_approx, np.sin), (maths.cos_turns_approx, np.cos)):
        np.testing.assert_allclose(run(function, -x), exact(-2 * np.pi * x.astype(np.float64)), rtol=0, atol=2**-20)
    logs = np.log2(x.astype(np.float64))
    assert np.all(np.abs(run(maths.log2_approx, x) - logs) <= 2**-22 * np.maximum(1, np.abs(logs)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_tile_gives_the_bits_of_single_elements(run, dtype, monkeypatch):
    def mixed(a, b):
        return maths.sin(a) / b

    a, b = pairs(dtype)
    alone = run(mixed, a, b)
    monkeypatch.setattr(layout, "FEW_ELEMENTS", 0)
    assert_same(run(mixed, a, b), alone)


@pytest.mark.parametrize("kind", [ws.F32, ws.F64])
def test_kernels_call_the_same_functions(device, kind):
    def formula(x):
        return maths.select(x > 0, maths.log(x), maths.cos(x)) / maths.sqrt(maths.exp(x) + maths.erf(x) * 0.01 + 1)

    @ws.kernel(threads=64)
    def by_hand(k: ws.Builder, out: ws.Ptr[kind], x: ws.Ptr[kind]):
        k.store(out + k.thread_id.x, formula(k.load(x + k.thread_id.x)))

    x, out = device.upload(np.linspace(-5, 5, 64, dtype=kind.dtype)), device.allocate(64, kind.dtype)
    by_hand.launch(out, x, grid=1)
    assert_same(out.read(), ws.ops.pointwise(formula)(x).read())
    assert np.isfinite(out.read()).all()
