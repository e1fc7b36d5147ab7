"""Kernel images, and the ELF container in which the driver takes them."""

from warpsmith.cubin.image import KernelImage, ParamSlot, block_problem, cluster_problem, lay_out_params, make_image
from warpsmith.cubin.reader import read_cubin
from warpsmith.cubin.writer import write_cubin

__all__ = [
    "KernelImage",
    "ParamSlot",
    "block_problem",
    "cluster_problem",
    "lay_out_params",
    "make_image",
    "read_cubin",
    "write_cubin",
]
