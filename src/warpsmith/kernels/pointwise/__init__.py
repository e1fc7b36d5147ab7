"""Pointwise programs over arrays, and their gradients."""

from warpsmith.kernels.pointwise.dispatch import launch_pointwise
from warpsmith.kernels.pointwise.function import Function
from warpsmith.kernels.pointwise.gradients import launch_backward

__all__ = ["Function", "launch_backward", "launch_pointwise"]
