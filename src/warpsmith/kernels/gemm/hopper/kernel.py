"""The warp-specialised GEMM: one warp loads a ring of stages by TMA, and consumer warpgroups multiply them by wgmma.

examples/08_plain_gemm.py is this kernel without its modes. Here each mode is a part that the loops are given:

    schedule   cooperative or ping-pong consumers
    products   started together, or alternating while consumers promote their sums
    cluster    multicast of the operands that neighbouring blocks share
    b_stages   B streamed through the ring, or stationary
    tiles      where each tile lies, shifted back if it would overhang an edge
    relay      the epilogue's inputs through the ring, where there is no other room for them
"""

import functools
import itertools
from typing import Any, NamedTuple

from warpsmith.blocks import tma, wgmma
from warpsmith.blocks.epilogue import EpilogueArguments
from warpsmith.blocks.fragment import Layout
from warpsmith.blocks.parameters import Bundle, Nested, bundled_kernel
from warpsmith.blocks.ring import ROLE_REGISTERS, Ring
from warpsmith.blocks.tile import SharedTiles
from warpsmith.builder import U32, Builder, Kernel, TensorMap
from warpsmith.builder.compilation.kernel import made_once
from warpsmith.builder.compilation.signature import Parameter
from warpsmith.isa.chips import SM90A, WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.gemm.block_scales import BlockScales, ScaleArgument, scale_parameters
from warpsmith.kernels.gemm.hopper.choice import Config, preferences
from warpsmith.kernels.gemm.hopper.cost import stationary_group
from warpsmith.kernels.gemm.hopper.epilogue import Delivery, EpilogueMaps, Slots
from warpsmith.kernels.gemm.hopper.parts import (
    Alternating,
    Cluster,
    Cooperative,
    PingPong,
    Relay,
    StationaryB,
    StreamedB,
    Tiles,
    Together,
    corner_of,
    operand_stages,
)
from warpsmith.kernels.gemm.hopper.tiling import HopperTiling
from warpsmith.kernels.gemm.hopper.trial import Trial, fits
from warpsmith.kernels.gemm.order import ORDER, TileOrder, TilePlace
from warpsmith.kernels.gemm.side_job import Crew, SideFunction, side_parameters
from warpsmith.kernels.gemm.spec import GemmSpec, Work
from warpsmith.runtime import Plan, view_of, window
from warpsmith.runtime.queue import Queue

_LEAD_STEPS = 6  # an epilogue's inputs are fetched this long before the main loop ends
_GROUP_ROWS = 2048


class _Parts(NamedTuple):
    """What the roles of a block share."""

    a_stages: SharedTiles[Any]
    b_stages: StreamedB
    cluster: Cluster
    tiles: Tiles
    slots: Slots
    ring: Ring
    relay: Relay | None


@made_once
def make_hopper(
    spec: GemmSpec, tiling: HopperTiling, shifts_rows: bool, shifts_columns: bool, side_job: SideFunction | None = None
) -> Kernel:
    """The flags say whether tiles are shifted back from the last row, and from the last column."""
    epilogue = spec.epilogue

    def gemm(
        k: Builder,
        order: TileOrder,
        steps: U32,
        a: TensorMap[Any],
        bs: list[TensorMap[Any]],
        maps: EpilogueMaps,
        small: EpilogueArguments,
        scales: list[ScaleArgument],
        side_arguments: list[Any],
    ) -> None:
        a_stages = operand_stages(k, spec.a_element, tiling.stages, tiling.block_rows, is_k_major=not spec.a_transposed)
        b_stages = (StationaryB if tiling.is_b_stationary else StreamedB)(k, spec, tiling)
        cluster = Cluster.of(tiling)
        edges = small.rows if shifts_rows else None, small.columns if shifts_columns else None
        tiles = Tiles(k, spec, tiling, order, steps, edges)
        slots = Slots(k, spec, tiling, maps, small, idle=a_stages.first.pointer)
        ring = Ring(k, tiling.stages, tiling.sharing, multicast=cluster, mixed=tiling.relays(epilogue))
        relay = Relay(k, ring, b_stages.stages, maps.inputs, tiling.block_rows) if tiling.relays(epilogue) else None
        parts = _Parts(a_stages, b_stages, cluster, tiles, slots, ring, relay)

        few, many = ROLE_REGISTERS[tiling.consumers]
        with k.role("load", [0], few):
            if side_job:
                with k.if_(k.warp_id != 0):
                    k.wait_for_previous()
                    side_job(k, Crew.of(k, range(1, WARPS_IN_GROUP)), *side_arguments)
            k.exit_if(k.warp_id != 0)
            for array in itertools.chain([a], bs, *maps):
                k.prefetch_map(array.address)
            _load(k, parts, a, bs)
        with k.role("multiply", range(1, 1 + tiling.consumers), many) as number:
            _consume(k, parts, spec, tiling, number, scales)

    def tensor_maps(name: str, elements: list[Any]) -> list[Parameter]:
        return [Parameter(f"{name}{at}", TensorMap, each) for at, each in enumerate(elements)]

    tiles = {"tile": epilogue.tiles_in, "out": epilogue.tiles_out, "narrow": epilogue.tiles_out * tiling.ends_narrow}
    parameters: list[Nested] = [
        Parameter("order", None, ORDER),
        Parameter("steps", None, U32),
        Parameter("a", TensorMap, spec.a_element),
        tensor_maps("b", [spec.b_element] * epilogue.sides),
        Bundle(EpilogueMaps, [tensor_maps(*each) for each in tiles.items()]),
        epilogue.parameters,
        scale_parameters(spec),
        side_parameters(side_job),
    ]
    threads, name = (1 + tiling.consumers) * WARPGROUP_SIZE, f"{spec.name}_hopper"
    return bundled_kernel(gemm, parameters, threads, archs=[SM90A], name=name, cluster=tiling.blocks, dependent=True)


def _load(k: Builder, parts: _Parts, a: TensorMap[Any], bs: list[TensorMap[Any]]) -> None:
    """The producer: for each step of each tile, waits for an empty stage and starts the copies that fill it."""
    a_stages, b_stages, cluster, tiles, _, ring, relay = parts
    at, place = ring.cursor(), TilePlace(*map(k.var, tiles.place(tiles.first)))
    b_stages.begin()
    k.wait_for_previous()  # PDL: all above overlaps the kernel before
    with k.loop(tiles.first, tiles.count, step=tiles.stride) as tile:
        (rows, columns), batch, first_step = tiles.spans(place), place.batch.get(), place.split * tiles.steps
        needs_b = b_stages.begin_tile(tiles, tile, columns)
        with k.loop(first_step, first_step + tiles.steps) as step:
            a_tile, b_tile = a_stages[at.stage], b_stages.tile(at, step)
            b_bytes = b_tile.nbytes if isinstance(needs_b, bool) else needs_b.to(U32) * b_tile.nbytes
            full, height = ring.acquire(at, a_tile.nbytes + b_bytes), b_tile.shape[0] // len(bs)
            tma.load(k, a_tile, a, corner_of(a_tile, batch, rows.start, step), full, multicast=cluster.of_a)
            with k.if_(needs_b):
                for side, b in enumerate(bs):
                    part = b_tile.rows(side * height, height)
                    tma.load(k, part, b, corner_of(part, batch, columns.start, step), full, multicast=cluster.of_b)
            b_stages.prefetch(a_stages.first, a, step, cluster.of_a)
            at.advance()
        b_stages.end_tile(columns)
        if relay:
            relay.send(at, batch, rows, columns)
        # Worked out here, so that the next tile's first copy does not wait for its divisions.
        for variable, value in zip(place, tiles.place(tile + tiles.stride), strict=True):
            variable.set(value)
    if k.cluster > 1:
        ring.drain(at)


def _consume(
    k: Builder, parts: _Parts, spec: GemmSpec, tiling: HopperTiling, number: U32, scale_arguments: list[ScaleArgument]
) -> None:
    """A consumer warpgroup: for each of its tiles, multiplies the stages as they fill, and then runs the epilogue."""
    a_stages, b_stages, _, tiles, slots, ring, relay = parts
    at, delivered = ring.cursor(), k.var(U32, 0)
    schedule = (PingPong if tiling.is_ping_pong else Cooperative)(k, tiles, tiling.rows, number, at)
    shape, is_serial = (tiling.rows, tiling.columns), tiling.is_serial(spec)
    products = (Alternating if is_serial and tiling.consumers == 2 else Together)(k, number)

    def scales_of(tile: U32) -> BlockScales:
        place = tiles.place(tile)
        rows, columns = tiles.spans(place)
        layout = Layout.of_warpgroup(k, shape).moved(rows.start + schedule.top)
        return BlockScales(
            spec, scale_arguments, slots.small, place.batch, layout, columns.start, place.split * tiles.steps
        )

    def start_step(step: U32 | int, previous: U32 | None = None, length: int = spec.k_step) -> None:
        a, b = a_stages[at.stage], b_stages.tile(at, step)
        a, b = a.rows(schedule.top, tiling.rows), b.rows(0, tiling.columns)
        ring.wait_full(at)
        if previous is not None and is_serial:  # this step waits for the one before in any case
            sums.wait()
            ring.release(previous)
        sums.mma(a.columns(0, length), b.columns(0, length).T, accumulate=previous is not None)
        if scales:
            scales.fetch(step + int(tiling.shares_terms))
        if previous is not None and not is_serial:
            sums.wait(pending=1)  # this step still runs; the one before has finished
            ring.release(previous)

    def run_step(step: U32, length: int = spec.k_step) -> None:
        previous = at.stage.get()
        at.advance()
        start_step(step, previous, length)

    def run_steps(first: U32 | int, end: U32) -> None:
        with k.loop(first, end) as step:
            run_step(step)

    def start_epilogue() -> Delivery:
        return Delivery(slots, tiles, tile, schedule.top, sums.layout, delivered, relay, at)

    k.wait_for_previous()
    slots.stagger(tiles)
    with k.loop(schedule.first, tiles.count, step=schedule.stride) as tile:
        scales = scales_of(tile) if spec.is_scaled else None
        if scales and tiling.shares_terms:  # a step's first half is then added within the step
            scales.fetch(0)
        sums: wgmma.Accumulator | wgmma.PromotedAccumulator = (
            wgmma.PromotedAccumulator(k, spec.terms, shape, scales.fetched if scales else None, products.turn)
            if spec.is_promoted
            else wgmma.Accumulator(k, spec.terms, shape)
        )
        # A pause between steps idles the tensor cores, so with no tiles to fetch it uses the wait for its turn.
        delivery = start_epilogue() if tiling.is_ping_pong and not slots.fetched else None
        with schedule.turn(tile):
            start_step(0)
            late: U32 | int = 1
            if delivery is None and not tiling.defers_epilogue(spec):
                late = k.minimum(k.maximum(tiles.steps, _LEAD_STEPS + 2) - _LEAD_STEPS, tiles.steps)
                run_steps(1, late)
                delivery = start_epilogue()
            run_steps(late, tiles.steps - 1 if spec.last_step else tiles.steps)
            if spec.last_step:
                run_step(tiles.steps - 1, spec.last_step)
        if delivery and not spec.is_promoted:  # whose terms leave no registers for this
            delivery.prepare()
        finished = sums.finish()
        ring.release(at.stage)
        if delivery is None:
            delivery = start_epilogue()
            delivery.prepare()
        delivery.deliver(finished)
        schedule.end_tile()
        delivered.set(delivered + 1)
    products.end()
    k.wait_stores()


def config_for(work: Work, splits: int | None = None) -> Config:
    """The best that has registers enough, with these splits or with any."""
    *doubtful, otherwise = _candidates(work, splits)
    return next((each for each in doubtful if fits(_kernel_for(work, each.tiling), work.chip)), otherwise)


def _candidates(work: Work, splits: int | None) -> list[Config]:
    """The best, down to the first that is sure to have registers enough."""
    configs = preferences(work, splits)
    sure = next((at for at, each in enumerate(configs) if not each.tiling.is_doubtful(work.spec)), len(configs))
    return configs[: sure + 1]


def _kernel_for(work: Work, tiling: HopperTiling) -> Kernel:
    work = work.swapped if tiling.is_swapped else work
    down, across = tiling.overhangs(work.rows, work.columns, work.spec)
    shifts = down.shift > 0 or bool(work.typical.rows), across.shift > 0
    return make_hopper(work.spec, tiling, *shifts, work.side_job.function if work.side_job else None)


def splits(work: Work) -> int:
    """Into how many parts this loop would cut K."""
    best, *others = _candidates(work, None)
    needs_no_trial = others and all(each.splits == best.splits for each in others)
    return best.splits if needs_no_trial else config_for(work).splits


def enqueue(queue: Queue, work: Work, splits: int) -> None:
    """Launches or records the kernel with the best tiling for these splits."""
    if isinstance(queue, Plan) and len(candidates := _candidates(work, splits)) > 1:
        *doubtful, otherwise = (_kernel_for(work, each.tiling) for each in candidates)
        queue.once_built(Trial(tuple(doubtful), otherwise), functools.partial(_enqueue_fitting, queue, work, splits))
    else:
        _enqueue_fitting(queue, work, splits)


def _enqueue_fitting(queue: Queue, work: Work, splits: int) -> None:
    tiling = config_for(work, splits).tiling
    kernel, work = _kernel_for(work, tiling), work.swapped if tiling.is_swapped else work
    spec = work.spec
    down, across = tiling.counts(work.rows, work.columns * spec.epilogue.sides)
    clusters = work.batch * splits * down * across
    if tiling.is_persistent:
        clusters = min(clusters, view_of(work.a).device.sm_count // tiling.blocks)
    if tiling.is_b_stationary:
        group = stationary_group(across, clusters)
        clusters -= clusters % group
        order = TileOrder.of(work.batch, splits, across, down, group, work.upward)
    else:
        group = _GROUP_ROWS // (tiling.block_rows * tiling.cluster[0])
        order = TileOrder.of(work.batch, splits, down, across, group, work.upward)
    a = window(work.a).T if spec.a_transposed else work.a
    bs = [window(b).T if spec.b_transposed else b for b in work.bs]
    arrays = (a, *bs, *work.tiles_in, *work.tiles_out * (1 + tiling.ends_narrow), *work.small, *work.scales)
    steps = work.k_share(splits) // spec.k_step
    side_arguments = work.side_job.arguments if work.side_job else ()
    queue.launch(kernel, order, steps, *arrays, *side_arguments, grid=clusters * tiling.blocks)
