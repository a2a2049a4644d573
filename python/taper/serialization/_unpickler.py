"""Reads pickles as data.

Each class or function that a pickle names becomes a `Record`. Calling one makes another record of
the arguments, unless `Names` has a builder of ours for that name.

Python's own unpickler is not used, even with `find_class` restricted: it lets a file set attributes
of what it names, and allocates whatever sizes the file claims.
"""

import collections
import dataclasses
import pickletools
from collections.abc import Callable, Mapping
from typing import IO, Any

from ._record import Record, set_attributes
from ._source import NotDamage

_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE BINUNICODE BINUNICODE8 "
    "SHORT_BINUNICODE BINBYTES BINBYTES8 SHORT_BINBYTES BYTEARRAY8".split()
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_PYTHON2_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}
_MAX_KEY_PARTS = 4096
_MAX_RANK = 64


@dataclasses.dataclass
class Names:
    """What takes the place of some names. A function may decline by returning NotImplemented."""

    constants: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    # These take the arguments of a call.
    builders: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    # These take a record and the state that the pickle gives it, and their result replaces it.
    finishers: Mapping[str, Callable[[Record, Any], Any]] = dataclasses.field(default_factory=dict)


def sequence(items: Any) -> Any:
    """Refuses other iterables, such as a tensor that repeats one element without end."""
    if not isinstance(items, (list, tuple)):
        raise ValueError(f"needs a list or a tuple, got a {type(items).__name__}")
    return items


def integers(items: Any) -> tuple[int, ...]:
    """A shape or strides."""
    if len(sequence(items)) > _MAX_RANK or any(type(item) is not int for item in items):
        raise ValueError(f"a shape or strides must be at most {_MAX_RANK} integers")
    return tuple(items)


def text(item: Any) -> str:
    """A name or a key."""
    if not isinstance(item, str):
        raise ValueError(f"needs a string, got a {type(item).__name__}")
    return item


def as_bytes(data: Any) -> bytes:
    """Python 2 had one type for bytes and text, which is read as text."""
    if isinstance(data, str):
        return data.encode(errors="surrogateescape")
    if not isinstance(data, (bytes, bytearray)):
        raise ValueError(f"needs a bytes-like object, got a {type(data).__name__}")
    return bytes(data)


def _has_slots(state: Any) -> bool:
    is_pair = isinstance(state, tuple) and len(state) == 2
    return is_pair and isinstance(state[0], dict | None) and isinstance(state[1], dict)


def give_state(target: Any, state: Any) -> Any:
    """Sets the attributes in an object's state, and returns whatever else the state holds."""
    if _has_slots(state):
        state = (state[0] or {}) | state[1]
    return (set_attributes(target, state) or None) if isinstance(state, dict) else state


def _encoded(letters: str = "", encoding: str = "latin1") -> bytes:
    if not isinstance(encoding, str) or encoding not in ("latin1", "latin-1"):
        raise ValueError("bytes must be written in latin1")
    return text(letters).encode(encoding)


def _reconstructed(kind: Record, base: object, contents: Any) -> Record:
    """How the oldest protocols make an instance."""
    if not isinstance(contents, (dict, list)):
        fields = contents if isinstance(contents, tuple) else (contents,)
        return Record(kind.pickled_class, () if contents is None else fields)
    record = Record(kind.pickled_class, ())
    record._hold(contents)
    return record


class _Bounded:
    """A file that does not allocate more than it has, whatever it is asked for."""

    def __init__(self, file: IO[bytes], size: int) -> None:
        self.readline = file.readline
        self._file, self._size = file, size

    def read(self, count: int) -> bytes:
        return self._file.read(min(count, self._size))


class Unpickler:
    """Runs the opcodes of one pickle. `persistent` gives what it refers to outside itself."""

    def __init__(self, names: Names, persistent: Callable[[Any], Any] | None = None) -> None:
        self._names, self._persistent = names, persistent
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        # By id, the records that a finisher may replace, and where the memo has each.
        self._unfinished: dict[int, list[int]] = {}
        self._budget = 0
        self._builders: dict[str, Callable[..., Any]] = {
            "builtins.set": lambda items=(): set(map(self._key, sequence(items))),
            "builtins.frozenset": lambda items=(): frozenset(map(self._key, sequence(items))),
            "builtins.complex": lambda real, imag: complex(float(real), float(imag)),
            "builtins.bytes": _encoded,
            "builtins.bytearray": lambda data=b"", *encoding: bytearray(
                _encoded(data, *encoding) if encoding else as_bytes(data)
            ),
            "_codecs.encode": _encoded,
            "collections.OrderedDict": lambda *items: collections.OrderedDict(self._pairs(*items)),
            "collections.Counter": lambda *items: collections.Counter(self._pairs(*items)),
            "collections.defaultdict": lambda factory=None: {},
            "copyreg._reconstructor": _reconstructed,
            "copyreg.__newobj__": lambda kind, *arguments: self.call(kind, arguments),
            **names.builders,
        }

    def load(self, file: IO[bytes], size: int) -> Any:
        """The next object in a file. A damaged one raises any of Python's usual exceptions."""
        self._budget = 16 * size + (1 << 24)
        try:
            for opcode, argument, _ in pickletools.genops(_Bounded(file, size)):  # type: ignore[arg-type]
                if not self._keep_books(opcode.name, argument) and not self._update(opcode.name):
                    self._stack.append(self._make(opcode.name, argument))
            (result,) = self._stack
            return result
        finally:
            # The builders refer back to it, and that cycle would keep every storage alive.
            vars(self).clear()

    def call(self, function: Any, arguments: Any) -> Any:
        """What stands for the result of calling something that the pickle named."""
        if not isinstance(function, Record) or not isinstance(arguments, tuple):
            raise ValueError(f"a {type(function).__name__} cannot be called")
        name = function.pickled_class
        if function.pickled_args is not None:
            return Record("operator.call", (function, arguments))
        if name in self._builders:
            if (result := self._builders[name](*self._spend(arguments))) is not NotImplemented:
                return result
        return Record(name, arguments)

    def _spend(self, items: Any) -> Any:
        """A short pickle must not have one long item copied again and again."""
        sized = (str, bytes, bytearray, list, tuple, dict, set, frozenset)
        self._charge(len(items) + sum(len(item) for item in items if isinstance(item, sized)))
        return items

    def _charge(self, cost: int) -> None:
        self._budget -= cost
        if self._budget < 0:
            raise NotDamage(RuntimeError("load: the pickle expands to far more than its size"))

    def _key(self, item: Any) -> Any:
        """Hashing a tuple has no limit of its own on depth or on time."""
        waiting, count = [item], 0
        while waiting:
            if isinstance(part := waiting.pop(), tuple):
                if (count := count + len(part)) > _MAX_KEY_PARTS:
                    reason = f"a key has more than {_MAX_KEY_PARTS} parts, which is past the limit"
                    raise NotDamage(RuntimeError(f"load: {reason}"))
                waiting.extend(part)
        self._charge(count)
        return item

    def _pairs(self, items: Any = ()) -> dict[Any, Any]:
        if isinstance(items, dict):
            return items
        return {self._key(key): value for key, value in map(sequence, sequence(items))}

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
            top = self._memo[slot] = self._stack[-1]
            if isinstance(top, Record) and top.pickled_class in self._names.finishers:
                self._unfinished.setdefault(id(top), []).append(slot)
        elif name in ("POP", "POP_MARK"):
            is_mark = name == "POP_MARK" or self._marks[-1:] == [len(self._stack)]
            self._pop(None if is_mark else 1)
        elif name not in ("PROTO", "FRAME", "STOP"):
            return False
        return True

    def _container(self, kind: type) -> Any:
        """What the top of the stack keeps its items in."""
        top = self._stack[-1]
        if isinstance(top, Record) and top.pickled_args is not None:
            if top._pickled_items is None:
                top._hold(kind())
            top = top._pickled_items
        if not isinstance(top, kind):
            raise ValueError(f"a {type(top).__name__} cannot be given a {kind.__name__}'s items")
        return top

    def _update(self, name: str) -> bool:
        if name in ("APPEND", "APPENDS"):
            items = self._pop(1 if name == "APPEND" else None)
            self._container(list).extend(items)
        elif name in ("SETITEM", "SETITEMS"):
            items = self._pop(2 if name == "SETITEM" else None)
            self._set_items(self._container(dict), items)
        elif name == "ADDITEMS":
            items = self._pop()
            set.update(self._stack[-1], map(self._key, items))
        elif name == "BUILD":
            self._stack.append(self._build(*self._pop(2)))
        else:
            return False
        return True

    def _set_items(self, target: dict[Any, Any], items: list[Any]) -> dict[Any, Any]:
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[self._key(key)] = value
        return target

    def _build(self, target: Any, state: Any) -> Any:
        self._spend(state if _has_slots(state) else (state,) * isinstance(state, dict))
        if isinstance(target, Record) and target.pickled_args is not None:
            finish = self._names.finishers.get(target.pickled_class)
            if (
                finish
                and isinstance(state, tuple)
                and (finished := finish(target, self._spend(state))) is not NotImplemented
            ):
                self._memo.update(dict.fromkeys(self._unfinished.pop(id(target), []), finished))
                return finished
            target.pickled_state = give_state(target, state)
        elif isinstance(target, collections.OrderedDict):
            give_state(target, state)
        elif not isinstance(target, dict):
            raise ValueError(f"a {type(target).__name__} cannot be given a state")
        return target

    def _make(self, name: str, argument: Any) -> Any:
        if name in _LITERALS:
            return argument
        if name in ("GET", "BINGET", "LONG_BINGET"):
            return self._memo[argument]
        if name in _CONSTANTS:
            return _CONSTANTS[name]
        if name in _EMPTY:
            return _EMPTY[name]()
        if name.startswith("TUPLE"):
            return tuple(self._pop(None if name == "TUPLE" else int(name[-1])))
        if name in ("REDUCE", "NEWOBJ"):
            return self.call(*self._pop(2))
        if name == "BINPERSID" and self._persistent is not None:
            return self._persistent(*self._pop(1))
        if name in ("GLOBAL", "STACK_GLOBAL"):
            return self._find(*(argument.split(" ", 1) if name == "GLOBAL" else self._pop(2)))
        return self._make_rare(name, argument)

    def _make_rare(self, name: str, argument: Any) -> Any:
        if name in ("STRING", "BINSTRING", "SHORT_BINSTRING"):
            return argument.encode("latin1").decode(errors="surrogateescape")
        if name == "FROZENSET":
            return frozenset(map(self._key, self._pop()))
        if name == "LIST":
            return self._pop()
        if name == "DICT":
            return self._set_items({}, self._pop())
        if name == "NEWOBJ_EX":
            kind, arguments, keywords = self._pop(3)
            return self.call(kind, (*sequence(arguments), keywords))
        if name == "INST":
            return self.call(self._find(*argument.split(" ", 1)), tuple(self._pop()))
        if name == "OBJ":
            kind, *arguments = self._pop()
            return self.call(kind, tuple(arguments))
        raise ValueError(f"the pickle uses the opcode {name}, which torch.save does not write")

    def _find(self, module: str, name: str) -> Any:
        name = ".".join(self._spend((_PYTHON2_MODULES.get(text(module), module), name)))
        return self._names.constants.get(name) or Record(name)
