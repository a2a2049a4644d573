"""The named tuples that operators return. Each appears here when first returned."""

import collections
from typing import Any

__all__: list[str] = []


def _define(space: str, name: str, fields: str) -> Any:
    name = name if space in ("", "Tensor") else f"{space.replace('.', '_')}_{name}"
    if name not in globals():
        globals()[name] = collections.namedtuple(name, fields, module=__name__)
        # Another process may not have met this type yet.
        globals()[name].__reduce__ = lambda self: (_rebuild, (name, fields, tuple(self)))
    return globals()[name]


def _rebuild(name: str, fields: str, items: tuple[Any, ...]) -> Any:
    return _define("", name, fields)(*items)
