"""From examples to a batch."""

import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

import taper


def _is_container(item: Any) -> bool:
    return isinstance(item, (Mapping, Sequence)) and not isinstance(item, (str, bytes))


def _rebuilt(like: Any, item_at: Callable[[Any], Any]) -> Any:
    """A container of the same kind with new items. A plain tuple becomes a list."""
    if isinstance(like, MutableMapping):
        result = copy.copy(like)
        result.update({key: item_at(key) for key in like})
        return result
    if isinstance(like, Mapping):
        return {key: item_at(key) for key in like}
    items = [item_at(i) for i in range(len(like))]
    return type(like)(*items) if hasattr(like, "_fields") else items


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
        return taper.from_numpy(np.array(batch))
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
