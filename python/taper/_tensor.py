"""The methods of Tensor that are about Python rather than about numbers."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import _dtype_names, _exchange, _numpy, _storage, overrides
from . import _sparse_tensor as _sparse
from ._C import Tensor, _functions, _internal
from ._types import layout
from .autograd import _backward, _nodes
from .utils.hooks import RemovableHandle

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
def __array_wrap__(self: Tensor, array: Any, context: Any = None, scalar: bool = False) -> Tensor:
    # So that NumPy's functions of a tensor give tensors.
    return _numpy.as_tensor(array)


@method
def backward(
    self: Tensor,
    gradient: Tensor | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    """Adds this tensor's gradient to `.grad` of `inputs`, or of all leaves."""
    if type(self) is not Tensor and _internal._overrides_functions(self):
        options = {"retain_graph": retain_graph, "create_graph": create_graph, "inputs": inputs}
        overrides.handle_torch_function(backward, [self], self, gradient=gradient, **options)
        return
    _backward.backward(self, gradient, retain_graph, create_graph, inputs)


@method
def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Calls `hook` with each complete gradient of this tensor. It may return a replacement."""
    return _nodes.add_hook(self, hook, False)


@method
def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Calls `hook` with this leaf whenever backward has added to its `.grad`."""
    return _nodes.add_hook(self, hook, True)


@method
def __repr__(self: Tensor) -> str:
    # A class that puts a heading of its own in front, as Parameter does, keeps the plain word.
    is_named = type(self) is not Tensor and type(self).__repr__ is Tensor.__repr__
    return _internal._to_string(self, type(self).__name__ if is_named else "tensor")


@method
def __format__(self: Tensor, format_spec: str) -> str:
    if self.ndim == 0 and (format_spec or not repr(self).partition("(")[2].startswith("...")):
        return format(self.item(), format_spec)
    return object.__format__(self, format_spec)


@method
def __reversed__(self: Tensor) -> Tensor:
    return self.flip(0) if self.ndim else self


@method
def get_device(self: Tensor) -> int:
    """The index of its device, or -1 on the CPU."""
    return -1 if self.is_cpu else self.device.index or 0


@method
def cuda(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Raises, because taper reaches GPUs as `xpu`."""
    return self.to("cuda")


@method
def pin_memory(self: Tensor) -> Tensor:
    """Itself: no device copies faster from special memory."""
    return self


@method
def is_pinned(self: Tensor) -> bool:
    """False."""
    return False


@method
def to_dense(self: Tensor) -> Tensor:
    """Itself, since it is dense."""
    return self


@method
def to_sparse(
    self: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: layout = _sparse.sparse_coo,
    dense_dim: int | None = None,
) -> Any:
    """The elements that are not zero, as a sparse tensor. Its last dimensions may stay dense."""
    if sparse_dim is not None and dense_dim not in (None, self.ndim - sparse_dim):
        raise RuntimeError(
            f"to_sparse: {sparse_dim} sparse and {dense_dim} dense dimensions are not {self.ndim}"
        )
    dense = (dense_dim or 0) if sparse_dim is None else self.ndim - sparse_dim
    number = _sparse.layout_number("to_sparse", layout)
    return _sparse.SparseTensor(_internal._sparse_from_dense(self, number, dense))


@method
def to_sparse_coo(self: Tensor) -> Any:
    """The elements that are not zero, with their coordinates."""
    return to_sparse(self)


@method
def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Any:
    """The elements that are not zero, with compressed rows."""
    return to_sparse(self, layout=_sparse.sparse_csr, dense_dim=dense_dim)


@method
def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Any:
    """The elements that are not zero, with compressed columns."""
    return to_sparse(self, layout=_sparse.sparse_csc, dense_dim=dense_dim)


@method
def sparse_mask(self: Tensor, mask: Any) -> Any:
    """Its elements at the entries of a sparse tensor."""
    if not _sparse.is_sparse(mask):
        raise TypeError(f"sparse_mask: needs a sparse mask, got {type(mask).__name__}")
    return _sparse.SparseTensor(_internal._sparse_mask(self, mask._parts))


@method
def is_same_size(self: Tensor, other: Tensor) -> bool:
    """Whether both have one shape."""
    return self.shape == other.shape


@method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replaces each element with a Python function of it. It is slow, and has no derivative."""
    if self.requires_grad:
        raise RuntimeError("apply_: the tensor requires grad. Use tensor.detach().apply_()")
    return self.copy_(self.new_tensor(list(map(callable, self.flatten().tolist()))).view_as(self))


@method
def is_signed(self: Tensor) -> bool:
    """Whether its dtype holds negative numbers."""
    return self.dtype.is_signed


@method
def is_nonzero(self: Tensor) -> bool:
    """Whether its only element is not zero."""
    return bool(self)


@method
def fill_diagonal_(self: Tensor, fill_value: complex, wrap: bool = False) -> Tensor:
    """Sets the main diagonal. With `wrap`, a tall matrix gets another after each skipped row."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_: needs a matrix or a cube, got {list(self.shape)}")
    for first in range(0, len(self) if wrap and self.shape[1] > 0 else 1, self.shape[1] + 1):
        diagonal = self[first:]
        while diagonal.ndim > 1:
            diagonal = diagonal.diagonal()
        diagonal.fill_(fill_value)
    return self


@method
def set_(self: Tensor, source: Tensor) -> Tensor:
    """Makes it a tensor on the elements of `source`."""
    if source.dtype is not self.dtype:
        raise RuntimeError(f"set_: needs a source of {self.dtype}, got {source.dtype}")
    self.data = source
    return self


@method
def new_tensor(self: Tensor, data: Any, **options: Any) -> Tensor:
    """A tensor of `data`, by default with this tensor's dtype and device."""
    given = {name: value for name, value in options.items() if value is not None}
    return _functions.tensor(data, **{"dtype": self.dtype, "device": self.device, **given})


@method
def as_subclass(self: Tensor, cls: type) -> Any:
    """A view of this tensor whose class is `cls`."""
    return _internal._as_subclass(self, cls, False)


def _part(view: Callable[[Tensor], Tensor], summary: str) -> property:
    def assign(self: Tensor, value: Any) -> None:
        view(self).copy_(value)

    return property(lambda self: view(self), assign, doc=summary)


def _make_subclass(cls: type, data: Tensor, require_grad: bool = False) -> Any:
    return _internal._as_subclass(data, cls, True).requires_grad_(require_grad)


_PROFILES = {"default": (4, 1000, 3, 80), "short": (2, 1000, 2, 80), "full": (4, math.inf, 3, 80)}


def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Sets how tensors print. The profile is "default", "short" or "full"; the rest override it."""
    if profile is not None and profile not in _PROFILES:
        raise ValueError(f"set_printoptions: needs a profile in {list(_PROFILES)}, got {profile!r}")
    given = precision, threshold, edgeitems, linewidth
    preset = given if profile is None else _PROFILES[profile]
    chosen = (other if own is None else own for own, other in zip(given, preset))
    digits, most, edge, width = (None if n is None else int(min(n, 2**61)) for n in chosen)
    _internal._set_printoptions(digits, most, edge, width, sci_mode)


for _name, _value in {
    "numpy": _numpy.to_numpy,
    "type": _dtype_names.type_,
    "new": _dtype_names.new,
    "untyped_storage": _storage.untyped_storage,
    "__deepcopy__": _storage.deepcopy,
    "__reduce_ex__": _storage.reduce_ex,
    "__dlpack__": _exchange.dlpack,
    "__dlpack_device__": _exchange.dlpack_device,
    "grad_fn": property(_nodes.grad_fn),
    "real": _part(_functions.real, "A view of the real part."),
    "imag": _part(_functions.imag, "A view of the imaginary part of a complex tensor."),
    "layout": strided,
    "__doc__": "An N-dimensional array. Most operators of `taper` are also its methods.",
    **dict.fromkeys(("is_cuda", "is_mps", "is_nested", "is_quantized", "is_sparse"), False),
    "is_sparse_csr": False,
    "_make_subclass": staticmethod(_make_subclass),
    "__torch_function__": classmethod(overrides._run_and_keep_class),
    # NumPy's operators give way to Tensor's.
    "__array_priority__": 1000,
}.items():
    setattr(Tensor, _name, _value)
