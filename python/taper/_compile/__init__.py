"""`taper.compile`. The cache and the warm path are C++; these modules run when it traces."""

import functools
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any

from .._C import _CompiledFunction
from . import _trace  # noqa: F401  # The extension module needs it inside a trace.

__all__ = ["CompiledFunction", "compile"]

_BACKENDS = ("inductor", "aot_eager", "eager")
_MODES = (None, "default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs")

# For `compiler.reset`.
_living: "weakref.WeakSet[CompiledFunction]" = weakref.WeakSet()


class CompiledFunction(_CompiledFunction):
    """A function that runs as cached, fused programs."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, **options)
        functools.update_wrapper(self, function, updated=())
        self._options = options
        _living.add(self)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(compile, **self._options), (vars(self)["__wrapped__"],)

    def explain(self) -> str:
        """Prints and returns the latest program, its memory, its times and why it was traced."""
        report: str = self._explain()
        print(report, end="")
        return report

    def trace_count(self) -> int:
        """How many programs it has built."""
        return int(self._trace_count())

    def reset(self) -> None:
        """Forgets the cached programs."""
        self._clear()


def _compiled_module(module: Any, options: dict[str, Any]) -> Any:
    """A module that shares the original's attributes, of a subclass whose calls are compiled."""
    base = type(module)
    call = CompiledFunction(base.__call__, **options)

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return functools.partial(compile, **options), (_sharing_attributes(self, base),)

    members = {"__call__": call, "__reduce_ex__": reduce, "__module__": base.__module__}
    for name in ("explain", "trace_count"):
        if not hasattr(module, name):
            members[name] = staticmethod(getattr(call, name))
    return _sharing_attributes(module, type(base.__name__, (base,), members))


def _sharing_attributes(module: Any, kind: type) -> Any:
    twin: Any = object.__new__(kind)
    object.__setattr__(twin, "__dict__", vars(module))
    return twin


def compile(
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    check: bool = False,
    disable: bool = False,
    backend: str = "inductor",
    mode: str | None = None,
) -> Any:
    """Compiles a function or a module. Without one, returns a decorator.

    `fullgraph` makes reading a tensor's elements an error. `dynamic` says whether the arguments'
    sizes are symbolic: by default, those that have been seen to change. `check` runs the function
    on every call too, and raises if the program's results differ. `disable` returns it as it is.
    `backend` and `mode` choose among PyTorch's compilers. The one here stands for any of them.
    """
    if backend not in _BACKENDS or mode not in _MODES:
        raise RuntimeError(
            f"compile: needs a backend among {_BACKENDS} and a mode among {_MODES}, "
            f"got {backend!r} and {mode!r}"
        )
    options: dict[str, Any] = {"fullgraph": fullgraph, "dynamic": dynamic, "check": check}
    if model is None:
        return functools.partial(compile, **options, disable=disable)
    if not callable(model):
        raise TypeError(f"compile: needs a function or a module, got {type(model).__name__}")
    if disable:
        return model
    if isinstance(model, getattr(sys.modules.get("taper.nn"), "Module", ())):
        return _compiled_module(model, options)
    return CompiledFunction(model, **options)
