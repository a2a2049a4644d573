"""NumPy's arrays in pickles, and its .npz files."""

import ast
import io
import math
import re
from collections.abc import Callable
from typing import Any

import numpy

from .._C import _internal
from ._archive import Archive
from ._record import Record
from ._source import NotDamage, Place, Source
from ._tree import is_plain_numpy_dtype
from ._unpickler import Names, Unpickler, as_bytes, integers, sequence, text


def _dtype(record: Record, state: Any) -> Any:
    # Another library's dtype is named by its class.
    if not isinstance(name := sequence(record.pickled_args)[0], str):
        return NotImplemented
    code = text(state[1]) + name
    if code[1:2] in ("m", "M"):
        unit, count = sequence(sequence(state[-1])[1])[:2]
        unit = as_bytes(unit).decode()
        code += "" if unit == "generic" else f"[{count:d}{unit}]"
    if code[1:] in ("O4", "O8"):
        return numpy.dtype(object)
    return numpy.dtype(code) if is_plain_numpy_dtype(code) else NotImplemented


def _array(data: Any, dtype: Any, shape: Any, order: Any = "C", axes: Any = None) -> Any:
    if not isinstance(dtype, numpy.dtype):
        return NotImplemented
    shape = integers(shape)
    if dtype.hasobject:
        array = numpy.empty(len(sequence(data)), object)
        for index, item in enumerate(data):
            array[index] = item
        return array.reshape(shape)
    if dtype.itemsize == 0 and math.prod(shape) == 1:
        return numpy.zeros(shape, dtype)
    elements = numpy.frombuffer(bytearray(as_bytes(data)), dtype)
    if axes is not None:
        return elements.reshape(shape).transpose(integers(axes))
    return elements.reshape(shape, order="F" if order == "F" else "C")


def _finished_array(record: Record, state: Any) -> Any:
    _, shape, dtype, is_fortran, data = sequence(state)
    return _array(data, dtype, shape, "F" if is_fortran is True else "C")


def _scalar(dtype: Any, data: Any) -> Any:
    array = _array(data, dtype, ())
    return array if array is NotImplemented else array[()]


def _reconstruct(kind: Any, shape: Any, code: Any) -> Record:
    # A subclass may have more state than an array does, and so it stays a record.
    is_plain = kind.pickled_class in ("numpy.ndarray", "numpy.memmap", "numpy.matrix")
    return Record("numpy.ndarray" if is_plain else kind.pickled_class, ())


_BUILDERS: dict[str, Callable[..., Any]] = {
    "multiarray.scalar": _scalar,
    "multiarray._reconstruct": _reconstruct,
    "numeric._frombuffer": _array,
}
NAMES = Names(
    builders={
        f"numpy.{core}.{name}": builder
        for core in ("core", "_core")
        for name, builder in _BUILDERS.items()
    },
    finishers={"numpy.dtype": _dtype, "numpy.ndarray": _finished_array},
)

_TENSOR_DTYPE = re.compile(rb"""['"]descr['"]: *['"][<>|=]?(?:b1|[iu][1248]|f[248]|c8|c16)['"]""")
_OBJECT_DTYPE = re.compile(rb"""['"]descr['"]:.*['"]\|O['"]""")


def read_npz(archive: Archive, source: Source, place: Place) -> dict[str, Any]:
    """Tensors for the arrays of numbers that a tensor can hold, and arrays for the rest."""
    arrays = {}
    for name in archive.entries:
        data = archive.read(name)
        width = 2 if data[6:7] == b"\1" else 4
        end = 8 + width + int.from_bytes(data[8 : 8 + width], "little")
        header = data[: min(end, 1 << 16)]
        if _TENSOR_DTYPE.search(header):
            try:
                tensor = _internal._read_npy(data)
            except RuntimeError as error:
                cause = str(error).removeprefix("npy.parse: the file: ")
                raise NotDamage(type(error)(f"load: {source.name_of(name)}: {cause}")) from None
            array = place(tensor, "cpu")
        elif _OBJECT_DTYPE.search(header):
            array = Unpickler(NAMES).load(io.BytesIO(data[end:]), len(data))
        else:
            array = _other_array(data, end)
        arrays[name.removesuffix(".npy")] = array
    return arrays


def _other_array(data: bytes, end: int) -> Any:
    """Text, times and records. NumPy's own reader allocates whatever size a header claims."""
    try:
        source = data[10 if data[6] == 1 else 12 : end].decode("utf-8" if data[6] > 2 else "latin1")
        header = ast.literal_eval(source[: 1 << 16].strip())
    except (SyntaxError, MemoryError) as error:
        raise ValueError(f"an array's header cannot be read: {error}") from None
    dtype = numpy.lib.format.descr_to_dtype(header["descr"])
    if dtype.hasobject:
        raise ValueError("an array of objects is not a pickle")
    return _array(data[end:], dtype, header["shape"], "F" if header["fortran_order"] else "C")
