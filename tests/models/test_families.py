"""Small random models of each family, judged by `transformers` and PEFT."""

import copy
import dataclasses
import math
import statistics

import numpy as np
import pytest

import warpsmith as ws
from support.families import CONFIGS, WORDS, arrays_of, model_of
from support.steps import RECIPE, SEQUENCE, counted, error, rows_of, shape_for, stepped, their_gradients, their_losses
from warpsmith.models.coppelius import Scorer, Tuner, lora, network, training
from warpsmith.models.coppelius.parameters import named
from warpsmith.models.trainable import IGNORED, Replicas

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def assert_as_close_as_bfloat16(tuner, ours, model, rows):
    (loss, exact), (_, rounded) = (their_gradients(model, rows, dtype) for dtype in (torch.float32, torch.bfloat16))
    assert tuner.logs["loss"].read()[0] == pytest.approx(loss, rel=1e-3)
    assert ours.keys() == exact.keys()
    ratios = {name: error(ours[name], wanted) / error(rounded[name], wanted) for name, wanted in exact.items()}
    assert statistics.geometric_mean(ratios.values()) < 1
    for name, ratio in ratios.items():
        # With biases, FlashAttention's error in dq and dk, theirs too, is mostly a few rounded deltas times the bias.
        # So few terms make the ratio of two such errors vary from a half to two.
        is_noisy = tuner.shape.has_biases and ("q_proj" in name or "k_proj" in name)
        assert ratio < (2 if is_noisy else 1.25) and error(ours[name], exact[name]) < 0.05, name
    norm = math.hypot(*[np.linalg.norm(each) for each in ours.values()])
    assert tuner.logs["gradient_norm"].read()[0] == pytest.approx(norm, rel=2e-3)


def check_full(device, family, model=None, **settings):
    model, shape, recipe = model or model_of(family), shape_for(family), dataclasses.replace(RECIPE, **settings)
    rows, tuner = rows_of(recipe.batch * recipe.accumulate), Tuner(device, shape, recipe, arrays_of(model))
    scale = tuner.loss_scale()
    flat = stepped(tuner, rows).gradient.values.read().astype(np.float32) / scale
    assert_as_close_as_bfloat16(tuner, named(shape, flat), model, rows)
    assert np.count_nonzero(flat) == sum(map(np.count_nonzero, named(shape, flat).values())), "padding must not learn"


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("family", CONFIGS)
def test_loss_and_every_gradient_agree_with_transformers(one_device, family, portable):
    check_full(one_device, family, portable=portable)


def test_the_checks_find_no_fault_in_a_step_with_qk_norms(device):
    check_full(device, "qwen3")


def test_layer_by_layer_with_the_head_in_parts_and_accumulation(one_device, monkeypatch):
    monkeypatch.setattr(network, "GROUP_PARAMETERS", 1)
    monkeypatch.setattr(network, "HEAD_BYTES", 2 * SEQUENCE * 192)
    check_full(one_device, "qwen2", batch=2, accumulate=2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_losses_of_hundreds_of_nats_are_learned_from_and_scored(one_device, dtype):
    model, shape, rows = copy.deepcopy(model_of("mistral")), shape_for("mistral"), rows_of(1)
    model.lm_head.weight.data[11] *= 600
    wanted = their_losses(model, rows).detach().numpy()
    assert wanted.max() > 200 and ((wanted > 0) & (wanted < 10)).any()
    tuner = Tuner(one_device, shape, dataclasses.replace(RECIPE, dtype=dtype), arrays_of(model))
    assert error(tuner.score(rows), wanted) < 0.01
    scale = tuner.loss_scale()
    flat = stepped(tuner, rows).gradient.values.read().astype(np.float32) / scale
    loss, exact = their_gradients(model, rows, torch.float32)
    assert tuner.logs["loss"].read()[0] == pytest.approx(loss, rel=0.01)
    for name, ours in named(shape, flat).items():
        assert error(ours, exact[name]) < 0.05, name


@pytest.mark.parametrize(
    ("family", "portable", "accumulate", "rank"),
    [("qwen3", False, 1, 5), ("mistral", True, 2, 5), ("qwen3", False, 2, 8)],
)
def test_lora_agrees_with_peft(one_device, monkeypatch, family, portable, accumulate, rank):
    monkeypatch.setattr(lora, "FUSED_TOKENS", SEQUENCE)
    peft = pytest.importorskip("peft")
    recipe = dataclasses.replace(RECIPE, lora_rank=rank, lora_alpha=10, portable=portable, accumulate=accumulate)
    base, shape, rows = model_of(family), shape_for(family), rows_of(accumulate)
    tuner = Tuner(one_device, shape, recipe, arrays_of(base))
    assert any(call.program.name == "lora_gradient" for call, _ in tuner.plan.launches) == (rank == 8)
    flat, rng = tuner.state["weights"].read(), np.random.default_rng(0)
    for name, place in tuner.named(flat).items():
        assert place.any() == ("lora_A" in name)
        place += rng.normal(0, 0.05, place.shape)
    tuner.state["weights"].write(flat)
    tuner.refresh()
    model = peft.get_peft_model(
        copy.deepcopy(base), peft.LoraConfig(r=rank, lora_alpha=10, target_modules="all-linear")
    )
    peft.set_peft_model_state_dict(model, {name: torch.from_numpy(each) for name, each in tuner.adapter().items()})
    merged = arrays_of(copy.deepcopy(model).merge_and_unload())
    for name, ours in tuner.weights().items():
        np.testing.assert_allclose(ours, merged[name], atol=1e-6)

    gradient = stepped(tuner, rows).gradient.values.read()
    assert_as_close_as_bfloat16(tuner, tuner.named(gradient), model, rows)
    assert np.count_nonzero(gradient) == sum(map(np.count_nonzero, tuner.named(gradient).values()))
    after = tuner.score(rows)
    assert after.sum() / counted(rows) < tuner.logs["loss"].read()[0] - 0.01
    np.testing.assert_allclose(Scorer(one_device, shape, tuner.weights(), batch=2).score(rows), after, atol=0.03)


@pytest.mark.parametrize("rank", [0, 4, 16])
def test_recomputing_saves_memory_and_changes_no_bit(one_device, monkeypatch, rank):
    monkeypatch.setattr(lora, "FUSED_TOKENS", SEQUENCE)
    monkeypatch.setattr(network, "GROUP_PARAMETERS", 1)
    shape, recipe = shape_for("qwen2"), dataclasses.replace(RECIPE, lora_rank=rank)
    roomy = Tuner(one_device, shape, recipe, arrays_of(model_of("qwen2")))
    monkeypatch.setattr(type(one_device), "free_bytes", lambda _: training.needed_bytes(shape, recipe))
    tight = Tuner(one_device, shape, recipe, arrays_of(model_of("qwen2")))
    assert tight.recomputes and tight.plan.scratch_bytes < roomy.plan.scratch_bytes
    assert len({stepped(each, rows_of(1)).state["weights"].read().tobytes() for each in (roomy, tight)}) == 1


def test_replicas_exchange_each_layer_once_while_the_backward_pass_goes_on(one_device, monkeypatch):
    monkeypatch.setattr(network, "GROUP_PARAMETERS", 1)
    shape, rows, seen = shape_for("qwen2"), rows_of(1), []

    def double(part):
        seen.append(np.count_nonzero(pair.gradient.values.read()))
        part.write(2 * part.read())

    pair = Tuner(one_device, shape, RECIPE, arrays_of(model_of("qwen2")), Replicas(0, 2, double))
    pair.feed(rows, [2 * counted(rows)])
    pair.advance(1)
    assert len(set(seen)) == 3
    assert_as_close_as_bfloat16(pair, named(shape, pair.gradient.values.read()), model_of("qwen2"), rows)


def test_vectors_can_be_spared_the_decay_and_a_step_may_count_nothing(one_device):
    before, rows = arrays_of(model_of("qwen3, heads of 64")), rows_of(1)
    recipe = dataclasses.replace(RECIPE, weight_decay=10.0, decay_vectors=False)
    tuner = Tuner(one_device, shape_for("qwen3, heads of 64"), recipe, before)
    for name, after in stepped(tuner, rows._replace(targets=rows.targets * 0 + IGNORED)).weights().items():
        np.testing.assert_allclose(after, before[name] * (1 if after.ndim == 1 else 0.99), rtol=1e-6)


@pytest.mark.parametrize("family", ["mistral", "qwen2", "qwen3"])
def test_drawn_weights_are_as_transformers_draws_them(one_device, family):
    tuner = Tuner(one_device, shape_for(family), RECIPE)
    weights = dict(tuner.weights())
    assert weights.keys() == arrays_of(model_of(family)).keys()
    for name, values in weights.items():
        wanted = (1, 0) if "norm" in name else (0, 0) if "bias" in name else (0, 0.02)
        assert (values.mean(), values.std()) == pytest.approx(wanted, abs=0.002), name
    assert np.count_nonzero(tuner.state["weights"].read()) == sum(map(np.count_nonzero, weights.values()))


def test_wrong_weights_and_rows_are_refused(one_device):
    shape, weights, rows = shape_for("llama 3"), arrays_of(model_of("llama 3")), rows_of(1)
    for wrong, reason in [
        ({name: each for name, each in weights.items() if "q_proj" not in name}, "lack model.layers.0.self_attn.q"),
        (weights | {"score.weight": np.ones(3)}, "unexpected score.weight"),
        (weights | {"model.norm.weight": np.ones(3)}, r"model.norm.weight must be floats of shape \(64,\)"),
        (weights | {"lm_head.weight": weights["model.embed_tokens.weight"] + 1}, "lm_head.weight differs"),
    ]:
        with pytest.raises(ws.Error, match=reason):
            Scorer(one_device, shape, wrong, 1)
    scorer = Scorer(one_device, shape, weights, 1)
    with pytest.raises(ws.Error, match="outside the model's vocabulary"):
        scorer.score(rows._replace(tokens=rows.tokens + WORDS))
    with pytest.raises(ws.Error, match="never fall"):
        scorer.score(rows._replace(documents=-rows.documents))
