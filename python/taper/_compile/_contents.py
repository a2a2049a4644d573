"""Reads and writes of what objects hold: items, cells and slots.

A read guards one place. Opening a container guards all of its items, for C code that will go
through them, and exposing one does that to any depth. A write really happens, after
`Outside.before` has noted what was there, and _effects.py undoes it at the end.
"""

import functools
import gc
import struct
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from .._C import SymInt, Tensor
from . import _kinds
from ._guards import Guards, Outside
from ._kinds import ATOMS, COLLECTIONS, DICT_VIEWS, DICTS, base_of
from ._numbers import NumberProxy, plain
from ._steps import (
    CALL,
    CELL,
    DICT_ITEM,
    HAS_BYTES,
    HAS_KEYS,
    HAS_LENGTH,
    MAX_STEPS,
    MISSING,
    MOVE,
    SAME,
    SEQUENCE_ITEM,
    NotUnderstood,
)

PROXIES = (NumberProxy, SymInt)
CELL_CONTENTS = types.CellType.cell_contents
DEFAULT_FACTORY = vars(defaultdict)["default_factory"]
# A guard compares a whole array on each call only if it is this small.
_MAX_ARRAY_BYTES = 1 << 16
_SHOW_ADDRESSES = (object, types.FunctionType, types.MethodType)


def get_member(descriptor: Any, owner: Any) -> Any:
    """What a slot or a cell holds."""
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):
        return MISSING


def items_of(holder: Any) -> list[tuple[Any, Any]]:
    """A dict's items, whatever its class overrides."""
    ordered = issubclass(type(holder), OrderedDict)
    return list(OrderedDict.items(holder) if ordered else dict.items(holder))


def token_of(key: Any) -> Hashable:
    """What stands for a dict's key in a record, and runs no Python when it is compared."""
    return key if _is_simple(key) else (MISSING, id(key))


def _is_simple(key: Any) -> bool:
    return type(key) in ATOMS or (type(key) is tuple and all(map(_is_simple, key)))


def _tuple_of(base: Any, collection: Any) -> tuple[Any, ...]:
    return tuple(base.__iter__(collection))


class Contents:
    """Follows one trace's reads and writes."""

    def __init__(self, guards: Guards, tracer: Any) -> None:
        self.guards: Guards = guards
        self.outside, self.tracer = guards.outside, tracer
        self._results: dict[Hashable, Any] = {}
        self.changed: list[Outside] = []

    # Single places. Each read returns what the body is to see.

    def item(self, known: Outside, key: Any) -> Any:
        """A dict's item."""
        holder, token = known.value, key if type(key) is str else token_of(key)
        if token is not key and not self._has_own_identity(key):
            self.open(holder)
            return MISSING  # Only the instruction itself may run the key's methods.
        if known.is_open or token in known.written:
            return dict.get(holder, key, MISSING)
        if token not in known.seen:
            self._load_item(known, key, token, dict.get(holder, key, MISSING))
        return known.seen[token]

    def _has_own_identity(self, key: Any) -> bool:
        kind = type(key)
        by_identity = issubclass(kind, Tensor) or kind.__hash__ in (object.__hash__, type.__hash__)
        return by_identity and (id(key) in self.outside or issubclass(kind, type))

    def _load_item(self, known: Outside, key: Any, token: Hashable, value: Any) -> None:
        label = known.label
        if type(key) is str and label[-1:] in (".", ""):
            label += key
        else:
            label += f"[{key!r}]" if type(key) in (str, int) else "[...]"
        record = self.outside.get(id(key))
        step = DICT_ITEM, (known.operand, record.operand if record else (key,))
        path = self.path_of(known, token)
        known.seen[token] = self.guards.load(step, value, path, label, known.is_dynamic)

    @staticmethod
    def path_of(known: Outside, token: Hashable) -> int:
        """The path of one of an object's places."""
        return hash((known.path, token))

    def element(self, known: Outside, index: int) -> Any:
        """A list's item."""
        if known.before is not None and not known.is_open:
            index = self._from_start(known, index)
        holder = known.value
        length = list.__len__(holder)
        value = list.__getitem__(holder, index) if -length <= index < length else MISSING
        is_new = known.before is not None and index >= len(known.before)
        if known.is_open or index in known.written or is_new:
            return value
        if index not in known.seen:
            self._load_element(known, index, value)
        return known.seen[index]

    def _from_start(self, known: Outside, index: int) -> int:
        self._guard_length(known, len(known.before))
        length = list.__len__(known.value)
        return index if index >= 0 else index + length if index >= -length else length

    def _guard_length(self, known: Outside, length: int) -> None:
        if MISSING not in known.seen:
            known.seen[MISSING] = length
            label = f"the length of {known.label}"
            self.guards.steps.check(MOVE, (known.operand,), HAS_LENGTH, (length,), label)

    def _load_element(self, known: Outside, index: int, value: Any) -> None:
        step = SEQUENCE_ITEM, (known.operand, (index,))
        label, path = f"{known.label}[{index}]", self.path_of(known, index)
        known.seen[index] = self.guards.load(step, value, path, label, known.is_dynamic)

    def member(self, known: Outside, descriptor: Any) -> Any:
        """What a cell, a slot or another native attribute holds."""
        value = get_member(descriptor, known.value)
        if descriptor in known.written:
            return value
        if descriptor not in known.seen:
            if descriptor is CELL_CONTENTS:
                step, label = (CELL, (known.operand,)), known.label
            else:
                step = CALL, ((get_member,), (descriptor,), known.operand)  # type: ignore[assignment]
                label = f"{known.label}.{descriptor.__name__}"
            path = self.path_of(known, descriptor)
            known.seen[descriptor] = self.guards.load(step, value, path, label, known.is_dynamic)
        return known.seen[descriptor]

    def result_of(self, function: Any, args: Any, label: str, varies: bool = False) -> Any:
        """What a function that only reads gives. Later calls ask it again."""
        records = [self.outside.get(id(x)) for x in args]
        key = function, *(known.path if known else token_of(x) for x, known in zip(args, records))
        if varies:
            self.guards.expect_change(hash(key))
        asked = function, *map(token_of, args)
        if asked not in self._results:
            operands = [known.operand if known else (x,) for x, known in zip(args, records)]
            step = CALL, ((function,), *operands)
            self._results[asked] = self.guards.load(step, function(*args), hash(key), label)
        return self._results[asked]

    def length(self, value: Any) -> Any:
        """Guards `len(value)`, and returns it if the body may see a proxy."""
        known, kind = self.outside.get(id(value)), type(value)
        if not known or kind not in COLLECTIONS or known.is_open or known.before is not None:
            self.open(value)
            return None
        return self.result_of(len, (value,), f"the length of {known.label}")

    def truth(self, value: Any) -> Any:
        """Guards `bool(value)`, and returns the value."""
        known = self.outside.get(id(value))
        if known and type(value) in COLLECTIONS and value and known.before is None:
            if not known.is_open and bool not in known.seen:
                known.seen[bool] = True
                self.guards.steps.check(CALL, ((bool,), known.operand), SAME, (True,), known.label)
        elif known and not hasattr(type(value), "__bool__") and not hasattr(type(value), "__len__"):
            self.guards.type_of(value)
        else:
            self.open(value)
        return value

    # Whole objects.

    def open(self, value: Any) -> type:
        """Guards what C code can see of an object without looking into its items."""
        kind = type(value)
        if kind in ATOMS or kind in PROXIES:
            return kind
        base = base_of(self.guards.type_of(value))
        known = self.outside.get(id(value))
        if base in DICT_VIEWS:
            self.open(gc.get_referents(value)[0])
        elif base is type:
            self.guards.guard_class(value)
        if not known or known.is_open:
            return base
        if base in COLLECTIONS and base.__len__(value) > MAX_STEPS:  # type: ignore[attr-defined]
            raise NotUnderstood(f"it goes through {known.label}, which has over {MAX_STEPS} items")
        if base in DICTS:
            self._open_dict(known)
        elif base is list:
            self._open_list(known)
        elif base in COLLECTIONS:
            items = _tuple_of(base, value) if known.before is None else known.before
            step = CALL, ((_tuple_of,), (base,), known.operand)
            label = f"the contents of {known.label}"
            self.guards.load(step, items, hash((known.path, base)), label, may_proxy=False)
        elif _kinds.is_array(base):
            self._open_array(known)
        elif base not in _kinds.PLAIN and not issubclass(base, BaseException):
            raise NotUnderstood(f"it uses {known.label}, a {kind.__name__} that C defines")
        known.is_open = True
        return base

    def _open_dict(self, known: Outside) -> None:
        holder = known.value
        items = items_of(holder) if known.before is None else known.before
        keys, label = tuple(key for key, _ in items), known.label.rstrip(".")
        self.guards.steps.check(MOVE, (known.operand,), HAS_KEYS, (keys,), f"the keys of {label}")
        self.guards.adopt(keys, hash((known.path, MISSING)), f"a key of {label}")
        for key, value in items:
            token = token_of(key)
            if token not in known.seen:
                self._load_item(known, key, token, value)
            if known.seen[token] is not value and token not in known.written:
                if known.owner:
                    self.pin_proxies(known.seen[token])
                else:
                    self._remember(known)
                    dict.__setitem__(holder, key, known.seen[token])

    def _open_list(self, known: Outside) -> None:
        items = list.copy(known.value) if known.before is None else known.before
        self._guard_length(known, len(items))
        for index, value in enumerate(items):
            if index not in known.seen:
                self._load_element(known, index, value)
            if known.seen[index] is not value and index not in known.written:
                self._remember(known)
                list.__setitem__(known.value, index, known.seen[index])

    def _open_array(self, known: Outside) -> None:
        array = known.value
        if (
            array.nbytes > _MAX_ARRAY_BYTES
            or array.dtype.kind not in "biufc"
            or not array.flags.forc
        ):
            raise NotUnderstood(f"it reads {known.label}, an array that is costly to compare")
        shape, strides = (
            struct.pack(f"{array.ndim}n", *sizes) for sizes in (array.shape, array.strides)
        )
        expected = array.dtype, shape, strides, array.tobytes("A")
        self.tracer.reads_arrays()
        self.guards.steps.check(MOVE, (known.operand,), HAS_BYTES, (expected,), known.label)

    def array_item(self, array: Any, key: Any) -> Any:
        """One number of an array from outside, which needs no guard on the others."""
        self.tracer.reads_arrays()
        label = f"{self.outside[id(array)].label}[{key}]"
        return self.result_of(type(array).__getitem__, (array, key), label)

    def expose(
        self, value: Any, keeps: tuple[type, ...] = (), visited: set[int] | None = None
    ) -> Any:
        """Guards all that C code can reach from a value. Returns it without its proxies, apart from
        those of the kinds that it `keeps`."""
        kind = type(value)
        if kind in ATOMS or kind in keeps:
            return value
        if kind in PROXIES:
            return plain(value)
        base = self.open(value)
        if base in _kinds.C_FUNCTIONS or base is _kinds.BOUND_IN_C:
            raise NotUnderstood(f"it hands {value.__name__} to C code, which may call it")
        if base is functools.partial:
            self.expose(value.func)
        if base not in COLLECTIONS:
            self.guards.identify(value)
        if not keeps and base in _SHOW_ADDRESSES and type(kind.__repr__) is not types.FunctionType:
            self.guards.pin(value)
        visited = set() if visited is None else visited
        if id(value) in visited and base not in (tuple, slice):
            return value
        visited.add(id(value))
        if base is slice:
            parts = value.start, value.stop, value.step
            exposed = self.expose(parts, keeps, visited)
            return value if exposed is parts else slice(*exposed)
        if base is tuple:
            given = tuple(tuple.__iter__(value))
            items = [self.expose(item, keeps, visited) for item in given]
            if all(a is b for a, b in zip(items, given)):
                return value
            if kind.__dictoffset__:
                raise NotUnderstood(f"a {kind.__name__} holds a number that changes")
            return tuple.__new__(kind, items)
        self._expose_items(value, base, keeps, visited)
        return value

    def _expose_items(
        self, value: Any, base: Any, keeps: tuple[type, ...], visited: set[int]
    ) -> None:
        if base in DICT_VIEWS:
            self.expose(gc.get_referents(value)[0], keeps, visited)
        elif base is types.SimpleNamespace:
            if known := self.outside.get(id(value)):
                self.guards.attributes_of(known)
            self.expose(vars(value), keeps, visited)
        elif base in DICTS or base is list:
            store = list.__setitem__ if base is list else dict.__setitem__
            for key, item in enumerate(list.copy(value)) if base is list else items_of(value):
                self.expose(key, keeps, visited)
                if (exposed := self.expose(item, keeps, visited)) is not item:
                    store(value, key, exposed)
        elif base in COLLECTIONS or base is frozenset:
            items = _tuple_of(base, value)
            if self.expose(items, keeps, visited) is not items:
                raise NotUnderstood(f"a {base.__name__} holds a number that changes")
        elif issubclass(base, BaseException):
            self.expose(value.args, keeps, visited)

    def pin_proxies(self, seen: Any) -> None:
        """For what a read gave, if the body will get the plain object instead."""
        if type(seen) is NumberProxy or id(seen) in self.guards.rebuilt:
            self.expose(seen)

    def each(self, iterable: Any, check: Callable[[Any], Any]) -> Iterator[Any]:
        """The iterable's items, with `check` of each as C code takes it."""
        self.open(iterable)
        return _checked(iterable, check)

    # Writes. Each is called before the write happens.

    def _remember(self, known: Outside) -> None:
        if known.before is None:
            value, base = known.value, base_of(type(known.value))
            self.changed.append(known)
            if base in DICTS:
                known.before = items_of(value)
            else:
                known.before = _tuple_of(base, value) if base in COLLECTIONS else ()

    def set_item(self, known: Outside, key: Any) -> None:
        """For `d[key] = ...`."""
        if not _is_simple(key) and not self._has_own_identity(key):
            return self.rearrange(known.value)
        self.guards.identify(key)
        self._remember(known)
        known.written[token_of(key)] = key

    def delete_item(self, known: Outside, key: Any) -> None:
        """For `del d[key]`. Deleting what the body has added leaves the dict as it was."""
        token = token_of(key)
        if token in known.written and known.seen.get(token) is MISSING:
            del known.written[token]
        else:
            self.rearrange(known.value)

    def set_element(self, known: Outside, index: Any) -> None:
        """For `items[index] = ...`."""
        if type(index) is not int or known.appended or known.is_rearranged:
            return self.rearrange(known.value)
        self._remember(known)
        index = self._from_start(known, index)
        if index < len(known.before):
            known.written[index] = index

    def set_member(self, known: Outside, descriptor: Any) -> None:
        """For a store to a cell or a slot. `written` has what it held at first."""
        self._remember(known)
        known.written.setdefault(descriptor, get_member(descriptor, known.value))

    def append(self, known: Outside, item: Any) -> Any:
        """For an append to a list or a deque, which need not guard what that holds."""
        self._remember(known)
        known.appended.append(item)
        return item

    def rearrange(self, value: Any) -> None:
        """For any other change to a container."""
        self.open(value)
        if known := self.outside.get(id(value)):
            if known.owner:
                raise NotUnderstood(f"it deletes an attribute of the class {known.owner.__name__}")
            self._remember(known)
            known.is_rearranged = True

    def require_private(self, array: Any) -> None:
        """For a write to an array, which the body must have made."""
        while array is not None:
            if id(array) in self.outside or not _kinds.is_array(type(array)):
                raise NotUnderstood("it writes to an array from outside")
            array = array.base


def _checked(iterable: Any, check: Callable[[Any], Any]) -> Iterator[Any]:
    for item in iterable:
        yield check(item)
