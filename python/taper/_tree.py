"""Trees, as their leaves and their structure: tuples, lists, dicts, named tuples, dataclasses and
registered classes. The attributes of a dataclass that hold no tensor are part of its structure.

`compile` does not watch this file, so it reads only immutable objects. See _tree_nodes.py.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _tree_nodes as _nodes
from ._C import Tensor

# None for a leaf. Otherwise the node's type, its keys if any, its context and its children's.
Structure = tuple[type, Any, Any, tuple[Any, ...]] | None
IsLeaf = Callable[[Any], bool] | None

LEAF_TYPES: set[type] = {Tensor, type(None), bool, int, float, str}


def _take_apart(tree: Any) -> _nodes.Parts | None:
    kind = type(tree)
    if kind is tuple:
        return None, None, tree
    if kind is list:
        return None, None, _nodes.items_of(tree)
    return None if kind in LEAF_TYPES or issubclass(kind, Tensor) else _nodes.take_apart(tree)


def _walk(tree: Any, leaves: list[Any], is_leaf: IsLeaf) -> Structure:
    parts = None if is_leaf and is_leaf(tree) else _take_apart(tree)
    if parts is not None:
        kind, (keys, context, children) = type(tree), parts
        if keys is None or kind in _nodes.MAPPINGS:
            return kind, keys, context, tuple([_walk(child, leaves, is_leaf) for child in children])
        if structure := _walk_fields(kind, zip(keys, children), leaves, is_leaf):
            return structure
    leaves.append(tree)
    return None


def _walk_fields(kind: type, fields: Any, leaves: list[Any], is_leaf: IsLeaf) -> Structure:
    parts, fixed = {}, []
    for name, value in fields:
        found, structure = flatten(value, is_leaf)
        if any(isinstance(leaf, Tensor) for leaf in found):
            parts[name] = structure
            leaves += found
        else:
            fixed.append((name, value))
    return (kind, tuple(parts), tuple(fixed), tuple(parts.values())) if parts else None


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and what `unflatten` needs to put them back."""
    leaves: list[Any] = []
    return leaves, _walk(tree, leaves, is_leaf)


def is_object(tree: Any) -> bool:
    """An `is_leaf` that opens only containers, for code that must not copy a mutable object."""
    return type(tree) not in LEAF_TYPES and _nodes.is_object(type(tree))


def _build(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, context, parts = structure
    children = [_build(part, leaves) for part in parts]
    if kind is tuple or kind is list:
        return kind(children)
    return _nodes.put_together(kind, keys, context, children)


def unflatten(leaves: Iterable[Any], structure: Structure) -> Any:
    """The inverse of `flatten`."""
    return _build(structure, iter(leaves))


def tree_map(function: Callable[[Any], Any], tree: Any, is_leaf: IsLeaf = None) -> Any:
    """The same structure, with `function` of each leaf. It must be written in Python."""
    leaves, structure = flatten(tree, is_leaf)
    return unflatten(map(function, leaves), structure)


def leaf_count(structure: Structure) -> int:
    """How many leaves a structure has."""
    return 1 if structure is None else sum(map(leaf_count, structure[3]))


def _is_container(kind: type) -> bool:
    return kind is list or kind in _nodes.MAPPINGS or issubclass(kind, tuple)


def match(tree: Any, structure: Structure, *, prefix: bool = False) -> list[Any] | None:
    """The leaves of `tree` in the order of `structure`, or None if it has another structure.

    With `prefix`, a leaf of `tree` stands for each leaf of the part in its place. Contexts may
    differ.
    """
    if structure is None:
        return [tree] if _walk(tree, [], None) is None else None
    found = _take_apart(tree)
    if found is None:
        return [tree] * leaf_count(structure) if prefix else None
    (own_keys, _, children), (kind, keys, _, parts) = found, structure
    are_containers = _is_container(kind) and _is_container(type(tree))
    if (keys is None) != (own_keys is None) or not (are_containers or kind is type(tree)):
        return None
    if (keys is None or are_containers) and len(children) != len(parts):
        return None
    if own_keys is not None:
        by_key = dict(zip(own_keys, children))
        if not all(key in by_key for key in keys):
            return None
        children = tuple([by_key[key] for key in keys])
    leaves: list[Any] = []
    for child, part in zip(children, parts):
        matched = match(child, part, prefix=prefix)
        if matched is None:
            return None
        leaves += matched
    return leaves


def contexts(structure: Structure) -> list[Any]:
    """What its objects hold besides their children, in an order that `match` does not change."""
    if structure is None:
        return []
    kind, keys, context, parts = structure
    if kind in _nodes.MAPPINGS:
        parts = tuple([part for _, part in sorted(zip(map(repr, keys), parts), key=lambda x: x[0])])
    own = [] if _is_container(kind) else flatten(context)[0]
    return own + [each for part in parts for each in contexts(part)]


def paths(structure: Structure, root: str) -> list[str]:
    """For each leaf, the expression that leads to it from `root`."""
    if structure is None:
        return [root]
    kind, keys, _, parts = structure
    names = getattr(kind, "_fields", None) or keys or range(len(parts))
    form = "{}[{!r}]" if kind in _nodes.MAPPINGS or type(names) is range else "{}.{}"
    return [x for name, part in zip(names, parts) for x in paths(part, form.format(root, name))]


def describe(structure: Structure) -> str:
    """A structure as text, with * for each leaf."""
    if structure is None:
        return "*"
    kind, keys, _, parts = structure
    items = [describe(part) for part in parts]
    if kind in _nodes.MAPPINGS:
        return "{" + ", ".join(f"{key!r}: {item}" for key, item in zip(keys, items)) + "}"
    text = ", ".join(map("{}={}".format, keys, items) if keys else items)
    if kind is tuple:
        return f"({text},)" if len(items) == 1 else f"({text})"
    return f"[{text}]" if kind is list else f"{kind.__name__}({text})"
