"""Objects as records of their data, and back, without importing or calling what a file names.

A class is found only among those that are imported, by looking in dicts. Its instance is made blank
and given its attributes. The one exception is the `__setstate__` of a class that the program itself
has listed in `safe_globals`.
"""

import enum
import functools
import sys
import types
from collections.abc import Iterable
from typing import Any

from .._C import _functions, _native_base
from ._record import Record, set_attributes
from ._source import blameless, reporting_damage

_OPERATOR = type(_functions.add)
_NAMESPACES = ("argparse.Namespace", "types.SimpleNamespace")
_PARTIAL = "functools.partial"
_HOLDERS = (Record, dict, list, tuple)

_allowed: list[Any] = []


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets `load` rebuild instances of these classes, and refer to these functions and classes.

    An item may be a pair of one and the name that files know it by.
    """
    items = list(safe_globals)
    for item in items:
        if not isinstance(item, tuple) and not hasattr(item, "__qualname__"):
            raise TypeError(f"safe_globals: needs classes and functions, got {item!r}")
    _allowed.extend(items)


def get_safe_globals() -> list[Any]:
    """What has been added."""
    return list(_allowed)


def clear_safe_globals() -> None:
    """Forgets what has been added."""
    _allowed.clear()


class safe_globals:
    """`add_safe_globals`, until the end of a `with` block."""

    def __init__(self, safe_globals: Iterable[Any]) -> None:
        self._items = list(safe_globals)

    def __enter__(self) -> None:
        add_safe_globals(self._items)

    def __exit__(self, *exception: object) -> None:
        for item in self._items:
            if item in _allowed:
                _allowed.remove(item)


def _name_of(definition: Any) -> str:
    return f"{definition.__module__}.{definition.__qualname__}"


def _imported(name: str) -> Any:
    """What a dotted name means, or None. No `__getattr__` runs, since one could import."""
    parts = name.split(".", 20)
    for count in range(len(parts) - 1, 0, -1):
        if (found := sys.modules.get(".".join(parts[:count]))) is None:
            continue
        for part in parts[count:]:
            owner = types.ModuleType if issubclass(type(found), types.ModuleType) else type
            if not issubclass(type(found), owner):
                return None
            found = vars(owner)["__dict__"].__get__(found).get(part)
        return found
    return None


def _is_module_class(kind: Any) -> bool:
    base = _imported("taper.nn.modules.module.Module")
    return base is not None and issubclass(type(kind), type) and base in kind.__mro__


def _is_of_distributions(kind: Any) -> bool:
    return issubclass(type(kind), type) and kind.__module__.startswith("taper.distributions.")


def _is_constraint(item: Any) -> bool:
    return _is_of_distributions(type(item)) and type(item).__module__.endswith(".constraints")


def _is_harmless(found: Any) -> bool:
    """Whether a loaded module may refer to it, and so call it with arguments from the file."""
    if type(found) is _OPERATOR:
        return not found.__name__.startswith(("_", "set_"))
    is_layer = _is_module_class(found) and found.__module__.startswith("taper.nn.modules.")
    return is_layer or _is_constraint(found)


def _is_plain_class(kind: type) -> bool:
    """Whether pickle would save an instance as its class and its state."""
    ways = ("__reduce__", "__reduce_ex__", "__getnewargs__", "__getnewargs_ex__")
    is_default = all(getattr(kind, way, None) is getattr(object, way, None) for way in ways)
    return is_default and kind is not object and _native_base(kind) is object


def _state_of(item: Any) -> Any:
    from copyreg import _slotnames  # type: ignore[attr-defined]

    if getattr(type(item), "__getstate__", None) is not getattr(object, "__getstate__", None):
        return item.__getstate__()
    slots = {name: getattr(item, name) for name in _slotnames(type(item)) if hasattr(item, name)}
    return {**getattr(item, "__dict__", {}), **slots}


def as_record(item: Any) -> Record | None:
    """What a checkpoint holds for a module, a plain object, a function or a class, or None."""
    kind = type(item)
    if isinstance(item, (int, float, str)):
        return None
    if _is_constraint(item) and isinstance(name := item.__reduce_ex__(2), str):
        return Record(f"{kind.__module__}.{name}")
    if kind is _OPERATOR or isinstance(item, (type, types.FunctionType)):
        name = _name_of(item)
        return Record(name) if _imported(name) is item else None
    if isinstance(item, enum.Enum):
        return Record(_name_of(kind), (item.value,))
    if kind is functools.partial and not vars(item):
        record = Record(_PARTIAL, (item.func,))
        record.pickled_state = item.func, item.args, item.keywords, None
        return record
    if _is_module_class(kind):
        # A class that is made at run time, as a parametrized module's is, would not be found again.
        if "<locals>" not in kind.__qualname__ and _imported(_name_of(kind)) not in kind.__mro__:
            return None
        state = {name: value for name, value in vars(item).items() if name != "_compiled_call"}
    elif _name_of(kind) in _NAMESPACES:
        state = vars(item)
    elif _is_plain_class(kind) and not hasattr(item, "state_dict") and kind.__module__ != "taper":
        state = _state_of(item)
    else:
        return None
    record = Record(_name_of(kind), ())
    record.pickled_state = (set_attributes(record, state) or None) if type(state) is dict else state
    return record


class _Rebuilder:
    def __init__(self) -> None:
        pairs = (item if isinstance(item, tuple) else (item, _name_of(item)) for item in _allowed)
        self._listed = {name: definition for definition, name in pairs}
        # By the id of a record or a tuple: that, so that it stays alive, and what replaces it.
        self._made: dict[int, tuple[Any, Any]] = {}

    def run(self, root: Any) -> Any:
        holders = _holders_in(root)
        for record in holders:
            if isinstance(record, Record) and (made := self._blank(record)) is not None:
                self._made[id(record)] = record, made
        if not self._made:
            return root
        for holder in holders:
            self._replace_inside(holder)
        # An object's parts come later, and should be whole when it gets them.
        for record in reversed(holders):
            if isinstance(record, Record) and id(record) in self._made:
                made = self._made[id(record)][1]
                if record.pickled_args is not None and not issubclass(type(made), enum.Enum):
                    self._fill(made, record)
        return self._replaced(root)

    def _blank(self, record: Record) -> Any:
        name, arguments = record.pickled_class, record.pickled_args
        if name == _PARTIAL and arguments and type(first := arguments[0]) is Record:
            function = self._blank(first) if first.pickled_args is None else None
            return functools.partial(function) if callable(function) else None
        is_listed = name in self._listed
        if name.startswith("taper.nn."):
            import taper.nn  # These are part of taper, though loaded at first use.
        elif name.startswith("taper.distributions."):
            import taper.distributions  # noqa: F401
        found = self._listed[name] if is_listed else _imported(name)
        if arguments is None:
            return found if is_listed or _is_harmless(found) else None
        if not issubclass(type(found), type) or record._pickled_items is not None:
            return None
        if is_listed and issubclass(found, enum.Enum) and len(arguments) == 1:
            return next((each for each in found if each.value == arguments[0]), None)
        if arguments != () or type(arguments) is not tuple:
            return None
        if not is_listed:
            is_known = name in _NAMESPACES or _is_module_class(found) or _is_of_distributions(found)
            has_finaliser = any("__del__" in vars(base) for base in found.__mro__)
            if not is_known or has_finaliser or record.pickled_state is not None:
                return None
        if found is types.SimpleNamespace:
            return found()
        return object.__new__(found) if _native_base(found) is object else None

    def _replaced(self, item: Any) -> Any:
        if type(item) is tuple and id(item) not in self._made:
            self._made[id(item)] = item, tuple([self._replaced(each) for each in item])
        return self._made[id(item)][1] if id(item) in self._made else item

    def _replace_inside(self, holder: Any) -> None:
        if isinstance(holder, Record):
            holder.pickled_state = self._replaced(holder.pickled_state)
            holder = vars(holder)
        if isinstance(holder, list):
            holder[:] = map(self._replaced, holder)
        elif isinstance(holder, dict):
            for key, value in holder.items():
                holder[key] = self._replaced(value)

    def _fill(self, made: Any, record: Record) -> None:
        kind, attributes = type(made), vars(record)
        if kind is functools.partial:
            return made.__setstate__((*record.pickled_state[:3], None))  # type: ignore[no-any-return]
        if record.pickled_class in self._listed and not _is_module_class(kind):
            if hasattr(kind, "__setstate__"):
                state = attributes if record.pickled_state is None else record.pickled_state
                return blameless(made.__setstate__)(state)  # type: ignore[no-any-return]
            for name in [n for n in attributes if type(getattr(kind, n, None)) is _SLOT]:
                getattr(kind, name).__set__(made, attributes.pop(name))
        if _is_module_class(kind):
            hooks = (value for name, value in attributes.items() if name.endswith("_hooks"))
            if any(isinstance(table, dict) for table in hooks):
                attributes["_is_intercepted"] = [True]
        if attributes:
            object.__getattribute__(made, "__dict__").update(attributes)


_SLOT = types.MemberDescriptorType


def _holders_in(root: Any) -> list[Any]:
    """Each container and record once, before those that are first met in it."""
    found, seen = [[root]], set()
    for holder in found:
        parts: Any = holder
        if isinstance(holder, Record):
            parts = *vars(holder).values(), holder.pickled_state, holder._pickled_items
        elif isinstance(holder, dict):
            parts = holder.values()
        for part in parts:
            if isinstance(part, _HOLDERS) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)  # type: ignore[arg-type]
    return found[1:]


def rebuild(loaded: Any, file_name: str) -> Any:
    """What was loaded, with objects in place of the records whose classes are allowed."""
    with reporting_damage(file_name):
        return _Rebuilder().run(loaded)
