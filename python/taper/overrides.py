"""`__torch_function__`: how Tensor subclasses and tensor-likes take over operators."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from . import _tree
from ._C import Tensor, _internal

__all__ = [
    "TorchFunctionMode",
    "handle_torch_function",
    "has_torch_function",
    "has_torch_function_unary",
    "has_torch_function_variadic",
    "is_tensor_like",
]

# A `__torch_function__` is given these methods in place of Python's special ones, as in PyTorch.
_NAMED = {"mod": "remainder", "matmul": "matmul", "pos": "positive", "neg": "neg", "abs": "abs"}
_NAMED |= {"rand": "bitwise_and", "ror": "bitwise_or", "rxor": "bitwise_xor"}
_NAMED |= {"itruediv": "div_", "ifloordiv": "floor_divide_", "imod": "remainder_"}
_NAMED |= {name: name for name in ("lt", "le", "gt", "ge", "ne")}
_NAMED |= {f"i{name}": f"{name}_" for name in ("add", "sub", "mul", "pow")}
_METHODS = {getattr(Tensor, f"__{key}__"): getattr(Tensor, name) for key, name in _NAMED.items()}
_REFLECTED = {"add": "add", "mul": "mul", "sub": "__rsub__", "div": "__rtruediv__"}


class _Declined(TypeError):
    """No `__torch_function__` took a call."""


class _Modes(threading.local):
    def __init__(self) -> None:
        self.stack: list[TorchFunctionMode] = []


_modes = _Modes()


class TorchFunctionMode:
    """In its `with` block, its `__torch_function__` takes this thread's calls of operators."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Runs outside the mode, so `func(*args, **kwargs)` does what the call would have."""
        return func(*args, **(kwargs or {}))

    def __enter__(self) -> Any:
        _push(self)
        return self

    def __exit__(self, *exception: object) -> None:
        if not _modes.stack or _modes.stack[-1] is not self:
            raise RuntimeError(f"{type(self).__name__}: must be left where it was entered")
        _pop()


def _push(mode: TorchFunctionMode) -> None:
    _modes.stack.append(mode)
    _internal._swap_function_mode(True)


def _pop() -> TorchFunctionMode:
    _internal._swap_function_mode(len(_modes.stack) > 1)
    return _modes.stack.pop()


def is_tensor_like(inp: Any) -> bool:
    """Whether an object is a tensor or has a `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether any of these arguments takes over operators."""
    return any(map(_internal._overrides_functions, relevant_args))


def has_torch_function_unary(argument: Any, /) -> bool:
    """`has_torch_function` of one argument."""
    return has_torch_function((argument,))


def has_torch_function_variadic(*arguments: Any) -> bool:
    """`has_torch_function` of these arguments."""
    return has_torch_function(arguments)


def _handlers(relevant_args: Iterable[Any]) -> list[Any]:
    handlers: list[Any] = []
    for argument in filter(_internal._overrides_functions, relevant_args):
        if all(type(argument) is not type(other) for other in handlers):
            bases = (i for i, other in enumerate(handlers) if isinstance(argument, type(other)))
            handlers.insert(next(bases, len(handlers)), argument)
    return handlers


def _offer_to_mode(function: Any, relevant_args: Iterable[Any], args: Any, kwargs: Any) -> Any:
    mode = _pop()
    try:
        is_on = _internal._swap_function_mode(False)
        types = tuple(map(type, _handlers(relevant_args)))
        _internal._swap_function_mode(is_on)
        result = mode.__torch_function__(function, types, args, kwargs)
        return function(*args, **kwargs) if result is NotImplemented else result
    finally:
        _push(mode)


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Offers a call to a mode, or to each argument's `__torch_function__`, subclasses first."""
    if _modes.stack:
        return _offer_to_mode(public_api, relevant_args, args, kwargs)
    handlers = _handlers(relevant_args)
    types = tuple(map(type, handlers))
    for handler in handlers:
        result = handler.__torch_function__(public_api, types, args, kwargs)
        if result is not NotImplemented:
            return result
    if public_api.__name__.startswith("__"):
        return NotImplemented
    raise _Declined(f"{public_api.__name__}: no __torch_function__ of {list(types)} implements it")


def _dispatch(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    relevant = _tree.flatten((args, kwargs), is_tensor_like)[0]
    if function not in _METHODS or not all(map(_is_operand, args)):
        return handle_torch_function(function, relevant, *args, **kwargs)
    try:
        return handle_torch_function(_METHODS[function], relevant, *args, **kwargs)
    except _Declined:
        return NotImplemented


def _is_operand(item: Any) -> bool:
    return isinstance(item, (int, float, complex)) or is_tensor_like(item)


def _reflected(name: str, tensor: Tensor, other: Any) -> Any:
    """`other + tensor` and its kin, where the left side has given way."""
    return handle_torch_function(getattr(Tensor, _REFLECTED[name]), [tensor, other], tensor, other)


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
