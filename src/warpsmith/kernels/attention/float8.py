"""Attention's results in 8 bits, as a step in FP8 takes them: by rows, transposed, and with their maxima."""

from collections.abc import Callable
from typing import Any, NamedTuple

from warpsmith.blocks.fragment import BAND_ROWS, QUAD, Fragment, Layout
from warpsmith.blocks.parameters import Bundle, bundled_kernel
from warpsmith.blocks.reduce import tree, warp_maximum
from warpsmith.blocks.tile import Index, SharedTile, shared_tiles
from warpsmith.blocks.tile_copy import byte_squares, load_byte_columns, store_tile
from warpsmith.builder import E4M3, E5M2, F32, U32, Kernel, Matrix, Ptr, maths
from warpsmith.builder.compilation.signature import Parameter, parameters_of
from warpsmith.builder.types.narrow import Float8
from warpsmith.errors import LaunchError
from warpsmith.isa.chips import WARP_SIZE, WARPGROUP_SIZE, WARPS_IN_GROUP
from warpsmith.kernels.attention.problem import NARROW_HEAD, Problem, require
from warpsmith.pointwise.spread import CHUNK
from warpsmith.runtime import view_of

_LAST_BARRIER = 15  # warpgroups count down from here, and the kernels' own up from 0


class Float8Copies(NamedTuple):
    """Contiguous arrays for a result, taken as a matrix with a row for each token and the heads side by side."""

    rows: Any
    """The matrix times `scale`."""
    columns: Any
    """Its transpose."""
    maxima: Any
    """The largest magnitude in every 16 rows by 64 columns, before scaling."""
    scale: Any

    def element_for(self, problem: Problem, heads: int) -> type[Float8]:
        """Checks them against a result of so many heads."""
        if problem.size not in (CHUNK, NARROW_HEAD) or problem.keys != problem.queries or problem.keys % BAND_ROWS:
            raise LaunchError("a result in 8 bits needs heads of 64 or 128, and one length that is a multiple of 16")
        element = E5M2 if view_of(self.rows).dtype == E5M2.dtype else E4M3
        tokens, width = problem.batch * problem.queries, heads * problem.size
        require(self.rows, "rows", (tokens, width), element.dtype)
        require(self.columns, "columns", (width, tokens), element.dtype)
        require(self.maxima, "maxima", (tokens // BAND_ROWS, width // CHUNK), F32.dtype)
        return element


class Float8Target(NamedTuple):
    """`Float8Copies`, as a kernel has them."""

    rows: Matrix[Any]
    columns: Matrix[Any]
    maxima: Matrix[F32]
    scale: Ptr[F32]

    @classmethod
    def parameters(cls, element: type[Float8]) -> Bundle:
        """Those that take the four arrays."""
        copies = [Parameter(f"float8_{name}", Matrix, element) for name in ("rows", "columns")]
        return Bundle(cls, [*copies, Parameter("float8_maxima", Matrix, F32), Parameter("float8_scale", Ptr, F32)])

    def store(self, result: Fragment[Any], place: tuple[U32, U32, U32], length: U32, staging: SharedTile[Any]) -> None:
        """A head's tile at (batch, head, top). Each warp writes its own rows of `staging`.

        The warps of a warpgroup transpose together, since one's 16 tokens fill only half a sector.
        """
        layout, (batch, head, top) = result.layout, place
        k, element, scale = layout.k, self.rows.pointer.element, layout.k.load(self.scale)
        together = layout.band_step == WARPS_IN_GROUP * BAND_ROWS
        own, left, start = k.warp_id % WARPS_IN_GROUP * BAND_ROWS, head * layout.width, batch * length + top

        def staged(first: Index) -> SharedTile[Any]:
            memory = staging.rows(first, BAND_ROWS).pointer.cast(element)
            return shared_tiles(k, element, (BAND_ROWS, layout.width), swizzle=CHUNK, over=memory)[0]

        def square(number: U32) -> tuple[Index, U32]:
            """The first row and column of one of the four that this warp transposes at a time."""
            return (first - own + number * BAND_ROWS, own) if together else (first, number * BAND_ROWS)

        def meet() -> None:
            if together:
                k.barrier(_LAST_BARRIER - k.warp_id // WARPS_IN_GROUP, WARPGROUP_SIZE)
            else:
                k.sync_warp()

        for band in range(layout.bands):
            first, chunks = layout.band(band).first_row, range(0, layout.width, CHUNK)
            tile, token = staged(first), start + first
            k.sync_warp()  # for those who still read the last one
            for right in chunks:
                values = Fragment(Layout(k, 1, layout.width), result.band(band)).columns(right, CHUNK).to(F32)
                values.map(lambda value: value * scale).store(tile.columns(right, CHUNK))
                largest = warp_maximum(k, tree(maths.maximum, [*map(abs, values.values)]))
                with k.if_((top + first < length) & (k.lane_id == 0)):
                    k.store(self.maxima.at(token // BAND_ROWS, (left + right) // CHUNK), largest)
            meet()
            with k.if_(top + first < length):
                store_tile(k, self.rows.at(token, left), self.rows.cols, tile, threads=WARP_SIZE)
            (read_top, read_left), (own_top, own_left) = map(square, byte_squares(k))
            for right in chunks:
                columns = load_byte_columns(k, staged(read_top).columns(right, CHUNK), read_left)
                for step, words in enumerate(columns):
                    column = left + own_left + k.lane_id // QUAD * 2 + (right + step)
                    pointer = self.columns.at(column, start + own_top).cast(U32)
                    with k.if_(top + own_top < length):
                        k.store_vec(pointer, words)
        meet()


def kernel_with_copies(element: type[Float8] | None, **options: Any) -> Callable[[Callable[..., None]], Kernel]:
    """Like `ws.kernel`. Given an element, the function's `*copies` has one `Float8Target`."""
    copies = [Float8Target.parameters(element)] if element else []
    return lambda function: bundled_kernel(
        function, [*parameters_of(function), *copies], name=function.__name__, **options
    )
