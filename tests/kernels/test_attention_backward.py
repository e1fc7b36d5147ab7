import numpy as np
import pytest

import warpsmith as ws
from support.attention import documents_of, inputs
from support.kernels import names
from support.queues import queue_of
from warpsmith import BF16, F16, F32, Ptr
from warpsmith.isa.families.integer import MOV
from warpsmith.isa.families.warpgroup import HGMMA_REGISTERS
from warpsmith.isa.operands import R, Reg
from warpsmith.kernels.attention import enqueue_attention_backward, reference, reference_gradients
from warpsmith.kernels.attention.backward import dispatch
from warpsmith.kernels.attention.backward.five_gemms.kernel import DEFAULT_TUNINGS, Tuning, make_five_gemms
from warpsmith.kernels.attention.backward.five_gemms.schedule import pays
from warpsmith.kernels.attention.backward.hopper import make_hopper
from warpsmith.kernels.attention.backward.parameters import BackwardVariant
from warpsmith.kernels.attention.backward.schedule import Deal, Folds, deal
from warpsmith.kernels.attention.mask import MaskKind
from warpsmith.kernels.attention.problem import Problem


def case(*shape, causal=True, scale=None, **mask):
    """The arguments of a backward pass, by name. The forward pass's results are the exact ones, rounded."""
    q, k, v = inputs(*shape)
    do = np.random.default_rng(1).normal(size=q.shape).astype(q.dtype)
    o, lse = reference(q, k, v, causal, scale, **mask)
    statistics = {"lse": lse.astype("f4"), "delta": (o * do.astype(float)).sum(axis=-1).astype("f4")}
    options = {"causal": causal, "scale": scale, "window": None, "documents": None} | mask
    return {"q": q, "k": k, "v": v, "o": o.astype(q.dtype), "do": do, **statistics, **options}


def placed(device, arguments):
    return {name: device.upload(each) if isinstance(each, np.ndarray) else each for name, each in arguments.items()}


def start(device, arguments):
    return enqueue_attention_backward(queue_of(device.allocate), **placed(device, arguments))


def gradients(device, arguments):
    return [each.read() for each in start(device, arguments)]


def exact_gradients(arguments):
    mask = {name: arguments[name] for name in ("window", "documents")}
    return reference_gradients(*[arguments[name] for name in ("q", "k", "v", "do", "causal", "scale")], **mask)


def assert_right(found, expected, roundings=1.6):
    """One factor of each sum is rounded and then the sum, which makes about root 2 times the result's own rounding."""
    for ours, exact in zip(found, expected, strict=True):
        error, rounding = ours.astype(float) - exact, exact.astype(ours.dtype).astype(float) - exact
        assert np.linalg.norm(error) <= roundings * np.linalg.norm(rounding) + 1e-6 * exact.size**0.5
        assert np.abs(error).max() <= 2**-7 * np.abs(exact).max() + 1e-5


def check(device, arguments):
    found = gradients(device, arguments)
    assert_right(found, exact_gradients(arguments))
    return found


@pytest.mark.parametrize(
    ("shape", "causal"),
    [
        ((2, 1, 1, 1, 1, 64), True),
        ((1, 1, 1, 200, 70, 64), True),
        ((1, 1, 1, 70, 200, 64), True),
        ((1, 4, 2, 130, 130, 64), True),
        ((1, 2, 1, 70, 130, 128, F16), False),
    ],
)
def test_any_lengths(device, shape, causal):
    check(device, case(*shape, causal=causal))


@pytest.mark.parametrize("scale", [0.0, -0.3])
def test_any_scale(device, scale):
    check(device, case(1, 1, 1, 70, 70, 64, scale=scale))


@pytest.mark.parametrize("five_gemms", [False, True])
def test_keys_past_the_end_have_no_weight_however_low_the_real_scores_are(device, five_gemms):
    arguments = case(1, 1, 1, 20, 10, 64) | {"five_gemms": five_gemms}
    arguments["q"][..., 0], arguments["k"][..., 0] = 32, -32
    o, lse = reference(*[arguments[name] for name in "qkv"])
    assert lse.max() < -100
    arguments |= {"lse": lse.astype("f4"), "delta": (o * arguments["do"].astype(float)).sum(axis=-1).astype("f4")}
    found, exact = gradients(device, arguments), exact_gradients(arguments)
    assert_right([found[0][..., 1:], *found[1:]], [exact[0][..., 1:], *exact[1:]], roundings=2)  # that column cancels


@pytest.mark.parametrize("shape", [(2, 4, 2, 70, 70, 64), (1, 2, 1, 20, 20, 128, F16)])
def test_deltas_come_from_the_output_if_they_are_not_given(device, shape):
    arguments = case(*shape, causal=shape[5] == 64)
    assert_right(gradients(device, arguments | {"delta": None}), exact_gradients(arguments), roundings=2)


def test_views_of_one_buffer_and_nothing_else_is_written(device):
    arguments = case(2, 2, 2, 70, 70, 64)
    packed = np.stack([arguments[name] for name in "qkv"]).transpose(1, 3, 0, 2, 4).copy()
    views = device.upload(packed).permute(2, 0, 3, 1, 4)
    whole = device.upload(np.full((2, 72, 3, 2, 72), 9, packed.dtype))
    out = whole[:, :70, :, :, 8:].permute(2, 0, 3, 1, 4)
    by_token = {name: device.upload(arguments[name].swapaxes(1, 2).copy()) for name in ("do", "lse", "delta")}
    by_head = {name: each.permute(0, 2, 1, *range(3, len(each.shape))) for name, each in by_token.items()}
    start(device, arguments | by_head | {"q": views[0], "k": views[1], "v": views[2], "out": [out[0], out[1], out[2]]})
    whole = whole.read()
    assert_right(whole[:, :70, :, :, 8:].transpose(2, 0, 3, 1, 4), exact_gradients(arguments))
    assert (whole[:, 70:] == 9).all()
    assert (whole[..., :8] == 9).all()


def decayed(k, tile, decays: Ptr[F32], gain: F32):
    """Adds to each row of the gradient its own multiple of the value."""
    layout, head = tile.value.layout, (tile.which * 2 + tile.batch) * 2 + tile.head
    factors = [k.load_if(row < tile.length, decays + (head * tile.length + row), 0.0) for row in layout.rows()]
    return tile.gradient.map(lambda a, b, c: k.fma(b, c, a * gain), tile.value.to(F32), layout.by_row(factors))


def check_decayed(device, arguments):
    decays = np.random.default_rng(2).normal(size=(3, 2, 2, arguments["q"].shape[2], 1)).astype("f4")
    found = gradients(device, arguments | {"finish": decayed, "finish_arguments": (device.upload(decays), 3.0)})
    parts = zip(exact_gradients(arguments), decays, "qkv", strict=True)
    assert_right(
        found, [3 * exact + decay[:, : exact.shape[1]] * arguments[name].astype(float) for exact, decay, name in parts]
    )


@pytest.mark.parametrize("size", [64, 128])
def test_a_hook_finishes_the_gradients(device, size):
    check_decayed(device, case(2, 2, 2, 70, 70, size))


@pytest.mark.parametrize("finish", [lambda k, tile: None, lambda k, tile: tile.gradient.columns(0, 32)])
def test_a_hook_must_return_a_whole_fragment(finish):
    with pytest.raises(ws.BuildError, match="as large as"):
        enqueue_attention_backward(queue_of(), **case(1, 1, 1, 8, 8, 64), finish=finish)


def test_no_bit_depends_on_the_number_of_sms(device, monkeypatch):
    if device.chip.sm < 90:
        pytest.skip("only the Hopper kernel has a choice")
    arguments, results = case(1, 2, 1, 330, 330, 64), []
    for count in (132, 3):
        monkeypatch.setattr(device, "sm_count", count)
        results.append([each.tobytes() for each in check(device, arguments)])
    assert results[0] == results[1]


def test_keys_that_no_query_sees_get_zeros(device):
    arguments = case(1, 1, 1, 0, 70, 64)
    out = [device.upload(np.ones_like(arguments[name])) for name in "qkv"]
    _, *by_keys = gradients(device, arguments | {"out": out, "delta": None})
    assert not np.any(by_keys)
    assert [each.shape[2] for each in start(device, case(1, 1, 1, 0, 0, 64))] == [0, 0, 0]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda a: {"do": a["do"][:, :1]}, "do must be bfloat16 of shape"),
        (lambda a: {"lse": a["lse"].astype("f2")}, "lse must be float32"),
        (lambda a: {"delta": a["delta"][..., None]}, "delta must be float32 of shape"),
        (lambda a: {"delta": None, "o": a["o"][..., ::-1]}, "o must have contiguous rows"),
        (lambda a: {"out": [a["o"]]}, "three arrays"),
        (lambda a: {"out": [a["o"]] * 3}, "dk must be bfloat16 of shape"),
    ],
)
def test_bad_arrays_are_refused(spoil, message):
    arguments = case(1, 2, 1, 8, 8, 64)
    with pytest.raises(ws.LaunchError, match=message):
        enqueue_attention_backward(queue_of(), **arguments | spoil(arguments))


def plain_steps(kernel):
    """The opcodes of each loop of them, and the registers that those copy."""
    code = kernel.build("sm_90").instructions
    opcodes = names(code)
    loops = [slice(at + 1 + each["target"].distance // 16, at) for at, each in enumerate(code) if opcodes[at] == "BRA"]
    loops = [loop for loop in loops if opcodes[loop].count("MUFU") == 32]
    steps, code_of_steps = [opcodes[loop] for loop in loops], [each for loop in loops for each in code[loop]]
    factors = [each["a"].index for each in code if each.variant.op is HGMMA_REGISTERS]
    assert min(factors) >= 24  # compute-sanitizer borrows those below
    assert not {"R2UR", "SEL", "NOP"} & {name for body in steps for name in body}
    return steps, [each["b"] for each in code_of_steps if each.variant.op is MOV and isinstance(each["b"], Reg)]


@pytest.mark.parametrize("size", [64, 128])
def test_the_hopper_loops_move_nothing(size):
    steps, moved = plain_steps(make_hopper(BackwardVariant(BF16, size), False, Folds(False, False)))
    assert [body.count("BRA") for body in steps] == [0, 0]
    assert not moved


@pytest.mark.parametrize("size", [64, 128])
def test_the_loop_of_five_gemms_moves_no_vector_register(size):
    (step,), moved = plain_steps(make_five_gemms(BackwardVariant(BF16, size), *DEFAULT_TUNINGS[size][:2]))
    assert sum(name.startswith("HGMMA") for name in step) == 16 + size // 8
    assert not [each for each in moved if each.file is R]


@pytest.mark.parametrize("kernel", [{}, {"portable": True}, {"five_gemms": True}])
@pytest.mark.parametrize(
    ("shape", "causal"),
    [
        ((1, 8, 8, 1024, 1024, 64), True),
        ((9, 20, 4, 555, 555, 64, F16, 4), True),
        ((2, 8, 2, 501, 1100, 128), False),
        ((3, 8, 8, 900, 900, 128), True),
    ],
)
def test_large_cases_are_right_and_repeat_a_thousand_times(gpu, shape, causal, kernel):
    torch = pytest.importorskip("torch")
    arguments = case(*shape, causal=causal) | kernel
    check(gpu, arguments)
    arguments = placed(gpu, arguments | {"delta": None})
    first, again = start(gpu, arguments), start(gpu, arguments)
    pairs = [[torch.from_dlpack(each) for each in pair] for pair in zip(first, again, strict=True)]
    differences = 0
    for _ in range(1000):
        start(gpu, arguments | {"out": again})
        differences += sum((a != b).sum() for a, b in pairs)
    assert differences == 0


def test_tasks_of_keys_are_split_only_where_that_fills_the_chip():
    def is_split(batch, heads, key_heads):
        problem = Problem(BF16, 64, batch, heads, key_heads, 1024, 1024, MaskKind(), 0, 0)
        (split,) = {deal(problem, sm_count).split for sm_count in (16, 132, 500)}
        return split

    assert [is_split(*each) for each in [(1, 9, 3), (8, 9, 3), (1, 9, 9)]] == [True, False, False]


def test_split_tasks_are_summed_and_then_finished(device, monkeypatch):
    if device.chip.sm < 90:
        pytest.skip("only the Hopper kernel splits")
    monkeypatch.setattr(dispatch, "deal", lambda problem, count, _: Deal.of(problem, True, Folds(True, False), count))
    check_decayed(device, case(2, 2, 1, 140, 140, 64))


@pytest.fixture
def hopper(device):
    if device.chip.sm < 90:
        pytest.skip("five GEMMs need Hopper")
    return device


@pytest.mark.parametrize(
    ("shape", "mask"),
    [
        ((1, 1, 1, 70, 300, 64), {"causal": False}),
        ((1, 1, 1, 400, 140, 64, F16), {"causal": "lower_right"}),
        ((1, 1, 1, 400, 140, 64), {"window": 40}),
    ],
)
def test_five_gemms_under_masks(hopper, shape, mask):
    """In the last two, whole tiles of queries see no key."""
    check(hopper, case(*shape, **mask) | {"five_gemms": True})


def test_five_gemms_with_documents_beside_a_row_of_junk_bounds(hopper):
    """Its sums may race. The emulator would still stop at a stray access, or at a wait for a turn that never comes."""
    ids = documents_of([400], [100, 230, 70])
    arguments = case(2, 2, 1, 150, 400, 128, causal="lower_right", window=200, documents=ids)
    bounds = ws.ops.document_bounds(ids)
    bounds[0] = np.random.default_rng(0).integers(-100, 600, bounds[0].shape)
    with ws.emulate(hopper.chip.name, checks=False):
        found = gradients(hopper, arguments | {"documents": bounds, "five_gemms": True})
    assert_right([each[1] for each in found], [each[1] for each in exact_gradients(arguments)])


def test_five_gemms_give_the_same_bits_whatever_the_sms_and_the_tuning(hopper, monkeypatch):
    """Three tasks add to the last tile. On two SMs there are two sections, and the second has a head left over."""
    arguments, results = case(1, 5, 5, 270, 270, 64), []
    for seed, (count, tuning) in enumerate([(132, True), (2, Tuning(2, 1, rounds=4))]):
        monkeypatch.setattr(hopper, "sm_count", count)
        with ws.emulate(hopper.chip.name, seed=seed):
            results.append([each.tobytes() for each in check(hopper, arguments | {"five_gemms": tuning})])
    assert results[0] == results[1]


def test_five_gemms_replay_in_a_plan(hopper):
    """Nothing is recorded that writes the sums beforehand, and the counters must start afresh."""
    arguments, plan = case(1, 1, 1, 130, 130, 64), ws.Plan(hopper)
    out = [hopper.upload(arguments[name]) for name in "qkv"]
    enqueue_attention_backward(plan, **placed(hopper, arguments), out=out, five_gemms=True)
    plan.replay()
    out[0].write(arguments["q"])
    plan.replay()
    assert_right([each.read() for each in out], exact_gradients(arguments))


def test_five_gemms_finish_every_gradient(hopper):
    check_decayed(hopper, case(2, 2, 1, 140, 140, 128) | {"five_gemms": True})


@pytest.mark.parametrize(
    ("batch", "heads", "key_heads", "length", "is_faster"),
    [
        (8, 9, 3, 2048, True),
        (4, 32, 8, 2048, True),
        (2, 9, 3, 2048, False),
        (32, 9, 3, 512, False),
        (8, 8, 8, 2048, False),
    ],
)
def test_five_gemms_are_chosen_for_enough_long_tasks_or_else_for_every_length(
    batch, heads, key_heads, length, is_faster
):
    problem = Problem(BF16, 64, batch, heads, key_heads, length, length, MaskKind(causal=True), 0, 0)
    assert pays(problem, any_length=False) == is_faster
    assert pays(problem, any_length=True) == (heads > key_heads)
    assert not pays(problem._replace(mask=MaskKind(causal=True, windowed=True), window=length // 2), any_length=False)
