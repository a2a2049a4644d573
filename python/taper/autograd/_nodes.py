"""Hooks, and the recorded graph as `grad_fn` shows it."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from .. import _C
from .._C import Tensor, _internal
from ..utils.hooks import RemovableHandle


class _Hooks(dict[int, Callable[[Tensor], Any]]):
    """One tensor's hooks of one kind. Backward calls the whole table."""

    def __init__(self, after_accumulation: bool) -> None:
        self.after_accumulation = after_accumulation

    def __call__(self, tensor: Tensor) -> Tensor:
        for hook in list(self.values()):
            result = hook(tensor)
            if result is None:
                continue
            if self.after_accumulation:
                raise RuntimeError("register_post_accumulate_grad_hook: a hook must return None")
            if not isinstance(result, Tensor):
                raise TypeError(f"hook: must return a tensor or None, got {type(result).__name__}")
            tensor = result
        return tensor


def add_hook(tensor: Tensor, hook: Callable[..., Any], after_accumulation: bool) -> RemovableHandle:
    if not callable(hook):
        raise TypeError(f"register_hook: needs a function, got {type(hook).__name__}")
    table = _internal._hook_table(tensor, after_accumulation, _Hooks(after_accumulation))
    handle = RemovableHandle(table)
    table[handle.id] = hook
    return handle


class Node:
    """A recorded operator, or a leaf. For a Function it also has the attributes of its ctx."""

    def __init__(self, edge: Any) -> None:
        self._edge = edge

    def name(self) -> str:
        """Such as "MulBackward", or "AccumulateGrad" for a leaf."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple["Node | None", int], ...]:
        """For each input, the node that its gradient goes to, and which output of that it is."""
        return tuple(
            (_node_at(edge), edge.output_nr() if edge else 0) for edge in self._edge.next()
        )

    def __getattr__(self, name: str) -> Any:
        if name == "variable" and self.name() == "AccumulateGrad":
            return self._edge.variable()
        if name != "_edge" and name in getattr(self._edge.context(), "__dict__", ()):
            return getattr(self._edge.context(), name)
        raise AttributeError(f"{self.name()} has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{self.name()} object at {id(self):#x}>"


_nodes: "weakref.WeakValueDictionary[int, Node]" = weakref.WeakValueDictionary()


@functools.cache
def _node_class(name: str) -> type[Node]:
    return type(name, (Node,), {})


def _node_at(edge: Any) -> Node | None:
    return edge and _nodes.setdefault(edge.sequence(), _node_class(edge.name())(edge))


def grad_fn(tensor: Tensor) -> Node | None:
    """The operator that made the tensor, or None for a leaf."""
    return _node_at(_C._grad_fn(tensor))
