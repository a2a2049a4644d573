"""Continuous families on a half line."""

import math
from typing import Any

import taper
from taper import Tensor

from . import constraints
from ._location_scale import EULER
from .distribution import Distribution, Shape
from .utils import _log_beta


class _ShapeAndRate(Distribution):
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, concentration=concentration, rate=rate)


class Gamma(_ShapeAndRate):
    """The density proportional to x^(concentration - 1) exp(-rate x)."""

    support = constraints.nonnegative

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    def mode(self) -> Tensor:
        return (self.concentration - 1).clamp(min=0) / self.rate

    @property
    def variance(self) -> Tensor:
        return self.concentration / self.rate.square()

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        standard = taper.standard_gamma(
            self.concentration.expand(self._extended_shape(sample_shape))
        )
        return (standard / self.rate).clamp(min=taper.finfo(standard.dtype).tiny)

    def _log_prob(self, x: Tensor) -> Tensor:
        a = self.concentration
        return a * self.rate.log() + taper.xlogy(a - 1, x) - self.rate * x - a.lgamma()

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.igamma(self.concentration, self.rate * x)


class Chi2(Gamma):
    """The sum of `df` squared standard normal variables."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return self.concentration * 2


class InverseGamma(_ShapeAndRate):
    """The reciprocal of a gamma variable."""

    support = constraints.positive

    @property
    def mean(self) -> Tensor:
        return taper.where(self.concentration > 1, self.rate / (self.concentration - 1), math.inf)

    @property
    def mode(self) -> Tensor:
        return self.rate / (self.concentration + 1)

    @property
    def variance(self) -> Tensor:
        return taper.where(
            self.concentration > 2, self.mean.square() / (self.concentration - 2), math.inf
        )

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return 1 / Gamma(self.concentration, self.rate, False).rsample(sample_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        return Gamma(self.concentration, self.rate, False).log_prob(1 / x) - 2 * x.log()

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.igammac(self.concentration, self.rate / x)


class Exponential(Distribution):
    """The waiting time for an event of constant `rate`."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    def mode(self) -> Tensor:
        return taper.zeros_like(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.mean.square()

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._noise(taper.empty, self.rate, sample_shape).exponential_() / self.rate

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.rate.log() - self.rate * x

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-self.rate * x).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate


class Weibull(Distribution):
    """`scale` times an exponential variable to the power 1 / concentration."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    has_rsample = True
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale, concentration=concentration)

    def _moment(self, n: int) -> Tensor:
        return self.scale**n * (1 + n / self.concentration).lgamma().exp()

    @property
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration)

    @property
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def entropy(self) -> Tensor:
        return EULER * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._open_uniform(self.scale, sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        k, z = self.concentration, x / self.scale
        return (k / self.scale).log() + taper.xlogy(k - 1, z) - z**k

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-((x / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)


class Pareto(Distribution):
    """A power law with tail exponent `alpha`, from `scale` upwards."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}
    has_rsample = True
    scale: Tensor
    alpha: Tensor

    def __init__(self, scale: Any, alpha: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale, alpha=alpha)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    @property
    def mean(self) -> Tensor:
        return self.alpha * self.scale / (self.alpha - 1).clamp(min=0)

    @property
    def mode(self) -> Tensor:
        return self.scale

    @property
    def variance(self) -> Tensor:
        return self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._open_uniform(self.scale, sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        return (self.alpha / x).log() + self.alpha * (self.scale / x).log()

    def _cdf(self, x: Tensor) -> Tensor:
        return 1 - (self.scale / x) ** self.alpha

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (1 - value) ** (-1 / self.alpha)


class FisherSnedecor(Distribution):
    """The ratio of two chi-squared variables, each over its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support = constraints.positive
    has_rsample = True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Any, df2: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, df1=df1, df2=df2)

    @property
    def mean(self) -> Tensor:
        return taper.where(self.df2 > 2, self.df2 / (self.df2 - 2), math.nan)

    @property
    def mode(self) -> Tensor:
        return taper.where(self.df1 > 2, (1 - 2 / self.df1) * self.df2 / (self.df2 + 2), math.nan)

    @property
    def variance(self) -> Tensor:
        m, n = self.df1, self.df2
        return taper.where(n > 4, 2 * self.mean.square() * (m + n - 2) / (m * (n - 4)), math.nan)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        top, bottom = (
            Gamma(df / 2, df, False).rsample(sample_shape) for df in (self.df1, self.df2)
        )
        return top / bottom

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b = self.df1 / 2, self.df2 / 2
        odds = x * a / b
        return a * odds.log() - x.log() - (a + b) * odds.log1p() - _log_beta(a, b)
