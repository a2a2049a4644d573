"""Trees of tuples, lists and dicts, at the path where programs find PyTorch's."""

from collections.abc import Callable
from typing import Any

from .. import _tree

__all__ = ["tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]

tree_flatten, tree_unflatten = _tree.flatten, _tree.unflatten


def tree_leaves(tree: Any) -> list[Any]:
    """The leaves in order."""
    return _tree.flatten(tree)[0]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    """A tree of `func` applied to the leaves at each place of trees that have one structure."""
    leaves, structure = _tree.flatten(tree)
    columns: list[Any] = [_tree.match(rest, structure) for rest in rests]
    if any(column is None for column in columns):
        raise ValueError(f"tree_map: needs trees of the structure {_tree.describe(structure)}")
    return _tree.unflatten(map(func, leaves, *columns), structure)
