"""Change a compiled kernel without its source: cubin to text, an edit, and back.

From a shell, the same steps are `warpsmith disasm`, `warpsmith asm` and `warpsmith check`.
"""

import re

import numpy as np

import warpsmith as ws


@ws.kernel(threads=32)
def triple(k: ws.Builder, p: ws.Ptr[ws.F32]) -> None:
    k.store(p + k.thread_id.x, k.load(p + k.thread_id.x) * 3)


def run(cubin: bytes) -> np.ndarray:
    values = device.upload(np.arange(-16, 16, dtype=np.float32))
    ws.load(cubin)["triple"].launch(values, grid=1)
    return values.read()


device = ws.open_device()
original = triple.build(device.chip).cubin  # one from nvcc, or Triton's compiled.asm["cubin"], works the same way
listing = ws.disassemble_cubin(original)
assert ws.assemble_cubin(listing) == original

# Clamp the product at zero. The new line has no control prefix, so all stalls and waits are worked out afresh.
product = re.search(r"FMUL (R\d+),.*\n", listing)
assert product
patched = ws.assemble_cubin(listing.replace(product[0], f"{product[0]}FMNMX {product[1]}, {product[1]}, RZ, !PT\n"))

assert not ws.check(patched)
assert (run(patched) == np.maximum(run(original), 0)).all()
print(
    *[line for line in ws.disassemble_cubin(patched).splitlines() if line.endswith(";") and "NOP" not in line], sep="\n"
)
