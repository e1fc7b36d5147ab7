import pytest

from warpsmith.runtime import emulate, gpu_present, open_device


@pytest.fixture(params=["sm_90", *["cuda"] * gpu_present()])
def one_device(request):
    """For what is the same on every chip: one emulated chip, and the GPU if there is one."""
    if request.param == "cuda":
        yield open_device("cuda")
    else:
        with emulate(request.param) as emulator:
            yield emulator
