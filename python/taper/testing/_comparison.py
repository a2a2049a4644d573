"""Comparing tensors, numbers and containers of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from .. import _types
from .._C import Tensor
from .._C._functions import promote_types, tensor
from .._numpy import as_tensor
from .._sparse_tensor import is_sparse

# Relative and absolute. Integers and bools must be equal.
_TOLERANCES = {
    _types.float16: (1e-3, 1e-5),
    _types.bfloat16: (1.6e-2, 1e-5),
    _types.float32: (1.3e-6, 1e-5),
    _types.float64: (1e-7, 1e-7),
}
_NUMBERS = {
    bool: _types.bool_,
    int: _types.int64,
    float: _types.float64,
    complex: _types.complex128,
}


def _kind(value: Any) -> str:
    if isinstance(value, Tensor) or is_sparse(value):
        return "tensor"
    if isinstance(value, tuple(_NUMBERS)) or getattr(value, "__array_priority__", 0) < 0:
        return "number"
    if hasattr(value, "__array_interface__"):
        return "array"
    if isinstance(value, Mapping):
        return "mapping"
    is_sequence = isinstance(value, Sequence) and not isinstance(value, (str, bytes))
    return "sequence" if is_sequence else "None" if value is None else "other"


def _pairs(actual: Any, expected: Any, subclasses: bool, path: str) -> Iterator[tuple[Any, ...]]:
    """The numbers, arrays and tensors at each place of two trees."""
    kind, place = _kind(actual), f" at {path}" if path else ""
    related = subclasses or kind != "tensor" or type(actual) is type(expected)
    if kind != _kind(expected) or kind == "other" or not related:
        names = f"{type(actual).__name__} and {type(expected).__name__}"
        raise TypeError(f"assert_close: cannot compare {names}{place}")
    if kind in ("mapping", "sequence"):
        keys = [list(x) if kind == "mapping" else range(len(x)) for x in (actual, expected)]
        if set(keys[0]) != set(keys[1]):
            what = "keys" if kind == "mapping" else "lengths"
            found = keys if kind == "mapping" else list(map(len, keys))
            raise AssertionError(f"The {what} differ{place}: {found[0]} != {found[1]}")
        for key in keys[0]:
            yield from _pairs(actual[key], expected[key], subclasses, f"{path}[{key!r}]")
    elif kind != "None":
        yield actual, expected, place


def _as_tensor(value: Any) -> Tensor:
    if type(value) in _NUMBERS:
        return tensor(value, dtype=_NUMBERS[type(value)])
    value = value.to_dense() if is_sparse(value) else value
    return as_tensor(value).as_subclass(Tensor).detach()


def _difference(actual: Tensor, expected: Tensor, rtol: float, atol: float, equal_nan: bool) -> str:
    """How the elements differ. Empty if they are close."""
    import numpy

    common = promote_types(actual.dtype, expected.dtype)
    if common.is_floating_point or common.is_complex:
        common = promote_types(common, _types.float64)
    got, want = (x.cpu().to(common).numpy(force=True) for x in (actual, expected))
    if got.shape != want.shape:
        return f"The values for attribute 'shape' do not match: {got.shape} != {want.shape}"
    wrong = got != want
    if equal_nan:
        wrong &= (got == got) | (want == want)
    if (rtol or atol) and wrong.any():
        with numpy.errstate(all="ignore"):
            wrong &= ~(numpy.isfinite(want) & (abs(got * 1.0 - want) <= atol + rtol * abs(want)))
    if not wrong.any():
        return ""
    subject = "Tensor-likes" if got.ndim else "Scalars"
    lines = [
        f"{subject} are not {'close' if rtol or atol else 'equal'}!",
        f"Mismatched elements: {wrong.sum()} / {wrong.size} ({wrong.mean():.1%})",
    ]
    with numpy.errstate(all="ignore"):
        absolute = abs(got * 1.0 - want)
        errors = {"absolute": (absolute, atol), "relative": (absolute / abs(want * 1.0), rtol)}
    for word, (error, allowed) in errors.items():
        at = tuple(map(int, numpy.unravel_index(numpy.where(wrong, error, -1).argmax(), got.shape)))
        lines.append(
            f"Greatest {word} difference: {error[at]} at index {at} (up to {allowed} allowed), "
            f"where {got[at]} should be {want[at]}"
        )
    return "\n".join(lines)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless |actual - expected| <= atol + rtol * |expected| everywhere.

    Both may be tensors, arrays or numbers, or sequences or mappings of them. The tolerances default
    by dtype. `msg` replaces the message, or maps it to another.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("assert_close: needs both rtol and atol, or neither")
    for left, right, place in _pairs(actual, expected, allow_subclasses, ""):
        a, b = _as_tensor(left), _as_tensor(right)
        attributes = [
            ("device", check_device, a.device, b.device),
            ("dtype", check_dtype, a.dtype, b.dtype),
            ("layout", check_layout, *(getattr(x, "layout", a.layout) for x in (left, right))),
            ("stride()", check_stride, a.stride(), b.stride()),
            ("shape", a.is_meta or b.is_meta, a.shape, b.shape),
        ]
        faults = [
            f"The values for attribute {name!r} do not match: {own} != {other}"
            for name, is_checked, own, other in attributes
            if is_checked and own != other
        ]
        if not faults and not a.is_meta and not b.is_meta:
            each = (_TOLERANCES.get(x.dtype.to_real(), (0.0, 0.0)) for x in (a, b))
            relative, absolute = (
                map(max, zip(*each)) if rtol is None or atol is None else (rtol, atol)
            )
            faults = [_difference(a, b, relative, absolute, equal_nan)]
        if any(faults):
            message = faults[0] + (f"\nThe failure occurred{place}" if place else "")
            raise AssertionError(msg(message) if callable(msg) else msg or message)
