// Kernels of many kinds with one signature. Each runs in blocks of 128 threads, reads only the first 16 MB of `x`,
// writes at most 16 bytes a thread, and gives the same bits on every run. -DPART=n compiles one group.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#define THREAD (blockIdx.x * 128 + threadIdx.x)
#define AT(i) ((THREAD + (i) * 40960u) & 0xfffff)
#define SHARED(p) ((unsigned)__cvta_generic_to_shared(p))
#define KERNEL(name, T, ...) \
  extern "C" __global__ void __launch_bounds__(128) name(T* __restrict__ out, const T* __restrict__ x, int n) { __VA_ARGS__; }
#define DEVICE __device__ __forceinline__
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;

template <class T, class F> DEVICE void sum_of(T* out, const T* x, int n, F f) {
  T total = x[THREAD];
  for (int i = 0; i < n; i++) total = total + f(x[AT(i)], x[AT(i) ^ 1]);
  out[THREAD] = total;
}
#define MAP(name, T, formula) KERNEL(name##_##T, T, sum_of(out, x, n, [](T a, T b) -> T { return formula; }))
#define REAL(name, formula) MAP(name, float, formula) MAP(name, double, formula)
#define WHOLE(name, formula) MAP(name, int, formula) MAP(name, u32, formula) MAP(name, i64, formula) MAP(name, u64, formula)
#define SIZED(name, T, U) KERNEL(name##_##T##_##U, T, name<U>(out, x, n))
#define TYPES(name, U) SIZED(name, float, U) SIZED(name, double, U) SIZED(name, int, U)

#if PART == 0
REAL(exp, exp(a)) REAL(log, log(fabs(a))) REAL(sin, sin(a * 40)) REAL(tan, tan(a)) REAL(erf, erf(a + b))
REAL(tanh, tanh(a)) REAL(divide, a / b) REAL(sqrt, sqrt(fabs(a))) REAL(rsqrt, rsqrt(fabs(a))) REAL(cbrt, cbrt(a))
REAL(pow, pow(fabs(a), b)) REAL(atan2, atan2(a, b)) REAL(hypot, hypot(a, b)) REAL(fmod, fmod(a * 9, b + 3))
REAL(round, rint(a * 99) + floor(b * 7)) REAL(log1p, log1p(a * a)) REAL(lgamma, lgamma(fabs(a) + 1))
REAL(clamp, fmin(fmax(a, b), a * b)) REAL(asinh, asinh(a)) REAL(convert, (int)(a * 999) + (i64)(b * 77))
MAP(fast, float, __expf(a) * __sinf(b) + __fdividef(a, b)) MAP(gelu, float, a * normcdff(a))
#elif PART == 1
WHOLE(quotient, a / (b >> 9 | 1)) WHOLE(remainder, a % (b >> 20 | 1) + a / 7) WHOLE(hash, (a ^ a >> 13) * 0x5bd1e995 * b)
WHOLE(bits, __popcll(a) + __clzll(b) + __brev(a)) WHOLE(shift, (a << (b & 15)) + (b >> (a & 31)))
WHOLE(select, a < b ? max(a, b >> 1) : a & 4 ? b - a : min(a, b * 3)) WHOLE(high, __umul64hi(a, b) + __mulhi(a, b))
MAP(dot, int, __dp4a(a, b, a)) MAP(bytes, u32, __byte_perm(a, b, b) + __vabsdiffu4(a, b))
MAP(fma, half2, __hfma2(a, b, a)) MAP(max, half2, __hmax2(a, b) * a) MAP(exp, half2, h2exp(a)) MAP(divide, half, a / b)
MAP(fma, nv_bfloat162, __hfma2(a, b, b)) MAP(widen, nv_bfloat16, __float2bfloat16(__bfloat162float(a) * 1.5f))
KERNEL(collatz, u32, u32 v = x[THREAD] & 1023, steps = 0; while (v > 1) v = v & 1 ? 3 * v + 1 : v / 2, steps++; out[THREAD] = steps)
KERNEL(chase, u32, u32 at = THREAD; for (int i = 0; i < n; i++) at = (x[at & 0xffff] >> 3) + i; out[THREAD] = at)
KERNEL(philox, u32, uint4 c = {THREAD, x[THREAD], 2, 3}; for (u32 i = 0; i < 8 * n; i++) {
  u64 a = (u64)c.x * 0xd2511f53, b = (u64)c.z * 0xcd9e8d57;
  c = make_uint4(b >> 32 ^ c.y ^ i * 0x9e3779b9, b, a >> 32 ^ c.w ^ i, a);
} ((uint4*)out)[THREAD] = c)
KERNEL(cases, int, int v = 1; for (int i = 0; i < n; i++) switch (int w = x[AT(i)]; w & 7) {
  case 0: v += w / 3; break; case 1: v ^= x[w & 4095]; break; case 2: v = v * v + 1; break; case 3: v = __popc(v) + w; break;
  case 4: v -= w % 11; break; case 5: v = __sinf(v) * 999; break; case 6: v = v >> 3 | w; break; default: v = -v;
} out[THREAD] = v)
KERNEL(local_array, int, int t[40]; for (int i = 0; i < 40; i++) t[i] = x[AT(i)];
  int v = 0; for (int i = 0; i < n; i++) v += t[(u32)(v + i) % 40]++; out[THREAD] = v)
KERNEL(global_histogram, int, for (int i = 0; i < n / 4; i++) atomicAdd(out + (x[AT(i)] & 0x3ff03), i))
KERNEL(shared_histogram, int, __shared__ int h[128]; h[threadIdx.x] = 0; __syncthreads();
  for (int i = 0; i < n; i++) atomicAdd(h + (x[AT(i)] & 127), i); __syncthreads(); out[THREAD] = h[threadIdx.x])
KERNEL(votes, int, int v = 0; for (int i = 0; i < n; i++) { int w = x[AT(i)];
  v += __popc(__ballot_sync(~0u, w & 1)) + __reduce_add_sync(~0u, w) + __match_any_sync(~0u, w & 3); } out[THREAD] = v)
KERNEL(fenced, int, __shared__ int s[128]; int v = 0; for (int i = 0; i < n / 4; i++) { out[THREAD] = s[threadIdx.x] = x[AT(i)] + v;
  __threadfence(); __syncthreads(); v += __ldcg(out + (THREAD ^ 64)) + s[threadIdx.x ^ 37]; __syncthreads(); } out[THREAD] = v)
#elif PART == 2
template <int U, class T> DEVICE void stream(T* out, const T* x, int n) {
  T total = 0;
  for (int i = 0; i < n; i += U) {
    T held[U];
#pragma unroll
    for (int j = 0; j < U; j++) held[j] = (threadIdx.x + j) % 29 ? x[AT(i + j)] : x[j];
#pragma unroll
    for (int j = 0; j < U; j++) total = total * T(j & 1 ? 1 : -1) + held[j];
  }
  out[THREAD] = total;
}
template <int U, class T> DEVICE void stencil(T* out, const T* x, int n) {
  __shared__ T s[128 + U];
  T total = 0;
  for (int i = 0; i < n; i++) {
    s[threadIdx.x] = x[AT(i)];
    if (threadIdx.x < U) s[128 + threadIdx.x] = x[AT(i) + 128];
    __syncthreads();
#pragma unroll
    for (int j = 0; j <= U; j++) total += s[threadIdx.x + j] * T(j + 1);
    __syncthreads();
  }
  out[THREAD] = total;
}
template <int U, class T> DEVICE void shuffles(T* out, const T* x, int n) {
  T total = 0;
  for (int i = 0; i < n; i += U) {
    T v[U];
    for (int j = 0; j < U; j++) v[j] = x[AT(i + j)];
    for (int d = 16; d; d /= 2)
      for (int j = 0; j < U; j++) v[j] += __shfl_xor_sync(~0u, v[j], d);
    for (int j = 0; j < U; j++) total += v[j];
  }
  out[THREAD] = total;
}
// A product of register tiles, with the next tile's loads in flight.
template <int U, class T> DEVICE void tiles(T* out, const T* x, int n) {
  __shared__ __align__(16) T left[2][8][16 * U], right[2][8][8 * U];
  T sum[U][U] = {}, a[U], b[U / 2];
  int row = threadIdx.x / 8, column = threadIdx.x % 8;
  for (int k = -1; k < n / 2; k++) {
    for (int j = 0; j < U; j++) a[j] = x[AT(k + 1) + j * 128];
    for (int j = 0; j < U / 2; j++) b[j] = x[AT(k + 9) + j * 128];
    if (k >= 0)
#pragma unroll
      for (int d = 0; d < 8; d++)
#pragma unroll
        for (int i = 0; i < U * U; i++) sum[i / U][i % U] += left[k & 1][d][row * U + i / U] * right[k & 1][d][column * U + i % U];
    for (int j = 0; j < U; j++) left[~k & 1][0][j * 128 + threadIdx.x] = a[j];
    for (int j = 0; j < U / 2; j++) right[~k & 1][0][j * 128 + threadIdx.x] = b[j];
    __syncthreads();
  }
  T total = 0;
  for (int i = 0; i < U * U; i++) total += sum[i / U][i % U] * T(i + 1);
  out[THREAD] = total;
}
TYPES(stream, 1) TYPES(stream, 4) TYPES(stream, 8) TYPES(stream, 16) SIZED(stream, short, 8) SIZED(stream, u64, 4)
TYPES(stencil, 2) TYPES(stencil, 6) TYPES(stencil, 16) TYPES(stencil, 40)
TYPES(shuffles, 1) TYPES(shuffles, 2) TYPES(shuffles, 8) TYPES(tiles, 2) TYPES(tiles, 4) TYPES(tiles, 8)

// Tensor-core products fed by a ring of asynchronous copies.
template <int U, int STAGES> DEVICE void tensor(float* out, const float* x, int n) {
  __shared__ uint4 ring[STAGES][2][128];
  float d[U][2][4] = {};
  for (int k = 1 - STAGES; k < n; k++) {
    for (int j = 0; j < 2; j++)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(SHARED(&ring[(k + STAGES - 1) % STAGES][j][threadIdx.x])),
                   "l"((const uint4*)x + (AT(k + STAGES + j) & 0x3ffff)));
    asm volatile("cp.async.commit_group; cp.async.wait_group %0;" ::"n"(STAGES - 1) : "memory");
    __syncthreads();
    u32 a[U + 1][4];
    if (k >= 0) {
      for (int j = 0; j <= U; j++)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                     : "=r"(a[j][0]), "=r"(a[j][1]), "=r"(a[j][2]), "=r"(a[j][3])
                     : "r"(SHARED(&ring[k % STAGES][j & 1][(threadIdx.x + j * 16) % 128])));
      for (int j = 0; j < 2 * U; j++) {
        float* c = d[j / 2][j % 2];
        u32 *p = a[j / 2], *q = a[U] + j % 2 * 2;
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                     : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3]) : "r"(p[0]), "r"(p[1]), "r"(p[2]), "r"(p[3]), "r"(q[0]), "r"(q[1]));
      }
    }
    __syncthreads();
  }
  float total = 0;
  for (int i = 0; i < 8 * U; i++) total += d[i / 8][i / 4 % 2][i % 4] * (i + 1);
  out[THREAD] = total;
}
#define TENSOR(U, STAGES) KERNEL(tensor_##U##_##STAGES, float, tensor<U, STAGES>(out, x, n))
TENSOR(1, 2) TENSOR(2, 2) TENSOR(4, 2) TENSOR(8, 2) TENSOR(1, 4) TENSOR(2, 3) TENSOR(4, 4) TENSOR(8, 3)
#elif PART == 3
template <class Block, int U, class T, class F> DEVICE void collective(T* out, const T* x, int n, F apply) {
  __shared__ typename Block::TempStorage storage;
  T total = 0, items[U];
  for (int i = 0; i < n; i += U) {
    for (int j = 0; j < U; j++) items[j] = x[AT(i + j)];
    apply(Block(storage), items);
    for (int j = 0; j < U; j++) total += items[j] * T(j + 1);
    __syncthreads();
  }
  out[THREAD] = total;
}
#define CUB(name, T, U, rounds, call, ...) \
  KERNEL(name##_##T##_##U, T, collective<cub::__VA_ARGS__, U>(out, x, rounds, [](auto&& block, T (&v)[U]) { call; }))
#define COLLECTIVES(T, U) \
  CUB(reduce, T, U, n, T sum = block.Sum(v); v[0] = threadIdx.x ? v[0] : sum, BlockReduce<T, 128>) \
  CUB(scan, T, U, n, block.InclusiveSum(v, v), BlockScan<T, 128>) \
  CUB(warp_scan, T, U, n, block.ExclusiveSum(v, v), BlockScan<T, 128, cub::BLOCK_SCAN_WARP_SCANS>) \
  CUB(sort, T, U, n / 8, block.Sort(v), BlockRadixSort<T, 128, U>)
COLLECTIVES(float, 1) COLLECTIVES(float, 4) COLLECTIVES(float, 8) COLLECTIVES(int, 2) COLLECTIVES(int, 8)
COLLECTIVES(double, 2) COLLECTIVES(double, 4) COLLECTIVES(u64, 1) COLLECTIVES(u64, 4) COLLECTIVES(short, 4) COLLECTIVES(u32, 16)
#elif PART == 4
// A ring of bulk copies that complete on mbarriers.
template <int STAGES, class T> DEVICE void bulk(T* out, const T* x, int n) {
  __shared__ __align__(128) T ring[STAGES][128];
  __shared__ u64 full[STAGES];
  if (threadIdx.x < STAGES) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(SHARED(full + threadIdx.x)));
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  T total = 0;
  for (int k = 1 - STAGES; k < n; k++) {
    if (int next = k + STAGES - 1; threadIdx.x == 0 && next < n)
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %3;"
                   "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], %3, [%0];"
                   ::"r"(SHARED(full + next % STAGES)), "r"(SHARED(ring[next % STAGES])), "l"(x + AT(next)), "n"(sizeof(T) * 128) : "memory");
    if (k < 0) continue;
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
                 ::"r"(SHARED(full + k % STAGES)), "r"(k / STAGES & 1) : "memory");
    total += ring[k % STAGES][threadIdx.x] * ring[k % STAGES][threadIdx.x ^ 5];
    __syncthreads();
  }
  ring[0][threadIdx.x] = total;
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  if (threadIdx.x == 0)
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
                 ::"l"(out + THREAD), "r"(SHARED(ring[0])), "n"(sizeof(T) * 128) : "memory");
}
// Warpgroup products with `a` in registers that each round computes afresh.
template <int ROUNDS, class T> DEVICE void warpgroup(T* out, const T* x, int n) {
  __shared__ __align__(128) u32 b[128];
  b[threadIdx.x] = ((const u32*)x)[THREAD];
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
  float d[8] = {};
  for (int k = 0; k < n; k += ROUNDS) {
    uint4 a[ROUNDS];
    for (int j = 0; j < ROUNDS; j++) a[j] = ((const uint4*)x)[AT(k + j) & 0x3ffff], a[j].x ^= k, a[j].w ^= j;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    for (int j = 0; j < ROUNDS; j++)
      asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11}, %12, 1, 1, 1, 0;"
                   : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                   : "r"(a[j].x), "r"(a[j].y), "r"(a[j].z), "r"(a[j].w), "l"(SHARED(b) >> 4 & 0x3fff | 8ull << 16 | 16ull << 32));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
    for (float& each : d) asm volatile("" : "+f"(each));
    for (float& each : d) each *= 0.5f;
  }
  out[THREAD] = d[0] + 2 * d[1] + 3 * d[2] + 4 * d[3] + 5 * d[4] + 6 * d[5] + 7 * d[6] + 8 * d[7];
}
template <class T> __device__ __noinline__ T step(T a, const T* x, int i) { return a > x[AT(i)] ? a - x[AT(i + 1)] : a + x[AT(i + 2)]; }
template <int U, class T> DEVICE void calls(T* out, const T* x, int n) {
  T total = 0;
  for (int i = 0; i < n; i += U)
    for (int j = 0; j < U; j++) total = step(total, x, i + j) + x[AT(j)];
  out[THREAD] = total;
}
template <int U, class T> DEVICE void search(T* out, const T* x, int n) {
  T total = 0;
  for (int i = 0; i < n; i += U)
    for (int j = 0; j < 4 * U; j++) {
      if (x[AT(i + j)] < x[THREAD]) break;
      total += x[AT(j)];
    }
  out[THREAD] = total;
}
TYPES(bulk, 2) TYPES(bulk, 4) SIZED(warpgroup, float, 1) SIZED(warpgroup, float, 2) SIZED(warpgroup, float, 4)
TYPES(calls, 1) TYPES(calls, 4) TYPES(search, 1) TYPES(search, 4)
#endif
