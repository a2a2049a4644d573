"""What each of Python's instructions reads and writes. module/compile/watch.cpp calls the handlers.

A handler gets the frame, the instruction's argument and its operands, before the instruction runs.
An instruction that is neither handled nor listed as local ends the trace.
"""

import dis
import functools
import importlib.util
import os
import sys
import types
from collections.abc import Callable
from typing import Any

from .._C import Tensor, _Watch
from .._types import Size
from . import _kinds, _numpy, watched
from ._calls import Calls
from ._contents import CELL_CONTENTS, PROXIES
from ._kinds import ATOMS
from ._numbers import NumberProxy, plain
from ._steps import MISSING, NotUnderstood

_VERSION = sys.version_info[:2]
_NULL = object()
_MAX_ITERATIONS = 4_000_000
_OPERATORS = "add and floordiv lshift matmul mul mod or pow rshift sub truediv xor".split()
_OLD_OPERATORS = """ADD AND FLOOR_DIVIDE LSHIFT MATRIX_MULTIPLY MULTIPLY MODULO OR POWER RSHIFT
    SUBTRACT TRUE_DIVIDE XOR""".split()
_COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")
_CONVERSIONS = {"__bool__", "__float__", "__hash__", "__index__", "__int__", "__len__"}
_QUIET = frozenset({Tensor, *ATOMS})

# These only move objects among a frame's locals and its stack, or make new ones.
_LOCAL = """NOP CACHE RESUME EXTENDED_ARG NOT_TAKEN POP_TOP POP_ITER PUSH_NULL COPY SWAP ROT_TWO
    ROT_THREE ROT_FOUR ROT_N DUP_TOP DUP_TOP_TWO LOAD_CONST LOAD_SMALL_INT LOAD_COMMON_CONSTANT
    LOAD_ASSERTION_ERROR LOAD_CLOSURE MAKE_CELL COPY_FREE_VARS MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE
    DELETE_FAST BUILD_TUPLE BUILD_LIST BUILD_SLICE BUILD_STRING BUILD_CONST_KEY_MAP LIST_APPEND
    LIST_TO_TUPLE JUMP_FORWARD JUMP_BACKWARD_NO_INTERRUPT FOR_ITER END_FOR RETURN_CONST
    RETURN_GENERATOR GEN_START YIELD_VALUE YIELD_FROM SEND END_SEND CLEANUP_THROW PRECALL POP_BLOCK
    SETUP_FINALLY PUSH_EXC_INFO RERAISE CHECK_EXC_MATCH JUMP_IF_NOT_EXC_MATCH
    WITH_EXCEPT_START INTERPRETER_EXIT EXIT_INIT_CHECK""".split()

# The same names, in the same order, as in watch.cpp.
_WATCHED, _IGNORED, _IGNORED_WITH_CALLEES = range(3)
# This package's files, and three that leave all their reads of mutable objects to others.
_IGNORED_FILES = (
    __file__.removesuffix("bytecode.py"),
    _kinds.PACKAGE + "_tree.py",
    _kinds.PACKAGE + os.path.join("func", "_flat.py"),
    _kinds.PACKAGE + os.path.join("_control", "_flat.py"),
)
# taper's own, which only fill a cache, look for a part of taper, or copy what a rule has guarded.
_TRUSTED = {"_define", "as_supported_array", "submodule"}
# It is very common, and reads only its own immutable arguments.
_SHAPE_ITEM = Size.__getitem__.__code__


@functools.lru_cache(maxsize=4096)
def _stack_depths(code: types.CodeType) -> list[int]:
    """The depth before each instruction, for Pythons that do not store it while a frame runs."""
    found = {step.offset: step for step in dis.get_instructions(code)}
    following = dict(zip(found, list(found)[1:]))
    starts_suspended = _VERSION == (3, 12) and "RETURN_GENERATOR" in (
        x.opname for x in found.values()
    )
    handlers = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    pending = [(0, int(starts_suspended)), *((x.target, x.depth + 1 + x.lasti) for x in handlers)]
    depths = [-1] * (len(code.co_code) // 2)
    while pending:
        offset, depth = pending.pop()
        if depths[offset // 2] >= 0:
            continue
        step, depths[offset // 2] = found[offset], depth
        if step.opcode in dis.hasjrel:
            pending.append(
                (step.argval, depth + dis.stack_effect(step.opcode, step.arg, jump=True))
            )
        ends = step.opname.startswith(("JUMP", "RETURN_VALUE", "RETURN_CONST", "RAISE", "RERAISE"))
        if not ends and offset in following:
            effect = dis.stack_effect(step.opcode, step.arg, jump=False)
            pending.append((following[offset], depth + effect))
    return depths


def _call_and_clear(function: Any, args: Any, kwargs: Any) -> Any:
    try:
        return watched.call(function, args, kwargs)
    except BaseException as error:
        # A generator that these frames hold must run its `finally` now, while that can be undone.
        traceback = error.__traceback__
        while traceback and (traceback := traceback.tb_next):
            traceback.tb_frame.clear()
        raise


class Watcher:
    """Runs a function, and tells `calls` of all that it does. `ignored` are codes not to follow."""

    def __init__(self, calls: Calls, ignored: set[types.CodeType]) -> None:
        self._calls, self._contents, self._guards = calls, calls.contents, calls.contents.guards
        self._ignored = ignored
        self._keywords: tuple[str, ...] = ()
        self._iterations = 0
        self._has_caught_doubtful_error = False
        self._watch = _Watch(self._handlers(), self._describe, _NULL, dis.EXTENDED_ARG)

    def run(self, function: Any, args: Any, kwargs: Any) -> Any:
        """Calls the function."""
        result = self._watch.call(_call_and_clear, function, args, kwargs)
        if not self._watch.has_events():
            raise NotUnderstood("a debugger or another tool keeps it from being watched")
        if self._has_caught_doubtful_error:
            raise NotUnderstood("it catches an error that eager might not raise")
        return result

    def error(self) -> BaseException | None:
        """The first exception that a handler raised, even if the body caught it."""
        return self._watch.error()  # type: ignore[no-any-return]

    def _describe(self, code: types.CodeType) -> tuple[int, bytes, list[int] | None]:
        if code in self._ignored or (code.co_name in _TRUSTED and _kinds.is_library(code)):
            return _IGNORED_WITH_CALLEES, b"", None
        if (
            code is _SHAPE_ITEM
            or code.co_filename.startswith(_IGNORED_FILES)
            or _numpy.is_numpy_code(code)
        ):
            return _IGNORED, b"", None
        depths = _stack_depths(code) if (3, 12) <= _VERSION < (3, 14) else None
        return _WATCHED, code.co_code, depths

    def _handlers(self) -> dict[int, tuple[Any, int, int]]:
        return {
            opcode: (getattr(self, method), count, per_argument)
            if type(method) is str
            else (functools.partial(getattr(self, method[0]), *method[1:]), count, per_argument)
            for opcode, (method, count, per_argument) in _table().items()
        }

    def _replace(self, given: Any, replaced: Any) -> None:
        """Puts the operands that a rule has replaced on the stack, of which `given` was the top."""
        for position, (old, new) in enumerate(zip(reversed(given), reversed(replaced))):
            if old is not new:
                self._watch.replace(position, new)

    def _give(self, seen: Any, position: int = 0) -> Callable[[Any], None] | None:
        """What makes a proxy the instruction's result, if the body is to see one."""
        if type(seen) is NumberProxy or id(seen) in self._guards.rebuilt:
            return lambda result: self._watch.replace(position, seen)
        return None

    def _unknown(self, name: str, frame: Any, argument: int) -> None:
        raise NotUnderstood(
            "it makes a class" if "CLASS" in name else f"it runs the instruction {name}"
        )

    # Variables.

    def _load_global(self, frame: Any, argument: int) -> Any:
        name = frame.f_code.co_names[argument >> (_VERSION >= (3, 11))]
        for names in (frame.f_globals, frame.f_builtins):
            if type(names) is not dict:
                raise NotUnderstood("its globals are not a plain dict")
            seen = self._contents.item(self._guards.record_of(names, ""), name)
            if seen is not MISSING:
                return self._give(seen, int(_VERSION >= (3, 13) and argument & 1))
        return None

    def _store_global(self, frame: Any, argument: int) -> None:
        known = self._guards.record_of(frame.f_globals, "")
        self._contents.set_item(known, frame.f_code.co_names[argument])

    def _load_cell(self, frame: Any, argument: int, cell: Any) -> Any:
        known = self._guards.outside.get(id(cell))
        return self._give(self._contents.member(known, CELL_CONTENTS)) if known else None

    def _store_cell(self, frame: Any, argument: int, cell: Any) -> None:
        if known := self._guards.outside.get(id(cell)):
            self._contents.set_member(known, CELL_CONTENTS)

    def _import(self, frame: Any, argument: int, level: int, names: Any) -> None:
        name = frame.f_code.co_names[argument >> (2 * (_VERSION >= (3, 15)))]
        name = importlib.util.resolve_name("." * level + name, frame.f_globals.get("__package__"))
        if _kinds.is_ours(name):
            importlib.import_module(name)  # That does nothing which the body could notice.
        modules = self._guards.record_of(sys.modules, "sys.modules")
        for needed in (name, name.partition(".")[0]):
            if self._contents.item(modules, needed) is MISSING:
                raise NotUnderstood(f"it imports {needed} for the first time")

    # Attributes and items.

    def _load_attribute(self, shift: int, frame: Any, argument: int, value: Any) -> Any:
        if type(value) in PROXIES:
            return self._watch.replace(0, plain(value))
        self._calls.code = frame.f_code
        return self._give(
            self._calls.attributes.load(value, frame.f_code.co_names[argument >> shift])
        )

    def _load_super(self, frame: Any, argument: int, function: Any, kind: Any, value: Any) -> Any:
        if function is not super:
            raise NotUnderstood("it calls something else by the name super")
        name = frame.f_code.co_names[argument >> 2]
        return self._give(self._calls.attributes.load(super(kind, value), name))

    def _store_attribute(self, frame: Any, argument: int, *operands: Any) -> None:
        *stored, value = operands
        args = [value, frame.f_code.co_names[argument], *stored]
        self._calls.special("__setattr__" if stored else "__delattr__", args)
        self._replace(operands, [*args[2:], args[0]])

    def _subscript(self, frame: Any, argument: int, value: Any, key: Any) -> Any:
        if type(key) is int and (type(value) is Tensor or type(value) is tuple):
            return None
        args = [value, key]
        seen = self._calls.special("__getitem__", args)
        self._replace((value, key), args)
        return self._give(seen)

    def _store_subscript(self, frame: Any, argument: int, *operands: Any) -> None:
        *stored, value, key = operands
        args = [value, key, *stored]
        self._calls.special("__setitem__" if stored else "__delitem__", args)
        self._replace(operands, [*args[2:], *args[:2]])

    def _slice(self, frame: Any, argument: int, *operands: Any) -> None:
        *stored, value, start, stop = operands
        args = [value, slice(start, stop), *stored]
        self._calls.special("__setitem__" if stored else "__getitem__", args)
        self._replace(operands, [*args[2:], args[0], args[1].start, args[1].stop])

    # Operators.

    def _binary(self, frame: Any, argument: int, left: Any, right: Any) -> Any:
        if argument == 2 * len(_OPERATORS):
            return self._subscript(frame, argument, left, right)
        if type(left) not in _QUIET or type(right) not in _QUIET:
            args = [left, right]
            is_in_place, index = divmod(argument, len(_OPERATORS))
            self._calls.binary(_OPERATORS[index], args, bool(is_in_place))
            self._replace((left, right), args)
        return None

    def _old_binary(self, code: int, frame: Any, argument: int, left: Any, right: Any) -> None:
        self._binary(frame, code, left, right)

    def _compare(self, frame: Any, argument: int, left: Any, right: Any) -> None:
        if type(left) not in ATOMS or type(right) not in ATOMS:
            args = [left, right]
            shift = 5 if _VERSION >= (3, 13) else 4 if _VERSION == (3, 12) else 0
            self._calls.binary(_COMPARISONS[argument >> shift], args)
            self._replace((left, right), args)

    def _is(self, frame: Any, argument: int, left: Any, right: Any) -> None:
        if type(left) is NumberProxy and left is right:
            return
        if any(type(x) in ATOMS and type(x) not in (int, float) for x in (left, right)):
            return  # The guard on the other's type decides it.
        self._replace((left, right), [plain(left), plain(right)])
        self._guards.identify(left)
        self._guards.identify(right)

    def _contains(self, frame: Any, argument: int, item: Any, container: Any) -> None:
        args = [container, item]
        self._calls.contains(args)
        self._replace((item, container), args[::-1])

    def _truth(self, frame: Any, argument: int, value: Any) -> None:
        if type(value) not in ATOMS:
            self._contents.truth(value)

    def _test_and_loop(self, frame: Any, argument: int, value: Any) -> None:
        self._truth(frame, argument, value)
        self._loop(frame, argument)

    def _open(self, frame: Any, argument: int, *operands: Any) -> None:
        self._contents.open(operands[0])

    def _expose(self, frame: Any, argument: int, *operands: Any) -> None:
        self._replace(operands, [self._contents.expose(value) for value in operands])

    def _format_value(self, frame: Any, argument: int, top: Any) -> None:
        position = int(bool(argument & 4))  # A format is above the value.
        self._watch.replace(position, self._contents.expose(self._watch.peek(position)))

    def _keys(self, frame: Any, argument: int, *operands: Any) -> None:
        expose = self._contents.expose
        self._replace(operands, [x if i % 2 else expose(x) for i, x in enumerate(operands)])

    def _set_update(self, frame: Any, argument: int, items: Any) -> None:
        self._watch.replace(0, self._contents.each(items, self._contents.expose))

    def _intrinsic(self, frame: Any, argument: int, value: Any) -> None:
        name = dis._intrinsic_1_descs[argument].removeprefix("INTRINSIC_")  # type: ignore[attr-defined]
        if name not in ("UNARY_POSITIVE", "LIST_TO_TUPLE", "STOPITERATION_ERROR"):
            self._unknown(name, frame, argument)
        self._contents.open(value)

    # Calls.

    def _call(self, frame: Any, argument: int, *operands: Any) -> Any:
        """The stack has the function, perhaps with its object and an empty slot, then arguments."""
        names, self._keywords = self._keywords, ()
        return self._follow_call(frame, operands, names, 0)

    def _call_with_names(self, frame: Any, argument: int, *operands: Any) -> Any:
        return self._follow_call(frame, operands[:-1], operands[-1], 1)

    def _note_names(self, frame: Any, argument: int) -> None:
        self._keywords = frame.f_code.co_consts[argument]

    def _follow_call(self, frame: Any, operands: Any, names: Any, above: int) -> Any:
        function, *given = (value for value in operands if value is not _NULL)
        count = len(given) - len(names)
        args, kwargs = given[:count], dict(zip(names, given[count:]))
        self._calls.code, self._calls.globals = frame.f_code, frame.f_globals
        seen = self._calls.follow(function, args, kwargs)
        self._replace([*given, *[None] * above], [*args, *kwargs.values(), *[None] * above])
        return self._give(seen)

    def _call_unpacked(self, frame: Any, argument: int, *operands: Any) -> Any:
        positions = [i for i, value in enumerate(reversed(operands)) if value is not _NULL][::-1]
        function, given, *keywords = (value for value in operands if value is not _NULL)
        self._contents.open(given)
        if type(given) not in (tuple, list):
            # Its items cannot be known yet, so the call is made again once they are.
            return self._watch.replace(positions[0], watched.wrap(function))
        for mapping in keywords:
            self._contents.open(mapping)
        args, kwargs = list(given), dict(*keywords)
        self._calls.code, self._calls.globals = frame.f_code, frame.f_globals
        seen = self._calls.follow(function, args, kwargs)
        for position, replaced in zip(positions[1:], (tuple(args), kwargs)):
            self._watch.replace(position, replaced)
        return self._give(seen)

    def _enter(self, frame: Any, argument: int, manager: Any) -> None:
        for name, count in (("__enter__", 0), ("__exit__", 3)):
            self._calls.special(name, [manager, *[None] * count])

    def _load_special(self, frame: Any, argument: int, manager: Any) -> None:
        self._guards.type_of(manager)

    # Control.

    def _loop(self, frame: Any, argument: int) -> None:
        self._iterations += 1
        # A loop might catch the exception that ends the trace, and try again for ever.
        if error := self.error():
            raise error
        if self._iterations > _MAX_ITERATIONS:
            raise NotUnderstood(f"its loops take more than {_MAX_ITERATIONS} turns")

    def _return(self, frame: Any, argument: int, value: Any) -> None:
        if type(value) in PROXIES and frame.f_code.co_name in _CONVERSIONS:
            self._watch.replace(0, plain(value))

    def _end_handler(self, frame: Any, argument: int) -> None:
        error = sys.exc_info()[1]
        names_proxy = type(error) in (TypeError, AttributeError) and any(
            kind.__name__ in str(error) for kind in PROXIES
        )
        self._has_caught_doubtful_error |= names_proxy or isinstance(
            error, (RuntimeError, NotUnderstood)
        )

    def _raise(self, frame: Any, argument: int, *operands: Any) -> None:
        for error in operands[:1]:
            if error is KeyboardInterrupt or type(error) is KeyboardInterrupt:
                raise NotUnderstood("it raises KeyboardInterrupt")

    def _match_type(self, frame: Any, argument: int, subject: Any) -> None:
        self._guards.type_of(subject)

    def _match_keys(self, frame: Any, argument: int, subject: Any, keys: Any) -> None:
        self._contents.open(subject)
        self._calls.attributes.load(subject, "get")

    def _match_class(self, frame: Any, argument: int, subject: Any, kind: Any, names: Any) -> None:
        value = plain(subject)
        self._watch.replace(2, value)
        self._guards.type_of(value)
        self._contents.open(kind)
        positional = self._calls.attributes.load(kind, "__match_args__") if argument else ()
        for name in (*(positional[:argument] if type(positional) is tuple else ()), *names):
            seen = self._calls.attributes.load(value, name)
            if self._give(seen):
                self._contents.expose(seen)


@functools.cache
def _table() -> dict[int, tuple[Any, int, int]]:
    """By opcode: the handler's name with any leading arguments, and how many operands it takes."""
    rows: dict[str, tuple[Any, ...]] = {
        "LOAD_GLOBAL": ("_load_global", 0),
        "STORE_GLOBAL": ("_store_global", 0),
        "LOAD_DEREF": ("_load_cell", -1),
        "STORE_DEREF DELETE_DEREF": ("_store_cell", -1),
        "IMPORT_NAME": ("_import", 2),
        "LOAD_ATTR": (("_load_attribute", int(_VERSION >= (3, 12))), 1),
        "LOAD_METHOD IMPORT_FROM": (("_load_attribute", 0), 1),
        "LOAD_SUPER_ATTR": ("_load_super", 3),
        "STORE_ATTR": ("_store_attribute", 2),
        "DELETE_ATTR": ("_store_attribute", 1),
        "BINARY_SUBSCR": ("_subscript", 2),
        "STORE_SUBSCR": ("_store_subscript", 3),
        "DELETE_SUBSCR": ("_store_subscript", 2),
        "BINARY_SLICE": ("_slice", 3),
        "STORE_SLICE": ("_slice", 4),
        "BINARY_OP": ("_binary", 2),
        "COMPARE_OP": ("_compare", 2),
        "IS_OP": ("_is", 2),
        "CONTAINS_OP": ("_contains", 2),
        "TO_BOOL UNARY_NOT JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP": ("_truth", 1),
        "POP_JUMP_FORWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE": ("_truth", 1),
        "POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_BACKWARD_IF_FALSE": ("_test_and_loop", 1),
        "POP_JUMP_IF_TRUE POP_JUMP_IF_FALSE": (
            "_truth" if _VERSION > (3, 10) else "_test_and_loop",
            1,
        ),
        "UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT GET_ITER GET_YIELD_FROM_ITER": ("_open", 1),
        "UNPACK_SEQUENCE UNPACK_EX LIST_EXTEND DICT_UPDATE DICT_MERGE GET_LEN": ("_open", 1),
        "COPY_DICT_WITHOUT_KEYS": ("_open", 2),
        "CONVERT_VALUE FORMAT_SIMPLE SET_ADD": ("_expose", 1),
        "FORMAT_WITH_SPEC": ("_expose", 2),
        "FORMAT_VALUE": ("_format_value", 1),
        "BUILD_SET": ("_expose", 0, 1),
        "BUILD_MAP": ("_keys", 0, 2),
        "MAP_ADD": ("_keys", 2),
        "SET_UPDATE": ("_set_update", 1),
        "CALL_INTRINSIC_1": ("_intrinsic", 1),
        "CALL CALL_METHOD": ("_call", 2, 1),
        "CALL_FUNCTION": ("_call", 1, 1),
        "CALL_KW": ("_call_with_names", 3, 1),
        "CALL_FUNCTION_KW": ("_call_with_names", 2, 1),
        "KW_NAMES": ("_note_names", 0),
        "CALL_FUNCTION_EX": (
            "_call_unpacked",
            2 + (_VERSION >= (3, 11)) + (_VERSION >= (3, 14)),
            int(_VERSION < (3, 14)),
        ),
        "BEFORE_WITH SETUP_WITH": ("_enter", 1),
        "LOAD_SPECIAL": ("_load_special", 1),
        "JUMP_BACKWARD JUMP_ABSOLUTE": ("_loop", 0),
        "RETURN_VALUE": ("_return", 1),
        "POP_EXCEPT": ("_end_handler", 0),
        "RAISE_VARARGS": ("_raise", 0, 1),
        "MATCH_MAPPING MATCH_SEQUENCE": ("_match_type", 1),
        "MATCH_KEYS": ("_match_keys", 2),
        "MATCH_CLASS": ("_match_class", 3),
    }
    for i, name in enumerate(_OLD_OPERATORS):
        rows[f"BINARY_{name}"] = (("_old_binary", i), 2)
        rows[f"INPLACE_{name}"] = (("_old_binary", i + len(_OPERATORS)), 2)
    handled: dict[str, Any] = {
        name: (*row, 0)[:3] for names, row in rows.items() for name in names.split()
    }
    return {
        opcode: handled.get(name, (("_unknown", name), 0, 0))
        for name, opcode in dis.opmap.items()
        if opcode < 256 and name not in _LOCAL and not name.endswith("_NONE")
        if not name.startswith(("LOAD_FAST", "STORE_FAST"))
    }
