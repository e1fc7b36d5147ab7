"""The frame of the CUDA kernels that use Hopper's asynchronous features. The last array is the result."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import warpsmith as ws

HEADER = r"""
#include <cooperative_groups.h>
#include <cuda.h>
#define MAP const __grid_constant__ CUtensorMap
#define ASM asm volatile
#define DEVICE __device__ __forceinline__
DEVICE void init(u64 *b, int n) { ASM("mbarrier.init.shared.b64 [%0], %1;" :: "r"(SHARED(b)), "r"(n) : "memory"); }
DEVICE void arrive(u64 *b) { ASM("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(SHARED(b)) : "memory"); }
DEVICE void expect(u64 *b, int n) {
    ASM("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(SHARED(b)), "r"(n) : "memory");
}
DEVICE bool test(u64 *b, int parity) {
    u32 done;
    ASM("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
        : "=r"(done) : "r"(SHARED(b)), "r"(parity) : "memory");
    return done;
}
DEVICE void wait(u64 *b, int parity) { while (!test(b, parity)); }
DEVICE u32 in_block(const void *p, int rank) {
    u32 at;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(at) : "r"(SHARED(p)), "r"(rank));
    return at;
}
DEVICE void fence_async() { ASM("fence.proxy.async.shared::cta;" ::: "memory"); }
DEVICE void finish_stores() { ASM("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory"); }
DEVICE void sync_cluster() { ASM("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
DEVICE int own_rank() { return cooperative_groups::this_cluster().block_rank(); }
DEVICE u64 describe(const void *p, u64 leading, u64 stride, u64 swizzle) {
    u64 code = swizzle == 128 ? 1 : swizzle == 64 ? 2 : swizzle == 32 ? 3 : 0;
    return (SHARED(p) & 0x3ffff) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | code << 62;
}
"""


@dataclass(frozen=True)
class HopperCase:
    name: str
    parameters: str
    body: str
    """It sees `t`, the thread."""
    arguments: Callable
    reference: Callable
    """Of the arguments. It may leave out the end of the result, which then only the card's record judges."""
    maps: dict = field(default_factory=dict)
    """For each argument that is passed as a tensor map: a box, a swizzle and maybe the part of the array."""
    geometry: dict = field(default_factory=dict)

    @property
    def source(self):
        block = self.geometry.get("block", 128)
        head = f'extern "C" __global__ void __launch_bounds__({block}, 1) k_{self.name}({self.parameters})'
        return f"{head} {{\nint t = threadIdx.x;\n{self.body}\n}}"

    def launch(self, kernels, arguments):
        passed = list(arguments)
        for at, (box, swizzle, *part) in self.maps.items():
            passed[at] = ws.tensor_map(ws.window(passed[at])[(..., *part)], box, swizzle)
        kernels[f"k_{self.name}"].launch(*passed, **{"grid": 1, "block": 128, **self.geometry})

    def check(self, got):
        expected = np.asarray(self.reference(*self.arguments())).astype(got.dtype).ravel()
        assert expected.size
        np.testing.assert_array_equal(got.ravel()[: expected.size].astype(float), expected.astype(float))


def counting(*shape, dtype=np.uint32):
    return (np.arange(np.prod(shape)) * 7 + 1).astype(dtype).reshape(shape)


def small(*shape, dtype=np.uint32, seed=0):
    """Whole numbers, whose sums and products are exact."""
    return np.random.RandomState(seed).randint(0 if np.dtype(dtype).kind == "u" else -4, 5, shape).astype(dtype)
