"""Reads the files of `torch.save`: a zip of one pickle, and of the bytes of each storage."""

import dataclasses
import io
import math
import struct
import zipfile
from pickle import UnpicklingError
from typing import IO, Any

import taper

from .._C import Tensor, _internal
from ._checkpoint import DTYPES_BY_NAME, Place, numpy_dtype
from ._unpickler import Builder, Unfinished, Unpickler, sequence

MAX_PICKLE_BYTES = 100_000_000
_MAX_RANK = 64

_STORAGE_DTYPES = {
    "Bool": taper.bool,
    "Byte": taper.uint8,
    "Char": taper.int8,
    "Short": taper.int16,
    "Int": taper.int32,
    "Long": taper.int64,
    "Half": taper.float16,
    "BFloat16": taper.bfloat16,
    "Float": taper.float32,
    "Double": taper.float64,
    "ComplexFloat": taper.complex64,
    "ComplexDouble": taper.complex128,
}
_DAMAGE = (
    *(zipfile.BadZipFile, struct.error, EOFError, RuntimeError, ValueError, TypeError),
    *(LookupError, AttributeError, ArithmeticError),
)


def read(file: IO[bytes], name: str, place: Place) -> Any:
    """The object in the file. `name` is for errors."""
    size = file.seek(0, io.SEEK_END)
    try:
        with zipfile.ZipFile(file) as archive:
            return _Reader(archive, size, place).read()
    except UnpicklingError as error:
        raise UnpicklingError(f"load: {name}: {error}") from None
    except _DAMAGE as error:
        raise RuntimeError(
            f"load: {name} is truncated, damaged or not from torch.save: {error}"
        ) from error


@dataclasses.dataclass(frozen=True, eq=False)
class _Storage:
    elements: Tensor


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, size: int, place: Place) -> None:
        self._archive, self._place = archive, place
        entries = archive.infolist()
        if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries):
            raise ValueError("its entries are compressed")
        claimed = sum(max(entry.file_size, entry.compress_size) for entry in entries)
        if claimed > size or any(not 0 <= entry.header_offset < size for entry in entries):
            raise ValueError(f"its entries do not fit its {size} bytes")
        self._entries = {entry.filename.partition("/")[2]: entry for entry in entries}
        if "constants.pkl" in self._entries:
            raise UnpicklingError("it is a TorchScript program, and taper reads only data")
        self._is_big_endian = "byteorder" in self._entries and self._entry("byteorder") == b"big"
        self._storages: dict[str, _Storage] = {}

    def read(self) -> Any:
        return Unpickler(_NAMES, self._storage).load(self._entry("data.pkl", MAX_PICKLE_BYTES))

    def _entry(self, name: str, limit: float = math.inf) -> bytes:
        if name not in self._entries:
            raise ValueError(f"it has no entry {name[:100]!r}")
        if (size := self._entries[name].file_size) > limit:
            raise ValueError(f"{name} has {size} bytes, past the limit of {limit}")
        return self._archive.read(self._entries[name])

    def _storage(self, reference: Any) -> _Storage:
        _, dtype, key, location, count = sequence(reference)
        if tuple(map(type, (dtype, key, location, count))) != (taper.dtype, str, str, int):
            raise ValueError("a storage is not described by a type, a key, a device and a size")
        if key not in self._storages:
            data = self._entry(f"data/{key}")
            if len(data) != count * dtype.itemsize:
                raise ValueError(f"storage {key} has {len(data)} bytes for {count} of {dtype}")
            elements = _internal._decode_vector(data, dtype, self._is_big_endian)
            self._storages[key] = _Storage(self._place(elements, location))
        return self._storages[key]


def _integers(items: Any) -> tuple[int, ...]:
    if len(sequence(items)) > _MAX_RANK or any(type(item) is not int for item in items):
        raise ValueError(f"a shape or strides must be at most {_MAX_RANK} integers")
    return tuple(items)


def _tensor(
    storage: _Storage,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: object = None,
    flags: dict[str, bool] | None = None,
) -> Tensor:
    shape, strides = _integers(shape), _integers(strides)
    tensor = storage.elements.as_strided(shape, strides, offset)
    # PyTorch defers conjugation and negation, and saves that it has.
    if flags and tensor.numel() > storage.elements.numel():
        raise ValueError("a deferred conjugate or negative is larger than its storage")
    tensor = tensor.conj() if flags and flags.get("conj") else tensor
    tensor = -tensor if flags and flags.get("neg") else tensor
    return tensor.detach().requires_grad_(requires_grad)


def _parameter(data: Tensor, requires_grad: bool, hooks: object, state: object = None) -> Tensor:
    return taper.nn.Parameter(data, requires_grad)


def _device(kind: str, index: int | None = None) -> taper.device:
    return taper.device(kind, index) if kind in ("meta", "xpu") else taper.device("cpu")


class _NumpyDType(Unfinished):
    def __init__(self, code: str, *options: object) -> None:
        self._code = code

    def finish(self, state: Any) -> Any:
        return numpy_dtype("".join((state[1], self._code)))


class _NumpyArray(Unfinished):
    def __init__(self, *placeholders: object) -> None:
        pass

    def finish(self, state: Any) -> Any:
        _, shape, dtype, is_fortran, data = state
        return _numpy_array(data, dtype, shape, "F" if is_fortran is True else "C")


def _numpy_array(data: bytes, dtype: Any, shape: Any, order: Any = "C") -> Any:
    import numpy

    elements = numpy.frombuffer(bytearray(memoryview(data)), numpy_dtype(dtype.str))
    return elements.reshape(_integers(shape), order=order)


_NUMPY_NAMES = {
    "multiarray.scalar": Builder(lambda dtype, data: _numpy_array(data, dtype, ())[()]),
    "multiarray._reconstruct": Builder(_NumpyArray),
    "numeric._frombuffer": Builder(_numpy_array),
}
_NAMES = {
    "torch._utils._rebuild_tensor": Builder(_tensor),
    "torch._utils._rebuild_tensor_v2": Builder(_tensor),
    "torch._utils._rebuild_parameter": Builder(_parameter),
    "torch._utils._rebuild_parameter_with_state": Builder(_parameter),
    "torch.Size": Builder(lambda sizes: taper.Size(_integers(sizes))),
    "torch.device": Builder(_device),
    **{f"torch.{name}": dtype for name, dtype in DTYPES_BY_NAME.items()},
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGE_DTYPES.items()},
    "numpy.dtype": Builder(_NumpyDType),
    "numpy.ndarray": "ndarray",
    **{
        f"numpy.{core}.{name}": item
        for core in ("core", "_core")
        for name, item in _NUMPY_NAMES.items()
    },
}
