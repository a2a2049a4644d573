"""The base of all layers and models."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from ... import _types
from ..._C import Tensor, _functions
from ..._compile import compile as compile_function
from ...autograd.grad_mode import no_grad
from ...utils.hooks import RemovableHandle
from ..parameter import Parameter, is_lazy
from ._hooks import CALL_HOOKS, Hook, Hooks, HookTable, add_hook, call_with_hooks
from ._members import ModuleTree
from ._state_dict import ModuleState

__all__ = [
    "Module",
    "register_module_forward_hook",
    "register_module_forward_pre_hook",
    "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook",
]

M = TypeVar("M", bound="Module")

_FORWARD_FLAGS = ("_forward_hooks_with_kwargs", "_forward_hooks_always_called")


def _call(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module._call_impl(*args, **kwargs)


class Module(ModuleState):
    """Subclass it and define `forward`. Parameters and modules assigned to it are registered."""

    training: bool
    call_super_init = False
    """Whether `__init__` passes its arguments on to the classes after Module among the bases."""
    _forward_pre_hooks, _forward_hooks = HookTable(), HookTable()
    _backward_pre_hooks, _backward_hooks = HookTable(), HookTable()
    _forward_pre_hooks_with_kwargs, _forward_hooks_with_kwargs = HookTable(), HookTable()
    _forward_hooks_always_called = HookTable()
    _global_hooks: ClassVar[dict[str, Hooks]] = {
        name: OrderedDict() for name in (*CALL_HOOKS, *_FORWARD_FLAGS)
    }
    # Not empty once a call may be more than `forward`: the list of all modules, of a class or of an
    # instance. It is a list so that a compiled function notices the first one's change.
    _is_intercepted: ClassVar[list[bool]] = []
    _intercepting_names = frozenset({*CALL_HOOKS, "_call_impl"})
    _compiled_call: Any = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if (args or kwargs) and not self.call_super_init:
            raise TypeError(
                f"{type(self).__name__}: takes no arguments, got {len(args) + len(kwargs)}"
            )
        ModuleTree.__init__(self)
        vars(self)["training"] = True
        if self.call_super_init:
            super(ModuleTree, self).__init__(*args, **kwargs)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls._call_impl is not Module._call_impl:
            cls._is_intercepted = [True]

    def _missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        """The computation. Call the module rather than this, so that its hooks run."""
        raise NotImplementedError(f"{type(self).__name__}: has no forward() method")

    forward: Callable[..., Any] = _missing_forward

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._is_intercepted:
            return self.forward(*args, **kwargs)
        return (self._compiled_call or _call)(self, args, kwargs)

    def _call_impl(self, /, *args: Any, **kwargs: Any) -> Any:
        """The hooks and `forward`. A subclass may override it to wrap both."""
        return call_with_hooks(self, args, kwargs)

    def compile(self, **options: Any) -> None:
        """Makes this module's calls compiled. The options are those of `taper.compile`."""
        vars(self).update(_compiled_call=compile_function(_call, **options), _is_intercepted=[True])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled_call"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args[, kwargs])` before `forward`. It may return new arguments."""
        flags = [self._forward_pre_hooks_with_kwargs] if with_kwargs else []
        return add_hook(self._forward_pre_hooks, hook, prepend, flags)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Calls `hook(module, args[, kwargs], output)` after `forward`. It may return an output."""
        asked = itertools.compress(_FORWARD_FLAGS, (with_kwargs, always_call))
        return add_hook(self._forward_hooks, hook, prepend, [getattr(self, name) for name in asked])

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, grad_output)` as backward enters. It may return new gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)`, which may return a new `grad_input`."""
        return add_hook(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook

    def train(self: M, mode: bool = True) -> M:
        """Puts it and all beneath it in training mode, or with False in evaluation mode."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: needs True or False, got {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self: M) -> M:
        """Puts it and all beneath it in evaluation mode."""
        return self.train(False)

    def apply(self: M, fn: Callable[[Module], Any]) -> M:
        """Calls a function on each module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self: M, requires_grad: bool = True) -> M:
        """Freezes or unfreezes the parameters."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops the parameters' gradients, or fills them with zeros."""
        for parameter in self.parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad = parameter.grad.detach().zero_()

    def _apply(self: M, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> M:
        """Converts each tensor. Parameters stay the objects that an optimiser may hold."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        for parameter in self._parameters.values():
            if parameter is not None:
                _convert_in_place(parameter, fn)
        for name, buffer in self._buffers.items():
            if buffer is not None and is_lazy(buffer):
                _convert_in_place(buffer, fn)
            elif buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self: M, *args: Any, memory_format: Any = None, **kwargs: Any) -> M:
        """Converts it in place, as `Tensor.to` would. Integer tensors keep their dtype."""
        given = [*args, *kwargs.values()]
        like = next((x for x in given if isinstance(x, Tensor)), None)
        dtypes = [x for x in given if isinstance(x, (_types.dtype, type))]
        probe = _functions.empty(0, device="cpu").to(*args, **kwargs)
        dtype = probe.dtype if dtypes or like is not None else None
        names_device = like is not None or any(isinstance(x, (str, _types.device)) for x in given)
        device = probe.device if names_device else None
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to: needs a floating-point or complex dtype, got {dtype}")
        rank = {"channels_last": 4, "channels_last_3d": 5}.get(memory_format)

        def convert(x: Tensor) -> Tensor:
            inexact = x.is_floating_point() or x.is_complex()
            order = memory_format if rank in (None, x.ndim) else None
            return x.to(device, dtype if inexact else None, memory_format=order)

        return self._apply(convert)

    def to_empty(self: M, *, device: Any, recurse: bool = True) -> M:
        """Gives each tensor uninitialised memory on a device, as a model made on "meta" needs."""
        return self._apply(lambda x: _functions.empty_like(x, device=device), recurse)

    def _cast_floats(self: M, dtype: _types.dtype) -> M:
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def half(self: M) -> M:
        """Converts its floating-point tensors to float16."""
        return self._cast_floats(_types.float16)

    def bfloat16(self: M) -> M:
        """Converts its floating-point tensors to bfloat16."""
        return self._cast_floats(_types.bfloat16)

    def float(self: M) -> M:
        """Converts its floating-point tensors to float32."""
        return self._cast_floats(_types.float32)

    def double(self: M) -> M:
        """Converts its floating-point tensors to float64."""
        return self._cast_floats(_types.float64)

    def cpu(self: M) -> M:
        """Moves it to the CPU."""
        return self._apply(lambda x: x.cpu())

    def cuda(self: M, device: Any = None) -> M:
        """Raises, because taper reaches GPUs as `xpu`."""
        return Module.to(self, "cuda")

    def xpu(self: M, device: int | None = None) -> M:
        """Moves it to an OpenCL device."""
        return Module.to(self, _types.device("xpu", device))

    def extra_repr(self) -> str:
        """The settings that its repr shows."""
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"

    def type(self: M, dst_type: Any) -> M:
        """Converts all of its tensors, integer ones included."""
        return self._apply(lambda x: x.type(dst_type))


@no_grad
def _convert_in_place(tensor: Tensor, fn: Callable[[Tensor], Tensor]) -> None:
    before, grad = tensor.detach(), tensor.grad
    after = fn(before)
    if after is not before:
        tensor.grad = None
        tensor.data = after
        tensor.grad = None if grad is None else fn(grad)


def _register_global_hook(kind: str, hook: Hook, *flags: bool) -> RemovableHandle:
    Module._is_intercepted[:] = [True]
    asked = [Module._global_hooks[name] for name in itertools.compress(_FORWARD_FLAGS, flags)]
    return add_hook(Module._global_hooks[f"_{kind}_hooks"], hook, flags=asked)


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """As `Module.register_forward_pre_hook`, for every module."""
    return _register_global_hook("forward_pre", hook)


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """As `Module.register_forward_hook`, for every module."""
    return _register_global_hook("forward", hook, with_kwargs, always_call)


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """As `Module.register_full_backward_pre_hook`, for every module."""
    return _register_global_hook("backward_pre", hook)


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """As `Module.register_full_backward_hook`, for every module."""
    return _register_global_hook("backward", hook)


class _Layer(Module):
    """A module whose settings are attributes, which its repr shows."""

    _setting_names: tuple[str, ...] = ()

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._setting_names = tuple(settings)
        for name, value in settings.items():
            setattr(self, name, value)

    def extra_repr(self) -> str:
        settings = ((name, getattr(self, name)) for name in self._setting_names)
        return ", ".join(f"{name}={value!r}" for name, value in settings)

    def _add_parameter(
        self, name: str, shape: Any, device: Any, dtype: Any, wanted: bool = True
    ) -> None:
        """Registers an uninitialised parameter, or None if it is not wanted."""
        tensor = _functions.empty(shape, device=device, dtype=dtype) if wanted else None
        self.register_parameter(name, Parameter(tensor) if wanted else None)

    def _changed_settings(self, **defaults: Any) -> str:
        settings = ((name, getattr(self, name)) for name in defaults)
        return "".join(f", {name}={value!r}" for name, value in settings if value != defaults[name])
