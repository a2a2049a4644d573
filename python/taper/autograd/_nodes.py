"""Hooks, and the recorded graph as `grad_fn` shows it."""

import functools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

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
    _checked(hook)
    table = _internal._hook_table(tensor, after_accumulation, _Hooks(after_accumulation))
    return _register(table, hook)


Gradients = tuple[Tensor | None, ...]


class _NodeHooks:
    """One node's hooks. Backward calls `before` and `after`."""

    def __init__(self) -> None:
        self.prehooks: dict[int, Callable[..., Any]] = OrderedDict()
        self.hooks: dict[int, Callable[..., Any]] = OrderedDict()

    def before(self, grad_outputs: Any) -> Gradients:
        return _through(self.prehooks, tuple(grad_outputs))

    def after(self, grad_inputs: Any, grad_outputs: Any) -> Gradients:
        return _through(self.hooks, tuple(grad_inputs), tuple(grad_outputs))


def _through(hooks: dict[int, Callable[..., Any]], given: Gradients, *more: Any) -> Gradients:
    for hook in list(hooks.values()):
        changed = hook(given, *more)
        if changed is None:
            continue
        if not isinstance(changed, (tuple, list)) or len(changed) != len(given):
            raise RuntimeError(f"hook: must return None or {len(given)} gradients, got {changed!r}")
        for old, new in zip(given, changed):
            if new is not None and not isinstance(new, Tensor):
                raise TypeError(f"hook: must return tensors or None, got {type(new).__name__}")
            if old is not None and new is not None and new.shape != old.shape:
                raise RuntimeError(
                    f"hook: got a gradient of shape {list(old.shape)}, and must return one like "
                    f"it, not {list(new.shape)}"
                )
        given = tuple(changed)
    return given


def _register(table: dict[int, Any], hook: Callable[..., Any]) -> RemovableHandle:
    handle = RemovableHandle(table)
    table[handle.id] = hook
    return handle


def _checked(hook: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(hook):
        raise TypeError(f"register_hook: needs a function, got {type(hook).__name__}")
    return hook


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

    def register_prehook(self, fn: Callable[[Gradients], Any]) -> RemovableHandle:
        """Calls `fn(grad_outputs)` before the node runs. It may return a tuple to use instead."""
        return _register(self._edge.hook_table(_NodeHooks()).prehooks, _checked(fn))

    def register_hook(self, fn: Callable[[Gradients, Gradients], Any]) -> RemovableHandle:
        """Calls `fn(grad_inputs, grad_outputs)` after it. It may return new `grad_inputs`."""
        return _register(self._edge.hook_table(_NodeHooks()).hooks, _checked(fn))

    def __getattr__(self, name: str) -> Any:
        if name == "saved_tensors" and self._edge.context() is not None:
            return tuple(self._edge.saved_tensors())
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


class GradientEdge(NamedTuple):
    """An output of a node. `autograd.grad` and `backward` take one in place of a tensor."""

    node: Node
    output_nr: int


def get_gradient_edge(tensor: Tensor) -> GradientEdge:
    """Where the tensor's gradient goes now, whatever is written to the tensor later."""
    edge = _C._gradient_edge(tensor)
    return GradientEdge(_node_at(edge), edge.output_nr())  # type: ignore[arg-type]


def tensor_at(edge: GradientEdge) -> Tensor:
    """A tensor whose gradient goes there."""
    leaf = edge.node._edge.variable()
    return edge.node._edge.stand_in(edge.output_nr) if leaf is None else leaf  # type: ignore[no-any-return]
