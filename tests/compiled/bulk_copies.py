"""Tensor and bulk copies. Tiles are reported as they lie in shared memory, so that the record shows their layout."""

import ml_dtypes
import numpy as np

from compiled.hopper_case import HopperCase, counting, small

_TILE_BYTES = 8192
_FRAME = f"""__shared__ __align__(1024) u32 tile[{_TILE_BYTES // 4}];
    __shared__ u64 full;
    for (int i = t; i < {_TILE_BYTES // 4}; i += 128) tile[i] = FILL;
    if (t == 0) init(&full, 1);
    fence_async();
    __syncthreads();
"""
_EMPTY, _FILLED = (_FRAME.replace("FILL", each) for each in ("0", "x[i]"))
_REPORT = f"wait(&full, 0); for (int i = t; i < {_TILE_BYTES // 4}; i += 128) out[i] = tile[i];"
_LOAD = "shared::cluster.global.mbarrier::complete_tx::bytes"
_REDUCERS = {
    "": lambda old, new: new,
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "xor": np.bitwise_xor,
    "inc": lambda old, new: np.where(old >= new, 0, old + 1),
}


def _byte_places(box, size, swizzle, start):
    """Where in shared memory each byte of a box is."""
    row_bytes = box[-1] * size
    at = start + np.arange(np.prod(box[:-1], dtype=int))[:, None] * max(row_bytes, swizzle) + np.arange(row_bytes)
    return (at ^ (at // 128 % max(swizzle // 16, 1)) * 16).ravel()


def _indices(shape, box, corner, steps=None):
    """Of each element of the box, and whether that is in the array."""
    steps = steps or [1] * len(box)
    index = np.ix_(
        *(np.arange(first, first + side, step) for first, side, step in zip(corner, box, steps, strict=True))
    )
    index = np.broadcast_arrays(*index)
    inside = np.logical_and.reduce([(each >= 0) & (each < side) for each, side in zip(index, shape, strict=True)])
    return tuple(each[inside] for each in index), inside


def _coordinates(corner):
    return "{" + ", ".join(map(str, corner[::-1])) + "}"


def _edited(edits):
    """Makes `used` a copy of the map in global memory, with some fields replaced."""
    replaced = "".join(
        f'ASM("tensormap.replace.tile.{field}.shared::cta.b1024.b32 [%0], {value};" :: "r"(SHARED(&copy)) : "memory");'
        for field, value in edits.items()
    )
    return f"""__shared__ __align__(128) CUtensorMap copy;
        used = (const CUtensorMap *)((u64)scratch + 127 & ~127ull);
        if (t < 32) {{
            if (t == 0) {{ copy = map; {replaced} }}
            __syncwarp();
            ASM("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned "
                "[%0], [%1], 128; fence.proxy.tensormap::generic.acquire.gpu [%0], 128;"
                :: "l"(used), "r"(SHARED(&copy)) : "memory");
        }}"""


def load(
    name, dtype, shape, box, corner, swizzle=0, columns=None, start=0, edits=None, steps=None, fill=0, change=None
):
    """`columns` is how much of each row belongs to the tensor, and `start` where in shared memory the tile goes."""
    size, visible = np.dtype(dtype).itemsize, (*shape[:-1], columns or shape[-1])
    index, inside = _indices(visible, box, corner, steps)
    rank, at = len(box), _coordinates(corner)
    body = f"""{_EMPTY} const CUtensorMap *used = &map; {_edited(edits) if edits else ""}
        if (t == 0) {{
            ASM("prefetch.tensormap [%0]; cp.async.bulk.prefetch.tensor.{rank}d.L2.global [%0, {at}];" :: "l"(used));
            expect(&full, {inside.size * size});
            ASM("cp.async.bulk.tensor.{rank}d.{_LOAD} [%0], [%1, {at}], [%2];"
                :: "r"(SHARED(tile) + {start}), "l"(used), "r"(SHARED(&full)) : "memory");
        }}
        {_REPORT}"""

    def arguments():
        x = np.random.RandomState(0).randint(0, 256, (*shape[:-1], shape[-1] * size), np.uint8).view(dtype)
        return [x, np.zeros(256, np.uint8), np.zeros(_TILE_BYTES, np.uint8)]

    def reference(x, scratch, out):
        tile = np.full(inside.shape, fill, f"u{size}")
        tile[inside] = (change or np.asarray)(x.view(tile.dtype)[index])
        out[_byte_places(inside.shape, size, swizzle, start)] = tile.ravel().view(np.uint8)
        return out

    maps = {0: (box, swizzle, slice(columns))}
    return HopperCase(f"tma_load_{name}", "MAP map, char *scratch, u32 *out", body, arguments, reference, maps)


def _summands(dtype, shape, seed):
    """Whole numbers in the first half, and any bits in the second."""
    x = small(*shape, dtype=dtype, seed=seed).ravel()
    half, rng = x[len(x) // 2 :], np.random.RandomState(seed)
    half[:] = rng.randint(0, 256, half.nbytes, np.uint8).view(dtype)
    bits = half.view(f"u{half.itemsize}")
    bits[rng.rand(len(bits)) < 0.5] &= np.iinfo(bits.dtype).max ^ 0x7F << 8 * half.itemsize - 8  # towards underflow
    return x.reshape(shape)


def store(name, dtype, shape, box, corner, swizzle=0, columns=None, operation=""):
    size, rank = np.dtype(dtype).itemsize, len(box)
    written = columns + -columns % (16 // size) if columns else shape[-1]  # the card writes whole cells of 16 bytes
    index, inside = _indices((*shape[:-1], written), box, corner)
    verb = (
        f"cp.reduce.async.bulk.tensor.{rank}d.global.shared::cta.{operation}"
        if operation
        else f"cp.async.bulk.tensor.{rank}d.global.shared::cta"
    )
    body = f"""{_FILLED}
        if (t == 0) {{
            ASM("{verb}.bulk_group [%0, {_coordinates(corner)}], [%1];" :: "l"(&map), "r"(SHARED(tile)) : "memory");
            finish_stores();
        }}"""

    def arguments():
        tile = np.zeros(_TILE_BYTES, np.uint8)
        tile[_byte_places(box, size, swizzle, 0)] = _summands(dtype, box, 0).ravel().view(np.uint8)
        return [tile, _summands(dtype, shape, 1)]

    def reference(x, out):
        with np.errstate(all="ignore"):
            out[index] = _REDUCERS[operation](out[index], _summands(dtype, box, 0)[inside])
        return out[: len(out) // 2] if operation and out.dtype.kind not in "iu" else out

    maps = {1: (box, swizzle, slice(columns))}
    return HopperCase(f"tma_store_{name}", "const u32 *x, MAP map", body, arguments, reference, maps)


def reduction(operation, type, dtype):
    count = _TILE_BYTES // np.dtype(dtype).itemsize
    verb = f"cp.reduce.async.bulk.global.shared::cta.bulk_group.{operation}.{type}"
    body = f"""{_FILLED}
        if (t == 0) {{
            ASM("{verb} [%0], [%1], {_TILE_BYTES};" :: "l"(out), "r"(SHARED(tile)) : "memory");
            finish_stores();
        }}"""

    def reference(x, out):
        return _REDUCERS[operation](out[: count // 2], x[: count // 2])

    name = f"bulk_{operation}_{type.split('.')[-1]}"
    return HopperCase(
        name, "const u32 *x, void *out", body, lambda: [_summands(dtype, (count,), at) for at in (0, 1)], reference
    )


def _to_tf32(bits):
    rounded = bits + 0xFFF + (bits >> 13 & 1) & 0xFFFFE000
    return np.where(np.isnan(bits.view(np.float32)), 0x7FFFE000, rounded)


BF16 = ml_dtypes.bfloat16
TENSOR_COPIES = [
    load("1d", np.uint32, (100,), (64,), (60,)),
    load("swizzled", np.uint16, (40, 136), (32, 64), (16, 96), swizzle=128),
    load("before_the_start", np.uint8, (20, 96), (16, 64), (-3, -16), swizzle=64),
    load("ragged", np.uint16, (20, 32), (16, 16), (2, 16), swizzle=32, columns=27),
    load("outside", np.float32, (8, 16), (8, 8), (8, 0), fill=0),
    load("mid_pattern", np.uint16, (16, 64), (12, 64), (1, 0), swizzle=128, start=384),
    load("narrower_than_its_swizzle", np.uint16, (16, 64), (16, 32), (0, 8), swizzle=128),
    load("3d", np.float64, (3, 9, 10), (2, 5, 6), (2, 1, 2)),
    load("4d", np.uint32, (2, 3, 9, 40), (2, 2, 8, 32), (0, 2, 4, 12), swizzle=128),
    load("5d", np.uint8, (3, 2, 4, 3, 48), (2, 2, 3, 2, 32), (1, 0, -1, 1, 16)),
    load("steps", np.uint32, (20, 16), (10, 8), (12, 4), edits={"element_stride": "1, 3"}, steps=(3, 1)),
    load("nan_fill_half", np.float16, (4, 16), (8, 16), (0, 8), edits={"fill_mode": 1}, fill=0x7FF7),
    load("nan_fill_float", np.float32, (4, 16), (8, 8), (0, 12), edits={"fill_mode": 1}, fill=0x7FF77FF7),
    load("as_tf32", np.float32, (32, 64), (32, 64), (0, 0), edits={"elemtype": 11}, change=_to_tf32),
    store("1d", np.uint8, (208,), (128,), (96,)),
    store("swizzled", np.uint16, (40, 136), (32, 64), (16, 96), swizzle=128),
    store("ragged", np.uint16, (25, 32), (16, 16), (8, 16), swizzle=32, columns=27),
    store("5d", np.uint32, (3, 2, 4, 3, 24), (2, 2, 3, 2, 16), (1, 0, 2, 1, 12), swizzle=64),
    store("add_float", np.float32, (32, 32), (32, 32), (0, 0), swizzle=128, operation="add"),
    store("add_half", np.float16, (33, 64), (32, 64), (0, 0), columns=59, operation="add"),
    store("add_bf16", BF16, (32, 64), (32, 64), (0, 0), operation="add"),
    store("max_half", np.float16, (32, 64), (32, 64), (0, 0), operation="max"),
    store("min_int", np.int32, (2, 16, 16), (2, 8, 8), (0, 4, 12), operation="min"),
    store("inc", np.uint32, (16, 16), (16, 16), (0, 0), operation="inc"),
    store("xor_wide", np.uint64, (16, 16), (16, 16), (0, 0), operation="xor"),
]
BULK_COPIES = [
    HopperCase(
        "bulk_round_trip",
        "const u32 *x, u32 *out",
        f"""{_EMPTY}
        if (t == 0) {{
            ASM("cp.async.bulk.prefetch.L2.global [%0], 512;" :: "l"(x));
            expect(&full, 496);
            ASM("cp.async.bulk.{_LOAD} [%0], [%1], 496, [%2];"
                :: "r"(SHARED(tile + 4)), "l"(x + 8), "r"(SHARED(&full)) : "memory");
        }}
        wait(&full, 0);
        tile[t] += t;
        fence_async();
        __syncthreads();
        if (t % 8 == 0) {{
            ASM("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 32;"
                :: "l"(out + 120 - t), "r"(SHARED(tile + t)) : "memory");
            finish_stores();
        }}""",
        lambda: [counting(256), np.zeros(128, np.uint32)],
        lambda x, out: (np.pad(x[8:132], (4, 0)) + np.arange(128)).reshape(16, 8)[::-1],
    ),
    reduction("add", "f32", np.float32),
    reduction("add", "f64", np.float64),
    reduction("add", "noftz.f16", np.float16),
    reduction("min", "bf16", BF16),
    reduction("max", "s64", np.int64),
    reduction("add", "u64", np.uint64),
]
