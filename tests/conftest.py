import os

import pytest

os.environ["WARPSMITH_CACHE"] = "off"  # for subprocesses too; the cache's own tests choose a folder

pytest_plugins = ["warpsmith.pytest_plugin", "pytester"]  # ours by name too, for a checkout that is not installed


@pytest.fixture
def gpu(ws_gpu):
    return ws_gpu


@pytest.fixture
def device(ws_device):
    return ws_device
