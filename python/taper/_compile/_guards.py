"""Guards on the Python objects that a trace reads.

An object is from outside if the trace reached it from the function or its arguments, or if it is a
class or a module. Every other object was made by the body, and needs no guard. Each one from
outside has an `Outside` record, with an operand that later calls find it by:

- a pinned object is a constant, and the place that held it is guarded to hold it still;
- a dynamic one is a register, and only its type is guarded. Tensors and the nodes of trees
  among the arguments are dynamic, and so is whatever has been seen to change.

A path is a number for the way by which an object was reached, and is the same in every trace.
"""

import gc
import threading
import types
from collections.abc import Hashable
from typing import Any

from .._C import SymInt, Tensor, _instance_dict, _same_value, _type_attribute
from .._tree_nodes import is_object
from . import _kinds
from ._kinds import ATOMS, COLLECTIONS, PARTS, base_of, is_fixed
from ._numbers import NumberProxy, Numbers
from ._steps import (
    ARGUMENTS,
    CALL,
    HAS_CODE,
    HAS_LENGTH,
    HAS_PROTOCOLS,
    HAS_TYPE,
    INSTANCE_DICT,
    IS,
    IS_BARE_TENSOR,
    KEYWORDS,
    MISSING,
    MOVE,
    SAME,
    SEQUENCE_ITEM,
    NotUnderstood,
    Operand,
    Steps,
)

_VARIES = object()
_FUNCTION_PARTS = ("__code__", "__defaults__", "__kwdefaults__", "__closure__", "__globals__")
_CAN_VARY = {object, Tensor, tuple, types.SimpleNamespace, types.FunctionType, types.MethodType}
_CAN_VARY |= {types.CellType, *COLLECTIONS}
# The watcher follows these special methods even where C implements them.
_FOLLOWED = {"__getattr__", "__getattribute__", "__setattr__", "__delattr__", "__getitem__"}
_FOLLOWED |= {"__setitem__", "__delitem__", "__call__", "__new__", "__init__", "__hash__"}


class Outside:
    """An object from outside, what has been read of it, and what has been done to it."""

    def __init__(self, value: Any, operand: Operand, path: int, label: str) -> None:
        self.value, self.operand, self.path, self.label = value, operand, path, label
        self.is_dynamic = type(operand) is int
        # By key, index or descriptor: what the body was given for it.
        self.seen: dict[Hashable, Any] = {}
        # Whether all of its items are guarded, and whether its type is.
        self.is_open, self.has_type = False, self.is_dynamic
        # The record of its `__dict__`, once that is guarded. A bare tensor has none.
        self.attributes: Outside | None = None
        self.is_bare = False
        # For a class's dict, the class.
        self.owner: type | None = None
        # Once it is changed: its items at first, and how it was changed.
        self.before: Any = None
        self.written: dict[Hashable, Any] = {}
        self.appended: list[Any] = []
        self.is_rearranged = False


def protocols_of(kind: type) -> tuple[Any, ...]:
    """All that C code may look up in a class by itself: its bases, and its special methods."""
    found: list[Any] = [kind.__mro__]
    for base in kind.__mro__:
        for name, value in () if is_fixed(base) else vars(base).items():
            if name[:2] == "__" == name[-2:] and type(value) not in (str, tuple, dict, list):
                found += name, value
    return tuple(found)


def _are_distinct(pinned: frozenset[int], *dynamic: Any) -> bool:
    return len(set(map(id, dynamic)) - pinned) == len(dynamic)


class Guards:
    """The guards of one trace. `history` has, by path, what earlier traces found."""

    def __init__(self, tracer: Any, history: dict[int, Any], may_generalize: bool) -> None:
        self.steps = Steps()
        self.arguments: list[int] = []
        self.numbers = Numbers(self.steps, tracer, self.arguments)
        self.outside: dict[int, Outside] = {}
        # Tuples that were made again to hold proxies, by id.
        self.rebuilt: dict[int, Any] = {}
        self.compares_identities = False
        # False if the trace looks only for effects. It may then be inside another trace.
        self.is_kept = True
        self._tracer, self._history, self._may_generalize = tracer, history, may_generalize
        self._classes: set[int] = set()

    def add_arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Outside]:
        """The arguments to trace with, and the record of the keywords."""
        args = self._add_tuple(args, ARGUMENTS, ARGUMENTS, "an argument", True)
        return args, self._register(kwargs, KEYWORDS, KEYWORDS, "the keyword arguments")

    def expect_change(self, path: int) -> None:
        """Says that the object at this path will differ from call to call."""
        self._history[path] = _VARIES

    def _varies(self, path: int, value: Any) -> bool:
        summary = value if _kinds.is_number(type(value)) else (id(value),)
        before = self._history.setdefault(path, summary)
        if before is not _VARIES and not _same_value(before, summary):
            before = self._history[path] = _VARIES
        return before is _VARIES

    def load(
        self,
        step: tuple[int, tuple[Operand, ...]],
        value: Any,
        path: int,
        label: str,
        is_data: bool = False,
        may_proxy: bool = True,
    ) -> Any:
        """Guards a step that gives this value now, and returns what the body is to see."""
        kind, steps = type(value), self.steps
        if kind is NumberProxy or kind is SymInt:
            if not self.is_kept:
                return value
            raise NotUnderstood(f"{label} is a symbolic number of another trace")
        if kind in ATOMS or value is MISSING or _kinds.is_numpy_value(value):
            if _kinds.is_number(kind) and self._varies(path, value):
                if may_proxy and self._may_generalize:
                    return self.numbers.proxy(value, steps.keep(*step, HAS_TYPE, (kind,), label))
            steps.check(*step, SAME, (value,), label)
            return value
        if known := self.outside.get(id(value)):
            steps.check(*step, IS, known.operand, label)
            return value
        base = base_of(kind)
        is_data = is_data and (base in (Tensor, tuple, *COLLECTIONS) or is_object(kind))
        if base not in _CAN_VARY or not (self._varies(path, value) or is_data):
            steps.check(
                *step, SAME if base in (tuple, slice, types.MethodType) else IS, (value,), label
            )
            self.adopt(value, path, label)
            return value
        is_bare = base is Tensor and not _instance_dict(value)
        register = steps.keep(*step, IS_BARE_TENSOR if is_bare else HAS_TYPE, (kind,), label)
        if base is tuple and not kind.__dictoffset__:
            return self._add_tuple(value, register, path, label, may_proxy)
        known = self._register(value, register, path, label)
        if base is Tensor:
            known.is_bare = is_bare
            self._tracer.add_argument(value)
            self.arguments.append(register)
        elif base is tuple:
            self._add_tuple(value, register, path, label, False)
        for name in _FUNCTION_PARTS if base is types.FunctionType else PARTS.get(base, ()):
            part = CALL, ((getattr,), register, (name,))
            self.load(part, getattr(value, name), hash((path, name)), label, may_proxy=False)
        return value

    def _add_tuple(self, value: Any, register: int, path: int, label: str, may_proxy: bool) -> Any:
        given = tuple(tuple.__iter__(value))
        is_root = register == ARGUMENTS
        self.steps.check(MOVE, (register,), HAS_LENGTH, (len(given),), f"the length of {label}")
        items = [
            self.load(
                (SEQUENCE_ITEM, (register, (i,))),
                item,
                hash((path, i)),
                f"argument {i}" if is_root else f"{label}[{i}]",
                True,
                may_proxy,
            )
            for i, item in enumerate(given)
        ]
        if all(a is b for a, b in zip(items, given)):
            return value
        made = tuple.__new__(type(value), items)
        return self.rebuilt.setdefault(id(made), made)

    def _register(self, value: Any, operand: Operand, path: int, label: str) -> Outside:
        known = self.outside[id(value)] = Outside(value, operand, path, label)
        return known

    def adopt(self, value: Any, path: int, label: str) -> None:
        """Notes an object that is the same in every call for which the guards so far hold."""
        kind = type(value)
        if kind in ATOMS or value is MISSING or _kinds.is_numpy_value(value):
            if _kinds.is_number(kind):
                self._varies(path, value)
            return
        if known := self.outside.get(id(value)):
            if known.is_dynamic:
                self.steps.check(MOVE, (known.operand,), IS, (value,), label)
            return
        base = base_of(kind)
        if base is not tuple or kind.__dictoffset__:
            self._register(value, (value,), path, label)
        if base is tuple or base is frozenset:
            for i, item in enumerate(base.__iter__(value)):  # type: ignore[attr-defined]
                self.adopt(item, hash((path, i)), f"{label}[{i}]")
        elif base is types.FunctionType:
            self._adopt_function(value, path)
        elif base in PARTS:
            for name in PARTS[base]:
                self.adopt(getattr(value, name), hash((path, name)), label)
        elif base in _kinds.DICT_VIEWS:
            self.adopt(gc.get_referents(value)[0], path, label)
        elif hasattr(base, "__next__") or kind.__name__ == "lazy_import":
            raise NotUnderstood(f"it can reach {label}, a {kind.__name__} from outside")

    def _adopt_function(self, function: types.FunctionType, path: int) -> None:
        parts = code, defaults, keywords = (
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
        )
        label = f"the code or the defaults of {code.co_name}"
        self.steps.check(MOVE, ((function,),), HAS_CODE, (parts,), label)
        for name, cell in zip(code.co_freevars, function.__closure__ or ()):
            self.adopt(cell, hash((path, name)), name)
        self.adopt(defaults, hash((path, 0)), f"a default of {code.co_name}")
        self.adopt(keywords, hash((path, 1)), f"a default of {code.co_name}")

    def record_of(self, value: Any, label: str) -> Outside:
        """The record of an object that is from outside however it was reached, as a class is."""
        if id(value) not in self.outside:
            self.adopt(value, id(value), label)
        return self.outside[id(value)]

    def type_of(self, value: Any) -> type:
        """Guards an object's class, and the special methods of that."""
        kind = type(value)
        if not is_fixed(kind):
            known = self.outside.get(id(value))
            if known and not known.has_type:
                known.has_type = True
                self.steps.check(MOVE, (known.operand,), HAS_TYPE, (kind,), known.label)
            if id(kind) not in self._classes:
                self.guard_class(kind)
        return kind

    def guard_class(self, kind: type) -> None:
        """Guards a class's bases and special methods."""
        if id(kind) in self._classes or is_fixed(kind):
            return
        self._classes.add(id(kind))
        found = protocols_of(kind)
        label = f"a special method of {kind.__name__}"
        self.steps.check(MOVE, ((kind,),), HAS_PROTOCOLS, ((protocols_of, found),), label)
        for name, value in zip(found[1::2], found[2::2]):
            if type(value) is types.FunctionType:
                if value.__closure__ or not _kinds.is_library(value.__code__):
                    self.adopt(value, hash((id(kind), name)), label)
            elif type(value) in (staticmethod, classmethod) and _is_python(value.__func__):
                self.adopt(value, hash((id(kind), name)), label)
            elif callable(value) and name not in _FOLLOWED and not _is_harmless(kind, name, value):
                raise NotUnderstood(f"{kind.__name__}.{name} is not a Python function")

    def attributes_of(self, known: Outside, is_needed: bool = False) -> Outside | None:
        """The record of an object's `__dict__`. A tensor without attributes may need none."""
        value, kind = known.value, type(known.value)
        if known.attributes or not (kind.__dictoffset__ or issubclass(kind, threading.local)):
            return known.attributes
        label = known.label + "."
        step: tuple[int, tuple[Operand, ...]]
        if issubclass(kind, threading.local):
            # Each thread has its own.
            get = threading.local.__getattribute__
            attributes, step = (
                get(value, "__dict__"),
                (CALL, ((get,), known.operand, ("__dict__",))),
            )
        else:
            attributes, step = _instance_dict(value), (INSTANCE_DICT, (known.operand,))
        if issubclass(kind, Tensor) and not attributes and not is_needed:
            if not known.is_bare:
                known.is_bare = True
                self.steps.check(MOVE, (known.operand,), IS_BARE_TENSOR, (kind,), known.label)
            return None
        if issubclass(kind, types.ModuleType):
            known.attributes = self.record_of(attributes, label)
        else:
            is_dynamic = known.is_dynamic or step[0] == CALL
            self.load(step, attributes, hash((known.path, "__dict__")), label, is_dynamic)
            known.attributes = self.outside[id(attributes)]
        return known.attributes

    def identify(self, value: Any) -> None:
        """Makes later calls agree with this one on which objects are this one."""
        if issubclass(type(value), Tensor):
            Tensor.ndim.__get__(value)  # type: ignore[attr-defined]  # Any use lifts it.
        elif id(value) in self.outside:
            self.compares_identities = True

    def pin(self, value: Any) -> None:
        """Makes later calls have this very object."""
        known = self.outside.get(id(value))
        if known and known.is_dynamic:
            self.steps.check(MOVE, (known.operand,), IS, (value,), known.label)

    def finish(self, has_effects: bool) -> None:
        """Ends the trace. What it took for two objects must not be one in a later call."""
        self.numbers.is_open = False
        records = [x for x in self.outside.values() if not issubclass(type(x.value), Tensor)]
        dynamic = [x.operand for x in records if x.is_dynamic and x.operand != KEYWORDS]
        if dynamic and (has_effects or self.compares_identities):
            pinned = frozenset(id(x.value) for x in records if not x.is_dynamic)
            call = ((_are_distinct,), (pinned,), *dynamic)
            self.steps.check(CALL, call, IS, (True,), "which objects are the same")


def _is_python(function: Any) -> bool:
    return type(function) is types.FunctionType


def _is_harmless(kind: type, name: str, method: Any) -> bool:
    """Whether a special method is an operator, or is what the class would inherit anyway."""
    return (
        type(method) in _kinds.OPERATORS
        or issubclass(type(method), (type, classmethod, staticmethod, types.GenericAlias))
        or getattr(method, "__name__", None) in (name, "__repr__", "__str__")
        or method is _type_attribute(base_of(kind), name, None)
        or not name.strip("_").isalpha()
    )
