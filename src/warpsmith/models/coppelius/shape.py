"""The sizes of a model."""

from dataclasses import dataclass
from numbers import Integral

from warpsmith.errors import InputError
from warpsmith.kernels.decoder.rotation import HEAD
from warpsmith.rounding import round_up

_LIMITS = {  # the least, the most, and what it must be a multiple of
    "layers": (1, 256, 1),
    "width": (HEAD, 8192, HEAD),
    "hidden": (64, 2**16, 64),
    "vocabulary": (2, 2**20, 1),
    "sequence": (64, 2**16, 64),
}
_PADDING = 64


@dataclass(frozen=True)
class Shape:
    layers: int = 8
    width: int = 512
    hidden: int = 1408
    """The feed-forward size."""
    vocabulary: int = 12288
    sequence: int = 1024

    def __post_init__(self) -> None:
        for name, (least, most, unit) in _LIMITS.items():
            size = getattr(self, name)
            if not isinstance(size, Integral):
                raise InputError(f"{name} must be a whole number, got {size!r}")
            nearest = min(max((int(size) + unit // 2) // unit * unit, least), most)
            if size != nearest:
                rule = f"a multiple of {unit} " * (unit > 1) + f"from {least} to {most}"
                raise InputError(f"{name} must be {rule}, got {size}; the nearest that works is {nearest}")

    @property
    def heads(self) -> int:
        return self.width // HEAD

    @property
    def padded_vocabulary(self) -> int:
        """The rows of the embedding on the device. Those beyond the vocabulary stay zero and get no probability."""
        return round_up(self.vocabulary, _PADDING)

    @property
    def norms(self) -> int:
        """Layer l has norms 2l and 2l + 1, and the head has the last. The residual stream is numbered like them."""
        return 2 * self.layers + 1

    @property
    def parameters(self) -> int:
        return (self.vocabulary + self.layers * (4 * self.width + 3 * self.hidden) + self.norms) * self.width


PRESETS = {"full": Shape(), "tiny": Shape(layers=2, width=128, hidden=384, vocabulary=512, sequence=128)}
