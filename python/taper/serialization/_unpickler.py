"""Reads pickles as data.

Python's own unpickler is not used, even with `find_class` restricted: it lets a file set attributes
of what it names, and allocates whatever sizes the file claims.
"""

import collections
import io
import pickletools
from collections.abc import Callable, Mapping
from pickle import UnpicklingError
from typing import Any

_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE BINUNICODE BINUNICODE8 "
    "SHORT_BINUNICODE BINSTRING SHORT_BINSTRING "
    "BINBYTES BINBYTES8 SHORT_BINBYTES BYTEARRAY8".split()
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_MAX_KEY_PARTS = 256


class Builder:
    """What a pickle may call, in place of the function or class that it names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function


class Unfinished:
    """An object that a pickle goes on to give a state."""

    def finish(self, state: Any) -> Any:
        """The object that takes its place."""
        raise NotImplementedError


def _key(item: Any) -> Any:
    """Hashing a tuple has no limit of its own on depth or on time."""
    waiting = [item]
    for _ in range(_MAX_KEY_PARTS):
        part = waiting.pop()
        if isinstance(part, tuple):
            waiting.extend(part[:_MAX_KEY_PARTS])
        if not waiting:
            return item
    raise ValueError(f"a key has more than {_MAX_KEY_PARTS} parts")


def sequence(items: Any) -> Any:
    """Refuses other iterables, such as a tensor that repeats one element without end."""
    if not isinstance(items, (list, tuple)):
        raise ValueError(f"needs a list or a tuple, got a {type(items).__name__}")
    return items


def _pairs(items: Any = ()) -> dict[Any, Any]:
    if isinstance(items, dict):
        return items
    return {_key(key): value for key, value in map(sequence, sequence(items))}


def _bytes(text: str = "", encoding: str = "latin1") -> bytes:
    if not isinstance(encoding, str) or encoding != "latin1":
        raise ValueError("bytes must be written in latin1")
    return text.encode(encoding)


_BUILTINS = {
    "set": Builder(lambda items: set(map(_key, sequence(items)))),
    "frozenset": Builder(lambda items: frozenset(map(_key, sequence(items)))),
    "complex": Builder(lambda real, imag: complex(float(real), float(imag))),
    "bytes": Builder(_bytes),
    "bytearray": Builder(lambda data=b"": bytearray(memoryview(data))),
}
_STANDARD_NAMES = {
    "collections.OrderedDict": Builder(lambda *items: collections.OrderedDict(_pairs(*items))),
    "collections.Counter": Builder(lambda *items: collections.Counter(_pairs(*items))),
    "collections.defaultdict": Builder(lambda factory=None: {}),
    "_codecs.encode": Builder(_bytes),
    **{f"builtins.{name}": builder for name, builder in _BUILTINS.items()},
    # These are named as the factories of a defaultdict, and cannot be called.
    **{f"builtins.{name}": name for name in ("dict", "list", "int", "long", "float")},
}


class Unpickler:
    """Runs the opcodes that build data. `names` has all else that the pickle may mention."""

    def __init__(self, names: Mapping[str, Any], persistent: Callable[[Any], Any]) -> None:
        self._names, self._persistent = {**_STANDARD_NAMES, **names}, persistent
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._unfinished: dict[int, list[int]] = {}
        self._budget = 0

    def load(self, data: bytes) -> Any:
        """The object in a pickle. A damaged one raises any of Python's usual exceptions."""
        self._budget = 4 * len(data)
        for opcode, argument, _ in pickletools.genops(io.BytesIO(data)):
            if not self._keep_books(opcode.name, argument) and not self._update(opcode.name):
                self._stack.append(self._make(opcode.name, argument))
        (result,) = self._stack
        return result

    def _pop(self, count: int | None = None) -> list[Any]:
        start = self._marks.pop() if count is None else len(self._stack) - count
        if not 0 <= start <= len(self._stack):
            raise ValueError("the pickle takes more than it has given")
        items = self._stack[start:]
        del self._stack[start:]
        return items

    def _keep_books(self, name: str, argument: Any) -> bool:
        if name == "MARK":
            self._marks.append(len(self._stack))
        elif name in ("PUT", "BINPUT", "LONG_BINPUT", "MEMOIZE"):
            slot = len(self._memo) if name == "MEMOIZE" else argument
            self._memo[slot] = self._stack[-1]
            if isinstance(self._stack[-1], Unfinished):
                self._unfinished.setdefault(id(self._stack[-1]), []).append(slot)
        elif name not in ("PROTO", "FRAME", "STOP"):
            return False
        return True

    def _update(self, name: str) -> bool:
        if name in ("APPEND", "APPENDS"):
            items = self._pop(1 if name == "APPEND" else None)
            list.extend(self._stack[-1], items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._pop(2 if name == "SETITEM" else None)
            if not isinstance(self._stack[-1], dict):
                raise ValueError("only a dict can be given items")
            for key, value in zip(items[::2], items[1::2], strict=True):
                self._stack[-1][_key(key)] = value
        elif name == "ADDITEMS":
            items = self._pop()
            set.update(self._stack[-1], map(_key, items))
        elif name == "BUILD":
            self._build(*self._pop(2))
        else:
            return False
        return True

    def _build(self, target: Any, state: Any) -> None:
        if isinstance(target, Unfinished):
            self._spend(sequence(state))
            slots, target = self._unfinished.pop(id(target), []), target.finish(state)
            self._memo.update(dict.fromkeys(slots, target))
        # The attributes of a state dict hold only the versions of PyTorch's layers.
        elif not isinstance(target, dict):
            raise ValueError(f"a {type(target).__name__} cannot be given a state")
        self._stack.append(target)

    def _spend(self, arguments: tuple[Any, ...]) -> None:
        """A short pickle must not have one long item copied again and again."""
        sized = (str, bytes, bytearray, list, tuple, dict, set, frozenset)
        self._budget -= sum(len(item) for item in arguments if isinstance(item, sized))
        if self._budget < -(1 << 24):
            raise ValueError("the pickle expands to far more than its size")

    def _make(self, name: str, argument: Any) -> Any:
        if name in _LITERALS:
            return argument
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _EMPTY:
            return _EMPTY[name]()
        if name in ("GET", "BINGET", "LONG_BINGET"):
            return self._memo[argument]
        if name.startswith("TUPLE"):
            return tuple(self._pop(None if name == "TUPLE" else int(name[-1])))
        if name == "FROZENSET":
            return frozenset(map(_key, self._pop()))
        if name in ("GLOBAL", "STACK_GLOBAL"):
            return self._find(".".join(argument.split(" ") if name == "GLOBAL" else self._pop(2)))
        if name == "BINPERSID":
            return self._persistent(*self._pop(1))
        if name == "REDUCE":
            builder, arguments = self._pop(2)
            if not isinstance(builder, Builder) or not isinstance(arguments, tuple):
                raise ValueError(f"a {type(builder).__name__} cannot be called")
            self._spend(arguments)
            return builder.function(*arguments)
        raise UnpicklingError(f"it uses the opcode {name}, which plain data does not need")

    def _find(self, name: str) -> Any:
        name = name.replace("__builtin__.", "builtins.")
        if name not in self._names:
            raise UnpicklingError(
                f"it needs {name[:200]!r}, and taper reads only data and never runs code from a "
                "file. Save a state_dict() and plain containers"
            )
        return self._names[name]
