"""Dynamic dimensions, and where `dynamic_shapes` puts them."""

from collections.abc import Mapping
from typing import Any, ClassVar

from .. import _capture
from ._trees import Form, children_of, tensor_count

_NO_BOUND = 2**63 - 1


class Dim:
    """A size that may change from call to call. Dimensions with one name have one size."""

    AUTO: ClassVar["Dim"]
    """A dimension that is dynamic if the function allows it, and otherwise fixed."""
    DYNAMIC: ClassVar["Dim"]
    """A dynamic dimension that needs no name."""
    STATIC: ClassVar[None] = None
    """A fixed dimension."""

    def __init__(self, name: str, *, min: int | None = None, max: int | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Dim: needs a string as its name, got {type(name).__name__}")
        self.name, self.min, self.max = name, 1 if min is None else min, max
        if self.min < 0 or (max is not None and max < self.min):
            raise ValueError(f"Dim: needs 0 <= min <= max, got {self.min} and {max}")

    def __repr__(self) -> str:
        return f"Dim({self.name!r}, min={self.min}, max={self.max})"


Dim.AUTO, Dim.DYNAMIC = Dim(""), Dim("")


def dims(*names: str, min: int | None = None, max: int | None = None) -> tuple[Dim, ...]:
    """A `Dim` for each name."""
    return tuple(Dim(name, min=min, max=max) for name in names)


# A tensor's position, one of its dimensions, and that one's name and bounds.
Row = tuple[int, int, str, int, int]


def _rows_of_tensor(spec: Any, tensor: Any, place: str, position: int) -> list[Row]:
    if isinstance(spec, (tuple, list)) and len(spec) == tensor.ndim:
        spec = dict(enumerate(spec))
    if not isinstance(spec, Mapping) or not all(isinstance(dim, int) for dim in spec):
        raise TypeError(
            f"export: dynamic_shapes needs None, a dict by dimension or {tensor.ndim} items for "
            f"{place}, got {spec!r}"
        )
    rows = []
    for dim, size in spec.items():
        if size is Dim.DYNAMIC or isinstance(size, str):
            size = Dim(size if isinstance(size, str) else f"{place}_dim{dim}")
        if isinstance(size, (Dim, _capture.Dim)):
            most = _NO_BOUND if size.max is None else size.max
            least = min(size.min, tensor.shape[dim]) if size is Dim.AUTO else size.min
            rows.append((position, dim, size.name, least, most))
        elif size is not None and (type(size) is not int or size != tensor.shape[dim]):
            raise ValueError(
                f"export: dynamic_shapes needs a Dim, None or {tensor.shape[dim]} for dimension "
                f"{dim} of {place}, got {size!r}"
            )
    return rows


def _rows(spec: Any, form: Form, tree: Any, place: str, position: int) -> list[Row]:
    if spec is None:
        return []
    if form[0] == "tensor":
        return _rows_of_tensor(spec, tree, place, position)
    if form[0] != "node":
        raise ValueError(f"export: dynamic_shapes has an entry for {place}, which is no tensor")
    keys, children = form[2], children_of(form, tree, place)
    if isinstance(spec, Mapping) and keys is not None and set(spec) <= set(keys):
        spec = [spec.get(key) for key in keys]
    if not isinstance(spec, (tuple, list)) or len(spec) != len(children):
        wanted = f"{len(children)} items" if keys is None else f"keys among {list(keys)}"
        raise ValueError(f"export: dynamic_shapes needs {wanted} for {place}, got {spec!r}")
    rows, position = [], position + tensor_count(form[3])
    for own, (child_form, child, name) in zip(spec, children):
        rows += _rows(own, child_form, child, name.removeprefix("_"), position)
        position += tensor_count(child_form)
    return rows


def dynamic_rows(dynamic_shapes: Any, form: Form, arguments: dict[str, Any]) -> list[Row]:
    """What `dynamic_shapes` says of the arguments, which have this form."""
    return _rows(dynamic_shapes, form, arguments, "", 0)
