"""Settings of the calling thread, as context managers and decorators."""

import functools
from collections.abc import Callable, Generator
from typing import Any

from .._C import _internal

__all__ = ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled"]

_NO_LEVEL = 2**63 - 1
_GENERATOR_FLAG = 0x20


class _Setting:
    """A context manager that can be nested in itself, and can decorate a function or generator."""

    _previous: tuple[Any, ...] = ()

    def _apply(self) -> Any:
        """Changes the setting, and returns what `_restore` needs."""
        raise NotImplementedError

    def _restore(self, previous: Any) -> None:
        raise NotImplementedError

    def __enter__(self) -> None:
        self._previous = (self._apply(), self._previous)

    def __exit__(self, *exception: object) -> None:
        previous, self._previous = self._previous
        self._restore(previous)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def under_setting(step: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            previous = self._apply()
            try:
                return step(*args, **kwargs)
            finally:
                self._restore(previous)

        @functools.wraps(function)
        def wrapped(*args: Any, **kwargs: Any) -> Any:
            return under_setting(function, *args, **kwargs)

        # The setting holds while the generator runs, and not while it is suspended.
        @functools.wraps(function)
        def generating(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            inner = function(*args, **kwargs)
            step, sent = inner.send, None
            while True:
                try:
                    item = under_setting(step, sent)
                except StopIteration as stop:
                    return stop.value
                try:
                    step, sent = inner.send, (yield item)
                except BaseException as error:
                    step, sent = inner.throw, error

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        return generating if flags & _GENERATOR_FLAG else wrapped


class _ImmediateSetting(_Setting):
    """A setting that takes effect when it is made, unless it goes on to decorate a function."""

    def __init__(self) -> None:
        self._at_creation = [self._apply()]

    def _undo_creation(self) -> None:
        if self._at_creation:
            self._restore(self._at_creation.pop())

    def __enter__(self) -> None:
        self._undo_creation()
        super().__enter__()

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._undo_creation()
        return super().__call__(function)


class _GradMode(_Setting):
    mode = False

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        # As a decorator it also works without parentheses.
        return cls()(args[0]) if args and callable(args[0]) else super().__new__(cls)

    def _apply(self) -> Any:
        return _internal._swap_recording_floor(0 if self.mode else _NO_LEVEL)

    def _restore(self, previous: Any) -> None:
        _internal._swap_recording_floor(previous)


class no_grad(_GradMode):
    """Stops recording operators for backward. Forward mode is not affected."""


class enable_grad(_GradMode):
    """Records operators for backward, even inside `no_grad`."""

    mode = True


class set_grad_enabled(_ImmediateSetting, _GradMode):
    """Turns recording on or off at once. As a context manager, it turns it back at the end."""

    def __init__(self, mode: bool) -> None:
        self.mode = bool(mode)
        super().__init__()


class inference_mode(_GradMode):
    """As `no_grad`, and marks the tensors made inside it."""

    def __init__(self, mode: bool = True) -> None:
        self.mode = not mode

    def _apply(self) -> Any:
        return super()._apply(), _internal._swap_inference(not self.mode)

    def _restore(self, previous: Any) -> None:
        super()._restore(previous[0])
        _internal._swap_inference(previous[1])
