"""The name that tensors with a history once had."""

from typing import Any

from .._C import Tensor


class _EveryTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """For older programs: a new leaf Tensor on the elements of `data`."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable: needs a Tensor, got {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)
