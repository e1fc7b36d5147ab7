"""A feature that only calls the hooks is checked. Here a tool stands in for one that works in the background."""

import numpy as np
import pytest

from support.emulated import each_thread, fault
from warpsmith.emu.hooks import Monitor, Verb


class Background(Monitor):
    """Makes each LDS asynchronous, in its read of memory and in its result, until the next NOP."""

    def __init__(self, wave):
        self.loads = []

    def accessed(self, wave, access):
        if access.verb is Verb.LOAD and "LDS" in wave.context.program.text(wave.pc):
            self.loads.append((access, wave.context.program.instructions[wave.pc].writes(), wave.present_masks != 0))
            for monitor in wave.monitors:
                monitor.started(wave, access)
                monitor.promised(wave, *self.loads[-1][1:])

    def around(self, step):
        def waiting(wave):
            while self.loads and wave.context.program.text(wave.pc) == "NOP":
                access, registers, warps = self.loads.pop()
                for monitor in wave.monitors:
                    monitor.landed(wave, access)
                    monitor.delivered(wave, registers, warps)
            step(wave)

        return waiting


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("MOV R6, R5", "R5 is used before the wait for its asynchronous result"),
        ("MOV R5, R1", "R5 is used before the wait for its asynchronous result"),
        ("STS [R0.X4+0x400], R1", "comes before the wait for an asynchronous read there"),
    ],
)
def test_what_is_in_use_is_left_alone_until_the_wait(use, message):
    body = "STS [R0.X4+0x400], R1\nLDS R5, [R0.X4+0x400]\nLDS R5, [R0.X4+0x400]\n{}\n{}\nMOV R4, R5"
    options = {"grid": 2, "shared": 128, "watch": [Background]}
    assert (each_thread(body.format("NOP", use), **options) == np.arange(64)).all()
    assert message in fault(body.format(use, "NOP"), **options)
