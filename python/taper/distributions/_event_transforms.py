"""Transforms of vectors and matrices."""

import math

import taper
from taper import Size, Tensor

from . import constraints
from ._transform import Transform, _widened
from .distribution import Shape
from .utils import _diagonal, _softplus


class ReshapeTransform(Transform):
    """Reshapes the last dimensions."""

    bijective = True

    def __init__(self, in_shape: Shape, out_shape: Shape, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        if self.in_shape.numel() != self.out_shape.numel():
            raise ValueError(f"ReshapeTransform: cannot reshape {in_shape} to {out_shape}")
        self.domain = _widened(constraints.real, len(in_shape))
        self.codomain = _widened(constraints.real, len(out_shape))

    @staticmethod
    def _swapped(shape: Shape, old: Size, new: Shape) -> Size:
        cut = len(shape) - len(old)
        if cut < 0 or tuple(shape[cut:]) != old:
            raise ValueError(f"ReshapeTransform: needs a shape that ends in {old}, got {shape}")
        return Size((*shape[:cut], *new))

    def forward_shape(self, shape: Shape) -> Size:
        return self._swapped(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return self._swapped(shape, self.out_shape, self.in_shape)

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(self._swapped(x.shape, self.in_shape, ()))


class SoftmaxTransform(Transform):
    """The softmax of the last dimension, which is not a bijection."""

    domain, codomain = constraints.real_vector, constraints.simplex

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _sum_from_right(x: Tensor) -> Tensor:
    return x.flip(-1).cumsum(-1).flip(-1)


class StickBreakingTransform(Transform):
    """From n numbers to n + 1 probabilities. Each takes a share of what the earlier ones left."""

    bijective, domain, codomain = True, constraints.real_vector, constraints.simplex

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        """These make zeros map to equal probabilities."""
        return taper.arange(x.shape[-1], 0, -1, dtype=x.dtype, device=x.device).log()

    def _log_parts(self, x: Tensor) -> Tensor:
        odds, pad = x - self._offsets(x), taper.nn.functional.pad
        return -pad(_softplus(-odds), (0, 1)) - pad(_softplus(odds).cumsum(-1), (1, 0))

    def _call(self, x: Tensor) -> Tensor:
        return self._log_parts(x).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y[..., :-1].log() - _sum_from_right(y[..., 1:]).log() + self._offsets(y[..., 1:])

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._log_parts(x).sum(-1)

    def forward_shape(self, shape: Shape) -> Size:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Shape) -> Size:
        return Size((*shape[:-1], shape[-1] - 1))


class LowerCholeskyTransform(Transform):
    """The lower triangle, with its diagonal exponentiated."""

    domain, codomain = constraints.independent(constraints.real, 2), constraints.lower_cholesky

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + taper.diag_embed(_diagonal(x).exp())

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + taper.diag_embed(_diagonal(y).log())


class PositiveDefiniteTransform(LowerCholeskyTransform):
    """L @ L.T, where L is what LowerCholeskyTransform gives."""

    codomain = constraints.positive_definite

    def _call(self, x: Tensor) -> Tensor:
        factor = super()._call(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return super()._inverse(taper.linalg.cholesky(y))


class CorrCholeskyTransform(Transform):
    """From n (n - 1) / 2 numbers to the Cholesky factor of a correlation matrix.

    Their tanh are partial correlations: each takes a signed share of what is left of its row.
    """

    bijective, domain, codomain = True, constraints.real_vector, constraints.corr_cholesky

    def _triangle(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The numbers below a diagonal, log(1 - tanh^2) of each, and its sum left of each."""
        shape = self.forward_shape(x.shape)
        rows, columns = taper.tril_indices(shape[-1], shape[-1], -1, device=x.device)
        lower = x.new_zeros(shape)
        lower[..., rows, columns] = x
        kept = 2 * (math.log(2) - lower - _softplus(-2 * lower)).tril(-1)
        return lower, kept, kept.cumsum(-1) - kept

    def _call(self, x: Tensor) -> Tensor:
        lower, _, left = self._triangle(x)
        return (lower.tanh() + taper.eye(lower.shape[-1]).to(x)) * (left / 2).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        rows, columns = taper.tril_indices(y.shape[-1], y.shape[-1], -1, device=y.device)
        left = _sum_from_right(y.square())
        return (y[..., rows, columns] / left[..., rows, columns].sqrt()).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        _, kept, left = self._triangle(x)
        return (kept + left.tril(-1) / 2).sum((-2, -1))

    def forward_shape(self, shape: Shape) -> Size:
        n = (1 + math.isqrt(1 + 8 * shape[-1])) // 2
        if n * (n - 1) != 2 * shape[-1]:
            raise ValueError(f"CorrCholeskyTransform: {shape[-1]} numbers do not fill a triangle")
        return Size((*shape[:-1], n, n))

    def inverse_shape(self, shape: Shape) -> Size:
        return Size((*shape[:-2], shape[-1] * (shape[-1] - 1) // 2))
