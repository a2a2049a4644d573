"""`capture`, `compile` and `export` under TorchScript's names."""

import contextvars
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import IO, Any, TypeVar

from . import _tree, _types, nn
from ._C import Tensor
from ._C._functions import where
from ._capture import Dim as _SymbolicDim
from ._capture import Graph
from ._compile import compile
from .autograd.grad_mode import enable_grad, no_grad
from .export import _program
from .export._dims import Dim
from .random import get_rng_state, set_rng_state

__all__ = [
    "TracedModule",
    "TracingCheckError",
    "annotate",
    "export",
    "ignore",
    "interface",
    "is_scripting",
    "is_tracing",
    "load",
    "save",
    "script",
    "script_if_tracing",
    "trace",
    "unused",
]


_T = TypeVar("_T")
_File = str | os.PathLike[str] | IO[bytes]

_is_tracing = contextvars.ContextVar("is_tracing", default=False)


def _as_traced(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _is_tracing.set(True)
    try:
        return function(*args, **kwargs)
    finally:
        _is_tracing.reset(token)


class TracingCheckError(RuntimeError):
    """A traced function does not do what its graph does."""


class _TracedFunction(Graph):
    """The graph for the examples. A call goes to the compiled function, which has guards."""

    def __init__(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        super().__init__(function, args, kwargs)
        self._compiled = compile(function)
        self._function, self._examples = function, _tree.tree_map(_stand_in, (args, kwargs))

    def save(self, f: _File, _extra_files: Mapping[str, Any] | None = None) -> None:
        """As `jit.save`."""
        save(self, f, _extra_files)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Does what the function does."""
        return _as_traced(self._compiled, *args, **kwargs)


class TracedModule(nn.Module):
    """A module's graph, with that module's parameters, buffers and children."""

    def __init__(self, module: nn.Module, graph: Graph) -> None:
        super().__init__()
        for name in ("training", "_parameters", "_buffers", "_modules"):
            self.__dict__[name] = vars(module)[name]
        self._non_persistent_buffers_set = module._non_persistent_buffers_set
        self.graph = graph
        vars(self)["_original"] = module

    def train(self, mode: bool = True) -> Any:
        """Sets the mode of the original module too."""
        self._original.train(mode)
        return super().train(mode)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.graph(*args, **kwargs)

    def save(self, f: _File, _extra_files: Mapping[str, Any] | None = None) -> None:
        """As `jit.save`."""
        save(self, f, _extra_files)


def _stand_in(x: Any) -> Any:
    """A tensor of the same type that takes no memory."""
    if not isinstance(x, Tensor):
        return x
    return x.new_zeros(()).expand(x.shape).requires_grad_(x.requires_grad)


def _free_dims(x: Any) -> Any:
    """Any dimension may change, if the function allows it. Only the first may become 1."""
    if not isinstance(x, Tensor):
        parts = _tree._take_apart(x)
        return parts and [_free_dims(child) for child in parts[2]]
    return [Dim.AUTO if not d else _SymbolicDim() if n > 1 else None for d, n in enumerate(x.shape)]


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
    for each in (functools.partial(Graph.__call__, graph), function):
        with enable_grad() if each is function else no_grad():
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
    *,
    strict: bool = True,
    optimize: bool | None = None,
) -> Any:
    """The graph of a function or a module for the examples. A call runs `compile(func)`.

    `strict=False` allows lists and dicts among the results, which are always safe here.
    """
    if example_inputs is None and example_kwarg_inputs is None:
        raise TypeError("jit.trace: needs example_inputs or example_kwarg_inputs")
    args = () if example_inputs is None else _as_arguments(example_inputs)
    kwargs = example_kwarg_inputs or {}
    with enable_grad():
        try:
            graph = _as_traced(_TracedFunction, func, args, kwargs)
        except RuntimeError as error:
            if "the function cannot be one graph" not in str(error):
                raise
            return compile(func)
        if check_trace:
            for inputs in check_inputs or [None]:
                given = ((), inputs) if isinstance(inputs, dict) else (_as_arguments(inputs), {})
                positional, named = (args, kwargs) if inputs is None else given
                _as_traced(_check, func, graph, positional, named, check_tolerance)
    return TracedModule(func, graph) if isinstance(func, nn.Module) else graph


def save(m: Any, f: _File, _extra_files: Mapping[str, Any] | None = None) -> None:
    """Exports what `trace` or `load` gave, as it is now, to the file that `export.save` writes."""
    traced = m.graph if isinstance(m, TracedModule) else m
    if isinstance(m, _program.ProgramModule):
        with no_grad():
            for own, present in zip(m._program.state_dict.values(), m._state()):
                own.copy_(present)
        program = m._program
    elif isinstance(traced, _TracedFunction):
        args, kwargs = traced._examples
        dims = _free_dims([*args, *kwargs.values()])
        program = _as_traced(_program.export, traced._function, args, kwargs, dynamic_shapes=dims)
    else:
        raise TypeError(
            f"jit.save: needs a function or a module that jit.trace has made one graph of, got "
            f"{type(m).__name__}. A file needs example inputs, which jit.script does not have"
        )
    _program.save(program, f, extra_files=_extra_files)


def load(f: _File, map_location: Any = None, _extra_files: dict[str, Any] | None = None) -> Any:
    """A module that runs a saved program on the CPU. `_extra_files` gets the bytes it asks for."""
    if map_location is not None and _types.device(map_location).type != "cpu":
        raise NotImplementedError(f"jit.load: a program runs on the cpu, got {map_location!r}")
    program, extra = _program.read_file(f)
    if _extra_files is not None:
        _extra_files.update({name: extra[name] for name in _extra_files if name in extra})
    return program.module()


def script(obj: _T) -> _T:
    """The function or module itself, since TorchScript is Python. For speed, use `compile`."""
    return obj


export = unused = interface = script_if_tracing = script


def ignore(drop: Any = False) -> Any:
    """As `script`, with or without brackets."""
    return script if isinstance(drop, bool) else drop


def annotate(the_type: Any, the_value: _T) -> _T:
    """The value, whose type only TorchScript would need to be told."""
    return the_value


def is_tracing() -> bool:
    """Whether `trace`, or what it returned, is running the caller."""
    return _is_tracing.get()


def is_scripting() -> bool:
    """False."""
    return False
