"""Triton's own launches, inside `ws.emulate`."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import warpsmith as ws
from support.training import ENVIRONMENT

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


@pytest.fixture(params=["sm_86", "sm_90", "sm_120"])
def usual(request, torch):
    with ws.emulate(request.param):
        yield importlib.import_module("support.triton_usual")


def test_addition_compiles_for_the_emulated_chip(usual, torch):
    x, y, out = torch.randn(3, 3000).unbind()
    compiled = usual.add[lambda meta: (-(-3000 // meta["TILE"]),)](x, y, out, 3000, TILE=1024)
    assert torch.equal(out, x + y)
    assert out._version == 0  # as on a GPU, where autograd does not see what Triton writes
    assert ws.load(compiled)["add"].image.chip.sm == ws.open_device("emulator").chip.sm


def test_a_missing_mask_is_a_fault(usual, torch):
    with pytest.raises(ws.KernelFault, match=r"offset 400 from the start of buffer [xy] "):
        usual.add[1,](torch.ones(100), torch.ones(100), torch.ones(100), 100, TILE=128, MASKED=False)


def test_softmax(usual, torch):
    x = torch.randn(20, 800)[:, :781]
    torch.testing.assert_close(usual.softmax(x), x.softmax(1))


def test_an_autotuned_gemm_takes_the_first_configuration_that_fits(usual, torch):
    a, b = torch.randn(100, 80).half(), torch.randn(72, 80).half().T
    c, configuration = usual.gemm(a, b)
    torch.testing.assert_close(c, a.float() @ b.float(), atol=1e-4, rtol=1e-5)
    assert configuration.kwargs == {"DEPTH": 32}


def test_blackwell_transposes_float8_as_it_loads_it(torch):
    a, b = torch.randint(-4, 4, (2, 64, 64)).to(torch.float8_e4m3fn)
    with ws.emulate("sm_120"):
        c, _ = importlib.import_module("support.triton_usual").gemm(a, b)
    assert torch.equal(c, a.float() @ b.float())


def test_layer_norm_and_its_gradients(usual, torch):
    x, gain, dy = torch.randn(9, 200, requires_grad=True), torch.randn(200, requires_grad=True), torch.randn(9, 200)
    ours, theirs = usual.LayerNorm.apply(x, gain, True), torch.layer_norm(x, [200], gain)
    torch.testing.assert_close(*[(each, torch.autograd.grad(each, (x, gain), dy)) for each in (ours, theirs)])
    with pytest.raises(ws.KernelFault, match="race"):
        usual.LayerNorm.apply(x, gain, False).backward(dy)


def test_attention_through_descriptors(usual, torch):
    q, k, v = torch.randn(3, 2, 128, 64).half()
    expected = torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True)
    torch.testing.assert_close(usual.attention(q, k, v).float(), expected, atol=2e-3, rtol=2e-3)


def test_tuples_none_booleans_and_reinterpreted_tensors(usual, torch):
    x, out = torch.arange(32, dtype=torch.int32), torch.zeros(32)
    usual.weighted[1,](usual.triton.reinterpret(out, usual.tl.int32), ((x, 1), (x.flip(0), 3)), None, True)
    assert torch.equal(out.view(torch.int32), -x - 3 * x.flip(0))


def test_printing_and_assertions(usual, torch, capsys):
    usual.talk[1,](torch.arange(32) * 2, num_warps=1)
    assert capsys.readouterr().out.splitlines()[31] == "pid (0, 0, 0) idx (31) value: 62"
    with pytest.raises(ws.KernelFault, match=r"`a negative value` fails at .*triton_usual\.py.*\n.*thread \(7, 0, 0\)"):
        usual.talk[1,](6 - torch.arange(32), num_warps=1)


def test_timing_is_refused():
    from triton.testing import do_bench

    with ws.emulate(), pytest.raises(ws.DeviceError, match="does not model time"):
        do_bench(list)


def test_other_threads_and_later_code_keep_their_driver():
    from triton.runtime import driver

    class Usual:
        def get_current_device(self):
            return 5

    before = driver._active
    driver.set_active(usual := Usual())
    try:
        with ws.emulate("sm_86"), ThreadPoolExecutor(1) as pool:
            with ws.emulate("sm_90"):
                assert driver.active.get_current_target().arch == 90
            assert driver.active.get_current_target().arch == 86
            assert pool.submit(lambda: driver.active.get_current_device()).result() == 5
        assert driver.active is usual
    finally:
        driver.set_active(before)


def test_triton_may_be_imported_inside_and_is_not_imported_otherwise():
    script = """if True:
        import sys, warpsmith as ws
        finders = list(sys.meta_path)
        with ws.emulate("sm_86"):
            assert "triton" not in sys.modules
            import triton
            assert triton.runtime.driver.active.get_current_target().arch == 86
        assert triton.runtime.driver._active is None and sys.meta_path == finders
    """
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)


def test_the_card_gives_the_same_bits(gpu, torch):
    with ws.emulate(gpu.chip):
        usual = importlib.import_module("support.triton_usual")
        q, k, v = torch.randn(3, 2, 128, 64).half()
        emulated = usual.attention(q, k, v)
    usual.triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    assert torch.equal(usual.attention(q.cuda(), k.cuda(), v.cuda()).cpu(), emulated)
