"""The frame of every CUDA kernel here: thread `i` gets `a`, `b` and `c` from three arrays, and sets `out[i]`.

`out` starts as zeros.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from hardware import values

BLOCK, GRID = 128, 2
THREADS = BLOCK * GRID
INDEX = np.arange(THREADS)
LANE, THREAD = INDEX % 32, INDEX % BLOCK
TYPES = {
    "int": np.int32,
    "u32": np.uint32,
    "i64": np.int64,
    "u64": np.uint64,
    "float": np.float32,
    "double": np.float64,
    "half": np.float16,
    "bf16": ml_dtypes.bfloat16,
}
HEADER = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
typedef unsigned u32; typedef long long i64; typedef unsigned long long u64; typedef __nv_bfloat16 bf16;
#define SHARED(p) ((u32)__cvta_generic_to_shared(p))
"""


@functools.cache
def inputs(type, tame):
    """Corner cases or, if `tame`, small numbers: whole ones for integers, and sixteenths for floats."""
    dtype = np.dtype(TYPES[type])
    if tame:
        whole = np.random.RandomState(1).randint(0 if dtype.kind == "u" else -100, 100, (3, THREADS))
        return (whole if dtype.kind in "iu" else whole / 16).astype(dtype)
    rows = values.rows("integer" if dtype.kind in "iu" else dtype.name)[:THREADS]
    return np.stack([rows[:, at : at + 4].copy().view(dtype)[:, 0] for at in (0, 4, 8)])


@dataclass(frozen=True)
class Case:
    name: str
    types: str
    """That of the inputs and, if it differs, that of the output."""
    body: str
    """An expression for `out[i]`, or statements, which also see `A`, `B`, `C`, `t` and `lane`."""
    reference: Callable
    ulps: float = 0
    tame: bool = False
    before: str = ""
    """Declarations that the kernel needs."""

    @property
    def source(self):
        given, result = self.types.split()[0], self.types.split()[-1]
        return f"""{self.before}
extern "C" __global__ void k_{self.name}(const {given} *A, const {given} *B, const {given} *C, {result} *out) {{
    int t = threadIdx.x, lane = t % 32, i = blockIdx.x * {BLOCK} + t;
    {given} a = A[i], b = B[i], c = C[i];
    {self.body if ";" in self.body else f"out[i] = {self.body};"}
}}"""

    def arguments(self):
        return [*inputs(self.types.split()[0], self.tame).copy(), np.zeros(THREADS, TYPES[self.types.split()[-1]])]

    def launch(self, kernels, arguments):
        kernels[f"k_{self.name}"].launch(*arguments, grid=GRID, block=BLOCK)


def assert_matches(case, got):
    """Equal to the reference, or within its `ulps`. Any NaN matches any other: the card's record tells them apart."""
    with np.errstate(all="ignore"):
        expected = np.asarray(case.reference(*case.arguments()[:3])).astype(got.dtype).reshape(got.shape)
        if got.dtype.kind in "iu":
            np.testing.assert_array_equal(got, expected)
        else:
            limits = ml_dtypes.finfo(got.dtype)
            rtol, atol = (case.ulps * float(each) for each in (limits.eps, limits.smallest_subnormal))
            np.testing.assert_allclose(got.astype(float), expected.astype(float), rtol, atol)


def each(function):
    """A reference that works on one thread's Python numbers. Whole results wrap to 64 bits."""

    def reference(a, b, c):
        results = [function(*numbers) for numbers in zip(a.tolist(), b.tolist(), c.tolist(), strict=True)]
        return np.array([n % 2**64 for n in results], np.uint64) if isinstance(results[0], int) else results

    return reference


def by(size, reduce, x):
    """Each group of `size` threads' reduction, for all of them."""
    return np.repeat(reduce(x.reshape(-1, size), axis=1), size)


def first(x):
    """For a kernel that sets only the start of `out`."""
    return np.pad(np.atleast_1d(x), (0, THREADS - np.size(x)))
