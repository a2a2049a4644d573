"""Calls that the watcher sees. It ignores the other modules of this package, and all of C."""

from collections.abc import Callable
from typing import Any


def call(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls the function."""
    return function(*args, **kwargs)


def wrap(function: Callable[..., Any], check: Callable[[Any], Any] | None = None) -> Any:
    """The function, for C code to call. `check` sees each result first."""
    if check:
        return lambda *args, **kwargs: check(function(*args, **kwargs))
    return lambda *args, **kwargs: function(*args, **kwargs)
