"""What is compared of a factorisation whose factors are not unique.

Each function takes the library, which is PyTorch or taper, and the operator's results. It gives
tensors that all right answers share: the product of the factors, and the properties that they
must have. Derivatives are then those of these tensors, so they pass through every factor.
"""

from collections.abc import Callable
from typing import Any


def gram(columns: Any) -> Any:
    """It is the identity, so it has no derivative to compare."""
    return columns.detach().mH @ columns.detach()


def svd(lib: Any, u: Any, s: Any, vh: Any) -> tuple[Any, ...]:
    k = s.shape[-1]
    return s, (u[..., :k] * s.unsqueeze(-2)) @ vh[..., :k, :], gram(u), gram(vh.mH)


def eigh(lib: Any, values: Any, vectors: Any) -> tuple[Any, ...]:
    return values, (vectors * values.unsqueeze(-2)) @ vectors.mH, gram(vectors)


def eigvals(lib: Any, values: Any) -> tuple[Any, ...]:
    """The characteristic polynomial at n points decides the eigenvalues, in any order."""
    points = lib.arange(values.shape[-1]).to(values).unsqueeze(-1) + 2j
    return ((1 - values.unsqueeze(-2) / (8 * points)).prod(-1),)


def eig(lib: Any, values: Any, vectors: Any) -> tuple[Any, ...]:
    product = lib.linalg.solve(vectors, vectors * values.unsqueeze(-2), left=False)
    return *eigvals(lib, values), product, gram(vectors).diagonal(0, -2, -1)


def qr(lib: Any, q: Any, r: Any) -> tuple[Any, ...]:
    return (q @ r, gram(q), r.detach().abs()) if q.dim() > 1 else (r.mH @ r, r.detach().abs())


def lu(lib: Any, p: Any, lower: Any, upper: Any) -> tuple[Any, ...]:
    product = lower @ upper
    return p @ product if p.dim() > 1 else product, lower.detach().triu(), upper.detach().tril(-1)


def cholesky(lib: Any, factor: Any) -> tuple[Any, ...]:
    return factor, factor @ factor.mH, factor.mH @ factor


def with_factors(invariants: Callable[..., tuple[Any, ...]]) -> Callable[..., tuple[Any, ...]]:
    """For an operator that follows LAPACK's conventions, so that its factors agree too."""
    return lambda lib, *factors: (*factors, *invariants(lib, *factors))


INVARIANTS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "cholesky": cholesky,
    "linalg.cholesky": cholesky,
    "linalg.eig": eig,
    "linalg.eigh": eigh,
    "linalg.eigvals": eigvals,
    "linalg.lu": with_factors(lu),
    "linalg.qr": with_factors(qr),
    "linalg.svd": svd,
    "lu": lambda lib, packed, pivots, *info: (*lu(lib, *lib.lu_unpack(packed, pivots)), *info),
    "qr": qr,
    "svd": lambda lib, u, s, v: svd(lib, u, s, v.mH),
}


def comparable(lib: Any, name: str, out: Any) -> Any:
    if name not in INVARIANTS:
        return out
    return INVARIANTS[name](lib, *(out if isinstance(out, tuple) else (out,)))
