"""The recorded graph, and what it saves."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from .. import _C
from .._C import Tensor, _internal
from ..utils.hooks import RemovableHandle
from ._nodes import GradientEdge, Node, get_gradient_edge
from ._saved_tensors import (
    allow_mutation_on_saved_tensors,
    disable_saved_tensors_hooks,
    save_on_cpu,
    saved_tensors_hooks,
)

__all__ = [
    "GradientEdge",
    "Node",
    "allow_mutation_on_saved_tensors",
    "disable_saved_tensors_hooks",
    "get_gradient_edge",
    "increment_version",
    "register_multi_grad_hook",
    "save_on_cpu",
    "saved_tensors_hooks",
]


def increment_version(tensor: Tensor | Iterable[Tensor]) -> None:
    """Says that other code has written to the memory of tensors, so that backward can notice."""
    for each in [tensor] if isinstance(tensor, Tensor) else tensor:
        _internal._increment_version(each)


class _Handles(RemovableHandle):
    def __init__(self, handles: list[RemovableHandle]) -> None:
        super().__init__(OrderedDict())
        self._handles = handles

    def remove(self) -> None:
        for handle in self._handles:
            handle.remove()


class _MultiGradHook:
    def __init__(self, function: Callable[[Any], Any], count: int, awaited: int) -> None:
        self._function, self._count, self._awaited = function, count, awaited
        # By the number of a running pass: the gradients so far, or None once it has been called.
        self._passes: dict[int, dict[int, Tensor] | None] = {}

    def receive(self, position: int, gradient: Tensor) -> None:
        number = _C._current_pass()
        if number not in self._passes:
            self._passes[number] = {}
            _C._after_this_pass(_Ending(self, number))
        if (found := self._passes[number]) is not None:
            found[position] = gradient
            if len(found) == self._awaited:
                self.call(number)

    def call(self, number: int) -> None:
        found, self._passes[number] = self._passes[number], None
        if found:
            self._function([found.get(i) for i in range(self._count)])


class _Ending:
    """Calls the hook at the end of a pass, and forgets the pass even if that fails."""

    def __init__(self, hook: _MultiGradHook, number: int) -> None:
        self._hook, self._number = hook, number

    def __call__(self) -> None:
        self._hook.call(self._number)

    def __del__(self) -> None:
        del self._hook._passes[self._number]


def register_multi_grad_hook(
    tensors: Sequence[Tensor], fn: Callable[[Any], Any], *, mode: str = "all"
) -> RemovableHandle:
    """Calls `fn` once in each backward pass, with a list of the tensors' gradients.

    That is as soon as all have arrived, or at the end of a pass that leaves some as None. With
    `mode="any"` it gets only the first gradient to arrive.
    """
    if mode not in ("all", "any"):
        raise ValueError(f"register_multi_grad_hook: needs the mode 'all' or 'any', got {mode!r}")
    listed = list(tensors)
    watched = [(i, tensor) for i, tensor in enumerate(listed) if tensor.requires_grad]

    def first_only(gradients: list[Any]) -> None:
        fn(next(gradient for gradient in gradients if gradient is not None))

    function, awaited = (fn, len(watched)) if mode == "all" else (first_only, 1)
    hook = _MultiGradHook(function, len(listed), awaited)
    return _Handles([tensor.register_hook(partial(hook.receive, i)) for i, tensor in watched])
