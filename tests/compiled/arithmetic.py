"""Integers, floats of every width, conversions, and the maths library."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from compiled.case import Case, each

F16, BF16, F32, F64 = np.float16, ml_dtypes.bfloat16, np.float32, np.float64
WHOLE = {"rn": np.rint, "rz": np.trunc, "ru": np.ceil, "rd": np.floor}


def quotient(a, b):
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def bytes_of(word, signed=False):
    return np.frombuffer((word % 2**32).to_bytes(4, "little"), np.int8 if signed else np.uint8).astype(int)


def word_of(parts):
    return int.from_bytes(parts.astype(np.uint8).tobytes(), "little")


def directed(exact, dtype, mode):
    """A `Fraction`, rounded."""
    nearest = dtype(float(exact))
    error = Fraction(float(nearest)) - exact
    towards = {"rn": nearest, "rz": 0, "ru": math.inf, "rd": -math.inf}[mode]
    wrong_side = error and (error > 0) == (float(towards) < float(nearest))
    return float(np.nextafter(nearest, dtype(towards)) if wrong_side else nearest)


def rounding(name, types, call, dtype, exact, tame=True):
    """A case for each rounding mode."""
    return [
        Case(
            f"{name}_{mode}",
            types,
            call.replace("?", mode),
            each(lambda *numbers, mode=mode: directed(exact(*map(Fraction, numbers)), dtype, mode)),
            tame=tame,
        )
        for mode in WHOLE
    ]


def clamped(x, dtype, nan):
    limits = np.iinfo(dtype)
    return each(lambda v, *_: nan if v != v else int(max(min(v, limits.max), limits.min)))(x, x, x)


def library(name, type, reference, ulps):
    call = f"{name}{'f' * (type == 'float')}(a)"
    return Case(f"{name}_{type}", type, call, lambda a, b, c: reference(a.astype(np.longdouble)), ulps)


def in_float64(function):
    return lambda *arrays: function(*(array.astype(F64) for array in arrays))


def paired(type, call):
    """A kernel on pairs, whose halves are neighbouring threads' inputs."""
    pair = {"half": "half2", "bf16": "__nv_bfloat162"}[type]
    return f"""{pair} x = (({pair} *)A)[i / 2], y = (({pair} *)B)[i / 2], z = (({pair} *)C)[i / 2], r = {call};
        out[i] = i % 2 ? r.y : r.x;"""


INTEGERS = [
    Case("divide_int", "int", "a / (b | 2)", each(lambda a, b, c: quotient(a, b | 2))),
    Case("remainder_u32", "u32", "a % (b | 1)", lambda a, b, c: a % (b | 1)),
    Case("divide_i64", "i64", "a / (b >> 20 | 2)", each(lambda a, b, c: quotient(a, b >> 20 | 2))),
    Case("remainder_u64", "u64", "a % (b >> (c & 63) | 1)", lambda a, b, c: a % (b >> (c & 63) | 1)),
    Case(
        "divide_by_constant",
        "i64",
        "a / 1000003 + b % 7",
        each(lambda a, b, c: quotient(a, 1000003) + b - quotient(b, 7) * 7),
    ),
    Case("high_product", "u64", "__umul64hi(a, b) + c", each(lambda a, b, c: (a * b >> 64) + c)),
    Case("signed_high_product", "i64", "__mul64hi(a, b)", each(lambda a, b, c: a * b >> 64)),
    Case(
        "divide_128",
        "u64",
        "((unsigned __int128)a << 64 | b) / (c | 1)",
        each(lambda a, b, c: (a << 64 | b) // (c | 1)),
    ),
    Case("subtract_scaled", "u64", "b - (a << 7)", lambda a, b, c: b - (a << 7)),
    Case("shifts_64", "i64", "(a >> (b & 63)) ^ (u64)a << (c & 63)", lambda a, b, c: (a >> (b & 63)) ^ a << (c & 63)),
    Case(
        "count_bits",
        "u64",
        "__popcll(a) + 100 * __clzll(b) + 10000 * __ffsll(c)",
        each(lambda a, b, c: a.bit_count() + 100 * (64 - b.bit_length()) + 10000 * (c & -c).bit_length()),
    ),
    Case("reverse", "u64", "__brevll(a)", each(lambda a, b, c: int(f"{a:064b}"[::-1], 2))),
    Case("rotate", "u32", "__funnelshift_l(a, a, b)", each(lambda a, b, c: (a << 32 | a) << b % 32 >> 32)),
    Case(
        "bit_fields",
        "int",
        "((int)((u32)a << 9) >> 20) + (signed char)b + (short)c",
        lambda a, b, c: (a << 9 >> 20) + b.astype(np.int8) + c.astype(np.int16),
    ),
    Case(
        "masks",
        "u32",
        'u32 r; asm("bmsk.clamp.b32 %0, %1, %2;" : "=r"(r) : "r"(a % 40), "r"(b % 40)); out[i] = r;',
        each(lambda a, b, c: (1 << b % 40) - 1 << a % 40),
    ),
    Case(
        "least_of_three",
        "int",
        "min(min(a, b), c) ^ max((int)((u32)a + b), c)",
        lambda a, b, c: np.minimum(np.minimum(a, b), c) ^ np.maximum(a + b, c),
    ),
    Case("clamp_64", "i64", "max(min(a, b), c)", lambda a, b, c: np.maximum(np.minimum(a, b), c)),
    Case("dot_bytes", "int", "__dp4a(a, b, c)", each(lambda a, b, c: int(bytes_of(a, True) @ bytes_of(b, True)) + c)),
    Case(
        "dot_halves",
        "u32",
        "__dp2a_hi(a, b, c)",
        each(lambda a, b, c: (a & 0xFFFF) * (b >> 16 & 255) + (a >> 16) * (b >> 24) + c),
    ),
    Case("absolute_difference", "int", "__sad(a, b, c)", each(lambda a, b, c: abs(a - b) + c)),
    Case("byte_differences", "u32", "__vsadu4(a, b)", each(lambda a, b, c: int(abs(bytes_of(a) - bytes_of(b)).sum()))),
    Case(
        "saturating_bytes",
        "u32",
        "__vaddus4(a, b)",
        each(lambda a, b, c: word_of((bytes_of(a) + bytes_of(b)).clip(0, 255))),
    ),
    Case(
        "greater_halves",
        "u32",
        "__vmaxs2(a, b)",
        lambda a, b, c: np.maximum(a.view(np.int16), b.view(np.int16)).view(np.uint32),
    ),
    Case(
        "pack_bytes",
        "int",
        'int r; asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(r) : "r"(a), "r"(b), "r"(c)); out[i] = r;',
        lambda a, b, c: c << 16 | a.clip(0, 255) << 8 | b.clip(0, 255),
    ),
    Case(
        "many_predicates",
        "u32",
        """u32 r = 0;
        _Pragma("unroll") for (int k = 0; k < 16; k++) if (a >> k & 1) r += A[(i + k) % 256];
        out[i] = r;""",
        lambda a, b, c: sum((a >> k & 1) * np.roll(a, -k) for k in range(16)),
    ),
]

FLOATS = [
    Case("divide_float", "float", "a / b", lambda a, b, c: a / b),
    Case("divide_double", "double", "a / b", lambda a, b, c: a / b),
    Case("reciprocal_float", "float", "1 / a", lambda a, b, c: 1 / a),
    Case("reciprocal_double", "double", "1 / a", lambda a, b, c: 1 / a),
    Case("root_float", "float", "sqrtf(a)", lambda a, b, c: np.sqrt(a)),
    Case("root_double", "double", "sqrt(a)", lambda a, b, c: np.sqrt(a)),
    Case("clamp_float", "float", "fmaxf(fminf(a, b), c)", lambda a, b, c: np.fmax(np.fmin(a + 0, b + 0), c + 0)),
    Case("clamp_double", "double", "fmax(fmin(a, b), c)", lambda a, b, c: np.fmax(np.fmin(a + 0, b + 0), c + 0)),
    Case("saturate", "float", "__saturatef(a)", lambda a, b, c: np.nan_to_num(a).clip(0, 1)),
    Case("step", "float", "(float)(a > b)", lambda a, b, c: a > b),
    Case("modulo_float", "float", "fmodf(a, b)", lambda a, b, c: np.fmod(a, b)),
    Case("modulo_double", "double", "fmod(a, b)", lambda a, b, c: np.fmod(a, b)),
    Case("floor_double", "double", "floor(a) - rint(b)", lambda a, b, c: np.floor(a) - np.rint(b)),
    *rounding("divide", "float", "__fdiv_?(a, b + 7)", F32, lambda a, b, c: a / (b + 7)),
    *rounding("divide_wide", "double", "__ddiv_?(a, b + 7)", F64, lambda a, b, c: a / (b + 7)),
    *rounding("fused", "float", "__fmaf_?(a, 0.1f, c)", F32, lambda a, b, c: a * Fraction(float(F32(0.1))) + c),
    Case("fused_half", "half", paired("half", "__hfma2(x, y, z)"), in_float64(lambda a, b, c: a * b + c), tame=True),
    Case(
        "rectified_half",
        "half",
        paired("half", "__hfma2_relu(x, y, z)"),
        in_float64(lambda a, b, c: (a * b + c).clip(0)),
        tame=True,
    ),
    Case("saturated_half", "half", "__hadd_sat(a, b)", lambda a, b, c: np.nan_to_num(a + b).clip(0, 1)),
    Case("compare_half", "half", paired("half", "__hgt2(x, y)"), lambda a, b, c: a > b),
    Case("choose_half", "half", "a < b ? a : c", lambda a, b, c: np.where(a < b, a, c)),
    Case("divide_half", "half", "a / b", lambda a, b, c: a / b),
    Case("exp_half", "half", "hexp(a)", in_float64(lambda a, b, c: np.exp(a)), 1),
    Case("sum_bf16", "bf16", paired("bf16", "__hadd2(x, y)"), lambda a, b, c: a + b),
    Case("product_bf16", "bf16", "__hmul(a, b)", lambda a, b, c: a * b),
    Case("choose_bf16", "bf16", "a >= b ? a : c", lambda a, b, c: np.where(a >= b, a, c)),
]

CONVERSIONS = [
    *(
        Case(
            f"float_to_int_{mode}",
            "float int",
            f"__float2int_{mode}(a)",
            lambda a, b, c, whole=whole: clamped(whole(a), np.int32, 0),
        )
        for mode, whole in WHOLE.items()
    ),
    *(
        Case(
            f"double_to_i64_{mode}",
            "double i64",
            f"__double2ll_{mode}(a)",
            lambda a, b, c, whole=whole: clamped(whole(a), np.int64, 2**63),
        )
        for mode, whole in WHOLE.items()
    ),
    Case("float_to_u64", "float u64", "__float2ull_rz(a)", lambda a, b, c: clamped(a, np.uint64, 2**63)),
    Case("double_to_u32", "double u32", "__double2uint_rz(a)", lambda a, b, c: clamped(a, np.uint32, 2**31)),
    Case("half_to_short", "half int", "__half2short_rd(a)", lambda a, b, c: clamped(np.floor(a), np.int16, 0)),
    *rounding("i64_to_float", "i64 float", "__ll2float_?(a)", F32, lambda a, b, c: a, tame=False),
    *rounding("u64_to_double", "u64 double", "__ull2double_?(a)", F64, lambda a, b, c: a, tame=False),
    *rounding("float_to_half", "float half", "__float2half_?(a * 1.0009765625f)", F16, lambda a, b, c: a * 1025 / 1024),
    Case(
        "bytes_to_float",
        "int float",
        "(float)(signed char)(a >> 8) + (float)(short)(b >> 16)",
        lambda a, b, c: (a >> 8).astype(np.int8) + (b >> 16),
    ),
    Case("int_to_half", "int half", "__int2half_rn(a)", lambda a, b, c: a.astype(F64)),
    Case("double_to_half", "double half", "__double2half(a)", lambda a, b, c: a),
    Case("float_to_bf16", "float bf16", "__float2bfloat16(a)", lambda a, b, c: a),
    Case("ceil_half", "half", "hceil(a)", lambda a, b, c: np.ceil(a)),
    Case(
        "through_e4m3",
        "float",
        "(float)__nv_fp8_e4m3(a)",
        lambda a, b, c: a.clip(-448, 448).astype(ml_dtypes.float8_e4m3fn),
    ),
    Case(
        "through_e5m2",
        "float",
        "(float)__nv_fp8_e5m2(a)",
        lambda a, b, c: a.clip(-57344, 57344).astype(ml_dtypes.float8_e5m2),
    ),
]

LIBRARY = [
    *(
        library(name, type, reference, ulps)
        for type in ("float", "double")
        for name, reference, ulps in [
            ("exp", np.exp, 2),
            ("log", np.log, 2),
            ("sin", np.sin, 2),
            ("tan", np.tan, 4),
            ("tanh", np.tanh, 2),
            ("asin", np.arcsin, 2),
            ("cbrt", np.cbrt, 2),
            ("log1p", np.log1p, 2),
            ("rsqrt", lambda x: 1 / np.sqrt(x), 2),
            ("erf", np.vectorize(math.erf), 3),
        ]
    ),
    Case("power_float", "float", "powf(fabsf(a), b)", in_float64(lambda a, b, c: abs(a) ** b), 4, tame=True),
    Case("power_double", "double", "pow(fabs(a), b)", lambda a, b, c: abs(a) ** b, 3, tame=True),
    Case("angle_double", "double", "atan2(a, b)", lambda a, b, c: np.arctan2(a, b), 3),
    Case("gamma_float", "float", "tgammaf(fabsf(a) + 1)", each(lambda a, b, c: math.gamma(abs(a) + 1)), 5, tame=True),
]
