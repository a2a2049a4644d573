"""Reads the files of `torch.save`: one pickle, and the bytes of each storage that it refers to.

Since PyTorch 1.6 those are the entries of a zip file. Before, a file was five pickles (a signature,
a version, a description of the machine, the object, and the storages' keys), followed by each
storage as its number of elements in eight bytes and then the elements.
"""

import io
import zipfile
from collections.abc import Callable
from typing import Any

import taper

from .._C import Tensor, _internal
from . import _numpy_files
from ._archive import Archive
from ._record import Record
from ._source import Place, Source, Span, blameless
from ._tree import DTYPES_BY_NAME, sparse_from_file
from ._unpickler import Names, Unpickler, give_state, integers, sequence, text

MAX_INFLATED_PICKLE_BYTES = 100_000_000

# Any other kind of storage is bytes, and each tensor on it says what they mean.
_STORAGE_ENCODINGS = {
    "BoolStorage": "bool",
    "CharStorage": "int8",
    "ShortStorage": "int16",
    "IntStorage": "int32",
    "LongStorage": "int64",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "FloatStorage": "float32",
    "DoubleStorage": "float64",
    "ComplexFloatStorage": "complex64",
    "ComplexDoubleStorage": "complex128",
    "QInt8Storage": "int8",
    "QInt32Storage": "int32",
}
_PACKED_STORAGES = ("QUInt4x2Storage", "QUInt2x4Storage")


def read_zip(archive: Archive, folder: str, source: Source, place: Place) -> Any:
    """The object in a zip file, whose entries' names start with `folder`."""
    if folder + "constants.pkl" in archive.entries:
        raise archive.refusal("is a TorchScript program. Save its state_dict() with torch.save")
    entry = archive.entries[folder + "data.pkl"]
    if entry.compress_type != zipfile.ZIP_STORED and entry.file_size > MAX_INFLATED_PICKLE_BYTES:
        raise archive.refusal(
            f"has a compressed pickle of {entry.file_size} bytes, which is past the limit of "
            f"{MAX_INFLATED_PICKLE_BYTES}"
        )
    data = archive.read(entry.filename)
    return zip_reader(archive, folder, source, place).load(io.BytesIO(data), len(data))


def zip_reader(archive: Archive, folder: str, source: Source, place: Place) -> Unpickler:
    """An unpickler that finds storages in a zip file."""

    def span_of(key: str, count: int) -> Span:
        name = f"{folder}data/{key}"
        if (size := archive.entries[name].file_size) != count:
            raise ValueError(f"storage {key} has {size} bytes, and needs {count}")
        return archive.span(name)

    order = folder + "byteorder"
    is_big_endian = order in archive.entries and archive.read(order) == b"big"
    return _Reader(span_of, source, place, is_big_endian).unpickler


def read_legacy(source: Source, place: Place) -> Any:
    """The object in a file from before zip."""
    file, sizes = source.file, {}

    def note(reference: Any) -> Any:
        if sequence(reference)[0] == "module":
            return reference[1]
        kind, key, _, count = _described(reference)
        sizes[key] = count, _internal._encoding_width(_STORAGE_ENCODINGS.get(kind, "uint8"))
        return None

    file.seek(0)
    for _ in range(3):
        Unpickler(Names()).load(file, source.size)
    # Only the pickle says how wide each storage's elements are, so it is read twice.
    start = file.tell()
    Unpickler(Names(), note).load(file, source.size)
    keys, position, extents = sequence(Unpickler(Names()).load(file, source.size)), file.tell(), {}
    for key in map(text, keys):
        count, width = sizes[key]
        if source.read(position, 8) != count.to_bytes(8, "little"):
            raise ValueError(f"storage {key} does not start with its length")
        extents[key] = position + 8, count * width
        position += 8 + count * width

    def span_of(key: str, count: int) -> Span:
        if extents[key][1] != count:
            raise ValueError(f"storage {key} has two sizes")
        return source.span(*extents[key])

    file.seek(start)
    return _Reader(span_of, source, place, False).unpickler.load(file, source.size)


def _described(reference: Any) -> tuple[str, str, str, int]:
    """A storage's class, key, device and number of elements."""
    _, kind, key, location, count = sequence(reference)[:5]
    if tuple(map(type, (kind, key, location, count))) != (Record, str, str, int):
        raise ValueError("a storage is not described by a type, a key, a device and a size")
    return kind.pickled_class.rpartition(".")[2], key, location, count


class _Storage:
    """A pickle sees it as `elements`, a vector that is on its device unless it is mere bytes."""

    def __init__(self, span: Span, size: int, kind: str, location: str, name: str) -> None:
        self.span: Span | None = span
        self.size, self.kind, self.location, self.name = size, kind, location, name
        self.elements: Tensor
        # By an encoding, and whether the elements are conjugated and negated.
        self.vectors: dict[tuple[str | None, bool, bool], Tensor] = {}


class _Reader:
    def __init__(
        self, span_of: Callable[[str, int], Span], source: Source, place: Place, is_big_endian: bool
    ) -> None:
        self._span_of, self._source, self._is_big_endian = span_of, source, is_big_endian
        self._place = blameless(place)
        # An empty storage may be saved as several types.
        self._by_key: dict[tuple[str, str], _Storage] = {}
        # By the id of what the pickle was given: that, its storage, and its offset there.
        self._given: dict[int, tuple[Tensor, _Storage, int]] = {}
        # How many more elements may be dequantised.
        self._spare = 0
        utilities: dict[str, Callable[..., Any]] = {
            "_rebuild_tensor": self._tensor,
            "_rebuild_tensor_v2": self._tensor,
            "_rebuild_tensor_v3": self._tensor_of_bytes,
            "_rebuild_qtensor": self._dequantised,
            "_rebuild_sparse_tensor": _sparse_tensor,
            "_rebuild_parameter": _parameter,
            "_rebuild_parameter_with_state": _parameter,
            "_rebuild_meta_tensor_no_storage": _meta_tensor,
            "_rebuild_device_tensor_from_cpu_tensor": self._moved,
            "_rebuild_device_tensor_from_numpy": self._moved,
            "_rebuild_xla_tensor": self._moved,
        }
        builders: dict[str, Callable[..., Any]] = {
            **{f"torch._utils.{name}": builder for name, builder in utilities.items()},
            "torch._tensor._rebuild_from_type": self._with_state,
            "torch._tensor._rebuild_from_type_v2": self._with_state,
            "torch.nn.parameter.Parameter": _parameter,
            "torch.torch_version.TorchVersion": text,
            "torch.Size": lambda sizes: taper.Size(integers(sizes)),
            "torch.device": _device,
            **_numpy_files.NAMES.builders,
        }
        dtypes = {f"torch.{name}": dtype for name, dtype in DTYPES_BY_NAME.items()}
        names = Names(dtypes, builders, _numpy_files.NAMES.finishers)
        self.unpickler = Unpickler(names, self._storage)

    def _storage(self, reference: Any) -> Any:
        if sequence(reference)[0] == "module":
            return reference[1]
        kind, key, location, count = _described(reference)
        if (key, kind) not in self._by_key:
            encoding = _STORAGE_ENCODINGS.get(kind, "uint8")
            size = count * _internal._encoding_width(encoding)
            name = self._source.name_of(f"storage {key}")
            storage = _Storage(self._span_of(key, size), size, kind, location, name)
            storage.elements = self._decoded(storage, encoding)
            if kind != "UntypedStorage":
                storage.elements, storage.span = self._place(storage.elements, location), None
            self._by_key[key, kind], self._spare = storage, self._spare + 4 * count
        storage = self._by_key[key, kind]
        given, offset = storage.elements, 0
        # Before version 0.4 a storage could be a part of another.
        if len(reference) > 5 and reference[5] is not None:
            offset, count = integers(sequence(reference[5])[1:])
            given = given.narrow(0, offset, count)
        self._given[id(given)] = given, storage, offset
        return given

    def _decoded(self, storage: _Storage, encoding: str) -> Tensor:
        if storage.span is None:
            raise ValueError("a storage of one type is used for another")
        is_pairs = encoding == "complex32"
        width = _internal._encoding_width(encoding := "float16" if is_pairs else encoding)
        arguments = encoding, [storage.size // width], storage.name, self._is_big_endian
        elements: Tensor = blameless(storage.span.decode)(*arguments)
        return taper.view_as_complex(elements.float().view(-1, 2)) if is_pairs else elements

    def _vector(self, storage: _Storage, encoding: str | None, flags: Any) -> Tensor:
        # PyTorch defers conjugation and negation, and saves that it has.
        conjugates, negates = (dict.get(flags or {}, name) is True for name in ("conj", "neg"))
        if (key := (encoding, conjugates, negates)) not in storage.vectors:
            vector = storage.elements
            if storage.span is not None:
                vector = self._place(self._decoded(storage, encoding or "uint8"), storage.location)
            vector = vector.conj() if conjugates else vector
            storage.vectors[key] = -vector if negates else vector
        return storage.vectors[key]

    def _tensor(
        self,
        given: Any,
        offset: int,
        shape: Any,
        strides: Any,
        requires_grad: bool = False,
        hooks: object = None,
        flags: dict[str, bool] | None = None,
        encoding: str | None = None,
    ) -> Any:
        if id(given) not in self._given or type(offset) is not int:
            raise ValueError("a tensor is not on a storage")
        _, storage, start = self._given[id(given)]
        vector = self._vector(storage, encoding, flags)
        offset += start + vector.storage_offset()
        tensor = vector.as_strided(integers(shape), integers(strides), offset)
        return tensor.detach().requires_grad_(requires_grad is True)

    def _tensor_of_bytes(self, *arguments: Any) -> Any:
        *layout, dtype = arguments[:7]
        is_known = isinstance(dtype, taper.dtype)
        encoding = dtype._name if is_known else dtype.pickled_class.removeprefix("torch.")
        if encoding != "complex32" and not _internal._encoding_width(encoding):
            return NotImplemented
        flags = arguments[7] if len(arguments) > 7 else None
        return self._tensor(*layout, flags=flags, encoding=encoding)  # type: ignore[misc]

    def _dequantised(
        self, given: Any, offset: int, shape: Any, strides: Any, scheme: Any, *unused: object
    ) -> Any:
        if self._given[id(given)][1].kind in _PACKED_STORAGES:
            return NotImplemented
        levels = self._tensor(given, offset, shape, strides)
        self._spare -= levels.numel()
        if self._spare < 0:
            return NotImplemented
        _, scale, zero, *axis = sequence(scheme)
        if axis:
            sizes = [1] * levels.ndim
            sizes[axis[0]] = levels.shape[axis[0]]
            scale, zero = (part.view(sizes).to(levels.device) for part in (scale, zero))
        elif (type(scale), type(zero)) != (float, int):
            raise ValueError("a quantised tensor has no scale and zero point")
        return (levels.long() - zero).float() * (scale.float() if axis else scale)

    def _moved(self, data: Any, dtype: Any, device: str, requires_grad: bool) -> Any:
        """From a device whose tensors have no storage, such as a TPU."""
        if isinstance(data, Record) or not isinstance(dtype, taper.dtype):
            return NotImplemented
        if not isinstance(data, Tensor):
            data = self._place(taper.from_numpy(data).to(dtype), text(device))
        return data.detach().requires_grad_(requires_grad is True)

    def _with_state(self, function: Any, kind: object, arguments: Any, state: Any) -> Any:
        """A tensor with attributes, or of a subclass, which comes back as a plain one."""
        return _given_state(self.unpickler.call(function, arguments), state)


def _given_state(tensor: Any, state: Any) -> Any:
    if not isinstance(tensor, (Tensor, Record)):
        raise ValueError(f"needs a tensor, got a {type(tensor).__name__}")
    if (rest := give_state(tensor, state)) is not None:
        tensor.pickled_state = rest  # type: ignore[union-attr]
    return tensor


def _parameter(
    data: Any, requires_grad: bool = True, hooks: object = None, state: Any = None
) -> Any:
    if isinstance(data, taper.sparse.SparseTensor):
        return data.requires_grad_(requires_grad is True)
    if isinstance(data, Record):
        return _given_state(data, state)
    return _given_state(taper.nn.Parameter(data, requires_grad is True), state)


def _sparse_tensor(layout: Any, data: Any) -> Any:
    # The layout is the record of a call that looks it up by name.
    name = text(layout.pickled_args[0]).removeprefix("torch.")
    if name not in ("sparse_coo", "sparse_csr", "sparse_csc"):
        return NotImplemented
    count = 2 if name == "sparse_coo" else 3
    parts, (shape, *flags) = sequence(data)[:count], data[count:]
    if any(isinstance(part, Record) for part in parts):
        return NotImplemented
    return sparse_from_file(name, parts, shape, bool(flags) and flags[0] is True)


def _meta_tensor(dtype: Any, shape: Any, strides: Any, requires_grad: bool) -> Any:
    if not isinstance(dtype, taper.dtype):
        return NotImplemented
    tensor = taper.empty_strided(integers(shape), integers(strides), dtype=dtype, device="meta")
    return tensor.requires_grad_(requires_grad is True)


def _device(kind: str, index: int | None = None) -> taper.device:
    is_ours = isinstance(kind, str) and kind in ("meta", "xpu")
    return taper.device(kind, index) if is_ours else taper.device("cpu")
