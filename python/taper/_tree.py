"""Nested tuples, lists, dicts and named tuples, as their leaves and their structure."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# None for a leaf. Otherwise the container's type, its keys if any, and its items' structures.
Structure = tuple[type, Any, tuple[Any, ...]] | None

_MAPPINGS = (dict, OrderedDict, defaultdict)


def _is_sequence(kind: type) -> bool:
    return kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields"))


def _walk(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind in _MAPPINGS:
        keys = tuple(tree), getattr(tree, "default_factory", None)
        return kind, keys, tuple([_walk(item, leaves) for item in tree.values()])
    if _is_sequence(kind):
        return kind, None, tuple([_walk(item, leaves) for item in tree])
    leaves.append(tree)
    return None


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and what `unflatten` needs to put them back."""
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves)


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    items = [_build(part, leaves) for part in parts]
    if keys is not None:
        pairs = zip(keys[0], items)
        return defaultdict(keys[1], pairs) if kind is defaultdict else kind(pairs)
    return kind(items) if kind is tuple or kind is list else kind(*items)


def unflatten(leaves: Iterable[Any], structure: Structure) -> Any:
    """The inverse of `flatten`."""
    return _build(structure, iter(leaves))


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same structure, with `function` of each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(map(function, leaves), structure)


def leaf_count(structure: Structure) -> int:
    """How many leaves a structure has."""
    return 1 if structure is None else sum(map(leaf_count, structure[2]))


def match(tree: Any, structure: Structure, *, prefix: bool = False) -> list[Any] | None:
    """The leaves of `tree` in the order of `structure`, or None if it has another structure.

    With `prefix`, a leaf of `tree` stands for each leaf of the part in its place.
    """
    kind = type(tree)
    if kind not in _MAPPINGS and not _is_sequence(kind):
        return [tree] * leaf_count(structure) if prefix or structure is None else None
    if structure is None or len(tree) != len(structure[2]):
        return None
    _, keys, parts = structure
    if (keys is not None) != (kind in _MAPPINGS) or (keys and set(keys[0]) != set(tree)):
        return None
    leaves: list[Any] = []
    for item, part in zip([tree[key] for key in keys[0]] if keys else tree, parts):
        found = match(item, part, prefix=prefix)
        if found is None:
            return None
        leaves += found
    return leaves


def describe(structure: Structure) -> str:
    """A structure as text, with * for each leaf."""
    return repr(unflatten(["*"] * leaf_count(structure), structure)).replace("'*'", "*")
