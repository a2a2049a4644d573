"""`capture` under PyTorch's name, and TorchScript's decorators."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from . import _tree, _types, nn
from ._C import Tensor
from ._C._functions import get_default_dtype, where
from ._capture import Graph, _leaves_of
from .amp.autocast_mode import get_autocast_dtype, is_autocast_enabled
from .autograd.grad_mode import enable_grad, no_grad
from .nn.modules.module import register_module_forward_pre_hook
from .random import get_rng_state, set_rng_state

__all__ = [
    "TracedModule",
    "TracingCheckError",
    "export",
    "ignore",
    "is_scripting",
    "script",
    "trace",
    "unused",
]


_T = TypeVar("_T")


class TracingCheckError(RuntimeError):
    """A traced function does not do what its graph does."""


_IMMUTABLE = (type, str, bytes, int, float, complex, type(None), _types.dtype, _types.device)


def _settings() -> list[Any]:
    casts = [
        is_autocast_enabled(kind) and get_autocast_dtype(kind) for kind in _types._DEVICE_TYPES
    ]
    return [get_default_dtype(), *casts]


def _has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def _members(module: nn.Module) -> list[Any]:
    """What a module holds that a graph has taken for granted."""
    stored = [value for value in vars(module).values() if isinstance(value, Tensor)]
    tables = module._parameters, module._buffers, module._modules
    return [module.training, *stored, *(value for table in tables for value in table.values())]


def _still_holds(module: nn.Module, members: list[Any]) -> bool:
    return list(map(id, _members(module))) == list(map(id, members))


class _TracedFunction(Graph):
    """A graph that calls its function instead, whenever the two might differ."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        self._function, self._settings = function, _settings()
        self._modules: dict[int, tuple[nn.Module, list[Any]]] = {}
        # Which tensors required grad, if that makes a difference to the function.
        self._requires_grad: list[bool] | None = None
        if isinstance(owner := getattr(function, "__self__", None), nn.Module):
            self._meet(owner)
        has_global_hooks = any(nn.Module._global_hooks.values())
        hooks_were_used = bool(nn.Module._is_intercepted)
        try:
            with register_module_forward_pre_hook(self._meet):
                super().__init__(function, args, kwargs)
        finally:
            # Otherwise every module would take the slower path of hooks from now on.
            if not hooks_were_used and not any(nn.Module._global_hooks.values()):
                nn.Module._is_intercepted.clear()
        self._may_differ = (
            self._may_differ
            or has_global_hooks
            or self._changes_containers
            or not all(isinstance(leaf, _IMMUTABLE) for leaf in self._arguments.leaves)
            or not self._modules_are_unchanged()
        )

    def _meet(self, module: nn.Module, args: Any = None) -> None:
        if id(module) not in self._modules:
            self._modules[id(module)] = module, _members(module)

    def _modules_are_unchanged(self) -> bool:
        return all(
            _still_holds(module, members) and not _has_hooks(module)
            for module, members in self._modules.values()
        )

    def _fits(self, tensors: list[Tensor]) -> bool:
        return (
            not self._may_differ
            and _settings() == self._settings
            # Whether `reshape` or `contiguous` gives a view depends on the strides.
            and all(tensor.is_contiguous() for tensor in tensors)
            and self._requires_grad in (None, [tensor.requires_grad for tensor in tensors])
            and not any(nn.Module._global_hooks.values())
            and self._modules_are_unchanged()
        )

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Does what the function does."""
        if self._fits(_leaves_of(Tensor, (args, kwargs))):
            try:
                return super().__call__(*args, **kwargs)
            except RuntimeError as error:
                if "shares memory in another way" not in str(error):
                    raise
        return self._function(*args, **kwargs)


class TracedModule(nn.Module):
    """A module's graph, with that module's parameters, buffers and children."""

    def __init__(self, module: nn.Module, graph: Graph) -> None:
        super().__init__()
        for name in ("training", "_parameters", "_buffers", "_modules"):
            self.__dict__[name] = getattr(module, name)
        self._non_persistent_buffers_set = module._non_persistent_buffers_set
        self.graph = graph
        self._traced = self._circumstances()

    def _circumstances(self) -> tuple[list[bool], list[int]]:
        return [module.training for module in self.modules()], list(map(id, self.parameters()))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._circumstances() != self._traced:
            raise RuntimeError(
                "jit.trace: train(), eval() or a replaced parameter has changed the module since "
                "it was traced. Trace it again"
            )
        return self.graph(*args, **kwargs)


def _as_arguments(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, (tuple, list)) else (inputs,)


def _agree(got: Any, want: Any, tolerance: float) -> bool:
    if not isinstance(got, Tensor) or not isinstance(want, Tensor):
        return bool(type(got) is type(want) and got == want)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return False
    same = (got == want) | ((got != got) & (want != want))
    if want.is_floating_point() or want.is_complex():
        same = where(same, True, (got - want).abs() <= tolerance * (1 + want.abs()))
    return same.is_meta or bool(same.all())


def _check(
    function: Callable[..., Any], graph: Graph, args: Any, kwargs: Any, tolerance: float
) -> None:
    """Runs the function again, and compares it with its graph."""
    # Calling a graph that writes would change the user's tensors, so that one is only traced.
    if graph._has_effects or len(graph.outputs) > graph._result.leaves.count(Tensor):
        if str(Graph(function, args, kwargs)) == str(graph):
            return
        raise TracingCheckError("jit.trace: the function gave another graph when traced again")
    state, results = get_rng_state(), []
    for each in (graph, function):
        with no_grad() if each is graph else enable_grad():
            results.append(_tree.flatten(each(*args, **kwargs))[0])
        set_rng_state(state)
    for i, (got, want) in enumerate(zip(*results)):
        if not _agree(got, want, tolerance):
            raise TracingCheckError(
                f"jit.trace: output {i} of the graph differs from the function's. The function may "
                "depend on state that is not a tensor"
            )


def _depends_on_requires_grad(
    function: Callable[..., Any], graph: Graph, args: Any, kwargs: Any
) -> bool:
    """Whether the function does something else, such as adding a hook, if its tensors need grad."""

    def with_history(leaf: Any) -> Any:
        is_inexact = isinstance(leaf, Tensor) and (leaf.is_floating_point() or leaf.is_complex())
        return leaf.detach().requires_grad_().clone() if is_inexact else leaf

    try:
        other = Graph(function, *_tree.tree_map(with_history, (args, kwargs)))
    except RuntimeError:
        return True
    return other._may_differ or str(other) != str(graph)


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    check_trace: bool = True,
    check_inputs: Iterable[Any] | None = None,
    check_tolerance: float = 1e-5,
    example_kwarg_inputs: dict[str, Any] | None = None,
) -> Any:
    """The graph of a function or a module. It refuses inputs of other types or shapes."""
    if example_inputs is None and example_kwarg_inputs is None:
        raise TypeError("jit.trace: needs example_inputs or example_kwarg_inputs")
    args = () if example_inputs is None else _as_arguments(example_inputs)
    kwargs = example_kwarg_inputs or {}
    with enable_grad():
        try:
            graph = _TracedFunction(func, args, kwargs)
        except RuntimeError as error:
            if "the function cannot be one graph" not in str(error):
                raise
            warnings.warn(f"jit.trace returns what it was given, because {error}", stacklevel=2)
            return func
        if check_trace and not graph._may_differ:
            for inputs in check_inputs or [None]:
                given = ((), inputs) if isinstance(inputs, dict) else (_as_arguments(inputs), {})
                positional, named = (args, kwargs) if inputs is None else given
                _check(func, graph, positional, named, check_tolerance)
            if _depends_on_requires_grad(func, graph, args, kwargs):
                tensors = _leaves_of(Tensor, (args, kwargs))
                graph._requires_grad = [tensor.requires_grad for tensor in tensors]
    return TracedModule(func, graph) if isinstance(func, nn.Module) else graph


def script(obj: _T) -> _T:
    """The function or module itself, since TorchScript is Python. For speed, use `compile`."""
    return obj


export = ignore = unused = script


def is_scripting() -> bool:
    """False."""
    return False
