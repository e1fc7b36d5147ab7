"""One bare MUFU on an sm_90 card. nvcc builds the kernel and CuPy launches it."""

import functools
import subprocess
import tempfile
from pathlib import Path

import cupy

from warpsmith.asm import assemble, disassemble
from warpsmith.cubin import read_cubin
from warpsmith.isa.chips import SM90
from warpsmith.isa.kinds import Array

THREADS = 256
SOURCE = """
extern "C" __global__ void probe(float *x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x[blockIdx.x * blockDim.x + threadIdx.x]));
}
"""


@functools.cache
def _compiled() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.cu").write_text(SOURCE)
        subprocess.run(["nvcc", f"-arch={SM90}", "-cubin", "probe.cu"], cwd=folder, check=True)
        return Path(folder, "probe.cubin").read_bytes()


@functools.cache
def _kernel(function: str) -> cupy.RawKernel:
    """PTX has no bare SIN or COS, so every function is patched in over EX2."""
    (image,) = read_cubin(_compiled())
    patched = assemble(disassemble(image.code, SM90).replace("MUFU.EX2", f"MUFU.{function}"), SM90)
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(_compiled().replace(image.code, patched))
        return cupy.RawModule(path=file.name).get_function("probe")


def name() -> str:
    return cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()


def evaluate(function: str, arguments: Array) -> Array:
    """The card's results for float32 arguments, whose number is a multiple of `THREADS`."""
    values = cupy.asarray(arguments)
    _kernel(function)((values.size // THREADS,), (THREADS,), (values,))
    return values.get()
