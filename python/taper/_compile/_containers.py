"""The rules (see _rules.py) for the methods of dicts, lists, sets and deques."""

import gc
import types
from collections import defaultdict
from typing import Any

from . import watched
from ._contents import DEFAULT_FACTORY, PROXIES
from ._kinds import DICT_VIEWS, DICTS, base_of
from ._numbers import plain
from ._rules import Call, Rule, compares, opens, reads
from ._steps import MISSING, NotUnderstood


def make_dict(call: Call) -> None:
    """For the arguments of `dict` and of `update`."""
    contents = call.contents

    def pair(item: Any) -> Any:
        if contents.open(item) not in (tuple, list) or len(item) != 2:
            return contents.expose(item)
        return contents.expose(item[0]), item[1]

    for i, source in enumerate(call.args):
        if contents.open(source) not in DICTS and not hasattr(type(source), "keys"):
            call.args[i] = contents.each(source, pair)


def make_defaultdict(call: Call) -> None:
    """Its factory is followed when a key is missing."""
    if call.args:
        call.after_first(make_dict)


def _look_up(call: Call) -> Any:
    contents, name, holder = call.contents, call.name, call.args[0]
    if type(holder) is types.MappingProxyType:
        holder = gc.get_referents(holder)[0]
        if base_of(type(holder)) not in DICTS:
            raise NotUnderstood("it reads a proxy of a mapping that is not a dict")
    key = call.args[1] = contents.expose(call.args[1])
    known = contents.outside.get(id(holder))
    seen = contents.item(known, key) if known else MISSING
    # A key with methods of its own may be there although it was not seen. The dict is then open.
    if known and name in ("pop", "__delitem__") and (seen is not MISSING or known.is_open):
        contents.delete_item(known, key)
    if seen is not MISSING:
        return None if name in ("__contains__", "__delitem__") else seen
    fills = name == "__getitem__" and issubclass(type(holder), defaultdict)
    if fills:
        factory = contents.member(known, DEFAULT_FACTORY) if known else holder.default_factory
        if factory is not None:
            call.calls.follow_hidden(factory, [])
    if known and (fills or name == "setdefault"):
        contents.set_item(known, key)
    return None


def _set_item(call: Call) -> None:
    contents, (holder, key, value) = call.contents, call.args
    key = call.args[1] = contents.expose(key)
    if type(key) is slice:
        contents.open(value)
    known, base = contents.outside.get(id(holder)), base_of(type(holder))
    if known and base in DICTS:
        contents.set_item(known, key)
    elif known and base is list:
        contents.set_element(known, key)
    else:
        contents.rearrange(holder)


def _get_element(call: Call) -> Any:
    known = call.contents.outside.get(id(call.args[0]))
    index = call.args[1] = call.contents.expose(call.args[1])
    return call.contents.element(known, index) if known and type(index) is int else opens(call)


def _append(call: Call) -> None:
    if known := call.contents.outside.get(id(call.args[0])):
        call.contents.append(known, call.args[1])


def _extend(call: Call) -> None:
    contents, (holder, items) = call.contents, call.args
    known = contents.outside.get(id(holder))
    if items is holder:
        contents.rearrange(holder)
    elif known:
        call.args[1] = contents.each(items, lambda item: contents.append(known, item))
    else:
        contents.open(items)


def _hashes(call: Call) -> None:
    """It reads its other arguments, and of its object only what was read when it was put there."""
    if id(call.args[0]) in call.contents.outside and type(call.args[0]) is set:
        call.contents.expose(call.args[0])
    call.contents.open(call.args[0])
    call.after_first(reads)
    for i, value in enumerate(call.args):
        if hasattr(type(value), "__next__") and call.name not in ("add", "__contains__"):
            call.args[i] = call.contents.each(value, call.contents.expose)


def _moves(call: Call) -> None:
    if call.name != "appendleft":
        call.args[1:2] = map(plain, call.args[1:2])


def _sorts(call: Call) -> None:
    if call.kwargs.get("key") is None:
        return compares(call)
    check = call.contents.expose
    call.kwargs["key"] = watched.wrap(call.kwargs["key"], lambda key: check(key, PROXIES))


def _updates(call: Call) -> None:
    base = base_of(type(call.args[0]))
    if base is defaultdict and call.name == "__init__":
        call.after_first(make_defaultdict)
    elif base in DICTS:
        call.after_first(make_dict)
    else:
        (_hashes if base is set else opens)(call)


def _by_name(*rows: tuple[Rule, str]) -> dict[str, Rule]:
    return {name: rule for rule, listed in rows for name in listed.split()}


_READING = _by_name(
    (opens, "keys values items copy __copy__ __iter__ __reversed__ __len__ __getitem__"),
    (opens, "__add__ __mul__ __or__"),
    (compares, "__contains__ __eq__ __ne__ index count"),
    (reads, "__repr__"),
    (_hashes, "union intersection difference issubset issuperset isdisjoint"),
)
_CHANGING = _by_name(
    (_moves, "pop popitem popleft clear insert reverse rotate appendleft __delitem__ __imul__"),
    (_hashes, "add discard move_to_end difference_update __iand__ __isub__"),
    (compares, "remove"),
    (_sorts, "sort"),
    (_updates, "update __ior__ __init__"),
)
_LOOKUPS = {"__getitem__", "get", "__contains__", "setdefault", "pop", "__delitem__"}
_STORES = {"__setitem__": _set_item, "append": _append, "extend": _extend, "__iadd__": _extend}


def _changes(call: Call) -> None:
    call.contents.rearrange(call.args[0])
    _CHANGING[call.name](call)


def method_rule(owner: type, name: str) -> Rule:
    """The rule for one method."""
    if name in _LOOKUPS and (owner in DICTS or owner is types.MappingProxyType):
        return _look_up
    if (owner, name) == (list, "__getitem__"):
        return _get_element
    if (owner, name) == (set, "__contains__"):
        return _hashes
    if name in _CHANGING and owner not in DICT_VIEWS:
        return _changes
    if rule := _STORES.get(name) or _READING.get(name):
        return rule
    raise NotUnderstood(f"it calls {owner.__name__}.{name}")
