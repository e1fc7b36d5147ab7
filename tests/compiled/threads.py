"""Warps, barriers, divergence and calls."""

import math

import numpy as np

from compiled.case import BLOCK, INDEX, LANE, Case, by, each, first


def peers(keys):
    """For each thread, the mask of the lanes of its warp that have the same key."""
    keys = keys.reshape(-1, 32)
    return ((keys[:, :, None] == keys[:, None]) << np.arange(32)).sum(axis=2)


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


WARPS = [
    Case("ballot", "u32", "__ballot_sync(~0, a & 1)", lambda a, b, c: by(32, np.sum, (a & 1).astype(int) << LANE)),
    Case(
        "all_and_any",
        "u32",
        "__all_sync(~0, a > 1) + 2 * __any_sync(~0, b == 5)",
        lambda a, b, c: by(32, np.all, a > 1) + 2 * by(32, np.any, b == 5),
        tame=True,
    ),
    Case("match_any", "u32", "__match_any_sync(~0, a % 5)", lambda a, b, c: peers(a % 5)),
    Case(
        "match_all",
        "u64 u32",
        "int p; out[i] = __match_all_sync(~0, a / 98 << 40, &p) - p;",
        lambda a, b, c: (by(32, np.ptp, a // 98) == 0) * (2**32 - 2),
        tame=True,
    ),
    Case(
        "warp_reductions",
        "int",
        "__reduce_add_sync(~0, a) ^ __reduce_min_sync(~0, b)",
        lambda a, b, c: by(32, np.sum, a) ^ by(32, np.min, b),
    ),
    Case(
        "reduce_among_peers",
        "u32",
        "__reduce_max_sync(lane % 2 ? 0xAAAAAAAA : 0x55555555, a)",
        lambda a, b, c: np.tile(a.reshape(-1, 16, 2).max(axis=1), 16),
    ),
    Case(
        "warp_scan",
        "i64",
        """for (int d = 1; d < 32; d *= 2) { i64 up = __shfl_up_sync(~0, a, d); if (lane >= d) a += up; }
        out[i] = a;""",
        lambda a, b, c: a.reshape(-1, 32).cumsum(axis=1),
        tame=True,
    ),
    Case(
        "half_warps",
        "int",
        "if (lane < 16) out[i] = __shfl_xor_sync(0xFFFF, a, 3); else out[i] = __shfl_sync(0xFFFF0000, b, 20);",
        lambda a, b, c: np.where(LANE < 16, a[INDEX ^ 3], b[INDEX - LANE + 20]),
    ),
    Case(
        "shuffle_in_a_loop",
        "int",
        """int sum = 0;
        for (int k = 0; k < (A[i - lane] & 7); k++) { if (a & 1 << k) sum += B[k] / (c | 1);
        sum = __shfl_xor_sync(~0, sum, 0); }
        out[i] = sum;""",
        lambda a, b, c: sum((k < a[INDEX - LANE] & 7) * (a >> k & 1) * np.trunc(b[k] / (c | 1)) for k in range(7)),
        tame=True,
    ),
    Case(
        "barrier_votes",
        "int",
        """int n = __syncthreads_count(a > 0), all = __syncthreads_and(b > -100);
        out[i] = 4 * n + 2 * all + __syncthreads_or(c == 7);""",
        lambda a, b, c: 4 * by(BLOCK, np.sum, a > 0) + 2 * by(BLOCK, np.all, b > -100) + by(BLOCK, np.any, c == 7),
        tame=True,
    ),
    Case(
        "named_barriers",
        "int",
        """__shared__ int s[128]; s[t] = a;
        asm volatile("bar.sync %0, 64;" :: "r"(1 + t / 64) : "memory"); out[i] = s[t ^ 37];""",
        lambda a, b, c: a[INDEX ^ 37],
    ),
    Case(
        "block_sum",
        "double",
        """__shared__ double s[128]; s[t] = a;
        for (int d = 64; d; d /= 2) { __syncthreads(); if (t < d) s[t] += s[t + d]; }
        __syncthreads(); out[i] = s[0];""",
        lambda a, b, c: by(BLOCK, np.sum, a),
        tame=True,
    ),
    Case(
        "bitonic_sort",
        "int",
        """__shared__ int s[128]; s[t] = a;
        for (int k = 2; k <= 128; k *= 2) for (int j = k / 2; j; j /= 2) {
            __syncthreads();
            if ((t ^ j) > t && (s[t] > s[t ^ j]) == !(t & k)) { int x = s[t]; s[t] = s[t ^ j]; s[t ^ j] = x; }
        }
        __syncthreads(); out[i] = s[t];""",
        lambda a, b, c: np.sort(a.reshape(-1, BLOCK)),
    ),
]


_LIBRARY = "#include <cuda/barrier>\n#include <cuda/pipeline>\n#include <cooperative_groups.h>"
MBARRIERS = [
    Case(
        "library_barrier",
        "int",
        """__shared__ cuda::barrier<cuda::thread_scope_block> ready; __shared__ int s[2][128];
        if (t == 0) init(&ready, 128);
        __syncthreads();
        for (int k = 0; k < 5; k++) { s[k % 2][t] = a; ready.wait(ready.arrive()); a += s[k % 2][t ^ 4 << k]; }
        out[i] = a;""",
        lambda a, b, c: np.tile(a.reshape(2, 32, 4).sum(axis=1), 32),
        before=_LIBRARY,
    ),
    Case(
        "library_pipeline",
        "int",
        """__shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state; __shared__ int s[2][128];
        auto block = cooperative_groups::this_thread_block();
        auto pipe = cuda::make_pipeline(block, &state);
        const int *sources[] = {A, B, C};
        for (int k = 0; k < 4; k++) {
            if (k < 3) {
                pipe.producer_acquire();
                cuda::memcpy_async(block, s[k % 2], sources[k] + i - t, 512, pipe);
                pipe.producer_commit();
            }
            if (k) { pipe.consumer_wait(); out[i] += s[~k & 1][127 - t]; pipe.consumer_release(); }
        }""",
        lambda a, b, c: (a + b + c).reshape(-1, BLOCK)[:, ::-1],
        before=_LIBRARY,
    ),
    Case(
        "tiles_of_two_warps",
        "int",
        """namespace cg = cooperative_groups; u32 total; asm("mov.u32 %0, %%total_smem_size;" : "=r"(total));
        __shared__ int s[100]; if (t < 100) s[t] = 1; __syncthreads();
        auto tile = cg::tiled_partition<64>(cg::this_thread_block());
        out[i] = cg::reduce(tile, a, cg::plus<int>()) + total * s[t / 2];""",
        lambda a, b, c: by(64, np.sum, a) + 512,
        tame=True,
        before="#include <cooperative_groups/reduce.h>",
    ),
    Case(
        "pending_arrivals",
        "u32",
        """__shared__ u64 ready[4]; u64 state;
        if (lane == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1000;" :: "r"(SHARED(ready + t / 32)) : "memory");
        __syncthreads();
        asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 3;" : "=l"(state) : "r"(SHARED(ready + t / 32)));
        asm("mbarrier.pending_count.b64 %0, %1;" : "=r"(out[i]) : "l"(state));""",
        lambda a, b, c: 1000 - 3 * LANE,
    ),
]


FLOW = [
    Case(
        "collatz",
        "u32",
        "u32 n = a + 1, steps = 0; while (n != 1) { n = n % 2 ? 3 * n + 1 : n / 2; steps++; } out[i] = steps;",
        each(lambda a, b, c: collatz(a + 1)),
        tame=True,
    ),
    Case(
        "nested_breaks",
        "u32",
        """u32 found = 0;
        for (u32 x = 2; x < a; x++) for (u32 y = x; y < b; y++) { if (x * y > c + 20) break;
        if (x * y == c + 20) { found = x; goto done; } }
        done: out[i] = __shfl_xor_sync(~0, found, 0);""",
        each(lambda a, b, c: next((x for x in range(2, a) for y in range(x, b) if x * y == c + 20), 0)),
        tame=True,
    ),
    Case(
        "jump_table",
        "u32",
        "switch (a % 12) {"
        + "".join(f"case {n}: out[i] = B[{n * n}] / (c + {n + 1}); break;" for n in range(12))
        + "}",
        lambda a, b, c: b[(a % 12) ** 2] // (c + a % 12 + 1),
        tame=True,
    ),
    Case(
        "divergent_calls",
        "u32",
        "a % 2 ? common(a, b) : common(b, c) + 1",
        each(lambda a, b, c: math.gcd(a, b) if a % 2 else math.gcd(b, c) + 1),
        before="""__device__ __noinline__ u32 common(u32 x, u32 y) { while (y) { u32 r = x % y; x = y; y = r;
        } return x; }""",
    ),
    Case(
        "recursion",
        "u32",
        "fibonacci(a % 7)",
        each(lambda a, b, c: fibonacci(a % 7)),
        before="""__device__ __noinline__ u32 fibonacci(u32 n) { return n < 2 ? n
        : fibonacci(n - 1) + fibonacci(n - 2); }""",
    ),
    Case(
        "function_table",
        "u32",
        "functions[c % 2](a, b)",
        lambda a, b, c: np.where(c % 2, a * b, a + b),
        before="""__device__ u32 plus(u32 x, u32 y) { return x + y;
        } __device__ u32 times(u32 x, u32 y) { return x * y; }
            __device__ u32 (*functions[])(u32, u32) = {plus, times};""",
    ),
    Case(
        "spin_lock",
        "int",
        """static __device__ int lock;
        if (lane < 2) { while (atomicCAS(&lock, 0, 1)) __nanosleep(20); __threadfence();
        *(volatile int *)out += a; __threadfence(); atomicExch(&lock, 0); }""",
        lambda a, b, c: first(a[LANE < 2].sum()),
        tame=True,
    ),
    Case(
        "last_block_sums",
        "int",
        """static __device__ u32 done; static __device__ int parts[256]; __shared__ bool last;
        parts[i] = a; __threadfence(); __syncthreads();
        if (t == 0) last = atomicInc(&done, 1) == 1;
        __syncthreads(); if (last) out[t] = __ldcg(parts + t) + __ldcg(parts + t + 128);""",
        lambda a, b, c: first(a[:BLOCK] + a[BLOCK:]),
        tame=True,
    ),
]
