"""The safetensors format, with the functions of the `safetensors` package's `torch` module."""

from __future__ import annotations

import io
import os
import weakref
from collections.abc import Mapping
from typing import Any

from . import _types
from ._C import Tensor, _internal
from .serialization._sharing import identity
from .serialization._source import Entry, Source, Span

__all__ = ["load", "load_file", "load_model", "safe_open", "save", "save_file", "save_model"]

_Path = str | os.PathLike[str]
_Device = str | _types.device
_Metadata = Mapping[str, str] | None


class safe_open:
    """An open file, of which only the parts that are asked for are read."""

    def __init__(self, filename: _Path, framework: str = "pt", device: _Device = "cpu") -> None:
        if framework not in ("pt", "torch", "pytorch", "taper"):
            raise ValueError(f"safe_open: gives only taper's tensors, got framework={framework!r}")
        self._path, self._device = os.path.abspath(filename), _types.device(device)
        file = open(filename, "rb")
        weakref.finalize(self, file.close)
        self._source = Source.of(file, repr(os.fsdecode(filename)))
        _, self._metadata, entries = self._source.header("safe_open")
        self._entries = {entry.name: entry for entry in entries}

    def __enter__(self) -> safe_open:
        return self

    def __exit__(self, *exception: object) -> None:
        """The file stays open as long as this object or any slice of it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return safe_open, (self._path, "pt", self._device)

    def keys(self) -> list[str]:
        """The tensors' names, sorted."""
        return sorted(self._entries)

    def metadata(self) -> dict[str, str] | None:
        """The file's map of strings, if it has one."""
        return dict(self._metadata) or None

    def get_tensor(self, name: str) -> Tensor:
        """A copy of one tensor."""
        try:
            return self._source.tensor(self._entries[name]).to(self._device)
        finally:
            self._source.check_unchanged("safe_open")

    def get_slice(self, name: str) -> _Part:
        """One tensor, of which indexing copies a part."""
        return _Part(self, self._entries[name])


class _Part:
    def __init__(self, file: safe_open, entry: Entry) -> None:
        self._file, self._entry = file, entry

    def get_shape(self) -> list[int]:
        return list(self._entry.shape)

    def __getitem__(self, index: Any) -> Tensor:
        source, (name, encoding, shape, begin, end) = self._file._source, self._entry
        source.check_unchanged("safe_open")
        # Each element is indexed as its bytes, so it need not be aligned or of one of our dtypes.
        stored = source.map()[begin:end].view(*shape, _internal._encoding_width(encoding))
        part = stored[(*(index if isinstance(index, tuple) else (index,)), slice(None))]
        span = Span(part.clone(memory_format="contiguous_format"), 0)
        return span.decode(encoding, part.shape[:-1], source.name_of(name)).to(self._file._device)


def _tensors_of(source: Source, op: str, device: _Device) -> dict[str, Tensor]:
    _, _, entries = source.header(op)
    tensors = {entry.name: source.tensor(entry).to(device) for entry in entries}
    source.check_unchanged(op)
    return dict(sorted(tensors.items()))


def load_file(filename: _Path, device: _Device = "cpu", *, mmap: bool = False) -> dict[str, Tensor]:
    """Copies of the tensors of a file. With `mmap` they stay in a private mapping of it instead."""
    with open(filename, "rb") as file:
        return _tensors_of(Source.of(file, repr(os.fsdecode(filename)), mmap), "load_file", device)


def load(data: bytes) -> dict[str, Tensor]:
    """The tensors in the bytes of a file."""
    return _tensors_of(Source(bytes(data), "the file"), "safetensors.load", "cpu")


def _checked(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    for name, tensor in tensors.items():
        if isinstance(tensor, Tensor) and tensor.dtype not in _types.DTYPES:
            raise TypeError(f"safetensors: cannot write {name!r} as {tensor.dtype}. Use taper.save")
    return dict(tensors)


def save_file(tensors: Mapping[str, Tensor], filename: _Path, metadata: _Metadata = None) -> None:
    """Writes a file atomically. Tensors may have any strides, and may share memory."""
    _internal._write_safetensors(os.fsdecode(filename), _checked(tensors), dict(metadata or {}))


def save(tensors: Mapping[str, Tensor], metadata: _Metadata = None) -> bytes:
    """The bytes of a file."""
    buffer = io.BytesIO()
    _internal._write_safetensors(buffer.write, _checked(tensors), dict(metadata or {}))
    return buffer.getvalue()


def save_model(model: Any, filename: _Path, metadata: _Metadata = None) -> None:
    """Saves a module's state, with tied weights only under their first name."""
    first: dict[object, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        first.setdefault(identity(tensor), (name, tensor))
    save_file(dict(first.values()), filename, metadata)


def load_model(
    model: Any, filename: _Path, strict: bool = True, device: _Device = "cpu"
) -> tuple[list[str], list[str]]:
    """Loads a module's state, and returns the missing and the unexpected names.

    One name of a tied weight stands for all.
    """
    state, own = load_file(filename, device), model.state_dict(keep_vars=True)
    found = {identity(own[name]): state[name] for name in own.keys() & state.keys()}
    tied = {name: found[key] for name in own if (key := identity(own[name])) in found}
    missing, unexpected = model.load_state_dict(tied | state, strict=strict)
    return list(missing), list(unexpected)
