"""Small kernels written as text, so that the runtime is tested apart from the builder."""

import functools

import numpy as np

from warpsmith.asm import assemble
from warpsmith.cubin import lay_out_params, make_image
from warpsmith.isa.codec import decode_all
from warpsmith.runtime import MatrixParam, Pointer, Program, Scalar

U32 = np.dtype(np.uint32)
_SCOREBOARDED = ("S2R", "LDG", "LDS")


class TextKernel:
    """`{name}` is a parameter's first word, `{name[1]}` its second, and `{shared}` the first shared byte."""

    def __init__(self, name, params, text, threads=(32, 1, 1), shared_bytes=0):
        self.name, self.params, self.text = name, tuple(params), text
        self.threads, self.shared_bytes = threads, shared_bytes
        self.program = functools.cache(self._program)

    def _program(self, chip):
        slots = lay_out_params([size for param in self.params for size in param.sizes])
        places, at = {}, 0
        for param in self.params:
            places[param.name] = _Words(chip.param_offset + slots[at].offset)
            at += len(param.sizes)
        lines = self.text.format(shared=hex(chip.shared_base), **places).strip().splitlines()
        code = assemble("\n".join(_safely(line.strip()) for line in [*lines, "EXIT"]), chip)
        image = make_image(self.name, chip, decode_all(code, chip), code, slots, self.shared_bytes, self.threads)
        return Program(image, self.params)


class _Words:
    def __init__(self, offset):
        self.offset = offset

    def __getitem__(self, word):
        return f"c[0x0][{self.offset + 4 * word:#x}]"

    def __str__(self):
        return self[0]


def _safely(line):
    read, write = ("1", "-") if line.startswith("ST") else ("-", "0" if line.startswith(_SCOREBOARDED) else "-")
    return f"[B01----:R{read}:W{write}:Y:S15] {line}"


def source(name, dtype=U32, align=4, **options):
    return Pointer(name, np.dtype(dtype), align, reads=True, writes=False, **options)


def result(name, dtype=U32, align=4):
    return Pointer(name, np.dtype(dtype), align, reads=False, writes=True)


def _thread_below(count):
    """R0 = the thread's index in the grid, which exits unless that is below `count`; R1 = 4."""
    return f"""
    S2R R0, SR_CTAID.X
    S2R R1, SR_TID.X
    IMAD R0, R0, c[0x0][0x0], R1
    ISETP.GE.U32.AND P0, PT, R0, {count}, PT
    @P0 EXIT
    MOV R1, 0x4"""


_ADD = f"""{_thread_below("{n}")}
    IMAD.WIDE.U32 R2, R0, R1, {{x}}
    LDG.E R4, [R2]
    IMAD.WIDE.U32 R2, R0, R1, {{y}}
    LDG.E R5, [R2]
    IADD3 R4, R4, R5, RZ
    IMAD.WIDE.U32 R2, R0, R1, {{out}}
    STG.E [R2], R4"""
_ADD_PARAMS = [result("out"), source("x"), source("y"), Scalar("n", U32)]
add = TextKernel("add", _ADD_PARAMS, _ADD)
add_any_block = TextKernel("add", _ADD_PARAMS, _ADD, threads=None)

gather = TextKernel(
    "gather",
    [result("out"), source("x", strided=True), Scalar("stride", np.dtype(np.int32)), Scalar("n", U32)],
    f"""{_thread_below("{n}")}
    IMAD R4, R0, {{stride}}, RZ
    IMAD.WIDE R2, R4, R1, {{x}}
    LDG.E R4, [R2]
    IMAD.WIDE.U32 R2, R0, R1, {{out}}
    STG.E [R2], R4""",
)


def echo(param, words):
    """A kernel that stores these words of its second parameter in its first."""
    stores = "".join(f"\nMOV R4, {{{param.name}[{word}]}}\nSTG.E [R2+{4 * at:#x}], R4" for at, word in enumerate(words))
    return TextKernel("echo", [result("out"), param], "MOV R2, {out}\nMOV R3, {out[1]}" + stores, threads=(1, 1, 1))


shape_of_matrix = echo(MatrixParam("m", U32, 4, reads=True, writes=False), words=[2, 3])


def reverse_through_shared(static_bytes):
    """out[i] = 31 - i, by way of the shared words from byte `at` on."""
    return TextKernel(
        "reverse",
        [result("out"), Scalar("at", U32)],
        _thread_below("0x20")
        + """
        IMAD R2, R0, R1, {at}
        STS [R2+{shared}], R0
        BAR.SYNC.DEFER_BLOCKING 0x0
        IADD3 R2, -R0, 0x1f, RZ
        IMAD R2, R2, R1, {at}
        LDS R4, [R2+{shared}]
        IMAD.WIDE.U32 R2, R0, R1, {out}
        STG.E [R2], R4""",
        shared_bytes=static_bytes,
    )


class Foreign:
    """An array from a library that we know only through DLPack."""

    def __init__(self, array):
        self.__dlpack_device__, self._array = array.__dlpack_device__, array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)
