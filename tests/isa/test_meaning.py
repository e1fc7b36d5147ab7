"""The arithmetic that is hard to get exact, against rational numbers and published hardware results."""

import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hardware.values import rows

from warpsmith.isa.chips import SM86
from warpsmith.isa.meaning import fp32, fp64, half
from warpsmith.isa.meaning.integer import truth_table
from warpsmith.isa.meaning.rounding import widen
from warpsmith.isa.meaning.tensor import matmul_accumulate

VECTORS = Path(__file__).parents[3] / "shared/data/sm86_mma_vectors.npz"
TO_WHOLE = {"RN": round, "RM": math.floor, "RP": math.ceil, "RZ": math.trunc}


@pytest.fixture(autouse=True)
def quiet_floats():
    with np.errstate(all="ignore"):
        yield


def rounded(exact, rnd, exponent_bits, fraction_bits):
    bias = 2 ** (exponent_bits - 1) - 1
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()  # the denominator is a power of 2
    unit = Fraction(2) ** (max(exponent, 1 - bias) - fraction_bits)
    result, limit = TO_WHOLE[rnd](exact / unit) * unit, 2 ** (bias + 1)
    if abs(result) < limit:
        return float(result)
    away = rnd in ("RN", "RP" if exact > 0 else "RM")
    return (math.inf if away else float(limit - 2 ** (bias - fraction_bits))) * (1 if exact > 0 else -1)


def assert_fused(a, b, c, got, *how):
    finite = np.isfinite(a) & np.isfinite(b) & np.isfinite(c)
    operands = zip(*(map(Fraction, each[finite].tolist()) for each in (a, b, c)), strict=True)
    assert got[finite].tolist() == [rounded(x * y + z, *how) for x, y, z in operands]


@pytest.mark.parametrize("rnd", TO_WHOLE)
@pytest.mark.parametrize("cancel", [False, True])
def test_float32_fma_rounds_once(rnd, cancel):
    a, b, c = (rows("float32").view(np.float32)[:, at : at + 2] for at in (0, 4, 8))
    c = -a * b if cancel else c
    assert_fused(a, b, c, next(fp32.fma(a, b, c, rnd, ftz=False, sat=False)), rnd, 8, 23)


def test_float32_fma_where_rounding_through_float64_would_be_wrong():
    a, b, c = (np.float32([[x]]) for x in (1 + 2**-12, 1 + 2**-12, 2**-80))
    assert next(fp32.fma(a, b, c, "RN", ftz=False, sat=False)) == np.float32(1 + 2**-11 + 2**-23)


@pytest.mark.parametrize("rnd", TO_WHOLE)
@pytest.mark.parametrize("cancel", [False, True])
def test_float64_fma_rounds_once(rnd, cancel):
    a, b, c = (rows("float64").view(np.float64)[:, at : at + 2] for at in (0, 2, 4))
    c = -a * b if cancel else c
    assert_fused(a, b, c, next(fp64.fma(a, b, c, rnd)), rnd, 11, 52)


@pytest.mark.parametrize(("pool", "bits"), [("float16", (5, 10)), ("bfloat16", (8, 7))])
def test_16_bit_fma_rounds_once(pool, bits):
    pairs, bf16 = [rows(pool)[:, at : at + 2] for at in (0, 4, 8)], pool == "bfloat16"
    pairs.append(next(half.fma(*pairs, bf16, "KEEP", sat=False, relu=False)))
    assert_fused(*(widen(pair >> 16, bf16) for pair in pairs), "RN", *bits)


def test_every_truth_table_reproduces_itself():
    a, b, c = (np.uint8([[bits]]) for bits in (0xF0, 0xCC, 0xAA))
    assert [truth_table(table, a, b, c).item() for table in range(256)] == list(range(256))


@pytest.mark.skipif(not VECTORS.exists(), reason="the published sm_86 results are not beside the checkout")
@pytest.mark.parametrize(("name", "type"), [("fp16", "F16"), ("bf16", "BF16"), ("tf32", "TF32")])
def test_ampere_tensor_cores(name, type):
    with np.load(VECTORS) as vectors:
        a, b, c, d = (vectors[f"{name}_{each}"] for each in "abcd")
    assert matmul_accumulate(a[:, None], b[..., None], c[:, None, None], SM86, (type, type)).tobytes() == d.tobytes()
