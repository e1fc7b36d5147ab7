"""Compares the model with a card on every input, using all the processor's cores."""

import itertools
import multiprocessing

import card
import numpy as np

from support.special import model

BATCH = 1 << 23
CACHED_LANES = 1 << 14
"""The model is quickest on arrays that stay in the processor's cache."""


def count_differences(function: str, start: int) -> int:
    arguments = (np.arange(BATCH, dtype=np.uint32) + start).view(np.float32).reshape(-1, CACHED_LANES)
    answers = card.evaluate(function, arguments).view(np.uint32)
    pairs = zip(arguments, answers, strict=True)
    return sum(np.count_nonzero(model(function, x).view(np.uint32) != answer) for x, answer in pairs)


def verify(functions: list[str]) -> bool:
    """Whether the model equals the card on every input."""
    exact = True
    with multiprocessing.get_context("spawn").Pool() as pool:
        for function in functions:
            batches = itertools.product([function], range(0, 1 << 32, BATCH))
            different = sum(pool.starmap(count_differences, batches, chunksize=1))
            print(f"{function}: {different} of {1 << 32} results differ", flush=True)
            exact &= different == 0
    return exact
