"""The main loop for sm_90a: one warp loads a ring of stages by TMA, and warpgroups multiply them by wgmma."""

import itertools
from dataclasses import replace
from typing import Any

from warpsmith.blocks import tma, wgmma
from warpsmith.blocks.ring import ROLE_REGISTERS, Cursor, Ring
from warpsmith.blocks.tile import SharedTiles, shared_tiles
from warpsmith.build import F32, U8, U32, Builder, Kernel, TensorMap
from warpsmith.build.kernel import made_once
from warpsmith.build.signature import Parameter
from warpsmith.isa.chips import SM90A, WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.launching import Launch
from warpsmith.kernels.matmul.hopper_choice import choice_for
from warpsmith.kernels.matmul.hopper_epilogue import Arrays, Delivery, Staging, slot_bytes
from warpsmith.kernels.matmul.hopper_tiling import DEPTH, Tiling
from warpsmith.kernels.matmul.order import ORDER, Order, Place
from warpsmith.kernels.matmul.problem import Problem, Work
from warpsmith.runtime import view_of, window

_LEAD_STEPS = 6  # an epilogue's operands are fetched this long before the products end
_GROUP_ROWS = 2048
_TURN = 1  # the first of two named barriers


class _Block:
    """What the roles of one block share."""

    def __init__(
        self, k: Builder, problem: Problem, tiling: Tiling, order: Order, steps: U32, factors: list[Any], arrays: Arrays
    ) -> None:
        self.k, self.problem, self.tiling, self.order, self.steps = k, problem, tiling, order, steps
        (self.a, *self.bs), self.arrays, epilogue = factors, arrays, problem.epilogue
        self.width = tiling.columns // epilogue.sides
        self.a_tiles = self._stages(tiling.block_rows, runs_in_depth=not problem.a_transposed)
        self.b_tiles = self._stages(tiling.loaded_columns(problem), runs_in_depth=problem.b_transposed)
        warps, slots = tiling.consumers * WARPS_IN_GROUP, tiling.slots(problem)
        size = 0 if tiling.overlays(epilogue) else warps * slots * slot_bytes(epilogue)
        memory = k.shared(U8, size, align=1024).pointer if size else self.a_tiles.first.pointer
        self.staging = Staging(k, epilogue, memory, warps, slots, tiling.pieces(epilogue))
        down, across = tiling.cluster
        self.a_sharers, self.b_sharers = tma.Sharers(across, apart=down), tma.Sharers(down)
        self.ring = Ring(k, tiling.stages, tiling.sharing, multicast=[self.a_sharers, self.b_sharers])
        self.first, self.stride = k.block_id.x // tiling.blocks, k.grid.x // tiling.blocks

    def _stages(self, height: int, runs_in_depth: bool) -> SharedTiles[Any]:
        """Seen with the depth along their columns."""
        shape = (height, DEPTH) if runs_in_depth else (DEPTH, height)
        tiles = shared_tiles(self.k, self.problem.element, shape, self.tiling.stages)
        return tiles if runs_in_depth else replace(tiles, first=tiles.first.T)

    def _corner(self, place: Place) -> tuple[U32, U32]:
        """In uniform registers, from which copies take their coordinates."""
        k, (down, across) = self.k, self.tiling.cluster
        below, right = place.down * down + k.cluster_rank % down, place.across * across + k.cluster_rank // down
        return k.uniform(below * self.tiling.block_rows), k.uniform(right * self.width)

    def load(self) -> None:
        k, ring = self.k, self.ring
        k.exit_if(k.warp_id != 0)
        for array in (self.a, *self.bs, *self.arrays.sources, *self.arrays.targets, *self.arrays.narrow_targets):
            k.prefetch_map(array.address)
        at, place = ring.cursor(), Place(*map(k.var, self.order.place(k, self.first)))
        k.wait_for_previous()
        with k.loop(self.first, self.order.tiles, step=self.stride) as tile:
            (top, left), batch, start = self._corner(place), place.batch.get(), place.split * self.steps
            with k.loop(start, start + self.steps) as step:
                a_tile, b_tile = self.a_tiles[at.stage], self.b_tiles[at.stage]
                full, height = ring.acquire(at, a_tile.nbytes + b_tile.nbytes), b_tile.shape[0] // len(self.bs)
                copies = [(a_tile, self.a, top, self.a_sharers)]
                copies += [
                    (b_tile.rows(side * height, height), b, left, self.b_sharers) for side, b in enumerate(self.bs)
                ]
                for part, source, line, sharers in copies:
                    corner = (step * DEPTH, line) if part.transposed else (line, step * DEPTH)
                    tma.load(k, part, source, (batch, *corner), full, multicast=sharers)
                at.advance()
            for variable, value in zip(place, self.order.place(k, tile + self.stride), strict=True):
                variable.set(value)
        if k.cluster > 1:
            ring.drain(at)

    def multiply(self, consumer: U32) -> None:
        """Consumers either share each tile, or take tiles in turns, so that one's epilogue runs under the other."""
        k, tiling, at = self.k, self.tiling, self.ring.cursor()
        takes_turns, delivered = tiling.takes_turns, k.var(U32, 0)
        first, own_top = self.first, consumer * tiling.rows
        if takes_turns:
            first, own_top = first + consumer * self.stride, k.const(U32, 0)
            at.advance(consumer * self.steps)
        k.wait_for_previous()
        with k.loop(first, self.order.tiles, step=self.stride * (1 + takes_turns)) as tile:
            sums = wgmma.Accumulator(k, F32, (tiling.rows, tiling.columns))
            if takes_turns:
                with k.if_(tile != self.first):
                    k.barrier(_TURN + consumer, 2 * WARPGROUP_SIZE)
            self._start(sums, at, own_top, accumulate=False)
            place = self.order.place(k, tile)
            top, left = self._corner(place)
            layout = replace(sums.layout, width=self.width).moved(top + own_top, left)
            late = k.minimum(k.maximum(self.steps, _LEAD_STEPS + 2) - _LEAD_STEPS, self.steps)
            self._continue(sums, at, own_top, 1, late)
            delivery = Delivery(self.staging, self.arrays, k.warp_id - WARPS_IN_GROUP, place, layout, delivered.get())
            self._continue(sums, at, own_top, late, self.steps)
            if takes_turns:
                with k.if_(tile + self.stride < self.order.tiles):
                    k.signal(_TURN + 1 - consumer, 2 * WARPGROUP_SIZE)
            delivery.prepare()
            finished = sums.finish()
            self.ring.release(at.stage)
            if tiling.overlays(self.problem.epilogue):
                k.barrier(_TURN, tiling.consumers * WARPGROUP_SIZE)
            delivery.deliver(finished)
            at.advance(1 + self.steps if takes_turns else 1)
            delivered.set(delivered + 1)
        k.wait_stores()

    def _start(self, sums: wgmma.Accumulator, at: Cursor, top: U32, accumulate: bool) -> None:
        a, b = self.a_tiles[at.stage].rows(top, self.tiling.rows), self.b_tiles[at.stage].rows(0, self.tiling.columns)
        self.ring.wait_full(at)
        sums.mma(a, b.T, accumulate)

    def _continue(self, sums: wgmma.Accumulator, at: Cursor, top: U32, start: U32 | int, stop: U32) -> None:
        """Each step starts its products, and then frees the stage of the step before."""
        with self.k.loop(start, stop):
            previous = at.stage.get()
            at.advance()
            self._start(sums, at, top, accumulate=True)
            sums.wait(pending=1)
            self.ring.release(previous)


@made_once
def make_hopper(problem: Problem, tiling: Tiling) -> Kernel:
    epilogue = problem.epilogue
    maps = {"factor": [problem.element] * (1 + epilogue.sides), "tile": epilogue.tiles_in, "out": epilogue.tiles_out}
    maps["narrow_out"] = epilogue.tiles_out * tiling.ends_narrow
    parameters = [Parameter("order", None, ORDER), Parameter("steps", None, U32)]
    parameters += [Parameter(f"{name}{at}", TensorMap, each) for name in maps for at, each in enumerate(maps[name])]

    def matmul(k: Builder, order: Order, steps: U32, *rest: Any) -> None:
        given = iter(rest)
        factors, *tiles = [list(itertools.islice(given, len(elements))) for elements in maps.values()]
        block = _Block(k, problem, tiling, order, steps, factors, Arrays._make([*tiles, list(given)]))
        few, many = ROLE_REGISTERS[tiling.consumers]
        with k.role("load", [0], few):
            block.load()
        with k.role("multiply", range(1, 1 + tiling.consumers), many) as consumer:
            block.multiply(consumer)

    threads, name = (1 + tiling.consumers) * WARPGROUP_SIZE, f"{problem.name}_hopper"
    parameters += epilogue.parameters
    return Kernel(
        matmul, threads, archs=[SM90A], name=name, parameters=parameters, cluster=tiling.blocks, dependent=True
    )


def splits(work: Work) -> int:
    return choice_for(work).splits


def launch(launch: Launch, work: Work, splits: int) -> None:
    problem, tiling = work.problem, choice_for(work, splits).tiling
    down, across = tiling.counts(work.rows, work.columns * problem.epilogue.sides)
    clusters = work.batch * splits * down * across
    if tiling.is_persistent:
        clusters = min(clusters, view_of(work.a).device.sm_count // tiling.blocks)
    order = Order.of(
        work.batch, splits, down, across, _GROUP_ROWS // (tiling.block_rows * tiling.cluster[0]), work.upward
    )
    a = window(work.a).T if problem.a_transposed else work.a
    bs = [window(b).T if problem.b_transposed else b for b in work.bs]
    arrays = (a, *bs, *work.tiles_in, *work.tiles_out * (1 + tiling.ends_narrow), *work.small)
    launch(make_hopper(problem, tiling), order, work.share(splits) // DEPTH, *arrays, grid=clusters * tiling.blocks)
