"""The named tuples that operators return. Each appears here when first returned."""

import collections
from typing import Any


def _define(space: str, name: str, fields: str) -> Any:
    name = name if space in ("", "Tensor") else f"{space.replace('.', '_')}_{name}"
    if name not in globals():
        globals()[name] = collections.namedtuple(name, fields, module=__name__)
    return globals()[name]
