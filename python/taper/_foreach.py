"""`_foreach_add_` and its kin, which hand-written optimisers and weight averages use."""

from collections.abc import Callable, Sequence
from typing import Any

from ._C import Tensor


def for_each(name: str) -> Callable[..., Any]:
    """The method `name` over a list of tensors. Any other list has an argument for each."""
    method = getattr(Tensor, name)
    # These take their factor by keyword as methods, and by position here.
    is_scaled = name.rstrip("_") in ("addcmul", "addcdiv")

    def function(tensors: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        columns = [arg if isinstance(arg, (list, tuple)) else [arg] * len(tensors) for arg in args]
        if any(len(column) != len(tensors) for column in columns):
            lengths = [len(tensors), *map(len, columns)]
            raise RuntimeError(f"_foreach_{name}: needs lists of one length, got {lengths}")
        results = [
            method(*row[:3], value=row[3]) if is_scaled and row[3:] else method(*row, **kwargs)
            for row in zip(tensors, *columns)
        ]
        return tensors if name.endswith("_") else tuple(results)

    return function
