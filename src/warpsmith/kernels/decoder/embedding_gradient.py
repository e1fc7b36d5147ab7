"""Adds each token's gradient to its row of the table's, with one owner for each element and in position order.

A warp owns a strip of columns in up to `_ROWS` rows of the table: those whose numbers agree in their low bits, which
spreads a tokenizer's frequent tokens over all the warps. It scans the batch and queues the positions of its tokens.
The queue is what keeps a frequent token fast: a warp loads `_FLIGHT` rows at once, though it adds them one by one.
"""

import functools
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.blocks import reduce_lanes
from warpsmith.blocks.vectors import Element
from warpsmith.build import F32, U32, Builder, Kernel, Ptr, kernel
from warpsmith.isa.chips import WARP_SIZE
from warpsmith.kernels.decoder.rows import Half, dot, row_of

_ROWS = 16
_FLIGHT = 16
_SCANNED = 8 * WARP_SIZE
_QUEUE = 2 * _SCANNED
_NO_TOKEN = 2**32 - 1


def reference(gradient: NDArray[Any], dx: NDArray[Any], tokens: NDArray[Any]) -> NDArray[Any]:
    sums = np.zeros(gradient.shape, np.float32)
    np.add.at(sums, tokens, dx.astype(np.float32))
    return (gradient.astype(np.float32) + sums).astype(gradient.dtype)


def owners(vocabulary: int, width: int) -> tuple[int, int]:
    """The grid: classes of rows, and strips of columns."""
    return 1 << (-(-vocabulary // _ROWS) - 1).bit_length(), width // (WARP_SIZE * _per_lane(width))


def _per_lane(width: int) -> int:
    return 4 if width % (4 * WARP_SIZE) == 0 else 2


@functools.cache
def make_embedding_gradient(half: Half, element: Element, width: int) -> Kernel:
    per_lane = _per_lane(width)

    @kernel(threads=WARP_SIZE, dependent=True)
    def embedding_gradient(
        k: Builder,
        gradient: Ptr[element],  # type: ignore[valid-type]
        growth: Ptr[F32],
        dx: Ptr[half],  # type: ignore[valid-type]
        tokens: Ptr[U32],
        count: U32,
    ) -> None:
        """`growth` gets what each warp has added to the gradient's sum of squares."""
        k.wait_for_previous()
        owner, class_bits = k.block_id.x, (k.grid.x - 1).bit_length()
        column = (k.block_id.y * WARP_SIZE + k.lane_id) * per_lane
        sums, queue = k.shared(F32, (_ROWS, WARP_SIZE, per_lane)), k.shared(U32, _QUEUE)
        for row in range(_ROWS):
            k.store_vec(sums.at(row, k.lane_id, 0), [0.0] * per_lane)
        queued, added, touched = (k.var(U32, 0) for _ in range(3))

        def scan(first: U32) -> None:
            places = [first + k.lane_id + ahead for ahead in range(0, _SCANNED, WARP_SIZE)]
            found = [k.load_if(place < count, tokens + place, _NO_TOKEN) for place in places]
            for place, token in zip(places, found, strict=True):
                mine = (token & k.grid.x - 1 == owner) & (token != _NO_TOKEN)
                lanes = k.ballot(mine)
                slot = queued + (lanes & (1 << k.lane_id) - 1).bit_count()
                with k.if_(mine):
                    k.store(queue.at(slot % _QUEUE), place * _ROWS + (token >> class_bits))
                queued.set(queued + lanes.bit_count())

        def add_some() -> None:
            """Places past the queue's end repeat its last, and add nothing."""
            entries = [k.load(queue.at(k.minimum(added + at, queued - 1) % _QUEUE)) for at in range(_FLIGHT)]
            rows = [k.load_vec(row_of(dx + column, entry // _ROWS, width), per_lane) for entry in entries]
            for at, (entry, values) in enumerate(zip(entries, rows, strict=True)):
                total = sums.at(entry % _ROWS, k.lane_id, 0)
                raised = [old + new.to(F32) for old, new in zip(k.load_vec(total, per_lane), values, strict=True)]
                with k.if_(added + at < queued):
                    k.store_vec(total, raised)
                touched.set(touched | 1 << entry % _ROWS)
            added.set(k.minimum(added + _FLIGHT, queued))

        with k.loop(0, count, _SCANNED) as first:
            scan(first)
            least = k.select(first + _SCANNED < count, k.const(U32, _FLIGHT), 1)
            k.sync_warp()
            with k.while_(lambda: queued - added >= least):
                add_some()
            k.sync_warp()

        grown = k.var(F32, 0.0)
        with k.while_(lambda: touched != 0):
            row = touched.bit_length() - 1
            place = row_of(gradient + column, row << class_bits | owner, width)
            old = [value.to(F32) for value in k.load_vec(place, per_lane)]
            new = [a + b for a, b in zip(old, k.load_vec(sums.at(row, k.lane_id, 0), per_lane), strict=True)]
            k.store_vec(place, [value.to(element) for value in new])
            grown.set(grown + (dot(k, new, new) - dot(k, old, old)))
            touched.set(touched ^ 1 << row)
        total = reduce_lanes(k, operator.add, grown.get())
        with k.if_(k.lane_id == 0):
            k.store(growth + (k.block_id.y * k.grid.x + owner), total)

    return embedding_gradient
