"""Python's attribute lookup, followed step by step so that each step is guarded.

Nothing here runs the user's code. Where a lookup would, the watcher sees that code run.
"""

import gc
import threading
import types
from collections.abc import Callable
from typing import Any

from .._C import Tensor, _instance_dict, _type_attribute
from . import _kinds
from ._contents import Contents
from ._guards import Outside
from ._kinds import ATOMS, MEMBERS, base_of, is_fixed, is_ours
from ._steps import MISSING, TYPE_ATTRIBUTE, NotUnderstood

# The lookup found something, and needs no proxy in its place.
_FOUND = object()
_REACH_FRAMES = {"__globals__", "__builtins__", "tb_frame", "gi_frame", "cr_frame"}
_ARRAY_TYPE = {"shape", "ndim", "size", "dtype"}


class Attributes:
    """The lookups of one trace. `follow` is `Calls.follow_hidden`, for what a lookup calls."""

    def __init__(self, contents: Contents, follow: Callable[..., Any]) -> None:
        self._contents, self._guards, self._follow = contents, contents.guards, follow
        self._found: dict[tuple[int, str], Any] = {}
        self._written_names: set[str] = set()

    def of_type(self, kind: type, name: str) -> Any:
        """What a class or its bases have, before any descriptor runs."""
        if name in self._written_names:
            return self._among(kind.__mro__, name)
        key = id(kind), name
        if key not in self._found:
            value = _type_attribute(kind, name, MISSING)
            if not is_fixed(kind):
                step = TYPE_ATTRIBUTE, ((kind,), (name,))
                value = self._guards.load(step, value, hash(key), f"{kind.__name__}.{name}")
            self._found[key] = value
        return self._found[key]

    def special(self, value: Any, name: str) -> Any:
        """An object's special method, which the guard on its class covers."""
        kind = self._guards.type_of(value)
        method = _type_attribute(kind, name, MISSING)
        is_covered = type(method) in (types.FunctionType, *_kinds.C_FUNCTIONS) or method is MISSING
        return method if is_covered else self.of_type(kind, name)

    def _among(self, classes: Any, name: str) -> Any:
        for kind in classes:
            if is_fixed(kind):
                value = vars(kind).get(name, MISSING)
            else:
                value = self._contents.item(self._class_dict(kind), name)
            if value is not MISSING:
                return value
        return MISSING

    def _class_dict(self, kind: type) -> Outside:
        known = self._guards.record_of(gc.get_referents(vars(kind))[0], f"{kind.__name__}.")
        known.owner = kind
        return known

    def _record(self, value: Any) -> Outside | None:
        if issubclass(type(value), (type, types.ModuleType)):
            return self._guards.record_of(value, getattr(value, "__name__", "a module"))
        return self._guards.outside.get(id(value))

    def load(self, value: Any, name: str) -> Any:
        """Follows `value.name`, and returns what the body is to see, if that is known."""
        kind = type(value)
        if kind in ATOMS:
            return _FOUND
        if kind is super:
            return self._load_from_super(value, name)
        if type(self.special(value, "__getattribute__")) is types.FunctionType:
            return _FOUND
        if kind is types.ModuleType and is_ours(value.__package__ or value.__name__):
            getattr(value, name, None)  # taper imports some of its parts at first use.
        found = self.find(value, name)
        if found is not MISSING:
            return found
        if issubclass(kind, types.ModuleType):
            self.find(value, "__getattr__")
        hook = self.special(value, "__getattr__")
        if hook is not MISSING:
            self._follow(hook, [name], value)
        return MISSING

    def find(self, value: Any, name: str) -> Any:
        """Follows the `__getattribute__` of the object's native class."""
        kind = self._guards.type_of(value)
        base, known = base_of(kind), self._record(value)
        inherited = self.of_type(kind, name)
        if _is_data_descriptor(inherited):
            return self._get(inherited, value, name)
        if base is type:
            self._guards.guard_class(value)
            own = self.of_type(value, name)
            if own is not MISSING:
                return self._bind(own)
        elif base is types.MethodType and inherited is MISSING:
            return self.load(value.__func__, name)
        elif known:
            attributes = self._attributes_of(known)
            own = self._contents.item(attributes, name) if attributes else MISSING
            if own is not MISSING:
                return own
            is_plain = base in _kinds.PLAIN or issubclass(base, BaseException)
            if not is_plain and not callable(inherited):
                raise NotUnderstood(f"it reads {known.label}.{name}, which C defines")
        elif inherited is MISSING:
            self._require_new(value, name)
        elif not callable(inherited) and kind.__dictoffset__ and name in _instance_dict(value):
            return _FOUND
        return self._bind(inherited)

    def _require_new(self, value: Any, name: str) -> None:
        """A tensor from outside that has no record came from `.grad`, which only C++ follows."""
        if issubclass(type(value), Tensor) and not self._contents.tracer.is_new(value):
            raise NotUnderstood(f"it uses the attribute {name} of a gradient")

    def _attributes_of(self, known: Outside, is_needed: bool = False) -> Outside | None:
        kind = type(known.value)
        if issubclass(kind, threading.local):
            start = kind.__init__  # type: ignore[misc]
            if type(start) is types.FunctionType and not _kinds.is_library(start.__code__):
                raise NotUnderstood(f"it reads {known.label}, which each thread sets up for itself")
        return self._guards.attributes_of(known, is_needed)

    def _bind(self, found: Any) -> Any:
        if found is MISSING or not hasattr(type(found), "__get__"):
            return found
        self._guards.type_of(found)
        return _FOUND

    def _load_from_super(self, value: Any, name: str) -> Any:
        self._guards.guard_class(value.__self_class__)
        classes = value.__self_class__.__mro__
        found = self._among(classes[classes.index(value.__thisclass__) + 1 :], name)
        if _is_data_descriptor(found) and value.__self__ is not value.__self_class__:
            return self._get(found, value.__self__, name)
        return self._bind(found)

    def _get(self, descriptor: Any, value: Any, name: str) -> Any:
        kind = self._guards.type_of(descriptor)
        if issubclass(kind, property):
            if descriptor.fget:
                self._follow(descriptor.fget, [value])
            return _FOUND
        if kind not in MEMBERS:
            if base_of(kind) is not object and not issubclass(type(value), tuple):
                raise NotUnderstood(f"it reads the attribute {name}, which C defines")
            return _FOUND
        if name in _REACH_FRAMES:
            raise NotUnderstood(f"it reads {name}")
        if name == "__dict__":
            self.dict_of(value)
            return _FOUND
        known = self._record(value)
        if not known or name == "__class__" or descriptor.__objclass__ is Tensor:
            return _FOUND
        base = base_of(type(value))
        if base is type and (is_fixed(value) or name == "__mro__"):
            self._guards.guard_class(value)
        elif base in _kinds.PLAIN or (_kinds.is_array(base) and name in _ARRAY_TYPE):
            return self._contents.member(known, descriptor)
        else:
            self._contents.open(value)
        return _FOUND

    def dict_of(self, value: Any) -> None:
        """Follows `vars(value)`."""
        if known := self._record(value):
            if not issubclass(type(value), type):
                self._attributes_of(known, True)
            elif not is_fixed(value):
                self._class_dict(value)

    def store(self, value: Any, name: str, args: list[Any]) -> None:
        """Follows the native `__setattr__`, with the new value in `args`, or else `__delattr__`."""
        kind = self._guards.type_of(value)
        base, known = base_of(kind), self._record(value)
        descriptor = self.of_type(kind, name)
        if _is_data_descriptor(descriptor):
            return self._set(descriptor, value, name, args)
        if base is type:
            if name[:2] == "__" == name[-2:]:
                raise NotUnderstood(f"it changes {value.__name__}.{name}")
            self._written_names.add(name)
            attributes: Outside | None = self._class_dict(value)
        elif known and base not in _kinds.PLAIN:
            raise NotUnderstood(f"it sets {known.label}.{name}, which C defines")
        elif known:
            attributes = self._attributes_of(known, True)
        else:
            return self._require_new(value, name)
        if attributes and args:
            self._contents.set_item(attributes, name)
        elif attributes:
            self._contents.rearrange(attributes.value)

    def _set(self, descriptor: Any, value: Any, name: str, args: list[Any]) -> None:
        kind, known = self._guards.type_of(descriptor), self._record(value)
        if issubclass(kind, property):
            if function := descriptor.fset if args else descriptor.fdel:
                self._follow(function, [value, *args])
        elif kind is types.MemberDescriptorType and not is_fixed(descriptor.__objclass__):
            if known:
                self._contents.set_member(known, descriptor)
        elif kind in MEMBERS and descriptor.__objclass__ is Tensor and name != "__dict__":
            return
        elif base_of(kind) is not object and (known or name in ("__dict__", "__class__")):
            raise NotUnderstood(f"it sets the attribute {name}, which C defines")


def _is_data_descriptor(found: Any) -> bool:
    kind = type(found)
    return hasattr(kind, "__get__") and (hasattr(kind, "__set__") or hasattr(kind, "__delete__"))
