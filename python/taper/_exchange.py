"""Sharing memory with other libraries, through DLPack and Python's buffers."""

import math
from typing import Any

from . import _numpy, _types
from ._C import Tensor, _internal
from ._C._functions import get_default_dtype
from ._storage import UntypedStorage

_DLPACK_CPU = 1, 0
# DLPack's numbers for the CPU, for OpenCL, and for a device that it does not know.
_DLPACK_DEVICE_TYPES = {"cpu": 1, "xpu": 4, "lazy": 12, "xla": 12}


class CopyNeededError(BufferError, ValueError):
    """`copy=False` cannot be met. Editions of the array API standard name either base."""


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule on a CPU tensor's memory."""
    return dlpack(tensor.detach())


def dlpack_device(self: Tensor) -> tuple[int, int]:
    if self.device.type not in _DLPACK_DEVICE_TYPES:
        raise BufferError(f"__dlpack__: a tensor on {self.device} has no elements")
    return _DLPACK_DEVICE_TYPES[self.device.type], self.device.index or 0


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
    own = dlpack_device(self)
    wanted = own if dl_device is None else tuple(dl_device)
    if wanted != _DLPACK_CPU:
        raise BufferError(
            f"__dlpack__: gives only CPU memory, and was asked for DLPack's device {wanted} by a "
            f'tensor on {self.device}. Use tensor.cpu(), or from_dlpack(tensor, device="cpu")'
        )
    if stream not in (None, -1):
        raise BufferError(f"__dlpack__: the CPU has no streams, got stream={stream}")
    if copy is False and not self.is_cpu:
        raise CopyNeededError(f"__dlpack__: copy=False, and the tensor is on {self.device}")
    # A negative stride ends PyTorch's process, so only copy=False hands one over.
    backwards = copy is None and any(stride < 0 for stride in self.stride())
    is_copy = bool(copy) or backwards or not self.is_cpu
    source = self.to("cpu", copy=True, memory_format="contiguous_format") if is_copy else self
    return _internal._to_dlpack(source, max_version is not None and max_version[0] >= 1, is_copy)


def from_dlpack(ext_tensor: Any, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor on another library's array, or on a capsule.

    Memory that is read-only, unaligned or on another device is copied, unless `copy` is False.
    """
    if isinstance(ext_tensor, Tensor):
        if ext_tensor.requires_grad:
            raise BufferError("from_dlpack: the tensor requires grad. Use tensor.detach()")
        return _converted("from_dlpack", ext_tensor.detach(), None, device, copy)
    moves = device is not None and _types.device(device).type != "cpu"
    if moves and copy is False:
        raise CopyNeededError(f"from_dlpack: copy=False, and reaching {device} needs a copy")
    copy = None if moves else copy
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        target = None if device is None else _DLPACK_CPU
        try:
            capsule = ext_tensor.__dlpack__(max_version=(1, 0), dl_device=target, copy=copy)
        except TypeError:
            capsule = ext_tensor.__dlpack__()
    return _internal._from_dlpack(capsule, copy).to(device=device)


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
        raise CopyNeededError(
            f"{name}: copy=False, and {result.dtype} on {result.device} needs a copy"
        )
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
    elif isinstance(obj, UntypedStorage):
        # A part of a file may start anywhere, and the caller may go on to view it as wider numbers.
        is_aligned = obj.data_ptr() % math.gcd(len(obj), 8) == 0
        raw = obj._bytes.detach() if is_aligned or copy is False else obj._bytes.clone()
        shared = raw.view(dtype or _types.uint8)
    elif hasattr(obj, "__array_interface__"):
        array = _numpy.as_supported_array(obj)
        if copy is False and array is not obj:
            raise ValueError("asarray: copy=False, and a tensor cannot share this array's memory")
        shared = _internal._from_buffer(array)
    elif hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        shared = from_dlpack(obj, device=device, copy=False if copy is False else None)
    elif _is_buffer(obj):
        if copy is False and memoryview(obj).readonly:
            raise ValueError("asarray: copy=False, and a tensor cannot share a read-only buffer")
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
