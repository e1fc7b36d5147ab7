"""Every memory space, asynchronous copies, and atomics."""

import numpy as np

from compiled.case import BLOCK, INDEX, THREAD, THREADS, Case, by, first

_COPY = """__shared__ __align__(16) u32 s[128]; s[t] = 7; __syncthreads();
    if (t < 32) asm volatile("cp.async.%s;" :: "r"(SHARED(s + 4 * t)), "l"(A + i - t + 4 * t), "r"(t %% 17) : "memory");
    asm volatile("cp.async.wait_all;" ::: "memory"); __syncthreads(); out[i] = s[t];"""


def binned(ufunc, keys, values):
    """What atomics leave in the eight first cells of `out`."""
    cells = np.zeros(8, values.dtype)
    ufunc.at(cells, keys.astype(int) & 7, values)
    return first(cells)


def block_bins(ufunc, a):
    """Each thread's bin in its own block, where thread t adds to bin t % 8."""
    return np.repeat(ufunc.reduce(a.reshape(-1, BLOCK // 8, 8), axis=1)[:, None], BLOCK // 8, axis=1)


def shared_atomic(name, type, call, ufunc, tame=True):
    body = f"""__shared__ {type} s[8]; if (t < 8) s[t] = 0; __syncthreads();
        {call}(s + t % 8, a); __syncthreads(); out[i] = s[t % 8];"""
    return Case(name, type, body, lambda a, b, c: block_bins(ufunc, a), tame=tame)


def transposed(a):
    return a.view(np.uint16).reshape(-1, 8, 8).swapaxes(1, 2).copy().view(np.uint32)


MEMORY = [
    Case(
        "local_array",
        "u32",
        "u32 v[24]; for (int k = 0; k < 24; k++) v[k] = a * k; v[b % 24] = 5; out[i] = v[c % 24];",
        lambda a, b, c: np.where(b % 24 == c % 24, 5, a * (c % 24)),
    ),
    Case(
        "local_bytes",
        "int",
        "signed char v[40]; for (int k = 0; k < 40; k++) v[k] = a + k; out[i] = v[b & 31];",
        lambda a, b, c: (a + (b & 31)).astype(np.int8),
        tame=True,
    ),
    Case(
        "constant_table",
        "u32 double",
        "weights[a % 5] + weights[2]",
        lambda a, b, c: np.array([1.5, -2, 0.25, 8, 3])[a % 5] + 0.25,
        before="__constant__ double weights[] = {1.5, -2, 0.25, 8, 3};",
    ),
    Case(
        "global_table",
        "u32",
        "primes[a % 6] + blank[b % 4]",
        lambda a, b, c: np.array([2, 3, 5, 7, 11, 13])[a % 6],
        before="__device__ short primes[] = {2, 3, 5, 7, 11, 13}; __device__ u32 blank[4];",
    ),
    Case(
        "pointers_in_data",
        "u32",
        "words[a % 2][b % 3]",
        lambda a, b, c: np.frombuffer(b"arpith", np.uint8)[a % 2 * 3 + b % 3],
        before='__device__ char text[] = "warpsmith"; __device__ char *words[] = {text + 1, text + 6};',
    ),
    Case(
        "generic_pointers",
        "u32",
        """__shared__ u32 s[128]; u32 own[2] = {c, c}; s[t] = b; out[i] = a;
        u32 *p = a % 3 == 0 ? out + i : a % 3 == 1 ? s + t : own + b % 2; bump(p); out[i] = *p;""",
        lambda a, b, c: np.choose(a % 3, [a + 1, b + 10, c + 100]),
        before="""__device__ __noinline__ void bump(u32 *p) {
            *p += __isGlobal(p) + 10 * __isShared(p) + 100 * __isLocal(p); }""",
    ),
    Case(
        "vector_loads",
        "u32",
        "uint4 v = __ldg((const uint4 *)A + i / 4); out[i] = v.x ^ v.y ^ v.z ^ v.w;",
        lambda a, b, c: by(4, np.bitwise_xor.reduce, a),
    ),
    Case("copy_async", "u32", _COPY % "ca.shared.global [%0], [%1], 16", lambda a, b, c: a),
    Case(
        "copy_with_zero_fill",
        "u32",
        _COPY % "cg.shared.global [%0], [%1], 16, %2",
        lambda a, b, c: (a.view(np.uint8).reshape(-1, 16) * (np.arange(16) < THREAD[::4, None] // 4 % 17)).view(
            np.uint32
        ),
    ),
    Case(
        "load_matrix",
        "u32",
        """__shared__ __align__(16) u32 s[128]; s[t] = a; __syncwarp(); u32 r;
        asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];" : "=r"(r)
        : "r"(SHARED(s + t - lane + lane % 8 * 4)) : "memory");
        out[i] = r;""",
        lambda a, b, c: transposed(a),
    ),
    Case(
        "store_matrix",
        "u32",
        """__shared__ __align__(16) u32 s[128];
        #if __CUDA_ARCH__ >= 900
        asm volatile("stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};"
        :: "r"(SHARED(s + t - lane + lane % 8 * 4)), "r"(a) : "memory");
        #else
        asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(s[t]) : "r"(a));
        #endif
        __syncthreads(); out[i] = s[t ^ 37];""",
        lambda a, b, c: transposed(a).ravel()[INDEX ^ 37],
    ),
]


ATOMICS = [
    *(
        Case(
            f"atomic_{call}_{type}",
            type,
            f"atomic{call}(out + ((int)C[i] & 7), a);",
            lambda a, b, c, u=ufunc: binned(u, c, a),
            tame=tame,
        )
        for call, type, ufunc, tame in [
            ("Add", "u64", np.add, False),
            ("Min", "i64", np.minimum, False),
            ("Xor", "u64", np.bitwise_xor, False),
            ("Max", "int", np.maximum, False),
            ("Add", "float", np.add, True),
            ("Add", "double", np.add, True),
        ]
    ),
    Case(
        "atomic_half",
        "half",
        "atomicAdd(out + i % 8, htrunc(a));",
        lambda a, b, c: binned(np.add, INDEX, np.trunc(a)),
        tame=True,
    ),
    Case(
        "atomic_bf16_pairs",
        "bf16",
        "atomicAdd((__nv_bfloat162 *)out + i % 4, __nv_bfloat162(htrunc(a), htrunc(b)));",
        lambda a, b, c: first(np.trunc(np.stack([a, b], 1).astype(float)).reshape(-1, 8).sum(axis=0)),
        tame=True,
    ),
    Case(
        "tickets",
        "u32",
        "if (a % 3) out[1 + atomicAdd(out, 1)] = 9;",
        lambda a, b, c: first([n := np.count_nonzero(a % 3), *[9] * n]),
    ),
    Case(
        "counters_that_wrap",
        "u32",
        "atomicInc(out, 99); atomicDec(out + 1, 99);",
        lambda a, b, c: first([THREADS % 100, -THREADS % 100]),
    ),
    Case(
        "swap_loop",
        "u64",
        "u64 *p = out + i % 8, seen = 0, old; while ((old = atomicCAS(p, seen, seen + a)) != seen) seen = old;",
        lambda a, b, c: binned(np.add, INDEX, a),
    ),
    Case(
        "histogram",
        "u32",
        "__shared__ u32 s[128]; s[t] = 0; __syncthreads(); atomicAdd(s + a, 1); __syncthreads(); out[i] = s[t];",
        lambda a, b, c: np.bincount(a + INDEX - THREAD, minlength=THREADS),
        tame=True,
    ),
    shared_atomic("shared_or", "u32", "atomicOr", np.bitwise_or),
    shared_atomic("shared_float", "float", "atomicAdd", np.add),
    shared_atomic("shared_double", "double", "atomicAdd", np.add),
    shared_atomic("shared_u64", "u64", "atomicMax", np.maximum, tame=False),
    Case(
        "generic_atomics",
        "float",
        """__shared__ float s; if (t == 0) s = 0; __syncthreads();
        gather(t % 2 ? &s : out, a); __syncthreads(); if (t == 0) out[1 + blockIdx.x] = s;""",
        lambda a, b, c: first([a[::2].sum(), *a[1::2].reshape(2, -1).sum(axis=1)]),
        tame=True,
        before="__device__ __noinline__ void gather(float *p, float x) { atomicAdd(p, x); }",
    ),
]
