"""Makes `torch.x` the very module `taper.x`, so that there is one copy of each class."""

import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any


def _real_name(name: str) -> str:
    return "taper" + name.removeprefix("torch")


def _alias_all() -> None:
    for name, module in list(sys.modules.items()):
        if name == "taper" or name.startswith("taper."):
            sys.modules.setdefault("torch" + name.removeprefix("taper"), module)


def _find(name: str) -> bool:
    """Whether taper has a module of this name."""
    if name in sys.modules:
        return True
    try:
        return importlib.util.find_spec(name) is not None
    except ModuleNotFoundError:
        return False


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name.partition(".")[0] != "torch":
            return None
        # Python's own finders would load taper's file a second time, so they must not be asked.
        return importlib.machinery.ModuleSpec(name, self) if _find(_real_name(name)) else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))
        _alias_all()


def install() -> None:
    sys.modules.pop("torch", None)
    sys.meta_path.insert(0, _Finder())
    _alias_all()


def module_at(path: str) -> Any:
    """taper's module at a path below `torch`. If there is none, it makes an empty one."""
    if not path:
        return sys.modules["taper"]
    parent_path, _, short = path.rpartition(".")
    parent, name = module_at(parent_path), f"taper.{path}"
    vars(parent).setdefault("__path__", [])
    if name in sys.modules:
        module = sys.modules[name]
    elif _find(name):
        module = importlib.import_module(name)
        _alias_all()
    else:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        if (own := vars(parent).setdefault(short, module)) is not module and not callable(own):
            module = sys.modules[name] = own  # As `backends.cudnn`, which is a plain object.
    sys.modules[f"torch.{path}"] = module
    return module


def provide(path: str, /, **members: Any) -> None:
    """Adds names to a module, except those that it has."""
    module = module_at(path)
    for name, value in members.items():
        if not hasattr(module, name):
            setattr(module, name, value)


def extend(kind: type, /, **members: Any) -> None:
    """Adds names to a class, except those that it has."""
    for name, value in members.items():
        if not hasattr(kind, name):
            setattr(kind, name, value)
