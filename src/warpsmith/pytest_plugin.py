"""Fixtures that run one test body in the emulator and, where there is one, on the GPU.

pytest loads this wherever Warpsmith is installed, so it imports nothing heavy until a test asks for a device.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

import warpsmith as ws

if TYPE_CHECKING:
    from warpsmith.runtime import Device


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("warpsmith_archs", "the chips that ws_device emulates", type="args", default=["sm_86", "sm_90"])


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "ws_device" in metafunc.fixturenames:
        targets = [*metafunc.config.getini("warpsmith_archs"), *["cuda"] * ws.gpu_present()]
        metafunc.parametrize("ws_device", targets, indirect=True)


@pytest.fixture
def ws_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Each emulated chip, on which host arrays then run too, and the GPU if there is one."""
    if request.param == "cuda":
        yield ws.open_device("cuda")
    else:
        with ws.emulate(request.param) as emulator:
            yield emulator


@pytest.fixture
def ws_gpu() -> Device:
    """The first GPU. Without one, the test is skipped."""
    if not ws.gpu_present():
        pytest.skip("there is no GPU")
    return ws.open_device("cuda")
