"""What `functional_call` has put in place of modules' tensors, for each thread that is in one.

A module's own dicts of parameters and buffers never hold the given tensors. The calling thread sees
copies of those dicts, so other threads can use the module meanwhile.
"""

from threading import get_ident
from typing import Any

Group = dict[str, Any]

# By the thread's identifier, and then by the id of the module's own dict. The extension reads it.
by_thread: dict[int, dict[int, Group]] = {}


def group_property(name: str) -> Any:
    """A module's `_parameters` or `_buffers`, as the calling thread sees it."""

    def get(module: Any) -> Any:
        own = vars(module).get(name)
        if own is None:
            raise AttributeError(name)
        # Asking which thread this is would give a compiled function one program for each.
        copies = by_thread.get(get_ident()) if by_thread else None
        return own if copies is None else copies.get(id(own), own)

    def put(module: Any, group: Group) -> None:
        vars(module)[name] = group

    return property(get, put)
