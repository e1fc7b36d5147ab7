"""The kernels of a step of generation, at sizes that small models do not reach."""

import ml_dtypes
import numpy as np
import pytest

from warpsmith.builder import BF16
from warpsmith.kernels.decoder.rows import Norm
from warpsmith.kernels.generation import attention, gemv, layouts, sampling
from warpsmith.kernels.generation.slots import STATE
from warpsmith.layers import Rope


def halves(rng, *shape):
    return rng.normal(size=shape).astype(ml_dtypes.bfloat16)


def places_in_vectors(slots, width):
    return layouts.in_vectors(slots, *np.indices((slots, width)))


def laid_out(device, values, places):
    """`places` has the offset of each of the values in the last axes."""
    flat = values.reshape(-1, places.size)[:, places.argsort(None)]
    return device.upload(np.ascontiguousarray(flat))


def uploaded_vectors(device, rows):
    return laid_out(device, rows, places_in_vectors(*rows.shape))


def states_of(device, count, **fields):
    states = np.zeros(count, STATE)
    for name, values in fields.items():
        states[name] = values
    return device.upload(states.view(np.uint32))


@pytest.mark.parametrize("k_size", [64 * 13, 64 * 49])
def test_a_gemv_gives_a_slot_the_same_bits_in_any_batch(device, k_size):
    rng, norm = np.random.default_rng(0), Norm(k_size, 1e-5)
    x, weights = halves(rng, 32, k_size), halves(rng, 48, k_size)

    def product(rows, is_persistent=False):
        spec, out = (
            gemv.Gemv(BF16, k_size, len(rows), 1, is_persistent),
            device.allocate((len(rows), 48), np.float32),
        )
        arrays = uploaded_vectors(device, rows), device.upload(weights)
        gemv.make_normed_gemv(spec, norm).launch(out, *arrays, 3, None, None, 0, grid=2 if spec.is_persistent else 3)
        return out.read()

    exact, together = x.astype(np.float64), product(x, is_persistent=k_size < 2048)
    normed = exact / np.sqrt(np.mean(exact**2, 1, keepdims=True) + norm.epsilon)
    np.testing.assert_allclose(together, normed @ weights.astype(np.float64).T, atol=1e-3)
    assert (product(x[21:22]) == together[21]).all() and (product(x[8:24]) == together[8:24]).all()


@pytest.mark.parametrize("k_size", [2048, 4032, 6144])
def test_a_residual_has_the_same_bits_however_blocks_share_the_slots(device, k_size):
    rng, spec = np.random.default_rng(0), gemv.Gemv(BF16, k_size, 32)
    source, weights, before = halves(rng, 32, spec.k_size), halves(rng, 32, spec.k_size), halves(rng, 32, 32)

    def added(chosen):
        x, arrays = uploaded_vectors(device, before), (uploaded_vectors(device, source), device.upload(weights))
        gemv.make_residual_gemv(chosen).launch(x, *arrays, None, None, 0, grid=(2, chosen.sharers))
        return x.read().take(places_in_vectors(32, 32)).astype(np.float64)

    shared, whole = (spec.by_tile(tiles, device)[0] for tiles in (2, 1000))
    assert shared.sharers == 4 and whole.stages_x == (device.chip.max_shared_bytes > 2**17)
    exact = before.astype(np.float64) + source.astype(np.float64) @ weights.astype(np.float64).T
    np.testing.assert_allclose(together := added(whole), exact, rtol=2**-8, atol=1e-3)
    assert (added(shared) == together).all()


@pytest.mark.parametrize(
    ("heads", "key_heads", "size", "positions", "window"),
    [(14, 2, 64, [256, 255], 4096), (12, 1, 128, [1100], 4096), (1, 1, 128, [400, 0, 130], 131)],
)
def test_attention_over_several_chunks(device, heads, key_heads, size, positions, window):
    rng, slots, capacity = np.random.default_rng(0), len(positions), max(positions) // 8 * 8 + 8
    spec = attention.CachedAttention(BF16, heads, key_heads, size, 0.2, False, None)
    rows, qkv = halves(rng, slots, key_heads, capacity, 2, size), halves(rng, slots, heads + 2 * key_heads, size)
    for slot, position in enumerate(positions):
        rows[slot, :, position:] = np.nan  # what an earlier text may have left
    chunks, frequencies = min(capacity, window) // spec.chunk + 2, Rope().frequencies(size)
    places = layouts.in_cache(size, *np.indices((capacity, 2, size)))
    cache, states = laid_out(device, rows, places), states_of(device, slots, position=positions)
    parts = device.allocate((slots, heads, chunks, spec.part_size), np.float32)
    out, inputs = device.allocate((slots, heads, size), rows.dtype), (qkv.astype(np.float32), frequencies)
    product, turns = map(device.upload, inputs)
    grid = (chunks, heads // spec.queries, slots)
    attention.make_attend(spec).launch(parts, cache, product, states, turns, turns, capacity, window, grid=grid)
    attention.make_merge_parts(spec).launch(out, parts, states, chunks, window, grid=(spec.width // 64, slots))

    after = cache.read()[:, places].reshape(rows.shape)
    results = out.read().take(places_in_vectors(slots, spec.width)).reshape(out.shape)
    for slot, position in enumerate(positions):
        low, high = np.split(qkv[slot].astype(np.float64), 2, -1)
        turned = (low + 1j * high) * np.exp(2j * np.pi * position * frequencies.astype(np.float64))
        q, key, _ = np.split(np.concatenate([turned.real, turned.imag], -1), [heads, heads + key_heads])
        filled = after[slot, :, : position + 1].astype(np.float64)
        np.testing.assert_allclose(filled[:, -1], np.stack([key, qkv[slot, -key_heads:].astype(float)], 1), atol=0.02)
        seen = filled[:, -window:].repeat(heads // key_heads, 0)
        weights = np.exp(spec.scale * np.einsum("hd,hkd->hk", q, seen[:, :, 0]))
        expected = np.einsum("hk,hkd->hd", weights / weights.sum(1, keepdims=True), seen[:, :, 1])
        np.testing.assert_allclose(results[slot].astype(np.float64), expected, atol=0.02)


def drawn_from(device, logits, count, flags=None, **settings):
    """Tokens and their log-probabilities, from a slot for each seed."""
    segments = sampling.Segments(len(logits))
    states = states_of(device, count, seed=range(count), **{"top_p": 1, "penalty": 1, **settings})
    padded = np.zeros((count, segments.number * segments.size), np.uint8)
    padded[:, : len(logits)] = 0 if flags is None else flags
    marks, ring = device.upload(padded), device.allocate((count, sampling.RING, 2), np.uint32)
    given = device.upload(np.tile(np.pad(logits, (0, -len(logits) % 64), constant_values=99), (count, 1)))
    arrays = (device.allocate((count, segments.number, 4), np.float32), given, marks, states)
    sampling.make_survey_logits(segments).launch(*arrays, grid=(segments.blocks, count))
    sampling.make_draw_token(segments).launch(ring, *arrays, grid=count)
    tokens, bits = ring.read()[:, 0].T
    assert (marks.read()[range(count), tokens] & sampling.SEEN).all()
    return tokens, bits.view(np.float32)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p"),
    [(0.3, 0, 1, 0), (100, 4, 1, 0), (0.4, 0, 0.3, 0), (2, 5, 0.7, 0), (1, 0, 1, 0.3), (1, 0, 0, 0), (3, 0, 0.02, 0)],
)
def test_tokens_follow_the_temperature_and_the_filters(one_device, temperature, top_k, top_p, min_p):
    logits = np.random.default_rng(0).normal(-1.5, 0.1, 300).astype(np.float32)
    logits[[7, 280, 100, 9, 299]] = [1.0, 0.5, 0.4, -0.5, -0.5]
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    tokens, log_probabilities = drawn_from(one_device, logits, 200, **settings)
    expected = sampling.reference(logits, temperature, top_k, top_p or 1e-9, min_p)
    assert expected[tokens].all()
    np.testing.assert_allclose(np.bincount(tokens, minlength=300) / len(tokens), expected, atol=0.1)
    np.testing.assert_allclose(log_probabilities, logits[tokens] - np.log(np.exp(logits).sum()), atol=1e-5)


def test_greedy_takes_the_first_of_the_best_after_the_penalty_and_bans(device):
    logits, flags = np.full(300, -3.0, np.float32), np.zeros(300, np.uint8)
    logits[[3, 4, 5, 200, 201, 290]] = [-0.9, 5, 5, -1, -1, -1]
    flags[[3, 4, 5]] = [sampling.SEEN, sampling.BANNED, sampling.ENDING]
    tokens, _ = drawn_from(device, logits, 3, flags, penalty=[2, 1, 2], least=[1, 1, 0])
    assert tokens.tolist() == [200, 3, 5]


def test_top_k_in_a_vocabulary_whose_segments_are_long(one_device):
    logits = np.random.default_rng(0).normal(size=140_001).astype(np.float32)
    logits[-1] = 9
    tokens, _ = drawn_from(one_device, logits, 3, temperature=[0, 50, 50], top_k=[0, 3, 3])
    assert tokens[0] == 140_000 and set(tokens) <= set(np.argsort(logits)[-3:])
