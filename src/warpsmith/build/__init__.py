"""The kernel builder: ordinary Python calls, traced into the IR."""

from warpsmith.build import convert as _convert  # noqa: F401  (registers the conversions)
from warpsmith.build import maths
from warpsmith.build.arrays import Matrix, Shared
from warpsmith.build.builder import Builder
from warpsmith.build.built import Built
from warpsmith.build.exact import Label, magnitude, mem, negated, reuse
from warpsmith.build.floats import F32, F64
from warpsmith.build.integers import I32, U32
from warpsmith.build.kernel import Kernel, kernel
from warpsmith.build.narrow import BF16, F16, I8, I16, U8, U16, BF16x2, F16x2
from warpsmith.build.pointers import Ptr
from warpsmith.build.records import Record
from warpsmith.build.signature import At, Holding, ReadOnly, Strided, WriteOnly
from warpsmith.build.tensor_map import TensorMap
from warpsmith.build.values import Bool, Value
from warpsmith.build.wide import I64, U64

__all__ = [
    "BF16",
    "F16",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "U8",
    "U16",
    "U32",
    "U64",
    "At",
    "BF16x2",
    "Bool",
    "Builder",
    "Built",
    "F16x2",
    "Holding",
    "Kernel",
    "Label",
    "Matrix",
    "Ptr",
    "ReadOnly",
    "Record",
    "Shared",
    "Strided",
    "TensorMap",
    "Value",
    "WriteOnly",
    "kernel",
    "magnitude",
    "maths",
    "mem",
    "negated",
    "reuse",
]
