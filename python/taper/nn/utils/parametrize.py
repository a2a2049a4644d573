"""Making a module's tensor a function of others, so that it keeps a constraint as it trains."""

import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from ..._C import Tensor
from ...autograd.grad_mode import no_grad
from ..modules.container import ModuleDict, ModuleList
from ..modules.module import Module
from ..parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_cache: contextvars.ContextVar[dict[Any, Tensor] | None] = contextvars.ContextVar(
    "cache", default=None
)


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Computes each parametrized tensor only once inside the block."""
    outer = _cache.get()
    token = _cache.set({} if outer is None else outer)
    try:
        yield
    finally:
        _cache.reset(token)


def _check_like(made: Any, original: Tensor) -> None:
    if not isinstance(made, Tensor) or (made.shape, made.dtype) != (original.shape, original.dtype):
        found = f"{made.dtype} {list(made.shape)}" if isinstance(made, Tensor) else repr(made)
        raise ValueError(
            f"register_parametrization: needs {original.dtype} {list(original.shape)} as before, "
            f"and got {found}. Pass unsafe=True if that is intended"
        )


def _invert(parametrization: Any, value: Any) -> Any:
    """What gives this value. Without a `right_inverse`, the value itself has to do."""
    with no_grad(), contextlib.suppress(NotImplementedError):
        return (
            parametrization.right_inverse(value)
            if hasattr(parametrization, "right_inverse")
            else value
        )
    return value


class ParametrizationList(ModuleList):
    """The functions that make one tensor, and their input: `original`, or `original0`, ..."""

    def __init__(self, modules: list[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe = unsafe
        inputs: Any = original
        for module in modules[::-1]:
            inputs = _invert(module, inputs)
        self.is_tensor = isinstance(inputs, Tensor)
        self.ntensors = 1 if self.is_tensor else len(inputs)
        before = original.detach()
        register: Any = (
            self.register_parameter if isinstance(original, Parameter) else self.register_buffer
        )
        # A single input stays the object that an optimiser may hold.
        if self.is_tensor:
            original.data = inputs
            register("original", original)
        for name, x in () if self.is_tensor else zip(self._names(), inputs):
            is_trained = isinstance(original, Parameter)
            register(name, Parameter(x, original.requires_grad) if is_trained else x)
        try:
            if not unsafe:
                _check_like(self(), before)
        except BaseException:
            original.data = before
            raise

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def right_inverse(self, value: Any) -> None:
        """Sets the input so that the functions give this value."""
        for module in list(self)[::-1]:
            if not hasattr(module, "right_inverse"):
                raise RuntimeError(
                    f"parametrize: {type(module).__name__} needs a right_inverse to be assigned to"
                )
            value = _invert(module, value)
        for name, x in zip(self._names(), [value] if self.is_tensor else value, strict=True):
            getattr(self, name).data = x

    def forward(self) -> Any:
        values = [getattr(self, name) for name in self._names()]
        for module in self:
            values = [module(*values)]
        return values[0]


def _computed(name: str) -> property:
    def get(module: Module) -> Any:
        functions, cache = module.parametrizations[name], _cache.get()
        if cache is None:
            return functions()
        if functions not in cache:
            cache[functions] = functions()
        return cache[functions]

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _with_computed(kind: type, names: list[str]) -> Any:
    """An empty object of a new subclass, in which these names are computed."""

    def reduce(module: Module, protocol: int) -> tuple[Any, ...]:
        return _with_computed, (kind, names), module.__getstate__()

    members = {"__reduce_ex__": reduce, **{name: _computed(name) for name in names}}
    return object.__new__(type(f"Parametrized{kind.__name__}", (kind,), members))


def _set_class(module: Module, kind: type) -> None:
    names = list(module.parametrizations)
    module.__class__ = type(_with_computed(kind, names)) if names else kind
    if not names:
        del module.parametrizations


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether this tensor of the module is parametrized, or without a name, any."""
    lists = module._modules.get("parametrizations")
    return isinstance(lists, ModuleDict) and (
        len(lists) > 0 if tensor_name is None else tensor_name in lists
    )


def type_before_parametrizations(module: Module) -> type:
    """The class that the module had at first."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """Makes a parameter or buffer `parametrization(original)`, computed whenever it is read."""
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            before = getattr(module, tensor_name)
            _check_like(parametrization(before), before)
        module.parametrizations[tensor_name].append(parametrization).unsafe |= unsafe
        return module
    original = module._parameters.get(tensor_name, module._buffers.get(tensor_name))
    if original is None:
        raise ValueError(
            f"register_parametrization: {type(module).__name__} has no parameter or "
            f"buffer {tensor_name!r}"
        )
    functions = ParametrizationList([parametrization], original, unsafe)
    kind = type_before_parametrizations(module)
    delattr(module, tensor_name)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    _set_class(module, kind)
    return module


def remove_parametrizations(
    module: Module, tensor_name: str, leave_parametrized: bool = True
) -> Module:
    """Makes the tensor plain again: with its present value, or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} is not parametrized")
    functions, kind = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if functions.is_tensor:
        tensor = functions.original
        tensor.data = functions() if leave_parametrized else tensor
    elif leave_parametrized:
        tensor, first = functions().detach(), functions.original0
        tensor = Parameter(tensor, first.requires_grad) if isinstance(first, Parameter) else tensor
    else:
        raise ValueError(
            f"remove_parametrizations: {tensor_name!r} has several originals, "
            "so it needs leave_parametrized=True"
        )
    del module.parametrizations[tensor_name]
    _set_class(module, kind)
    register: Any = (
        module.register_parameter if isinstance(tensor, Parameter) else module.register_buffer
    )
    register(tensor_name, tensor)
    return module
