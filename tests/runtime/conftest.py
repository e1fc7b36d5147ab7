import pytest

from support import mock_driver


@pytest.fixture
def hopper(device):
    if device.chip.sm < 90:
        pytest.skip("this needs sm_90")
    return device


@pytest.fixture
def driver(monkeypatch):
    return mock_driver.install(monkeypatch)
