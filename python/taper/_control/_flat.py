"""Control flow over trees, in terms of the extension module's, which takes flat lists.

`compile` does not watch this file. So it reads the user's objects only through `_tree`, and calls
the user's functions only through `call`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _C, _tree
from .._C import SymInt, Tensor
from .._compile import purity
from .._compile._kinds import is_numpy_value
from .._compile._numbers import NumberProxy, plain
from .._compile.watched import call
from .._tree_nodes import items_of
from .._types import complex128, float64

Function = Callable[..., Any]
Tensors = Sequence[Tensor]
Map = Callable[[Tensors], Tensors]


def _is_number(leaf: Any) -> bool:
    is_numpys = is_numpy_value(leaf) and hasattr(leaf, "item")
    return is_numpys or type(leaf) in (bool, int, float, complex, NumberProxy, SymInt)


def _as_tensor(leaf: Any, like: Tensor | None = None) -> Any:
    """A number as a tensor: like `like`, if that can hold it."""
    if not _is_number(leaf):
        return leaf
    number = plain(leaf)
    if like is not None and _C._functions.result_type(like, number) == like.dtype:
        return _C._functions.full_like(like, number)
    return _C._functions.tensor(number)


class _Tree:
    """A tree's tensors, and what puts others in their place. `name` is what errors call it."""

    def __init__(self, op: str, name: str, tree: Any) -> None:
        self.op, self.name = op, name
        self.leaves, self.structure = _tree.flatten(tree)

    def with_numbers_as_tensors(self) -> "_Tree":
        self.leaves = [_as_tensor(leaf) for leaf in self.leaves]
        return self

    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]

    def holding(self, tensors: Any) -> Any:
        """The tree with the next tensors of an iterator."""
        leaves = [next(tensors) if isinstance(leaf, Tensor) else leaf for leaf in self.leaves]
        return _tree.unflatten(leaves, self.structure)

    def paths(self) -> list[str]:
        paths = _tree.paths(self.structure, self.name)
        return [path for path, leaf in zip(paths, self.leaves) if isinstance(leaf, Tensor)]

    def reachable(self) -> tuple[Any, ...]:
        return self.structure, *self.leaves

    def tensors_of(self, tree: Any, like: Tensors | None = None) -> list[Tensor]:
        """The tensors of a tree that may differ from this one only in those."""
        leaves = _tree.match(tree, self.structure)
        other = _tree.flatten(tree)[1]
        if leaves is None:
            raise TypeError(
                f"{self.op}: needs {self.name} to keep the structure "
                f"{_tree.describe(self.structure)}, got {_tree.describe(other)}"
            )
        tensors: list[Tensor] = []
        for place, (own, leaf) in enumerate(zip(self.leaves, leaves)):
            if isinstance(own, Tensor):
                leaf = _as_tensor(leaf, like[len(tensors)] if like else None)
                tensors.append(leaf)
            if not (isinstance(leaf, Tensor) if isinstance(own, Tensor) else _is_same(own, leaf)):
                path = _tree.paths(self.structure, self.name)[place]
                self._refuse(f"{path} changes from {_kind_of(own)} to {_kind_of(leaf)}")
        before, after = _tree.contexts(self.structure), _tree.contexts(other)
        if len(before) != len(after) or not all(map(_is_same, before, after)):
            self._refuse("an attribute that holds no tensor changes")
        return tensors

    def _refuse(self, change: str) -> None:
        raise TypeError(f"{self.op}: only the tensors of {self.name} may change, and {change}")


def _is_same(a: Any, b: Any) -> bool:
    a, b = plain(a), plain(b)
    return a is b or (type(a) is type(b) and type(a) in (bool, int, float, str) and a == b)


def _kind_of(leaf: Any) -> str:
    return "a tensor" if isinstance(leaf, Tensor) else repr(leaf)


class _State(_Tree):
    """A loop's first state. Its numbers are exact, and take their dtypes from the first step."""

    def __init__(self, op: str, name: str, tree: Any) -> None:
        super().__init__(op, name, tree)
        self.is_number = [
            not isinstance(x, Tensor) for x in self.leaves if isinstance(x, Tensor) or _is_number(x)
        ]
        for place, leaf in enumerate(self.leaves):
            if _is_number(leaf):
                tensor = _as_tensor(leaf)
                if tensor.is_floating_point() or tensor.is_complex():
                    wide = complex128 if tensor.is_complex() else float64
                    tensor = _C._functions.tensor(plain(leaf), dtype=wide)
                self.leaves[place] = tensor


class _Results:
    """The results of several calls, which must all have the structure of the first."""

    def __init__(self, op: str, name: str) -> None:
        self.op, self.name = op, name
        self.first: _Tree | None = None

    def tensors_of(self, tree: Any) -> list[Tensor]:
        if self.first:
            return self.first.tensors_of(tree)
        self.first = _Tree(self.op, self.name, tree).with_numbers_as_tensors()
        return self.first.tensors()

    def paths(self) -> list[str]:
        return self.first.paths() if self.first else []

    def holding(self, tensors: Any) -> Any:
        assert self.first
        return self.first.holding(tensors)


class _Body:
    """What module/compile/control.cpp takes. `run` reaches older objects only by `reachable`."""

    def __init__(
        self,
        run: Map,
        reachable: tuple[Any, ...],
        arguments: Sequence[_Tree] = (),
        results: Sequence[_Tree | _Results] = (),
    ) -> None:
        self._run, self._reachable = run, reachable
        self._arguments, self._results = arguments, results

    def __call__(self, tensors: Tensors) -> Tensors:
        return self._run(tensors)

    def call_if_pure(self, tensors: Tensors) -> Tensors | None:
        reachable = self._reachable, *(tree.reachable() for tree in self._arguments)
        return purity.call_if_pure(self._run, (tensors,), reachable)  # type: ignore[no-any-return]

    def argument_name(self, position: int) -> str:
        return [path for tree in self._arguments for path in tree.paths()][position]

    def result_name(self, position: int) -> str:
        return [path for tree in self._results for path in tree.paths()][position]


def _check_functions(op: str, **functions: Any) -> None:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(f"{op}: needs {name} to be a function, got {type(function).__name__}")


def _items(op: str, name: str, items: Any) -> tuple[Any, ...]:
    if not isinstance(items, (tuple, list)):
        raise TypeError(f"{op}: needs {name} to be a tuple or a list, got {type(items).__name__}")
    return items_of(items)


def _only_tensors(op: str, name: str, tree: Any) -> _Tree:
    found = _Tree(op, name, tree)
    for leaf in found.leaves:
        if leaf is not None and not isinstance(leaf, Tensor):
            raise TypeError(f"{op}: needs {name} to hold tensors, got {type(leaf).__name__}")
    return found


def _integer(op: str, name: str, value: Any) -> Any:
    if not hasattr(type(value), "__index__"):
        raise TypeError(f"{op}: needs {name} to be an integer, got {type(value).__name__}")
    return value if type(value) is SymInt and name == "length" else plain(value).__index__()


def scan(
    step: Function, init: Any, xs: Any, dim: Any, reverse: Any, length: Any, checkpoint: Any
) -> tuple[Any, Any]:
    """What `scan` gives."""
    _check_functions("scan", step=step)
    state, inputs = _State("scan", "state", init), _only_tensors("scan", "xs", xs)
    outputs = _Results("scan", "output")

    def run(tensors: Tensors) -> Tensors:
        given = iter(tensors)
        result = call(step, (state.holding(given), inputs.holding(given)), {})
        pair = _items("scan", "the result of step", result)
        if len(pair) != 2:
            raise TypeError(f"scan: needs step to give (state, output), got {len(pair)} items")
        return state.tensors_of(pair[0], tensors) + outputs.tensors_of(pair[1])

    body = _Body(run, (step,), (state, inputs), (state, outputs))
    length = None if length is None else _integer("scan", "length", length)
    options = _integer("scan", "dim", dim), bool(reverse), length, bool(checkpoint)
    results = iter(_C._scan(body, state.tensors(), state.is_number, inputs.tensors(), *options))
    return state.holding(results), outputs.holding(results)


def while_loop(cond_fn: Function, body_fn: Function, carried_inputs: Any) -> Any:
    """What `while_loop` gives."""
    op, name = "while_loop", "carried_inputs"
    _check_functions(op, cond_fn=cond_fn, body_fn=body_fn)
    is_single = len(_items(op, name, carried_inputs)) == 1
    state = _State(op, name, carried_inputs)

    def holds(tensors: Tensors) -> Tensors:
        result = _as_tensor(call(cond_fn, state.holding(iter(tensors)), {}))
        if not isinstance(result, Tensor):
            raise TypeError(f"{op}: needs cond_fn to give a tensor, got {type(result).__name__}")
        return [result]

    def step(tensors: Tensors) -> Tensors:
        result = call(body_fn, state.holding(iter(tensors)), {})
        is_bare = is_single and _tree.match(result, state.structure) is None
        return state.tensors_of((result,) if is_bare else result, tensors)

    bodies = _Body(holds, (cond_fn,), (state,)), _Body(step, (body_fn,), (state,), (state,))
    return state.holding(iter(_C._while_loop(*bodies, state.tensors(), state.is_number)))


def branch(op: str, choice: Any, branches: Any, operands: Any) -> Any:
    """What `cond` or `switch` gives."""
    branches, operands = _items(op, "branches", branches), _items(op, "operands", operands)
    _check_functions(op, **{f"branch {i}": each for i, each in enumerate(branches)})
    if not isinstance(choice, Tensor):
        if not _is_number(choice):
            raise TypeError(f"{op}: needs a tensor or a number, got {type(choice).__name__}")
        index = int(not choice) if op == "cond" else _integer(op, "index", choice)
        if not 0 <= index < len(branches):
            raise IndexError(f"{op}: needs an index from 0 to {len(branches) - 1}, got {index}")
        return call(branches[index], operands, {})
    results = _Results(op, "result")

    def body(function: Function) -> _Body:
        def run(_: Tensors) -> Tensors:
            return results.tensors_of(call(function, operands, {}))

        return _Body(run, (function, operands), (), (results,))

    bodies = [body(function) for function in branches]
    tensors = _C._cond(choice, *bodies) if op == "cond" else _C._switch(choice, bodies)
    return results.holding(iter(tensors))


def associative_scan(combine_fn: Function, xs: Any, dim: Any, reverse: Any) -> Any:
    """What `associative_scan` gives."""
    op = "associative_scan"
    _check_functions(op, combine_fn=combine_fn)
    inputs = _only_tensors(op, "xs", xs)

    def combine(tensors: Tensors) -> Tensors:
        given = iter(tensors)
        return inputs.tensors_of(
            call(combine_fn, (inputs.holding(given), inputs.holding(given)), {})
        )

    dim = _integer(op, "dim", dim)
    return inputs.holding(iter(_C._associative_scan(combine, inputs.tensors(), dim, bool(reverse))))


def solve(op: str, function: Function, start: Any, solver: Any, options: tuple[Any, ...]) -> Any:
    """What `root` or `fixed_point` gives. The options are those of SolveOptions."""
    _check_functions(op, function=function, **({} if solver is None else {"solver": solver}))
    unknowns, is_step = _only_tensors(op, "start", start), op == "fixed_point"
    results = unknowns if is_step else _Results(op, "residual")

    def run(tensors: Tensors) -> Tensors:
        return results.tensors_of(call(function, (unknowns.holding(iter(tensors)),), {}))

    def own_solver(traced: Map, first: Tensors) -> Tensors:
        def given(x: Any) -> Any:
            return results.holding(iter(traced(unknowns.tensors_of(x))))

        return unknowns.tensors_of(call(solver, (given, unknowns.holding(iter(first))), {}))

    own = None if solver is None else own_solver
    return unknowns.holding(
        iter(_C._solve(is_step, run, unknowns.tensors(), own, *map(plain, options)))
    )
