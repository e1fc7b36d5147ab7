"""Prefix sums in one pass over memory, by Merrill and Garland's decoupled look-back."""

import itertools

import numpy as np

import warpsmith as ws
from warpsmith import I32, U32, U64, Bool, Builder, Ptr

WARPS, ROWS, ROW = 4, 24, 32 * 4  # a warp loads a row of 128 elements at a time
TILE = WARPS * ROWS * ROW
OWN_SUM, WHOLE_SUM = 1 << 32, 2 << 32  # a tile's status shares a word with its sum, so relaxed accesses will do


def scan_warp(k: Builder, value: U32) -> U32:
    """The sum over this lane and those below."""
    for distance in (1, 2, 4, 8, 16):
        value += k.select(k.lane_id >= distance, k.shuffle_up(value, distance), 0)
    return value


def look_back(k: Builder, statuses: Ptr[U64], tile: U32, own_sum: U32) -> U32:
    """The sum of all earlier tiles. A warp reads 32 statuses at a time, back to the nearest whole sum."""
    with k.if_(k.lane_id == 0):
        k.store(statuses + tile, own_sum.to(U64) | OWN_SUM, order="relaxed")
    before, earlier, searching = k.var(U32, 0), k.var((tile - 1 - k.lane_id).to(I32)), k.var(Bool, True)
    with k.while_(lambda: searching):
        status = k.var(U64, WHOLE_SUM)
        with k.if_(earlier >= 0):
            status.set(k.load(statuses + earlier, order="relaxed"))
        k.continue_if(k.any(status < OWN_SUM))
        whole = k.ballot(status >= WHOLE_SUM)
        is_needed = (whole ^ whole - 1) >> k.lane_id != 0
        before.set(before + k.reduce("sum", k.select(is_needed, status.to(U32), 0)))
        earlier.set(earlier - 32)
        searching.set(whole == 0)
    with k.if_(k.lane_id == 0):
        k.store(statuses + tile, (before + own_sum).to(U64) | WHOLE_SUM, order="relaxed")
    return before


@ws.kernel(threads=32 * WARPS, registers=128)
def scan(k: Builder, out: Ptr[U32], x: Ptr[U32], n: U32, state: Ptr[U64]) -> None:
    """out[i] = x[0] + ... + x[i], for a multiple of 4 elements. `state` has a zero for each block, and one more."""
    ticket, by_warp = k.shared(U32, 1).at(0), k.shared(U32, WARPS)
    with k.if_(k.thread_id.x == 0):  # with tiles taken in order, a block waits only for blocks that have started
        k.store(ticket, k.atomic("add", state.cast(U32), 1))
    k.barrier()
    tile = k.load(ticket)
    first = tile * TILE + k.warp_id * ROWS * ROW + k.lane_id * 4
    source, destination, left = x + first, out + first, k.maximum(n, first) - first

    rows = [[k.var(U32, 0) for _ in range(4)] for _ in range(ROWS)]
    for at, row in enumerate(rows):
        with k.if_(left > at * ROW):
            for variable, value in zip(row, k.load_vec(source + at * ROW, 4), strict=True):
                variable.set(value)
    sums, warp_sum = [], k.const(U32, 0)
    for row in rows:
        own = list(itertools.accumulate(each.get() for each in row))
        through = scan_warp(k, own[-1])
        sums.append([each + (warp_sum + through - own[-1]) for each in own])
        warp_sum += k.shuffle(through, 31)

    with k.if_(k.lane_id == 0):
        k.store(by_warp.at(k.warp_id), warp_sum)
    k.barrier()
    with k.if_(k.warp_id == 0):  # turns each warp's sum into the sum of all before it
        offered = k.load_if(k.lane_id < WARPS, by_warp.pointer + k.lane_id, 0)
        through = scan_warp(k, offered)
        before = look_back(k, state + 1, tile, k.shuffle(through, 31))
        with k.if_(k.lane_id < WARPS):
            k.store(by_warp.at(k.lane_id), before + through - offered)
    k.barrier()
    start = k.load(by_warp.at(k.warp_id))
    for at, row in enumerate(sums):
        with k.if_(left > at * ROW):
            k.store_vec(destination + at * ROW, [start + each for each in row])


if __name__ == "__main__":
    values = np.random.default_rng(0).integers(0, 2**32, 40 * TILE + 1004, np.uint32)
    device, tiles = ws.open_device(), -(-len(values) // TILE)
    out = device.allocate(len(values), np.uint32)
    scan.launch(out, device.upload(values), len(values), device.allocate(tiles + 1, np.uint64), grid=tiles)

    assert (out.read() == values.cumsum(dtype=np.uint32)).all()
    print(f"The prefix sums of {len(values):,} numbers are exact on {device}.")
