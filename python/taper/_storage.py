"""Copying and pickling tensors, so that those that share memory go on sharing it."""

import copy
import weakref
from typing import Any

from ._C import Tensor, _internal
from ._C._functions import empty
from ._types import device as _device
from ._types import dtype


class UntypedStorage:
    """The memory behind a CPU tensor and its views. One memory has one such object at a time."""

    def __init__(self, contents: Tensor | bytes) -> None:
        self._bytes = contents if isinstance(contents, Tensor) else _internal._from_bytes(contents)

    def data_ptr(self) -> int:
        """The address of the first byte."""
        return self._bytes.data_ptr()

    def nbytes(self) -> int:
        """The number of bytes."""
        return len(self._bytes)

    size = __len__ = nbytes

    @property
    def device(self) -> _device:
        """The CPU."""
        return self._bytes.device

    @staticmethod
    def from_file(filename: Any, shared: bool = False, nbytes: int = 0) -> "UntypedStorage":
        """A mapping of the first `nbytes` of a file. If `shared`, writes reach the file."""
        import mmap

        with open(filename, "r+b" if shared else "rb") as file:
            if not 0 <= nbytes <= (size := file.seek(0, 2)):
                raise RuntimeError(f"from_file: {filename!r} has {size} bytes, and needs {nbytes}")
            if nbytes == 0:
                return UntypedStorage(b"")
            access = mmap.ACCESS_WRITE if shared else mmap.ACCESS_COPY
            mapping = mmap.mmap(file.fileno(), nbytes, access=access)
        return UntypedStorage(_internal._from_buffer(memoryview(mapping)))

    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._bytes[index].item()
        if index.step not in (None, 1):
            raise ValueError(f"UntypedStorage: a slice needs a step of 1, got {index.step}")
        return UntypedStorage(_internal._from_buffer(self._bytes.numpy()[index]))

    def __deepcopy__(self, memo: dict[int, Any]) -> "UntypedStorage":
        return UntypedStorage(self._bytes.clone())

    def __reduce__(self) -> tuple[Any, ...]:
        return UntypedStorage, (_internal._storage_to_bytes(self._bytes),)


_storages: "weakref.WeakValueDictionary[int, UntypedStorage]" = weakref.WeakValueDictionary()


def _storage_of(tensor: Tensor) -> UntypedStorage | None:
    whole = _internal._whole_storage(tensor)
    return whole and _storages.setdefault(whole[1], UntypedStorage(whole[0]))


def untyped_storage(self: Tensor) -> UntypedStorage:
    """The memory behind a CPU tensor."""
    storage = _storage_of(self)
    if storage is None:
        raise RuntimeError("untyped_storage: needs a CPU tensor outside transforms and modes")
    return storage


def view_with_another_width(tensor: Tensor, kind: dtype) -> Tensor:
    """`tensor.view(kind)`, which makes the last dimension longer or shorter."""
    storage, old, new = _storage_of(tensor), tensor.itemsize, kind.itemsize
    if storage is None:
        raise NotImplementedError(
            f"view: from {tensor.dtype} to {kind}, of another width, needs a CPU tensor outside "
            "transforms and modes"
        )
    counts = [*tensor.shape[-1:], *tensor.stride()[:-1], tensor.storage_offset()]
    if tensor.stride()[-1:] != (1,) or any(count * old % new for count in counts):
        raise RuntimeError(
            f"view: from {tensor.dtype} to {kind} needs a last dimension of stride 1, and rows of "
            f"whole elements. Got the shape {list(tensor.shape)}, the strides {tensor.stride()} "
            f"and the offset {tensor.storage_offset()}"
        )
    length, *strides, offset = (count * old // new for count in counts)
    shape = (*tensor.shape[:-1], length)
    return _internal._on_storage(storage._bytes, kind, shape, (*strides, 1), offset)


def _layout(tensor: Tensor) -> tuple[dtype, tuple[int, ...], tuple[int, ...], int]:
    return tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _rebuild(
    cls: type, storage: UntypedStorage | None, layout: Any, device: str, requires_grad: bool
) -> Any:
    if storage is None:
        data = empty(layout[1], dtype=layout[0], device=device)
    else:
        data = _internal._on_storage(storage._bytes, *layout).to(device)
    return _with_class(cls, data, requires_grad)


def _with_class(cls: type, data: Tensor, requires_grad: bool) -> Any:
    tensor = _internal._as_subclass(data, cls, True)
    tensor.requires_grad = requires_grad
    return tensor


def _plain(tensor: Tensor) -> Tensor:
    return _internal._as_subclass(tensor, Tensor, True)


def _state(tensor: Tensor) -> tuple[dict[str, Any], dict[str, Any]]:
    """Its attributes, and those of a subclass's slots."""
    from copyreg import _slotnames  # type: ignore[attr-defined]

    names = [name for name in _slotnames(type(tensor)) if hasattr(tensor, name)]
    return vars(tensor), {name: getattr(tensor, name) for name in names}


def deepcopy(self: Tensor, memo: dict[int, Any]) -> Any:
    if not self.is_leaf:
        raise RuntimeError("deepcopy: only a leaf tensor can be copied. detach() it first")
    plain = _plain(self)
    storage = _storage_of(plain)
    if storage is None:
        data = plain.clone()
    else:
        data = _internal._on_storage(copy.deepcopy(storage, memo)._bytes, *_layout(plain))
    result = memo[id(self)] = _with_class(type(self), data, self.requires_grad)
    result.grad = copy.deepcopy(self.grad, memo)
    attributes, slots = _state(self)
    for name, value in {**attributes, **slots}.items():
        setattr(result, name, copy.deepcopy(value, memo))
    return result


def reduce_ex(self: Tensor, protocol: int) -> tuple[Any, ...]:
    plain = _plain(self)
    storage = _storage_of(plain)
    if storage is None and not plain.is_meta:
        plain = _internal._export(plain)[0]
        storage = UntypedStorage(_internal._storage_to_bytes(plain))
    arguments = type(self), storage, _layout(plain), str(self.device), self.requires_grad
    attributes, slots = _state(self)
    return _rebuild, arguments, (attributes or None, slots) if slots else attributes or None
