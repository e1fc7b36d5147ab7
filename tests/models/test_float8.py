"""Training in FP8. Its gradients must be about as near to float32's as those of PyTorch's tensorwise recipe are."""

import copy
import dataclasses
import statistics

import numpy as np
import pytest

import warpsmith as ws
from support.families import CONFIGS, WORDS, arrays_of, model_of
from support.steps import RECIPE, SEQUENCE, counted, error, rows_of, shape_for, stepped, their_gradients
from warpsmith.models.coppelius import Scorer, Shape, Tuner, lora, network, training
from warpsmith.models.coppelius.idle import IdleBytes
from warpsmith.models.coppelius.scales import GRADIENT, WEIGHTS, Kind, Scales
from warpsmith.models.trainable import ALONE, Replicas, Rows

torch = pytest.importorskip("torch")

FLOAT8 = dataclasses.replace(RECIPE, dtype="float8")
RARE = 1  # a token that `rows_of` draws in none of the rows used here


def rounded(x, dtype):
    scale = torch.finfo(dtype).max / x.abs().max().clamp(min=1e-30)
    return (x * scale).to(dtype).float() / scale


class TensorwiseLinear(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(*[rounded(each, torch.float8_e4m3fn) for each in (x, weight)])
        return context.to_save[0] @ context.to_save[1].T

    @staticmethod
    def backward(context, dy):
        (x, weight), dy = context.saved_tensors, rounded(dy, torch.float8_e5m2)
        return dy @ weight, dy[0].T @ x[0]


def tensorwise_gradients(model, rows):
    def linear(layer, x):
        return TensorwiseLinear.apply(x, layer.weight) + (0 if layer.bias is None else layer.bias)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.Linear, "forward", linear)
        return their_gradients(model, rows, torch.float32)[1]


def assert_as_close_as_tensorwise(tuner, model, rows, step=0):
    (loss, exact), theirs = their_gradients(model, rows, torch.float32), tensorwise_gradients(model, rows)
    ours = tuner.named(tuner.gradient.values.read().astype(np.float32))
    assert tuner.logs["loss"].read()[step] == pytest.approx(loss, rel=5e-3)
    ratios = {name: error(ours[name], wanted) / error(theirs[name], wanted) for name, wanted in exact.items()}
    assert statistics.geometric_mean(ratios.values()) < 1.2  # we also round the gate and up that we save
    assert max(ratios.values()) < 2, ratios


def tuner_of(device, family, model=None, replicas=(), **settings):
    recipe = dataclasses.replace(FLOAT8, **settings)
    return Tuner(device, shape_for(family), recipe, arrays_of(model or model_of(family)), *replicas)


def bytes_of(tuner):
    return {name: each.read().tobytes() for name, each in tuner.state.items()}


@pytest.mark.parametrize(("arch", "family"), [("sm_90", "qwen3"), ("sm_89", "llama 3"), ("sm_120", "llama 3")])
def test_a_first_step_finds_its_scales_and_passes_every_check(arch, family):
    tuner = stepped(tuner_of(ws.open_device("emulator", arch), family), rows_of(1))
    assert_as_close_as_tensorwise(tuner, model_of(family), rows_of(1))
    assert tuner.state["step"].read() == 1 and 0 < tuner.repeated_steps < 4


def test_layer_by_layer_with_the_head_in_parts_and_accumulation(one_device, monkeypatch):
    monkeypatch.setattr(network, "GROUP_PARAMETERS", 1)
    monkeypatch.setattr(network, "HEAD_BYTES", 8 * SEQUENCE * 192)
    tuner = stepped(tuner_of(one_device, "qwen2", batch=2, accumulate=2), rows_of(4))
    assert_as_close_as_tensorwise(tuner, model_of("qwen2"), rows_of(4))


@pytest.mark.parametrize(("family", "rank"), [("mistral", 5), ("wide llama", 16)])
def test_lora_agrees_with_peft(one_device, monkeypatch, family, rank):
    monkeypatch.setattr(lora, "FUSED_SIZE", 0)
    monkeypatch.setitem(CONFIGS, "wide llama", CONFIGS["llama 2"] | {"hidden_size": 128, "intermediate_size": 128})
    peft, rows = pytest.importorskip("peft"), rows_of(1)
    tuner = tuner_of(one_device, family, lora_rank=rank, lora_alpha=10)
    assert any(call.program.name == "lora_gradient" for call, _ in tuner.plan.launches) == (rank == 16)
    flat, rng = tuner.state["weights"].read(), np.random.default_rng(0)
    for place in tuner.named(flat).values():
        place += rng.normal(0, 0.05, place.shape)
    tuner.state["weights"].write(flat)
    tuner.refresh()
    settings = peft.LoraConfig(r=rank, lora_alpha=10, target_modules="all-linear")
    model = peft.get_peft_model(copy.deepcopy(model_of(family)), settings)
    peft.set_peft_model_state_dict(model, {name: torch.from_numpy(each) for name, each in tuner.adapter().items()})
    assert_as_close_as_tensorwise(stepped(tuner, rows), model, rows)


def test_an_outlier_repeats_its_step_and_spoils_nothing(one_device):
    model, rows = copy.deepcopy(model_of("mistral")), rows_of(1)
    model.model.embed_tokens.weight.data[RARE, 3] = 100
    assert RARE not in rows.tokens
    tuner = stepped(tuner_of(one_device, "mistral", model, learning_rate=0.0, final_learning_rate=0.0), rows)
    settled = tuner.repeated_steps
    assert stepped(tuner, rows).repeated_steps == settled

    rows.tokens[0, 30] = RARE
    assert stepped(tuner, rows).repeated_steps > settled and tuner.state["step"].read() == 3
    assert_as_close_as_tensorwise(tuner, model, rows, step=2)


def judge_of(device, form):
    """A lone tensor's scale, and a function that ends a step with its largest magnitude and says if that repeats."""
    scales, plan = Scales(device, {"lone": Kind(form, 1, 64, 64)}, ALONE), ws.Plan(device)
    tensor, (loss, step, taken) = scales.tensors("lone"), (device.allocate(1, each) for each in ("f4", "u4", "f8"))
    scales.record_gathering(plan)
    with scales.judging(plan, loss, step, taken):
        pass

    def repeats(largest):
        tensor.maxima.write(np.full((1, 4, 1), largest, np.float32))
        step.write(after := step.read() + 1)
        plan.replay()
        return step.read()[0] < after[0]

    return tensor.scale, repeats


def test_a_scale_follows_a_falling_tensor_with_no_repeat(one_device):
    scale, repeats = judge_of(one_device, GRADIENT)
    assert repeats(1.0) and not any(repeats(0.5**step) for step in range(20))
    assert 1 < 0.5**19 * scale.read().item() < 1024
    assert not repeats(57344 / scale.read().item()) and repeats(1.01 * 57344 / scale.read().item())
    assert repeats(1e-9)


def test_the_rounding_errors_of_weights_average_out(one_device):
    (scale, repeats), weights, seen = judge_of(one_device, WEIGHTS), np.linspace(0.1, 1, 100), []
    assert repeats(1.0)
    for _ in range(21):
        own = scale.read().item()
        assert 112 < own <= 224 and not repeats(1.0)
        seen.append((weights * own).astype(WEIGHTS.element.dtype).astype(float) / own)
    assert error(np.mean(seen, 0), weights) < error(seen[0], weights) / 3


def test_a_resumed_model_gets_the_same_bits_and_scores_in_16(one_device):
    rows, shape = rows_of(2), shape_for("llama 3")
    first, second = (Rows(*[each[at : at + 1] for each in rows]) for at in range(2))
    whole, stopped = (tuner_of(one_device, "llama 3") for _ in range(2))
    whole.feed(rows, [counted(first), counted(second)])
    whole.advance(2)
    stepped(stopped, first).score(first)
    resumed = tuner_of(one_device, "llama 3")
    for name, buffer in stopped.state.items():
        resumed.state[name].write(buffer.read())
    resumed.refresh()
    assert bytes_of(stepped(resumed, second)) == bytes_of(whole)
    assert (whole.score(first) == Scorer(one_device, shape, whole.weights(), 1).score(first)).all()


def test_recomputing_saves_memory_and_changes_no_bit(one_device, monkeypatch):
    monkeypatch.setattr(network, "GROUP_PARAMETERS", 1)
    roomy = tuner_of(one_device, "qwen2")
    monkeypatch.setattr(type(one_device), "free_bytes", lambda _: training.needed_bytes(shape_for("qwen2"), FLOAT8))
    tight = tuner_of(one_device, "qwen2")
    assert tight.recomputes and tight.plan.scratch_bytes < roomy.plan.scratch_bytes
    assert bytes_of(stepped(tight, rows_of(1))) == bytes_of(stepped(roomy, rows_of(1)))


def test_activations_borrow_idle_memory_and_change_no_bit(one_device, monkeypatch):
    monkeypatch.setattr(network, "GROUP_PARAMETERS", 1)
    shape = Shape(layers=3, width=64, hidden=128, vocabulary=WORDS, sequence=SEQUENCE)
    borrowing = Tuner(one_device, shape, FLOAT8)
    monkeypatch.setattr(IdleBytes, "take", lambda *_: None)
    plain = Tuner(one_device, shape, FLOAT8)
    assert borrowing.plan.scratch_bytes < plain.plan.scratch_bytes
    for each in (borrowing, plain):
        stepped(stepped(each, rows_of(1)), rows_of(1))
    assert bytes_of(borrowing) == bytes_of(plain)


def test_what_another_replica_finds_decides_too(one_device):
    found = iter([0, 0, 1e6, np.inf])

    def add(part):
        if part.shape[0] == 2:  # the largest magnitudes, a row for each replica
            part[1, :1].write(np.float32([next(found, 1e6)]))

    tuner = stepped(tuner_of(one_device, "llama 3", replicas=[Replicas(0, 2, add)]), rows_of(1))
    before, settled = tuner.state["weights"].read(), tuner.repeated_steps
    assert stepped(tuner, rows_of(1)).repeated_steps == settled + 1
    assert np.isnan(tuner.logs["loss"].read()[1]) and (tuner.state["weights"].read() == before).all()


@pytest.mark.parametrize(("arch", "portable", "subject"), [("sm_86", False, "sm_86"), ("sm_90", True, "portable")])
def test_a_chip_or_loop_with_no_8_bit_floats_is_refused(arch, portable, subject):
    with pytest.raises(ws.InputError, match=f"{subject}.* cannot train in float8"):
        tuner_of(ws.open_device("emulator", arch), "llama 3", portable=portable)


@pytest.mark.parametrize("rank", [0, 4])
def test_the_gpu_and_the_emulator_give_the_same_bits(gpu, rank):
    tuners = [tuner_of(device, "qwen3", lora_rank=rank) for device in (gpu, ws.open_device("emulator", "sm_90"))]
    for seed in range(3):
        assert bytes_of(stepped(tuners[0], rows_of(1, seed))) == bytes_of(stepped(tuners[1], rows_of(1, seed)))
