"""Making sparse tensors, and the operators that only they have."""

from collections.abc import Sequence
from typing import Any

from ._C import Tensor, _functions, _internal
from ._numpy import as_tensor, from_numpy
from ._sparse_tensor import SparseTensor, addmm, product
from ._types import device, dtype

__all__ = ["SparseTensor", "addmm", "from_scipy", "mm", "sampled_addmm", "sum"]

Sizes = Sequence[int] | None


def _operands(
    indices: Sequence[Any], values: Any, dtype: Any, device: Any, requires_grad: bool
) -> list[Tensor]:
    values = as_tensor(values, dtype=dtype, device=device)
    if requires_grad and not values.requires_grad:
        values = values.detach().requires_grad_()
    return [*(as_tensor(part, device=values.device) for part in indices), values]


def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sizes = None,
    *,
    dtype: dtype | None = None,
    device: device | str | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> SparseTensor:
    """From a column of coordinates for each value. With only a size, it has no entries."""
    if values is None:
        if (indices is None) == (size is None):
            raise TypeError("sparse_coo_tensor: needs indices and values, or a size alone")
        size = indices if size is None else size
        indices, values = _functions.zeros(len(size), 0), _functions.zeros(0)
    indices, values = _operands([indices], values, dtype, device, requires_grad)
    checks = check_invariants is not False
    return SparseTensor(_internal._sparse_coo(indices, values, size, bool(is_coalesced), checks))


def sparse_csr_tensor(
    crow_indices: Any,
    col_indices: Any,
    values: Any,
    size: Sizes = None,
    *,
    dtype: dtype | None = None,
    device: device | str | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """From the start of each row, and the column of each value."""
    parts = _operands([crow_indices, col_indices], values, dtype, device, requires_grad)
    return _compressed(True, parts, size, check_invariants)


def sparse_csc_tensor(
    ccol_indices: Any,
    row_indices: Any,
    values: Any,
    size: Sizes = None,
    *,
    dtype: dtype | None = None,
    device: device | str | None = None,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> SparseTensor:
    """From the start of each column, and the row of each value."""
    parts = _operands([ccol_indices, row_indices], values, dtype, device, requires_grad)
    return _compressed(False, parts, size, check_invariants)


def _compressed(by_rows: bool, parts: list[Tensor], size: Sizes, checks: Any) -> SparseTensor:
    starts, places, values = parts
    made = _internal._sparse_compressed(by_rows, starts, places, values, size, checks is not False)
    return SparseTensor(made)


def from_scipy(matrix: Any) -> SparseTensor:
    """From a SciPy sparse array. One in canonical CSR or CSC, or in COO, shares its values."""
    kind = getattr(matrix, "format", None)
    if not isinstance(kind, str):
        raise TypeError(f"from_scipy: needs a SciPy sparse array, got {type(matrix).__name__}")
    if kind in ("csr", "csc") and matrix.ndim == 2:
        if not matrix.has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        parts = [from_numpy(part) for part in (matrix.indptr, matrix.indices, matrix.data)]
        return _compressed(kind == "csr", parts, matrix.shape, True)
    matrix = matrix.tocoo()
    places = getattr(matrix, "coords", None) or (matrix.row, matrix.col)
    indices = _functions.stack([from_numpy(each) for each in places])
    return sparse_coo_tensor(indices, from_numpy(matrix.data), matrix.shape)


def _require_sparse(name: str, value: Any) -> None:
    if not isinstance(value, SparseTensor):
        raise TypeError(f"{name}: needs a sparse tensor, got {type(value).__name__}")


def mm(mat1: Any, mat2: Any) -> Any:
    """The product of two matrices. It is sparse if both are."""
    return product("mm", mat1, mat2, (2, 2))


def sampled_addmm(
    input: SparseTensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1
) -> SparseTensor:
    """`beta * input + alpha * (mat1 @ mat2)`, at the entries of `input` alone."""
    _require_sparse("sampled_addmm", input)
    return SparseTensor(_internal._sparse_sampled_addmm(input._parts, mat1, mat2, beta, alpha))


def sum(input: SparseTensor, dim: Any = None, dtype: dtype | None = None) -> Any:
    """The sums along some dimensions. They are dense if no sparse dimension is left."""
    _require_sparse("sum", input)
    return input.sum(dim, dtype=dtype)
