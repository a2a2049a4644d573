"""Saving and loading checkpoints. Loading never runs code from the file. See docs/files.md."""

import io
import os
from collections.abc import Callable, Mapping
from typing import IO, Any

from .. import _types
from .._C import Tensor, _internal
from . import _checkpoint

__all__ = ["load", "save"]

_File = str | os.PathLike[str] | IO[bytes]
_Location = str | _types.device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None


def save(obj: object, f: _File) -> None:
    """Writes tensors, numbers and strings in nested containers, to a path or a binary file.

    A path is replaced atomically: if saving fails or is killed, the old file is still whole.
    """
    tensors, metadata = _checkpoint.take_apart(obj)
    if isinstance(f, (str, bytes, os.PathLike)):
        _internal._write_safetensors(os.fsdecode(f), tensors, metadata)
        return

    def write(data: bytes) -> None:
        # An unbuffered file may take only a part.
        while (count := f.write(data)) is not None and count < len(data):
            if count == 0:
                raise OSError("save: the file takes no more bytes")
            data = data[count:]

    _internal._write_safetensors(write, tensors, metadata)
    if hasattr(f, "flush"):
        f.flush()


def load(
    f: _File,
    map_location: _Location = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Reads what `taper.save` or `torch.save` wrote, a safetensors file or a .npy file.

    `map_location` is a device, a dict from saved devices to new ones, or a function of a CPU tensor
    and its saved device. With `mmap`, a checkpoint's tensors stay mapped rather than being copied.
    Only data is ever read, so both values of `weights_only` are as safe.
    """
    place = _placer(map_location)
    if not isinstance(f, (str, bytes, os.PathLike)):
        if mmap:
            raise ValueError("load: mmap needs a path, got a file object")
        data = f.read()
        if not isinstance(data, bytes):
            raise TypeError("load: needs a file that was opened in binary mode")
        return _load(io.BytesIO(data), data, "the file", place, copies=False)
    path = os.fsdecode(f)
    with open(path, "rb") as file:
        if os.path.isfile(path):
            return _load(file, path, repr(path), place, copies=not mmap)
        data = file.read()
    return _load(io.BytesIO(data), data, repr(path), place, copies=False)


def _load(
    file: IO[bytes], source: str | bytes, name: str, place: _checkpoint.Place, copies: bool
) -> Any:
    start = file.read(10)
    # A header's length can look like either signature, but only safetensors has a brace there.
    if start[4:9] != b"\0\0\0\0{":
        if start.startswith(b"PK"):
            from . import _torch_file

            return _torch_file.read(file, name, place)
        if start.startswith(b"\x93NUMPY"):
            return place(_internal._read_npy(source), "cpu")
        if start[:1] == b"\x80" and start[1:2] in b"\2\3\4\5" and any(start[4:8]):
            raise RuntimeError(
                f"load: {name} is a bare pickle, such as PyTorch wrote before version 1.6. "
                "Save it again with a newer PyTorch"
            )
    tensors, metadata = _internal._read_safetensors(source)
    if copies:
        tensors = {key: tensor.clone() for key, tensor in tensors.items()}
    return _checkpoint.put_together(tensors, metadata, name, place)


def _placer(location: _Location) -> _checkpoint.Place:
    def place(tensor: Tensor, saved: str) -> Tensor:
        if isinstance(location, (str, _types.device)):
            return tensor.to(location)
        if isinstance(location, Mapping) and saved in location:
            return tensor.to(location[saved])
        if callable(location) and (moved := location(tensor, saved)) is not None:
            return moved
        # What was on a device that taper lacks stays on the CPU.
        return tensor.to(saved) if saved.partition(":")[0] in ("lazy", "xpu") else tensor

    if not (location is None or callable(location)) and not isinstance(
        location, (str, _types.device, Mapping)
    ):
        raise TypeError(f"load: needs a device, dict or function as map_location, got {location!r}")
    return place
