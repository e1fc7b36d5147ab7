"""A whole training step on the shapes of public models, beside PyTorch with compiled blocks in one CUDA graph."""

import dataclasses
import functools
import gc
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from warpsmith.bench.coppelius import allocations, captured, peer_step, step_ms
from warpsmith.bench.measure import Result
from warpsmith.bench.shapes import public_shape, random_weights
from warpsmith.bench.step_profile import profile_results
from warpsmith.bench.warming import warm_inductor
from warpsmith.models.coppelius import FED_STEPS, Shape, Tuner
from warpsmith.models.trainable import Recipe, Rows
from warpsmith.runtime import Device, open_device


class TuningCase(NamedTuple):
    model: str
    batch: int
    sequence: int
    rank: int = 0
    document: int | None = None
    """The mean length of packed examples. By default each row is one."""
    dtype: str = "bfloat16"

    @property
    def shape(self) -> Shape:
        return public_shape(self.model, self.sequence)

    @property
    def recipe(self) -> Recipe:
        return Recipe(1, self.batch, 3e-4, 3e-4, weight_decay=0.01, dtype=self.dtype, lora_rank=self.rank)

    def __str__(self) -> str:
        extras = [f"LoRA {self.rank}"] * bool(self.rank) + [f"examples of {self.document}"] * bool(self.document)
        return ", ".join([self.model, f"{self.batch} x {self.sequence}", *extras])


CASES = (
    TuningCase("SmolLM2-135M", 1, 1024),
    TuningCase("SmolLM2-135M", 8, 2048),
    TuningCase("Qwen3-0.6B", 4, 2048),
    TuningCase("Llama-3.2-1B", 4, 2048),
    TuningCase("Llama-3.2-1B", 4, 2048, rank=16),
)
WITH_NO_PEER = (TuningCase("SmolLM2-135M", 8, 2048, document=200), TuningCase("Llama-3-8B", 2, 4096, rank=16))
_TURN_FLOPS = 6e14  # about a second, in which the clock settles


def started(device: Device, case: TuningCase) -> tuple[Tuner, Callable[[int], None]]:
    """A model that has taken a step, and a function that feeds it random rows and takes so many more."""
    shape, rng, size = case.shape, np.random.default_rng(0), (FED_STEPS * case.batch, case.sequence)
    tuner = Tuner(device, shape, case.recipe, random_weights(shape) if case.rank else None)
    starts = rng.random(size) < (1 / case.document if case.document else 0)
    arrays = (*rng.integers(shape.vocabulary, size=(2, *size), dtype=np.int32), starts.cumsum(1, dtype=np.int32))

    def feed(steps: int) -> None:
        tuner.feed(Rows(*[each[: steps * case.batch] for each in arrays]), [case.batch * case.sequence] * steps)

    def advance(steps: int) -> None:
        for first in range(0, steps, FED_STEPS):
            feed(count := min(steps - first, FED_STEPS))
            tuner.advance(count)

    advance(1)
    feed(FED_STEPS)  # for a profile, which replays the plan by itself
    return tuner, advance


def steps_in_turn(case: TuningCase) -> int:
    return max(round(_TURN_FLOPS / (6 * case.shape.parameters * max(case.batch * case.sequence, 4096))), 3)


def measure_fine_tuning() -> Iterator[Result]:
    device = open_device("cuda")
    with warm_inductor([functools.partial(compile_peer, case) for case in CASES]):
        for case in (*CASES, *WITH_NO_PEER):
            yield from _contest(device, case)
            gc.collect()


def measure_kernels() -> Iterator[Result]:
    device = open_device("cuda")
    for case in CASES:
        yield from profile_results("fine-tuning-kernels", str(case), lambda: started(device, case)[0])  # noqa: B023
        gc.collect()


def _contest(device: Device, case: TuningCase) -> Iterator[Result]:
    peers, peer_gib = {}, {}
    if case in CASES:
        step, peer_bytes = peer_step(case.shape, case.recipe, by_block=True)
        peers["torch.compile"], peer_gib["torch.compile"] = captured(step), peer_bytes / 2**30
    with allocations(device) as allocated:
        tuner, advance = started(device, case)
    rivals = {"ours": advance, **peers}
    times = step_ms(device, rivals, dict.fromkeys(rivals, steps_in_turn(case)))
    fault = None if np.isfinite(tuner.logs["gradient_norm"].read()).all() else "a step was skipped"
    label = f"{case}{', recomputing for want of memory' * tuner.recomputes}"
    yield Result("fine-tuning", f"step, {label}", "ms", times.pop("ours"), times, fault=fault)
    yield Result("fine-tuning", f"memory, {label}", "GiB", allocated.peak / 2**30, peer_gib)


def compile_peer(case: TuningCase) -> None:
    """The blocks share their code, so two compile as much as all, and leave room on the GPU for the other cases."""
    peer_step(dataclasses.replace(case.shape, layers=2), case.recipe, by_block=True)
