import pytest

from warpsmith.asm import assemble
from warpsmith.cubin import lay_out_params, make_image
from warpsmith.errors import CubinError
from warpsmith.isa.chips import SM86, SM90
from warpsmith.isa.codec import decode_all


def image_of(*lines, chip=SM90, **resources):
    code = assemble("\n".join(f"[B------:R-:W-:Y:S15] {line}" for line in lines), chip)
    return make_image("k", chip, decode_all(code, chip), code, **resources)


@pytest.mark.parametrize(
    ("line", "registers"),
    [("MOV R7, RZ", 10), ("MOV R0, R20", 23), ("LDS.128 R8, [R0]", 14), ("UMOV UR40, 0x1", 3)],
)
def test_registers_cover_every_group_and_the_reserved_two(line, registers):
    assert image_of(line).registers == registers


def test_barriers_count_up_to_the_highest_used():
    assert image_of("EXIT").barriers == 0
    assert image_of("BAR.SYNC 0x0", "BAR.ARV 0x5, 0x40").barriers == 6


def test_the_top_registers_are_refused():
    assert image_of("MOV R252, RZ").registers == 255
    with pytest.raises(CubinError, match=r"R253.*R252"):
        image_of("MOV R253, RZ")


@pytest.mark.parametrize(("highest", "most"), [(61, 1024), (62, 896), (165, 384), (166, 256)])
def test_registers_limit_the_block(highest, most):
    assert image_of(f"MOV R{highest}, RZ", threads=(most, 1, 1)).threads == (most, 1, 1)
    with pytest.raises(CubinError, match=f"{most} threads"):
        image_of(f"MOV R{highest}, RZ", threads=(most + 1, 1, 1))


def test_shared_memory_is_limited_by_the_chip():
    assert image_of("EXIT", shared_bytes=200_000).shared_bytes == 200_000
    with pytest.raises(CubinError, match="sm_86 allows"):
        image_of("EXIT", chip=SM86, shared_bytes=200_000)


def test_parameters_are_naturally_aligned():
    assert [slot.offset for slot in lay_out_params([1, 2, 8, 4, 8, 12, 32])] == [0, 2, 8, 16, 24, 32, 48]


def test_parameters_are_limited():
    assert lay_out_params([8] * 512)[-1].offset == 4088
    with pytest.raises(CubinError, match="4096"):
        lay_out_params([8] * 512 + [1])
