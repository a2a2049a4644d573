"""The form of a program's arguments and results: all of a tree but its tensors.

A form is ("tensor",), ("size",), ("constant", value), or ("node", class, keys, context, children),
whose context and children are forms too. A file names classes, and never imports one.
"""

import collections
import types
from collections.abc import Iterator
from typing import Any, cast

from .. import _tree, _tree_nodes, _types
from .._C import SymInt, Tensor
from .._C._functions import full
from .._capture import _is_same

Form = tuple[Any, ...]

_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, dict, collections.OrderedDict)}
_NAMED = {"dtype": _types.dtype, "layout": _types.layout}


def _parts(tree: Any) -> _tree_nodes.Parts | None:
    if type(tree) is types.SimpleNamespace:
        return (*vars(tree),), None, (*vars(tree).values(),)
    return _tree._take_apart(tuple(tree) if type(tree) is _types.Size else tree)


def form_of(tree: Any) -> Form:
    """The form of a tree."""
    if isinstance(tree, (Tensor, SymInt)):
        return ("tensor",) if isinstance(tree, Tensor) else ("size",)
    if (parts := _parts(tree)) is None:
        return "constant", tree
    kind = tuple if type(tree) is _types.Size else type(tree)
    return "node", kind, parts[0], form_of(parts[1]), tuple(map(form_of, parts[2]))


def children_of(form: Form, tree: Any, place: str) -> list[tuple[Form, Any, str]]:
    """The form, the part of the tree and the name of each child of a node."""
    _, _, keys, _, forms = form
    own_keys, _, children = _parts(tree) or (None, None, None)
    if children is None or len(children) != len(forms) or set(own_keys or ()) != set(keys or ()):
        wanted = f"{len(forms)} items" if keys is None else f"the keys {list(keys)}"
        raise TypeError(f"needs {place} to have {wanted}, got {type(tree).__name__}")
    if keys is None:
        return [(each, children[i], f"{place}_{i}") for i, each in enumerate(forms)]
    by_key = dict(zip(own_keys or (), children))
    return [(each, by_key[key], f"{place}_{key}") for key, each in zip(keys, forms)]


def named_tensors(form: Form, tree: Any, place: str) -> list[tuple[str, Tensor]]:
    """The tensors of a tree that has this form. A size becomes one."""
    if form[0] == "node":
        children = children_of(form, tree, place)
        parts = [(form[3], (_parts(tree) or (None, None))[1], place), *children]
        return [pair for part in parts for pair in named_tensors(*part)]
    if form[0] == "size" and isinstance(tree, (int, SymInt)):
        return [(place, full((), cast(int, tree), dtype=_types.int64))]
    if form[0] == "tensor" and isinstance(tree, Tensor):
        return [(place, tree)]
    if form[0] == "constant" and _is_same(tree, form[1]):
        return []
    wanted = repr(form[1]) if form[0] == "constant" else f"a {form[0]}"
    given = "a tensor" if isinstance(tree, Tensor) else repr(tree)
    raise RuntimeError(f"needs {place} to be {wanted}, as it was in the export, got {given}")


def build(form: Form, tensors: Iterator[Tensor]) -> Any:
    """The tree that has this form and the next of these tensors."""
    if form[0] != "node":
        return (
            form[1]
            if form[0] == "constant"
            else (int if form[0] == "size" else _same)(next(tensors))
        )
    _, kind, keys, context, forms = form
    context, children = build(context, tensors), [build(each, tensors) for each in forms]
    if kind in (tuple, list):
        return kind(children)
    if kind is types.SimpleNamespace:
        return kind(**dict(zip(keys, children)))
    if isinstance(kind, str):
        found = [each for each in _tree_nodes._registered if _name_of(each) == kind]
        if not found:
            raise RuntimeError(f"export: the result is a {kind}. Import and register that class")
        kind = found[0]
    return _tree_nodes.put_together(kind, keys, () if keys and not context else context, children)


def _same(tensor: Tensor) -> Tensor:
    return tensor


def tensor_count(form: Form) -> int:
    """How many tensors it takes to build."""
    if form[0] == "node":
        return sum(map(tensor_count, (form[3], *form[4])))
    return int(form[0] != "constant")


def _name_of(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _constant_to_json(value: Any) -> Any:
    if type(value) in (type(None), bool, int, float, str):
        return value
    if type(value) is complex:
        return {"complex": [value.real, value.imag]}
    if type(value) is tuple:
        return {"tuple": list(map(_constant_to_json, value))}
    for name, kind in _NAMED.items():
        if type(value) is kind:
            return {name: str(value).rpartition(".")[2]}
    raise TypeError(
        f"export.save: a file cannot hold a {type(value).__name__} among the arguments or the "
        "results. Use tensors, numbers, strings and containers of them"
    )


def _constant_from_json(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    ((name, value),) = stored.items()
    if name in ("complex", "tuple"):
        return complex(*value) if name == "complex" else tuple(map(_constant_from_json, value))
    import taper

    named = [each for each in vars(taper).values() if type(each) is _NAMED[name]]
    return {str(each).rpartition(".")[2]: each for each in named}[value]


def to_json(form: Form) -> Any:
    """A form as lists, dicts, numbers and strings."""
    if form[0] != "node":
        return {"constant": _constant_to_json(form[1])} if form[0] == "constant" else form[0]
    _, kind, keys, context, forms = form
    stored: dict[str, Any] = {"items": list(map(to_json, forms))}
    if keys is not None:
        stored["keys"] = list(map(_constant_to_json, keys))
    if isinstance(kind, str) or kind in _tree_nodes._registered:
        name = kind if isinstance(kind, str) else _name_of(kind)
        return {**stored, "kind": "registered", "name": name, "context": to_json(context)}
    if hasattr(kind, "_fields"):
        return {**stored, "kind": "namedtuple", "name": kind.__name__, "fields": kind._fields}
    if kind in _CONTAINERS.values():
        return {**stored, "kind": kind.__name__}
    return {**stored, "kind": "dict" if kind in _tree_nodes.MAPPINGS else "object"}


def from_json(stored: Any) -> Form:
    """The inverse of `to_json`. A dataclass comes back as a SimpleNamespace."""
    if stored in ("tensor", "size"):
        return (stored,)
    if "constant" in stored:
        return "constant", _constant_from_json(stored["constant"])
    forms = tuple(map(from_json, stored["items"]))
    kind: Any = {**_CONTAINERS, "object": types.SimpleNamespace}.get(stored["kind"])
    keys, context = None, ("constant", None)
    if stored["kind"] == "namedtuple":
        kind = cast(Any, collections).namedtuple(stored["name"], stored["fields"], rename=True)
    elif stored["kind"] == "registered":
        kind, context = str(stored["name"]), from_json(stored["context"])
    elif kind not in (tuple, list):
        keys = tuple(map(_constant_from_json, stored["keys"]))
    if kind is None or len(keys or getattr(kind, "_fields", forms)) != len(forms):
        raise ValueError("a node has the wrong number of items")
    return "node", kind, keys, context, forms
