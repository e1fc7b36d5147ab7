"""Data-parallel training through `torch.distributed`, which adds up our own buffers in place."""

import os
from typing import Any

from numpy.typing import NDArray

from warpsmith.errors import InputError, TrainingError
from warpsmith.runtime import Buffer, CudaDevice, open_device
from warpsmith.train.team import Team

try:
    import torch
    import torch.distributed
except ImportError:
    raise InputError("several processes train together through PyTorch; pip install 'warpsmith[torch]'") from None


class DistributedTeam(Team):
    def __init__(self, kind: str, arch: str | None) -> None:
        gpus = torch.cuda.device_count()
        ordinal = int(os.environ.get("LOCAL_RANK", 0)) % max(gpus, 1)
        super().__init__(open_device(kind, arch, ordinal))
        backend = "gloo"
        if isinstance(self.device, CudaDevice):
            if not gpus:
                raise InputError("this PyTorch was built without CUDA, so it cannot add gradients on a GPU")
            torch.cuda.set_device(ordinal)
            if int(os.environ.get("LOCAL_WORLD_SIZE", 1)) <= gpus:  # NCCL refuses two ranks on one GPU
                backend = "cpu:gloo,cuda:nccl"
                os.environ.setdefault("NCCL_NVLS_ENABLE", "0")  # sums in the switch have no fixed order
        torch.distributed.init_process_group(backend)
        self.rank, self.size = torch.distributed.get_rank(), torch.distributed.get_world_size()
        self._tensors: dict[Buffer, Any] = {}

    def total(self, values: NDArray[Any]) -> NDArray[Any]:
        summed = values.copy()
        self._all_reduce(torch.from_numpy(summed))
        return summed

    def add(self, buffer: Buffer) -> None:
        """Plans run on the default stream, which PyTorch orders with the exchange."""
        if buffer not in self._tensors:
            self._tensors[buffer] = torch.from_dlpack(buffer)  # once, because an export waits for the device
        self._all_reduce(self._tensors[buffer])

    def _all_reduce(self, tensor: Any) -> None:
        try:
            torch.distributed.all_reduce(tensor)
        except RuntimeError as error:
            raise TrainingError(
                f"rank {self.rank} lost touch with another; start them all again with --resume "
                f"({str(error).splitlines()[0]})"
            ) from None

    def leave(self) -> None:
        torch.distributed.destroy_process_group()
