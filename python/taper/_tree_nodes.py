"""How each kind of node of a tree is taken apart and put together.

`compile` does not watch _tree.py, so all that reads or makes a mutable object is here.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from typing import Any

Flatten = Callable[[Any], tuple[Iterable[Any], Any]]
Unflatten = Callable[[list[Any], Any], Any]
# The children's keys if they have any, the context, and the children.
Parts = tuple[tuple[Any, ...] | None, Any, tuple[Any, ...]]

MAPPINGS = (dict, OrderedDict, defaultdict)
_registered: dict[type, tuple[Flatten, Unflatten]] = {}


def register_pytree_node(cls: type, flatten_fn: Flatten, unflatten_fn: Unflatten) -> None:
    """Makes the instances of a class trees.

    `flatten_fn(x)` gives its children and a context, and `unflatten_fn(children, context)` is the
    inverse.
    """
    if not isinstance(cls, type) or not callable(flatten_fn) or not callable(unflatten_fn):
        given = ", ".join(type(x).__name__ for x in (cls, flatten_fn, unflatten_fn))
        raise TypeError(f"register_pytree_node: needs a class and two functions, got {given}")
    if cls in _registered or cls in (tuple, list, *MAPPINGS):
        raise ValueError(f"register_pytree_node: {cls.__name__} is already a kind of tree")
    _registered[cls] = flatten_fn, unflatten_fn


def is_dataclass(kind: type) -> bool:
    """Whether its instances are trees of their fields."""
    has_fields = hasattr(kind, "__dataclass_fields__")
    return has_fields and kind not in _registered and not issubclass(kind, (dict, list, tuple))


def is_object(kind: type) -> bool:
    """Whether it is a kind of node other than a container."""
    return kind in _registered or is_dataclass(kind)


def items_of(container: Any) -> tuple[Any, ...]:
    """The items of a list, or the keys of a dict."""
    return (*container,)


def take_apart(node: Any) -> Parts | None:
    """None for a leaf. A dataclass gives all of its attributes."""
    kind = type(node)
    if kind in MAPPINGS:
        return (*node,), node.default_factory if kind is defaultdict else None, (*node.values(),)
    if kind in _registered:
        children, context = _registered[kind][0](node)
        return None, context, (*children,)
    if issubclass(kind, tuple):
        return (None, None, (*node,)) if hasattr(kind, "_fields") else None
    if not is_dataclass(kind):
        return None
    own = getattr(node, "__dict__", {})
    slots = [
        name
        for name in kind.__dataclass_fields__
        if name not in own and hasattr(getattr(kind, name, None), "__set__") and hasattr(node, name)
    ]
    return (*own, *slots), None, (*own.values(), *[getattr(node, name) for name in slots])


def put_together(kind: type, keys: Any, context: Any, children: list[Any]) -> Any:
    """The inverse of `take_apart`. A dataclass's context is its attributes without tensors."""
    if kind in MAPPINGS:
        pairs: Any = zip(keys, children)
        return defaultdict(context, pairs) if kind is defaultdict else kind(pairs)
    if keys is None:
        return _registered[kind][1](children, context) if kind in _registered else kind(*children)
    # A gradient need not pass the checks in __post_init__.
    node: Any = object.__new__(kind)
    for name, value in (*zip(keys, children), *context):
        object.__setattr__(node, name, value)
    return node
