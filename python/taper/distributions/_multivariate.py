"""Correlated normal vectors, and random covariance and correlation matrices."""

import math
from typing import Any

import taper
from taper import Tensor, linalg

from . import constraints
from ._bounded import Beta
from ._location_scale import HALF_LOG_2PI
from ._special import _in_widest, _log_beta
from .distribution import Distribution, ExponentialFamily, Shape
from .utils import _Derived, _diagonal, broadcast_all


def _identity_like(matrix: Tensor) -> Tensor:
    return taper.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)


def _half_log_det(factor: Tensor) -> Tensor:
    return _diagonal(factor).log().sum(-1)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return taper.einsum("...ij,...j->...i", matrix, vectors)


def _whitened_square(factor: Tensor, vectors: Tensor) -> Tensor:
    """|factor^-1 v|^2. The vectors that share a factor are solved for together."""
    shared = max(vectors.ndim + 1 - factor.ndim, 0)
    columns = vectors.reshape(math.prod(vectors.shape[:shared]), *vectors.shape[shared:]).movedim(
        0, -1
    )
    squares = linalg.solve_triangular(factor, columns, upper=False).square().sum(-2)
    return squares.movedim(-1, 0).reshape((*vectors.shape[:shared], *squares.shape[:-1]))


class _WithCovariance(Distribution):
    """A family with a covariance matrix. It works with the Cholesky factor, not broadcast."""

    # Subclasses in other libraries replace it, under this name.
    _unbroadcasted_scale_tril: Any

    @property
    def _factor(self) -> Any:
        return self._unbroadcasted_scale_tril

    def _over_batch(self, matrix: Tensor) -> Tensor:
        return matrix.expand((*self.batch_shape, -1, -1))

    def _set_matrix(
        self,
        leading: Shape,
        events: int,
        validate_args: bool | None,
        matrices: dict[str, Tensor | None],
    ) -> None:
        """Takes the one matrix that was given. Its batch broadcasts with `leading`."""
        given = {name: matrix for name, matrix in matrices.items() if matrix is not None}
        if len(given) != 1:
            raise ValueError(f"{type(self).__name__}: needs exactly one of {', '.join(matrices)}")
        ((name, matrix),) = given.items()
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ValueError(f"{type(self).__name__}: needs a square {name}, got {matrix.shape}")
        batch = taper.broadcast_shapes(leading, matrix.shape[:-2])
        # The matrix is checked before it is broadcast, and before a factorisation can fail.
        vars(self)[name] = matrix
        Distribution.__init__(self, batch, matrix.shape[-events:], validate_args)
        vars(self)[name] = self._over_batch(matrix)
        if name == "precision_matrix":
            # With rows and columns reversed, the factor's inverse transpose is again lower.
            reversed_factor = linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT
            factor = linalg.solve_triangular(reversed_factor, _identity_like(matrix), upper=False)
        else:
            factor = matrix if name == "scale_tril" else linalg.cholesky(matrix)
        self._unbroadcasted_scale_tril = factor

    @_Derived
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance matrix."""
        return self._over_batch(self._factor)

    @_Derived
    def covariance_matrix(self) -> Tensor:
        """The covariance matrix."""
        factor = self._factor
        return self._over_batch(factor @ factor.mT)

    @_Derived
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance matrix."""
        return self._over_batch(taper.cholesky_inverse(self._factor))


_MATRICES = {
    "covariance_matrix": constraints.positive_definite,
    "precision_matrix": constraints.positive_definite,
    "scale_tril": constraints.lower_cholesky,
}


class _Gaussian(_WithCovariance):
    """A normal vector. A subclass gives the quadratic form and the determinant."""

    support = constraints.real_vector
    has_rsample = True
    loc: Tensor
    _mahalanobis: Any
    _half_log_det: Any

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    def entropy(self) -> Tensor:
        constant = self.event_shape[0] * (0.5 + HALF_LOG_2PI)
        return (self._half_log_det() + constant).expand(self.batch_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        log_norm = self._half_log_det() + self.event_shape[0] * HALF_LOG_2PI
        return self._mahalanobis(x - self.loc) * -0.5 - log_norm


class MultivariateNormal(_Gaussian):
    """A normal vector, given by its covariance, its precision or the covariance's factor."""

    arg_constraints = {"loc": constraints.real_vector, **_MATRICES}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if loc.ndim < 1:
            raise ValueError("MultivariateNormal: needs a vector as loc, got a 0-d tensor")
        self.loc = loc
        matrices = dict(zip(_MATRICES, (covariance_matrix, precision_matrix, scale_tril)))
        self._set_matrix(loc.shape[:-1], 1, validate_args, matrices)
        self.loc = loc.expand((*self.batch_shape, *self.event_shape))

    @property
    def variance(self) -> Tensor:
        return self._factor.square().sum(-1).expand(self.loc.shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + _times(self._factor, self._noise(taper.randn, self.loc, sample_shape))

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        return _whitened_square(self._factor, offset)

    def _half_log_det(self) -> Tensor:
        return _half_log_det(self._factor)


class LowRankMultivariateNormal(_Gaussian):
    """A normal vector with covariance cov_factor @ cov_factor.T + diag(cov_diag)."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        events = loc.shape[-1:]
        if loc.ndim < 1 or cov_factor.shape[-2:-1] != events or cov_diag.shape[-1:] != events:
            raise ValueError(
                "LowRankMultivariateNormal: needs shapes [..., n], [..., n, rank] and [..., n], "
                f"got {loc.shape}, {cov_factor.shape} and {cov_diag.shape}"
            )
        shape = taper.broadcast_shapes(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand((*shape, -1))
        super().__init__(shape[:-1], events, validate_args)
        self._wide, self._diag = cov_factor, cov_diag
        # Woodbury's identity needs only this small matrix factorised.
        inner = (cov_factor.mT / cov_diag.unsqueeze(-2)) @ cov_factor
        self._capacitance = linalg.cholesky(inner + _identity_like(inner))

    @property
    def _factor(self) -> Tensor:
        return linalg.cholesky(self._wide @ self._wide.mT + taper.diag_embed(self._diag))

    @property
    def variance(self) -> Tensor:
        return self._wide.square().sum(-1) + self.cov_diag

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        noise = self._noise(taper.randn, self.loc, sample_shape)
        shared = taper.randn_like(noise.new_empty((*noise.shape[:-1], self._wide.shape[-1])))
        return self.loc + _times(self._wide, shared) + self._diag.sqrt() * noise

    def _mahalanobis(self, offset: Tensor) -> Tensor:
        # The form is the least |offset - W u|^2 / D + |u|^2. Its usual difference would cancel.
        fit = taper.cholesky_solve(self._wide.mT / self._diag.unsqueeze(-2), self._capacitance)
        u = _times(fit, offset)
        return ((offset - _times(self._wide, u)).square() / self._diag).sum(-1) + u.square().sum(-1)

    def _half_log_det(self) -> Tensor:
        return _half_log_det(self._capacitance) + self._diag.log().sum(-1) / 2


class Wishart(_WithCovariance, ExponentialFamily):
    """The sum of the outer products of `df` normal vectors with the given covariance."""

    arg_constraints = {"df": constraints.positive, **_MATRICES}
    support = constraints.positive_definite
    has_rsample = True

    def __init__(
        self,
        df: Any,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        matrices = dict(zip(_MATRICES, (covariance_matrix, precision_matrix, scale_tril)))
        self._set_matrix(getattr(df, "shape", ()), 2, validate_args, matrices)
        self.df = taper.as_tensor(df, dtype=self._factor.dtype, device=self._factor.device).expand(
            self.batch_shape
        )
        self._require(constraints.greater_than(self.event_shape[0] - 1), self.df, "df")

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.covariance_matrix

    @property
    def mode(self) -> Tensor:
        excess = self.df - self.event_shape[0] - 1
        return taper.where(excess > 0, excess, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        covariance = self.covariance_matrix
        spreads = _diagonal(covariance).unsqueeze(-1)
        return self.df[..., None, None] * (covariance.square() + spreads * spreads.mT)

    def _half_degrees(self) -> Tensor:
        return (
            self.df.unsqueeze(-1) - taper.arange(self.event_shape[0], device=self.df.device)
        ) / 2

    def _log_norm(self) -> Tensor:
        n = self.event_shape[0]
        return self.df * (n * math.log(2) / 2 + _half_log_det(self._factor)) + (
            self.df / 2
        ).mvlgamma(n)

    def _mean_log_det(self) -> Tensor:
        standard = (self._half_degrees().digamma() + math.log(2)).sum(-1)
        return standard + 2 * _half_log_det(self._factor)

    @_in_widest
    def entropy(self) -> Tensor:
        n = self.event_shape[0]
        return self._log_norm() - (self.df - n - 1) / 2 * self._mean_log_det() + self.df * n / 2

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        # Bartlett's decomposition.
        noise = self._noise(taper.randn, self.df, sample_shape)
        chi = (2 * taper.standard_gamma(self._half_degrees().expand(noise.shape[:-1]))).sqrt()
        root = self._factor @ (noise.tril(-1) + taper.diag_embed(chi))
        return root @ root.mT

    @_in_widest
    def _log_prob(self, x: Tensor) -> Tensor:
        trace = _diagonal(taper.cholesky_solve(x, self._factor)).sum(-1)
        power = self.df - self.event_shape[0] - 1
        return (power * linalg.slogdet(x)[1] - trace) / 2 - self._log_norm()

    _mean_carrier_measure = 0

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return -self.precision_matrix / 2, (self.df - self.event_shape[0] - 1) / 2

    def _log_normalizer(self, a: Tensor, b: Tensor) -> Tensor:
        half_df = b + (self.event_shape[0] + 1) / 2
        return half_df.mvlgamma(self.event_shape[0]) - half_df * linalg.slogdet(-a)[1]


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices, whose density is det^(concentration - 1)."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(
        self, dim: int, concentration: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        if dim < 2:
            raise ValueError(f"LKJCholesky: needs dim to be at least 2, got {dim}")
        self.dim = dim
        (self.concentration,) = broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _rows(self) -> tuple[Tensor, Tensor]:
        """For rows 1 and on, the beta parameters of the squared length left of the diagonal."""
        row = taper.arange(1, self.dim).to(self.concentration)
        return row / 2, self.concentration.unsqueeze(-1) + (self.dim - 1 - row) / 2

    def _sample(self, sample_shape: Shape) -> Tensor:
        squares = taper.nn.functional.pad(Beta(*self._rows(), False).sample(sample_shape), (1, 0))
        noise = self._noise(taper.randn, self.concentration, sample_shape).tril(-1)
        left = taper.nn.functional.normalize(noise, dim=-1) * squares.sqrt().unsqueeze(-1)
        return left + taper.diag_embed((1 - squares).sqrt())

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b = self._rows()
        log_norm = _log_beta(a, b) + a * math.log(math.pi) - a.lgamma()
        return (2 * (b - 1) * _diagonal(x)[..., 1:].log() - log_norm).sum(-1)
