"""`capture` under PyTorch's name, and TorchScript's decorators."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from . import _tree, nn
from ._C import Tensor
from ._C._functions import where
from ._capture import Graph
from .autograd.grad_mode import enable_grad, no_grad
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
        tensors = [*self.parameters(), *self.buffers()]
        return [module.training for module in self.modules()], list(map(id, tensors))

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
    if len(graph.outputs) > graph._result.leaves.count(Tensor):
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


def trace(
    func: Callable[..., Any],
    example_inputs: Any = None,
    check_trace: bool = True,
    check_inputs: Iterable[Any] | None = None,
    check_tolerance: float = 1e-5,
    example_kwarg_inputs: dict[str, Any] | None = None,
) -> Any:
    """The graph of a function or a module. It refuses inputs unlike the examples."""
    if example_inputs is None and example_kwarg_inputs is None:
        raise TypeError("jit.trace: needs example_inputs or example_kwarg_inputs")
    args = () if example_inputs is None else _as_arguments(example_inputs)
    kwargs = example_kwarg_inputs or {}
    with enable_grad():
        graph = Graph(func, args, kwargs)
        for inputs in (check_inputs or [None]) if check_trace else ():
            given = ((), inputs) if isinstance(inputs, dict) else (_as_arguments(inputs), {})
            positional, named = (args, kwargs) if inputs is None else given
            _check(func, graph, positional, named, check_tolerance)
    return TracedModule(func, graph) if isinstance(func, nn.Module) else graph


def script(obj: _T) -> _T:
    """The function or module itself, since TorchScript is Python. For speed, use `compile`."""
    return obj


export = ignore = unused = script


def is_scripting() -> bool:
    """False."""
    return False
