"""Trees, at the path where programs find PyTorch's."""

from collections.abc import Callable, Iterable
from typing import Any

from .. import _tree
from .._tree_nodes import register_pytree_node

__all__ = ["register_pytree_node", "tree_flatten", "tree_leaves", "tree_map", "tree_unflatten"]


def tree_flatten(tree: Any, is_leaf: _tree.IsLeaf = None) -> tuple[list[Any], _tree.Structure]:
    """The leaves in order, and what `tree_unflatten` needs to put them back."""
    # The lambda lets `compile` watch the call.
    return _tree.flatten(tree, (lambda node: bool(is_leaf(node))) if is_leaf else None)


def tree_unflatten(leaves: Iterable[Any], treespec: _tree.Structure) -> Any:
    """The inverse of `tree_flatten`."""
    given, count = list(leaves), _tree.leaf_count(treespec)
    if len(given) != count:
        raise ValueError(f"tree_unflatten: needs {count} leaves, got {len(given)}")
    return _tree.unflatten(given, treespec)


def tree_leaves(tree: Any, is_leaf: _tree.IsLeaf = None) -> list[Any]:
    """The leaves in order."""
    return tree_flatten(tree, is_leaf)[0]


def tree_map(func: Callable[..., Any], tree: Any, *rests: Any) -> Any:
    """A tree of `func` applied to the leaves at each place of trees that have one structure."""
    leaves, structure = _tree.flatten(tree)
    columns: list[Any] = [_tree.match(rest, structure) for rest in rests]
    if any(column is None for column in columns):
        raise ValueError(f"tree_map: needs trees of the structure {_tree.describe(structure)}")
    return tree_unflatten(map(func, leaves, *columns), structure)
