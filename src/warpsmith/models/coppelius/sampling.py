"""Continuing texts of tokens, many at a time. Tokens are drawn on the device, and the host reads them in stretches."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from warpsmith.errors import InputError
from warpsmith.kernels.generation.sampling import BANNED, ENDING, RING, SEEN
from warpsmith.models.coppelius.cache import Cache, slot_bytes
from warpsmith.models.coppelius.shape import Shape
from warpsmith.models.coppelius.weights import FrozenWeights
from warpsmith.models.trainable import Arrays
from warpsmith.rounding import power_of_two_from, round_up
from warpsmith.runtime import Device, building_together

MOST_SLOTS = 32
"""How many texts can take a step together."""
_CAPACITY_UNIT = 256
_STRETCH_SECONDS = 0.005
_RANGES: dict[str, tuple[float, float]] = {
    "count": (0, 2**31),
    "temperature": (0.0, 1e30),
    "top_k": (0, 2**63),
    "seed": (0, 2**64 - 1),
    "top_p": (0.0, 1.0),
    "min_p": (0.0, 1.0),
    "repetition_penalty": (1e-6, 1e6),
    "least": (0, 2**31),
}


@dataclass(frozen=True)
class Request:
    """A prompt, and how to continue it by up to `count` tokens. The filters act in the order of `transformers`."""

    prompt: Sequence[int]
    count: int
    temperature: float = 1.0
    """0 takes the likeliest token."""
    top_k: int = 0
    """0 keeps all."""
    seed: int = 0
    _: KW_ONLY
    top_p: float = 1.0
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    ends: Sequence[int] = ()
    """The tokens that end the text."""
    least: int = 0
    """How many tokens come before any of those."""
    banned: Sequence[int] = ()
    until: Callable[[int], bool] | None = None
    """It is given each new token in turn, and says whether the text ends there."""

    def __post_init__(self) -> None:
        for name, (least, most) in _RANGES.items():
            value, is_whole = getattr(self, name), isinstance(least, int)
            is_number = bool(isinstance(value, Integral if is_whole else Real))
            if not (is_number and least <= value <= most):
                kind = "a whole number" if is_whole else "a number"
                raise InputError(f"{name} must be {kind} from {least} to {most}, got {value!r}")


class Drawn(NamedTuple):
    """A new token of one request."""

    request: int
    """Its place among those that were given."""
    token: int
    log_probability: float
    """The model's own, before the temperature, the penalty and the filters."""
    is_last: bool


class _Text:
    """A request in a slot."""

    def __init__(self, number: int, request: Request) -> None:
        self.number, self.request, self.tokens, self.drawn = number, request, [*map(int, request.prompt)], 0
        self._prompted = len(self.tokens)  # now, since a caller may append to its prompt as it reads
        self.room = 0
        """The steps until its slot is full."""
        self.is_over = False

    @property
    def steps_left(self) -> int:
        """Until it has all its tokens, or its slot is full."""
        return min(self.room, self.request.count - self.drawn)

    def start(self, cache: Cache, slot: int, shape: Shape, context: int) -> None:
        """After the prompt, this is only needed when the context is full, and then drops the older half."""
        request, flags = self.request, np.zeros(shape.vocabulary, np.uint8)
        for flag, tokens in ((SEEN, self.tokens), (ENDING, request.ends), (BANNED, request.banned)):
            flags[[*tokens]] |= flag
        kept = self.tokens[-(context // 2 if self.drawn else context) :]
        settings = {name: getattr(request, name) for name in ("seed", "least", "temperature", "top_p", "min_p")}
        settings |= {"top_k": request.top_k * (request.top_k < shape.vocabulary), "penalty": request.repetition_penalty}
        cache.start(slot, kept, flags, drawn=self.drawn, **settings)
        self.room = context - len(kept) + 1

    def advance(self, steps: int) -> range:
        """Counts steps that have been started, and gives the numbers of their tokens."""
        self.drawn, self.room = self.drawn + steps, self.room - steps
        return range(self.drawn - steps, self.drawn)

    def take(self, ring: NDArray[Any], numbers: range) -> Iterator[Drawn]:
        """These tokens, as far as the text's end."""
        request = self.request
        for token, log_probability in ring.take(numbers, mode="wrap").tolist():
            if self.is_over:
                return
            if not math.isfinite(log_probability):
                raise InputError("the model's logits are not finite; its weights are damaged, or overflow their type")
            self.tokens.append(token)
            stops = request.until is not None and request.until(token)
            self.is_over = stops or token in request.ends or len(self.tokens) == self._prompted + request.count
            yield Drawn(self.number, token, log_probability, self.is_over)


class _Stretch:
    """Steps that have been started, of the texts in these slots."""

    def __init__(self, cache: Cache, texts: dict[int, _Text], most_steps: int) -> None:
        self.steps = min(most_steps, *[text.steps_left for text in texts.values()])
        self._rings = cache.advance(self.steps)
        self._parts = [(slot, text, text.advance(self.steps)) for slot, text in texts.items()]

    def take(self) -> list[Drawn]:
        """Waits for them, unless all their texts have ended."""
        parts = [(slot, text, numbers) for slot, text, numbers in self._parts if not text.is_over]
        return [each for slot, text, numbers in parts for each in text.take(self._rings()[slot], numbers)]


class Sampler:
    """A model on a device, ready to continue texts. Its `context` is `shape.sequence` tokens, or fewer."""

    def __init__(
        self,
        device: Device,
        shape: Shape,
        weights: Arrays,
        dtype: str = "bfloat16",
        portable: bool = False,
        context: int | None = None,
    ) -> None:
        self.context = shape.sequence if context is None else context
        if not 2 <= self.context <= shape.sequence:
            raise InputError(f"the context must be from 2 to {shape.sequence} tokens, got {context}")
        self.shape, self._weights, self._portable = shape, FrozenWeights(device, shape, dtype, weights), portable
        self._spare: Cache | None = None

    def run(self, requests: Sequence[Request], slots: int = MOST_SLOTS) -> Iterator[Drawn]:
        """Every request's tokens as they are drawn. Up to `slots` run together, which changes no bit of any."""
        if not isinstance(slots, Integral) or not 1 <= slots <= MOST_SLOTS:
            raise InputError(f"from 1 to {MOST_SLOTS} prompts can run together, got {slots!r}")
        for request in requests:
            _check_tokens(request, self.shape.vocabulary)
        waiting = deque(_Text(*each) for each in enumerate(requests) if each[1].count)
        return self._drawn(self._cache_for(waiting, slots), waiting, slots) if waiting else iter(())

    def _cache_for(self, texts: deque[_Text], slots: int) -> Cache:
        """That of the last run if it suits. A run that is still open has its own."""
        shape, device, wanted = self.shape, self._weights.device, power_of_two_from(min(slots, len(texts)))
        longest = max(len(text.tokens) + text.request.count - 1 for text in texts)
        capacity = min(round_up(longest, _CAPACITY_UNIT), shape.sequence)
        cache, self._spare = self._spare, None
        if cache and cache.slots == wanted and capacity <= cache.capacity <= 2 * capacity:
            return cache
        del cache
        each, free = slot_bytes(shape, capacity), device.free_bytes()
        if each > free:
            raise InputError(
                f"a text of {capacity:,} tokens needs {each / 2**30:.1f} GiB for its keys and values, "
                f"and {device.name} has {free / 2**30:.1f} GiB free; ask for fewer tokens"
            )
        while wanted > 1 and wanted * each > 0.75 * free:  # the rest is for the prompts' activations
            wanted //= 2
        with building_together():
            cache = Cache(self._weights, wanted, capacity, self._portable)
            if earlier := min(len(texts[0].tokens), self.context) - 1:
                cache.prefill_for(earlier)
        return cache

    def _drawn(self, cache: Cache, waiting: deque[_Text], slots: int) -> Iterator[Drawn]:
        """The host keeps one stretch ahead, so a GPU never waits while tokens are read and handed out."""
        active: dict[int, _Text] = {}
        running, most_steps, received = deque[_Stretch](), 1, time.perf_counter()
        while waiting or active:
            for slot in range(min(slots, cache.slots)):
                if slot not in active and waiting:
                    active[slot] = waiting.popleft()
                if slot in active and not active[slot].room:
                    active[slot].start(cache, slot, self.shape, self.context)
            cache.stop_all_but(active)
            started = time.perf_counter()
            running.append(_Stretch(cache, active, most_steps))
            has_run = time.perf_counter() - started > _STRETCH_SECONDS  # as in the emulator
            active = {slot: text for slot, text in active.items() if text.drawn < text.request.count}
            needs_tokens = not all(text.room for text in active.values())  # to fill a slot again
            ready: list[Drawn] = []
            while len(running) > (0 if has_run or needs_tokens else 1):
                stretch, before = running.popleft(), received
                ready += stretch.take()
                received = time.perf_counter()
                timely = int(stretch.steps * _STRETCH_SECONDS / (received - before))
                most_steps = max(min(timely, 4 * most_steps, RING), 1)
            active = {slot: text for slot, text in active.items() if not text.is_over}
            if not (waiting or active):
                ready += [each for stretch in running for each in stretch.take()]
                self._spare = cache
            yield from ready


def _check_tokens(request: Request, vocabulary: int) -> None:
    if not len(request.prompt):
        raise InputError(f"a prompt is one or more tokens from 0 to {vocabulary - 1}")
    for name, tokens in (("a prompt", request.prompt), ("ends", request.ends), ("banned", request.banned)):
        ids = np.asarray(tokens)
        if ids.size and (ids.ndim != 1 or ids.dtype.kind not in "iu" or not 0 <= ids.min() <= ids.max() < vocabulary):
            raise InputError(f"{name} is one or more tokens from 0 to {vocabulary - 1}")
    if len({*request.banned, *(request.ends if request.least else ())}) == vocabulary:
        raise InputError("every token is banned")


def generate(
    device: Device,
    shape: Shape,
    weights: Arrays,
    prompt: Sequence[int],
    count: int,
    temperature: float = 1.0,
    top_k: int = 0,
    seed: int = 0,
) -> Iterator[int]:
    """`count` tokens after the prompt. Temperature 0 takes the likeliest, and `top_k` 0 keeps all."""
    request = Request(prompt, count, temperature, top_k, seed)
    return (each.token for each in Sampler(device, shape, weights).run([request]))
