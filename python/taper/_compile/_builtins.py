"""The rules (see _rules.py) for Python's built-ins, and for the pure parts of its library."""

import _abc  # type: ignore[import-not-found]
import _random
import builtins
import cmath
import collections
import contextvars
import functools
import itertools
import math
import operator
import os
import re
import sys
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any

from .._C import SymInt, Tensor
from . import _containers, _kinds, watched
from ._contents import PROXIES, Contents
from ._numbers import NumberProxy, is_numeric, plain
from ._rules import Call, Rule, compares, computes, keeps, opens, reads
from ._steps import NotUnderstood

# Iterables.


def _consumes(call: Call) -> Any:
    """It goes through its first argument, and compares, hashes or adds the items."""
    function, args, kwargs = call.function, call.args, call.kwargs
    takes_several = function in (min, max) and len(args) > 1
    if takes_several and not kwargs and all(map(is_numeric, args)):
        return computes(call)
    kept = PROXIES if function in (min, max, sum, sorted, math.prod) else ()

    def check(item: Any) -> Any:
        return item if key is not None else call.contents.expose(item, kept)

    if (key := kwargs.get("key")) is not None:
        kwargs["key"] = watched.wrap(key, lambda result: call.contents.expose(result, kept))
    first = [call.contents.each(args[0], check)] if args and not takes_several else []
    args[:] = first + [check(value) for value in args[len(first) :]]
    kwargs.update({name: check(value) for name, value in kwargs.items() if name != "key"})
    return None


def _takes_items(check: Callable[[Contents, Any], Any], position: int = 0) -> Rule:
    def rule(call: Call) -> None:
        if len(call.args) > position:
            checked = functools.partial(check, call.contents)
            call.args[position] = call.contents.each(call.args[position], checked)

    return rule


def _opened(contents: Contents, value: Any) -> Any:
    contents.open(value)
    return value


def _maps(call: Call) -> None:
    """It calls its first argument on the items of the others."""
    args, is_test = call.args, call.function not in (map, functools.reduce)
    if args:
        function = bool if args[0] is None else args[0]
        args[0] = watched.wrap(function, call.contents.truth if is_test else None)
    for value in args[1 : 2 if call.function is functools.reduce else None]:
        call.contents.open(value)


def _iter(call: Call) -> None:
    if len(call.args) > 1:
        raise NotUnderstood("it calls iter with a sentinel")
    opens(call)


def _tests(call: Call) -> None:
    call.replace_each(call.contents.truth)


def _of_first(follow: Callable[[Contents, Any], Any]) -> Rule:
    return lambda call: follow(call.contents, call.args[0]) if call.args else None


# Types, identities and attributes.


def _example(value: Any) -> Any:
    """An object of the type that a proxy stands for. That type is guarded."""
    return value.value if type(value) is NumberProxy else 2 if type(value) is SymInt else value


def _classifies(call: Call) -> None:
    args = call.args
    if args:
        args[0] = _example(args[0])
        call.contents.guards.type_of(args[0])
    if call.function is isinstance and args and type(args[0]) not in _kinds.ATOMS:
        call.calls.attributes.of_type(type(args[0]), "__class__")
    for kind in args[0 if call.function is issubclass else 1 :]:
        call.contents.expose(kind)


def _type(call: Call) -> None:
    if call.function is not type or len(call.args) != 1:
        raise NotUnderstood("it makes a class")
    _classifies(call)


def _abstract_check(call: Call) -> None:
    plain(call.contents.result_of(_abc.get_cache_token, (), "the registry of abstract classes"))


def _identity(call: Call) -> None:
    guards = call.contents.guards
    for i, value in enumerate(call.args):
        call.args[i] = call.contents.expose(value) if call.function is hash else plain(value)
        guards.identify(value)
        # taper's own code only compares the numbers of tensors with each other.
        if not (issubclass(type(value), Tensor) and _kinds.is_library(call.calls.code)):
            guards.pin(value)


def _name_of_attribute(call: Call) -> str:
    if len(call.args) < 2 or type(call.args[1]) is not str:
        raise NotUnderstood("it uses an attribute whose name is not a str")
    return call.args[1]


def _load_attribute(call: Call) -> Any:
    name, attributes = _name_of_attribute(call), call.calls.attributes
    value = call.args[0] = (_example if call.function is hasattr else plain)(call.args[0])
    seen = (attributes.find if call.name == "__getattribute__" else attributes.load)(value, name)
    return None if call.function is hasattr else seen


def _store_attribute(call: Call) -> None:
    call.calls.attributes.store(call.args[0], _name_of_attribute(call), call.args[2:])


def _vars(call: Call) -> None:
    if not call.args:
        raise NotUnderstood("it calls vars without an argument")
    call.calls.attributes.dict_of(call.args[0])


def _reduce(call: Call) -> None:
    """For `copy.copy`."""
    value = call.args[0]
    kind = call.contents.guards.type_of(value)
    if _kinds.base_of(kind) is not object or any(vars(x).get("__slots__") for x in kind.__mro__):
        raise NotUnderstood(f"it copies a {kind.__name__}")
    call.calls.attributes.dict_of(value)
    call.contents.open(getattr(value, "__dict__", None))


def _special(name: str) -> Rule:
    return lambda call: call.calls.special(name, call.args) if call.args else None


def _operator(name: str, is_in_place: bool) -> Rule:
    def rule(call: Call) -> None:
        if len(call.args) == 2:
            call.calls.binary(name, call.args, is_in_place)

    return rule


def _getter(call: Call) -> None:
    """For a call of an `itemgetter` or an `attrgetter`."""
    getter, value = call.args
    for key in getter.__reduce__()[1]:
        if type(getter) is operator.itemgetter:
            seen = call.calls.special("__getitem__", [value, key])
        elif "." in key:
            raise NotUnderstood("it calls an attrgetter with a dotted name")
        else:
            seen = call.calls.attributes.load(value, key)
        call.contents.pin_proxies(seen)


def _format(call: Call) -> None:
    if re.search(r"\{[^{}:!]*\.", call.args[0]):
        raise NotUnderstood("it formats an attribute by its name in a string")
    reads(call)


# State that a guard can ask for again.


def _asks_again(function: Any, label: str) -> Rule:
    def rule(call: Call) -> Any:
        objects = [value for value in call.args if type(value) not in _kinds.ATOMS]
        if call.kwargs or any(id(value) not in call.contents.outside for value in objects):
            raise NotUnderstood(f"it reads {label}")
        return call.contents.result_of(function, call.args, label)

    return rule


def _dereference(call: Call) -> Any:
    if id(call.args[0]) not in call.contents.outside:
        return None
    # A pinned object would be kept alive.
    return call.contents.result_of(weakref.ref.__call__, call.args, "a weak reference", True)


def _weak_reference(call: Call) -> None:
    if len(call.args) != 1:
        raise NotUnderstood("it makes a weak reference with a callback")


def _draw(call: Call) -> None:
    """A generator that the body makes and seeds gives the same numbers on every call."""
    generator, seeded = call.args[0], call.calls.seeded
    is_seed = call.name == "seed"
    if is_seed and len(call.args) == 2 and call.args[1] is not None:
        seeded[id(generator)] = generator
    elif is_seed:
        seeded.pop(id(generator), None)
    if id(generator) not in seeded or id(generator) in call.contents.outside:
        raise NotUnderstood("it draws from Python's random module")
    call.after_first(reads)


def _partial(call: Call) -> None:
    if call.args and type(call.args[0]) is functools.partial:
        call.contents.open(call.args[0].keywords)


def _construct(call: Call) -> Any:
    return call.after_first(lambda rest: call.calls.construct(call.args[0], rest.args, rest.kwargs))


def _each(rule: Rule, *keys: Any) -> dict[Any, Rule]:
    return dict.fromkeys(keys, rule)


def _methods(rule: Rule, owners: Any, names: str) -> dict[Any, Rule]:
    return {(owner, name): rule for owner in owners for name in names.split()}


_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor eq ne lt le gt ge"
_FUNCTIONS: dict[Any, Rule] = {
    **_each(computes, *filter(callable, (*vars(math).values(), *vars(cmath).values()))),
    **_each(computes, abs, round, pow, divmod, operator.neg, operator.pos),
    **_each(reads, repr, ascii, format, ord, chr, bin, hex, oct, operator.index, sys.intern),
    **_each(_consumes, min, max, sum, sorted, math.prod, math.fsum),
    **_each(_takes_items(Contents.truth), any, all),
    **_each(_of_first(Contents.open), next),
    **_each(_tests, operator.not_, operator.truth),
    **_each(_classifies, isinstance, issubclass, callable),
    **_each(_abstract_check, _abc._abc_instancecheck, _abc._abc_subclasscheck),
    **_each(_identity, id, hash),
    **_each(_load_attribute, getattr, hasattr),
    **{
        getattr(operator, f"__{prefix}{name}__"): _operator(name, bool(prefix))
        for name in _OPERATORS.split()
        for prefix in ("", "i")
        if hasattr(operator, f"__{prefix}{name}__")
    },
    len: _of_first(Contents.length),
    iter: _iter,
    vars: _vars,
    globals: lambda call: call.contents.guards.record_of(call.calls.globals, ""),
    setattr: _special("__setattr__"),
    delattr: _special("__delattr__"),
    operator.getitem: _special("__getitem__"),
    operator.setitem: _special("__setitem__"),
    functools.reduce: _maps,
    threading.get_ident: _asks_again(threading.get_ident, "the thread's identity"),
    os.getpid: _asks_again(os.getpid, "the process's identity"),
}

_CONSTRUCTORS: dict[type, Rule] = {
    **_each(opens, tuple, list, zip, enumerate, reversed, collections.deque, itertools.chain),
    **_each(opens, itertools.product, itertools.permutations, itertools.combinations),
    **_each(opens, itertools.cycle, itertools.islice, itertools.pairwise, itertools.zip_longest),
    **_each(keeps, object, super, slice, staticmethod, classmethod, property, types.MethodType),
    **_each(keeps, itertools.repeat, operator.attrgetter, _random.Random),
    **_each(reads, str, bytes, complex, range, itertools.count, operator.itemgetter),
    **_each(lambda call: (computes if call.function in (int, float) else reads)(call), int, float),
    **_each(_consumes, set, frozenset),
    **_each(_maps, map, filter, itertools.takewhile, itertools.dropwhile),
    **_each(_containers.make_dict, dict, collections.OrderedDict, types.SimpleNamespace),
    collections.defaultdict: _containers.make_defaultdict,
    functools.partial: _partial,
    weakref.ref: _weak_reference,
    bool: _tests,
    type: _type,
}

_HOLDERS = (object, type, types.ModuleType, types.SimpleNamespace, threading.local, BaseException)
_METHODS: dict[tuple[type, str], Rule] = {
    **_methods(_load_attribute, (*_HOLDERS, dict), "__getattribute__"),
    **_methods(_store_attribute, _HOLDERS, "__setattr__ __delattr__"),
    **_methods(keeps, [object], "__init__ __init_subclass__ __subclasshook__"),
    **_methods(reads, [object], "__eq__ __ne__ __repr__ __str__ __format__"),
    **_methods(_classifies, [type], "__instancecheck__ __subclasscheck__"),
    **_methods(opens, [tuple], "__getitem__ __iter__ __len__ __add__"),
    **_methods(compares, [tuple], "__contains__ __eq__ index count"),
    **_methods(_format, [str], "format format_map"),
    **_methods(_draw, [_random.Random], "seed random getrandbits"),
    **_methods(_getter, [operator.itemgetter, operator.attrgetter], "__call__"),
    (str, "join"): _takes_items(lambda contents, item: item, 1),
    (object, "__hash__"): _identity,
    (object, "__reduce_ex__"): _reduce,
    (type, "__call__"): _construct,
    (itertools.chain, "from_iterable"): _takes_items(_opened),
    (dict, "fromkeys"): _takes_items(Contents.expose),
    (weakref.ref, "__call__"): _dereference,
    (contextvars.ContextVar, "get"): _asks_again(contextvars.ContextVar.get, "a context variable"),
}
CALLABLE_TYPES = {owner for owner, name in _METHODS if name == "__call__"}
_VALUES = (str, bytes, int, float, complex, range, slice, tuple, frozenset, re.Pattern, re.Match)


def function_rule(function: Any) -> Rule:
    """The rule for a function of a native module."""
    if rule := _FUNCTIONS.get(function):
        return rule
    name = function.__name__
    is_builtin = getattr(builtins, name, None) is function
    raise NotUnderstood(f"it calls {name if is_builtin else f'{function.__module__}.{name}'}")


def constructor_rule(kind: type) -> Rule:
    """The rule for the arguments that a native class is made from."""
    if rule := reads if issubclass(kind, BaseException) else _CONSTRUCTORS.get(kind):
        return rule
    raise NotUnderstood(f"it makes a {kind.__name__}")


def method_rule(owner: type, name: str) -> Rule:
    """The rule for a method of a native class."""
    if rule := _METHODS.get((owner, name)):
        return rule
    if owner in _kinds.COLLECTIONS or owner in _kinds.DICT_VIEWS:
        return _containers.method_rule(owner, name)
    if owner in _VALUES or (issubclass(owner, BaseException) and name[0] == "_"):
        return reads
    if hasattr(owner, "__next__") and owner.__module__ in ("builtins", "itertools"):
        return keeps  # The body has made it, since the guards refuse an iterator from outside.
    raise NotUnderstood(f"it calls {owner.__name__}.{name}")
