"""Random programs with loops, divergence, Python constants and high register pressure.

WARPSMITH_PROGRAMS sets how many, and WARPSMITH_FIRST_PROGRAM the first seed; `pytest -n` spreads them over cores.
One in eight is held to so few registers that most spill, or every one with WARPSMITH_SPILLS=1.
With a GPU, each must also give the emulator's bits there.
"""

import os

import numpy as np
import pytest

from support.numpy_builder import NumpyBuilder
from support.random_programs import BLOCKS, SHARED_BYTES, THREADS, arguments, random_kernel, run_program
from warpsmith.builder import F32, U32, U64
from warpsmith.garbage import without_collection

FIRST, COUNT = int(os.environ.get("WARPSMITH_FIRST_PROGRAM", "0")), int(os.environ.get("WARPSMITH_PROGRAMS", "200"))
SEEDS, BATCH = range(FIRST, FIRST + COUNT), 25
each_batch = pytest.mark.parametrize("seeds", [SEEDS[at : at + BATCH] for at in range(0, COUNT, BATCH)], ids=str)
SPILLING = int(os.environ.get("WARPSMITH_SPILLS", "8"))
pytestmark = pytest.mark.filterwarnings("ignore::warpsmith.SpillWarning")


def kernel_for(seed):
    return random_kernel(seed, registers=None if seed // 2 % SPILLING else 16 + seed % 13)  # exact blocks keep some


def evaluate_with_numpy(seed):
    out, scratch, source, *numbers = arguments(seed)
    k = NumpyBuilder(BLOCKS, THREADS)
    scalars = [k.const(kind, number) for kind, number in zip((U32, U64, F32), numbers, strict=True)]
    with np.errstate(all="ignore"):
        run_program(seed, k, k.maths, *map(k.parameter, (out, scratch, source)), scalars)
    return np.hstack([out, scratch])


def emulate(kernel, seed, arch):
    args = arguments(seed)
    kernel.emulate(*args, grid=BLOCKS, shared=SHARED_BYTES, arch=arch)
    return np.hstack(args[:2])


@without_collection()
def failures(seeds, agrees):
    """One bad seed does not hide the rest of its batch."""
    found = {}
    for seed in seeds:
        try:
            found |= {} if agrees(seed) else {seed: "the results differ"}
        except Exception as error:
            found[seed] = repr(error)
    return found


@each_batch
def test_emulator_matches_numpy(seeds):
    def agrees(seed):
        return (emulate(kernel_for(seed), seed, ["sm_90", "sm_86"][seed % 2]) == evaluate_with_numpy(seed)).all()

    assert failures(seeds, agrees) == {}


@each_batch
def test_gpu_matches_emulator(gpu, seeds):
    def agrees(seed):
        kernel, args = kernel_for(seed), arguments(seed)
        out, scratch, source = map(gpu.upload, args[:3])
        kernel.launch(out, scratch, source, *args[3:], grid=BLOCKS, shared=SHARED_BYTES)
        return (np.hstack([out.read(), scratch.read()]) == emulate(kernel, seed, gpu.chip)).all()

    assert failures(seeds, agrees) == {}
