"""Functions that run around a module's call, and around its part of backward."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._C import Tensor
from ..._C._functions import is_grad_enabled
from ...autograd.function import Function
from ...utils.hooks import RemovableHandle


class Hook(NamedTuple):
    """A user's function, and how to call it."""

    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


Hooks = OrderedDict[int, Hook]


def add_hook(hooks: Hooks, hook: Hook, prepend: bool = False) -> RemovableHandle:
    """Puts a hook last, or first."""
    if not callable(hook.function):
        raise TypeError(f"hook: needs a function, got {type(hook.function).__name__}")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


class ModuleHook(Function):
    """An identity whose backward passes all of its cotangents through a function at once."""

    generate_vmap_rule = True

    @staticmethod
    def forward(watch: Any, *tensors: Tensor) -> Any:
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.watch = inputs[0]

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> Any:
        return None, *ctx.watch(cotangents)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor) -> Any:
        return tangents


def _watched(values: tuple[Any, ...], watch: Callable[[Any], Any]) -> tuple[Any, ...] | None:
    """The values, such that backward calls `watch` with a gradient or None for each."""
    places = [i for i, x in enumerate(values) if isinstance(x, Tensor) and x.requires_grad]
    if not places:
        return None

    def spread(base: tuple[Any, ...], items: Any) -> tuple[Any, ...]:
        given = dict(zip(places, items))
        return tuple(given.get(i, other) for i, other in enumerate(base))

    nothing = (None,) * len(values)

    def on_backward(cotangents: tuple[Tensor, ...]) -> list[Any]:
        gradients = watch(spread(nothing, cotangents))
        return [gradients[i] for i in places]

    return spread(values, ModuleHook.apply(on_backward, *(values[i] for i in places)))


class _BackwardHooks:
    """The backward hooks of one call."""

    def __init__(self, module: Any, before: list[Hook], after: list[Hook]) -> None:
        self._module, self._before, self._after = module, before, after
        self._grad_output: Any = None
        # A None for each input, if backward will reach none of them.
        self._no_gradients: tuple[None, ...] | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        watched = _watched(args, self._reach_inputs)
        if watched is None:
            self._no_gradients = (None,) * len(args)
        return watched or args

    def watch_result(self, result: Any) -> Any:
        if not isinstance(result, tuple):
            return (_watched((result,), self._reach_outputs) or (result,))[0]
        watched = _watched(result, self._reach_outputs) or result
        return type(result)(*watched) if hasattr(result, "_fields") else watched

    def _run(self, hooks: list[Hook], gradients: Any, *more: Any) -> Any:
        for hook in hooks:
            changed = hook.function(self._module, gradients, *more)
            if changed is not None and len(changed) != len(gradients):
                raise RuntimeError(
                    f"backward hook: needs {len(gradients)} gradients back, got {len(changed)}"
                )
            gradients = gradients if changed is None else tuple(changed)
        return gradients

    def _reach_outputs(self, grad_output: Any) -> Any:
        self._grad_output = grad_output = self._run(self._before, grad_output)
        if self._no_gradients is not None:
            self._reach_inputs(self._no_gradients)
        return grad_output

    def _reach_inputs(self, grad_input: Any) -> Any:
        grad_output, self._grad_output = self._grad_output, None
        return (
            grad_input if grad_output is None else self._run(self._after, grad_input, grad_output)
        )


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`module.forward(*args, **kwargs)`, between the global hooks and its own."""
    shared = module._global_hooks
    pending = [*shared["forward"].values(), *module._forward_hooks.values()]
    before = [*shared["backward_pre"].values(), *module._backward_pre_hooks.values()]
    after = [*shared["backward"].values(), *module._backward_hooks.values()]
    result = None

    def run_forward_hook(hook: Hook) -> Any:
        changed = hook.function(module, args, *[kwargs][: hook.with_kwargs], result)
        return result if changed is None else changed

    try:
        for hook in (*shared["forward_pre"].values(), *module._forward_pre_hooks.values()):
            changed = hook.function(module, args, *[kwargs][: hook.with_kwargs])
            if changed is not None and hook.with_kwargs:
                args, kwargs = changed
            elif changed is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        watches = (before or after) and is_grad_enabled()
        backward = _BackwardHooks(module, before, after)
        args = backward.watch_inputs(args) if watches else args
        result = module.forward(*args, **kwargs)
        while pending:
            result = run_forward_hook(pending.pop(0))
        return backward.watch_result(result) if watches else result
    finally:
        for hook in pending:
            if hook.always_call:
                run_forward_hook(hook)
