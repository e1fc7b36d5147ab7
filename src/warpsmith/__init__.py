"""Write NVIDIA machine code in Python, check it, and run it with or without a GPU."""

import importlib
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from warpsmith.api import *  # noqa: F403


class _Package(ModuleType):
    """Loads `api` on first use, so that `import warpsmith` and `warpsmith --help` cost almost nothing."""

    def __getattr__(self, name: str) -> Any:
        if name != "check" and name.isidentifier() and importlib.util.find_spec(f"{__name__}.{name}"):
            return importlib.import_module(f"{__name__}.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module(f"{__name__}.api")
            vars(self).update({each: getattr(api, each) for each in api.__all__}, __all__=api.__all__)
        if name not in vars(self):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return vars(self)[name]

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the subpackage `warpsmith.check` must not hide the function `ws.check`.
        if name != "check" or not isinstance(value, ModuleType):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*self.__all__, "__version__"]


sys.modules[__name__].__class__ = _Package
