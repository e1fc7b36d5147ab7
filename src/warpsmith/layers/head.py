"""The last norm, the head and the cross-entropy, with no logits in memory. kernels/decoder/loss.py has the method."""

from dataclasses import dataclass

import numpy as np

from warpsmith.builder import E4M3, F16, maths
from warpsmith.kernels.decoder import loss, loss_float8
from warpsmith.kernels.decoder.quantize import with_stack_strides
from warpsmith.kernels.decoder.rows import GROUP, Norm
from warpsmith.kernels.gemm.block_scales import BLOCK
from warpsmith.layers.quantized import LONGEST_FAST_SUM, Quantized, enqueue_quantized_gemm
from warpsmith.layers.workspace import Array, Operand, Workspace, column
from warpsmith.pointwise import Expr
from warpsmith.pointwise import epilogue as ep
from warpsmith.rounding import ceil_div, round_up

_MASKED = -1024.0  # its power of two is zero, and so is that power times it
_LEAST_PRODUCT = -(2.0**64)
_SCALES_A_LINE = 32  # of the cache, so that all the rows of a tile miss it in the same step


@dataclass(frozen=True)
class Head:
    """Its `table` is 16-bit, times the norm's gain, and padded with rows of zeros to a multiple of 64.

    Targets are int32, and a negative one has a loss and a gradient of zero.
    """

    norm: Norm
    vocabulary: int

    def score(self, work: Workspace, table: Array, x: Array, targets: Array, losses: Array) -> None:
        """Each token's loss, and nothing for a backward pass."""
        self._measure(work, table, self._aim(work, table, x, targets), losses)

    def learn(
        self,
        work: Workspace,
        table: Array,
        x: Array,
        targets: Array,
        losses: Array,
        dx: Operand,
        loss_scale: Array,
        share: Array,
    ) -> tuple[Array, Array]:
        """Each token's loss, and the gradient of their sum times a float64 and a float32 on the device.

        Returns the two operands of the table's gradient, as a block leaves du and x.
        """
        aim, (words, width) = self._aim(work, table, x, targets), table.shape
        if work.half is F16:  # its range is too narrow for an offset that is only a guess
            self._measure(work, table, aim, losses)
        powers, scaled_x = work.rows(words), work.rows(width)
        sums, moments = work.numbers(words // GROUP), work.numbers(words // GROUP)
        factors, pulls = work.numbers(), work.numbers()
        work.gemm(x, table.T, self.exponentials, *map(column, aim[:3]), out=(powers, sums.T, moments.T))
        results = (losses, factors, pulls, scaled_x, powers)
        work.by_token(loss.make_start_backward(work.half, self.norm), *results, sums, moments, *aim, loss_scale, share)
        work.gemm(powers, table, through_head, x, column(factors), column(pulls), out=dx, upward=True)
        return powers, scaled_x

    def learn_quantized(
        self,
        work: Workspace,
        table: Quantized,
        x: Quantized,
        targets: Array,
        losses: Array,
        dx: Operand,
        loss_scale: Array,
        share: Array,
        du: Quantized | None,
    ) -> None:
        """`learn` in FP8. If there is a `du`, it writes its `columns`, and in its `maxima` one for each token."""
        assert table.rows is not None and table.columns is not None and x.rows is not None
        (words, width), queue = table.shape, work.queue
        scales, slopes, aims, factors, pulls = (work.numbers() for _ in range(5))
        inputs = (x.wide, x.rows, table.rows[: self.vocabulary], targets, x.inverse, table.inverse)
        work.by_token(loss_float8.make_aim(work.half, self.norm), scales, slopes, aims, *inputs)

        blocks, powers = ceil_div(words, BLOCK), work.empty((work.tokens, words), E4M3.dtype)
        block_scales, *partials = (work.numbers(blocks) for _ in range(4))
        logits = (x.rows, table.rows.T, [column(slopes)], self.block_exponentials)
        outs = (powers, *[each.T for each in partials])
        enqueue_quantized_gemm(queue, *logits, outs, fast_accumulation=width <= LONGEST_FAST_SUM)

        by_token = work.empty((work.tokens, round_up(blocks, _SCALES_A_LINE)), np.float32)
        results = (losses, factors, pulls, du and du.maxima, block_scales, by_token, powers)
        weighting = (scales, aims, targets, loss_scale, share)
        work.by_token(loss_float8.make_start_backward(self.norm), *results, *partials, *weighting)

        back = (powers, table.columns.T, (x.wide, column(factors), column(pulls)), through_head)
        enqueue_quantized_gemm(queue, *back, [dx], upward=True, block_scales=(by_token[:, :blocks], table.inverse))
        if du:
            arrays = (*with_stack_strides(du.columns), powers, block_scales, factors, du.scale)
            queue.launch(loss_float8.transpose_gradient, *arrays, grid=loss_float8.transposing_grid(work.tokens, words))

    def _aim(self, work: Workspace, table: Array, x: Array, targets: Array) -> list[Array]:
        """Each token's scale, target's logit and headroom, and what those came from."""
        aim = [work.numbers(), work.numbers(), work.numbers(), x, table[: self.vocabulary], targets]
        work.by_token(loss.make_aim(work.half, self.norm), *aim)
        return aim

    def _measure(self, work: Workspace, table: Array, aim: list[Array], losses: Array) -> None:
        sums = work.numbers(table.shape[0] // GROUP)
        work.gemm(aim[3], table.T, self.partition, *map(column, aim[:3]), out=sums.T)
        work.by_token(loss.make_measure_loss(work.half, self.norm.width), losses, sums, *aim)

    def _exponent(self, product: Expr, scale: Expr, aim: Expr, headroom: Expr) -> Expr:
        exponent = maths.fma(product, scale * loss.LOG2_E, maths.fma(aim, -loss.LOG2_E, -headroom))
        if self.vocabulary % GROUP:
            return maths.select(ep.column() < self.vocabulary, exponent, _MASKED)
        return exponent

    def partition(self, product: Expr, scale: Expr, aim: Expr, headroom: Expr) -> Expr:
        """The epilogue that gives only partial sums of the logits' exponentials."""
        return ep.row_sums(maths.exp2_approx(self._exponent(product, scale, aim, headroom)))

    def exponentials(self, product: Expr, scale: Expr, aim: Expr, headroom: Expr) -> tuple[Expr, ...]:
        """The epilogue that gives the exponentials, their partial sums, and those of each times its exponent."""
        exponent = self._exponent(product, scale, aim, headroom)
        power = maths.exp2_approx(exponent)
        return power, ep.row_sums(power), ep.row_sums(power * exponent)

    def block_exponentials(self, product: Expr, slope: Expr) -> tuple[Expr, ...]:
        """The same for 8 bits, with an offset for each block of a row."""
        if self.vocabulary % GROUP:
            product = maths.select(ep.column() < self.vocabulary, product, _LEAST_PRODUCT)
        lift = maths.fma(ep.row_maxima(product, BLOCK), -slope, loss_float8.TOP)
        exponent = maths.fma(product, slope, lift)
        power = maths.exp2_approx(exponent)
        return power, -lift, ep.row_sums(power, BLOCK), ep.row_sums(power * exponent, BLOCK)


def through_head(product: Expr, x: Expr, factor: Expr, pull: Expr) -> Expr:
    return maths.fma(product, factor, x * -pull)
