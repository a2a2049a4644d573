"""Python's and NumPy's random generators. A program would repeat what its trace drew from them."""

import importlib
import sys
import types
from collections.abc import Container, Iterable
from typing import Any


def find_generators(objects: Iterable[Any], names: Container[str]) -> list[Any]:
    """The generators among some objects, in code that reads attributes of these names."""
    found: list[Any] = []
    kinds = _classes("random", "Random") + _classes("numpy.random", "Generator", "RandomState")
    for value in objects:
        if isinstance(value, types.ModuleType):
            if value.__name__ in ("random", "numpy.random"):
                found.append(value)
            elif value.__name__ == "numpy" and "random" in names:
                found.append(importlib.import_module("numpy.random"))
        elif isinstance(value, kinds):
            found.append(value)
    return found


def _classes(module: str, *names: str) -> tuple[type, ...]:
    loaded = sys.modules.get(module)
    return tuple(getattr(loaded, name) for name in names) if loaded else ()


def positions(generators: list[Any]) -> list[Any]:
    """For each generator, something that is unequal once it has been drawn from."""
    return [_position(generator) for generator in generators]


def _position(generator: Any) -> Any:
    if isinstance(generator, _classes("random", "SystemRandom")):
        return object()
    if hasattr(generator, "getstate"):
        return generator.getstate()
    import pickle

    if hasattr(generator, "get_state"):
        return pickle.dumps(generator.get_state(legacy=False))
    return pickle.dumps(generator.bit_generator.state)
