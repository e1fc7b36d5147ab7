"""The ways in which the Hopper GEMM can cut up a product, and which of them an epilogue leaves room for."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from warpsmith.blocks import wgmma
from warpsmith.blocks.epilogue import Epilogue
from warpsmith.blocks.fragment import BAND_ROWS
from warpsmith.blocks.ring import ROLE_REGISTERS
from warpsmith.blocks.tile import PATTERN_ROWS, SWIZZLES
from warpsmith.isa.chips import MAX_REGISTERS, SM90A, WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.gemm.block_scales import scale_registers
from warpsmith.kernels.gemm.spec import STEP_BYTES, Accumulation, GemmSpec
from warpsmith.pointwise import Element
from warpsmith.pointwise.spread import CHUNK, WITHIN, Move
from warpsmith.rounding import ceil_div, round_up

_ROOM_BYTES = SM90A.max_shared_bytes - 1024  # less the barriers
_OWN_REGISTERS = 18  # a consumer's counters and addresses
_FEWEST_STAGES, _MOST_STAGES = 4, 8
_LARGE_TILE = 128 * 256  # beyond this, a step lasts so long that one stage fewer will do
_LARGEST_PING_PONG = 128 * 192
_SLACK_REGISTERS, _BYTES_SLACK_REGISTERS = 42, 60  # by which an estimate may be too high; more with 8-bit results
_SURE_PROMOTING_REGISTERS = 22  # a main loop that promotes also holds what the epilogue's addresses start from
_PANEL_COLUMNS, _FEWEST_COLUMNS = 16, 32
_FINE_SHIFT = 8  # copies start at multiples of 16 bytes
STATIONARY_STEPS = 8
"""The longest K, in steps, at which 128 columns of B can stay in shared memory."""


def piece_units(epilogue: Epilogue) -> tuple[int, int]:
    """The rows and the columns that an epilogue takes at once."""
    return BAND_ROWS, epilogue.span


def shift_units(spec: GemmSpec) -> tuple[int, int]:
    """By which a tile can be shifted back from an edge. Under a piece, two tiles store the same bits in some places."""
    return (_FINE_SHIFT, _FINE_SHIFT) if is_plain(spec) else piece_units(spec.epilogue)


def is_plain(spec: GemmSpec) -> bool:
    """Whether a piece may start anywhere and be narrow, and storing it twice does no harm. 16 bytes make no panel."""
    epilogue = spec.epilogue
    return epilogue.is_elementwise and not (epilogue.tiles_in or _writes_bytes(epilogue) or spec.is_scaled)


def can_swap(spec: GemmSpec) -> bool:
    """Whether a plain epilogue cannot tell rows from columns, and stmatrix can transpose its results."""
    epilogue = spec.epilogue
    has_rows = any(each.spread.rows for each in epilogue.small) or any(
        isinstance(node.name, Move) for node in epilogue.program.nodes
    )
    return not has_rows and all(each.dtype.itemsize == 2 for each in epilogue.tiles_out)


def _writes_bytes(epilogue: Epilogue) -> bool:
    return any(each.dtype.itemsize == 1 for each in epilogue.tiles_out)


def piece_bytes(elements: Sequence[Element]) -> int:
    """Of 16 rows by 64 columns of an array of each type."""
    return BAND_ROWS * CHUNK * sum(element.dtype.itemsize for element in elements)


class Overhang(NamedTuple):
    """How far the last tile would reach beyond an edge: what a shift takes back, and what is left."""

    shift: int
    left: int

    @classmethod
    def of(cls, size: int, length: int, blocks: int, unit: int) -> "Overhang":
        """With clusters of so many `blocks` along this side, each `length` long."""
        end = round_up(size, length * blocks)
        shift = min(end - size, end - length) // unit * unit
        return cls(shift, end - size - shift)


class HopperTiling(NamedTuple):
    """A tile's shape, and the modes of the kernel."""

    rows: int
    """Of one consumer."""
    columns: int
    """Of all sides."""
    consumers: int
    sharing: int
    """How many consumers cooperate on one tile: all, or in ping-pong one."""
    cluster: tuple[int, int]
    """Blocks down, which share B, and across, which share A."""
    is_persistent: bool
    is_b_stationary: bool = False
    is_swapped: bool = False
    """Whether it cuts up the product's transpose, B^T @ A^T, so that its columns run along M."""
    stages: int = _MOST_STAGES

    def __str__(self) -> str:
        words = [
            f"{self.block_rows}x{self.columns}",
            "ping-pong" if self.is_ping_pong else f"{self.consumers} cooperative",
            "cluster {}x{}".format(*self.cluster),
            f"{self.stages} stages",
        ]
        modes = {"persistent": self.is_persistent, "stationary B": self.is_b_stationary, "swapped": self.is_swapped}
        return ", ".join(words + [name for name, is_on in modes.items() if is_on])

    @property
    def block_rows(self) -> int:
        """Of one tile."""
        return self.rows * self.sharing

    @property
    def blocks(self) -> int:
        """In a cluster."""
        return math.prod(self.cluster)

    @property
    def is_ping_pong(self) -> bool:
        """Whether consumers take tiles in turns."""
        return self.consumers > self.sharing

    @property
    def ends_narrow(self) -> bool:
        """Whether a tile's last piece has fewer than 64 columns."""
        return self.columns % CHUNK != 0

    @property
    def b_stages(self) -> int:
        """How many steps of B are in shared memory."""
        return STATIONARY_STEPS if self.is_b_stationary else self.stages

    def loaded_columns(self, spec: GemmSpec) -> int:
        """Where B is N-major, copies bring whole panels of columns. Narrow panels take more copies."""
        panel_bytes = SWIZZLES[self.columns <= 32 or (self.blocks >= 4 and self.columns <= 96)]
        return self.columns if spec.b_transposed else round_up(self.columns, panel_bytes // spec.element_bytes)

    def shortened(self, spec: GemmSpec, steps: int) -> "HopperTiling":
        """For one tile of so many steps. Each stage's barriers take time to set up."""
        short = self._replace(stages=min(self.stages, _FEWEST_STAGES))
        return short if steps <= _FEWEST_STAGES and short.slots(spec) >= self.slots(spec) else self

    def counts(self, rows: int, columns: int) -> tuple[int, int]:
        """Of a cluster's tiles, down and across, given the columns of all sides."""
        return ceil_div(rows, self.block_rows * self.cluster[0]), ceil_div(columns, self.columns * self.cluster[1])

    def overhangs(self, rows: int, columns: int, spec: GemmSpec) -> list[Overhang]:
        """Down and across, given the columns of one side."""
        lengths = self.block_rows, self.columns // spec.epilogue.sides
        return list(map(Overhang.of, (rows, columns), lengths, self.cluster, shift_units(spec)))

    def pieces(self, epilogue: Epilogue) -> int:
        """Of one warp in one tile."""
        return self.rows // wgmma.ROWS * ceil_div(self.columns, CHUNK * epilogue.sides)

    def overlays(self, epilogue: Epilogue) -> bool:
        """Whether the results leave through the stages, which a block with one tile no longer needs."""
        return not self.is_persistent and not epilogue.tiles_in

    def relays(self, epilogue: Epilogue) -> bool:
        """Whether the epilogue's inputs follow the operands through the ring. Wide tiles leave them too few slots."""
        chunk_bytes = piece_bytes(epilogue.tiles_in) * self.block_rows // BAND_ROWS
        is_wide = not self.is_ping_pong and self.rows == wgmma.ROWS and self.columns > 2 * CHUNK
        return is_wide and 0 < chunk_bytes <= self.columns * STEP_BYTES

    def fetched(self, epilogue: Epilogue) -> list[Element]:
        """The inputs that each warp fetches into its own slots."""
        return [] if self.relays(epilogue) else epilogue.tiles_in

    def is_serial(self, spec: GemmSpec) -> bool:
        """Whether a consumer has no products running while it promotes its sums."""
        return spec.is_promoted and wgmma.promoted_parts(self.columns)[1] == 1

    @property
    def shares_terms(self) -> bool:
        """Whether, if sums are promoted, the tile's halves take turns in the same registers."""
        parts, running = wgmma.promoted_parts(self.columns)
        return running < parts

    def defers_epilogue(self, spec: GemmSpec) -> bool:
        """Whether the epilogue starts its loads only after the main loop, which leaves it too few registers."""
        is_crowded = self._free_registers - self._promoting_registers(spec) < spec.epilogue.row_registers
        return spec.is_promoted and self.columns > 2 * CHUNK and is_crowded

    def spare_registers(self, spec: GemmSpec) -> int:
        """What a consumer has left, by the epilogue's estimate. Below 0, only a build can tell whether it fits."""
        needed = spec.epilogue.registers
        if spec.is_promoted:  # the epilogue takes the place of the tensor cores' own sums
            needed = max(needed, self._main_loop_registers(spec))
        return self._free_registers - needed

    @property
    def _free_registers(self) -> int:
        sums = self.rows * self.columns // WARPGROUP_SIZE
        return (ROLE_REGISTERS[self.consumers][1] or MAX_REGISTERS) - sums - _OWN_REGISTERS

    def _promoting_registers(self, spec: GemmSpec) -> int:
        terms = self.rows * self.columns // WARPGROUP_SIZE // (1 + self.shares_terms)
        return terms + scale_registers(spec, 2 * self.rows // wgmma.ROWS, self.columns)

    def _main_loop_registers(self, spec: GemmSpec) -> int:
        """Those for promoting, and for what the epilogue loads early."""
        return self._promoting_registers(spec) + (0 if self.defers_epilogue(spec) else spec.epilogue.row_registers)

    def can_promote(self, spec: GemmSpec) -> bool:
        """Whether the main loop has the registers, if it must."""
        has_room = self._main_loop_registers(spec) <= self._free_registers
        has_column_scales = spec.is_scaled and spec.accumulation is not Accumulation.SCALED_BY_ROW
        return not spec.is_promoted or (has_room and not (has_column_scales and self.shares_terms))

    def is_doubtful(self, spec: GemmSpec) -> bool:
        """Whether it has to be built to see if it has registers enough."""
        if spec.is_promoted:
            return self.spare_registers(spec) < _SURE_PROMOTING_REGISTERS
        return self.spare_registers(spec) < 0

    def slot_bytes(self, epilogue: Epilogue) -> int:
        """A slot holds a piece's inputs, and then its results."""
        return max(piece_bytes(self.fetched(epilogue)), piece_bytes(epilogue.tiles_out))

    def slots(self, spec: GemmSpec) -> int:
        """How many each warp has, in the shared memory that the ring leaves."""
        epilogue = spec.epilogue
        ring_bytes = (self.stages * self.block_rows + self.b_stages * self.loaded_columns(spec)) * STEP_BYTES
        room = ring_bytes if self.overlays(epilogue) and ring_bytes <= _ROOM_BYTES else _ROOM_BYTES - ring_bytes
        return min(self.pieces(epilogue), room // max(1, self.consumers * WARPS_IN_GROUP * self.slot_bytes(epilogue)))


_ALONE, _DOWN, _ACROSS, _SQUARE, _TALL, _WIDE = (1, 1), (2, 1), (1, 2), (2, 2), (4, 1), (1, 4)


def _cooperative(
    consumers: int, widths: Sequence[int], clusters: Sequence[tuple[int, int]], persistent: bool = False, rows: int = 64
) -> list[HopperTiling]:
    return [HopperTiling(rows, width, consumers, consumers, each, persistent) for width in widths for each in clusters]


def _ping_pong(
    heights: Sequence[int], widths: Sequence[int], clusters: Sequence[tuple[int, int]], stationary: bool = False
) -> list[HopperTiling]:
    every = itertools.product(heights, widths, clusters)
    return [HopperTiling(height, width, 2, 1, each, True, stationary) for height, width, each in every]


TILINGS = (
    *_cooperative(1, (64, 96, 128, 160, 192), (_ALONE, _ACROSS, _SQUARE, _TALL)),
    *_cooperative(2, (64, 96, 112, 128, 160, 176, 192, 208, 256), (_ALONE, _DOWN, _SQUARE, _TALL, _WIDE)),
    *_cooperative(3, (64, 96, 128), (_ALONE, _SQUARE, _WIDE)),
    *_cooperative(3, (192, 224), (_DOWN, _ACROSS)),
    *_cooperative(2, [128], [_DOWN], rows=128),
    *_cooperative(2, (160, 192), [_ACROSS], rows=128),
    *_cooperative(2, (192, 224, 256), [_DOWN], persistent=True),
    *_cooperative(2, [256], [_ACROSS], persistent=True),
    *_cooperative(3, (192, 224), [_DOWN], persistent=True),
    *_cooperative(2, (160, 192), [_ACROSS], persistent=True, rows=128),
    *_ping_pong([64], (128, 256), [_ALONE]),
    *_ping_pong([128], [64], [_ALONE]),
    *_ping_pong([128], [128], (_ALONE, _ACROSS, _DOWN)),
    *_ping_pong([128], (160, 176, 192), [_DOWN]),
    *_ping_pong([192], [128], (_DOWN, _ACROSS)),
    *_ping_pong((64, 128), [128], (_ALONE, _ACROSS), stationary=True),
)
"""Those that any epilogue may take."""
_PROMOTING = (
    *[each for each in TILINGS if not each.is_ping_pong],
    *_cooperative(2, [128], (_DOWN, _ACROSS, _ALONE), persistent=True),
    *_cooperative(2, (160, 176, 208), [_DOWN], persistent=True),
    *_cooperative(3, [128], (_ACROSS, _ALONE), persistent=True),
)
"""While one consumer adds a step's sums to its total, another must be multiplying."""

_CLUSTERS, _PAIRS = (_ALONE, _DOWN, _ACROSS, _SQUARE, _TALL, _WIDE, (2, 4), (4, 2)), (_DOWN, _ACROSS)
ONE_WAVE = (
    *[each for consumers in (1, 2, 3) for each in _cooperative(consumers, [CHUNK], _CLUSTERS)],
    *_cooperative(2, [CHUNK], _CLUSTERS, rows=128),
)
"""For a plain epilogue, with a width that is fitted to the product."""
MANY_WAVES = (
    *_cooperative(2, range(160, 257, _PANEL_COLUMNS), _PAIRS, persistent=True),
    *_cooperative(3, range(128, 257, _PANEL_COLUMNS), _PAIRS, persistent=True),
    *_cooperative(2, range(128, 193, _PANEL_COLUMNS), _PAIRS, persistent=True, rows=128),
    *_ping_pong([128], range(128, 193, _PANEL_COLUMNS), _PAIRS),
    *_ping_pong([192], [128], _PAIRS),
)
"""For a plain epilogue too."""


def widths_from(columns: int, form: HopperTiling, spec: GemmSpec, splits: int) -> list[int]:
    """The narrowest tile with so many columns, and those that end at the edge of a wider panel."""
    finest = _PANEL_COLUMNS
    if spec.b_transposed:  # a swapped piece is stored by columns, so any number of them make panels
        finest = max(PATTERN_ROWS * form.cluster[0], PATTERN_ROWS if form.is_swapped else finest)
    units = (finest, CHUNK // 2, CHUNK) if splits == 1 else (CHUNK,)
    widths = {round_up(max(columns, _FEWEST_COLUMNS), unit) for unit in units}
    return sorted(each for each in widths if each <= wgmma.MOST_COLUMNS)


@functools.cache
def possible(spec: GemmSpec) -> list[HopperTiling]:
    """Each with the most stages that fit, and with one fewer if that gives the epilogue's inputs more slots."""
    epilogue, found = spec.epilogue, list[HopperTiling]()
    for tiling in _PROMOTING if spec.is_promoted else TILINGS:
        if (unit := epilogue.span * epilogue.sides) <= CHUNK or tiling.columns % unit == 0:
            # The first is the smallest, so it is tried whatever it needs.
            found += staged(tiling, spec) if found else _with_stages(tiling, spec, 2)
    return found


@functools.cache
def staged(tiling: HopperTiling, spec: GemmSpec) -> list[HopperTiling]:
    """With each number of stages that is worth trying, if it suits at all."""
    fewest = _FEWEST_STAGES - (tiling.block_rows * tiling.columns > _LARGE_TILE)
    return _with_stages(tiling, spec, fewest) if _suits(tiling, spec) else []


def _with_stages(tiling: HopperTiling, spec: GemmSpec, fewest: int) -> list[HopperTiling]:
    epilogue = spec.epilogue
    every = (tiling._replace(stages=each) for each in range(_MOST_STAGES, fewest - 1, -1))
    needed = epilogue.span // CHUNK if tiling.fetched(epilogue) else 1
    fitting = [*itertools.islice((each for each in every if each.slots(spec) >= needed), 2)]
    is_cramped = fitting and tiling.fetched(epilogue) and fitting[0].slots(spec) < tiling.pieces(epilogue)
    return fitting[: 2 if is_cramped else 1]


def _suits(tiling: HopperTiling, spec: GemmSpec) -> bool:
    """Whether the epilogue can take its columns and may have registers enough, and its copies can be shared out."""
    epilogue = spec.epilogue
    shares_evenly = not spec.b_transposed or tiling.columns // epilogue.sides % (PATTERN_ROWS * tiling.cluster[0]) == 0
    # The largest ping-pong tiles are worth a trial, unless inputs would wait for their slots or columns need tables.
    is_lean = not epilogue.tiles_in and not any(each.spread.columns & WITHIN for each in epilogue.small)
    is_worth_trying = tiling.is_ping_pong and tiling.rows * tiling.columns == _LARGEST_PING_PONG and is_lean
    is_worth_trying |= tiling.columns == wgmma.MOST_COLUMNS and len(epilogue.program.nodes) == 1  # 192 x 256
    is_worth_trying |= spec.is_promoted and tiling.is_persistent
    slack = _BYTES_SLACK_REGISTERS if _writes_bytes(epilogue) else _SLACK_REGISTERS * is_worth_trying
    has_room = tiling.spare_registers(spec) >= -slack and tiling.can_promote(spec)
    return (is_plain(spec) or not tiling.ends_narrow) and has_room and shares_evenly
