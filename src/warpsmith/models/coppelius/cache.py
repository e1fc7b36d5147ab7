"""A cache of keys and values with a slot for each text, and the plans that fill it and that take a step."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.kernels.generation import prefetch
from warpsmith.kernels.generation.layouts import vectors_shape
from warpsmith.kernels.generation.sampling import RING, Segments
from warpsmith.kernels.generation.slots import STATE, STATE_WORDS
from warpsmith.layers import Mask, Workspace, embed
from warpsmith.layers.generation import Ahead, Step, fill_cache
from warpsmith.models.coppelius.shape import UNIT, Shape
from warpsmith.models.coppelius.weights import Weights
from warpsmith.rounding import power_of_two_from, round_up
from warpsmith.runtime import Buffer, Plan, building_together

_DRAWN = np.dtype([("token", np.uint32), ("log_probability", np.float32)])
_LONGEST_STEP = 1024


def slot_bytes(shape: Shape, capacity: int) -> int:
    """What one slot takes."""
    return 4 * shape.layers * shape.key_heads * shape.head_size * capacity + 8 * shape.padded_vocabulary


def padded_length(tokens: int) -> int:
    """One of a few lengths, each with its own plan. It depends on nothing else, since it decides the order of sums."""
    return min(max(power_of_two_from(tokens), UNIT), round_up(tokens, _LONGEST_STEP))


class Cache:
    """Each slot has room for `capacity` positions, and is idle until it is started."""

    def __init__(self, weights: Weights, slots: int, capacity: int, portable: bool) -> None:
        device, shape, segments = weights.device, weights.shape, Segments(weights.shape.vocabulary)
        self.slots, self.capacity, self._weights, self._portable = slots, capacity, weights, portable
        sizes = (shape.layers, slots, shape.key_heads, capacity, 2 * shape.head_size)
        self._rows = device.allocate(sizes, weights.half.dtype)
        self._states, self._ring = (device.allocate((slots, *each), np.uint32) for each in ((STATE_WORDS,), (RING, 2)))
        self._flags = device.allocate((slots, segments.number * segments.size), np.uint8)
        self._prefills: dict[int, tuple[Plan, Buffer]] = {}
        self._started: set[int] = set()
        self.step = self._record_step()
        """Its replay draws a token in each slot."""

    def _record_step(self) -> Plan:
        weights, plan, shape = self._weights, Plan(self._weights.device), self._weights.shape
        attention, feed_forward, head = shape.blocks(weights.half)
        x = plan.empty(vectors_shape(self.slots, shape.width), weights.half.dtype)
        step = Step(plan, plan.device, weights.half, self._states, x)
        step.embed(weights.arrays["embedding"])
        for layer in range(shape.layers):
            (*_, qkv), (out, gate_up, _) = self._cache_ahead(layer), self._cache_ahead(layer + 1)
            ahead = qkv, out if out.prefetch else self._weights_ahead(layer)
            step.attend(attention, weights.attention(layer), self._rows[layer], shape.window(layer), ahead)
            step.feed_forward(feed_forward, weights.feed_forward(layer), gate_up)
        step.draw(head, weights.arrays["head"], self._flags, self._ring)
        return plan

    @property
    def _layer_bytes(self) -> int:
        return sum(self._weights.arrays[name][0].nbytes for name in ("qkv", "out", "gate_up", "down"))

    def _cache_ahead(self, layer: int) -> list[Ahead]:
        """Its first positions, unless a window may have left them behind."""
        chip, shape = self._weights.device.chip, self._weights.shape
        if layer == shape.layers or (shape.window(layer) or self.capacity) < self.capacity:
            return [Ahead()] * 3
        parts = prefetch.of_cache(chip, self.slots, shape.key_heads, shape.head_size, self._layer_bytes)
        return [Ahead(each, self._rows[layer], self.capacity) if each else Ahead() for each in parts]

    def _weights_ahead(self, layer: int) -> Ahead:
        gate_up = self._weights.arrays["gate_up"][layer]
        part = prefetch.of_weights(self._weights.device.chip, self.slots, gate_up.shape, self._layer_bytes)
        return Ahead(part, gate_up) if part else Ahead()

    def prefill_for(self, tokens: int) -> tuple[Plan, Buffer]:
        """Training's forward pass as far as the last layer's keys, and its input: the tokens, and then the slot."""
        length = padded_length(tokens)
        if length not in self._prefills:
            if length > _LONGEST_STEP:  # the scratch of many long ones would add up
                self._prefills = {each: kept for each, kept in self._prefills.items() if each <= _LONGEST_STEP}
            self._prefills[length] = self._record_prefill(length)
        return self._prefills[length]

    def _record_prefill(self, length: int) -> tuple[Plan, Buffer]:
        weights, plan, shape = self._weights, Plan(self._weights.device), self._weights.shape
        work = Workspace(plan, weights.half, 1, length, self._portable)
        (attention, feed_forward, _), given = shape.blocks(weights.half), weights.device.allocate(length + 1, np.uint32)
        stream = [work.residual(work.activation(shape.width)) for _ in range(shape.norms)]
        embed(work, weights.arrays["embedding"], given[:length], stream[0])
        for layer in range(shape.layers):
            (x, middle, y), saved = stream[2 * layer : 2 * layer + 3], attention.allocate(work)
            if layer == shape.layers - 1:
                attention.project(work, weights.attention(layer), saved, x)
            else:
                window = shape.window(layer)
                mask = Mask(window if window and window < length else None)
                attention.forward(work, weights.attention(layer), saved, x, middle, mask)
                feed_forward.forward(work, weights.feed_forward(layer), feed_forward.allocate(work), middle, y)
            fill_cache(plan, attention, self._rows[layer], saved.qkv, given[length:])
        return plan, given

    def start(self, slot: int, text: Sequence[int], flags: NDArray[np.uint8], **state: Any) -> None:
        """The next step takes in the last token of `text`. `flags` has those of each token of the vocabulary."""
        if earlier := text[:-1]:
            with building_together():
                plan, given = self.prefill_for(len(earlier))
            # Attention is causal, so the zeros after the text change nothing.
            given.write(np.array([*earlier, *[0] * (given.size - len(text)), slot], np.uint32))
            plan.replay()
        self._flags[slot, : len(flags)].write(flags)
        self._write_state(slot, token=text[-1], position=len(earlier), stride=1, **state)
        self._started.add(slot)

    def stop_all_but(self, slots: Iterable[int]) -> None:
        """Makes the others idle."""
        for slot in self._started.difference(slots):
            self._write_state(slot)
            self._started.remove(slot)

    def _write_state(self, slot: int, **fields: Any) -> None:
        state = np.array([tuple(fields.get(name, 0) for name in STATE.names or ())], STATE)
        self._states[slot].write(state.view(np.uint32))

    def advance(self, steps: int) -> Callable[[], NDArray[Any]]:
        """Gives what waits for these steps, and has a slot's nth token, with its log-probability, at n % `RING`."""
        self.step.replay(steps)
        ring = self._weights.device.snapshot(self._ring)
        return lambda: ring().view(_DRAWN)[..., 0]
