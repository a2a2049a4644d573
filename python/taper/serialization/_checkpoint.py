"""A checkpoint is a safetensors file, whose metadata has a version, a checksum and a tree.

The checksum is the CRC-32 of the whole file with zeros for the checksum's own eight digits. Its key
sorts first, so it is always in the same place.
"""

import json
import os
from collections.abc import Callable
from typing import IO, Any

from .._C import Tensor, _internal
from ._source import Checksum, Place, Source, blameless, reporting_damage
from ._tree import Decoder, take_apart

VERSION = 2
CHECKSUM_KEY, TREE_KEY, VERSION_KEY = "taper.checksum", "taper.tree", "taper.version"

_BLANK = "0" * 8
_BEFORE_DIGITS = f'{{"__metadata__":{{"{CHECKSUM_KEY}":"'.encode()
_DIGITS_AT = 8 + len(_BEFORE_DIGITS)


class Writer:
    """An object that is ready to be written."""

    def __init__(self, obj: object) -> None:
        self.tensors, tree = take_apart(obj)
        self.tree = json.dumps(tree, separators=(",", ":"), allow_nan=False)

    def _emit(self, write: Callable[[bytes], object], digits: str = _BLANK) -> str:
        """Hands over the file with these digits, and returns the right ones for it."""
        checksum, is_first = Checksum(), True

        def take(piece: bytes) -> None:
            nonlocal is_first
            checksum.add(piece)
            write(_with_digits(piece, digits) if is_first else piece)
            is_first = False

        metadata = {CHECKSUM_KEY: _BLANK, TREE_KEY: self.tree, VERSION_KEY: str(VERSION)}
        _internal._write_safetensors(take, self.tensors, metadata)
        return f"{checksum.value:08x}"

    def write_to_path(self, path: str) -> None:
        """Replaces a file atomically."""

        def fill(descriptor: int) -> None:
            with open(descriptor, "wb", closefd=False) as file:
                if not os.path.isfile(descriptor):
                    return self.write_to_stream(file)
                digits = self._emit(file.write)
                file.seek(_DIGITS_AT)
                file.write(digits.encode())

        try:
            _internal._replace_file(path, fill)
        except OSError as error:
            error.filename = path
            raise

    def write_to_stream(self, file: IO[bytes]) -> None:
        """Never goes back, so it works out the checksum in a pass of its own."""

        def write(data: bytes) -> None:
            # An unbuffered file may take only a part.
            while (count := file.write(data)) is not None and count < len(data):
                if count == 0:
                    raise OSError("save: the file takes no more bytes")
                data = data[count:]

        digits = self._emit(lambda piece: None)
        if self._emit(write, digits) != digits:
            raise RuntimeError(
                "save: a tensor changed while it was being written, so the file will not load. "
                "Save a copy of it"
            )
        if hasattr(file, "flush"):
            file.flush()


def _with_digits(start: bytes, digits: str) -> bytes:
    return start[:_DIGITS_AT] + digits.encode() + start[_DIGITS_AT + len(digits) :]


def read(source: Source, place: Place) -> Any:
    """The object that a file stands for. A plain safetensors file stands for a dict."""
    start, metadata, entries = source.header("load")
    if not metadata.keys() & {CHECKSUM_KEY, TREE_KEY, VERSION_KEY}:
        return {entry.name: place(source.tensor(entry), "cpu") for entry in sorted(entries)}
    version = metadata.get(VERSION_KEY, "")
    if version.isdecimal() and version not in ("1", "2"):
        raise RuntimeError(
            f"load: {source.name} has format version {version[:20]}, and this taper reads "
            f"versions up to {VERSION}"
        )
    checksum = None if version == "1" and CHECKSUM_KEY not in metadata else Checksum()
    if checksum is not None:
        checksum.add(_with_digits(start, _BLANK))
    tensors = {entry.name: source.tensor(entry, checksum) for entry in entries}
    if checksum is not None and metadata.get(CHECKSUM_KEY) != f"{checksum.value:08x}":
        source.check_unchanged("load")
        raise RuntimeError(
            f"load: {source.name} is damaged, or was changed by another program: its checksum does "
            "not match. taper.safetensors.load_file gives its tensors as they now are"
        )
    return put_together(tensors, metadata, source.name, place)


def put_together(
    tensors: dict[str, Tensor], metadata: dict[str, str], name: str, place: Place
) -> Any:
    """The object for the contents of a checkpoint."""
    with reporting_damage(name):
        decoder = Decoder(tensors, blameless(place), int(metadata[VERSION_KEY]))
        return decoder.decode(json.loads(metadata[TREE_KEY]))
