"""The transforms over trees of tensors. The extension module does the work, on flat lists."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from .. import _C, _tree
from .._C import Tensor
from ..autograd.grad_mode import set_grad_enabled

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]

_RANDOMNESS = ("error", "same", "different")


def _randomness_code(name: str, randomness: str) -> int:
    if randomness not in _RANDOMNESS:
        raise RuntimeError(
            f"{name}: needs randomness to be one of {_RANDOMNESS}, got {randomness!r}"
        )
    return _RANDOMNESS.index(randomness)


def _tensor_leaves(name: str, role: str, tree: Any) -> tuple[list[Tensor], _tree.Structure]:
    leaves, structure = _tree.flatten(tree)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            error = ValueError if role == "inputs" else RuntimeError
            raise error(f"{name}: needs its {role} to be tensors, got {type(leaf).__name__}")
    return leaves, structure


def _matching_leaves(name: str, role: str, tree: Any, structure: _tree.Structure) -> list[Tensor]:
    leaves = _tree.match(tree, structure)
    if leaves is None:
        raise RuntimeError(
            f"{name}: needs {role} with the structure {_tree.describe(structure)}, "
            f"got {_tree.describe(_tree.flatten(tree)[1])}"
        )
    return _tensor_leaves(name, role, leaves)[0]


def _put_back(leaves: Sequence[Any], tensors: Sequence[Tensor], structure: _tree.Structure) -> Any:
    """The tree of `leaves`, with `tensors` in place of those that are tensors."""
    replacements = iter(tensors)
    merged = [next(replacements) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return _tree.unflatten(merged, structure)


class _Flat:
    """A function of one tree as a function of its leaves. It remembers its results' structure."""

    def __init__(self, name: str, function: Function, primals: Any, has_aux: bool) -> None:
        self.name, self.function, self.has_aux = name, function, has_aux
        self.primals, self.inputs = _tensor_leaves(name, "inputs", primals)
        self.outputs: _tree.Structure = None
        self._aux: tuple[list[Any], _tree.Structure] = [None], None
        self.others: Any = None

    def other_tensors(self) -> list[Tensor]:
        """The tensors among the arguments that are not differentiated."""
        return [leaf for leaf in _tree.flatten(self.others)[0] if isinstance(leaf, Tensor)]

    def __call__(self, leaves: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        result = self.function(_tree.unflatten(leaves, self.inputs))
        if self.has_aux:
            if not isinstance(result, tuple) or len(result) != 2:
                raise RuntimeError(
                    f"{self.name}: with has_aux=True the function must return a tuple "
                    f"(output, aux), got {type(result).__name__}"
                )
            result, self._aux = result[0], _tree.flatten(result[1])
        outputs, self.outputs = _tensor_leaves(self.name, "outputs", result)
        return outputs, [leaf for leaf in self._aux[0] if isinstance(leaf, Tensor)]

    def aux(self, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
        """What to append to the transform's results: the auxiliary tree, or nothing."""
        leaves, structure = self._aux
        self._aux = [None], None
        return (_put_back(leaves, tensors, structure),) if self.has_aux else ()


def _in_arguments(
    name: str, func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any
) -> _Flat:
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(isinstance(n, int) and -len(args) <= n < len(args) for n in numbers):
        raise RuntimeError(
            f"{name}: needs argnums to be positions among {len(args)} arguments, got {argnums!r}"
        )
    places = [n % len(args) for n in numbers]
    if len(set(places)) < len(places):
        raise RuntimeError(f"{name}: needs argnums without repeats, got {argnums!r}")

    def partial(chosen: Any) -> Any:
        merged = list(args)
        for place, value in zip(places, chosen if isinstance(argnums, tuple) else (chosen,)):
            merged[place] = value
        return func(*merged, **kwargs)

    primals = tuple(args[p] for p in places) if isinstance(argnums, tuple) else args[places[0]]
    flat = _Flat(name, partial, primals, has_aux)
    flat.others = [arg for place, arg in enumerate(args) if place not in places], kwargs
    return flat


def _wraps(name: str, func: Function) -> Callable[[Function], Function]:
    if not callable(func):
        raise TypeError(f"{name}: needs a function, got {type(func).__name__}")
    return functools.wraps(func, updated=())


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns `(gradient, value)`, or `(gradient, (value, aux))`."""

    @_wraps("grad", func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        flat = _in_arguments("grad", func, argnums, has_aux, args, kwargs)
        (value,), aux, gradients = _C._grad(flat, flat.primals)
        value = _tree.unflatten([value], flat.outputs)
        return _tree.unflatten(gradients, flat.inputs), (
            value,
            *flat.aux(aux),
        ) if has_aux else value

    return wrapped


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a scalar function in the arguments `argnums`, with `aux` if it has one."""
    both = grad_and_value(func, argnums, has_aux)

    @_wraps("grad", func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return wrapped


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The output, and a function from its cotangents to those of `primals`."""
    flat = _Flat("vjp", lambda arguments: func(*arguments), primals, has_aux)
    outputs, aux, pull = _C._vjp(flat, flat.primals)
    inputs, structure = flat.inputs, flat.outputs

    def pullback(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        nonlocal pull
        if pull is None:
            raise RuntimeError("vjp: this function was already called with retain_graph=False")
        leaves = _matching_leaves("vjp", "cotangents", cotangents, structure)
        if create_graph is None:
            pulled = pull(leaves)
        else:
            with set_grad_enabled(create_graph):
                pulled = pull(leaves)
        pull = pull if retain_graph else None
        return _tree.unflatten(pulled, inputs)

    return _tree.unflatten(outputs, structure), pullback, *flat.aux(aux)


def jvp(
    func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """The output of `func(*primals)`, and its derivative along `tangents`."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: needs primals to be a tuple, got {type(primals).__name__}")
    flat = _Flat("jvp", lambda arguments: func(*arguments), primals, has_aux)
    leaves = _matching_leaves("jvp", "tangents", tangents, flat.inputs)
    outputs, aux, pushed = _C._jvp(flat, flat.primals, leaves, strict)
    return *(_tree.unflatten(x, flat.outputs) for x in (outputs, pushed)), *flat.aux(aux)


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """The output, and a function that does what `jvp` does there without running `func` again."""
    flat = _Flat("linearize", lambda arguments: func(*arguments), primals, False)
    outputs, _, push = _C._linearize(flat, flat.primals)
    inputs, structure = flat.inputs, flat.outputs

    def pushforward(*tangents: Any) -> Any:
        leaves = _matching_leaves("linearize", "tangents", tangents, inputs)
        return _tree.unflatten(push(leaves), structure)

    return _tree.unflatten(outputs, structure), pushforward


def _jacobian(
    name: str, func: Function, argnums: Argnums, has_aux: bool, run: Function
) -> Function:
    @_wraps(name, func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        flat = _in_arguments(name, func, argnums, has_aux, args, kwargs)
        _, aux, blocks = run(flat, flat.primals)
        width = len(flat.primals)
        rows = [
            _tree.unflatten(blocks[i : i + width], flat.inputs)
            for i in range(0, len(blocks), width)
        ]
        jacobian = _tree.unflatten(rows, flat.outputs)
        return (jacobian, *flat.aux(aux)) if has_aux else jacobian

    return wrapped


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The Jacobian by reverse mode, `chunk_size` rows at a time. It suits few outputs."""
    return _jacobian("jacrev", func, argnums, has_aux, lambda f, x: _C._jacrev(f, x, chunk_size))


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """The Jacobian by forward mode. It suits few inputs."""
    code = _randomness_code("jacfwd", randomness)
    return _jacobian("jacfwd", func, argnums, has_aux, lambda f, x: _C._jacfwd(f, x, code))


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives, by forward mode over reverse mode."""
    return jacfwd(jacrev(func, argnums), argnums)


def _dims_for(role: str, dims: Any, leaves: list[Any], structure: _tree.Structure) -> list[Any]:
    """The mapped dimension of each leaf that is a tensor."""
    each = _tree.match(dims, structure, prefix=True)
    if each is None:
        raise ValueError(
            f"vmap: {role}={dims!r} does not fit the structure {_tree.describe(structure)}"
        )
    for leaf, dim in zip(leaves, each):
        if dim is not None and not isinstance(dim, int):
            raise ValueError(f"vmap: needs {role} to hold integers and None, got {dims!r}")
        if dim is not None and leaf is not None and not isinstance(leaf, Tensor):
            raise ValueError(
                f"vmap: cannot map a {type(leaf).__name__}, which is not a tensor. "
                f"Give it None in {role}"
            )
    return [dim for leaf, dim in zip(leaves, each) if isinstance(leaf, Tensor)]


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that applies `func` to each example along `in_dims`, without a loop."""
    code = _randomness_code("vmap", randomness)

    @_wraps("vmap", func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = _tree.flatten(args)
        dims = _dims_for("in_dims", in_dims, leaves, structure)
        results: list[Any] = []

        def flat(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Any]]:
            results[:] = _tree.flatten(func(*_put_back(leaves, tensors, structure), **kwargs))
            alone = results[1] is None and isinstance(out_dims, tuple) and len(out_dims) == 1
            places = _dims_for("out_dims", out_dims[0] if alone else out_dims, *results)
            return [leaf for leaf in results[0] if isinstance(leaf, Tensor)], places

        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if kwargs:  # These may share memory with the others.
            named = [leaf for leaf in _tree.flatten(kwargs)[0] if isinstance(leaf, Tensor)]
            tensors, dims = tensors + named, dims + [None] * len(named)
        outputs = _C._vmap(flat, tensors, dims, code, chunk_size)
        return _put_back(results[0], outputs, results[1])

    return wrapped
