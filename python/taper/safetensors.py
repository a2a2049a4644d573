"""The safetensors format, with the functions of the `safetensors` package's `torch` module."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from typing import Any

from . import _types
from ._C import Tensor, _internal

__all__ = ["load", "load_file", "load_model", "safe_open", "save", "save_file", "save_model"]

_Path = str | os.PathLike[str]
_Device = str | _types.device
_Metadata = Mapping[str, str] | None


class safe_open:
    """A file that is mapped into memory, so that only the parts that are used are read."""

    def __init__(self, filename: _Path, framework: str = "pt", device: _Device = "cpu") -> None:
        if framework not in ("pt", "torch", "pytorch", "taper"):
            raise ValueError(f"safe_open: gives only taper's tensors, got framework={framework!r}")
        os.stat(filename)  # Raises the precise subclass of OSError.
        self._tensors, self._metadata = _internal._read_safetensors(os.fsdecode(filename))
        self._device = device

    def __enter__(self) -> safe_open:
        return self

    def __exit__(self, *exception: object) -> None:
        """The mapping lasts as long as any tensor on it."""

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return list(self._tensors)

    def metadata(self) -> dict[str, str] | None:
        """The file's map of strings, if it has one."""
        return dict(self._metadata) or None

    def get_tensor(self, name: str) -> Tensor:
        """A copy of one tensor."""
        return self.get_slice(name)[...]

    def get_slice(self, name: str) -> _Part:
        """One tensor, of which indexing copies a part."""
        return _Part(self._tensors[name], self._device)


class _Part:
    def __init__(self, mapped: Tensor, device: _Device) -> None:
        self._mapped, self._device = mapped, device

    def get_shape(self) -> list[int]:
        return list(self._mapped.shape)

    def __getitem__(self, index: Any) -> Tensor:
        return self._mapped[index].to(self._device, copy=True)


def load_file(filename: _Path, device: _Device = "cpu") -> dict[str, Tensor]:
    """The tensors of a file. On the CPU they are mapped, and writing to them leaves the file."""
    return {name: mapped.to(device) for name, mapped in safe_open(filename)._tensors.items()}


def load(data: bytes) -> dict[str, Tensor]:
    """The tensors in the bytes of a file."""
    return dict(_internal._read_safetensors(bytes(data))[0])


def save_file(tensors: Mapping[str, Tensor], filename: _Path, metadata: _Metadata = None) -> None:
    """Writes a file atomically. Tensors may have any strides, and may share memory."""
    _internal._write_safetensors(os.fsdecode(filename), dict(tensors), dict(metadata or {}))


def save(tensors: Mapping[str, Tensor], metadata: _Metadata = None) -> bytes:
    """The bytes of a file."""
    buffer = io.BytesIO()
    _internal._write_safetensors(buffer.write, dict(tensors), dict(metadata or {}))
    return buffer.getvalue()


def _identity(tensor: Tensor) -> object:
    """Equal for tensors that show the same elements, as tied weights do."""
    if not tensor.is_cpu or tensor.numel() == 0:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def save_model(model: Any, filename: _Path, metadata: _Metadata = None) -> None:
    """Saves a module's state, with tied weights only under their first name."""
    first: dict[object, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first.setdefault(_identity(tensor), (name, tensor))
    save_file(dict(first.values()), filename, metadata)


def load_model(
    model: Any, filename: _Path, strict: bool = True, device: _Device = "cpu"
) -> tuple[list[str], list[str]]:
    """Loads a module's state, and returns the missing and the unexpected names.

    One name of a tied weight stands for all.
    """
    state, own = load_file(filename, device), model.state_dict(keep_vars=True)
    found = {_identity(own[name]): state[name] for name in own.keys() & state.keys()}
    tied = {name: found[key] for name in own if (key := _identity(own[name])) in found}
    missing, unexpected = model.load_state_dict(tied | state, strict=strict)
    return list(missing), list(unexpected)
