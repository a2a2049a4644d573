"""Reaching names by PyTorch's module paths."""

import importlib
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any


def add_modules(package: str, contents: Mapping[str, str]) -> None:
    """Makes `package.key` importable, with the names of the package that its value lists."""
    owner = sys.modules[package]
    for short, listed in contents.items():
        path = f"{package}.{short}"
        module = sys.modules.setdefault(path, ModuleType(path, f"Some names of `{package}`."))
        vars(module).update((name, getattr(owner, name)) for name in listed.split())
        vars(module)["__all__"] = [*vars(module).get("__all__", ()), *listed.split()]
        # A function of the same name stays, as `nn.utils.weight_norm` does.
        vars(owner).setdefault(short, module)


def submodule_importer(package: str) -> Callable[[str], Any]:
    """A package's `__getattr__`. Importing submodules at first use keeps `import taper` quick."""

    def submodule(name: str) -> Any:
        from importlib.util import find_spec

        path = f"{package}.{name}"
        if name.startswith("__") or not name.isidentifier() or not find_spec(path):
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return importlib.import_module(path)

    return submodule
