"""`torch._C._functorch`, by which libraries ask which transforms they run under."""

import enum
import types
from typing import Any

from taper import Tensor
from taper._C import _internal


class TransformType(enum.Enum):
    Grad = 0
    Jvp = 1
    Vmap = 2


def get_interpreter_stack() -> list[Any] | None:
    """The outermost comes first."""
    kinds = map(TransformType, reversed(_internal._transform_kinds()))
    return [types.SimpleNamespace(key=lambda kind=kind: kind) for kind in kinds] or None


def is_functorch_wrapped_tensor(tensor: Tensor) -> bool:
    return bool(_internal._unwrapped(tensor)[0] >= 0)


def is_batchedtensor(tensor: Tensor) -> bool:
    return bool(_internal._unwrapped(tensor)[0] == TransformType.Vmap.value)


def get_unwrapped(tensor: Tensor) -> Any:
    return _internal._unwrapped(tensor)[1]
