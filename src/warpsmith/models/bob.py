"""Bob, the byte bigram model: a 256 x 256 table of logits, a row for each previous byte."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from warpsmith.kernels import bigram
from warpsmith.kernels.adamw import AdamW, warmup_and_linear
from warpsmith.kernels.bigram import BYTES, ROWS_PER_BLOCK
from warpsmith.kernels.cross_entropy import launch_cross_entropy
from warpsmith.kernels.record import record_mean
from warpsmith.runtime import Buffer, Device, Plan

STEPS, BATCH, LEARNING_RATE = 250, 1024, 0.35
MAX_BATCH = 2**20
_SAMPLES_PER_LAUNCH = 1024  # well within the emulator's fuel, and a display GPU's watchdog
LOG_SLOTS = 4096
"""The most steps that can be taken between two reads of their losses."""


class Bob:
    """Training state. The text, the table, the optimiser and the step count all stay on the device."""

    def __init__(
        self,
        device: Device,
        training: NDArray[np.uint8],
        validation: NDArray[np.uint8],
        steps: int,
        batch: int,
        seed: int,
    ) -> None:
        self.device = device
        self._table = device.allocate((BYTES, BYTES), np.float32)
        self._losses, self._validation_loss = device.allocate(LOG_SLOTS, np.float32), device.allocate(1, np.float32)
        self._taken = 0
        self.step_plan = self._plan_step(device.upload(training), steps, batch, seed)
        self._validation_plan = self._plan_validation(device.upload(validation))

    def _plan_step(self, text: Buffer, steps: int, batch: int, seed: int) -> Plan:
        plan, table = Plan(self.device), self._table
        step = plan.buffer("step", 1, np.uint32)
        means, variances = (plan.buffer(name, table.shape, np.float32) for name in ("means", "variances"))
        logits = plan.scratch("logits", (batch, BYTES), np.float32)
        contexts, targets = (plan.scratch(name, batch, np.uint8) for name in ("contexts", "targets"))
        table_gradient = plan.scratch("table gradient", table.shape, np.float32)

        drawn = (logits, contexts, targets, table, text, step, text.shape[0] - 1, batch, seed)
        plan.launch(bigram.draw_batch, *drawn, grid=-(-batch // ROWS_PER_BLOCK))
        losses, gradient = _cross_entropy(plan, logits, targets, scale=1 / batch)
        plan.launch(bigram.sum_by_context, table_gradient, gradient, contexts, batch, grid=BYTES)
        optimizer = AdamW(warmup_and_linear(LEARNING_RATE, 0.0, 0, steps), beta2=0.99)
        schedule = plan.buffer("schedule", AdamW.SLOTS, np.float64)
        optimizer.record(plan, schedule, table, means, variances, table_gradient)
        plan.launch(record_mean, self._losses, step, losses, batch, batch, LOG_SLOTS, grid=1)
        return plan

    def _plan_validation(self, text: Buffer) -> Plan:
        plan, pairs = Plan(self.device), text.shape[0] - 1
        first_losses, _ = _cross_entropy(plan, self._table, plan.buffer("zeros", BYTES, np.uint8), scale=1.0)
        sums = plan.scratch("sums", bigram.SCORE_BLOCKS, np.float32)
        plan.launch(bigram.score_pairs, sums, self._table, first_losses, text, pairs, grid=bigram.SCORE_BLOCKS)
        cursor = plan.buffer("cursor", 1, np.uint32)
        plan.launch(record_mean, self._validation_loss, cursor, sums, bigram.SCORE_BLOCKS, pairs, 1, grid=1)
        return plan

    def train(self, steps: int) -> list[float]:
        """Takes up to `LOG_SLOTS` steps and returns their losses. The host waits only at the end."""
        self.step_plan.replay(steps)
        slots = np.arange(self._taken, self._taken + steps) % LOG_SLOTS
        self._taken += steps
        losses: list[float] = self._losses.read()[slots].tolist()
        return losses

    def validation_loss(self) -> float:
        """In nats a byte, over every pair of the held-out text."""
        self._validation_plan.replay()
        return float(self._validation_loss.read()[0])

    def weights(self) -> dict[str, NDArray[Any]]:
        return {"logits": self._table.read()}


def _cross_entropy(plan: Plan, logits: Buffer, targets: Buffer, scale: float) -> tuple[Buffer, Buffer]:
    return launch_cross_entropy(
        plan.launch, lambda shape, dtype: plan.scratch("loss", shape, dtype), logits, targets, scale
    )


def sample(device: Device, table: NDArray[np.float32], previous: int, count: int, seed: int) -> bytes:
    """`count` bytes that follow the byte `previous`."""
    text, logits = device.upload(np.full(1 + count, previous, np.uint8)), device.upload(table)
    for first in range(0, count, _SAMPLES_PER_LAUNCH):
        bigram.sample_bytes.launch(text, logits, first, min(first + _SAMPLES_PER_LAUNCH, count), seed, grid=1)
    return text.read()[1:].tobytes()
