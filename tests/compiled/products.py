"""A warpgroup's products, and sparse ones. Block 0 gets whole numbers, and the others show how the card rounds."""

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


def _placing(name, rows, size, swizzle, transposed, skew, step_bytes):
    """CUDA that copies a matrix to shared memory in wgmma's layout, and the descriptor of step `s`."""
    width, depth = swizzle or 16, step_bytes * _STEPS // size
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
    start = (
        f"s * {step_bytes // 2 * width}"
        if transposed
        else f"s * {step_bytes} / {width} * {panel} + s * {step_bytes} % {width}"
    )
    strides = (8 * width, panel) if transposed and not swizzle else (panel, 8 * width)
    return code, f"describe({name}s + {start}, {strides[0]}, {strides[1]}, {swizzle}) | {skew}ull << 49"


def _nibbles(size):
    """The ways to keep two units of four."""
    return [4, 14] * 3 if size == 4 else [4, 8, 9, 12, 13, 14]


def _metadata(size):
    choices = "".join(f"{each:x}" for each in reversed(_nibbles(size)))
    return " | ".join(
        f"(0x{choices}u >> (t + t / 7 + {at * at + at // 2}) % 6 * 4 & 15) << {4 * at}" for at in range(8)
    )


def _spread(a, size, selector):
    """The dense matrix that a sparse one stands for, by the layouts in the PTX manual."""
    dense, units = np.zeros((len(a), 2 * a.shape[1])), a.shape[1] * max(size // 2, 1)
    for row, group in np.ndindex(len(a), units // 2):
        half = row // 8 % 2
        lane, at = (group // 8 * 2 + half, group % 8) if size == 1 else (group // 4, half * 4 + group % 4)
        t = row // 16 * 32 + row % 8 * 4 + selector * units // 8 + lane
        nibble = _nibbles(size)[(t + t // 7 + at * at + at // 2) % 6]
        if size == 4:
            dense[row, 2 * group + nibble // 14] = a[row, group]
        else:
            dense[row, [4 * group + nibble % 4, 4 * group + nibble // 4]] = a[row, 2 * group : 2 * group + 2]
    return dense


def sparse_product(types, depth, selector):
    """One warp's d = a @ b.T + c."""
    result, type = (each for each in types.split(".")[:2])
    size, kind, word = np.dtype(_TYPES[type]).itemsize, *(("f", "float") if result == "f32" else ("r", "int"))
    count = depth * size // 16
    a = [f'"r"(a[(blockIdx.x * 16 + t / 4 + {r % 2 * 8}) * {2 * count} + {r // 2 * 4} + t % 4])' for r in range(count)]
    b = [f'"r"(b[(blockIdx.x * 8 + t / 4) * {4 * count} + {r * 4} + t % 4])' for r in range(count)]
    left, right = ("{" + ",".join(f"%{4 + side * count + r}" for r in range(count)) + "}" for side in (0, 1))
    body = f"""{word} *d = ({word} *)out + blockIdx.x * 128 + t * 2;
        ASM("mma.sp::ordered_metadata.sync.aligned.m16n8k{depth}.row.col.{types} "
            "{{%0,%1,%2,%3}}, {left}, {right}, {{%0,%1,%2,%3}}, %{4 + 2 * count}, {selector};"
            : {", ".join(f'"+{kind}"(d[{at}])' for at in (0, 1, 64, 65))}
            : {", ".join(a + b)}, "r"({_metadata(size)}));"""
    return HopperCase(
        f"sparse_{type}_{depth}",
        "const u32 *a, const u32 *b, void *out",
        body,
        lambda: [_operands(type, 16, depth // 2, 0), _operands(type, 8, depth, 1), _operands(result, 16, 8, 2)],
        lambda a, b, c: _spread(a[0].astype(float), size, selector) @ b[0].astype(float).T + c[0],
        geometry={"grid": _BLOCKS, "block": 32},
    )


def product(
    name, types, n, swizzle=128, transposed="", negated="", in_registers=False, fresh=False, skew=0, selector=None
):
    """d = a @ b.T + c in four steps. With `fresh`, the first ignores c, by a predicate that is known only at run time.

    The swizzle's pattern starts `skew` rows past a multiple of 1,024 bytes. With a `selector`, a is sparse.
    """
    result, a_type, b_type = (each for each in types.split(".") if each in _TYPES)
    size, is_packed = np.dtype(_TYPES[a_type]).itemsize, result == "f16"
    sparse = selector is not None
    count, depth = n // (4 if is_packed else 2), 32 * _STEPS // size
    (a_code, a), (b_code, b) = (
        _placing(x, rows, size, swizzle, x in transposed, skew, step_bytes)
        for x, rows, step_bytes in (("a", 64, 32), ("b", n, 32 << sparse))
    )
    factors = [f'"r"(f[s][{r}])' for r in range(4)] if in_registers else [f'"l"({a})']
    numbers = [f"%{at}" for at in range(count + len(factors) + 3)]
    left = "{" + ",".join(numbers[count:-3]) + "}" if in_registers else numbers[count]
    options = [-1 if x in negated else 1 for x in "ab"] * (result != "s32")
    options += [int(x in transposed) for x in "ab"[in_registers:]] * (size == 2)
    trailing = [numbers[-3], *[numbers[-2], selector] * sparse, "p", *options]
    row, run = "(blockIdx.x * 64 + t / 32 * 16 + t % 32 / 4", 2 - is_packed
    cell = f"{row} + i / {run} % 2 * 8) * {2 * count} + (i / {2 * run} * 4 + t % 4) * {run} + i % {run}"
    kind, word = ("f", "float") if result == "f32" else ("r", "u32")
    shape = f"m64n{n}k{256 if a_type == 'b1' else (32 << sparse) // size}"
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
            ASM("{{ .reg .pred p; setp.ne.u32 p, {numbers[-1]}, 0;"
                "wgmma.mma_async{".sp" * sparse}.sync.aligned.{shape}.{types} "
                "{{{",".join(numbers[:count])}}}, {left}, {", ".join(map(str, trailing))}; }}"
                : {", ".join(f'"+{kind}"(d[{r}])' for r in range(count))}
                : {", ".join(factors)}, "l"({b}), "r"({_metadata(size)}),
                  "r"({"s + blockIdx.x % 2" if fresh else "1"}));
        ASM("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
        _Pragma("unroll") for (int i = 0; i < {count}; i++) {{
            ASM("" : "+{kind}"(d[i]) :: "memory");
            (({word} *)out)[{cell}] = d[i];
        }}"""

    def arguments():
        return [_operands(a_type, 64, depth, 0), _operands(b_type, n, depth << sparse, 1), _operands(result, 64, n, 2)]

    def reference(a, b, c):
        a, b = ((np.unpackbits(x[0], axis=1) if a_type == "b1" else x[0]).astype(float) for x in (a, b))
        if sparse:
            a = np.hstack([_spread(step, size, selector) for step in np.hsplit(a, _STEPS)])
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
    product("sparse", "f32.bf16.bf16", 32, selector=1),
    product("sparse_registers", "f16.f16.f16", 16, transposed="b", in_registers=True, selector=0),
    product("sparse_tf32", "f32.tf32.tf32", 8, swizzle=64, selector=0),
    product("sparse_e4m3", "f32.e4m3.e4m3", 16, selector=0),
    product("sparse_integers", "s32.s8.s8", 8, swizzle=0, selector=0),
    sparse_product("f32.f16.f16.f32", 16, 3),
    sparse_product("f32.bf16.bf16.f32", 32, 1),
    sparse_product("f32.tf32.tf32.f32", 8, 2),
    sparse_product("f32.tf32.tf32.f32", 16, 0),
    sparse_product("s32.s8.s8.s32", 32, 1),
    sparse_product("s32.u8.u8.s32", 64, 0),
]
