"""Coppelius, a Llama-shaped decoder: RMSNorm, RoPE, SwiGLU, heads of 64, and a head tied to the embedding."""

from warpsmith.kernels.decoder.rotation import HEAD, ROPE_BASE
from warpsmith.kernels.decoder.rows import NORM_EPSILON
from warpsmith.models.coppelius.memory import require_fit
from warpsmith.models.coppelius.model import Coppelius
from warpsmith.models.coppelius.sampling import generate
from warpsmith.models.coppelius.shape import PRESETS, Shape

__all__ = ["HEAD", "NORM_EPSILON", "PRESETS", "ROPE_BASE", "Coppelius", "Shape", "generate", "require_fit"]
