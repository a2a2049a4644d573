"""SparseTensor: a tree of dense tensors with the names of PyTorch's sparse ones.

It holds only the tuple that the extension module takes, so the work is all in src/sparse.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import _tree
from ._C import Tensor, _functions, _internal
from ._tree_nodes import register_pytree_node
from ._types import Size, int64
from ._types import device as Device
from ._types import dtype as DType
from ._types import layout as Layout

sparse_coo: Layout = Layout("sparse_coo")
sparse_csr = Layout("sparse_csr")
sparse_csc = Layout("sparse_csc")
LAYOUTS = sparse_coo, sparse_csr, sparse_csc
COO, COALESCED_COO, CSR, CSC = range(4)
# The format, the sizes of the sparse dimensions, one or two tensors of indices, and the values.
Parts = tuple[int, tuple[int, ...], Tensor, Any, Tensor]

# Elementwise functions that leave a zero as it is.
_KEEP_ZERO = (
    "abs asin asinh atan atanh ceil conj erf expm1 floor isinf isnan log1p nan_to_num neg relu "
    "round sign sin sinh sqrt square tan tanh trunc"
).split()
_AS_METHODS = {
    *_KEEP_ZERO,
    "clone",
    "detach",
    "div",
    "numel",
    "is_complex",
    "is_floating_point",
    "pow",
    "sum",
    "t",
    "transpose",
}
_DTYPES = ("bool", "int", "long", "half", "bfloat16", "float", "double")


def layout_number(name: str, wanted: Layout) -> int:
    """Its place in the C++ enumeration."""
    if wanted not in LAYOUTS:
        raise RuntimeError(f"{name}: needs a layout among {list(LAYOUTS)}, got {wanted!r}")
    return LAYOUTS.index(wanted)


def _refusal(name: str) -> str:
    return f"{name}: does not take sparse tensors. Apply it to to_dense(), or to values()"


class _Unsupported(NotImplementedError, AttributeError):
    """A method that only dense tensors have."""


class SparseTensor:
    """A tensor that is zero apart from some entries, in the COO, CSR or CSC layout."""

    __module__ = "taper.sparse"
    # NumPy's operators give way to these.
    __array_priority__ = 1000
    # The tensor whose `.grad` this is.
    _owner: Tensor | None = None

    def __init__(self, parts: Parts) -> None:
        self._parts = parts

    @property
    def layout(self) -> Layout:
        """How its entries are stored."""
        return LAYOUTS[max(self._parts[0] - 1, 0)]

    @property
    def shape(self) -> Size:
        """The shape of `to_dense()`."""
        return _internal._sparse_shape(self._parts)

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        """The type of its values."""
        return self._values().dtype

    @property
    def device(self) -> Device:
        """Where its indices and values live."""
        return self._values().device

    @property
    def is_sparse(self) -> bool:
        """Whether the layout is COO."""
        return self._parts[0] < CSR

    @property
    def is_sparse_csr(self) -> bool:
        """Whether the layout is CSR."""
        return self._parts[0] == CSR

    @property
    def requires_grad(self) -> bool:
        """Whether its values do."""
        return self._values().requires_grad

    @property
    def grad(self) -> SparseTensor | None:
        """The gradient of its values, at its entries."""
        gradient = self._values().grad
        if gradient is None or self._parts[0] != COO:
            return None if gradient is None else self.with_values(gradient)
        # Entries at one place each got the whole gradient of that place.
        counts = self.with_values(_functions.ones_like(gradient)).coalesce()
        return counts.with_values(self.with_values(gradient).coalesce().values() / counts.values())

    @property
    def T(self) -> SparseTensor:  # noqa: N802
        """The transpose of a matrix."""
        return self.t()

    @property
    def mT(self) -> SparseTensor:  # noqa: N802
        """The last two dimensions swapped."""
        return self.transpose(-2, -1)

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one dimension."""
        return self.shape if dim is None else self.shape[dim]

    def dim(self) -> int:
        """The number of dimensions."""
        return self.ndim

    def numel(self) -> int:
        """The number of elements, zeros included."""
        return self.shape.numel()

    def is_floating_point(self) -> bool:
        """Whether its dtype is a real floating-point one."""
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        """Whether its dtype is complex."""
        return self.dtype.is_complex

    def sparse_dim(self) -> int:
        """The number of dimensions that the indices address."""
        return len(self._parts[1])

    def dense_dim(self) -> int:
        """The number of dimensions of each value."""
        return self._values().ndim - self._batch_dim() - 1

    def _batch_dim(self) -> int:
        return self._parts[2].ndim - (2 if self.is_sparse else 1)

    def _nnz(self) -> int:
        return self._values().shape[self._batch_dim()]

    def is_coalesced(self) -> bool:
        """Whether its entries are known to be in order, one for each place."""
        return self._parts[0] != COO

    def _part(self, name: str, wanted: Layout, position: int) -> Tensor:
        if self.layout is not wanted:
            raise RuntimeError(f"{name}: needs the layout {wanted!r}, got {self.layout!r}")
        return self._parts[position]  # type: ignore[return-value]

    def _values(self) -> Tensor:
        return self._parts[4]

    def _indices(self) -> Tensor:
        return self.indices()

    def values(self) -> Tensor:
        """The value of each entry. Entries at one place add up."""
        return self._parts[4]

    def indices(self) -> Tensor:
        """For COO, a column of coordinates for each entry."""
        return self._part("indices", sparse_coo, 2)

    def crow_indices(self) -> Tensor:
        """For CSR, where each row's entries start, and then their number."""
        return self._part("crow_indices", sparse_csr, 2)

    def col_indices(self) -> Tensor:
        """For CSR, the column of each entry."""
        return self._part("col_indices", sparse_csr, 3)

    def ccol_indices(self) -> Tensor:
        """For CSC, where each column's entries start, and then their number."""
        return self._part("ccol_indices", sparse_csc, 2)

    def row_indices(self) -> Tensor:
        """For CSC, the row of each entry."""
        return self._part("row_indices", sparse_csc, 3)

    def with_values(self, values: Tensor) -> SparseTensor:
        """The same entries with other values, of the same shape."""
        return SparseTensor(_internal._sparse_with_values(self._parts, values))

    def _map(self, on_indices: Callable[[Tensor], Tensor], values: Tensor) -> SparseTensor:
        kind, sizes, first, second, _ = self._parts
        second = None if second is None else on_indices(second)
        return SparseTensor((kind, sizes, on_indices(first), second, values))

    def to_dense(self) -> Tensor:
        """A new dense tensor with the same elements."""
        return _internal._sparse_to_dense(self._parts)

    def to_sparse(self, *, layout: Layout = sparse_coo) -> SparseTensor:
        """The same elements in a layout."""
        number = layout_number("to_sparse", layout)
        return SparseTensor(_internal._sparse_to_layout(self._parts, number))

    def to_sparse_coo(self) -> SparseTensor:
        """The same elements, with coordinates."""
        return self.to_sparse()

    def to_sparse_csr(self) -> SparseTensor:
        """The same elements, with compressed rows."""
        return self.to_sparse(layout=sparse_csr)

    def to_sparse_csc(self) -> SparseTensor:
        """The same elements, with compressed columns."""
        return self.to_sparse(layout=sparse_csc)

    def to_scipy(self) -> Any:
        """A SciPy sparse array of the same layout, on the same memory."""
        try:
            from scipy import sparse  # type: ignore[import-untyped]
        except ImportError as error:
            raise ImportError("to_scipy: needs SciPy. Run `pip install scipy`") from error
        if self.ndim != 2 or self.sparse_dim() != 2:
            raise RuntimeError(f"to_scipy: needs a sparse matrix, got the shape {list(self.shape)}")
        kind, sizes, first, second, values = self._parts
        if self.is_sparse:
            return sparse.coo_array((values.numpy(), tuple(first.numpy())), shape=sizes)
        make = sparse.csr_array if kind == CSR else sparse.csc_array
        return make((values.numpy(), second.numpy(), first.numpy()), shape=sizes)

    def coalesce(self) -> SparseTensor:
        """The same elements, with the entries sorted and those at one place added up."""
        return (
            self if self.is_coalesced() else SparseTensor(_internal._sparse_coalesce(self._parts))
        )

    def transpose(self, dim0: int, dim1: int) -> SparseTensor:
        """Swaps two sparse or two dense dimensions, and shares the values. CSR becomes CSC."""
        return SparseTensor(_internal._sparse_transpose(self._parts, dim0, dim1))

    def t(self) -> SparseTensor:
        """The transpose of a matrix."""
        if self.ndim > 2:
            raise RuntimeError(f"t: needs at most 2 dimensions, got the shape {list(self.shape)}")
        return self if self.ndim < 2 else self.transpose(0, 1)

    def to(self, *args: Any, **kwargs: Any) -> SparseTensor:
        """With another dtype or on another device, as `Tensor.to` takes them."""
        values = self._values().to(*args, **kwargs)
        return self._map(lambda indices: indices.to(values.device), values)

    def cpu(self) -> SparseTensor:
        """On the CPU."""
        return self.to("cpu")

    def clone(self) -> SparseTensor:
        """A copy that gradients flow through."""
        return self._map(Tensor.clone, self._values().clone())

    def detach(self) -> SparseTensor:
        """The same entries, which no derivative flows through."""
        return self.with_values(self._values().detach())

    def requires_grad_(self, requires_grad: bool = True) -> SparseTensor:
        """Makes its values require a gradient, or not."""
        self._values().requires_grad_(requires_grad)
        return self

    def zero_(self) -> SparseTensor:
        """Removes every entry."""
        kind, sizes, first, second, values = self._parts
        values = values.detach().narrow(self._batch_dim(), 0, 0).clone()
        if second is None:
            return self._become((COALESCED_COO, sizes, first[..., :0].clone(), None, values))
        starts = _functions.zeros_like(first)
        return self._become((kind, sizes, starts, second[..., :0].clone(), values))

    def copy_(self, src: SparseTensor) -> SparseTensor:
        """Takes the entries of a sparse tensor of its shape."""
        if not is_sparse(src) or src.shape != self.shape:
            raise RuntimeError(f"copy_: needs a sparse tensor of shape {list(self.shape)}")
        return self._become(src.to_sparse(layout=self.layout).to(self.values()).clone()._parts)

    def _become(self, parts: Parts) -> SparseTensor:
        self._parts = parts
        if self._owner is not None:
            self._owner.grad = self  # type: ignore[assignment]
        return self

    def mul_(self, other: Any) -> SparseTensor:
        """Scales its values in place."""
        self._values().copy_(self._scale("mul_", other, False).values())
        return self

    def div_(self, other: Any) -> SparseTensor:
        """Divides its values in place."""
        self._values().copy_(self._scale("div_", other, True).values())
        return self

    def _scale(self, name: str, other: Any, divides: bool) -> SparseTensor:
        if isinstance(other, SparseTensor):
            raise NotImplementedError(f"{name}: needs a number or a dense tensor, got a sparse one")
        return SparseTensor(_internal._sparse_scale(self._parts, other, divides))

    def add(self, other: Any, *, alpha: Any = 1) -> Any:
        """The sum with `alpha` times a tensor. It is dense if that is."""
        if isinstance(other, Tensor):
            return self.to_dense().add(other, alpha=alpha)
        if not isinstance(other, SparseTensor):
            raise NotImplementedError(
                f"add: a sparse tensor needs another tensor, got {type(other).__name__}. "
                "Add it to to_dense()"
            )
        scaled = other if type(alpha) is int and alpha == 1 else other * alpha
        return SparseTensor(_internal._sparse_add(self._parts, scaled._parts))

    def sub(self, other: Any, *, alpha: Any = 1) -> Any:
        """The difference from `alpha` times a tensor. It is dense if that is."""
        return self.add(other, alpha=-alpha)

    def mul(self, other: Any) -> SparseTensor:
        """The elementwise product with a number or a tensor."""
        if isinstance(other, SparseTensor):
            return SparseTensor(_internal._sparse_mul(self._parts, other._parts))
        return self._scale("mul", other, False)

    def div(self, other: Any) -> SparseTensor:
        """Each entry divided by a number, or by its element of a dense tensor."""
        return self._scale("div", other, True)

    def pow(self, exponent: float) -> SparseTensor:
        """Each element to a positive power."""
        if not isinstance(exponent, (int, float)) or not exponent > 0:
            raise RuntimeError(f"pow: a sparse tensor needs a positive number, got {exponent!r}")
        distinct = self.coalesce()
        return distinct.with_values(distinct.values() ** exponent)

    def sum(self, dim: Any = None, keepdim: bool = False, *, dtype: DType | None = None) -> Any:
        """The sums along some dimensions. They are dense if no sparse dimension is left."""
        source = self if dtype is None else self.to(dtype)
        if dim is None and not keepdim:
            return source.values().sum(dtype=dtype)
        total = SparseTensor(
            _internal._sparse_sum(source._parts, () if dim is None else dim, keepdim)
        )
        total = total if dtype is None else total.to(dtype)
        return total if total.sparse_dim() else total.to_dense()

    def matmul(self, other: Any) -> Any:
        """The matrix product. It is dense if `other` is."""
        if isinstance(other, SparseTensor):
            return SparseTensor(_internal._sparse_times_sparse(self._parts, other._parts))
        return _internal._sparse_times_dense(self._parts, other)

    def mm(self, mat2: Any) -> Any:
        """The product of two matrices."""
        return product("mm", self, mat2, (2, 2))

    def mv(self, vec: Tensor) -> Any:
        """The product with a vector."""
        return product("mv", self, vec, (2, 1))

    __add__ = __radd__ = add
    __mul__ = __rmul__ = mul
    __sub__, __truediv__, __pow__, __matmul__ = sub, div, pow, matmul

    def __neg__(self) -> SparseTensor:
        return self.with_values(-self._values())

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __rmatmul__(self, other: Tensor) -> Tensor:
        return _internal._sparse_after_dense(other, self._parts)

    def __getitem__(self, index: int) -> SparseTensor:
        if type(index) is not int or self._batch_dim() == 0:
            raise NotImplementedError(_refusal("indexing, other than into a batch"))
        return self._map(lambda indices: indices[index], self._values()[index])

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise NotImplementedError(_refusal("bool"))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, (SparseTensor, Tensor, int, float, complex)):
            raise NotImplementedError(_refusal("eq"))
        return NotImplemented

    __hash__ = object.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        raise TypeError("numpy: a sparse tensor is no array. Use to_dense() or to_scipy()")

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and hasattr(Tensor, name):
            raise _Unsupported(_refusal(name))
        raise AttributeError(f"'SparseTensor' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return _internal._sparse_text(self._parts)

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseTensor, (self._parts,)

    def _repr_svg_(self) -> str | None:
        from ._sparse_picture import picture

        is_drawn = self.ndim == 2 == self.sparse_dim() and self.device.type != "meta"
        return picture(self.to_sparse().indices().cpu(), self.shape) if is_drawn else None

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        if name in _OPERATORS and "out" not in kwargs:
            return _OPERATORS[name](*args, **kwargs)
        if name in _AS_METHODS and args and isinstance(args[0], SparseTensor):
            return getattr(args[0], name)(*args[1:], **kwargs)
        if name.startswith("__") and name[2:-2] in ("add", "sub", "mul", "matmul"):
            return NotImplemented  # Python then asks the sparse operand.
        raise NotImplementedError(_refusal(name))


def _as_for_values(name: str) -> None:
    summary = f"`{name}` of its values."
    setattr(SparseTensor, name, property(lambda x: getattr(x.values(), name), doc=summary))


def _on_values(name: str, summary: str, needs_distinct: bool) -> None:
    def method(self: SparseTensor, *args: Any, **kwargs: Any) -> SparseTensor:
        source = self.coalesce() if needs_distinct else self
        return source.with_values(getattr(source.values(), name)(*args, **kwargs))

    method.__name__, method.__qualname__, method.__doc__ = name, f"SparseTensor.{name}", summary
    setattr(SparseTensor, name, method)


for _name in ("is_cpu", "is_cuda", "is_leaf", "is_meta", "grad_fn"):
    _as_for_values(_name)
for _name in _KEEP_ZERO:
    _on_values(_name, f"`{_name}` of each element.", _name not in ("neg", "conj"))
for _name in _DTYPES:
    _on_values(_name, f"With the dtype `{_name}`.", _name in ("bool", "int", "long"))


def _matmul(input: Any, other: Any) -> Any:
    is_mixed = is_sparse(other) and not is_sparse(input)
    return _internal._sparse_after_dense(input, other._parts) if is_mixed else input.matmul(other)


def product(name: str, a: Any, b: Any, ranks: tuple[int, int]) -> Any:
    """The matrix product of operands with these numbers of dimensions."""
    if (a.ndim, b.ndim) != ranks:
        raise RuntimeError(
            f"{name}: needs operands of {ranks[0]} and {ranks[1]} dimensions, "
            f"got the shapes {list(a.shape)} and {list(b.shape)}"
        )
    return _matmul(a, b)


def addmm(input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> Any:
    """`beta * input + alpha * (mat1 @ mat2)`, where any may be sparse."""
    total = product("addmm", mat1, mat2, (2, 2)) * alpha
    return total if beta == 0 else input * beta + total


def _add(input: Any, other: Any, *, alpha: Any = 1) -> Any:
    return input.add(other.to_dense() if isinstance(input, Tensor) else other, alpha=alpha)


def _add_(input: Tensor, other: SparseTensor, *, alpha: Any = 1) -> Tensor:
    if other.shape != input.shape or not other.sparse_dim() or other._batch_dim():
        return input.add_(other.to_dense(), alpha=alpha)
    values = (other.values() * alpha).to(input.dtype)
    if not _functions.can_cast(_functions.result_type(other.values(), alpha), input.dtype):
        raise RuntimeError(f"add_: cannot add {other.dtype} times {alpha} to {input.dtype}")
    return input.index_put_(other.to_sparse().indices().unbind(), values, accumulate=True)


def _linear(input: Any, weight: Any, bias: Any = None) -> Any:
    total = input @ weight.t()
    return total if bias is None else total + bias


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "sub": lambda input, other, *, alpha=1: _add(input, other, alpha=-alpha),
    **dict.fromkeys(("add_", "__iadd__"), _add_),
    **dict.fromkeys(("sub_", "__isub__"), lambda x, y, *, alpha=1: _add_(x, y, alpha=-alpha)),
    "mul": lambda input, other: input.mul(other) if is_sparse(input) else other.mul(input),
    "matmul": _matmul,
    "mm": lambda input, mat2: product("mm", input, mat2, (2, 2)),
    "mv": lambda input, vec: product("mv", input, vec, (2, 1)),
    "bmm": lambda input, mat2: product("bmm", input, mat2, (3, 3)),
    "addmm": addmm,
    "linear": _linear,
    "zeros_like": lambda input: input.detach().zero_(),
}


def gradient_of(owner: Tensor, parts: Parts) -> SparseTensor:
    """What `Tensor.grad` gives for a sparse gradient."""
    gradient = SparseTensor(parts)
    gradient._owner = owner
    return gradient


def gradient_elements(owner: Tensor) -> Tensor:
    """A dense tensor on the memory of `owner.grad`, with each element that it stores once."""
    gradient: Any = owner.grad
    if not is_sparse(gradient):
        return gradient  # type: ignore[no-any-return]
    distinct = owner.grad = gradient.coalesce()
    return distinct.values()  # type: ignore[no-any-return]


def _children(x: SparseTensor) -> tuple[list[Tensor], Any]:
    kind, sizes, first, second, values = x._parts
    return [first, values] if second is None else [first, second, values], (kind, sizes)


def _from_children(children: list[Any], context: Any) -> SparseTensor:
    second = children[1] if len(children) == 3 else None
    return SparseTensor((context[0], context[1], children[0], second, children[-1]))


class _Values:
    """A sparse tensor as a tree of its values alone, which is how a derivative sees it."""

    def __init__(self, whole: SparseTensor) -> None:
        self.whole = whole


register_pytree_node(SparseTensor, _children, _from_children)
register_pytree_node(
    _Values,
    lambda x: ([x.whole.values()], x.whole),
    lambda children, whole: whole.with_values(children[0]),
)


def is_sparse(value: Any) -> bool:
    """Whether it is a sparse tensor, of any layout."""
    return type(value) is SparseTensor


def with_fixed_indices(tree: Any) -> Any:
    """A tree without sparse tensors' indices among its leaves, which unflattens as before."""
    return _tree.tree_map(lambda x: _Values(x) if is_sparse(x) else x, tree, is_sparse)


def require_same_entries(name: str, role: str, tree: Any, structure: _tree.Structure) -> None:
    """Raises unless the sparse tensors of a `with_fixed_indices` tree fit those of a structure."""
    if structure is None or not (wanted := _tree.contexts(structure)):
        return
    given = _tree.contexts(_tree.flatten(tree)[1])
    reason = f"needs sparse {role} with the entries of the tensors that they belong to"
    for own, other in zip(given, wanted, strict=False):
        if isinstance(other, Tensor) and other.dtype is int64 and own is not other:
            if not isinstance(own, Tensor) or own.shape != other.shape:
                raise ValueError(f"{name}: {reason}")
            _internal._require_all(own == other, name, reason)
