"""Triton's wgmma, tensor maps, clusters and roles, launched as bare cubins. Import this only where Triton is."""

from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

import warpsmith as ws
from compiled.hopper_case import small

_ELEMENTS = {
    "float16": "fp16",
    "bfloat16": "bf16",
    "float32": "fp32",
    "float8_e4m3fn": "fp8e4nv",
    "int8": "i8",
    "int32": "i32",
}
_M, _N, _K, _SIDE = (tl.constexpr(each) for each in (256, 128, 320, 64))
M, N, K = _M.value, _N.value, _K.value
BF16 = ml_dtypes.bfloat16
CASES = {}


@dataclass(frozen=True)
class TritonHopperCase:
    kernel: triton.JITFunction
    arrays: Callable
    reference: Callable
    grid: int
    boxes: dict
    """Of the arguments that are descriptors made on the host."""
    options: dict
    tolerance: float

    def arguments(self):
        """The first is for the descriptors that programs make."""
        return [np.zeros(1 << 14, np.uint8), *self.arrays()]

    def compiled(self):
        types = [_ELEMENTS[each.dtype.name] for each in self.arrays()]
        kinds = [
            f"tensordesc<{type}{list(self.boxes[at])}>" if at in self.boxes else f"*{type}"
            for at, type in enumerate(types)
        ]
        aligned = {(at,): [["tt.divisibility", 16]] for at in range(len(kinds)) if at not in self.boxes}
        source = triton.compiler.ASTSource(
            self.kernel, dict(zip(self.kernel.arg_names, kinds, strict=True)), attrs=aligned
        )
        return triton.compile(source, GPUTarget("cuda", 90, 32), self.options)

    def launch(self, compiled, arguments):
        (scratch, *arrays), metadata, passed = arguments, compiled.metadata, []
        maps = iter(metadata.tensordesc_meta or ())
        for at, array in enumerate(map(ws.window, arrays)):
            if at in self.boxes:
                layout = next(maps)
                passed += [ws.tensor_map(array, layout["block_size"], (0, 32, 64, 128)[layout["swizzle"]])]
                passed += [*array.shape, *array.strides]
            else:
                passed.append(array)
        scratch = ws.window(scratch)[-ws.window(scratch).view.address % 128 :]
        ws.load(compiled.asm["cubin"])[metadata.name].launch(
            *(*passed, scratch, 0),
            grid=self.grid * metadata.num_ctas,
            block=32 * metadata.num_warps,
            shared=metadata.shared,
            **({"cluster": metadata.num_ctas} if metadata.num_ctas > 1 else {}),
        )

    def check(self, got):
        expected = self.reference(*(each.astype(float) for each in self.arrays()))
        np.testing.assert_allclose(got.astype(float), expected.astype(got.dtype).astype(float), 0, self.tolerance)


def case(name, kernel, arrays, reference, grid, boxes=None, tolerance=0, **options):
    CASES[f"triton_{name}"] = TritonHopperCase(kernel, arrays, reference, grid, boxes or {}, options, tolerance)


def _factors(dtype, result=np.float32, rows=M):
    return lambda: [small(rows, K, dtype=dtype), small(N, K, dtype=dtype, seed=1), np.zeros((rows, N), result)]


def _product(a, b, c):
    return a @ b.T


def _all_but_nine(a, b, c):
    return np.pad(a[:-9], ((0, 9), (0, 0))) @ b.T


@triton.jit
def _by_pointers(A, B, C):
    rows, columns, depths = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, _N), tl.arange(0, _SIDE)
    total = tl.zeros((128, _N), tl.int32 if A.dtype.element_ty == tl.int8 else tl.float32)
    for k in range(0, _K, _SIDE):
        a, b = (
            tl.load(A + rows[:, None] * _K + k + depths[None, :]),
            tl.load(B + columns[None, :] * _K + k + depths[:, None]),
        )
        total = tl.dot(a, b, total, out_dtype=total.dtype)
    tl.store(C + rows[:, None] * _N + columns[None, :], total)


@triton.jit
def _by_descriptors(A, B, C):
    for top in range(tl.program_id(0) * 128, A.shape[0], tl.num_programs(0) * 128):
        total = tl.zeros((128, _N), tl.float32)
        for k in range(0, A.shape[1], _SIDE):
            total = tl.dot(A.load([top, k]), B.load([0, k]).T, total)
        C.store([top, 0], total.to(C.dtype))


@triton.jit
def _by_own_descriptors(A, B, C):
    a = tl.make_tensor_descriptor(A, [_M - 9, _K], [_K, 1], [128, _SIDE])
    b = tl.make_tensor_descriptor(B, [_N, _K], [_K, 1], [_N, _SIDE])
    _by_descriptors(a, b, tl.make_tensor_descriptor(C, [_M, _N], [_N, 1], [128, _N]))


@triton.jit
def _in_roles(A, B, C):
    A = tl.make_tensor_descriptor(A, [_M, _K], [_K, 1], [128, _SIDE])
    B = tl.make_tensor_descriptor(B, [_N, _K], [_K, 1], [_N, _SIDE])
    total = tl.zeros((128, _N), tl.float32)
    for k in tl.range(0, _K, _SIDE, warp_specialize=True):
        total = tl.dot(A.load([tl.program_id(0) * 128, k]), B.load([0, k]).T, total)
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(C + rows[:, None] * _N + tl.arange(0, _N)[None, :], total)


@triton.jit
def _split_depth(A, B, C):
    C.atomic_add([0, 0], tl.dot(A.load([0, tl.program_id(0) * _SIDE]), B.load([0, tl.program_id(0) * _SIDE]).T))


@triton.jit
def _attention(Q, K, V, out):
    top = tl.program_id(0) * _SIDE
    q, greatest, total = Q.load([top, 0]), tl.full((_SIDE,), -1e30, tl.float32), tl.zeros((_SIDE,), tl.float32)
    sums = tl.zeros((_SIDE, _SIDE), tl.float32)
    for left in range(0, top + 1, _SIDE):
        scores = tl.dot(q, K.load([left, 0]).T) / 64
        scores = tl.where(top + tl.arange(0, _SIDE)[:, None] >= left + tl.arange(0, _SIDE)[None, :], scores, -1e30)
        new = tl.maximum(greatest, tl.max(scores, 1))
        weights, decay = tl.exp(scores - new[:, None]), tl.exp(greatest - new)
        sums = tl.dot(weights.to(q.dtype), V.load([left, 0]), sums * decay[:, None])
        greatest, total = new, total * decay + tl.sum(weights, 1)
    out.store([top, 0], sums / total[:, None])


def _attend(q, k, v, out):
    weights = np.tril(np.exp(q @ k.T / 64))
    return weights @ v / weights.sum(axis=1, keepdims=True)


@triton.jit
def _flip(X, out):
    at = tl.program_id(0)
    out.store([at, 0, 0], X.load([at, 0, 0]).permute(0, 2, 1) + 1)


@triton.jit
def _add_in_place(X, out):
    """Every warp loads the one cell that a single thread then stores."""
    cell = out + tl.program_id(0)
    tl.store(cell, tl.load(cell) + tl.load(X + tl.program_id(0)))


_TILES = {0: (128, 64), 1: (N, 64), 2: (128, N)}
case("wgmma_bf16", _by_pointers, _factors(BF16), _product, 2, num_warps=8, num_stages=3)
case("wgmma_tf32", _by_pointers, _factors(np.float32), _product, 2, num_stages=2)
case("wgmma_fp8", _by_pointers, _factors(ml_dtypes.float8_e4m3fn), _product, 2)
case("wgmma_int8", _by_pointers, _factors(np.int8, np.int32), _product, 2)
case("wgmma_cluster", _by_pointers, _factors(np.float16), _product, 2, num_ctas=2)
case("host_descriptors", _by_descriptors, _factors(np.float16, np.float16, rows=700), _product, 2, _TILES)
case(
    "own_descriptors",
    _by_own_descriptors,
    _factors(BF16, BF16),
    _all_but_nine,
    2,
)
case("cluster_descriptors", _by_own_descriptors, _factors(BF16, BF16), _all_but_nine, 2, num_ctas=2)
case("roles", _in_roles, _factors(np.float16), _product, 2)
case("split_depth", _split_depth, _factors(BF16, rows=128), _product, 5, _TILES)
case(
    "attention",
    _attention,
    lambda: [*(small(192, 64, dtype=np.float16, seed=each) for each in range(3)), np.zeros((192, 64), np.float32)],
    _attend,
    3,
    dict.fromkeys(range(4), (64, 64)),
    tolerance=2**-9,  # the weights are rounded to float16, and the values reach 4
)
case(
    "flip",
    _flip,
    lambda: [small(3, 28, 20, dtype=np.int32), np.zeros((3, 20, 28), np.int32)],
    lambda x, out: x.swapaxes(1, 2) + 1,
    3,
    dict.fromkeys(range(2), (1, 32, 32)),
)
case("add_in_place", _add_in_place, lambda: [small(9, dtype=np.int32, seed=each) for each in (1, 2)], np.add, 9)
