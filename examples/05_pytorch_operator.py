"""Two kernels as one PyTorch operator, with autograd. It can also be used inside `torch.compile`."""

import torch

import warpsmith as ws
from warpsmith import F32, U32, Builder, Ptr

THREADS = 256


@ws.kernel(threads=THREADS)
def forward(k: Builder, out: Ptr[F32], x: Ptr[F32], n: U32) -> None:
    i = k.block_id.x * THREADS + k.thread_id.x
    k.exit_if(i >= n)
    positive = k.maximum(k.load(x + i), 0.0)
    k.store(out + i, positive * positive)


@ws.kernel(threads=THREADS)
def backward(k: Builder, out: Ptr[F32], upstream: Ptr[F32], x: Ptr[F32], n: U32) -> None:
    i = k.block_id.x * THREADS + k.thread_id.x
    k.exit_if(i >= n)
    k.store(out + i, k.load(upstream + i) * k.maximum(k.load(x + i), 0.0) * 2)


# Each function receives its result, already allocated, and then the caller's arguments.
@ws.custom_op(outputs=lambda upstream, x: (x.shape, x.dtype))
def squared_relu_gradient(out, upstream, x):
    backward.launch(out, upstream, x, x.numel(), grid=-(-x.numel() // THREADS))


@ws.custom_op(outputs=lambda x: (x.shape, x.dtype), backward=lambda upstream, x: (squared_relu_gradient(upstream, x),))
def squared_relu(out, x):
    forward.launch(out, x, x.numel(), grid=-(-x.numel() // THREADS))


with ws.emulate():  # lets host tensors run, in the emulator; CUDA tensors still run on their GPU
    x = torch.randn(4, 100, device="cuda" if torch.cuda.is_available() else "cpu", requires_grad=True)
    (ours,) = torch.autograd.grad(squared_relu(x).sin().sum(), x)

(theirs,) = torch.autograd.grad(x.relu().square().sin().sum(), x)
torch.testing.assert_close(ours, theirs)
print(f"The gradient on {x.device} agrees with PyTorch's.")
