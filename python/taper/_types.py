"""The plain types that the extension module looks up when it loads."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any


class dtype:
    """The type of a tensor's elements."""

    __module__ = "taper"
    __slots__ = ("_name", "is_complex", "is_floating_point", "is_signed", "itemsize")

    def __init__(self, name: str, itemsize: int) -> None:
        self._name = name
        self.itemsize = itemsize
        self.is_floating_point = "float" in name
        self.is_complex = "complex" in name
        self.is_signed = not name.startswith(("bool", "uint"))

    def __repr__(self) -> str:
        return f"taper.{self._name}"

    def __reduce__(self) -> str:
        return self._name

    def to_real(self) -> dtype:
        """The dtype of a complex dtype's parts."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        """The complex dtype with parts of this dtype."""
        return complex128 if self.to_real() is float64 else complex64


bool_, uint8, int8 = dtype("bool", 1), dtype("uint8", 1), dtype("int8", 1)
int16, int32, int64 = dtype("int16", 2), dtype("int32", 4), dtype("int64", 8)
float16, bfloat16 = dtype("float16", 2), dtype("bfloat16", 2)
float32, float64 = dtype("float32", 4), dtype("float64", 8)
complex64, complex128 = dtype("complex64", 8), dtype("complex128", 16)

# In the order of the C++ enumerations.
DTYPES = (
    *(bool_, uint8, int8, int16, int32, int64),
    *(float16, bfloat16, float32, float64, complex64, complex128),
)
_DEVICE_TYPES = ("cpu", "meta", "lazy", "xpu", "xla")
# PyTorch's devices that a program may name, and on which no tensor can be.
_ABSENT_DEVICE_TYPES = ("cuda", "mps", "hip", "hpu", "ipu", "mtia")

# What the default of a bound parameter may mention.
DEFAULT_NAMES: dict[str, Any] = {"inf": math.inf, "nan": math.nan, **{d._name: d for d in DTYPES}}


class device:
    """Where a tensor's elements live: "cpu", "meta", "lazy", "xpu", "xpu:N", "xla" or "xla:N"."""

    __module__ = "taper"
    __slots__ = ("_code", "index", "type")

    def __init__(self, type: str | device, index: int | None = None) -> None:
        name, colon, number = str(type).partition(":")
        if colon and index is None and number.isdecimal():
            index, colon = int(number), ""
        count = 256 if name in ("xpu", "xla", *_ABSENT_DEVICE_TYPES) else 1
        known = _DEVICE_TYPES + _ABSENT_DEVICE_TYPES
        if name not in known or colon or not 0 <= (index or 0) < count:
            raise RuntimeError(
                f"device: got {type!r}, and needs cpu, meta, lazy, xpu, xpu:N, xla or xla:N"
            )
        self.type, self.index = name, index
        self._code = known.index(name) << 8 | (index or 0)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}" + (
            ")" if self.index is None else f", index={self.index})"
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and self._code == other._code

    def __hash__(self) -> int:
        return self._code

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (str(self),)

    if TYPE_CHECKING:  # _default_device.py attaches these, which need the extension module.

        def __enter__(self) -> device: ...
        def __exit__(self, *exception: object) -> None: ...


def _as_size(size: Any) -> Any:
    if type(size).__name__ == "SymInt":
        return size
    if not hasattr(type(size), "__index__"):
        raise TypeError(f"Size: needs integers, got {type(size).__name__}")
    return operator.index(size)


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __module__ = "taper"
    __slots__ = ()

    def __new__(cls, sizes: Any = ()) -> Size:
        return tuple.__new__(cls, [n if type(n) is int else _as_size(n) for n in sizes])

    def numel(self) -> int:
        """The number of elements."""
        return math.prod(self)

    def __getitem__(self, key: Any) -> Any:
        item = tuple.__getitem__(self, key)
        return tuple.__new__(Size, item) if isinstance(key, slice) else item

    def __add__(self, other: Any) -> Size:
        return Size(tuple(self) + other)

    def __radd__(self, other: Any) -> Size:
        return Size(other + tuple(self))

    def __mul__(self, count: Any) -> Size:
        return Size(tuple(self) * count)

    __rmul__ = __mul__

    def __repr__(self) -> str:
        return f"taper.Size([{', '.join(map(str, self))}])"


class _Constant(str):
    __slots__ = ()

    def __repr__(self) -> str:
        return f"taper.{self}"


class layout(_Constant):
    """How elements are stored: `strided`, `sparse_coo`, `sparse_csr` or `sparse_csc`."""


class memory_format(_Constant):
    """An order of a tensor's dimensions in memory."""


class BoundsError(IndexError, RuntimeError):
    """An index or a dimension is out of range. PyTorch raises either base, by operator."""


class LinAlgError(RuntimeError):
    """A factorisation failed."""


class OutOfMemoryError(RuntimeError, MemoryError):
    """A device has no room for a tensor."""
