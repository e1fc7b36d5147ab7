import pytest


@pytest.fixture
def hopper(device):
    if device.chip.sm < 90:
        pytest.skip("this needs sm_90")
    return device
