"""Tensors that a Module registers when they are assigned to it."""

from typing import Any

from .._C import Tensor, _functions
from .._types import DTYPES

__all__ = ["Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


def _rebuild(cls: Any, data: Tensor, requires_grad: bool) -> Any:
    return Tensor._make_subclass(cls, data, requires_grad)


class Parameter(Tensor):
    """A leaf that a Module trains. Operators on it give plain tensors."""

    __torch_function__ = None  # type: ignore[assignment]

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Any:
        if data is not None and not isinstance(data, Tensor):
            raise TypeError(f"Parameter: needs a Tensor, got {type(data).__name__}")
        if data is not None and data.dtype not in DTYPES:
            raise TypeError(f"Parameter: {data.dtype} is only for storage. Use a buffer")
        return _rebuild(cls, _functions.empty(0) if data is None else data, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        from copy import deepcopy

        memo[id(self)] = twin = _rebuild(type(self), self.detach().clone(), self.requires_grad)
        vars(twin).update(deepcopy(vars(self), memo))
        return twin

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _rebuild, (type(self), self.detach(), self.requires_grad), vars(self) or None

    def __repr__(self) -> str:
        return "Parameter containing:\n" + repr(_rebuild(Tensor, self, self.requires_grad))


class _BufferType(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and "_is_buffer" in vars(instance)


class Buffer(metaclass=_BufferType):
    """Marks a tensor so that assigning it to a Module registers it as a buffer."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = _functions.empty(0) if data is None else data
        buffer = data.detach().requires_grad_(data.requires_grad)
        vars(buffer).update(_is_buffer=True, persistent=persistent)
        return buffer


class _Uninitialized(Tensor):
    """A tensor whose shape a lazy layer will choose at its first call."""

    def __new__(cls, requires_grad: bool = False, device: Any = None, dtype: Any = None) -> Any:
        return _rebuild(cls, _functions.empty(0, device=device, dtype=dtype), requires_grad)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__
        if name not in ("requires_grad_", "detach", "is_floating_point", "is_complex", "size"):
            raise ValueError(
                f"{name}: got a tensor of a lazy layer that has no shape yet. Call the model once"
            )
        plain = _rebuild(Tensor, args[0], False)
        result = function(plain, *args[1:], **(kwargs or {}))
        if name == "requires_grad_":
            args[0].requires_grad = result.requires_grad
        return args[0] if name == "requires_grad_" else result

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return type(self)(self.requires_grad, self.device, self.dtype)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.requires_grad, self.device, self.dtype)


class UninitializedParameter(_Uninitialized, Parameter):  # type: ignore[misc]
    """A Parameter without a shape."""

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Any:
        return super().__new__(cls, requires_grad, device, dtype)

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Becomes a Parameter of this shape. It stays the object that an optimiser may hold."""
        self.data = _functions.empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = Parameter  # type: ignore[assignment]


class UninitializedBuffer(_Uninitialized):
    """A buffer without a shape. Its layer replaces it."""


def is_lazy(tensor: Any) -> bool:
    """Whether it is a tensor that has no shape yet."""
    return isinstance(tensor, _Uninitialized)
