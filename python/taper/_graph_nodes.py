"""The parts of a graph, as users see them."""

from typing import NamedTuple

from . import _types


class Variable(NamedTuple):
    """A value in a graph. A 0-d constant's name is its number."""

    name: str
    shape: _types.Size
    dtype: _types.dtype
    device: _types.device


class Node(NamedTuple):
    """One application of a primitive. A `call` has a body."""

    op: str
    attributes: str
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    body: tuple["Node", ...]
