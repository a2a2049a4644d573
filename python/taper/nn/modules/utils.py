"""Small helpers for writing layers."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]

Sizes = int | Sequence[int]


def _repeated(count: int, value: Any) -> tuple[Any, ...]:
    """A sequence as a tuple, or `count` copies of anything else."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def _ntuple(count: int) -> Callable[[Any], tuple[Any, ...]]:
    return functools.partial(_repeated, count)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Removes a prefix from the keys that have it."""
    for key in list(state_dict):
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
