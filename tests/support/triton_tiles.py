"""Triton kernels that double a matrix through tensor descriptors."""

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


def described(*matrices):
    return [TensorDescriptor.from_tensor(each, [64, 64]) for each in matrices]


@triton.jit
def double_described(out, x):
    out.store([tl.program_id(0) * 64, 0], 2 * x.load([tl.program_id(0) * 64, 0]))


@triton.jit
def describe_and_double(out, x, rows):
    target = tl.make_tensor_descriptor(out, [rows, 64], [64, 1], [64, 64])
    double_described(target, tl.make_tensor_descriptor(x, [rows, 64], [64, 1], [64, 64]))
