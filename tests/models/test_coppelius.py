import dataclasses
import math
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import warpsmith as ws
from warpsmith.kernels.decoder.batches import reference_batch
from warpsmith.models.coppelius import PRESETS, Coppelius, Shape, generate, optimizer, require_fit
from warpsmith.models.coppelius.memory import needed_bytes
from warpsmith.models.coppelius.parameters import named
from warpsmith.models.trainable import Recipe, Replicas

torch = pytest.importorskip("torch")
from warpsmith.bench.twin import Twin, training_step  # noqa: E402

TINY, FULL = PRESETS["tiny"], PRESETS["full"]
ODD = Shape(layers=1, width=64, hidden=192, vocabulary=301, sequence=64)
RECIPE = Recipe(steps=10, batch=1, learning_rate=1e-3, warmup=2, decay="cosine", seed=5, weight_decay=0.1)


def text_for(shape, rows=3):
    """A few tokens are frequent, as in real text."""
    return ((np.random.default_rng(0).zipf(1.3, (rows, 3 * shape.sequence)) * 7) % shape.vocabulary).astype(np.uint32)


def started(device, shape, *replicas, **settings):
    """With gains that differ, some gains and gates that are zero, and matrices large enough for attention to matter."""
    recipe, text = dataclasses.replace(RECIPE, **settings), text_for(shape)
    held_out = device.upload(text[:, : shape.sequence + 1])
    model = Coppelius(device, shape, recipe, device.upload(text), held_out, *replicas)
    rng, weights = np.random.default_rng(1), model.weights()
    for array in weights.values():
        array *= (
            rng.uniform(0.5, 1.5, array.shape) * (np.arange(len(array)) != 3)
            if array.ndim == 1
            else 32 / shape.width**0.5
        )
    weights["model.layers.0.mlp.gate_proj.weight"][::5] = 0
    model.set_weights(weights)
    return model, weights


def batch_of(shape, step, rows):
    windows = torch.from_numpy(reference_batch(text_for(shape), shape.sequence, RECIPE.seed, step, rows).astype(int))
    return (windows.cuda() if shape == FULL else windows).unfold(1, shape.sequence, 1).unbind(1)


def autograd(shape, weights, rows, dtype):
    tokens, targets = batch_of(shape, 0, rows)
    twin = Twin(shape, weights, dtype).to(tokens.device)
    loss = twin(tokens, targets)
    loss.backward()
    return loss.item(), twin.named(lambda weight: weight.grad)


def error(actual, wanted):
    return np.linalg.norm(actual - wanted) / np.linalg.norm(wanted)


def check_first_step(device, shape, **settings):
    """Each gradient must be about as near to float32's as that of PyTorch in bfloat16 is."""
    model, weights = started(device, shape, **settings)
    scale = model.loss_scale()
    model.advance(1)
    ours = named(shape, model.gradient.values.read().astype(np.float32) / scale)
    rows = settings.get("batch", 1) * settings.get("accumulate", 1)
    (loss, exact), (_, rounded) = (autograd(shape, weights, rows, dtype) for dtype in (torch.float32, torch.bfloat16))
    assert model.logs["loss"].read()[0] == pytest.approx(loss, rel=1e-3)
    for name, wanted in exact.items():
        assert error(ours[name], wanted) < min(1.25 * error(rounded[name], wanted), 0.05), name
    norm = math.hypot(*[np.linalg.norm(each) for each in ours.values()])
    assert model.logs["gradient_norm"].read()[0] == pytest.approx(norm, rel=1e-3)
    return model


def test_loss_and_gradients_match_autograd(device):
    check_first_step(device, TINY)


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("settings", [{}, {"batch": 8}, {"batch": 2, "accumulate": 2, "dtype": "float16"}])
def test_the_full_model_matches_autograd(gpu, portable, settings):
    check_first_step(gpu, FULL, portable=portable, **settings)


def test_float16_with_accumulation_and_a_padded_vocabulary(one_device):
    model = check_first_step(one_device, ODD, batch=2, accumulate=2, dtype="float16")
    held_out = torch.from_numpy(text_for(ODD)[:, :65].astype(int))
    wanted = Twin(ODD, model.weights(), torch.float32)(held_out[:, :-1], held_out[:, 1:]).item()
    assert model.validation_loss() == model.validation_loss() == pytest.approx(wanted, rel=2e-4)

    before, scale = {name: each.read() for name, each in model.state.items()}, 2.0**40
    model.state["schedule"].write(np.where(before["schedule"] == model.loss_scale(), scale, before["schedule"]))
    model.advance(1)
    assert not np.isfinite(model.logs["gradient_norm"].read()[1]) and model.loss_scale() == scale / 2
    assert all((model.state[name].read() == before[name]).all() for name in ("weights", "means", "variances"))


def test_steps_follow_pytorchs_adamw_with_clipping(one_device):
    model, weights = started(one_device, ODD, clip=0.5)
    twin = Twin(ODD, weights, torch.float32)
    step, optimizer = training_step(twin, dataclasses.replace(RECIPE, clip=0.5), compiled=False)
    losses = []
    for taken, rate in enumerate([5e-4, 1e-3]):
        optimizer.param_groups[0]["lr"] = rate
        losses.append(step(*batch_of(ODD, taken, 1)).item())
    model.advance(2)
    np.testing.assert_allclose(model.logs["loss"].read()[:2], losses, rtol=1e-3)
    assert model.logs["gradient_norm"].read()[0] > 1
    ours, means = model.weights(), named(ODD, model.state["means"].read())
    their_means = twin.named(lambda weight: optimizer.state[weight]["exp_avg"])
    for name, wanted in twin.named().items():
        assert error(means[name], their_means[name]) < 0.03, name
        assert error(ours[name] - weights[name], wanted - weights[name]) < 0.2, name  # Adam magnifies signs near zero


def test_an_update_that_the_next_step_makes_is_the_same(one_device):
    (whole, _), (pieces, _) = started(one_device, ODD), started(one_device, ODD)
    whole.advance(2)
    for steps in (1, 0, 1):
        pieces.advance(steps)
    assert all(each.read().tobytes() == pieces.state[name].read().tobytes() for name, each in whole.state.items())


def test_an_update_that_runs_under_a_gemm_is_the_same(one_device, monkeypatch):
    shape = dataclasses.replace(ODD, layers=2, vocabulary=64)
    alone, _ = started(one_device, shape)
    monkeypatch.setattr(optimizer, "LEAST_SIDE_TOKENS", 0)
    monkeypatch.setattr(optimizer, "LEAST_SIDE_WIDTH", 0)
    with mock.patch.object(optimizer, "SideJob", wraps=optimizer.SideJob) as jobs:
        aside, _ = started(one_device, shape)
    assert jobs.call_count == len(shape.matrices)
    for model in (alone, aside):
        model.advance(2)
    assert all(each.read().tobytes() == aside.state[name].read().tobytes() for name, each in alone.state.items())


def test_replicas_take_the_norm_of_the_sum(one_device):
    def double(gradient):
        gradient.write(2 * gradient.read())

    pair, _ = started(one_device, ODD, Replicas(0, 2, double))
    lone, _ = started(one_device, ODD)  # its norm is of the head's gradient as rounded to bfloat16
    for model in (pair, lone):
        model.advance(1)
    assert pair.logs["gradient_norm"].read()[0] == pytest.approx(lone.logs["gradient_norm"].read()[0], rel=2**-9)


@pytest.mark.parametrize("portable", [False, True])
def test_the_gpu_and_the_emulator_give_the_same_bits(gpu, portable):
    models = [started(device, TINY, portable=portable)[0] for device in (gpu, ws.open_device("emulator", "sm_90"))]
    for model in models:
        model.advance(3)
    assert len({model.state["weights"].read().tobytes() for model in models}) == 1


def test_the_full_model_is_reproducible_and_within_its_estimate_of_memory(gpu):
    results = set()
    for _ in range(2):
        model, _ = started(gpu, FULL, batch=8)
        model.advance(20)
        results.add(model.state["weights"].read().tobytes())
    assert len(results) == 1
    used = model.plan.scratch_bytes + 16 * FULL.parameters
    assert used < needed_bytes(FULL, dataclasses.replace(RECIPE, batch=8)) < 1.35 * used


def test_greedy_sampling_takes_the_likeliest_token_as_the_context_fills(one_device):
    torch.manual_seed(0)
    weights = {name: array * (8 if array.ndim == 2 else 1) for name, array in Twin(ODD).named().items()}
    text = text_for(ODD)[0, :63].tolist()
    for token in generate(one_device, ODD, weights, text, 2, temperature=0):
        logits = Twin(ODD, weights, torch.float32).logits(torch.tensor([text]))[0, -1]
        assert logits[token] > logits.max() - 0.1
        text.append(token)


def test_shapes_that_cannot_run_are_refused_with_the_nearest():
    with pytest.raises(ws.Error, match=r"width must be a multiple of 64.*nearest that works is 512"):
        Shape(width=500)
    card = SimpleNamespace(name="a card", free_bytes=lambda: 2**32)
    for size, advice, shape, recipe in [
        ("batch", "the largest batch that fits is", lambda _: FULL, lambda n: dataclasses.replace(RECIPE, batch=n)),
        ("layers", "batch 1 and layers", lambda n: Shape(layers=n), lambda _: RECIPE),
    ]:
        with pytest.raises(ws.Error, match=advice) as refusal:
            require_fit(card, shape(200), recipe(200))
        nearest = int(re.search(rf"{advice} (\d+)", str(refusal.value))[1])
        require_fit(card, shape(nearest), recipe(nearest))
        with pytest.raises(ws.Error, match=size):
            require_fit(card, shape(nearest + 1), recipe(nearest + 1))
