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


class _PassedOnSignature:
    """A class's `__signature__`, for an `__init__` that hands `*args` and `**kwargs` to a base's.

    It has that `__init__`'s named parameters, and then the rest of the base's but the first.
    """

    def __get__(self, instance: Any, owner: type) -> Any:
        import inspect

        kinds = [kind for kind in owner.__mro__ if "__init__" in vars(kind)]
        if instance is not None:
            return None
        found: dict[str, Any] = {}
        for kind in kinds:
            _, *own = inspect.signature(vars(kind)["__init__"]).parameters.values()
            named = [each for each in own if not each.kind.name.startswith("VAR_")]
            is_last = len(named) == len(own)
            if kind.__module__.partition(".")[0] != "taper" or (is_last and kind is kinds[0]):
                return None
            found |= {each.name: each for each in named[is_last:] if each.name not in found}
            if is_last:
                break
        return inspect.Signature(list(found.values()))
