"""Ready-made constraints on a weight."""

import functools
from typing import Any

import taper

from ..._C import Tensor
from ...autograd.grad_mode import no_grad
from .. import functional as F
from ..modules.module import Module
from .parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _weight_of(module: Module, name: str) -> Tensor:
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"parametrizations: {type(module).__name__} has no tensor {name!r}")
    return weight


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def _norms(self, weight: Tensor) -> Tensor:
        if self.dim == -1:
            return taper.linalg.vector_norm(weight)
        rows = weight.movedim(self.dim, 0)
        norms = taper.linalg.vector_norm(rows.reshape(len(rows), -1), dim=1)
        return norms.reshape(-1, *[1] * (weight.ndim - 1)).movedim(0, self.dim)

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weight_v * (weight_g / self._norms(weight_v))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._norms(weight), weight


def _accept_older_keys(
    name: str, _: Module, state: dict[str, Any], prefix: str, *rest: Any
) -> None:
    for i, suffix in enumerate(("_g", "_v")):
        if prefix + name + suffix in state:
            state[f"{prefix}parametrizations.{name}.original{i}"] = state.pop(
                prefix + name + suffix
            )


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Trains a weight's length and direction apart: for each position of `dim`, or as a whole."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_accept_older_keys, name))
    return module


class _PowerIteration:
    """Estimates a weight's greatest singular value, from vectors that it improves in place."""

    def __init__(self, module: Module, steps: int, eps: float, dim: int | None) -> None:
        if steps < 1:
            raise ValueError(f"spectral_norm: needs n_power_iterations of at least 1, got {steps}")
        self.steps, self.eps = steps, eps
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    def first_vectors(self, weight: Tensor) -> list[Tensor]:
        drawn = (weight.new_empty(size).normal_() for size in self._matrix(weight).shape)
        return [F.normalize(x, dim=0, eps=self.eps) for x in drawn]

    @no_grad
    def improve(self, weight: Tensor, u: Tensor, v: Tensor, steps: int, u_first: bool) -> None:
        matrix = self._matrix(weight).detach()
        for _ in range(steps):
            for target, factor, source in [(u, matrix, v), (v, matrix.mH, u)][
                :: 1 if u_first else -1
            ]:
                target.copy_(F.normalize(factor @ source, dim=0, eps=self.eps))

    def normalized(self, weight: Tensor, u: Tensor, v: Tensor) -> Tensor:
        # The next call may change the vectors before backward reads them.
        return weight / (u.conj().clone() @ (self._matrix(weight) @ v.clone()))


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, iteration: _PowerIteration) -> None:
        super().__init__()
        self._iteration = iteration
        if weight.ndim > 1:
            for name, vector in zip(("_u", "_v"), iteration.first_vectors(weight)):
                self.register_buffer(name, vector)
            iteration.improve(weight, self._u, self._v, 15, True)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self._iteration.eps)
        if self.training:
            self._iteration.improve(weight, self._u, self._v, self._iteration.steps, True)
        return self._iteration.normalized(weight, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides a weight by its greatest singular value, which each use in training refines."""
    iteration = _PowerIteration(module, n_power_iterations, eps, dim)
    return register_parametrization(
        module, name, _SpectralNorm(_weight_of(module, name), iteration)
    )


class _Orthogonal(Module):
    """Maps a matrix's lower triangle to orthonormal columns. A wide matrix is transposed first."""

    def __init__(self, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.orthogonal_map, self._has_base = orthogonal_map, use_trivialization
        self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        is_wide = x.shape[-2] < x.shape[-1]
        x = x.mT if is_wide else x
        rows, columns = x.shape[-2:]
        if self.orthogonal_map == "householder":
            below = x.tril(-1)
            q = taper.linalg.householder_product(below, 2 / (1 + below.square().sum(-2)))
            # The diagonal holds the columns' signs, which are not trained.
            q = q * x.diagonal(0, -2, -1).detach().sign().unsqueeze(-2)
        else:
            lower = F.pad(x.tril(), (0, rows - columns))
            skew, identity = lower - lower.mH, taper.eye(rows, dtype=x.dtype, device=x.device)
            if self.orthogonal_map == "cayley":
                q = taper.linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]
            else:
                q = taper.linalg.matrix_exp(skew)[..., :columns]
        q = q if self.base is None else self.base @ q
        return q.mT if is_wide else q

    def right_inverse(self, q: Tensor) -> Tensor:
        is_wide = q.shape[-2] < q.shape[-1]
        q = q.mT if is_wide else q
        if self._has_base:
            full, r = taper.linalg.qr(q, "complete")
            signs = r.diagonal(0, -2, -1).sgn()
            full[..., : q.shape[-1]] *= taper.where(signs == 0, 1, signs).unsqueeze(-2)
            self.base, x = full, taper.zeros_like(q)
            x.diagonal(0, -2, -1).fill_(-1)
        elif self.orthogonal_map == "householder":
            x, scales = taper.geqrf(q)
            # geqrf skips a reflection that `forward` would make.
            signs = x.diagonal(0, -2, -1)
            signs.copy_(taper.where((signs < 0) == (scales == 0), 1, -1))
        else:
            raise NotImplementedError(f"orthogonal: {self.orthogonal_map} needs use_trivialization")
        return x.mT if is_wide else x


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Module:
    """Keeps a weight's rows or columns orthonormal, by "matrix_exp", "cayley" or "householder"."""
    weight = _weight_of(module, name)
    maps = ("matrix_exp", "cayley", "householder")[: 2 if weight.is_complex() else 3]
    if weight.ndim < 2 or orthogonal_map not in (None, *maps):
        raise ValueError(
            f"orthogonal: needs a matrix and one of {maps}, "
            f"got {list(weight.shape)} and {orthogonal_map!r}"
        )
    default = maps[0] if weight.is_complex() or weight.shape[-2] == weight.shape[-1] else maps[2]
    return register_parametrization(
        module, name, _Orthogonal(orthogonal_map or default, use_trivialization), unsafe=True
    )
