"""Sharing memory with other libraries, through DLPack and Python's buffers."""

from typing import Any

from . import _numpy, _types
from ._C import Tensor, _internal
from ._C._functions import get_default_dtype

_DLPACK_CPU = 1, 0


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule on a CPU tensor's memory."""
    return dlpack(tensor.detach())


def dlpack_device(self: Tensor) -> tuple[int, int]:
    if not self.is_cpu:
        raise BufferError(f"__dlpack__: the tensor is on {self.device}. Use tensor.cpu()")
    return _DLPACK_CPU


def dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    if self.requires_grad:
        raise BufferError("__dlpack__: the tensor requires grad. Use tensor.detach()")
    if dlpack_device(self) != tuple(dl_device or _DLPACK_CPU) or stream not in (None, -1):
        raise BufferError(f"__dlpack__: needs the CPU and no stream, got {dl_device} and {stream}")
    # Some consumers cannot take a negative stride.
    backwards = copy is None and any(stride < 0 for stride in self.stride())
    source = self.clone(memory_format="contiguous_format") if copy or backwards else self
    return _internal._to_dlpack(source, max_version is not None and max_version[0] >= 1)


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor on another library's array, or on a capsule. Read-only memory is copied."""
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = ext_tensor.__dlpack__()
    return _converted("from_dlpack", _internal._from_dlpack(capsule), None, device, copy)


def frombuffer(
    buffer: Any,
    *,
    dtype: _types.dtype,
    count: int = -1,
    offset: int = 0,
    requires_grad: bool = False,
) -> Tensor:
    """A one-dimensional tensor on a buffer's bytes from `offset`. A read-only buffer is copied."""
    view = memoryview(buffer).cast("B")
    rest = len(view) - offset
    length = rest if count < 0 else count * dtype.itemsize
    if offset < 0 or not 0 <= length <= rest or length % dtype.itemsize:
        raise ValueError(
            f"frombuffer: {len(view)} bytes do not hold count={count} of {dtype} at offset={offset}"
        )
    part = view[offset : offset + length]
    raw = _internal._from_bytes(bytes(part)) if view.readonly else _internal._from_buffer(part)
    tensor = _internal._on_storage(raw, dtype, (length // dtype.itemsize,), (1,), 0)
    return tensor.requires_grad_(requires_grad)


def _converted(name: str, shared: Tensor, dtype: Any, device: Any, copy: bool | None) -> Tensor:
    result = shared.to(device=device, dtype=dtype, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"{name}: copy=False, and {result.dtype} on {result.device} needs a copy")
    return result


def asarray(
    obj: Any,
    *,
    dtype: _types.dtype | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """A tensor of a tensor, array, capsule, buffer or sequence, on its memory where that can be."""
    if isinstance(obj, Tensor):
        shared = obj.detach() if requires_grad is False else obj
    elif hasattr(obj, "__array_interface__"):
        array = _numpy.as_supported_array(obj)
        if copy is False and array is not obj:
            raise ValueError("asarray: copy=False, and a tensor cannot share this array's memory")
        shared = _internal._from_buffer(array)
    elif hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        shared = from_dlpack(obj)
    elif _is_buffer(obj):
        shared = frombuffer(obj, dtype=dtype or get_default_dtype())
    elif copy is False:
        raise ValueError(f"asarray: copy=False, and a {type(obj).__name__} has no memory to share")
    else:
        shared, copy = _numpy.as_tensor(obj, dtype, device), None
    result = _converted("asarray", shared, dtype, device, copy)
    return result.requires_grad_() if requires_grad else result


def _is_buffer(obj: Any) -> bool:
    try:
        memoryview(obj).release()
    except TypeError:
        return False
    return True
