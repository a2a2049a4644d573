"""Finds out whether the body of a loop or a branch is pure, by watching it as `compile` would."""

from collections.abc import Callable
from typing import Any

from ._bytecode import Watcher
from ._contents import Contents
from ._effects import Effects
from ._steps import NotUnderstood
from ._trace import Trace


class _NoTracer:
    """The body's own tracer follows the tensors."""

    def is_new(self, tensor: Any) -> bool:
        return True

    def _ignore(self, *arguments: Any) -> None:
        """No guard is kept, so nothing need be noted for one."""

    fall_back = add_argument = reads_arrays = keep_rules_out = _ignore


class _PureRun(Trace):
    def __init__(self, reachable: tuple[Any, ...]) -> None:
        super().__init__(_NoTracer(), {}, may_generalize=False)
        self._reachable = reachable
        self.value: Any = None
        self.error: BaseException | None = None

    def _follow(
        self, watcher: Watcher, contents: Contents, body: Any, args: Any, kwargs: Any
    ) -> None:
        contents.guards.is_kept = False
        contents.guards.adopt(self._reachable, 0, "the function")
        value = None
        try:
            value = watcher.run(body, args, kwargs)
        except NotUnderstood:
            raise
        except Exception as error:
            self.error = error
        if watchers_error := watcher.error():
            raise watchers_error
        if Effects(contents, self._tracer).replay_changes():
            raise NotUnderstood("it has effects")
        self.value = value

    def _fail(self, error: BaseException, is_watchers: bool) -> None:
        self.error = None if isinstance(error, Exception | NotUnderstood) else error


def call_if_pure(function: Callable[..., Any], args: tuple[Any, ...], reachable: Any) -> Any:
    """`function(*args)`, or None if that would change more than the objects that it makes.

    `function` is not watched itself, and uses no older objects than those in the tuple `reachable`.
    """
    run = _PureRun(reachable)
    run.run(function, args, {})
    try:
        if run.error:
            raise run.error
        return run.value
    finally:
        vars(run).clear()
