"""Functions as graphs of primitives."""

import inspect
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _C, _tree, _types
from ._C import SymInt, Tensor
from ._graph_nodes import Node, Variable
from ._graph_picture import draw


class Dim(NamedTuple):
    """A symbolic size and its bounds. Dimensions with one name have one size."""

    name: str = ""
    min: int = 2
    max: int | None = None


def _variables(rows: list[Any]) -> tuple[Variable, ...]:
    return tuple(Variable(*row) for row in rows)


def _nodes(rows: list[Any]) -> tuple[Node, ...]:
    return tuple(
        Node(op, attributes, _variables(inputs), _variables(outputs), _nodes(body))
        for op, attributes, inputs, outputs, body in rows
    )


class _Template:
    """A tree with holes where its tensors and symbolic sizes were."""

    def __init__(self, tree: Any) -> None:
        leaves, self.structure = _tree.flatten(tree)
        self.leaves = [
            Tensor if isinstance(leaf, Tensor) else SymInt if isinstance(leaf, SymInt) else leaf
            for leaf in leaves
        ]

    def fill(self, tensors: Sequence[Tensor], sizes: Sequence[int] = ()) -> Any:
        next_tensor, next_size = iter(tensors).__next__, iter(sizes).__next__
        leaves = [
            next_tensor() if leaf is Tensor else next_size() if leaf is SymInt else leaf
            for leaf in self.leaves
        ]
        return _tree.unflatten(leaves, self.structure)


def _leaves_of(kind: type, tree: Any) -> list[Any]:
    return [leaf for leaf in _tree.flatten(tree)[0] if isinstance(leaf, kind)]


def _is_same(leaf: Any, example: Any) -> bool:
    if type(leaf) is not type(example):
        return False
    # The two zeros are equal, and NaN is not equal to itself.
    if isinstance(leaf, (float, complex)):
        return repr(leaf) == repr(example)
    return leaf is example or bool(leaf == example)


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):
        parameters = {}.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    # The printer has names of these forms for other values.
    taken = re.compile(r"(v|c|key|captured)\d+")
    names = [f"{name}_" if taken.fullmatch(name) else name for name in names]
    return names[:count] + [f"x{i}" for i in range(len(names), count)]


def _symbolic_dims(spec: Any, names: list[str], counts: list[int]) -> list[tuple[Any, ...]]:
    """Rows of a tensor's position, one of its dimensions, and that one's name and bounds."""
    if not isinstance(spec, Mapping):
        spec = dict(enumerate(spec or ()))
    rows = []
    for key, dims in spec.items():
        if key not in names and key not in range(len(names)):
            raise ValueError(f"capture: dynamic_shapes has {key!r}, and the arguments are {names}")
        position = names.index(key) if isinstance(key, str) else key
        if isinstance(dims, int):
            dims = [dims]
        if not isinstance(dims, Mapping):
            dims = dict.fromkeys(dims or (), "")
        for dim, size in dims.items():
            name, low, high = size if isinstance(size, Dim) else Dim(size)
            if not isinstance(dim, int) or not isinstance(name, str):
                raise TypeError(f"capture: needs a name or a Dim for each dimension, got {dims}")
            for i in range(sum(counts[:position]), sum(counts[: position + 1])):
                rows.append((i, dim, name, low, 2**63 - 1 if high is None else high))
    return rows


class Graph:
    """A pure graph of primitives. Call it, or transform it, like the function that it came from."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        dynamic_shapes: Any = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"capture: needs a function, got {type(function).__name__}")
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", type(function).__name__)
        self.__name__: str = name if name.isidentifier() else "graph"
        self._names = _positional_names(function, len(args)) + list(kwargs)
        values = [*args, *kwargs.values()]
        self._arguments = _Template(values)
        counts = [len(_leaves_of(Tensor, value)) for value in values]
        tensor_names = [
            name if isinstance(value, Tensor) else f"{name}_{i}"
            for name, value, count in zip(self._names, values, counts)
            for i in range(count)
        ]

        def flat(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Any]]:
            given = self._arguments.fill(tensors)
            result = function(*given[: len(args)], **dict(zip(kwargs, given[len(args) :])))
            result = _tree.tree_map(lambda x: tuple(x) if type(x) is _types.Size else x, result)
            self._result = _Template(result)
            for leaf in self._result.leaves + _tree.contexts(self._result.structure):
                if not isinstance(leaf, (type, str, int, float, complex, type(None), _types.dtype)):
                    raise TypeError(
                        "capture: needs a tree of tensors and numbers as the "
                        f"result, got {type(leaf).__name__}"
                    )
            return _leaves_of(Tensor, result), _leaves_of(SymInt, result)

        dims = _symbolic_dims(dynamic_shapes, self._names, counts)
        examples = _leaves_of(Tensor, values)
        self._graph, self._has_effects = _C._capture(
            flat, examples, dims, self.__name__, tensor_names
        )
        self._lock = threading.RLock()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Does what the function does. Raises if the arguments are not like the examples."""
        rest = self._names[len(args) :]
        leaves, values = None, [*args, *map(kwargs.get, rest)]
        if sorted(rest) == sorted(kwargs):
            leaves = _tree.match(values, self._arguments.structure)
        fixed, examples = map(_tree.contexts, (_tree.flatten(values)[1], self._arguments.structure))
        if leaves is None or len(fixed) != len(examples):
            form = _tree.describe(self._arguments.structure)
            raise TypeError(
                f"{self.__name__}: needs the arguments {self._names}, in the form {form}"
            )
        for leaf, example in zip(leaves + fixed, self._arguments.leaves + examples):
            if not (isinstance(leaf, Tensor) if example is Tensor else _is_same(leaf, example)):
                raise RuntimeError(
                    f"{self.__name__}: was captured with the argument "
                    f"{'a tensor' if example is Tensor else repr(example)}, and got {leaf!r}"
                )
        tensors = _leaves_of(Tensor, leaves)
        if not self._has_effects:
            return self._result.fill(*self._graph.run(tensors))
        # A call reads at its start and writes at its end, so another in between would be lost.
        with self._lock:
            return self._result.fill(*self._graph.run(tensors))

    @property
    def inputs(self) -> tuple[Variable, ...]:
        """The tensor arguments, then the hidden inputs."""
        return _variables(self._graph.inputs())

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The results, then the hidden outputs."""
        return _variables(self._graph.outputs())

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes, in the order in which they run."""
        return _nodes(self._graph.nodes())

    @property
    def guards(self) -> list[str]:
        """The conditions on symbolic sizes that the function branched on."""
        return list(self._graph.guards())

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""
        return str(self._graph.to_dot())

    def _repr_svg_(self) -> str:
        return draw(self.inputs, self.nodes, self.outputs)

    def __repr__(self) -> str:
        return str(self._graph).rstrip()


def capture(
    function: Callable[..., Any], /, *args: Any, dynamic_shapes: Any = None, **kwargs: Any
) -> Graph:
    """Traces `function(*args, **kwargs)` on fake tensors, and returns its graph.

    `dynamic_shapes` makes dimensions symbolic. It has an entry for each argument, by position or by
    name: None, a dimension, a list of dimensions, or a dict from dimensions to names or `Dim`s.
    """
    return Graph(function, args, kwargs, dynamic_shapes)
