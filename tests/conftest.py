import gc
import os

import pytest

os.environ["WARPSMITH_CACHE"] = "off"  # for subprocesses too; the cache's own tests choose a folder

pytest_plugins = ["warpsmith.pytest_plugin", "pytester"]  # ours by name too, for a checkout that is not installed


@pytest.fixture(autouse=True, scope="module")
def earlier_objects_frozen():
    """Or the collector spends an eighth of the run on walking imported libraries and built kernels again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(100_000, 100)


@pytest.fixture(autouse=True, scope="module")
def kernel_cache_of_whole_models(request, tmp_path_factory):
    """Their tests build the same kernels in many processes, so those share a cache for this run."""
    own = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in ("hf", "models", "train"):
            patch.setenv("WARPSMITH_CACHE", str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache"))
        yield


@pytest.fixture(autouse=True, scope="module")
def models_built_without_forking(request):
    """Other workers have the other cores, so forks would only add their cost. The tests of `train` still fork."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.parent.name in ("hf", "models") and "PYTEST_XDIST_WORKER" in os.environ:
            patch.setattr("warpsmith.runtime.plan.parallel_build._MOST_PROCESSES", 1)
        yield


@pytest.fixture
def gpu(ws_gpu):
    return ws_gpu


@pytest.fixture
def device(ws_device):
    return ws_device


@pytest.fixture
def one_device():
    """The GPU, or else the emulator at its quickest."""
    import warpsmith as ws  # once the cache is off

    with ws.emulate("sm_90", checks=False) as emulator:
        yield ws.open_device("cuda") if ws.gpu_present() else emulator
