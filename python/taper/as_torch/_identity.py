"""The name, the version and the package metadata that libraries check."""

import importlib.metadata
import multiprocessing.spawn
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import taper
import taper.nn
from taper import _types

from ._importer import provide

# The release whose behaviour taper follows.
_RELEASE = "2.13.0"


def _numbers(version: Any) -> tuple[int, ...]:
    if isinstance(version, tuple):
        return (*version, 0, 0, 0)[:3]
    return _numbers(tuple(map(int, re.findall(r"\d+", re.split("[a-z+]", str(version))[0]))))


class TorchVersion(str):
    """A version that is ordered by its numbers, against text or a tuple."""

    __slots__ = ()

    def __lt__(self, other: Any) -> bool:
        return _numbers(self) < _numbers(other)

    def __le__(self, other: Any) -> bool:
        return _numbers(self) <= _numbers(other)

    def __gt__(self, other: Any) -> bool:
        return _numbers(self) > _numbers(other)

    def __ge__(self, other: Any) -> bool:
        return _numbers(self) >= _numbers(other)


VERSION = TorchVersion(f"{_RELEASE}+taper.{taper.__version__}")


class _Distribution(importlib.metadata.Distribution):
    def read_text(self, filename: str) -> str | None:
        metadata = f"Metadata-Version: 2.1\nName: torch\nVersion: {VERSION}\n"
        return {"METADATA": metadata, "top_level.txt": "torch\n"}.get(filename)

    def locate_file(self, path: Any) -> Any:
        return Path(taper.__file__).parents[1] / path


class _DistributionFinder(importlib.metadata.DistributionFinder):
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        return None

    def find_distributions(self, context: Any = None) -> Iterator[_Distribution]:
        if (getattr(context, "name", None) or "torch").lower() == "torch":
            yield _Distribution()


def _with_torch_in_text(kind: type, name: str) -> None:
    """Libraries take apart such text as "torch.float32"."""
    method = getattr(kind, name)

    def renamed(*args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        return result.replace("taper.", "torch.") if isinstance(result, str) else result

    renamed.__name__, renamed.__doc__ = name, method.__doc__
    setattr(kind, name, renamed)


class _CalledWhenUnpickled:
    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __reduce__(self) -> tuple[Any, ...]:
        return self._function, ()


def _call_in_workers(function: Callable[[], None]) -> None:
    """A process that is not forked unpickles these data before it imports the program."""
    prepare = multiprocessing.spawn.get_preparation_data
    multiprocessing.spawn.get_preparation_data = lambda name: {
        **prepare(name),
        "taper.as_torch": _CalledWhenUnpickled(function),
    }
    # A fork server would import the program first.
    multiprocessing.set_forkserver_preload([])


def install(in_workers: Callable[[], None]) -> None:
    provide("version", hip=None, xpu=None, debug=False)
    taper.__name__, taper.__version__ = "torch", VERSION
    sys.modules["taper.version"].__version__ = VERSION  # type: ignore[attr-defined]
    provide("torch_version", TorchVersion=TorchVersion, __version__=VERSION)
    sys.meta_path.insert(0, _DistributionFinder())
    # Libraries such as opt_einsum choose their backend by the module of a tensor's class.
    taper.Tensor.__module__, taper.nn.Parameter.__module__ = "torch", "torch.nn.parameter"
    for kind in (_types.dtype, _types.Size, _types._Constant, taper.Tensor):
        _with_torch_in_text(kind, "__repr__")
    _with_torch_in_text(taper.Tensor, "type")
    _call_in_workers(in_workers)
