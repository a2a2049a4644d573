"""The methods of Tensor that are about Python rather than about numbers."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import _numpy, overrides
from ._C import Tensor, _functions, _internal
from ._types import layout
from .autograd import _backward

Method = TypeVar("Method", bound=Callable[..., Any])

strided = layout("strided")


def method(function: Method) -> Method:
    """Makes a function a method of Tensor."""
    function.__qualname__ = f"Tensor.{function.__name__}"
    setattr(Tensor, function.__name__, function)
    return function


def _only_element(tensor: Tensor, name: str) -> Any:
    if tensor.numel() != 1:
        error = RuntimeError if name == "bool" else ValueError
        raise error(f"{name}: needs a tensor with one element, got the shape {list(tensor.shape)}")
    return tensor.item()


@method
def __bool__(self: Tensor) -> bool:
    return bool(_only_element(self, "bool"))


@method
def __int__(self: Tensor) -> int:
    return int(_only_element(self, "int"))


@method
def __float__(self: Tensor) -> float:
    return float(_only_element(self, "float"))


@method
def __complex__(self: Tensor) -> complex:
    return complex(_only_element(self, "complex"))


@method
def __index__(self: Tensor) -> int:
    if self.is_floating_point() or self.is_complex() or self.numel() != 1:
        raise TypeError("index: only an integer tensor with one element can be used as an index")
    return int(self.item())


@method
def __pos__(self: Tensor) -> Tensor:
    return self


@method
def __iter__(self: Tensor) -> Iterator[Tensor]:
    if self.ndim == 0:
        raise TypeError("iter: cannot iterate over a 0-d tensor")
    return (self[i] for i in range(len(self)))


@method
def __contains__(self: Tensor, element: Any) -> bool:
    return bool(self.eq(element).any())


@method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> Any:
    array = _numpy.to_numpy(self)
    if dtype is not None and array.dtype != dtype and copy is False:
        raise ValueError(f"__array__: converting {self.dtype} to {dtype} needs a copy")
    return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Adds this tensor's gradient to `.grad` of `inputs`, or of all leaves."""
    _backward.backward(self, gradient, retain_graph, create_graph, inputs)


@method
def new_tensor(self: Tensor, data: Any, **options: Any) -> Tensor:
    """A tensor of `data`, by default with this tensor's dtype and device."""
    given = {name: value for name, value in options.items() if value is not None}
    return _functions.tensor(data, **{"dtype": self.dtype, "device": self.device, **given})


@method
def as_subclass(self: Tensor, cls: type) -> Any:
    """A view of this tensor whose class is `cls`."""
    return _internal._as_subclass(self, cls, False)


def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Any:
    return _internal._as_subclass(data, cls, True).requires_grad_(require_grad)


for _name, _value in {
    "numpy": _numpy.to_numpy,
    "layout": strided,
    "is_sparse": False,
    "is_cuda": False,
    "_make_subclass": staticmethod(_make_subclass),
    "__torch_function__": classmethod(overrides._run_and_keep_class),
    # NumPy's operators give way to Tensor's.
    "__array_priority__": 1000,
}.items():
    setattr(Tensor, _name, _value)
