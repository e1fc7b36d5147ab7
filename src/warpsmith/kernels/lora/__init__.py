"""LoRA's thin GEMMs on Hopper. They are bound by memory, so one read of a wide matrix serves two where it can."""

from warpsmith.kernels.lora.finish import Shares, Target, enqueue_finish
from warpsmith.kernels.lora.gradient import enqueue_gradient, suits
from warpsmith.kernels.lora.operands import Scaled
from warpsmith.kernels.lora.projection import enqueue_projection

__all__ = ["Scaled", "Shares", "Target", "enqueue_finish", "enqueue_gradient", "enqueue_projection", "suits"]
