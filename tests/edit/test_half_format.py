import ml_dtypes
import numpy as np
import pytest

import warpsmith as ws
from support.kernels import run
from support.vendor import nvcc
from warpsmith import BF16, F16, F32, U32, F16x2, Ptr
from warpsmith.cubin import make_image, read_cubin, write_cubin
from warpsmith.isa.codec import decode_all

BFLOAT = ml_dtypes.bfloat16
PATTERNS = np.arange(2**16, dtype=np.uint16)


def thread(k):
    return k.block_id.x * 128 + k.thread_id.x


@ws.kernel(threads=128)
def widen(k, out: Ptr[F32], x: Ptr[F16]):
    k.store_vec(out + 2 * thread(k), [each.to(F32) for each in k.load_vec(x + 2 * thread(k), 2)])


@ws.kernel(threads=128)
def narrow(k, out: Ptr[F16], x: Ptr[F32]):
    k.store_vec(out + 2 * thread(k), [each.to(F16) for each in k.load_vec(x + 2 * thread(k), 2)])


@ws.kernel(threads=128)
def copy(k, out: Ptr[F16], x: Ptr[F16]):
    k.store_vec(out + 2 * thread(k), k.load_vec(x + 2 * thread(k), 2))


@ws.kernel(threads=128)
def square(k, out: Ptr[F16], x: Ptr[F16]):
    pair = k.load(x.cast(F16x2) + thread(k))
    k.store(out.cast(F16x2) + thread(k), pair * pair)


def make_product(element):
    @ws.kernel(threads=32)
    def product(k, out: Ptr[F32], a: Ptr[element], b: Ptr[element]):
        """Each lane's fragments are stored together."""
        lane, sums = k.lane_id, [k.var(F32, 0.0) for _ in range(4)]
        fragments = k.load_vec(a.cast(U32) + 4 * lane, 4), k.load_vec(b.cast(U32) + 2 * lane, 2)
        k.asm.HMMA(sums, *fragments, ws.RZ, bf16=element is BF16)
        k.store_vec(out + 4 * lane, sums)

    return product


def cubin_of(lines, chip=ws.SM86):
    """A line without a control word gets the longest stall."""
    text = "\n".join(each if each[0] == "[" else f"[B------:R-:W-:Y:S15] {each}" for each in [*lines, "EXIT"])
    code = ws.assemble(text, chip.name)
    return write_cubin([make_image("probe", chip, list(filter(None, decode_all(code, chip))), code)])


def test_every_pattern_widens_exactly(device):
    out, _ = run(device, ws.to_bfloat16(widen), np.zeros(2**16, np.float32), PATTERNS.view(BFLOAT), grid=256)
    np.testing.assert_array_equal(out.view(np.uint32), PATTERNS.astype(np.uint32) << 16)


@pytest.mark.parametrize("below", [0, 0x7FFF, 0x8000, 0x8001])
def test_every_pattern_packs_to_the_nearest(device, below):
    x = (PATTERNS.astype(np.uint32) << 16 | below).view(np.float32)
    out, _ = run(device, ws.to_bfloat16(narrow), np.zeros(2**16, BFLOAT), x, grid=256)
    with np.errstate(invalid="ignore"):
        expected = np.where(np.isnan(x), 0x7FFF, x.astype(BFLOAT).view(np.uint16))
    np.testing.assert_array_equal(out.view(np.uint16), expected)


def test_every_pattern_moves_as_bits(device):
    out, _ = run(device, ws.to_bfloat16(copy), np.zeros(2**16, BFLOAT), PATTERNS.view(BFLOAT), grid=256)
    np.testing.assert_array_equal(out.view(np.uint16), PATTERNS)


def test_a_product_becomes_the_one_written_for_bfloat16(device):
    moved, native = ws.to_bfloat16(make_product(F16)), make_product(BF16)
    assert moved.build(device.chip).receipt == native.build(device.chip).receipt
    a, b = np.full(256, 2.0**40, BFLOAT), np.full(128, 3, BFLOAT)
    assert np.all(run(device, moved, np.zeros(128, np.float32), a, b)[0] == 16 * 3 * 2.0**40)


TWINS = {
    "@P1 F2FP.PACK_AB R0, R1, R2": "@P1 F2FP.BF16.PACK_AB R0, R1, R2",
    "@!P2 HADD2.F32 R3, -RZ, R0.H0_H0": "@!P2 PRMT R3, RZ, 0x5410, R0",
    "[B0-----:R-:W-:-:S05] HADD2.F32 R3, -RZ, R0.reuse.H1_H1": "[B0-----:R-:W-:-:S05] PRMT R3, RZ, 0x7610, R0.reuse",
    "HMMA.1688.F32 R12, R4, R8, R12": "HMMA.1688.F32.BF16 R12, R4, R8, R12",
    "@P0 HMMA.16816.F32 R16, R4, R8, RZ": "@P0 HMMA.16816.F32.BF16 R16, R4, R8, RZ",
}
KEPT = [
    "HFMA2.BF16_V2 R20, R1, R2, R3",
    "F2FP.BF16.PACK_AB R20, R1, R2",
    "HFMA2 R21, -RZ, RZ, 1.875, 0",
    "@P3 PRMT R22, R1, 0x5410, R2",
    "FADD R23, R21, R2",
]


@pytest.mark.parametrize("chip", [ws.SM86, ws.SM90])
def test_only_the_three_kinds_change(chip):
    before, after = (cubin_of([*KEPT, *lines], chip) for lines in (TWINS, TWINS.values()))
    assert ws.to_bfloat16(before) == after
    assert ws.to_bfloat16(after) == after
    assert (ws.half_counts(before), ws.half_counts(after)) == ((5, 2), (0, 7))


@pytest.mark.parametrize(
    "line",
    [
        "HADD2 R0, R1, R2",
        "HMUL2 R0, R1, R2",
        "HFMA2 R0, R1, 1, 1, R3",
        "HFMA2.MMA R0, R1, R2, R3",
        "HMNMX2 R0, R1, R2, PT",
        "HADD2.F32 R0, -RZ, -R1.H0_H0",
        "HADD2.F32 R0, R2.H0_H0, R1.H0_H0",
        "HADD2.F32.SAT R0, -RZ, R1.H0_H0",
        "HADD2.F32 R0, -RZ, |R1|.H1_H1",
        "HADD2.F32 R0, -RZ, c[0x0][0x210].H0_H0",
    ],
)
def test_arithmetic_without_a_twin_is_refused(line):
    cubin = cubin_of(["NOP", line], ws.SM90)
    assert ws.half_counts(cubin) == (1, 0)
    with pytest.raises(ws.HalfFormatError, match=f"no bfloat16 twin:\n +0x0010  {line.split()[0]}"):
        ws.to_bfloat16(cubin)


def test_a_refusal_names_the_python_line():
    with pytest.raises(ws.HalfFormatError, match=r"test_half_format.py:\d+ in square"):
        ws.to_bfloat16(square).build("sm_90")


def test_an_unknown_word_is_refused():
    cubin = cubin_of(["NOP"])
    with pytest.raises(ws.HalfFormatError, match="0x0000 of probe is not a known"):
        ws.to_bfloat16(cubin.replace(read_cubin(cubin)[0].code[:16], b"\xff" * 16))


def test_hazards_are_checked_again():
    def widening(stall):
        return cubin_of([f"[B------:R-:W-:-:S0{stall}] HADD2.F32 R0, -RZ, R3.H0_H0", "FADD R1, R0, R0"])

    assert not ws.check(ws.to_bfloat16(widening(5)))
    with pytest.raises(ws.HazardError, match="PRMT") as raised:
        ws.to_bfloat16(widening(4))
    assert [(each.kernel, each.kind, each.offset) for each in raised.value.findings] == [
        ("probe", "read-after-write", 16)
    ]


@pytest.mark.parametrize(
    "lines",
    [
        ["MOV R5, 0x3c003c00", "HMMA.1688.F32 R12, R4, R8, R12"],
        ["IMAD.MOV.U32 R1, RZ, RZ, 0xfc00", "@P0 MOV R1, R2", "MOV R3, R1", "HADD2.F32 R0, -RZ, R3.H0_H0"],
        ["HADD2.F32 R0, -RZ, R3.H0_H0", "SEL R3, R2, 0x3c00, P1", "@P0 BRA 0x0"],
    ],
)
def test_constant_halves_are_refused(lines):
    with pytest.raises(ws.HalfFormatError, match="uses a constant as binary16"):
        ws.to_bfloat16(cubin_of(lines))


@pytest.mark.parametrize("lines", [["MOV R1, 0x8000"], ["MOV R1, 0x3c00", "MOV R1, R2"], ["F2FP.PACK_AB R1, R2, 1"]])
def test_zeros_and_constants_that_are_not_halves_pass(lines):
    assert ws.half_counts(ws.to_bfloat16(cubin_of([*lines, "HADD2.F32 R0, -RZ, R1.H0_H0"]))).binary16 == 0


def test_a_stored_constant_is_refused():
    def make_fill(value):
        @ws.kernel(threads=32)
        def fill(k, out: Ptr[F16], flag: Ptr[U32]):
            k.store(out, value)
            k.store(flag, 1)

        return fill.build("sm_90")

    assert ws.to_bfloat16(make_fill(0.0)).receipt["parameters"][0]["dtype"] == "bfloat16"
    with pytest.raises(ws.HalfFormatError, match="uses a constant as binary16"):
        ws.to_bfloat16(make_fill(1.0))


def test_a_cubin_from_nvcc(device):
    source = """
    #include <cuda_fp16.h>
    extern "C" __global__ void triple(__half2 *x) {
        float2 pair = __half22float2(x[threadIdx.x]);
        x[threadIdx.x] = __floats2half2_rn(3 * pair.x, 3 * pair.y);
    }"""
    cubin = nvcc(source, device.chip.name)
    moved, values = ws.to_bfloat16(cubin), np.geomspace(1e-30, 1e30, 64).astype(BFLOAT)
    assert (ws.half_counts(cubin), ws.half_counts(moved), len(moved)) == ((3, 0), (0, 3), len(cubin))
    x = device.upload(values)
    ws.load(moved)["triple"].launch(x, grid=1, block=32)
    np.testing.assert_array_equal(x.read(), (3 * values.astype(np.float32)).astype(BFLOAT))


def test_a_cubin_with_a_jump_table():
    cases = " ".join(f"case {n}: v = __sinf(v) * {n}.5f; x[{99 + n}] = __float2half(v); break;" for n in range(12))
    body = f"float v = __half2float(x[threadIdx.x]); switch (n) {{ {cases} }} x[threadIdx.x] = __float2half(v);"
    cubin = nvcc(f"#include <cuda_fp16.h>\n__global__ void pick(__half *x, int n) {{ {body} }}", "sm_90")
    assert "BRX" in ws.disassemble_cubin(cubin)
    assert ws.half_counts(ws.to_bfloat16(cubin)) == (0, ws.half_counts(cubin).binary16) != (0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ws.to_bfloat16("kernel.cubin"), "expected a cubin"),
        (lambda: ws.to_bfloat16(b"junk"), "not a cubin"),
        (lambda: ws.to_bfloat16(widen, keep=[narrow]), "only to a plan"),
        (lambda: ws.half_counts(widen), r"kernel.build\(arch\)"),
    ],
)
def test_other_arguments_are_refused(call, message):
    with pytest.raises(ws.Error, match=message):
        call()


def round_trip(device):
    """Float32 `x` to `out`, through half scratch and the second row of a half buffer."""
    plan = ws.Plan(device)
    x, out = (plan.buffer(name, 256, np.float32) for name in ("x", "out"))
    staged, halves = plan.scratch("staged", (2, 256), np.float16), plan.buffer("halves", (2, 256), np.float16)
    plan.launch(narrow, staged[1], x, grid=1)
    plan.launch(copy, halves[1], staged[1], grid=1)
    plan.launch(widen, out, halves[1], grid=1)
    return plan


def test_a_plan_moves_together(device):
    plan, x = round_trip(device), np.geomspace(1e-3, 6e4, 256, dtype=np.float32)
    plan.buffers["x"].write(x)
    plan.buffers["halves"][0].write(x.astype(np.float16))
    moved = ws.to_bfloat16(plan)
    assert (ws.half_counts(plan), ws.half_counts(moved)) == ((3, 0), (0, 3))
    for each, dtype in ((moved, BFLOAT), (plan, np.float16)):
        each.replay()
        np.testing.assert_array_equal(each.buffers["out"].read(), x.astype(dtype).astype(np.float32))
        np.testing.assert_array_equal(
            each.buffers["halves"].read(), [x.astype(np.float16).astype(dtype), x.astype(dtype)]
        )


@pytest.mark.parametrize("background", [False, True])
def test_a_moved_launch_stays_in_the_background_or_after_its_join(background):
    plan = ws.Plan(ws.open_device("emulator"))
    for name in "ab":
        out, x = plan.buffer(name, 256, np.float32), plan.buffer(f"{name} as halves", 256, np.float16)
        plan.launch(widen, out, x, grid=1, background=background)
        if not background:
            plan.join()
    assert ws.to_bfloat16(plan).dependencies == plan.dependencies == [[], [0]]


def test_kept_kernels_keep_their_buffers(device):
    plan, values = round_trip(device), np.linspace(-9, 9, 256, dtype=np.float16)
    squares = plan.buffer("squares", 256, np.float16)
    plan.launch(square, squares, device.upload(values), grid=1)
    with pytest.raises(ws.HalfFormatError, match="square has binary16 arithmetic"):
        ws.to_bfloat16(plan)
    moved = ws.to_bfloat16(plan, keep=[square])
    moved.replay()
    assert moved.buffers["squares"] is squares
    assert moved.buffers["halves"].dtype == BFLOAT
    np.testing.assert_array_equal(squares.read(), values * values)


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        (widen, "binary16 as x of widen and bfloat16 as out of copy"),
        (narrow, "binary16 as out of narrow and bfloat16 as x of copy"),
        (square, "does not launch"),
    ],
)
def test_a_mix_across_one_buffer_is_refused(kept, message):
    with pytest.raises(ws.HalfFormatError, match=message):
        ws.to_bfloat16(round_trip(ws.open_device("emulator")), keep=[kept])


def test_a_mix_across_packed_pairs_is_refused():
    @ws.kernel(threads=32)
    def pack(k, pairs: Ptr[U32], x: Ptr[F32]):
        k.store(pairs.cast(F16x2), F16x2.pack(k.load(x), k.load(x + 1)))

    @ws.kernel(threads=32)
    def unpack(k, x: Ptr[F32], pairs: Ptr[U32]):
        k.store_vec(x, k.load(pairs.cast(F16x2)).unpack())

    plan = ws.Plan(ws.open_device("emulator"))
    x, pairs = plan.buffer("x", 2, np.float32), plan.scratch("pairs", 1, np.uint32)
    plan.launch(pack, pairs, x, grid=1)
    plan.launch(unpack, x, pairs, grid=1)
    assert ws.half_counts(ws.to_bfloat16(plan)) == (0, 3)
    with pytest.raises(ws.HalfFormatError, match="one uint32 buffer would be binary16 as pairs of pack"):
        ws.to_bfloat16(plan, keep=[pack])


def test_halves_that_others_own_need_a_replacement(device):
    plan, theirs = ws.Plan(device), device.allocate((2, 256), np.float16)
    plan.launch(widen, plan.buffer("out", 256, np.float32), theirs[1], grid=1)
    with pytest.raises(ws.HalfFormatError, match="x of widen is a float16 buffer that the plan did not make"):
        ws.to_bfloat16(plan)
    with pytest.raises(ws.HalfFormatError, match=r"with one of shape \(256,\)"):
        ws.to_bfloat16(plan, buffers={theirs: device.allocate(256, BFLOAT)})
    with pytest.raises(ws.LaunchError, match="x must hold bfloat16"):
        ws.to_bfloat16(plan, buffers={theirs: theirs})
    values = np.geomspace(1, 1e30, 512).astype(BFLOAT).reshape(2, 256)
    ws.to_bfloat16(plan, buffers={theirs: device.upload(values)}).replay()
    np.testing.assert_array_equal(plan.buffers["out"].read(), values[1].astype(np.float32))
