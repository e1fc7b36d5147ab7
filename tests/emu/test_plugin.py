import warpsmith as ws

BODY = """
import numpy as np
import warpsmith as ws

def test_transpose(ws_device):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert (ws.ops.transpose(ws_device.upload(x)).read() == x.T).all()

def test_chip(ws_device):
    assert ws_device.chip.name != "sm_80"
"""


def test_one_body_runs_on_each_chosen_chip_and_the_gpu(pytester):
    pytester.makepyfile(BODY)
    pytester.makeini("[pytest]\nwarpsmith_archs = sm_80 sm_89 sm_90")
    result = pytester.runpytest("-p", "warpsmith.pytest_plugin")
    result.assert_outcomes(passed=5 + 2 * ws.gpu_present(), failed=1)
    result.stdout.fnmatch_lines(["FAILED *test_chip[[]sm_80[]]*"])
