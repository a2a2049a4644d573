"""The limits of each dtype, and the tensor classes that are named after one."""

import math
import numbers
from typing import Any

from . import _types
from ._C import Tensor
from ._C._functions import empty, get_default_dtype, set_default_dtype
from ._numpy import as_tensor

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "finfo",
    "iinfo",
    "set_default_tensor_type",
    "typename",
]

# The bits of the fraction and of the exponent.
_FORMATS = {"float16": (10, 5), "bfloat16": (7, 8), "float32": (23, 8), "float64": (52, 11)}


class _Limits:
    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value}" for name, value in vars(self).items())
        return f"{type(self).__name__}({fields})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and vars(self) == vars(other)


class finfo(_Limits):
    """The limits of a floating-point dtype, or of a complex one's parts."""

    def __init__(self, type: Any = None) -> None:
        kind = get_default_dtype() if type is None else _types.float64 if type is float else type
        if hasattr(kind, "_limits"):
            vars(self).update(kind._limits())
            return
        if not isinstance(kind, _types.dtype) or kind.to_real()._name not in _FORMATS:
            raise TypeError(f"finfo: needs a floating-point dtype, got {type}. Use iinfo")
        self.dtype = kind.to_real()._name
        fraction, exponent = _FORMATS[self.dtype]
        bias = 2 ** (exponent - 1) - 1
        self.bits = 1 + fraction + exponent
        self.eps = 2.0**-fraction
        self.max = (2 - self.eps) * 2.0**bias
        self.min = -self.max
        self.tiny = self.smallest_normal = 2.0 ** (1 - bias)
        self.resolution = 10.0 ** -int(fraction * math.log10(2))


class iinfo(_Limits):
    """The limits of an integer dtype."""

    def __init__(self, type: Any) -> None:
        kind = _types.int64 if type is int else type
        if not isinstance(kind, _types.dtype) or "int" not in kind._name:
            raise TypeError(f"iinfo: needs an integer dtype, got {type}. Use finfo")
        self.dtype = kind._name
        self.bits = 8 * kind.itemsize
        self.min = -(2 ** (self.bits - 1)) if kind.is_signed else 0
        self.max = self.min + 2**self.bits - 1


class _TensorOfDtype(type):
    """Calling such a class makes a Tensor of its dtype, and those tensors are its instances."""

    dtype: _types.dtype

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        if len(args) == 1 and isinstance(args[0], Tensor):
            return Tensor(args[0]).to(device, cls.dtype)
        if len(args) == 1 and not isinstance(args[0], (numbers.Integral, _types.Size)):
            return as_tensor(args[0], dtype=cls.dtype, device=device)
        return empty(*args or (0,), dtype=cls.dtype, device=device)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype


_CLASSES: dict[str, _TensorOfDtype] = {}


def _tensor_class(word: str, dtype: _types.dtype) -> _TensorOfDtype:
    summary = f"Makes a {dtype._name} tensor from data or sizes. All such are its instances."
    members = {"dtype": dtype, "__module__": "taper", "__doc__": summary}
    made = _TensorOfDtype(f"{word}Tensor", (), members)
    return _CLASSES.setdefault(made.__name__, made)


BoolTensor = _tensor_class("Bool", _types.bool_)
ByteTensor = _tensor_class("Byte", _types.uint8)
CharTensor = _tensor_class("Char", _types.int8)
ShortTensor = _tensor_class("Short", _types.int16)
IntTensor = _tensor_class("Int", _types.int32)
LongTensor = _tensor_class("Long", _types.int64)
HalfTensor = _tensor_class("Half", _types.float16)
BFloat16Tensor = _tensor_class("BFloat16", _types.bfloat16)
FloatTensor = _tensor_class("Float", _types.float32)
DoubleTensor = _tensor_class("Double", _types.float64)
_tensor_class("ComplexFloat", _types.complex64)
_tensor_class("ComplexDouble", _types.complex128)


def _dtype_of(kind: Any) -> Any:
    if isinstance(kind, str):
        if kind.rpartition(".")[2] not in _CLASSES:
            raise ValueError(f"type: needs a name such as 'taper.FloatTensor', got {kind!r}")
        kind = _CLASSES[kind.rpartition(".")[2]]
    if kind is Tensor:
        return get_default_dtype()
    return kind.dtype if isinstance(kind, _TensorOfDtype) else kind


def set_default_tensor_type(t: Any) -> None:
    """`set_default_dtype`, given a class such as DoubleTensor or its name."""
    set_default_dtype(_dtype_of(t))


def typename(obj: Any) -> str:
    """What `type()` says of a tensor, and for anything else the name of its class."""
    if isinstance(obj, Tensor):
        return str(type_(obj))
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    return f"{named.__module__}.{named.__qualname__}".removeprefix("builtins.")


def type_(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Its class's name, or the tensor converted to a dtype, such a class or its name."""
    if dtype is None:
        return next(f"taper.{name}" for name, cls in _CLASSES.items() if cls.dtype is self.dtype)
    return self.to(_dtype_of(dtype), non_blocking)


def new(self: Tensor, *args: Any, device: Any = None) -> Tensor:
    """A tensor of this one's dtype and device, from data or from sizes."""
    cls = next(cls for cls in _CLASSES.values() if cls.dtype is self.dtype)
    return cls(*args, device=device or self.device)
