"""Zip files, whose stored entries are read straight into tensors or left in the mapping."""

import contextlib
import struct
import zipfile
from collections.abc import Iterator

from .._C import _internal
from ._source import Checksum, NotDamage, Source, Span

# Deflate cannot shrink anything further than this.
_MAX_RATIO = 1032
_LOCAL_HEADER = struct.Struct("<4s22xHH")


@contextlib.contextmanager
def _zip_errors() -> Iterator[None]:
    try:
        yield
    except zipfile.BadZipFile as error:
        raise ValueError(str(error)) from error


class Archive:
    """The entries of a zip file. A damaged one raises any of Python's usual exceptions."""

    def __init__(self, source: Source) -> None:
        self._source = source
        with _zip_errors():
            self._zip = zipfile.ZipFile(source.file)
        entries = [entry for entry in self._zip.infolist() if not entry.filename.endswith("/")]
        self.entries = {entry.filename: entry for entry in entries}
        for entry in entries:
            ratio = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: _MAX_RATIO}.get(
                entry.compress_type
            )
            if ratio is None or entry.flag_bits & 1:
                raise self.refusal(
                    "is a zip file that is encrypted, or compressed by another method than deflate"
                )
            is_inside = 0 <= entry.header_offset < source.size
            if not is_inside or entry.file_size > entry.compress_size * ratio:
                raise ValueError(f"{entry.filename[:100]!r} does not fit its place")
        if sum(entry.compress_size for entry in entries) > source.size:
            raise ValueError(f"its entries do not fit its {source.size} bytes")
        # PyTorch can be told to write zeros in place of checksums.
        self._has_checksums = any(entry.CRC for entry in entries)

    def refusal(self, reason: str) -> NotDamage:
        """The error for a sound file that cannot be read."""
        return NotDamage(RuntimeError(f"load: {self._source.name} {reason}"))

    def read(self, name: str) -> bytes:
        """An entry's bytes."""
        entry = self.entries[name]
        if entry.compress_type != zipfile.ZIP_STORED:
            with _zip_errors(), self._zip.open(entry) as file:
                return file.read(entry.file_size + 1)
        checksum = Checksum()
        data = checksum.add(self._source.read(self._start_of(entry), entry.file_size))
        self._verify(entry, checksum)
        return data

    def span(self, name: str) -> Span:
        """An entry's bytes, in a tensor."""
        entry = self.entries[name]
        if entry.compress_type != zipfile.ZIP_STORED:
            with _zip_errors(), self._zip.open(entry) as file:
                return Span(_internal._read_bytes(file.read, entry.file_size), 0)
        checksum = Checksum()
        span = self._source.span(self._start_of(entry), entry.file_size, checksum)
        self._verify(entry, checksum)
        return span

    def _start_of(self, entry: zipfile.ZipInfo) -> int:
        header = self._source.read(entry.header_offset, _LOCAL_HEADER.size)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        if signature != b"PK\3\4":
            raise ValueError(f"{entry.filename[:100]!r} is not where the directory says")
        return int(entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length)

    def _verify(self, entry: zipfile.ZipInfo, checksum: Checksum) -> None:
        if self._has_checksums and checksum.value != entry.CRC:
            raise ValueError(f"the checksum of {entry.filename[:100]!r} does not match")
