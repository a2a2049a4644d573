"""Follows calls and operators. A Python function needs nothing, because the watcher sees it run. A
function in C needs a rule (see _rules.py).

A method may replace items of `args` and `kwargs`. It returns what the body is to see as the result,
if that may be a proxy.
"""

import functools
import types
from typing import Any

from .. import _C
from .._C import SymInt, Tensor
from . import _builtins, _extension, _kinds, _numpy, watched
from ._attributes import Attributes
from ._contents import PROXIES, Contents
from ._kinds import C_DESCRIPTORS, COLLECTIONS, base_of, is_array, is_fixed, is_numpys
from ._numbers import is_numeric, plain
from ._rules import Call
from ._steps import MISSING, NotUnderstood

_SETS = (set, frozenset, *_kinds.DICT_VIEWS)


class Calls:
    """The calls of one trace."""

    def __init__(self, contents: Contents) -> None:
        self.contents: Contents = contents
        self.attributes: Attributes = Attributes(contents, self.follow_hidden)
        # Those of the frame that is making a call.
        self.code: types.CodeType = watched.call.__code__
        self.globals: dict[str, Any] = {}
        self.has_dual_level = False
        # Python's random generators that the body has seeded, by id.
        self.seeded: dict[int, Any] = {}

    def follow(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Follows `function(*args, **kwargs)`."""
        kind = type(function)
        if kind is types.FunctionType and not _numpy.is_numpy_code(function.__code__):
            if function.__kwdefaults__:
                self.contents.open(function.__kwdefaults__)
            return None
        if kind is types.MethodType:
            return self._follow_bound(function.__func__, [function.__self__], args, kwargs)
        if kind is type:
            return self.construct(function, args, kwargs)
        if kind is staticmethod:
            return self.follow(function.__func__, args, kwargs)
        if kind is functools.partial:
            return self._follow_partial(function, args, kwargs)
        if kind in _kinds.OPERATORS:
            return _extension.follow_function(Call(self, function, function.__name__, args, kwargs))
        if kind in _kinds.C_FUNCTIONS:
            return self._follow_native(Call(self, function, function.__name__, args, kwargs))
        if kind.__module__ == "nanobind" and not issubclass(kind, type):
            return _extension.follow_binding(Call(self, function, "", args, kwargs))
        if kind is types.FunctionType or is_numpys(kind):
            name = getattr(function, "__name__", kind.__name__)
            return _numpy.follow_function(Call(self, function, name, args, kwargs))
        if function is _C._DualLevel:
            self.has_dual_level = True
            return None
        method = self.attributes.special(function, "__call__")
        return None if method is MISSING else self._follow_method(method, function, args, kwargs)

    def follow_hidden(self, function: Any, args: list[Any], owner: Any = MISSING) -> Any:
        """Follows a call that C code makes, whose arguments and result cannot be replaced. With an
        `owner`, the function is what that object's class holds."""
        given = list(args)
        if owner is MISSING:
            seen = self.follow(function, given, {})
        else:
            seen = self._follow_method(function, owner, given, {})
        _require_same(function, args, given)
        self.contents.pin_proxies(seen)

    def _follow_method(self, method: Any, owner: Any, args: list[Any], kwargs: Any) -> Any:
        kind = type(method)
        if kind is classmethod:
            return self._follow_bound(method.__func__, [type(owner)], args, kwargs)
        if kind is staticmethod or not hasattr(kind, "__get__"):
            return self.follow(method, args, kwargs)
        return self._follow_bound(method, [owner], args, kwargs)

    def _follow_bound(self, function: Any, first: list[Any], args: list[Any], kwargs: Any) -> Any:
        given = [*first, *args]
        seen = self.follow(function, given, kwargs)
        _require_same(function, first, given)
        args[:] = given[len(first) :]
        return seen

    def _follow_partial(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self.contents.open(function.keywords)
        bound = {key: value for key, value in function.keywords.items() if key not in kwargs}
        merged = bound | kwargs
        seen = self._follow_bound(function.func, list(function.args), args, merged)
        _require_same(function.func, list(bound.values()), [merged[key] for key in bound])
        kwargs.update({key: merged[key] for key in kwargs})
        return seen

    def _follow_native(self, call: Call) -> Any:
        function, name = call.function, call.name
        if type(function) in C_DESCRIPTORS:
            return self._follow_native_method(function.__objclass__, call)
        owner = function.__self__
        if owner is None or type(owner) is types.ModuleType:
            if is_numpys(function):
                return _numpy.follow_function(call)
            return _builtins.function_rule(function)(call)
        if name == "__new__":
            return self._follow_new(base_of(owner), call)
        if type(function) is types.MethodWrapperType:
            defined = getattr(function.__objclass__, name)
        elif issubclass(type(owner), type) and not hasattr(type, name):
            return _builtins.method_rule(base_of(owner), name)(call)
        else:
            defined = getattr(base_of(type(owner)), name, None)
        if type(defined) not in C_DESCRIPTORS:
            raise NotUnderstood(f"it calls {function.__qualname__}")
        return self._follow_bound(defined, [owner], call.args, call.kwargs)

    def _follow_native_method(self, owner: type, call: Call) -> Any:
        if owner is Tensor:
            return _extension.follow_operator(call)
        if is_numpys(owner):
            return _numpy.follow_method(call)
        if owner is _C._CompiledFunction and call.name == "__call__":
            # Inside a trace, it calls its body.
            body = self.attributes.find(call.args[0], "__wrapped__")
            return call.after_first(lambda rest: self.follow(body, rest.args, rest.kwargs))
        if call.name == "__call__" and owner not in _builtins.CALLABLE_TYPES:
            raise NotUnderstood(f"it calls {getattr(call.args[0], '__qualname__', owner.__name__)}")
        return _builtins.method_rule(owner, call.name)(call)

    def _follow_new(self, base: type, call: Call) -> None:
        _refuse_finaliser(call.args[0])
        if base not in COLLECTIONS:  # Those leave their arguments to `__init__`.
            call.after_first(lambda rest: self._make(base, rest))

    def _make(self, base: type, call: Call) -> Any:
        if base is Tensor:
            return _extension.follow_operator(call)
        if is_numpys(base):
            return _numpy.follow_function(call)
        return _builtins.constructor_rule(base)(call)

    def construct(self, kind: type, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Follows `type.__call__`."""
        self.contents.guards.guard_class(kind)
        base, call = base_of(kind), Call(self, kind, kind.__name__, args, kwargs)
        if base is kind or is_fixed(kind):
            return self._make(kind, call)
        _refuse_finaliser(kind)
        for name in ("__new__", "__init__"):
            method = self.attributes.of_type(kind, name)
            method = method.__func__ if type(method) is staticmethod else method
            if type(method) is types.FunctionType:
                self.follow(method, args, kwargs)
            elif (name == "__init__") == (base in COLLECTIONS or base is types.SimpleNamespace):
                self._make(base, call)
        return None

    def special(self, name: str, args: list[Any]) -> Any:
        """Follows an instruction that calls a special method of `args[0]`."""
        args[0] = plain(args[0])
        method = self.attributes.special(args[0], name)
        if type(method) in C_DESCRIPTORS:
            return self.follow(method, args, {})
        if method is MISSING:
            self.contents.open(args[0])
            return None
        rest = args[1:]
        seen = self._follow_method(method, args[0], rest, {})
        args[1:] = rest
        return seen

    def binary(self, name: str, args: list[Any], is_in_place: bool = False) -> None:
        """Follows an arithmetic operator or a comparison, named as in `operator`."""
        kinds, expose = (type(args[0]), type(args[1])), self.contents.expose
        if all(map(is_numeric, args)) or all(kind in (SymInt, int, float) for kind in kinds):
            return
        if is_in_place and is_array(kinds[0]):
            self.contents.require_private(args[0])
        bases = base_of(kinds[0]), base_of(kinds[1])
        if Tensor in bases:
            _extension.follow_operator(Call(self, None, name, args, {}))
        elif is_in_place and bases[0] in COLLECTIONS and hasattr(kinds[0], f"__i{name}__"):
            self.special(f"__i{name}__", args)
        elif name in ("eq", "ne", "lt", "le", "gt", "ge"):
            is_nested = all(base is tuple or base in COLLECTIONS for base in bases)
            args[:] = [expose(value, PROXIES if is_nested else ()) for value in args]
        elif name == "mod" and bases[0] in (str, bytes):
            args[1] = expose(args[1])
        elif any(base in _SETS or is_numpys(base) for base in bases):
            args[:] = map(expose, args)
        else:
            for value in args:
                self.contents.open(value)

    def contains(self, args: list[Any]) -> None:
        """Follows `args[1] in args[0]`."""
        if self.attributes.special(args[0], "__contains__") is not MISSING:
            self.special("__contains__", args)
        else:
            args[1] = self.contents.expose(args[1])
            args[0] = self.contents.each(args[0], self.contents.expose)


def _refuse_finaliser(kind: type) -> None:
    if hasattr(kind, "__del__"):
        raise NotUnderstood(f"it makes a {kind.__name__}, which has __del__")


def _require_same(function: Any, given: list[Any], replaced: list[Any]) -> None:
    if any(a is not b for a, b in zip(given, replaced)):
        name = getattr(function, "__name__", "a function")
        raise NotUnderstood(f"it binds {name} to a number that changes, or to an iterator")
