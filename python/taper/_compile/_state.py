"""Finds the Python state that a function can read, before it runs.

The walk starts at the function and its arguments. It follows closure cells, globals and the items
of containers. Of an object, it follows the attributes whose names occur in any code met so far.
Each place that it passes becomes a slot, which C++ compares on every call.
"""

import enum
import functools
import gc
import sys
import threading
import types
import weakref
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Hashable, Iterable, Iterator, MappingView
from contextvars import ContextVar
from typing import Any

from .._C import Tensor
from .._types import device, dtype, layout, memory_format
from ._code import LOG, WHOLE, Uses, is_library, reads_of
from ._generators import find_generators, positions

# The kinds of slot, as in module/compile/state.h.
CELL, DICT_ITEM, LIST_ITEM, CLASS_ITEM, ATTRIBUTE, LENGTH, KEYS, COPY, BYTES = range(9)

_MOST_SLOTS = 100_000
_EVERY_USE = {WHOLE}
_PLAIN = (int, float, complex, str, bytes, range, type(None), type(...))
_CONSTANT = (*_PLAIN, dtype, device, layout, memory_format, enum.Enum)
_NOT_RUN = {"init", "new", "repr", "str", "dir", "del", "copy", "deepcopy", "getstate", "setstate"}
_NOT_RUN |= {"setattr", "delattr", "setitem", "delitem", "reduce", "reduce_ex", "init_subclass"}
_MISSING = object()


def array_snapshot(array: Any) -> tuple[Any, ...]:
    """What must stay equal for a NumPy array to be the same."""
    return array.shape, array.dtype.str, array.tobytes()


def _is_foreign(module: object) -> bool:
    """Whether a module's name is that of one whose state no program depends on."""
    package = module.partition(".")[0] if isinstance(module, str) else ""
    return package == "numpy" or package in sys.stdlib_module_names


def _is_taper(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "taper"


class State:
    """The slots, the tensors that are in none, and why the state cannot be guarded, if so."""

    def __init__(self, function: Any, arguments: Iterable[Any]) -> None:
        self.slots: list[tuple[Any, ...]] = []
        self.tensors: list[Tensor] = []
        self.obstacle = ""
        self._seen: dict[int, Any] = {}
        self._places: set[Hashable] = set()
        self._names: Uses = {}
        self._follows_every_name = False
        self._objects: list[tuple[Any, str]] = []
        self._pending = [(function, "the function"), *((x, "an argument") for x in arguments)]
        self._has_new_names = False
        followed = 0
        while not self.obstacle:
            if self._pending:
                self._visit(*self._pending.pop())
            elif followed < len(self._objects):
                self._follow_attributes(*self._objects[followed])
                followed += 1
            elif self._has_new_names:
                self._has_new_names, followed = False, 0
            else:
                break
        self._generators = find_generators(self._seen.values(), self._names)
        self._draws = positions(self._generators)

    def has_drawn(self) -> bool:
        """Whether a random generator that the function can reach has moved since the walk."""
        return positions(self._generators) != self._draws

    def is_lasting(self, value: Any) -> bool:
        """Whether a later call may return this very object too."""
        is_number = type(value).__module__ == "numpy" and type(value).__name__ != "ndarray"
        return isinstance(value, (*_CONSTANT, type)) or is_number or id(value) in self._seen

    def is_scheduled(self, slot: tuple[Any, ...]) -> bool:
        """Whether a scheduler will change the float in a slot, which had better be an input."""
        kind, holder, key, label = slot
        if kind == LIST_ITEM:
            return key == 0 and label.endswith("['betas'][0]")
        if kind != DICT_ITEM or "initial_lr" not in holder:
            return False
        return isinstance(key, str) and (
            key == "lr" or (key == "momentum" and "max_momentum" in holder)
        )

    def _guard(self, kind: int, holder: Any, key: Any, label: str, *snapshot: Any) -> None:
        place = kind, id(holder), key if isinstance(key, (str, int)) else id(key)
        if place not in self._places:
            self._places.add(place)
            self.slots.append((kind, holder, key, label, *snapshot))
        if len(self.slots) > _MOST_SLOTS:
            self.obstacle = f"it can reach more than {_MOST_SLOTS} Python objects, such as {label}"

    def _follow(
        self, kind: int, holder: Any, key: Any, value: Any, label: str, uses: set[Hashable]
    ) -> None:
        """Guards one place, and what the uses can read of the value in it."""
        if uses == {LOG} and isinstance(value, (*_PLAIN, list, dict, set, deque)):
            return
        self._guard(kind, holder, key, label)
        if isinstance(value, _CONSTANT) or value is _MISSING:
            return
        if isinstance(value, Tensor) and not vars(value):
            return
        keys = uses - {LOG}
        if type(value) is dict and WHOLE not in keys:
            for item in keys:
                found = value.get(item, _MISSING)
                self._follow(DICT_ITEM, value, item, found, f"{label}[{item!r}]", _EVERY_USE)
        elif id(value) not in self._seen:
            self._pending.append((value, label))

    def _visit(self, value: Any, label: str) -> None:
        if isinstance(value, _CONSTANT) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        kind = type(value)
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif isinstance(value, (tuple, list, dict, set, frozenset, deque, bytearray)):
            self._visit_container(value, label)
        elif kind.__module__ == "numpy" and hasattr(value, "tobytes"):
            self._guard(BYTES, value, None, label, array_snapshot(value))
        elif isinstance(value, Iterator) and kind.__module__ in ("builtins", "itertools"):
            self.obstacle = f"it can advance the iterator {label}"
        elif isinstance(value, (threading.local, ContextVar)) and not _is_taper(kind.__module__):
            self.obstacle = f"it can read {label}, which differs from thread to thread"
        elif kind.__module__ == "array":
            self._guard(COPY, value, None, label, value[:])
        else:
            self._pending += [(part, label) for part in _parts(value)]
        if isinstance(value, types.ModuleType):
            if not _is_foreign(value.__name__) and not _is_taper(value.__name__):
                self._objects.append((value, label))
        elif isinstance(value, type):
            self._visit_class(value)
        elif kind is types.SimpleNamespace or kind.__module__ == "argparse":
            self._objects.append((value, label))
        elif kind is types.FunctionType:
            if vars(value) and not is_library(value.__code__):
                self._objects.append((value, label))
        elif isinstance(value, Tensor):
            if vars(value):
                self._objects.append((value, label))
        elif not _is_foreign(kind.__module__) or isinstance(value, (UserDict, UserList, ChainMap)):
            self._objects.append((value, label))
            if _is_foreign(kind.__module__):
                self._pending += [(part, label) for part in vars(value).values()]
            self._pending.append((kind, kind.__name__))

    def _visit_class(self, kind: type) -> None:
        if not _is_foreign(kind.__module__) and kind is not Tensor:
            self._objects.append((kind, kind.__name__))
            self._pending += [(base, base.__name__) for base in kind.__bases__]

    def _visit_container(self, value: Any, label: str) -> None:
        if isinstance(value, dict):
            self._guard(KEYS, value, None, label, tuple(value))
            for key, item in dict.items(value):
                name = repr(key) if isinstance(key, (str, int)) else "..."
                self._follow(DICT_ITEM, value, key, item, f"{label}[{name}]", _EVERY_USE)
                self._pending.append((key, label))
        elif isinstance(value, list):
            self._guard(LENGTH, value, None, label)
            for i, item in enumerate(list.__iter__(value)):
                self._follow(LIST_ITEM, value, i, item, f"{label}[{i}]", _EVERY_USE)
        else:
            if not isinstance(value, (tuple, frozenset)):
                self._guard(COPY, value, None, label, value.copy())
            self._pending += [(item, f"{label}[{i}]") for i, item in enumerate(value)]

    def _visit_function(self, function: types.FunctionType) -> None:
        code, names = function.__code__, function.__globals__
        cells = dict(zip(code.co_freevars, function.__closure__ or ()))
        defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        if _is_foreign(names.get("__name__")):
            # A decorator from the standard library: only what it wraps matters.
            self._pending.append((getattr(function, "__wrapped__", None), code.co_name))
            return
        self._pending += [(default, f"a default of {code.co_name}") for default in defaults]
        reads = reads_of(code)
        if reads.computes_names and not self._follows_every_name:
            self._follows_every_name = self._has_new_names = True
        for name, uses in reads.attributes.items():
            if not uses <= (known := self._names.get(name, set())):
                self._names[name], self._has_new_names = known | uses, True
        for name, cell in cells.items():
            if name in reads.cells:
                self._follow(CELL, cell, None, _contents(cell), name, reads.cells[name])
        for name, uses in reads.globals.items():
            self._follow(DICT_ITEM, names, name, names.get(name, _MISSING), name, uses)
        if is_library(code):
            helpers = (names.get(name) for name in reads.attributes)
            self._pending += [(f, code.co_name) for f in helpers if type(f) is types.FunctionType]

    def _follow_attributes(self, owner: Any, label: str) -> None:
        is_class = isinstance(owner, type)
        is_ours = is_class and _is_taper(owner.__module__)
        is_instance = not is_class and not isinstance(owner, types.ModuleType)
        attributes = _attributes(owner)
        if is_instance and type(attributes) is dict:
            # A new attribute may hide one of the class.
            self._guard(LENGTH, attributes, None, f"the attributes of {label}")
        for base in owner.__mro__[1:] if is_class and not is_ours else ():
            # Likewise, a class may come to hide a setting of its base.
            for name in (vars(base).keys() & self._names.keys()) - attributes.keys():
                if isinstance(vars(base)[name], (*_CONSTANT, tuple, list, dict)):
                    self._guard(CLASS_ITEM, owner, name, f"{label}.{name}")
        for name, value in list(attributes.items()):
            uses = self._uses_of(name, value, is_instance)
            if uses is None or isinstance(value, types.MemberDescriptorType):
                continue
            if is_ours:
                if id(value) not in self._seen and not isinstance(value, _CONSTANT):
                    self._pending.append((value, name))
            elif is_class:
                self._follow(CLASS_ITEM, owner, name, value, f"{label}.{name}", uses)
            else:
                self._follow(DICT_ITEM, attributes, name, value, f"{label}.{name}", uses)
        for name in _slot_names(type(owner)) if is_instance else ():
            uses = self._uses_of(name, None, is_instance)
            if uses is not None:
                value = getattr(owner, name, _MISSING)
                self._follow(ATTRIBUTE, owner, name, value, f"{label}.{name}", uses)

    def _uses_of(self, name: Any, value: Any, is_instance: bool) -> set[Hashable] | None:
        if isinstance(name, str) and name.startswith("__") and name.endswith("__"):
            is_run = callable(value) and name[2:-2] not in _NOT_RUN
            return _EVERY_USE if is_run or (name in self._names and callable(value)) else None
        return self._names.get(
            name, _EVERY_USE if self._follows_every_name and is_instance else None
        )


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _attributes(owner: Any) -> Any:
    try:
        return (
            vars(owner) if isinstance(owner, type) else object.__getattribute__(owner, "__dict__")
        )
    except AttributeError:
        return {}.items().mapping


def _slot_names(kind: Any) -> list[str]:
    members = (
        item for base in kind.__mro__ if "__slots__" in vars(base) for item in vars(base).items()
    )
    return [name for name, value in members if isinstance(value, types.MemberDescriptorType)]


def _parts(value: Any) -> tuple[Any, ...]:
    """What the standard library's wrappers hold."""
    if isinstance(value, weakref.ref):
        return (value(),)
    if isinstance(value, (types.MappingProxyType, MappingView)):
        return tuple(gc.get_referents(value))
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, types.BuiltinMethodType):
        return (value.__self__,)
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property):
        return (value.fget,)
    if isinstance(value, (staticmethod, classmethod)):
        return (value.__func__,)
    if isinstance(value, functools.cached_property):
        return (value.func,)
    return (_attributes(value).get("__wrapped__"),) if callable(value) else ()
