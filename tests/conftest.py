import pytest

from warpsmith.runtime import emulate, gpu_present, open_device


@pytest.fixture
def gpu():
    """The first GPU. Without one, the test is skipped."""
    if not gpu_present():
        pytest.skip("there is no GPU")
    return open_device("cuda")


@pytest.fixture(params=["sm_86", "sm_90", *["cuda"] * gpu_present()])
def device(request):
    """Each emulated chip, on which host arrays then run too, and the GPU if there is one."""
    if request.param == "cuda":
        yield open_device("cuda")
    else:
        with emulate(request.param) as emulator:
            yield emulator
