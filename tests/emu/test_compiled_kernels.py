"""The checks on nvcc's code: silent on correct kernels, and not on the same kernels with a line left out."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

import warpsmith as ws
from support import corpus
from support.vendor import nvcc

IDIOMS = Path(__file__).with_name("idioms.cu").read_text()
CORPUS = (Path(corpus.__file__).with_name("corpus.cu")).read_text()
# These were written to be compiled and not run: they read shared memory unwritten, or share one output.
FAULTY = {"warp_exchanges": "undefined", "tensor_pipeline": "undefined", "transpose": "data race"}


def kernels_in(source):
    return dict(re.findall(r"(?m)^KERNEL (\w+)\((.*?)\) \{", source))


def argument(declaration):
    if "*" in declaration:
        return np.zeros(2**14, np.float32) if "const" not in declaration else np.arange(2**14, dtype=np.int32) % 7
    return 1.5 if re.search("float|double", declaration) else 8


def verdict(cubin, source, name, arch, grid, block):
    """The first line of the fault, if there is one."""
    args = [argument(each) for each in kernels_in(source)[name].split(",")]
    try:
        with ws.emulate(arch):
            ws.load(cubin)[name].launch(*args, grid=grid, block=block)
    except ws.KernelFault as fault:
        if re.search("cannot run|is not loaded", str(fault)):
            pytest.skip(str(fault).splitlines()[0])
        return str(fault)
    return None


@pytest.mark.parametrize("arch", corpus.TARGETS)
@pytest.mark.parametrize("name", sorted(kernels_in(CORPUS).keys() - FAULTY))
def test_the_corpus_raises_no_alarm(name, arch):
    block = {"block_sum": 256, "register_tiles": 256, "bit_counts": 32, "store_runs": 8}.get(name, 64)
    assert verdict(corpus.compiled(arch, 3), CORPUS, name, arch, 1, block) is None


@functools.cache
def idioms(arch, broken):
    return nvcc(IDIOMS, arch, f"-DBROKEN={int(broken)}")


@pytest.mark.parametrize("arch", corpus.TARGETS)
@pytest.mark.parametrize(("expected", "name"), re.findall(r"(?m)^// Broken: (.*)\nKERNEL (\w+)", IDIOMS))
def test_an_idiom_passes_until_it_is_broken(expected, name, arch):
    assert verdict(idioms(arch, False), IDIOMS, name, arch, 5, 128) is None
    assert expected in (verdict(idioms(arch, True), IDIOMS, name, arch, 5, 128) or "no fault")
