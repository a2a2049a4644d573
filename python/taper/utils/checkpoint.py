"""Trading memory for time: intermediate tensors are computed again during backward."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _C, _tree
from .._C import Tensor, _internal
from .._C._functions import is_grad_enabled
from .._types import _DEVICE_TYPES
from ..amp.autocast_mode import autocast, get_autocast_dtype, is_autocast_enabled
from ..autograd._saved_tensors import saved_tensors_hooks
from ..autograd.grad_mode import enable_grad
from ..func._modules import is_substituting
from ..random import default_generator

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]


class CheckpointError(RuntimeError):
    """A checkpointed function did something else when it was called again."""


@contextlib.contextmanager
def _drawing_from(state: tuple[int, int] | None) -> Iterator[None]:
    now = default_generator.initial_seed(), default_generator.get_offset()
    if state:
        default_generator.__setstate__(state)
    try:
        yield
    finally:
        if state:
            default_generator.__setstate__(now)


class _Rerun:
    """Drops the tensors that a function saves, and calls it again when backward wants one."""

    def __init__(self, region: Callable[[], Any], preserve_rng_state: bool, context: Any) -> None:
        self._region, self._context = region, context
        inputs = _tree.flatten((region.args, region.keywords))[0]  # type: ignore[attr-defined]
        self._versions = [(x, x._version) for x in inputs if isinstance(x, Tensor)]
        random_state = default_generator.initial_seed(), default_generator.get_offset()
        self._random_state = random_state if preserve_rng_state else None
        self._autocasts = [
            autocast(kind, get_autocast_dtype(kind), is_autocast_enabled(kind))
            for kind in _DEVICE_TYPES
        ]
        # The graph's nodes own these, so that backward frees each tensor as it goes.
        self._slots: list[Callable[[], Any]] = []
        self._types: list[tuple[Any, ...]] = []

    class _Slot:
        tensor: Tensor | None = None
        version = 0

    def pack(self, tensor: Tensor) -> _Slot:
        slot = self._Slot()
        self._slots.append(weakref.ref(slot))
        self._types.append((tensor.shape, tensor.dtype, tensor.device))
        return slot

    def unpack(self, slot: _Slot) -> Tensor:
        if slot.tensor is None:
            self._run_again()
        assert slot.tensor is not None
        self._check_unchanged(slot.tensor, slot.version)
        return slot.tensor

    @staticmethod
    def _check_unchanged(tensor: Tensor, version: int) -> None:
        if tensor._version != version:
            raise CheckpointError(
                "checkpoint: a value needed for the gradient has been modified by an inplace "
                "operation. clone() it before writing to it"
            )

    def _run_again(self) -> None:
        for tensor, version in self._versions:
            self._check_unchanged(tensor, version)
        saved: list[tuple[Tensor, int]] = []

        def keep(tensor: Tensor) -> Tensor:
            saved.append((tensor, tensor._version))
            return tensor

        with contextlib.ExitStack() as stack:
            hooks = saved_tensors_hooks(keep, lambda tensor: tensor)
            drawing = _drawing_from(self._random_state)
            for context in (enable_grad(), drawing, *self._autocasts, self._context, hooks):
                stack.enter_context(context)
            self._region()
        types = [(tensor.shape, tensor.dtype, tensor.device) for tensor, _ in saved]
        if types[: len(self._types)] != self._types:
            raise CheckpointError(
                "checkpoint: the function saved other tensors when it was called again. It must "
                "do the same thing each time"
            )
        for reference, each in zip(self._slots, saved):
            if slot := reference():
                slot.tensor, slot.version = each


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] | None = None,
    determinism_check: str = "default",
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """`function(*args, **kwargs)`, without keeping its intermediate tensors for backward.

    In eager, backward calls the function again. Under a transform, a mode or `functional_call`, its
    surroundings will be gone by then, so backward repeats the primitives that it ran instead.
    `use_reentrant`, `determinism_check` and `early_stop` allow shortcuts that are never taken.
    """
    region = functools.partial(function, *args, **kwargs)
    first, again = context_fn() if context_fn else (contextlib.nullcontext(),) * 2
    with first:
        if is_substituting() or not _internal._is_plain_eager() or not is_grad_enabled():
            return _C._checkpoint(region)
        rerun = _Rerun(region, preserve_rng_state, again)
        with saved_tensors_hooks(rerun.pack, rerun.unpack):
            return region()


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, **options: Any
) -> Any:
    """Applies functions in turn, with each of `segments` runs of them but the last checkpointed."""
    layers = list(functions)
    if not 0 < segments <= len(layers):
        raise ValueError(
            f"checkpoint_sequential: needs 1 to {len(layers)} segments, got {segments}"
        )

    def run(start: int, end: int, value: Any) -> Any:
        for layer in layers[start:end]:
            value = layer(value)
        return value

    length = len(layers) // segments
    last = length * (segments - 1)
    for start in range(0, last, length):
        input = checkpoint(run, start, start + length, input, **options)
    return run(last, len(layers), input)
