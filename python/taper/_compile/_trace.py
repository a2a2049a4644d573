"""One trace of a Python function: runs it under the watcher, writes its guards and its effects, and
leaves Python's state as it was. module/compile/caller.cpp takes the outcome from the attributes.

Start reading at _guards.py for the data, and at _bytecode.py for the flow.
"""

import _signal  # type: ignore[import-not-found]  # `signal` turns each answer into an enum.
import functools
import gc
import os
import types
from collections.abc import Callable
from typing import Any

from .. import return_types  # noqa: F401  # Operators need it, and an import would end a trace.
from .._C import Tensor, _can_read_frames
from . import _kinds
from ._bytecode import Watcher
from ._calls import Calls
from ._contents import Contents
from ._effects import Effects, undo
from ._guards import Guards
from ._steps import MISSING, MOVE, NotUnderstood

_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def _signal_handlers() -> set[types.CodeType]:
    handlers = map(_signal.getsignal, range(1, _signal.NSIG))
    return {handler.__code__ for handler in handlers if hasattr(handler, "__code__")}


def _is_users(code: types.CodeType) -> bool:
    name = code.co_filename
    is_standard = name.startswith((_STANDARD_LIBRARY, "<frozen")) and "-packages" not in name
    return not is_standard and not _kinds.is_library(code)


def _describe(code: types.CodeType, number: int) -> str:
    import linecache  # It is slow to import.

    line = linecache.getline(code.co_filename, number).strip()
    return f"\n  at {code.co_filename}:{number}, in {code.co_name} (line {number}): {line}"


def _lines_of(error: BaseException | None) -> list[tuple[types.CodeType, int]]:
    lines, traceback = [], error.__traceback__ if error else None
    while traceback:
        lines.append((traceback.tb_frame.f_code, traceback.tb_lineno))
        traceback = traceback.tb_next
    return lines


class Trace:
    """`tracer` follows the tensors, and hears of any reason to fall back."""

    missing = MISSING

    def __init__(self, tracer: Any, history: dict[int, Any], may_generalize: bool) -> None:
        self._tracer, self._history, self._may_generalize = tracer, history, may_generalize
        self.has_raised = self.has_proxies = False
        self._line: tuple[types.CodeType, int] | None = None

    def locator(self) -> Callable[[], str]:
        """What names the line at which the trace stopped, or else the function's first."""
        return functools.partial(_describe, *self._line) if self._line else str

    def run(self, body: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Raises only what comes from outside the body, as Ctrl-C does."""
        if not _can_read_frames():
            return self._tracer.fall_back("this Python's frames cannot be read", False)  # type: ignore[no-any-return]
        if code := getattr(body, "__code__", None):
            self._line = (code, code.co_firstlineno) if _is_users(code) else None
        guards = Guards(self._tracer, self._history, self._may_generalize)
        contents, handlers = Contents(guards, self._tracer), _signal_handlers()
        calls = Calls(contents)
        watcher = Watcher(calls, handlers)
        # A finaliser of unrelated garbage would pass for part of the body.
        collects = gc.isenabled()
        gc.disable()
        try:
            self._follow(watcher, contents, body, args, kwargs)
        except BaseException as error:
            lines = _lines_of(error)
            if isinstance(error, KeyboardInterrupt) or any(code in handlers for code, _ in lines):
                raise
            self._fail(watcher.error() or error, watcher.error() is not None)
        finally:
            guards.numbers.is_open = False
            undo(contents)
            self.has_proxies = guards.numbers.count > 0
            # Nothing that the trace saw should have to wait for the collector.
            for part in (guards, contents, calls, calls.attributes, watcher):
                vars(part).clear()
            if collects:
                gc.enable()

    def _follow(
        self, watcher: Watcher, contents: Contents, body: Any, args: Any, kwargs: Any
    ) -> None:
        guards = contents.guards
        guards.guard_class(Tensor)
        args, keywords = guards.add_arguments(args, dict(kwargs))
        contents.open(keywords.value)
        guards.adopt(body, 2, getattr(body, "__name__", "the function"))
        result = watcher.run(body, args, dict(keywords.value))
        if error := watcher.error():
            raise error
        effects = Effects(contents, self._tracer)
        made = effects.build(result)
        self.result = made if type(made) is int else effects.steps.keep(MOVE, (made,))
        self.has_effects = effects.replay_changes()
        guards.finish(bool(contents.changed))
        self.guards, self.effects = guards.steps.list, effects.steps.list
        self.arguments, self.tensors, self.sizes = guards.arguments, effects.tensors, effects.sizes
        self.register_count = next(guards.steps.registers)

    def _fail(self, error: BaseException, is_watchers: bool) -> None:
        own = [line for line in _lines_of(error) if _is_users(line[0])]
        self._line = own[-1] if own else self._line
        if isinstance(error, NotUnderstood):
            self._tracer.fall_back(error.reason, error.breaks_graph)
        elif is_watchers:
            self._tracer.fall_back(f"following it raised {error!r}", False)
        self.has_raised = True
        error.__traceback__ = None
