"""Functions that run around a module's call, and around its part of backward."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from ..._C import Tensor
from ..._C._functions import is_grad_enabled
from ...autograd.function import Function
from ...utils.hooks import RemovableHandle

Hook = Callable[..., Any]
Hooks = OrderedDict[int, Hook]

# The dicts of hooks that run when a module is called.
CALL_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class HookTable:
    """A module's dict of hooks or of their flags, by a handle's id. It is made at first use.

    Programs also write to these directly, so a module whose dict anyone has seen looks into it on
    every call. The others need not.
    """

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, module: Any, owner: type | None = None) -> Any:
        if module is None:
            return self
        if self._name in CALL_HOOKS:
            vars(module)["_is_intercepted"] = [True]
        return vars(module).setdefault(self._name, OrderedDict())


def hooks_of(module: Any, name: str) -> list[tuple[int, Hook]]:
    """The items of such a dict, without making it."""
    table = vars(module).get(name)
    return [*table.items()] if table else []


def add_hook(
    hooks: Hooks, hook: Hook, prepend: bool = False, flags: Sequence[dict[int, Any]] = ()
) -> RemovableHandle:
    """Puts a hook last, or first, and its id into each dict of `flags`."""
    if not callable(hook):
        raise TypeError(f"hook: needs a function, got {type(hook).__name__}")
    handle = RemovableHandle(hooks, extra_dict=list(flags))
    hooks[handle.id] = hook
    hooks.move_to_end(handle.id, last=not prepend)
    for table in flags:
        table[handle.id] = True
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
            changed = hook(self._module, gradients, *more)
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

    def listed(name: str) -> list[tuple[int, Hook]]:
        return [*shared[name].items(), *hooks_of(module, name)]

    def has_flag(key: int, name: str) -> bool:
        return key in vars(module).get(name, ()) or key in shared.get(name, ())

    pending = listed("_forward_hooks")
    before = [hook for _, hook in listed("_backward_pre_hooks")]
    after = [hook for _, hook in listed("_backward_hooks")]
    result = None

    def run_forward_hook(key: int, hook: Hook) -> Any:
        named = [kwargs] if has_flag(key, "_forward_hooks_with_kwargs") else []
        changed = hook(module, args, *named, result)
        return result if changed is None else changed

    try:
        for key, hook in listed("_forward_pre_hooks"):
            named = [kwargs] if has_flag(key, "_forward_pre_hooks_with_kwargs") else []
            changed = hook(module, args, *named)
            if changed is not None and named:
                args, kwargs = changed
            elif changed is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        watches = (before or after) and is_grad_enabled()
        backward = _BackwardHooks(module, before, after)
        args = backward.watch_inputs(args) if watches else args
        result = module.forward(*args, **kwargs)
        while pending:
            result = run_forward_hook(*pending.pop(0))
        return backward.watch_result(result) if watches else result
    finally:
        for key, hook in pending:
            if has_flag(key, "_forward_hooks_always_called"):
                run_forward_hook(key, hook)
