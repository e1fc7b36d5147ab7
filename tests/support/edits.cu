// Kernels whose cubins hold every kind of reference to an instruction's offset.
#include <cstdio>

__constant__ float weights[4] = {1.5f, -2.0f, 0.25f, 8.0f};
__device__ int bias[2] = {7, 11};

__device__ __noinline__ int scramble(int x) { return x * x + (x >> 3); }
__device__ __noinline__ int twice(int x) { return 2 * x + 1; }
__device__ int (*table[2])(int) = {scramble, twice};

extern "C" __global__ void loops(int *out, int n) {
    int total = 0;
    for (int i = 0; i < n + threadIdx.x; i++) total += total & 1 ? i : out[32] + 3 * i;
    out[threadIdx.x] = __shfl_xor_sync(~0u, total, 1);
}

extern "C" __global__ void calls(int *out, int n) { out[threadIdx.x] = scramble(threadIdx.x + n) + 1000 * twice(n); }

extern "C" __global__ void divides(int *out, int n) { out[threadIdx.x] = __float_as_int(1e-39f * threadIdx.x / n); }

extern "C" __global__ void switches(int *out, int n) {
    int x = threadIdx.x;
    asm volatile("{ ts: .branchtargets A, B, C, D; brx.idx %1, ts;"
                 "A: add.s32 %0, %0, 100; bra E; B: mul.lo.s32 %0, %0, %0; bra E;"
                 "C: xor.b32 %0, %0, 85; bra E; D: shl.b32 %0, %0, 4; E: }"
                 : "+r"(x) : "r"((threadIdx.x + n) & 3));
    out[threadIdx.x] = x;
}

extern "C" __global__ void points(int *out, int n) { out[threadIdx.x] = table[threadIdx.x & 1](n) + bias[n & 1]; }

extern "C" __global__ void shares(int *out, int n) {
    __shared__ int tile[32];
    tile[threadIdx.x] = n * weights[threadIdx.x & 3];
    __syncthreads();
    out[threadIdx.x] = tile[31 - threadIdx.x];
    atomicAdd(out + 33, 1);
    if (n < 0) printf("%d\n", n);
}
