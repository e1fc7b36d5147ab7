"""A warpgroup's products. Block 0 gets whole numbers, and the others get operands that show how the card rounds."""

import ml_dtypes
import numpy as np

from compiled.hopper_case import HopperCase, small

_TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
    "b1": np.uint8,
    "s32": np.int32,
}
_WORDS = {1: "unsigned char", 2: "unsigned short", 4: "u32"}
_BLOCKS, _STEPS = 5, 4


def _operands(type, rows, columns, seed):
    """Small whole numbers; ordinary ones; ones of many sizes; tiny ones; and any bits at all."""
    dtype, shape, rng = np.dtype(_TYPES[type]), (rows, columns), np.random.RandomState(seed)
    blocks = rng.randint(0, 256, (_BLOCKS, rows, columns * dtype.itemsize), np.uint8).view(dtype)
    blocks[0] = small(*shape, dtype=dtype, seed=seed)
    if dtype.kind not in "iu":
        least = ml_dtypes.finfo(dtype).minexp
        exponents = 0, rng.randint(-6, 5, shape), rng.randint(-8, 3, shape) + (least if seed == 2 else least // 2)
        for at, exponent in enumerate(exponents, 1):
            blocks[at] = (np.ldexp(rng.standard_normal(shape), exponent) * (rng.rand(*shape) < 0.9)).astype(dtype)
    return blocks


def _placing(name, rows, size, swizzle, transposed, skew):
    """CUDA that copies a matrix to shared memory in wgmma's layout, and the descriptor of step `s`."""
    width, depth = swizzle or 16, 32 * _STEPS // size
    lines, line, along = (depth, "k", f"r * {size}") if transposed else (rows, "r", f"k * {size}")
    panel = lines * width
    code = f"""__shared__ __align__(1024) char {name}_room[{max(rows * size, width) * depth + 1024}];
        char *{name}s = {name}_room + {128 * skew};
        for (int i = t; i < {rows * depth}; i += 128) {{
            int r = i / {depth}, k = i % {depth};
            int at = {along} / {width} * {panel} + {line} * {width} + {along} % {width};
            *({_WORDS[size]} *)({name}s + (at ^ (at >> 7 & {width // 16 - 1}) << 4)) =
                {name}[blockIdx.x * {rows * depth} + i];
        }}"""
    start = f"s * {16 * width}" if transposed else f"s * 32 / {width} * {panel} + s * 32 % {width}"
    strides = (8 * width, panel) if transposed and not swizzle else (panel, 8 * width)
    return code, f"describe({name}s + {start}, {strides[0]}, {strides[1]}, {swizzle}) | {skew}ull << 49"


def product(name, types, n, swizzle=128, transposed="", negated="", in_registers=False, fresh=False, skew=0):
    """d = a @ b.T + c in four steps. With `fresh`, the first ignores c, by a predicate that is known only at run time.

    The swizzle's pattern starts `skew` rows past a multiple of 1,024 bytes.
    """
    result, a_type, b_type = (each for each in types.split(".") if each in _TYPES)
    size, is_packed = np.dtype(_TYPES[a_type]).itemsize, result == "f16"
    count, depth = n // (4 if is_packed else 2), 32 * _STEPS // size
    (a_code, a), (b_code, b) = (
        _placing(x, rows, size, swizzle, x in transposed, skew) for x, rows in (("a", 64), ("b", n))
    )
    factors = [f'"r"(f[s][{r}])' for r in range(4)] if in_registers else [f'"l"({a})']
    numbers = [f"%{at}" for at in range(count + len(factors) + 2)]
    left = "{" + ",".join(numbers[count:-2]) + "}" if in_registers else numbers[count]
    options = [-1 if x in negated else 1 for x in "ab"] * (result != "s32")
    options += [int(x in transposed) for x in "ab"[in_registers:]] * (size == 2)
    row, run = "(blockIdx.x * 64 + t / 32 * 16 + t % 32 / 4", 2 - is_packed
    cell = f"{row} + i / {run} % 2 * 8) * {2 * count} + (i / {2 * run} * 4 + t % 4) * {run} + i % {run}"
    kind, word = ("f", "float") if result == "f32" else ("r", "u32")
    shape = f"m64n{n}k{256 if a_type == 'b1' else 32 // size}"
    body = f"""{a_code}\n{b_code}
        {word} d[{count}];
        u32 f[{_STEPS}][4];
        _Pragma("unroll") for (int i = 0; i < {count}; i++) d[i] = (({word} *)out)[{cell}];
        _Pragma("unroll") for (int i = 0; i < {4 * _STEPS}; i++)
            f[i / 4][i % 4] = ((u32 *)a)[{row} + i % 2 * 8) * {8 * _STEPS} + i / 2 * 4 + t % 4];
        fence_async();
        __syncthreads();
        ASM("wgmma.fence.sync.aligned;" ::: "memory");
        _Pragma("unroll") for (int s = 0; s < {_STEPS}; s++)
            ASM("{{ .reg .pred p; setp.ne.u32 p, {numbers[-1]}, 0; wgmma.mma_async.sync.aligned.{shape}.{types} "
                "{{{",".join(numbers[:count])}}}, {left}, {numbers[-2]}, {", ".join(map(str, ["p", *options]))}; }}"
                : {", ".join(f'"+{kind}"(d[{r}])' for r in range(count))}
                : {", ".join(factors)}, "l"({b}), "r"({"s + blockIdx.x % 2" if fresh else "1"}));
        ASM("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        _Pragma("unroll") for (int i = 0; i < {count}; i++) {{
            ASM("" : "+{kind}"(d[i]) :: "memory");
            (({word} *)out)[{cell}] = d[i];
        }}"""

    def arguments():
        return [_operands(a_type, 64, depth, 0), _operands(b_type, n, depth, 1), _operands(result, 64, n, 2)]

    def reference(a, b, c):
        a, b = ((np.unpackbits(x[0], axis=1) if a_type == "b1" else x[0]).astype(float) for x in (a, b))
        return (-1) ** len(negated) * a @ b.T + c[0].astype(float) * (not fresh)

    parameters = f"const {_WORDS[size]} *a, const {_WORDS[size]} *b, void *out"
    return HopperCase(f"wgmma_{name}", parameters, body, arguments, reference, geometry={"grid": _BLOCKS})


PRODUCTS = [
    product("bf16", "f32.bf16.bf16", 256),
    product("base_offset", "f32.bf16.bf16", 16, skew=3),
    product("half", "f32.f16.f16", 40, swizzle=64, negated="a"),
    product("narrow_swizzle", "f32.bf16.bf16", 24, swizzle=32, negated="b", fresh=True),
    product("no_swizzle", "f32.f16.f16", 8, swizzle=0, negated="ab"),
    product("transposed", "f32.bf16.bf16", 128, transposed="ab"),
    product("transposed_a", "f32.f16.f16", 16, swizzle=64, transposed="a"),
    product("transposed_b", "f32.bf16.bf16", 48, swizzle=32, transposed="b"),
    product("transposed_no_swizzle", "f32.bf16.bf16", 24, swizzle=0, transposed="ab"),
    product("registers", "f32.bf16.bf16", 64, transposed="b", in_registers=True, fresh=True),
    product("negated_registers", "f32.f16.f16", 32, negated="a", in_registers=True),
    product("half_sums", "f16.f16.f16", 96),
    product("half_sums_registers", "f16.f16.f16", 8, swizzle=64, in_registers=True),
    product("tf32", "f32.tf32.tf32", 72),
    product("tf32_registers", "f32.tf32.tf32", 16, swizzle=32, negated="b", in_registers=True),
    product("e4m3", "f32.e4m3.e4m3", 64),
    product("e5m2", "f32.e5m2.e5m2", 32, swizzle=64, negated="b", fresh=True),
    product("mixed_bytes", "f32.e4m3.e5m2", 16, in_registers=True),
    product("bytes_half_sums", "f16.e5m2.e4m3", 32),
    product("integers", "s32.s8.s8", 48),
    product("saturated", "satfinite.s32.u8.s8", 24, swizzle=32, in_registers=True),
    product("bits", "s32.b1.b1.and.popc", 16),
]
