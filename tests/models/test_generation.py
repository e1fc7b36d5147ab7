"""Generation with a cache, judged by `transformers`."""

import dataclasses
import functools
from types import SimpleNamespace

import numpy as np
import pytest

import warpsmith as ws
from support.families import CONFIGS, SMALL, WORDS, arrays_of, model_of, torch
from warpsmith.kernels.generation import gemv, prefetch
from warpsmith.models.coppelius import Request, Sampler, Shape, sampling, shape_of, tensor_shapes


def sampler_for(device, family, context=64, **options):
    return Sampler(device, shape_of(SMALL | CONFIGS[family], context), arrays_of(model_of(family)), **options)


def prompt_of(length, seed=0):
    return np.random.default_rng(seed).integers(WORDS, size=length).tolist()


@functools.cache
def their_logits(family, text):
    with torch.no_grad():
        return model_of(family)(input_ids=torch.tensor([text])).logits[0, -1].log_softmax(-1).numpy()


def assert_likeliest(family, text, drawn):
    theirs = their_logits(family, tuple(text))
    assert theirs[drawn.token] > theirs.max() - 0.03
    assert drawn.log_probability == pytest.approx(theirs[drawn.token], abs=0.03)


def assert_greedy(sampler, family, text, count):
    for drawn in sampler.run([Request(text, count, temperature=0)]):
        assert_likeliest(family, text, drawn)
        text = [*text, drawn.token]


@pytest.mark.parametrize("family", CONFIGS)
def test_each_family_takes_the_likeliest_tokens_of_transformers(one_device, family):
    assert_greedy(sampler_for(one_device, family), family, prompt_of(20), 3)


def test_the_portable_kernels_in_float16_with_the_sanitizer(device):
    assert_greedy(sampler_for(device, "llama 3", dtype="float16", portable=True), "llama 3", prompt_of(5), 2)


def test_a_full_context_drops_its_older_half(one_device):
    text = prompt_of(70)
    first, second, third = sampler_for(one_device, "llama 3").run([Request(text, 3, temperature=0)])
    assert_likeliest("llama 3", text[-64:], first)
    kept = [*text, first.token][-32:]
    assert_likeliest("llama 3", kept, second)
    assert_likeliest("llama 3", [*kept, second.token], third)


def test_a_prompt_has_the_same_bits_alone_and_in_any_batch(one_device):
    sampler = sampler_for(one_device, "qwen3", context=512)
    settings = [{"top_k": 9}, {"top_p": 0.5, "temperature": 0.7}, {"repetition_penalty": 2.0}, {"temperature": 0}]
    requests = [
        Request(prompt_of(length, length), count, seed=length, **own)
        for length, count, own in zip((1, 30, 7, 1), (2, 1, 3, 2), settings, strict=True)
    ]

    def results(requests, slots):
        drawn = list(sampler.run(requests, slots))
        return [[each[1:] for each in drawn if each.request == at] for at in range(len(requests))]

    alone = [results([each], 1)[0] for each in requests]
    assert [len(each) for each in alone] == [2, 1, 3, 2]
    assert results(requests[::-1], 2) == alone[::-1]
    roomy = Request([1], 300, until=lambda _: True)
    assert results([roomy] * 13 + requests, 32)[13:] == alone


@pytest.mark.parametrize("is_large", [False, True])
def test_a_batch_that_prefetches_keeps_its_bits_and_its_chain(one_device, monkeypatch, is_large):
    if is_large:  # so that `qkv` is persistent, and prefetches the cache, and `out` the weights
        monkeypatch.setattr(prefetch, "_MOST_LAYER_BYTES", 0)
        spread, small = gemv.Gemv.spread, SimpleNamespace(chip=one_device.chip, sm_count=8)
        monkeypatch.setattr(gemv.Gemv, "spread", lambda spec, tiles, _, *rest: spread(spec, tiles, small, *rest))
    shape, rng = Shape(2, 64, 64, 100, 64), np.random.default_rng(0)
    sampler = Sampler(
        one_device, shape, {name: rng.normal(0, 0.3, each) for name, each in tensor_shapes(shape).items()}
    )
    request = Request(rng.integers(100, size=20).tolist(), 1)
    assert list(sampler.run([request])) == list(sampler.run([request, *[Request([1], 1)] * 8]))[:1]
    step = sampler._spare.step
    listings = [str(ws.disassemble(call.program.image.code, "sm_90")) for call, _ in step.launches]
    assert sum("UBLKPF" in each for each in listings) == (4 if is_large else 2)
    assert step.dependencies[1:] == [[at] for at in range(len(step.launches) - 1)]


def test_a_text_stops_at_an_end_token_but_not_before_the_least(one_device):
    sampler, request = sampler_for(one_device, "llama 3"), Request([5], 3, temperature=0)
    first = next(sampler.run([request])).token
    changes = [{"ends": [first]}, {"ends": [first], "least": 1}, {"banned": [first]}, {"count": 0}]
    drawn = list(sampler.run([dataclasses.replace(request, **{"count": 2, **each}) for each in changes]))
    ended, delayed, banned, empty = ([each.token for each in drawn if each.request == at] for at in range(4))
    assert ended == [first] and not empty
    assert delayed[0] == banned[0] != first not in banned


def test_long_stretches_between_reads_change_nothing(one_device, monkeypatch):
    sampler, prompts = sampler_for(one_device, "llama 3"), [prompt_of(60), [3], [4]]

    def results(seconds, slots):
        monkeypatch.setattr(sampling, "_STRETCH_SECONDS", seconds)
        third = iter([False, False, True])
        stops = [None, lambda _: next(third), None]
        requests = [Request(each, 8, until=stop) for each, stop in zip(prompts, stops, strict=True)]
        drawn = list(sampler.run(requests, slots))
        return sorted(drawn, key=lambda each: each.request)

    expected = results(0, 4)
    assert [each.request for each in expected] == [0] * 8 + [1] * 3 + [2] * 8
    assert results(1e9, 2) == results(1e9, 4) == expected


def test_the_card_gives_the_emulators_bits(gpu):
    requests = [Request(prompt_of(length), 3, 0.8, 20, top_p=0.9, repetition_penalty=1.3) for length in (130, 9)]
    with ws.emulate("sm_90", checks=False) as emulator:
        expected = sorted(sampler_for(emulator, "qwen3", 256).run(requests))
    assert sorted(sampler_for(gpu, "qwen3", 256).run(requests)) == expected


def test_the_benchmarks_peer_gives_with_its_cache_what_it_gives_without():
    from warpsmith.bench.twin import Twin

    twin, x = Twin(Shape(1, 128, 64, 10, 64, head_counts=(2, 1)), dtype=torch.float32), torch.randn(1, 5, 128)
    block, cache = twin.blocks[0], [torch.zeros(1, 1, 5, 64) for _ in "kv"]
    with torch.no_grad():
        for at in range(5):
            own = slice(at, at + 1)
            last = block(x[:, own], twin.cos[own], twin.sin[own], [each[:, :, : at + 1] for each in cache])
        torch.testing.assert_close(last, block(x, twin.cos[:5], twin.sin[:5])[:, -1:])


def test_bad_requests_are_refused(one_device):
    sampler = sampler_for(one_device, "llama 3")
    for run, message in [
        (lambda: sampler.run([Request([], 1)]), "one or more tokens"),
        (lambda: sampler.run([Request([WORDS], 1)]), "from 0 to 149"),
        (lambda: sampler.run([Request([1], 1, banned=range(WORDS))]), "every token is banned"),
        (lambda: sampler.run([Request([1], 1)], 33), "from 1 to 32"),
        (lambda: Request([1], 1, temperature=float("nan")), "temperature must be"),
        (lambda: Request([1], 1.5), "count must be a whole number"),
    ]:
        with pytest.raises(ws.Error, match=message):
            run()


def test_logits_that_are_not_finite_are_an_error(one_device):
    weights = arrays_of(model_of("llama 3")) | {"model.norm.weight": np.full(64, np.inf, np.float32)}
    sampler = Sampler(one_device, shape_of(SMALL | CONFIGS["llama 3"], 64), weights)
    with pytest.raises(ws.Error, match="not finite"):
        list(sampler.run([Request([1], 2, top_k=3, top_p=0.5)]))
