"""Mbarriers, clusters, and a product that has every part of a fast one."""

import ml_dtypes
import numpy as np

from compiled.hopper_case import HopperCase, counting, small

T = np.arange(128)


def case(name, body, reference, words=128, **geometry):
    def arguments():
        return [counting(1024), np.zeros(words, np.uint32)]

    return HopperCase(name, "const u32 *x, u32 *out", body, arguments, lambda x, out: reference(x), geometry=geometry)


def _states(*steps):
    """One thread reports whether each parity has completed after each step, and then the states that arrivals saw."""
    lines = [
        f"""ASM("{{ .reg .b64 s; mov.b64 s, 0; mbarrier.{step}; mov.b64 %0, s; }}"
            : "=l"(state) : "r"(SHARED(&b)) : "memory");
        out[{at}] = done(0) + 2 * done(1);
        out[64 + {at}] = state >> 32;"""
        for at, step in enumerate(steps)
    ]
    return """__shared__ u64 b;
        u64 state;
        auto done = [&](u32 p) {
            ASM("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %0; selp.u32 %0, 1, 0, p; }"
                : "+r"(p) : "r"(SHARED(&b)) : "memory");
            return p;
        };
        if (t) return;
        init(&b, 3);""" + "\n".join(lines)


def _places(grid, cluster):
    z, y, x = np.indices(grid[::-1]).reshape(3, -1)
    within = [each % side for each, side in zip((x, y, z), cluster, strict=True)]
    rank = within[0] + cluster[0] * (within[1] + cluster[1] * within[2])
    return np.stack([rank, *within, x // cluster[0], y // cluster[1], z // cluster[2], 0 * x + 6 + 16 * 3 + 256 * 2], 1)


_ARRIVE = "arrive.shared.b64 s, [%1]"
MBARRIERS = [
    case(
        "mbarrier_states",
        _states(
            *(_ARRIVE, "arrive.expect_tx.shared.b64 s, [%1], 48", _ARRIVE, "complete_tx.shared.b64 [%1], 16"),
            *("complete_tx.shared.b64 [%1], 32", "complete_tx.shared.b64 [%1], 64", _ARRIVE),
            *("expect_tx.shared.b64 [%1], 64", "arrive_drop.shared.b64 s, [%1]", _ARRIVE, f"{_ARRIVE}, 2", _ARRIVE),
        ),
        lambda x: [2, 2, 2, 2, 1, 1, 1, 1, 1, 2, 1, 1],
    ),
    case(
        "mbarrier_for_each_lane",
        """__shared__ u64 b[32];
        __shared__ u32 values[128];
        if (t < 32) init(b + t, 4);
        __syncthreads();
        values[t] = x[t];
        arrive(b + t % 32);
        wait(b + t % 32, 0);
        out[t] = values[t ^ 96];
        __syncthreads();
        if (t < 32) ASM("mbarrier.inval.shared.b64 [%0];" :: "r"(SHARED(b + t)) : "memory");""",
        lambda x: x[T ^ 96],
    ),
    case(
        "mbarrier_after_thread_copies",
        """__shared__ u64 b[2];
        __shared__ u32 values[256];
        if (t < 2) init(b + t, 128);
        __syncthreads();
        for (int i = 0; i < 2; i++) {
            ASM("cp.async.ca.shared.global [%0], [%1], 4;"
                :: "r"(SHARED(values + i * 128 + t)), "l"(x + i * 128 + t) : "memory");
            if (i) ASM("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(SHARED(b + 1)) : "memory");
            else { ASM("cp.async.mbarrier.arrive.shared.b64 [%0];" :: "r"(SHARED(b)) : "memory"); arrive(b); }
        }
        wait(b, 0);
        u32 first = values[127 - t];
        wait(b + 1, 0);
        out[t] = first * values[255 - t];""",
        lambda x: x[127 - T] * x[255 - T],
    ),
    case(
        "dependent_launch",
        """ASM("griddepcontrol.wait;" ::: "memory");
        out[t] = x[t] + 1;
        ASM("griddepcontrol.launch_dependents;");""",
        lambda x: x[:128] + 1,
    ),
]
CLUSTERS = [
    case(
        "cluster_places",
        """auto c = cooperative_groups::this_cluster();
        dim3 own = c.block_index(), id = __clusterIdx();
        u32 found[] = {c.block_rank(), own.x, own.y, own.z, id.x, id.y, id.z,
            c.num_blocks() + 16 * c.dim_blocks().x + 256 * __clusterGridDimInClusters().y};
        for (int i = 0; i < 8; i++) out[((blockIdx.z * 4 + blockIdx.y) * 9 + blockIdx.x) * 8 + i] = found[i];""",
        lambda x: _places((9, 4, 2), (3, 2, 1)),
        words=72 * 8,
        grid=(9, 4, 2),
        cluster=(3, 2, 1),
    ),
    case(
        "distributed_shared_memory",
        """__shared__ u32 own[128], given[128], sums[4];
        auto c = cooperative_groups::this_cluster();
        int rank = c.block_rank();
        own[t] = x[blockIdx.x * 128 + t];
        if (t < 4) sums[t] = 0;
        c.sync();
        u32 *next = c.map_shared_rank(own, (rank + 1) % 4);
        c.map_shared_rank(given, (rank + 1) % 4)[t] = next[127 - t] + rank;
        atomicAdd(c.map_shared_rank(sums, t % 4) + rank, t);
        c.sync();
        out[blockIdx.x * 128 + t] = given[t] + sums[t % 4] + __isShared(next) + 2 * __isClusterShared(next);""",
        lambda x: x.reshape(8, 128)[:, ::-1] + (np.arange(8)[:, None] - 1) % 4 + np.arange(8)[:, None] % 4 * 32 + 1986,
        words=1024,
        grid=8,
        cluster=4,
    ),
    case(
        "remote_float_atomics",
        """__shared__ float sum;
        __shared__ u64 wide;
        auto c = cooperative_groups::this_cluster();
        if (t == 0) sum = 0, wide = 0;
        c.sync();
        atomicAdd(c.map_shared_rank(&sum, t % 2), (float)x[t]);
        atomicMax(c.map_shared_rank(&wide, t % 2), (u64)x[t] << 32);
        ASM("red.relaxed.cluster.shared::cluster.add.f32 [%0], 1.0;" :: "r"(in_block(&sum, 0)) : "memory");
        c.sync();
        if (t == 0) out[blockIdx.x] = sum, out[2 + blockIdx.x] = wide >> 32;""",
        lambda x: [2 * x[:128:2].sum() + 256, 2 * x[1:128:2].sum(), x[126], x[127]],
        grid=2,
        cluster=2,
    ),
    case(
        "remote_stores",
        """__shared__ __align__(16) u32 pairs[256], sums[128], source[128], copied[128];
        __shared__ u64 b;
        int peer = own_rank() ^ 1;
        u32 v = x[blockIdx.x * 128 + t];
        if (t == 0) { init(&b, 1); expect(&b, 128 * 16); }
        sums[t] = t, source[t] = v * 3;
        fence_async();
        sync_cluster();
        ASM("st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.u32 [%0], {%1, %2}, [%3];"
            :: "r"(in_block(pairs + 2 * t, peer)), "r"(v), "r"(t), "r"(in_block(&b, peer)) : "memory");
        ASM("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 [%0], %1, [%2];"
            :: "r"(in_block(sums + t, peer)), "r"(v), "r"(in_block(&b, peer)) : "memory");
        if (t == 0) ASM("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];"
            :: "r"(in_block(copied, peer)), "r"(SHARED(source)), "r"(in_block(&b, peer)) : "memory");
        wait(&b, 0);
        out[blockIdx.x * 128 + t] = pairs[2 * t] + pairs[2 * t + 1] + sums[t] + copied[t];
        sync_cluster();""",
        lambda x: 5 * x[:256].reshape(2, 128)[::-1] + 2 * T,
        words=256,
        grid=2,
        cluster=2,
    ),
    case(
        "bulk_multicast",
        """__shared__ __align__(16) u32 values[128];
        __shared__ u64 b;
        int rank = own_rank();
        values[t] = 0;
        if (t == 0) { init(&b, 1); expect(&b, rank == 1 ? 0 : 512); }
        fence_async();
        sync_cluster();
        if (t == 0 && rank == 1)
            ASM("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
                "[%0], [%1], 512, [%2], 13;" :: "r"(SHARED(values)), "l"(x), "r"(SHARED(&b)) : "memory");
        wait(&b, 0);
        out[rank * 128 + t] = values[t];
        sync_cluster();""",
        lambda x: x[:128] * np.array([[1], [0], [1], [1]]),
        words=512,
        grid=4,
        cluster=4,
    ),
]

_TILE = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
_SPECIALISED = f"""
    __shared__ __align__(1024) bf16 as[2][128 * 64], bs[2][32 * 64];
    __shared__ u64 full[2], empty[2];
    int rank = own_rank(), group = __shfl_sync(~0, t / 128, 0);
    if (t < 2) init(full + t, 1), init(empty + t, 4);
    ASM("fence.mbarrier_init.release.cluster;" ::: "memory");
    sync_cluster();
    if (group == 0) {{
        ASM("setmaxnreg.dec.sync.aligned.u32 24;");
        if (t == 0) for (int i = 0; i < 12; i++) {{
            wait(empty + i % 2, i / 2 % 2 ^ 1);
            if (i >= 10) continue;
            expect(full + i % 2, 160 * 128);
            ASM("{_TILE} [%0], [%1, {{%3, %4}}], [%2];" :: "r"(SHARED(as[i % 2])), "l"(&a), "r"(SHARED(full + i % 2)),
                "r"(i % 5 * 64), "r"((i / 5 * 4 + blockIdx.x) * 128) : "memory");
            ASM("{_TILE}.multicast::cluster [%0], [%1, {{%3, %4}}], [%2], 3;" :: "r"(SHARED(bs[i % 2] + rank * 1024)),
                "l"(&b), "r"(SHARED(full + i % 2)), "r"(i % 5 * 64), "r"(rank * 16) : "memory");
        }}
        return;
    }}
    ASM("setmaxnreg.inc.sync.aligned.u32 240;");
    auto release = [&](int i) {{
        if (t % 64 == 33) ASM("mbarrier.arrive.shared::cluster.b64 _, [%0];"
            :: "r"(in_block(empty + i % 2, t / 64 % 2)) : "memory");
    }};
    for (int tile = 0; tile < 2; tile++) {{
        float d[16] = {{}};
        _Pragma("unroll 1") for (int i = tile * 5; i < tile * 5 + 5; i++) {{
            wait(full + i % 2, i / 2 % 2);
            ASM("wgmma.fence.sync.aligned;" ::: "memory");
            _Pragma("unroll") for (int s = 0; s < 4; s++)
                ASM("wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16 {{{",".join(f"%{r}" for r in range(16))}}}, "
                    "%16, %17, 1, 1, 1, 0, 0;" : {", ".join(f'"+f"(d[{r}])' for r in range(16))}
                    : "l"(describe(as[i % 2] + (group - 1) * 4096 + s * 16, 16, 1024, 128)),
                      "l"(describe(bs[i % 2] + s * 16, 16, 1024, 128)));
            ASM("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
            if (i % 5) release(i - 1);
        }}
        ASM("wgmma.wait_group.sync.aligned 0;" ::: "memory");
        release(tile * 5 + 4);
        _Pragma("unroll") for (int i = 0; i < 16; i++) {{
            ASM("" : "+f"(d[i]) :: "memory");
            int row = (tile * 4 + blockIdx.x) * 128 + (t / 32 - 4) * 16 + t % 32 / 4 + i / 2 % 2 * 8;
            out[row * 32 + i / 4 * 8 + t % 4 * 2 + i % 2] = d[i];
        }}
    }}"""
CLUSTERS.append(
    HopperCase(
        "specialised_product",
        "MAP a, MAP b, float *out",
        _SPECIALISED,
        lambda: [
            *(small(rows, 296, dtype=ml_dtypes.bfloat16, seed=rows) for rows in (1024, 32)),
            np.zeros((1024, 32), "f"),
        ],
        lambda a, b, out: a.astype(float) @ b.T.astype(float),
        {0: ((128, 64), 128), 1: ((16, 64), 128)},
        {"grid": 4, "block": 384, "cluster": 2},
    )
)
