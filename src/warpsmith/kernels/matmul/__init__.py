"""Matrix products on the tensor cores, with epilogues."""

from warpsmith.kernels.matmul.dispatch import launch_matmul

__all__ = ["launch_matmul"]
