from dataclasses import replace

import numpy as np
import pytest

from warpsmith.kernels import bigram
from warpsmith.models import bob
from warpsmith.runtime import open_device, unchecked

LETTERS = np.frombuffer(b"abcd", np.uint8)
CHAIN = np.array([[0.1, 0.6, 0.2, 0.1], [0.7, 0.1, 0.1, 0.1], [0.25] * 4, [0.05, 0.05, 0.1, 0.8]])


@pytest.fixture(scope="module")
def text():
    rng, states = np.random.default_rng(0), [0]
    for draw in rng.random(20000):
        states.append(np.searchsorted(CHAIN[states[-1]].cumsum(), draw))
    return LETTERS[states]


def loss_of(table, text):
    logits = table.astype(np.float64)
    log_p = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
    return -log_p[text[:-1], text[1:]].mean()


def test_it_learns_a_markov_chain(text):
    model = bob.Bob(open_device(), replace(bob.RECIPE, steps=60, batch=256), text[:-2000], text[-2000:])
    with unchecked():  # shorter runs below have the sanitizer
        model.advance(60)
    losses = model.logs["loss"].read()
    table = model.weights()["logits"]
    states = text - LETTERS[0]
    assert losses[0] == pytest.approx(np.log(256), abs=1e-5)
    assert loss_of(table, text) < 1.02 * -np.log(CHAIN[states[:-1], states[1:]]).mean()
    assert model.validation_loss() == pytest.approx(loss_of(table, text[-2000:]), rel=1e-5)


def test_steps_need_no_transfer_and_no_wait(device, text):
    model = bob.Bob(device, replace(bob.RECIPE, steps=3, batch=37), text[:-100], text[-100:])
    before = device.traffic
    model.advance(3)
    assert device.traffic == before


def test_the_seed_alone_decides_the_weights(device, text):
    def weights(where, seed):
        model = bob.Bob(where, replace(bob.RECIPE, steps=3, batch=100, seed=seed), text[:-100], text[-100:])
        model.advance(1)
        model.advance(2)
        return model.weights()["logits"].tobytes()

    assert weights(device, 1) == weights(open_device("emulator", "sm_90"), 1) != weights(device, 2)


@pytest.mark.parametrize("batch", [1, 300])
def test_the_gradient_is_summed_by_context(device, batch):
    rng = np.random.default_rng(batch)
    gradient, contexts = rng.integers(-9, 9, (batch, 256)).astype(np.float32), rng.choice([0, 7, 255], batch)
    summed = device.upload(np.ones((256, 256), np.float32))
    bigram.sum_by_context.launch(
        summed, device.upload(gradient), device.upload(contexts.astype(np.uint8)), batch, grid=256
    )
    expected = np.zeros((256, 256))
    np.add.at(expected, contexts, gradient)
    np.testing.assert_array_equal(summed.read(), expected)


SYMBOLS = [0, 9, 130, 255]


def drawn_pairs(count, temperature, top_k):
    table = np.full((256, 256), -40, np.float32)
    table[np.ix_(SYMBOLS, SYMBOLS)] = np.log(CHAIN)
    drawn = np.searchsorted(
        SYMBOLS, list(b"".join(bob.generate(open_device(), table, 0, count, temperature, top_k, 3)))
    )
    counts = np.zeros((4, 4))
    np.add.at(counts, (drawn[:-1], drawn[1:]), 1)
    return counts


@unchecked()
def test_samples_follow_the_table_at_a_temperature():
    counts, warm = drawn_pairs(1500, temperature=2.0, top_k=0), np.sqrt(CHAIN)
    expected = counts.sum(axis=1, keepdims=True) * warm / warm.sum(axis=1, keepdims=True)
    assert ((counts - expected) ** 2 / expected).sum() < 33  # chi-squared with 12 degrees of freedom, at 0.1%


@pytest.mark.parametrize(
    ("temperature", "top_k", "pairs"),
    [(0.0, 0, {(0, 1), (1, 0)}), (5.0, 2, {(0, 1), (0, 2), (1, 0), (1, 1), (2, 0), (2, 1)})],
)
def test_only_the_likeliest_bytes_are_drawn(temperature, top_k, pairs):
    assert {tuple(pair) for pair in np.argwhere(drawn_pairs(100, temperature, top_k))} == pairs
