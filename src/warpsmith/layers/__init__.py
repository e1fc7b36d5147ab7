"""A decoder's layers, each a fused forward and backward pair. They send their launches to a plan, or to any queue.

There is no kernel for a norm, RoPE, SwiGLU or a residual: each is the epilogue of a GEMM. A norm's gain is folded into
the weights, so z = scale * (x @ W.T), where `scale` is the inverse RMS of a row of x. Backward, what is stored is
du = scale * dz, which serves both gradients:

    dW = du.T @ x        dx = du @ W - x * scale * sum(z * du) / width

Each sum along a row is left in parts by the kernel that has its terms, and finished by the one that needs it.
A backward pass leaves du and x for the weights' gradients, so that its caller can take one layer or a stack of them.
Only a `FusedAdapter` makes one on the way.
"""

from warpsmith.kernels.decoder.rows import Norm
from warpsmith.layers.attention import AttentionBlock, AttentionSaved, AttentionWeights, Mask
from warpsmith.layers.embedding import embed, embedding_backward
from warpsmith.layers.feed_forward import FeedForwardBlock, FeedForwardSaved, FeedForwardWeights
from warpsmith.layers.head import Head
from warpsmith.layers.linear import Linear
from warpsmith.layers.rope import Rope
from warpsmith.layers.workspace import Activation, Residual, Workspace

__all__ = [
    "Activation",
    "AttentionBlock",
    "AttentionSaved",
    "AttentionWeights",
    "FeedForwardBlock",
    "FeedForwardSaved",
    "FeedForwardWeights",
    "Head",
    "Linear",
    "Mask",
    "Norm",
    "Residual",
    "Rope",
    "Workspace",
    "embed",
    "embedding_backward",
]
