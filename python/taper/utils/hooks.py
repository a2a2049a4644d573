"""Handles for removing hooks."""

import itertools
import weakref
from typing import Any

__all__ = ["RemovableHandle"]

_ids = itertools.count()


class RemovableHandle:
    """Owns the key `id` in dictionaries of hooks. A `with` block removes it at its end."""

    def __init__(self, hooks_dict: dict[int, Any], *, extra_dict: Any = None) -> None:
        self.id = next(_ids)
        extras = [extra_dict] if isinstance(extra_dict, dict) else extra_dict or []
        self._tables = [weakref.ref(table) for table in (hooks_dict, *extras)]

    def remove(self) -> None:
        """Stops the hook from being called again."""
        for reference in self._tables:
            if (table := reference()) is not None:
                table.pop(self.id, None)

    def __getstate__(self) -> tuple[int, list[Any]]:
        return self.id, [reference() for reference in self._tables]

    def __setstate__(self, state: tuple[int, list[Any]]) -> None:
        self.id = state[0]
        self._tables = [weakref.ref(table) for table in state[1] if table is not None]

    def __enter__(self) -> "RemovableHandle":
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
