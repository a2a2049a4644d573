"""Checkpointing and data loading."""

import importlib as _importlib
import os as _os
from types import ModuleType as _ModuleType


def __getattr__(name: str) -> _ModuleType:
    """Imports submodules at first use."""
    path = _os.path.join(__path__[0], name)
    if not name.startswith("_") and (_os.path.isdir(path) or _os.path.isfile(path + ".py")):
        return _importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module 'taper.utils' has no attribute {name!r}")
