"""`__torch_function__`: how Tensor subclasses and tensor-likes take over operators."""

from collections.abc import Callable, Iterable
from typing import Any

from . import _tree
from ._C import Tensor, _internal

__all__ = ["handle_torch_function", "has_torch_function", "is_tensor_like"]


def is_tensor_like(inp: Any) -> bool:
    """Whether an object is a tensor or has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether any of these arguments takes over operators."""
    return any(map(_internal._overrides_functions, relevant_args))


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Offers a call to each argument's `__torch_function__`: subclasses first, then in order."""
    handlers: list[Any] = []
    for argument in filter(_internal._overrides_functions, relevant_args):
        if all(type(argument) is not type(other) for other in handlers):
            bases = (i for i, other in enumerate(handlers) if isinstance(argument, type(other)))
            handlers.insert(next(bases, len(handlers)), argument)
    types = tuple(map(type, handlers))
    for handler in handlers:
        result = handler.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    if public_api.__name__.startswith("__"):
        return NotImplemented
    raise TypeError(f"{public_api.__name__}: no __torch_function__ of {list(types)} implements it")


def _dispatch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    return handle_torch_function(
        function, _tree.flatten((args, kwargs), is_tensor_like)[0], *args, **kwargs
    )


def _run_and_keep_class(
    cls: type, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    """Tensor's own `__torch_function__`: runs the operator, and gives results the subclass."""
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    previous = _internal._swap_overrides_disabled(True)
    try:
        result = function(*args, **(kwargs or {}))
    finally:
        _internal._swap_overrides_disabled(previous)

    def with_class(leaf: Any) -> Any:
        plain = isinstance(leaf, Tensor) and not isinstance(leaf, cls)
        return _internal._as_subclass(leaf, cls, False) if plain else leaf

    return _tree.tree_map(with_class, result, _tree.is_object)
