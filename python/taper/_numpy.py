"""Exchange with NumPy, which is imported only when needed."""

from typing import Any

from ._C import Tensor, _internal
from ._C._functions import is_grad_enabled, tensor
from ._types import bfloat16, device, dtype

_WIDER = {"uint16": "int32", "uint32": "int64", "uint64": "int64"}


def as_supported_array(data: Any) -> Any:
    """An array with these elements that a tensor can share. It is a copy only if it must be."""
    import numpy

    array = numpy.asarray(data)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"tensor: needs numbers, got {type(data).__name__} of {array.dtype}")
    if array.dtype == "uint64" and array.size and array.max() >= 2**63:
        raise OverflowError(f"tensor: {array.max()} does not fit int64, and taper has no uint64")
    uneven = any(stride % array.itemsize for stride in array.strides)
    native = _WIDER.get(array.dtype.name, array.dtype.name)
    return numpy.require(array.copy() if uneven else array, native, ("A", "W"))


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor on an array's memory. A read-only array is copied."""
    import numpy

    if not isinstance(ndarray, numpy.ndarray):
        raise TypeError(f"from_numpy: needs a numpy.ndarray, got {type(ndarray).__name__}")
    if ndarray.dtype.kind not in "biufc":
        raise TypeError(f"from_numpy: needs an array of numbers, got {ndarray.dtype}")
    return _internal._from_buffer(ndarray if ndarray.flags.writeable else ndarray.copy())


def as_tensor(data: Any, dtype: dtype | None = None, device: device | str | None = None) -> Tensor:
    """A tensor of `data` that shares its memory and its history where it can."""
    if hasattr(data, "__array_interface__") and not isinstance(data, Tensor):
        data = _internal._from_buffer(as_supported_array(data))
    if isinstance(data, Tensor):
        return data.to(device=device, dtype=dtype)
    return tensor(data, dtype=dtype, device=device)


class _Memory:
    """Describes a tensor's memory to NumPy, and keeps it alive."""

    def __init__(self, source: Tensor, typestr: str) -> None:
        self._owner, address, shape, strides = _internal._export(source)
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "typestr": typestr,
            "shape": shape,
            "strides": tuple(stride * source.itemsize for stride in strides),
        }


def to_numpy(self: Tensor, *, force: bool = False) -> Any:
    """An array on the tensor's memory. `force` allows one that requires grad or is elsewhere."""
    import numpy

    if self.dtype is bfloat16:
        raise TypeError("numpy: NumPy has no bfloat16. Use tensor.float().numpy()")
    if not force and self.requires_grad and is_grad_enabled():
        raise RuntimeError("numpy: the tensor requires grad. Use tensor.detach().numpy()")
    if not force and not self.is_cpu:
        raise TypeError(f"numpy: the tensor is on {self.device}. Use tensor.cpu().numpy()")
    return numpy.asarray(_Memory(self, numpy.dtype(self.dtype._name).str))
