"""What the device knows of each slot's text, and the kernels that start a prompt and a step."""

from typing import Any

import numpy as np

from warpsmith.blocks.vectors import Half
from warpsmith.builder import F32, U32, U64, Builder, Kernel, Matrix, Ptr, kernel
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.kernels.decoder.rows import RUN
from warpsmith.kernels.generation.layouts import in_cache, in_vectors

_FIELDS: dict[str, Any] = {
    "seed": U64,
    "token": U32,  # the latest, which the next step takes in
    "position": U32,  # that token's, in the cache
    "drawn": U32,  # how many tokens have been, which chooses the random bits
    "stride": U32,  # 1, or 0 in an idle slot, which stays where it is
    "least": U32,  # tokens, before the text may end
    "temperature": F32,
    "top_k": F32,
    "top_p": F32,
    "min_p": F32,
    "penalty": F32,
}
STATE = np.dtype([(name, kind.dtype) for name, kind in _FIELDS.items()])
"""A slot's row of 32-bit words. Zeros make it idle. Only a step's last kernel changes it."""
STATE_WORDS = STATE.itemsize // 4
THREADS = 128


def field(states: Ptr[U32], slot: U32 | int, name: str) -> Ptr[Any]:
    """Where a slot's state has this field."""
    offset = sum(STATE[at].itemsize for at in range([*_FIELDS].index(name)))
    return (states + slot * STATE_WORDS + offset // 4).cast(_FIELDS[name])


@made_once
def make_embed_latest(half: Half) -> Kernel:
    """The grid is (strips of `THREADS * RUN` columns, slots)."""

    @kernel(threads=THREADS, dependent=True)
    def embed_latest(k: Builder, x: Ptr[half], states: Ptr[U32], table: Matrix[half]) -> None:  # type: ignore[valid-type]
        k.let_next_start()
        k.wait_for_previous()
        slot, column = k.block_id.y, (k.block_id.x * THREADS + k.thread_id.x) * RUN
        token = k.load(field(states, slot, "token"))
        with k.if_(column < table.cols):
            k.store_vec(x + in_vectors(k.grid.y, slot, column), k.load_vec(table.at(token, column), RUN))

    return embed_latest


@made_once
def make_fill_cache(half: Half, key_heads: int, head_size: int) -> Kernel:
    """A thread for each `RUN` of a prompt's keys and values. `cache` is a layer's."""

    @kernel(threads=THREADS, dependent=True)
    def fill_cache(
        k: Builder,
        cache: Ptr[half],  # type: ignore[valid-type]
        qkv: Matrix[half],  # type: ignore[valid-type]
        slot: Ptr[U32],
        capacity: U32,
    ) -> None:
        k.wait_for_previous()
        width = 2 * key_heads * head_size
        position, run = divmod(k.block_id.x * THREADS + k.thread_id.x, width // RUN)
        head, column = divmod(run * RUN, head_size)
        is_value, head = divmod(head, key_heads)
        rows = cache + (k.load(slot) * key_heads + head).to(U64) * capacity.to(U64) * (2 * head_size)
        with k.if_(position < capacity):
            values = k.load_vec(qkv.at(position, qkv.cols - width + run * RUN), RUN)
            k.store_vec(rows + in_cache(head_size, position, is_value, column), values)

    return fill_cache
