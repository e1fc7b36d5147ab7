"""What ptxas makes of the kernels in corpus.cu."""

import functools
from pathlib import Path

from support.vendor import nvcc

SOURCES = sorted(Path(__file__).parent.glob("*.cu"))
TARGETS = ("sm_86", "sm_90")
BUILDS = [*((arch, level) for arch in TARGETS for level in (0, 1, 3)), ("sm_80", 3), ("sm_89", 3)]


@functools.cache
def compiled(arch, level):
    return nvcc(Path(__file__).with_name("corpus.cu").read_text(), arch, "-Xptxas", f"-O{level}")
