"""The options of a run, and the values that each may take."""

import difflib
import numbers
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, cast

from warpsmith.errors import InputError

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike]


class Options(TypedDict, total=False):
    """As on the command line. One that is left out, or is `None`, takes the model's default."""

    steps: int
    batch: int
    seed: int
    learning_rate: float
    final_learning_rate: float
    warmup: int
    decay: str
    init_from: PathLike
    field: str
    encoding: str
    validation: Paths
    validate_every: int

    device: str
    arch: str
    checkpoint_every: int
    resume: bool
    keep_last: int
    keep_best: bool
    tensorboard: bool

    preset: str
    layers: int
    width: int
    hidden: int
    vocabulary: int
    sequence: int
    tokenizer: PathLike
    accumulate: int
    weight_decay: float
    clip: float
    dtype: str
    portable: bool
    validation_rows: int
    betas: tuple[float, float]
    save_dtype: str

    epochs: int
    lora: int
    lora_alpha: float
    from_scratch: bool
    chat_template: PathLike


MOST_STEPS = 10**7
SIZES = ("layers", "width", "hidden", "vocabulary", "sequence")
"""The options that choose Coppelius's shape."""

_COUNT = (1, 2**24)
_RANGES: dict[str, tuple[float, float]] = {
    "steps": (1, MOST_STEPS),
    "seed": (0, 2**64 - 1),
    "warmup": (0, MOST_STEPS),
    "checkpoint_every": (1, 10**9),
    "validate_every": (1, 10**9),
    "epochs": (1, 10**6),
    "keep_last": (1, 10**4),
    "lora": (1, 512),
    "lora_alpha": (1e-6, 1e6),
    "betas": (0.0, 0.999999),
    "vocabulary": (2, 2**24),
    "tokens": (0, 2**24),
    "top_k": (0, 2**24),
    "learning_rate": (0.0, 100.0),
    "final_learning_rate": (0.0, 100.0),
    "weight_decay": (0.0, 100.0),
    "clip": (1e-12, 1e12),
    "temperature": (0.0, 1e6),
    "top_p": (0.0, 1.0),
    "min_p": (0.0, 1.0),
    "repetition_penalty": (1e-6, 1e6),
    **dict.fromkeys(("batch", "accumulate", "layers", "width", "hidden", "sequence", "validation_rows"), _COUNT),
}
_CHOICES = {
    "decay": ("cosine", "linear", "wsd"),
    "dtype": ("bfloat16", "float16", "float8"),
    "preset": ("full", "tiny"),
    "save_dtype": ("float32", "bfloat16", "float16"),
}


def flag(name: str) -> str:
    """An option as the command line spells it."""
    return "--" + name.replace("_", "-")


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, with their numbers as plain `int` and `float`."""
    given = {name: value for name, value in options.items() if value is not None}
    return {name: _betas(value) if name == "betas" else _checked(name, value) for name, value in given.items()}


def _betas(given: Any) -> tuple[float, ...]:
    if not isinstance(given, Sequence) or len(given) != 2:
        raise InputError(f"--betas must be two numbers, such as 0.9 0.95; got {given!r}")
    return tuple(_checked("betas", each) for each in given)


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES and value not in _CHOICES[name]:
        raise InputError(f"{flag(name)} must be {' or '.join(_CHOICES[name])}, got {value!r}")
    if name not in _RANGES:
        return value
    least, most = _RANGES[name]
    kind, noun = (numbers.Integral, "a whole number") if isinstance(least, int) else (numbers.Real, "a number")
    if not isinstance(value, kind):
        raise InputError(f"{flag(name)} must be {noun}, got {value!r}")
    number = type(least)(value)
    if not least <= number <= most:
        raise InputError(f"{flag(name)} must be from {least} to {most}, got {value}")
    return number


def require_known(model: str, options: Collection[str], known: Collection[str]) -> None:
    """Refuses an option that this model lacks, and suggests the nearest that it has."""
    for name in options:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, 1, 0.8)
            hint = f"; did you mean {flag(nearest[0])}?" if nearest else ""
            raise InputError(f"{model} has no option {flag(name)}{hint}")


def path_of(given: object, name: str) -> Path:
    """An argument that must be a path."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{name} must be a path, got {type(given).__name__}")
    return Path(given)


def paths_of(given: Paths) -> list[Path]:
    """An argument that must be one path or several."""
    several = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    paths = [path_of(each, "text") for each in (cast(Iterable[object], given) if several else [given])]
    if not paths:
        raise InputError("give at least one file or folder of text")
    return paths
