"""The transforms' signatures. _flat.py does the work."""

import functools
from collections.abc import Callable
from typing import Any

from .. import _C, _tree
from .._sparse_tensor import SparseTensor
from ..autograd.grad_mode import set_grad_enabled
from . import _flat
from ._flat import Argnums, Function

_RANDOMNESS = ("error", "same", "different")


def _randomness_code(name: str, randomness: str) -> int:
    if randomness not in _RANDOMNESS:
        raise RuntimeError(
            f"{name}: needs randomness to be one of {_RANDOMNESS}, got {randomness!r}"
        )
    return _RANDOMNESS.index(randomness)


def _wraps(name: str, func: Function) -> Callable[[Function], Function]:
    if not callable(func):
        raise TypeError(f"{name}: needs a function, got {type(func).__name__}")
    return functools.wraps(func, updated=())


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that returns `(gradient, value)`, or `(gradient, (value, aux))`."""

    @_wraps("grad", func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return _flat.grad(func, argnums, has_aux, args, kwargs)

    return wrapped


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a scalar function in the arguments `argnums`, with `aux` if it has one."""

    @_wraps("grad", func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        gradient, value = _flat.grad(func, argnums, has_aux, args, kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return wrapped


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The output, and a function from its cotangents to those of `primals`."""
    flat = _flat.of_all_arguments("vjp", func, primals, has_aux)
    outputs, aux, pull = _C._vjp(flat, flat.primals)
    inputs, structure = flat.inputs, flat.outputs

    def pullback(
        cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None
    ) -> Any:
        nonlocal pull
        if pull is None:
            raise RuntimeError("vjp: this function was already called with retain_graph=False")
        leaves = _flat.matching_leaves("vjp", "cotangents", cotangents, structure)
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
    return _flat.jvp(func, primals, tangents, strict, has_aux)  # type: ignore[no-any-return]


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """The output, and a function that does what `jvp` does there without running `func` again."""
    flat = _flat.of_all_arguments("linearize", func, primals, False)
    outputs, _, push = _C._linearize(flat, flat.primals)
    inputs, structure = flat.inputs, flat.outputs

    def pushforward(*tangents: Any) -> Any:
        leaves = _flat.matching_leaves("linearize", "tangents", tangents, inputs)
        return _tree.unflatten(push(leaves), structure)

    return _tree.unflatten(outputs, structure), pushforward


def _jacobian(name: str, func: Function, argnums: Argnums, has_aux: bool, option: Any) -> Function:
    @_wraps(name, func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return _flat.jacobian(name, func, argnums, has_aux, option, args, kwargs)

    return wrapped


def jacrev(
    func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Function:
    """The Jacobian by reverse mode, `chunk_size` rows at a time. It suits few outputs."""
    return _jacobian("jacrev", func, argnums, has_aux, chunk_size)


def jacfwd(
    func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Function:
    """The Jacobian by forward mode. It suits few inputs."""
    return _jacobian("jacfwd", func, argnums, has_aux, _randomness_code("jacfwd", randomness))


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """The second derivatives, by forward mode over reverse mode."""
    return jacfwd(jacrev(func, argnums), argnums)


def sparsity(func: Function, *args: Any, argnums: Argnums = 0, **kwargs: Any) -> SparseTensor:
    """The entries of the Jacobian that can be other than zero, as a CSR matrix of bools."""
    return SparseTensor(_flat.sparsity(func, argnums, args, kwargs))


def _sparse(name: str, func: Function, argnums: Argnums, has_aux: bool, known: Any) -> Function:
    if known is not None and not isinstance(known, SparseTensor):
        raise TypeError(
            f"{name}: needs sparsity to be a sparse tensor, got {type(known).__name__}. "
            "Use to_sparse() or sparse.from_scipy()"
        )

    @_wraps(name, func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        options = argnums, has_aux, None if known is None else known._parts
        parts, *aux = _flat.sparse_derivative(name, func, options, args, kwargs)
        return (SparseTensor(parts), *aux) if has_aux else SparseTensor(parts)

    return wrapped


def sparse_jacobian(
    func: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    sparsity: SparseTensor | None = None,
) -> Function:
    """The Jacobian as a CSR matrix, over the flattened outputs and inputs.

    Its pattern is found, unless `sparsity` has every entry that can be other than zero.
    """
    return _sparse("sparse_jacobian", func, argnums, has_aux, sparsity)


def sparse_hessian(
    func: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    sparsity: SparseTensor | None = None,
) -> Function:
    """The Hessian of a scalar function as a CSR matrix. A given `sparsity` may be one triangle."""
    return _sparse("sparse_hessian", func, argnums, has_aux, sparsity)


def jet(func: Function, primals: Any, series: Any) -> tuple[Any, Any]:
    """The output of `func(*primals)`, and a list of its derivatives along a curve of arguments.

    `series` has, for each primal, its first, second and further derivatives along the curve. They
    are not divided by factorials, and None stands for zeros.
    """
    return _flat.jet(func, primals, series)  # type: ignore[no-any-return]


def laplacian(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """For each output, the trace of its Hessian, which is never formed."""

    @_wraps("laplacian", func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return _flat.laplacian(func, argnums, has_aux, args, kwargs)

    return wrapped


def vmap(
    func: Function,
    in_dims: Any = 0,
    out_dims: Any = 0,
    randomness: str = "error",
    *,
    chunk_size: int | None = None,
) -> Function:
    """A function that applies `func` to each example along `in_dims`, without a loop."""
    options = in_dims, out_dims, _randomness_code("vmap", randomness), chunk_size

    @_wraps("vmap", func)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return _flat.vmap(func, options, args, kwargs)

    return wrapped


def functionalize(func: Callable[..., Any], *, remove: str = "mutations") -> Callable[..., Any]:
    """The function itself: to a transform or a graph its writes are pure updates already, and its
    views are values."""
    if remove not in ("mutations", "mutations_and_views") or not callable(func):
        raise ValueError(
            "functionalize: needs a function, and remove='mutations' or 'mutations_and_views', "
            f"got {type(func).__name__} and {remove!r}"
        )
    return func
