"""Element types by name. ml_dtypes can take 0.7 s to import, so that waits until one of its types is used."""

import functools
import importlib
from typing import Any

import numpy as np

from warpsmith.errors import LaunchError


@functools.cache
def dtype_named(name: str) -> np.dtype[Any]:
    if name not in np.sctypeDict:
        importlib.import_module("ml_dtypes")
    if name not in np.sctypeDict:
        raise LaunchError(f"holds {name}, which no kernel takes; convert it first")
    return np.dtype(name)


def largest_float(dtype: np.dtype[Any]) -> float:
    library = np if issubclass(dtype.type, np.floating) else importlib.import_module("ml_dtypes")
    return float(library.finfo(dtype).max)
