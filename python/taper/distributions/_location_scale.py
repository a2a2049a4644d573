"""Families that shift and scale one standard shape."""

import copy
import math
from typing import Any

import taper
from taper import Tensor

from . import constraints
from ._scalar_transforms import AbsTransform, AffineTransform, ExpTransform
from ._special import _digamma_gap, _in_widest, _log1p_square, _log_beta, _polynomial
from ._transformed import _InClosedForm
from .distribution import Distribution, ExponentialFamily, Shape

EULER = 0.5772156649015329
HALF_LOG_2PI = math.log(2 * math.pi) / 2


class _LocationScale(Distribution):
    """loc + scale * z. A subclass describes the standard variable z."""

    arg_constraints = {"loc": constraints.real, "scale": constraints.positive}
    support: Any = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    _standard_mean: Any = 0.0
    _standard_variance: Any
    _standard_entropy: Any
    _standard_log_prob: Any

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        shift = self._standard_mean
        return (
            self.loc if isinstance(shift, float) and shift == 0 else self.loc + self.scale * shift
        )

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._standard_variance

    @property
    def stddev(self) -> Tensor:
        return self.scale * self._standard_variance**0.5

    def entropy(self) -> Tensor:
        return self.scale.log() + self._standard_entropy

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._open_uniform(self.loc, sample_shape))

    def _standardized(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale

    def _log_prob(self, x: Tensor) -> Tensor:
        return self._standard_log_prob(self._standardized(x)) - self.scale.log()


class _Symmetric(_LocationScale):
    def _mirrored(self) -> Any:
        mirrored = copy.copy(self)
        mirrored.loc = -self.loc
        return mirrored

    def _upper_tail(self, x: Tensor) -> Tensor:
        return self._mirrored().cdf(-x)

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return -self._mirrored().icdf(tail)


class Normal(_Symmetric, ExponentialFamily):
    """The Gaussian distribution with mean `loc` and standard deviation `scale`."""

    _standard_variance, _standard_entropy = 1.0, 0.5 + HALF_LOG_2PI

    @property
    def stddev(self) -> Tensor:
        return self.scale

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.loc + self.scale * self._noise(taper.randn, self.scale, sample_shape)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return z * -0.5 * z - HALF_LOG_2PI

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.special.ndtr(self._standardized(x))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * taper.special.ndtri(value)

    _mean_carrier_measure = 0

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.loc / self.scale.square(), -0.5 / self.scale.square()

    def _log_normalizer(self, a: Tensor, b: Tensor) -> Tensor:
        return (-math.pi / b).log() / 2 - a.square() / (4 * b)


class Cauchy(_Symmetric):
    """The ratio of two normal variables, with median `loc` and half width `scale`."""

    _standard_mean, _standard_variance = math.nan, math.inf
    _standard_entropy = math.log(4 * math.pi)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -_log1p_square(z) - math.log(math.pi)

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.atan2(self.scale, self.loc - x) / math.pi

    def icdf(self, value: Tensor) -> Tensor:
        # The angle is measured from the nearest of 0, 1/2 and 1, so that it keeps its digits.
        origin = (2 * value).round() / 2
        slope = (math.pi * taper.where(origin == 1, -(1 - value), value - origin)).tan()
        is_tail = origin != 0.5
        z = taper.where(is_tail, -1 / taper.where(is_tail, slope, 1), slope)
        return self.loc + self.scale * z


class Laplace(_Symmetric):
    """Exponential tails on both sides of `loc`."""

    _standard_variance, _standard_entropy = 2.0, 1 + math.log(2)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _cdf(self, x: Tensor) -> Tensor:
        z = self._standardized(x)
        tail = taper.where(z < 0, z, -z).exp() / 2
        return taper.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        depth = (2 * taper.where(value < 0.5, value, 1 - value)).log()
        return self.loc + self.scale * taper.where(value < 0.5, depth, -depth)


class Gumbel(_LocationScale, _InClosedForm):
    """The limit of the maximum of many light-tailed variables."""

    _standard_mean, _standard_variance, _standard_entropy = EULER, math.pi**2 / 6, 1 + EULER

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z - (-z).exp()

    def _cdf(self, x: Tensor) -> Tensor:
        # The bound is far past underflow, and keeps the slope from being 0 times inf.
        return (-(-self._standardized(x)).clamp(max=10).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def _upper_tail(self, x: Tensor) -> Tensor:
        return -(-(-self._standardized(x)).clamp(max=10).exp()).expm1()

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return self.loc - self.scale * (-(-tail).log1p()).log()

    def _construction(self) -> tuple[Any, ...]:
        from taper.distributions import Uniform  # Its file is built on this one.

        uniform, log = Uniform(taper.zeros_like(self.loc), 1.0, False), ExpTransform().inv
        return uniform, log, AffineTransform(0.0, -1.0), log, AffineTransform(self.loc, -self.scale)


class StudentT(_LocationScale):
    """Student's t distribution with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **_LocationScale.arg_constraints}
    df: Tensor

    def __init__(
        self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, df=df, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return taper.where(self.df > 1, self.loc, math.nan)

    @property
    def _standard_variance(self) -> Tensor:
        return taper.where(
            self.df > 1, taper.where(self.df > 2, self.df / (self.df - 2), math.inf), math.nan
        )

    @property
    def _log_norm(self) -> Tensor:
        return self.df.log() / 2 + _log_beta(self.df / 2, taper.full_like(self.df, 0.5))

    @property
    def _standard_entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        step = (1 / self.df).log1p() + _digamma_gap(self.df / 2) - _digamma_gap(half)
        return half * step + self._log_norm

    entropy = _in_widest(_LocationScale.entropy)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        half = self.df.expand(self._extended_shape(sample_shape)) / 2
        return (
            self.loc
            + self.scale * taper.randn_like(half) * (half / taper.standard_gamma(half)).sqrt()
        )

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return (self.df + 1) / -2 * _log1p_square(z / self.df.sqrt()) - self._log_norm


class GeneralizedPareto(_LocationScale):
    """Excesses over `loc`. The tail is heavy, exponential or bounded, by `concentration`'s sign."""

    arg_constraints = {**_LocationScale.arg_constraints, "concentration": constraints.real}
    concentration: Tensor

    def __init__(
        self, loc: Any, scale: Any, concentration: Any, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, taper.where(self.concentration < 0, end, math.inf))

    @property
    def _standard_mean(self) -> Tensor:
        return taper.where(self.concentration < 1, 1 / (1 - self.concentration), math.nan)

    @property
    def _standard_variance(self) -> Tensor:
        c = self.concentration
        return taper.where(c < 0.5, 1 / ((1 - c).square() * (1 - 2 * c)), math.nan)

    @property
    def _standard_entropy(self) -> Tensor:
        return self.concentration + 1

    def _bent(self, function: Any, series: list[float], z: Tensor) -> Tensor:
        """function(c z) / c. Near c z = 0 it is z times a series, whose slope does not cancel."""
        c = self.concentration
        bend = taper.where((c == 0) & z.isinf(), 0, c * z)
        is_slight = bend.abs() < 0.05
        slight = z * _polynomial(taper.where(is_slight, bend, 0), series)
        return taper.where(is_slight, slight, function(bend) / taper.where(is_slight, 1, c))

    def _hazard(self, z: Tensor) -> Tensor:
        """Minus the logarithm of the probability of exceeding z."""
        return self._bent(taper.log1p, [(-1) ** k / (k + 1) for k in range(13)], z)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -(1 + self.concentration) * self._hazard(z)

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-self._hazard(self._standardized(x))).expm1()

    def _at_hazard(self, hazard: Tensor) -> Tensor:
        series = [1 / math.factorial(k + 1) for k in range(9)]
        return self.loc + self.scale * self._bent(taper.expm1, series, hazard)

    def icdf(self, value: Tensor) -> Tensor:
        return self._at_hazard(-(-value).log1p())

    def _upper_tail(self, x: Tensor) -> Tensor:
        return (-self._hazard(self._standardized(x))).exp()

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return self._at_hazard(-tail.log())


class _Folded(_InClosedForm):
    """The absolute value of a symmetric variable."""

    arg_constraints = {"scale": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    _family: type[_LocationScale]
    _standard_mean: float
    _standard_variance: float

    def __init__(self, scale: Any, validate_args: bool | None = None) -> None:
        self.base_dist, self.transforms = self._family(0.0, scale, False), [AbsTransform()]
        Distribution.__init__(self, self.base_dist.batch_shape, (), validate_args)
        if self._validate_args:
            self._require(constraints.positive, self.scale, "scale")

    @property
    def scale(self) -> Tensor:
        """That of the symmetric distribution."""
        return self.base_dist.scale  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        shown = self.scale.item() if self.scale.numel() == 1 else self.scale.shape
        return f"{type(self).__name__}(scale: {shown})"

    @property
    def mean(self) -> Tensor:
        return self.scale * self._standard_mean

    @property
    def mode(self) -> Tensor:
        return taper.zeros_like(self.scale)

    @property
    def variance(self) -> Tensor:
        return self.scale.square() * self._standard_variance

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).abs()

    def _log_prob(self, x: Tensor) -> Tensor:
        return taper.where(x < 0, -math.inf, self.base_dist.log_prob(x) + math.log(2))

    def _upper_tail(self, x: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(-x)

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return -self.base_dist.icdf(tail / 2)


class HalfNormal(_Folded):
    """The absolute value of a normal variable with mean 0."""

    _family, _standard_mean, _standard_variance = Normal, math.sqrt(2 / math.pi), 1 - 2 / math.pi

    def _cdf(self, x: Tensor) -> Tensor:
        return (x / self.scale / math.sqrt(2)).erf()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * math.sqrt(2) * value.erfinv()


class HalfCauchy(_Folded):
    """The absolute value of a Cauchy variable with median 0."""

    _family, _standard_mean, _standard_variance = Cauchy, math.inf, math.inf

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.atan2(x, self.scale) * (2 / math.pi)

    def icdf(self, value: Tensor) -> Tensor:
        # The cosine is the sine of the complement, which keeps its digits near 1.
        return self.scale * (math.pi / 2 * value).sin() / (math.pi / 2 * (1 - value)).sin()
