"""The file that is being read, and how to report what is wrong with it."""

import contextlib
import io
import os
import stat
import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from pickle import UnpicklingError
from typing import IO, Any, NamedTuple

from .._C import Tensor, _internal

# Moves a CPU tensor to where it belongs, given the device that it was saved from.
Place = Callable[[Tensor, str], Tensor]

MAX_HEADER_BYTES = 100_000_000
_PIECE_BYTES = 1 << 18
# What a parser raises when its input is not what it counts on.
_SIGNS_OF_DAMAGE = (
    *(struct.error, zlib.error, EOFError, RuntimeError, ValueError, TypeError),
    *(LookupError, AttributeError, ArithmeticError, UnpicklingError),
)


class NotDamage(Exception):
    """Carries an error, its only argument, out of `reporting_damage` as it is."""


@contextlib.contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Blames the file for the errors of a parser."""
    try:
        yield
    except NotDamage as carrier:
        raise carrier.args[0] from None
    except MemoryError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        cause = f"it refers to {error}" if isinstance(error, KeyError) else str(error)
        raise RuntimeError(f"load: {name} is truncated or damaged: {cause[:300]}") from error


def blameless(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose errors say nothing about whether the file is sound."""

    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise NotDamage(error) from None

    return call


class Checksum:
    """The CRC-32 of some bytes, which come a piece at a time."""

    def __init__(self) -> None:
        self.value = 0

    def add(self, data: bytes) -> bytes:
        """Returns `data`."""
        self.value = zlib.crc32(data, self.value)
        return data


class Span(NamedTuple):
    """Bytes from an offset in a tensor's storage."""

    memory: Tensor
    offset: int

    def decode(
        self, encoding: str, shape: Sequence[int], name: str, is_big_endian: bool = False
    ) -> Tensor:
        """The elements, on the same memory if they are fit to use. `name` is for errors."""
        return _internal._decode(self.memory, self.offset, encoding, shape, is_big_endian, name)


class Entry(NamedTuple):
    """A tensor in a safetensors file."""

    name: str
    encoding: str
    shape: Sequence[int]
    begin: int
    end: int


class Source:
    """A regular file or bytes, which several threads may read at once."""

    def __init__(self, file: IO[bytes] | bytes, name: str, mmap: bool = False) -> None:
        self.name = name
        self._data = file if isinstance(file, bytes) else None
        self.file: IO[bytes] = io.BytesIO(file) if isinstance(file, bytes) else file
        self._stamp = self._read_stamp()
        self.size = self._stamp[0]
        self._mapping = self.map() if mmap and self._data is None else None

    @classmethod
    def of(cls, file: IO[bytes], name: str, mmap: bool = False) -> "Source":
        """The rest of a file object, which is left at its end."""
        if type(file) is io.BufferedReader and type(file.raw) is io.FileIO:
            if stat.S_ISREG(os.fstat(file.fileno()).st_mode) and file.tell() == 0:
                return cls(file, name, mmap)
        if isinstance(file, io.TextIOBase) or not isinstance(data := file.read(), bytes):
            raise TypeError("load: needs a file that was opened in binary mode")
        return cls(data, name)

    def _read_stamp(self) -> tuple[int, int]:
        if self._data is not None:
            return len(self._data), 0
        status = os.fstat(self.file.fileno())
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self, op: str) -> None:
        """Raises if something has written into the file since it was opened."""
        if self._read_stamp() != self._stamp:
            raise RuntimeError(f"{op}: {self.name} was overwritten while it was open for reading")

    def map(self) -> Tensor:
        """All of the bytes. Those of a file are read as they are used."""
        if self._data is not None:
            return _internal._from_bytes(self._data)
        return _internal._map_file(self.file.fileno(), str(self.file.name))

    def read(self, begin: int, count: int) -> bytes:
        """Some bytes, or fewer at the end of the file."""
        if self._data is not None:
            return self._data[begin : begin + count]
        return b"".join(self._pieces(begin, min(begin + count, self.size), 1 << 30))

    def _pieces(self, begin: int, end: int, limit: int) -> Iterator[bytes]:
        while begin < end and (
            piece := os.pread(self.file.fileno(), min(end - begin, limit), begin)
        ):
            begin += len(piece)
            yield piece

    def span(self, begin: int, count: int, checksum: Checksum | None = None) -> Span:
        """Some bytes in a tensor of their own, or in the mapping. The checksum sees them all."""
        if not 0 <= count <= self.size - begin:
            raise EOFError(f"it ends within the {count} bytes from {begin}")
        end = begin + count
        if self._mapping is not None:
            # Reading the file, and not the mapping, leaves the pages out of this process.
            if checksum is not None:
                for piece in self._pieces(begin, end, _PIECE_BYTES):
                    checksum.add(piece)
            return Span(self._mapping, begin)

        def read(wanted: int) -> bytes:
            nonlocal begin
            piece = self.read(begin, wanted)
            begin += len(piece)
            return piece if checksum is None else checksum.add(piece)

        return Span(_internal._read_bytes(read, count), 0)

    def header(self, op: str) -> tuple[bytes, dict[str, str], list[Entry]]:
        """The start of a safetensors file, its metadata, and its tensors in the file's order."""
        length = int.from_bytes(self.read(0, 8), "little")
        # Of a file in another format, a few bytes are enough for the error.
        start = self.read(0, 8 + length if length <= MAX_HEADER_BYTES else 64)
        metadata, entries = _internal._read_safetensors_header(start, self.size, op, self.name)
        return start, metadata, [Entry(*entry) for entry in entries]

    def tensor(self, entry: Entry, checksum: Checksum | None = None) -> Tensor:
        """A tensor of a safetensors file."""
        span = self.span(entry.begin, entry.end - entry.begin, checksum)
        return span.decode(entry.encoding, entry.shape, self.name_of(entry.name))

    def name_of(self, part: str) -> str:
        """What errors call a part of the file."""
        return f"{part[:100]!r} in {self.name}"
