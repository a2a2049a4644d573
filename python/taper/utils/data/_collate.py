"""From examples to a batch."""

import array
import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

import taper


def _is_container(item: Any) -> bool:
    return isinstance(item, (Mapping, Sequence)) and not isinstance(item, (str, bytes))


def _twin(container: Any) -> Any:
    """A copy whose items can be replaced while those of the original stay."""
    twin = copy.copy(container)
    if getattr(container, "__dict__", None) is container:
        twin.__dict__ = twin
    elif not isinstance(container, (dict, list)):
        # A wrapper keeps its items in an attribute.
        for name, part in getattr(container, "__dict__", {}).items():
            if isinstance(part, (dict, list)):
                vars(twin)[name] = copy.copy(part)
    return twin


def _rebuilt(like: Any, item_at: Callable[[Any], Any]) -> Any:
    """A container of the same type with new items, where there is a way to make one.

    A tuple that is not a named one becomes a list.
    """
    is_mapping = isinstance(like, Mapping)
    pairs = {key: item_at(key) for key in (like if is_mapping else range(len(like)))}
    plain: Any = pairs if is_mapping else list(pairs.values())
    if isinstance(like, tuple):
        return type(like)(*plain) if hasattr(like, "_fields") else plain
    if type(like) is type(plain):
        return plain
    try:
        if not isinstance(like, (MutableMapping, MutableSequence)):
            return type(like)(plain)
        if isinstance(like, (array.array, bytearray)):
            return plain
        result = _twin(like)
        for key, item in pairs.items():
            result[key] = item
        return result
    except TypeError:
        return plain


def _is_numeric_array(item: Any) -> bool:
    return isinstance(item, (np.ndarray, np.generic)) and item.dtype.kind in "biufc"


def default_convert(data: Any) -> Any:
    """The same structure, with tensors in place of NumPy's arrays and numbers."""
    if _is_numeric_array(data):
        return taper.as_tensor(np.asarray(data))
    return _rebuilt(data, lambda key: default_convert(data[key])) if _is_container(data) else data


def default_collate(batch: Sequence[Any]) -> Any:
    """Stacks examples of one structure, leaf by leaf. Strings stay in a list."""
    first = batch[0]
    if isinstance(first, taper.Tensor):
        return taper.stack(list(batch))
    if _is_numeric_array(first):
        if shapes := {np.shape(item) for item in batch} - {first.shape}:
            raise RuntimeError(
                f"default_collate: needs arrays of one shape, got {first.shape} and {shapes.pop()}"
            )
        return taper.as_tensor(np.array(batch))
    if isinstance(first, (int, float)):
        return taper.tensor(batch, dtype=taper.float64 if isinstance(first, float) else None)
    if isinstance(first, (str, bytes)):
        return batch
    if not _is_container(first):
        raise TypeError(
            "default_collate: needs tensors, arrays, numbers, strings or containers of them, got "
            f"{type(first).__name__}. Pass a collate_fn"
        )
    if lengths := set(map(len, batch)) - {len(first)}:
        raise RuntimeError(
            f"default_collate: needs examples of one length, got {len(first)} and {lengths.pop()}"
        )
    return _rebuilt(first, lambda key: default_collate([example[key] for example in batch]))
