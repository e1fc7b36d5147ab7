"""Tensor-core products."""

import numpy as np

from compiled.case import THREADS, Case

_PAIR = "*(const u32 *)(p + at)"


_BYTES = "p[at] & 255 | (p[at + 1] & 255) << 8 | (p[at + 2] & 255) << 16 | p[at + 3] << 24"


def product(name, types, shape, instruction, registers, pack):
    """Each warp multiplies matrices that are read cyclically from `A` and `B`, and adds those from `C`.

    `pack` makes a register of the `n` elements from `p[at]` on. Each thread reports a weighted sum of its results.
    """
    (rows, depth), given, (sources, sums, n) = shape, types.split()[0], registers
    halves, count = rows // 8, depth // (4 * n)
    a = [
        f'"{sources}"(get(A, (g + {8 * (r % halves)}) * {depth} + {r // halves * 4 * n}))'
        for r in range(halves * count)
    ]
    b = [f'"{sources}"(get(B, g * {depth} + {r * 4 * n}))' for r in range(count)]
    d = [f'"+{sums}"(d[{r}])' for r in range(2 * halves)]
    numbers = iter(range(99))
    d_text, a_text, b_text = ("{" + ",".join(f"%{next(numbers)}" for _ in group) + "}" for group in (d, a, b))
    body = f"""int g = lane / 4;
        auto get = [&](const {given} *p, int at) {{ at = (at + lane % 4 * {n} + i / 32 * 32) % 256; return {pack}; }};
        {types.split()[-1]} d[4] = {{c, c, c, c}};
        asm("mma.sync.aligned.m{rows}n8k{depth}.row.col.{instruction} {d_text}, {a_text}, {b_text}, {d_text};"
            : {", ".join(d)} : {", ".join(a + b)});
        out[i] = d[0] + 2 * d[1] + 4 * d[2] + 8 * d[3];"""

    def reference(a, b, c):
        start = np.arange(0, THREADS, 32)[:, None]
        left, right = (x.astype(float)[(start + np.arange(size * depth)) % THREADS] for x, size in ((a, rows), (b, 8)))
        full = left.reshape(-1, rows, depth) @ right.reshape(-1, 8, depth).swapaxes(1, 2)
        weights = np.array([[1, 2], [4, 8]])[:halves, None]
        return (full.reshape(-1, halves, 32, 2) * weights).sum(axis=(1, 3)).ravel() + 15 * c.astype(float)

    return Case(name, types, body, reference, tame=True)


TENSORS = [
    product("mma_half", "half float", (16, 16), "f32.f16.f16.f32", ("r", "f", 2), _PAIR),
    product("mma_bf16", "bf16 float", (16, 8), "f32.bf16.bf16.f32", ("r", "f", 2), _PAIR),
    product("mma_tf32", "float", (16, 8), "f32.tf32.tf32.f32", ("r", "f", 1), _PAIR),
    product("mma_tf32_shallow", "float", (16, 4), "f32.tf32.tf32.f32", ("r", "f", 1), _PAIR),
    product("mma_bytes", "int", (16, 32), "s32.s8.s8.s32", ("r", "r", 4), _BYTES),
    product("mma_bytes_small", "int", (8, 16), "satfinite.s32.s8.s8.s32", ("r", "r", 4), _BYTES),
    product("mma_double", "double", (8, 4), "f64.f64.f64.f64", ("d", "d", 1), "p[at]"),
]
