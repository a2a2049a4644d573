"""The transforms over trees, in terms of the extension module's, which take flat lists.

`compile` does not watch this file. So it reads the user's objects only through `_tree`, and calls
the user's functions only through `call`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .. import _C, _tree
from .._C import Tensor
from .._compile.watched import call
from .._sparse_tensor import require_same_entries, with_fixed_indices
from .._tree_nodes import items_of
from .._types import int64

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _has_indices(leaves: list[Any]) -> bool:
    return any([type(leaf) is Tensor and leaf.dtype is int64 for leaf in leaves])


def _tensor_leaves(name: str, role: str, tree: Any) -> tuple[list[Tensor], _tree.Structure]:
    leaves, structure = _tree.flatten(tree)
    if structure is not None and _has_indices(leaves):
        leaves, structure = _tree.flatten(with_fixed_indices(tree))
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            error = ValueError if role == "inputs" else RuntimeError
            raise error(f"{name}: needs its {role} to be tensors, got {type(leaf).__name__}")
    return leaves, structure


def matching_leaves(name: str, role: str, tree: Any, structure: _tree.Structure) -> list[Tensor]:
    has_indices = _has_indices(_tree.flatten(tree)[0])
    tree = with_fixed_indices(tree) if has_indices else tree
    leaves = _tree.match(tree, structure)
    if leaves is None:
        raise RuntimeError(
            f"{name}: needs {role} with the structure {_tree.describe(structure)}, "
            f"got {_tree.describe(_tree.flatten(tree)[1])}"
        )
    if has_indices:
        require_same_entries(name, role, tree, structure)
    return _tensor_leaves(name, role, leaves)[0]


def _put_back(leaves: Sequence[Any], tensors: Sequence[Tensor], structure: _tree.Structure) -> Any:
    """The tree of `leaves`, with `tensors` in place of those that are tensors."""
    replacements = iter(tensors)
    merged = [next(replacements) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
    return _tree.unflatten(merged, structure)


class Flat:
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
) -> Flat:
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
        return call(func, merged, kwargs)

    primals = tuple(args[p] for p in places) if isinstance(argnums, tuple) else args[places[0]]
    flat = Flat(name, partial, primals, has_aux)
    flat.others = [arg for place, arg in enumerate(args) if place not in places], kwargs
    return flat


def of_all_arguments(name: str, func: Function, primals: Any, has_aux: bool) -> Flat:
    """For a transform that differentiates every argument."""
    return Flat(name, lambda arguments: call(func, arguments, {}), primals, has_aux)


def grad(func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> Any:
    """What `grad_and_value` gives."""
    flat = _in_arguments("grad", func, argnums, has_aux, args, kwargs)
    outputs, aux, gradients = _C._grad(flat, flat.primals)
    value = _tree.unflatten(outputs, flat.outputs)
    return _tree.unflatten(gradients, flat.inputs), (value, *flat.aux(aux)) if has_aux else value


def jvp(func: Function, primals: Any, tangents: Any, strict: bool, has_aux: bool) -> Any:
    """What `jvp` gives."""
    flat = of_all_arguments("jvp", func, primals, has_aux)
    leaves = matching_leaves("jvp", "tangents", tangents, flat.inputs)
    outputs, aux, pushed = _C._jvp(flat, flat.primals, leaves, strict)
    return *(_tree.unflatten(x, flat.outputs) for x in (outputs, pushed)), *flat.aux(aux)


def jet(func: Function, primals: Any, series: Any) -> Any:
    """What `jet` gives."""
    flat = of_all_arguments("jet", func, tuple(_items("primals", primals)), False)
    each = [_items("each series", terms) for terms in _items("series", series)]
    parts = flat.inputs[3] if flat.inputs else ()
    if len(each) != len(parts) or len(set(map(len, each))) > 1:
        raise ValueError(
            f"jet: needs a series for each of {len(parts)} primals, all of one length, "
            f"got the lengths {list(map(len, each))}"
        )
    given: list[list[Any]] = []
    for terms in zip(*each):
        given.append([])
        for term, part in zip(terms, parts):
            zeros = [None] * _tree.leaf_count(part)
            given[-1] += zeros if term is None else matching_leaves("jet", "terms", term, part)
    outputs, _, found = _C._jet(flat, flat.primals, given)
    count = len(outputs)
    lists = [list(found[i::count]) for i in range(count)]
    return _tree.unflatten(outputs, flat.outputs), _tree.unflatten(lists, flat.outputs)


def _items(role: str, items: Any) -> tuple[Any, ...]:
    if not isinstance(items, (tuple, list)):
        raise TypeError(f"jet: needs {role} to be a tuple or a list, got {type(items).__name__}")
    return items_of(items)


def laplacian(func: Function, argnums: Argnums, has_aux: bool, args: Any, kwargs: Any) -> Any:
    """What `laplacian` gives."""
    flat = _in_arguments("laplacian", func, argnums, has_aux, args, kwargs)
    _, aux, sums = _C._laplacian(flat, flat.primals)
    result = _tree.unflatten(sums, flat.outputs)
    return (result, *flat.aux(aux)) if has_aux else result


def sparsity(func: Function, argnums: Argnums, args: Any, kwargs: Any) -> Any:
    """The parts of what `sparsity` gives."""
    flat = _in_arguments("sparsity", func, argnums, False, args, kwargs)
    return _C._sparsity(flat, flat.primals)


def sparse_derivative(
    name: str, func: Function, options: tuple[Argnums, bool, Any], args: Any, kwargs: Any
) -> tuple[Any, ...]:
    """Its parts, and any `aux`. The options are `argnums`, `has_aux` and a pattern's parts."""
    argnums, has_aux, known = options
    flat = _in_arguments(name, func, argnums, has_aux, args, kwargs)
    order = 1 if name == "sparse_jacobian" else 2
    aux, parts = _C._compressed_derivative(flat, flat.primals, order, known)
    return parts, *flat.aux(aux)


def jacobian(
    name: str, func: Function, argnums: Argnums, has_aux: bool, option: Any, args: Any, kwargs: Any
) -> Any:
    """The option of "jacrev" is the chunk size, and that of "jacfwd" the randomness."""
    flat = _in_arguments(name, func, argnums, has_aux, args, kwargs)
    _, aux, blocks = (_C._jacrev if name == "jacrev" else _C._jacfwd)(flat, flat.primals, option)
    width = len(flat.primals)
    rows = [
        _tree.unflatten(blocks[i : i + width], flat.inputs) for i in range(0, len(blocks), width)
    ]
    result = _tree.unflatten(rows, flat.outputs)
    return (result, *flat.aux(aux)) if has_aux else result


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


def _replaced_arguments(
    args: Any, leaves: list[Any], tensors: Sequence[Tensor], structure: Any
) -> list[Any]:
    """An argument whose tensors are all as they were stays the caller's own object."""
    replacements, start, replaced = iter(tensors), 0, []
    for argument, part in zip(args, structure[3]):
        old = leaves[start : start + _tree.leaf_count(part)]
        new = [next(replacements) if isinstance(leaf, Tensor) else leaf for leaf in old]
        is_same = all(a is b for a, b in zip(old, new))
        replaced.append(argument if is_same else _tree.unflatten(new, part))
        start += len(old)
    return replaced


def vmap(func: Function, options: tuple[Any, Any, int, int | None], args: Any, kwargs: Any) -> Any:
    """The options are `in_dims`, `out_dims`, the randomness and the chunk size."""
    in_dims, out_dims, randomness, chunk_size = options
    leaves, structure = _tree.flatten(args)
    dims = _dims_for("in_dims", in_dims, leaves, structure)
    results: list[Any] = []

    def flat(tensors: Sequence[Tensor]) -> tuple[list[Tensor], list[Any]]:
        examples = _replaced_arguments(args, leaves, tensors, structure)
        results[:] = _tree.flatten(call(func, examples, kwargs))
        alone = results[1] is None and isinstance(out_dims, tuple) and len(out_dims) == 1
        places = _dims_for("out_dims", out_dims[0] if alone else out_dims, *results)
        return [leaf for leaf in results[0] if isinstance(leaf, Tensor)], places

    tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
    if kwargs:  # These may share memory with the others.
        named = [leaf for leaf in _tree.flatten(kwargs)[0] if isinstance(leaf, Tensor)]
        tensors, dims = tensors + named, dims + [None] * len(named)
    outputs = _C._vmap(flat, tensors, dims, randomness, chunk_size)
    return _put_back(results[0], outputs, results[1])
