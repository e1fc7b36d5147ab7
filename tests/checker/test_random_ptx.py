"""ptxas orders instructions in more ways than any one library shows."""

import os

import pytest

from support.random_ptx import random_kernel
from support.vendor import ptxas
from warpsmith.checker import check
from warpsmith.isa.chips import CHIPS

KERNELS = int(os.environ.get("WARPSMITH_PTX_KERNELS", "300"))


@pytest.mark.parametrize("sm", ["75", "80", "86", "87", "89", "90", "100", "100a", "100f", "103a", "120", "121a"])
def test_no_false_alarms(sm):
    chip = CHIPS[f"sm_{sm}"]
    cubin = ptxas([random_kernel(seed, chip.sm) for seed in range(KERNELS)], chip.name)
    assert [f"{each.kernel}: {each}" for each in check(cubin)] == []
