"""The model, forward and backward, as launches in a plan. epilogues.py has the arithmetic between the products."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from warpsmith.build import F16
from warpsmith.kernels.attention import launch_attention
from warpsmith.kernels.attention.backward import launch_attention_backward
from warpsmith.kernels.decoder import loss
from warpsmith.kernels.decoder.embedding import Window, make_embed
from warpsmith.kernels.decoder.rotation import through_rotation
from warpsmith.kernels.decoder.rows import GROUP, WARPS
from warpsmith.kernels.decoder.tables import HEAD
from warpsmith.kernels.matmul import launch_matmul
from warpsmith.models.coppelius.epilogues import Epilogues, gained_weight_gradient, weight_gradient
from warpsmith.models.coppelius.gradient import Gradient
from warpsmith.models.coppelius.parameters import parts
from warpsmith.models.coppelius.weights import Weights
from warpsmith.runtime import Buffer, Plan


class Network:
    """One batch's pass. Its activations are stacked by layer; unless it `learns`, the layers take turns at a few."""

    def __init__(self, plan: Plan, weights: Weights, batch: int, portable: bool, learns: bool) -> None:
        shape = self.shape = weights.shape
        self.plan, self.batch, self.portable, self.half = plan, batch, portable, weights.half
        self.master, self.weights, self.rotary = (
            parts(shape, weights.master),
            parts(shape, weights.copies),
            weights.rotary,
        )
        self.epilogues = Epilogues(shape, weights.half)
        self.count, layers = batch * shape.sequence, shape.layers if learns else 1

        self.tokens, self.targets = (plan.scratch(name, self.count, np.uint32) for name in ("tokens", "targets"))
        self.x = self._rows("x", 2 * layers + 1, shape.width)
        self.squares, self.scales = self._numbers("squares", shape.width // GROUP), self._numbers("scales", 2 * layers)
        self.qkv = self._rows("qkv", layers + learns, 3 * shape.width)
        self.attended = self._rows("attended", layers, shape.width)
        self.log_totals = self._numbers("log totals", layers, shape.heads)
        self.gate_up = self._rows("gate and up", layers, 2 * shape.hidden)
        self.hidden = self._rows("hidden", layers, shape.hidden)

    def forward(self, window: Window, text: Buffer, counter: Buffer, first_row: int = 0, seed: int = 0) -> Buffer:
        """Returns the residual stream after the last layer."""
        shape, weights, f, squares = self.shape, self.weights, self.epilogues, self.squares.T
        table = self.master.embedding[: shape.vocabulary]
        arrays = (self.x[0], self.squares, self.tokens, self.targets, table, text, counter)
        self._by_token(make_embed(self.half, shape.width, window), *arrays, shape.sequence, first_row, seed)
        for layer in range(shape.layers):
            x, middle, result = (_turn(self.x, 2 * layer + ahead) for ahead in range(3))
            scale, middle_scale = (_column(_turn(self.scales, 2 * layer + ahead)) for ahead in range(2))
            stacks = (self.qkv, self.attended, self.log_totals, self.gate_up, self.hidden)
            qkv, attended, log_totals, gate_up, hidden = (_turn(stack, layer) for stack in stacks)

            cut = self._sequences
            operands = (cut(squares), self.rotary[0], self.rotary[1])
            self._product(cut(x), weights.qkv[layer].T, f.qkv, *operands, out=(cut(qkv), cut(scale)))
            (out,), lse = self._heads(attended), self._by_head(log_totals)
            launch_attention(self.plan.launch, self._empty, *self._heads(qkv), out=out, lse=lse, portable=self.portable)
            self._product(attended, weights.out[layer].T, f.residual, x, out=(middle, squares))
            self._product(middle, weights.gate_up[layer].T, f.swiglu, squares, out=(gate_up, hidden, middle_scale))
            self._product(hidden, weights.down[layer].T, f.residual, middle, out=(result, squares))
        return result

    def score(self, x: Buffer, losses: Buffer) -> None:
        """Each token's loss, and nothing for a backward pass."""
        self._measure(x, self._aim(x), losses)

    def backward(self, losses: Buffer, gradient: Gradient, loss_scale: Buffer, share: float, adds: bool) -> None:
        """Each token's loss, and the gradient of `share` of their sum. If it `adds`, to the gradient that is there."""
        shape, weights, master, f = self.shape, self.weights, self.master, self.epilogues
        x, dx, last = self.x, self._rows("dx", shape.norms, shape.width), shape.norms - 1

        def learn(name: str, du: Buffer, inputs: Buffer, gain: Buffer | None = None) -> None:
            """The gradient of one kind of matrix, in all the layers at once."""
            values, squares, gain_shares = (getattr(each, name) for each in gradient.parts)
            epilogue: Callable[..., Any] = weight_gradient if gain is None else gained_weight_gradient
            operands, more = ((), ()) if gain is None else ((gain, getattr(master, name)), (gain_shares,))
            self._product(du.T, inputs, epilogue, *operands, *[values] * adds, out=(values, squares, *more))

        scale, _, headroom = aim = self._aim(x[last])
        if self.half is F16:  # its range is too narrow for an offset that is only a guess
            self._measure(x[last], aim, losses)
        powers = self._rows("exponentials", 1, shape.padded_vocabulary)[0]
        sums, moments = (self._numbers(name, shape.padded_vocabulary // GROUP) for name in ("sums", "moments"))
        self._product(x[last], weights.embedding.T, f.exponentials, *map(_column, aim), out=(powers, sums.T, moments.T))
        factors, pulls, scaled_x = (
            self._numbers("factors"),
            self._numbers("pulls"),
            self._rows("scaled", 1, shape.width)[0],
        )
        arrays = (losses, factors, pulls, scaled_x, powers, sums, moments, scale, headroom, x[last], self.targets)
        self._by_token(loss.make_start_backward(self.half, shape.width), *arrays, loss_scale, share)
        self._product(powers, weights.embedding, f.through_head, x[last], *map(_column, (factors, pulls)), out=dx[last])
        learn("embedding", powers, scaled_x, master.gains[last])

        # The gradients of gate and up replace their values. Those of q, k and v replace the next layer's values.
        d_gate_up, d_qkv = self.gate_up, self.qkv[1:]
        d_attended, deltas = self._rows("d attended", 1, shape.width)[0], self._numbers("deltas", shape.heads)
        mlp_dots, qkv_dots = self._numbers("dots", shape.hidden // GROUP), self._numbers("dots", 3 * shape.heads)
        for layer in reversed(range(shape.layers)):
            first, middle = 2 * layer, 2 * layer + 1
            halves = self.gate_up[layer][:, : shape.hidden], self.gate_up[layer][:, shape.hidden :]
            scale = _column(self.scales[middle])
            self._product(
                dx[middle + 1], weights.down[layer], f.through_swiglu, *halves, scale, out=(*halves, mlp_dots.T)
            )
            operands = (x[middle], dx[middle + 1], scale, mlp_dots.T)
            self._product(d_gate_up[layer], weights.gate_up[layer], f.through_norm, *operands, out=dx[middle])

            attended = self.attended[layer]
            self._product(dx[middle], weights.out[layer], f.into_attention, attended, out=(d_attended, deltas.T))
            launch_attention_backward(
                self.plan.launch,
                self._empty,
                *self._heads(self.qkv[layer]),
                *self._heads(attended),
                self._by_head(self.log_totals[layer]),
                *self._heads(d_attended),
                delta=self._by_head(deltas),
                out=tuple(self._heads(d_qkv[layer])),
                finish=through_rotation,
                finish_arguments=(qkv_dots, self.scales[first], self.rotary[2:]),
                portable=self.portable,
            )
            operands = (x[first], dx[middle], _column(self.scales[first]), qkv_dots.T)
            self._product(d_qkv[layer], weights.qkv[layer], f.through_norm, *operands, out=dx[first])

        gains = master.gains[:last].reshape((shape.layers, 2, 1, shape.width))
        learn("gate_up", d_gate_up, x[1::2], gains[:, 1])
        learn("qkv", d_qkv, x[:last:2], gains[:, 0])
        learn("down", dx[2::2], self.hidden)
        learn("out", dx[1::2], self.attended)
        gradient.record_finish(self.plan, dx[0], self.tokens, adds)

    def _aim(self, x: Buffer) -> list[Buffer]:
        aim = [self._numbers(name) for name in ("scale", "aim", "headroom")]
        self._by_token(loss.make_aim(self.half, self.shape.width), *aim, x, self.weights.embedding, self.targets)
        return aim

    def _measure(self, x: Buffer, aim: list[Buffer], losses: Buffer) -> None:
        sums = self._numbers("sums", self.shape.padded_vocabulary // GROUP)
        self._product(x, self.weights.embedding.T, self.epilogues.partition, *map(_column, aim), out=sums.T)
        self._by_token(loss.measure_loss, losses, aim[-1], sums)

    def _product(self, a: Buffer, b: Buffer, epilogue: Callable[..., Any], *operands: Buffer, out: Any) -> None:
        launch_matmul(
            self.plan.launch, self._empty, a, b, *operands, epilogue=epilogue, out=out, portable=self.portable
        )

    def _by_token(self, kernel: Any, *args: object) -> None:
        self.plan.launch(kernel, *args, grid=self.count // WARPS)

    @property
    def _empty(self) -> Callable[..., Buffer]:
        return functools.partial(self.plan.scratch, "temporary")

    def _rows(self, name: str, stacked: int, width: int) -> Buffer:
        return self.plan.scratch(name, (stacked, self.count, width), self.half.dtype)

    def _numbers(self, name: str, *stacked: int) -> Buffer:
        """The tokens come last, so that the rows of a tile write whole sectors."""
        return self.plan.scratch(name, (*stacked, self.count), np.float32)

    def _sequences(self, rows: Buffer) -> Buffer:
        return rows.reshape((self.batch, self.shape.sequence, rows.shape[-1]))

    def _heads(self, rows: Buffer) -> list[Buffer]:
        """Each width of the columns, as (batch, head, position, column)."""
        split = rows.reshape(
            (self.batch, self.shape.sequence, rows.shape[-1] // self.shape.width, self.shape.heads, HEAD)
        )
        return [split[:, :, part].permute(0, 2, 1, 3) for part in range(split.shape[2])]

    def _by_head(self, numbers: Buffer) -> Buffer:
        return numbers.reshape((self.shape.heads, self.batch, self.shape.sequence)).permute(1, 0, 2)


def _turn(stack: Buffer, index: int) -> Buffer:
    return stack[index % stack.shape[0]]


def _column(numbers: Buffer) -> Buffer:
    return numbers.reshape((numbers.size, 1))
