"""Schedule by hand, forget a wait, and let the checker say which.

A GPU does not wait for a load by itself. The load raises a scoreboard, and whoever needs its result must wait on that.
"""

import numpy as np

import warpsmith as ws
from warpsmith import F32, SB0, Builder, Ctl, Ptr, R, mem


def make_square(waits: bool) -> ws.Kernel:
    @ws.kernel(threads=1)
    def square(k: Builder, p: Ptr[F32]) -> None:
        address, (x, y) = k.pin(p, R[2:4]), k.reserve(F32, R[4:6])
        with k.exact() as asm:  # these instructions, in this order, with these control words
            asm.LDG(x, mem(address), ctl=Ctl(write=SB0, stall=2))
            asm.FMUL(y, x, x, ctl=Ctl(wait=[SB0] if waits else [], stall=1))
        k.store(p, y)

    return square


try:
    make_square(waits=False).build("sm_90")
except ws.HazardError as error:
    print(f"Without the wait, a GPU would square whatever R4 held before. The build says:\n\n{error}\n")
else:
    raise AssertionError("the checker missed the hazard")

number = ws.open_device().upload(np.array([7], np.float32))
make_square(waits=True).launch(number, grid=1)
assert number.read()[0] == 49
print("With it, 7 squared is 49.")
