"""Asking about and steering `compile`, under the names of `torch.compiler`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from . import _C, _compile
from ._compile import compile

__all__ = [
    "allow_in_graph",
    "assume_constant_result",
    "compile",
    "cudagraph_mark_step_begin",
    "disable",
    "is_compiling",
    "is_dynamo_compiling",
    "is_exporting",
    "list_backends",
    "reset",
    "set_stance",
]

_T = TypeVar("_T")


def is_compiling() -> bool:
    """Whether the caller is being traced into a program."""
    return _C._internal._is_compiling()


is_dynamo_compiling = is_compiling


def is_exporting() -> bool:
    """False: a function that is exported needs no path of its own."""
    return False


def disable(
    fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None
) -> Any:
    """A function that is never traced: a compiled caller runs its own body on every call.

    Without `recursive`, what the function calls may be traced, and still is not. `reason` is for
    the reader.
    """
    if fn is None:
        return disable
    if isinstance(fn, type):
        fn.__call__ = disable(fn.__call__)  # type: ignore[method-assign]
        return fn
    if not callable(fn):
        raise TypeError(f"compiler.disable: needs a function, got {type(fn).__name__}")
    if hasattr(fn, "_call_impl"):
        fn._call_impl = disable(fn._call_impl)
        return fn

    @functools.wraps(fn)
    def untraced(*args: Any, **kwargs: Any) -> Any:
        _C._internal._leave_graph()
        return fn(*args, **kwargs)

    return untraced


def allow_in_graph(fn: _T) -> _T:
    """The function itself, since `compile` needs no promise about it: it guards what it reads."""
    return fn


assume_constant_result = allow_in_graph


def reset() -> None:
    """Makes every compiled function forget its programs."""
    for function in list(_compile._living):
        function.reset()


def list_backends() -> list[str]:
    """The names that `compile` takes as its `backend`."""
    return sorted(_compile._BACKENDS)


def cudagraph_mark_step_begin() -> None:
    """Lets a program reuse the memory of its earlier results. None does."""


class set_stance(contextlib.ContextDecorator):
    """With "force_eager", compiled functions run as plain ones, and "default" undoes that.

    It applies at once, to all threads. As a context manager or decorator, it applies only there.
    """

    def __init__(self, stance: str = "default") -> None:
        if stance not in ("default", "force_eager"):
            raise ValueError(f"set_stance: needs 'default' or 'force_eager', got {stance!r}")
        self._is_eager = stance == "force_eager"
        self._outer = [_C._swap_forced_eager(self._is_eager)]
        self._is_applied = True

    def __call__(self, func: Any) -> Any:
        if self._is_applied:
            self.__exit__()
        return super().__call__(func)

    def __enter__(self) -> None:
        if not self._is_applied:
            self._outer.append(_C._swap_forced_eager(self._is_eager))
        self._is_applied = False

    def __exit__(self, *exception: object) -> None:
        self._is_applied = False
        _C._swap_forced_eager(self._outer.pop())
