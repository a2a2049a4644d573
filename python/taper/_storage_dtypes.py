"""Dtypes that tensors can be stored in and converted to, and that have no arithmetic.

A tensor of one is of a subclass, and holds the bits in an integer dtype of the same width. Both the
dtype and the subclass have a `__torch_function__`, so every operator that meets either comes here.
"""

import functools
import math
from typing import Any

from . import _numpy, _tree, _types
from ._C import Tensor, _internal
from ._C import _functions as ops
from .autograd.grad_mode import no_grad

# These only move elements, or say nothing of them.
_MOVES = frozenset(
    "H T mH mT "
    "__getitem__ as_strided broadcast_to cat chunk clone concat concatenate contiguous cpu "
    "data_ptr detach dim element_size empty_like expand expand_as flatten flip gather index_select "
    "is_complex is_contiguous movedim narrow ndimension nelement new_empty new_zeros numel permute "
    "ravel repeat reshape roll select size split squeeze stack storage_offset stride t tile "
    "transpose unbind unflatten unsqueeze view view_as xpu zero_ zeros_like".split()
)
# These read the numbers, and give something of another type.
_READS = frozenset(
    "__eq__ bfloat16 bool byte cdouble cfloat char double eq equal float half int isfinite isinf "
    "isnan item long ne short tolist".split()
)
_WRITES = frozenset(("__setitem__", "copy_", "fill_"))


class _StorageDType(_types.dtype):
    """`wide` holds every number of it, or for uint64 the same bits."""

    def __init__(self, name: str, bits: _types.dtype, wide: _types.dtype) -> None:
        super().__init__(name, bits.itemsize)
        self.bits, self.wide = bits, wide
        self.tensor_class = type(f"_{name}", (_Stored,), {"dtype": self, "__module__": __name__})
        globals()[f"_{name}"] = self.tensor_class  # Where a pickle finds it.

    def __reduce__(self) -> Any:
        return _by_name, (self._name,)

    def on_bits(self, bits: Tensor) -> Any:
        return _internal._as_subclass(bits, self.tensor_class, True)

    def convert(self, x: Tensor) -> Any:
        if isinstance(x, _Stored):
            return x if x.dtype is self else self.convert(x.dtype.numbers(x, self.wide))
        if x.requires_grad and ops.is_grad_enabled() and self.is_floating_point:
            raise NotImplementedError(f"to: {self} has no derivative. detach() the tensor first")
        return self.on_bits(self.encode(x.detach()))

    def numbers(self, x: Tensor, wanted: _types.dtype | None = None) -> Tensor:
        raise NotImplementedError

    def encode(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def __torch_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        name = function.__name__
        if name == "view":
            return self.on_bits(_bits(args[0]).view(self.bits))
        if name in ("promote_types", "can_cast", "set_default_dtype"):
            raise _no_arithmetic(name, self)
        if self is uint64 and name == "tensor" and not isinstance(args[0], Tensor):
            import numpy

            args = numpy.asarray(args[0], "uint64").view("int64"), *args[1:]
        # A conversion rounds or wraps once, from the dtype that the tensor has.
        kept = args[0].dtype if name == "to" and not isinstance(args[0], _Stored) else self.wide
        args, kwargs = _tree.tree_map(lambda x: kept if x is self else x, (args, kwargs))
        return self.convert(function(*args, **kwargs))


class _Unsigned(_StorageDType):
    def encode(self, x: Tensor) -> Tensor:
        if self.itemsize == 8 and x.is_floating_point():
            x = x.double()
            x = ops.where(x >= 2.0**63, x - 2.0**64, x)
        return x.long().to(self.bits, copy=True)

    def numbers(self, x: Tensor, wanted: _types.dtype | None = None) -> Tensor:
        bits = _bits(x).to(self.wide)
        if self.itemsize < 8:
            return bits & (2 ** (8 * self.itemsize) - 1)
        if wanted is not None and (wanted.is_floating_point or wanted.is_complex):
            return ((bits >> 32) & 0xFFFFFFFF).double() * 2.0**32 + (bits & 0xFFFFFFFF)
        return bits.clone()


class _Float8(_StorageDType):
    """A sign, an exponent and a fraction. "fn" has no infinity, and "uz" no negative zero."""

    def __init__(self, name: str, fraction_bits: int) -> None:
        super().__init__(name, _types.uint8, _types.float32)
        self._has_one_zero, self._scale = name.endswith("uz"), 2**fraction_bits
        bias = 2 ** (6 - fraction_bits) - 1 + self._has_one_zero
        codes = [divmod(code, self._scale) for code in range(129)]
        sizes = [(f / self._scale + (e > 0)) * 2.0 ** (max(e, 1) - bias) for e, f in codes]
        count = 128 if self._has_one_zero else 127 if name.endswith("fn") else 124
        self._halfway = [(a + b) / 2 for a, b in zip(sizes[:count], sizes[1:])]
        self._sizes = [*sizes[:count], *[math.inf] * (count == 124), *[math.nan] * 3][:128]

    def _limits(self) -> dict[str, Any]:
        most, tiny = self._sizes[len(self._halfway) - 1], self._sizes[self._scale]
        limits = {"bits": 8, "eps": 1 / self._scale, "max": most, "min": -most, "tiny": tiny}
        return {"dtype": self._name, **limits, "smallest_normal": tiny, "resolution": 1.0}

    def encode(self, x: Tensor) -> Tensor:
        x = x if x.dtype is _types.float64 else x.float()
        halfway, size = x.new_tensor(self._halfway), x.abs()
        below, above = (ops.bucketize(size, halfway, right=right) for right in (False, True))
        # A tie goes to the even code. The code after the last finite one is an infinity or a NaN.
        code = ops.where(
            x.isnan(), 127 + self._has_one_zero, ops.where(below % 2 == 1, above, below)
        )
        if self is float8_e4m3fn:
            code = ops.where(x.isnan(), code, code.clamp(max=126))
        is_negative = x.signbit() & (code != 0) if self._has_one_zero else x.signbit()
        return (code | is_negative * 128).to(_types.uint8)

    def numbers(self, x: Tensor, wanted: _types.dtype | None = None) -> Tensor:
        negative = [math.nan if self._has_one_zero else -0.0, *(-n for n in self._sizes[1:])]
        table = ops.tensor(self._sizes + negative, dtype=self.wide, device=x.device)
        return table.take(_bits(x).long())


def _bits(x: Any) -> Any:
    return _internal._as_subclass(x, Tensor, True) if isinstance(x, _Stored) else x


def _no_arithmetic(name: str, dtype: _types.dtype) -> NotImplementedError:
    return NotImplementedError(f"{name}: {dtype} is only for storage. Convert with to() first")


class _Stored(Tensor):
    dtype: _StorageDType

    @property
    def data(self) -> Any:  # type: ignore[override]
        return self.detach()

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, given, dtype = function.__name__, (args, kwargs or {}), cls.dtype
        leaves = _tree.flatten(given)[0]
        wanted = next((x for x in leaves if isinstance(x, _types.dtype)), None)
        if name in ("to", "type_as") and isinstance(like := [*args, None][1], Tensor):
            return args[0].to(like.device, like.dtype)
        if isinstance(wanted, _StorageDType) and (wanted is not dtype or name == "view"):
            return NotImplemented
        if name == "is_floating_point":
            return dtype.is_floating_point
        if name in _WRITES and isinstance(args[0], cls):
            source = args[2 if name == "__setitem__" else 1]
            source = source if isinstance(source, Tensor) else ops.tensor(source, dtype=dtype)
            place = args[1] if name == "__setitem__" else ...
            with no_grad():
                _bits(args[0])[place] = _bits(dtype.convert(source).to(args[0].device))
            return None if name == "__setitem__" else args[0]
        keeps_dtype = wanted in (None, dtype)
        is_move = name in _MOVES or name in ("to", "tensor")
        data = args[0] if isinstance(args[0], (list, tuple)) else args[:1]
        if is_move and (keeps_dtype or name == "view") and all(isinstance(x, cls) for x in data):
            args, kwargs = _tree.tree_map(lambda x: dtype.bits if x is dtype else _bits(x), given)
            result = function(*args, **kwargs)
            if not keeps_dtype or isinstance(result, (int, _types.Size)):
                return result
            return _tree.tree_map(
                lambda x: dtype.on_bits(x) if isinstance(x, Tensor) else x, result
            )
        if not (name in _READS or name in _WRITES or (is_move and not keeps_dtype)):
            raise _no_arithmetic(name, dtype)
        if dtype is uint64 and name in ("item", "tolist"):
            return getattr(args[0].numpy(force=True), name)()
        if name in _WRITES:
            wanted = args[0].dtype
        elif name in ("bfloat16", "cdouble", "cfloat", "double", "float", "half"):
            wanted = _types.float64
        args, kwargs = _tree.tree_map(
            lambda x: dtype.numbers(x, wanted) if isinstance(x, cls) else x, given
        )
        return function(*args, **kwargs)

    def numpy(self, *, force: bool = False) -> Any:
        if self.dtype.is_floating_point:
            raise TypeError(f"numpy: NumPy has no {self.dtype._name}. Use tensor.float().numpy()")
        return _numpy.to_numpy(_bits(self), force=force).view(self.dtype._name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self.numpy().astype(dtype or self.dtype._name, copy=bool(copy))

    def __dlpack__(self, **options: Any) -> Any:
        raise BufferError(f"__dlpack__: cannot give {self.dtype}. Convert the tensor first")

    def __repr__(self) -> str:
        numbers = self.dtype.numbers(self, _types.float64 if self.dtype is uint64 else None)
        elements = _internal._to_string(numbers, "tensor")[:-1].partition(", dtype=")[0]
        return f"{elements}, dtype={self.dtype})"


@functools.cache
def _by_name(name: str) -> _StorageDType:
    found = globals().get(name)
    if not isinstance(found, _StorageDType):
        raise ValueError(f"there is no dtype {name!r}")
    return found


uint16 = _Unsigned("uint16", _types.int16, _types.int32)
uint32 = _Unsigned("uint32", _types.int32, _types.int64)
uint64 = _Unsigned("uint64", _types.int64, _types.int64)
float8_e4m3fn, float8_e4m3fnuz = _Float8("float8_e4m3fn", 3), _Float8("float8_e4m3fnuz", 3)
float8_e5m2, float8_e5m2fnuz = _Float8("float8_e5m2", 2), _Float8("float8_e5m2fnuz", 2)
