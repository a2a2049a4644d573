"""Saving and loading checkpoints. Loading never runs code from the file. See docs/files.md."""

import io
import os
import pickle
from collections.abc import Callable, Mapping
from typing import IO, Any

from .. import _types
from .._C import Tensor, _internal
from . import _checkpoint
from ._objects import (
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    rebuild,
    safe_globals,
)
from ._record import Record
from ._source import Place, Source, blameless, reporting_damage

__all__ = [
    "Record",
    "add_safe_globals",
    "clear_safe_globals",
    "get_safe_globals",
    "load",
    "safe_globals",
    "save",
]

_File = str | os.PathLike[str] | IO[bytes]
_Location = str | _types.device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None

# The first pickle in a file from before PyTorch 1.6, in each protocol.
_LEGACY_STARTS = tuple(pickle.dumps(0x1950A86A20F9469CFC6C, protocol) for protocol in range(1, 6))
_OTHER_FORMATS = {
    b"\x80": "a plain pickle, and not a file from torch.save",
    b"\x1f\x8b": "a gzip file. Pass gzip.open(path)",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"<": "a web page or XML, which a failed download can leave",
    b"{": "JSON",
}


def save(obj: object, f: _File) -> None:
    """Writes tensors, numbers and strings in containers and modules, to a path or a binary file.

    A path is replaced atomically: if saving fails or is killed, the old file is still whole.
    """
    writer = _checkpoint.Writer(obj)
    if isinstance(f, (str, bytes, os.PathLike)):
        writer.write_to_path(os.fsdecode(f))
    else:
        writer.write_to_stream(f)


def load(
    f: _File,
    map_location: _Location = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Reads what `taper.save` or `torch.save` wrote, or a safetensors, .npy or .npz file.

    `map_location` is a device, a dict from saved devices to new ones, or a function of a CPU tensor
    and its saved device. With `mmap`, tensors stay in a mapping of the file where they can.
    Only data is ever read, so both values of `weights_only` are as safe. A module or a `Namespace`
    gets its class if that is already imported, and so does an object of a class in `safe_globals`.
    Any other becomes a `Record`.
    """
    place = _placer(map_location)
    if isinstance(f, (str, bytes, os.PathLike)):
        with open(f, "rb") as file:
            return _load(Source.of(file, repr(os.fsdecode(f)), bool(mmap)), place)
    if mmap:
        raise ValueError("load: mmap needs a path, got a file object")
    source = Source.of(f, "the file")
    result = _load(source, place)
    if source.file is f:
        f.seek(0, io.SEEK_END)
    return result


def _load(source: Source, place: Place) -> Any:
    start = source.read(0, 512)
    # A header's length can look like any signature, but only safetensors has a brace after it.
    if start[4:9] == b"\0\0\0\0{":
        result = _checkpoint.read(source, place)
    elif start.startswith(b"PK"):
        with reporting_damage(source.name):
            result = _load_zip(source, place)
    elif start.startswith(_LEGACY_STARTS):
        from . import _torch_file

        with reporting_damage(source.name):
            result = _torch_file.read_legacy(source, place)
    elif start.startswith(b"\x93NUMPY"):
        result = place(_internal._read_npy(source.read(0, source.size)), "cpu")
    else:
        _refuse_other_formats(start, source)
        result = _checkpoint.read(source, place)
    source.check_unchanged("load")
    return rebuild(result, source.name)


def _refuse_other_formats(start: bytes, source: Source) -> None:
    """Leaves to the safetensors reader what is short, what could be its own, and Git LFS."""
    if len(start) < 9 or not any(start[4:8]) or start.startswith(b"version https://git-lfs"):
        return
    if any(legacy.startswith(start) for legacy in _LEGACY_STARTS):
        raise RuntimeError(f"load: {source.name} is truncated: it has only {len(start)} bytes")
    kinds = [kind for signature, kind in _OTHER_FORMATS.items() if start.startswith(signature)]
    if start[257:262] == b"ustar":
        kinds = ["a tar archive. If an early PyTorch wrote it, save it again with a newer one"]
    raise RuntimeError(
        f"load: {source.name} is not a checkpoint, or a PyTorch, safetensors, .npy or .npz file. "
        + (f"It looks like {kinds[0]}" if kinds else f"It starts with {start[:16]!r}")
    )


def _load_zip(source: Source, place: Place) -> Any:
    from . import _archive, _numpy_files, _torch_file

    archive = _archive.Archive(source)
    if all(name.endswith(".npy") for name in archive.entries):
        return _numpy_files.read_npz(archive, source, blameless(place))
    pickles = [name for name in archive.entries if name.rpartition("/")[2] == "data.pkl"]
    if len(pickles) != 1:
        names = [name[:100] for name in archive.entries][:3]
        raise archive.refusal(
            f"is a zip file that neither torch.save nor numpy.savez wrote. Its entries include "
            f"{names}: unpack it first"
        )
    return _torch_file.read_zip(archive, pickles[0].removesuffix("data.pkl"), source, place)


def _placer(location: _Location) -> Place:
    if isinstance(location, (str, _types.device)):
        device = _types.device(location)
        return lambda tensor, saved: tensor.to(device)
    if not (location is None or callable(location) or isinstance(location, Mapping)):
        raise TypeError(f"load: needs a device, dict or function as map_location, got {location!r}")
    moves = (
        {str(old): new for old, new in location.items()} if isinstance(location, Mapping) else {}
    )

    def place(tensor: Tensor, saved: str) -> Tensor:
        if saved in moves:
            return tensor.to(moves[saved])
        if callable(location) and (moved := location(tensor, saved)) is not None:
            return moved
        # What was on a device that taper lacks stays on the CPU.
        return tensor.to(saved) if saved.partition(":")[0] in ("lazy", "xpu", "xla") else tensor

    return place
