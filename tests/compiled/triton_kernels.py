"""Kernels in Triton, compiled without a GPU. Import this only where Triton is installed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from compiled.case import BLOCK, GRID, INDEX, THREADS, TYPES, by, first, inputs
from warpsmith.runtime import load

_ELEMENTS = {"int": "i32", "i64": "i64", "float": "fp32", "double": "fp64", "half": "fp16", "bf16": "bf16"}
_SIDE = tl.constexpr(16)
_ROW = tl.constexpr(BLOCK)
CASES = {}


@dataclass(frozen=True)
class TritonCase:
    kernel: triton.JITFunction
    types: tuple[str, str]
    reference: Callable
    ulps: float

    def arguments(self):
        return [*inputs(self.types[0], True).copy(), np.zeros(THREADS, TYPES[self.types[1]])]

    def compiled(self, arch):
        given, result = (f"*{_ELEMENTS[each]}" for each in self.types)
        aligned = {(at,): [["tt.divisibility", 16]] for at in range(4)}
        source = triton.compiler.ASTSource(
            self.kernel, {"A": given, "B": given, "C": given, "out": result}, attrs=aligned
        )
        return load(triton.compile(source, GPUTarget("cuda", int(arch[3:]), 32), {"num_warps": 2}))

    def launch(self, kernels, arguments):
        kernels[self.kernel.__name__].launch(*arguments, grid=GRID)


def case(types, reference, ulps=0):
    """Two programs run the kernel, on three arrays of small numbers."""

    def register(function):
        pair = types.split()[0], types.split()[-1]
        CASES[f"triton_{function.__name__}"] = TritonCase(triton.jit(function), pair, reference, ulps)

    return register


@triton.jit
def _row():
    return tl.program_id(0) * _ROW + tl.arange(0, _ROW)


@triton.jit
def _square():
    return tl.arange(0, _SIDE)[:, None] * _SIDE + tl.arange(0, _SIDE)[None, :]


def _matrix(x):
    return x.astype(float).reshape(16, 16)


@case("float", lambda a, b, c: np.where(INDEX < 201, a + b, 0))
def masked_sum(A, B, C, out):
    i = _row()
    tl.store(out + i, tl.load(A + i, i < 201) + tl.load(B + i, i < 201), i < 201)


@case("float", lambda a, b, c: np.exp(a.astype(float)) / by(BLOCK, np.sum, np.exp(a.astype(float))), 16)
def softmax(A, B, C, out):
    x = tl.load(A + _row())
    e = tl.exp(x - tl.max(x))
    tl.store(out + _row(), e / tl.sum(e))


@case("bf16", lambda a, b, c: (x := a.astype(float)) / np.sqrt(by(BLOCK, np.mean, x * x)) * b.astype(float), 1)
def rms_norm(A, B, C, out):
    x = tl.load(A + _row()).to(tl.float32)
    tl.store(out + _row(), x * tl.rsqrt(tl.sum(x * x) / _ROW) * tl.load(B + _row()))


@case("half", lambda a, b, c: [x * (1 + math.erf(x / 4)) for x in a.tolist()], 1)
def gelu(A, B, C, out):
    x = tl.load(A + _row()).to(tl.float32)
    tl.store(out + _row(), x * (1 + tl.erf(x / 4)))


@case("int", lambda a, b, c: a.reshape(-1, BLOCK).cumsum(axis=1))
def scan(A, B, C, out):
    tl.store(out + _row(), tl.cumsum(tl.load(A + _row()), 0))


@case("float", lambda a, b, c: np.sort(a.reshape(-1, BLOCK)))
def sort(A, B, C, out):
    tl.store(out + _row(), tl.sort(tl.load(A + _row())))


@case("float int", lambda a, b, c: first(a.reshape(-1, BLOCK).argmax(axis=1)))
def argmax(A, B, C, out):
    tl.store(out + tl.program_id(0), tl.argmax(tl.load(A + _row()), 0))


@case("int", lambda a, b, c: np.bincount((a & 127) + INDEX // BLOCK * BLOCK, minlength=THREADS))
def histogram(A, B, C, out):
    tl.store(out + _row(), tl.histogram(tl.load(A + _row()) & 127, _ROW))


@case("float", lambda a, b, c: np.bincount(b.astype(int) & 7, a, THREADS))
def scatter_add(A, B, C, out):
    tl.atomic_add(out + (tl.load(B + _row()).to(tl.int32) & 7), tl.load(A + _row()))


@case("i64", lambda a, b, c: np.trunc(a * 2**33 / (b | 1)))
def divide(A, B, C, out):
    tl.store(out + _row(), (tl.load(A + _row()) << 33) // (tl.load(B + _row()) | 1))


@case("double", lambda a, b, c: np.log(abs(a) + 2) / (b + 7), 3)
def doubles(A, B, C, out):
    tl.store(out + _row(), tl.log(tl.abs(tl.load(A + _row())) + 2) / (tl.load(B + _row()) + 7))


@case("half", lambda a, b, c: _matrix(a).T)
def transpose(A, B, C, out):
    tl.store(out + _square(), tl.trans(tl.load(A + _square())))


def _dot(A, B, C, out):
    tl.store(out + _square(), tl.dot(tl.load(A + _square()), tl.load(B + _square())))


for _type in ("half", "bf16", "float"):
    CASES[f"triton_dot_{_type}"] = TritonCase(
        triton.jit(_dot), (_type, "float"), lambda a, b, c: _matrix(a) @ _matrix(b), 0
    )


@case("half float", lambda a, b, c: sum(_matrix(np.roll(a, -16 * k)) @ _matrix(b) for k in range(6)))
def pipelined_dot(A, B, C, out):
    total = tl.zeros((_SIDE, _SIDE), tl.float32)
    for k in tl.range(6, num_stages=3):
        rows = (tl.arange(0, _SIDE)[:, None] + k) % _SIDE
        total = tl.dot(tl.load(A + rows * _SIDE + tl.arange(0, _SIDE)[None, :]), tl.load(B + _square()), total)
    tl.store(out + _square(), total)
