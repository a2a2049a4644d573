"""Continuous families on a half line."""

import math
from typing import Any

import taper
from taper import Tensor

from . import constraints
from ._location_scale import EULER
from ._scalar_transforms import AffineTransform, ExpTransform, PowerTransform
from ._special import (
    _digamma_gap,
    _in_widest,
    _in_widest_if_concentrated,
    _log,
    _log_beta_density,
    _log_gamma_density,
    _log_ratio,
    _polynomial,
    _stirling,
    _weighted,
    _working_dtype,
)
from ._transformed import _InClosedForm
from .distribution import Distribution, ExponentialFamily, Shape
from .utils import _softplus

# zeta(2), zeta(3), ...
_ZETA = (
    1.6449340668482264,
    1.2020569031595942,
    1.0823232337111381,
    1.03692775514337,
    1.0173430619844492,
    1.008349277381923,
    1.0040773561979444,
    1.0020083928260821,
)


class _ShapeAndRate(Distribution):
    arg_constraints = {"concentration": constraints.positive, "rate": constraints.positive}
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Any, rate: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, concentration=concentration, rate=rate)

    def _operands(self, x: Tensor) -> tuple[Tensor, ...]:
        """The concentration, the rate and x, in enough precision for the density."""
        dtype = taper.promote_types(
            _working_dtype(self.concentration), taper.result_type(x, self.rate)
        )
        return self.concentration.to(dtype), self.rate.to(dtype), x.to(dtype)


class Gamma(_ShapeAndRate, ExponentialFamily):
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
        return self.mean / self.rate

    @_in_widest_if_concentrated
    def entropy(self) -> Tensor:
        a = self.concentration
        return _stirling(a) + (a - 1) * _digamma_gap(a) + a.log() - self.rate.log()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        standard = taper.standard_gamma(
            self.concentration.expand(self._extended_shape(sample_shape))
        )
        return (standard / self.rate).clamp(min=taper.finfo(standard.dtype).tiny)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, rate, at = self._operands(x)
        standard = _log_gamma_density(a, rate * at, rate.log() + _log(at))
        return (standard + rate.log()).to(taper.result_type(x, self.rate))

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.igamma(self.concentration, self.rate * x)

    def _upper_tail(self, x: Tensor) -> Tensor:
        return taper.igammac(self.concentration, self.rate * x)

    _mean_carrier_measure = 0

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration - 1, -self.rate

    def _log_normalizer(self, a: Tensor, b: Tensor) -> Tensor:
        return (a + 1).lgamma() - (a + 1) * (-b).log()


class Chi2(Gamma):
    """The sum of `df` squared standard normal variables."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return self.concentration * 2


class InverseGamma(_ShapeAndRate, _InClosedForm):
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

    @_in_widest_if_concentrated
    def entropy(self) -> Tensor:
        a = self.concentration
        return _stirling(a) + (a + 1) * _digamma_gap(a) - a.log() + self.rate.log()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return 1 / Gamma(self.concentration, self.rate, False).rsample(sample_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        a, rate, at = self._operands(x)
        standard = _log_gamma_density(a, rate / at, rate.log() - at.log())
        return (standard + rate.log() - 2 * at.log()).to(taper.result_type(x, self.rate))

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.igammac(self.concentration, self.rate / x)

    def _upper_tail(self, x: Tensor) -> Tensor:
        return taper.igamma(self.concentration, self.rate / x)

    def _construction(self) -> tuple[Any, ...]:
        return Gamma(self.concentration, self.rate, False), PowerTransform(-1.0)


class Exponential(ExponentialFamily):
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

    stddev = mean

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

    def _upper_tail(self, x: Tensor) -> Tensor:
        return (-self.rate * x).exp()

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return -tail.log() / self.rate

    _mean_carrier_measure = 0

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (-self.rate,)

    def _log_normalizer(self, a: Tensor) -> Tensor:
        return -(-a).log()


class Weibull(_InClosedForm):
    """`scale` times an exponential variable to the power 1 / concentration."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive
    has_rsample = True
    scale: Tensor
    concentration: Tensor

    def __init__(self, scale: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, scale=scale, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return (self.scale.log() + (1 + 1 / self.concentration).lgamma()).exp()

    @property
    def mode(self) -> Tensor:
        return self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration)

    @property
    @_in_widest
    def variance(self) -> Tensor:
        # The logarithm of the mean square over the squared mean starts at t^2.
        t = 1 / self.concentration
        terms = [(-1) ** n * zeta * (2**n - 2) / n for n, zeta in enumerate(_ZETA, 2)]
        series = t * t * _polynomial(t.clamp(max=0.02), terms)
        excess = taper.where(t < 0.01, series, (1 + 2 * t).lgamma() - 2 * (1 + t).lgamma())
        return self.mean.square() * excess.expm1()

    def entropy(self) -> Tensor:
        return (
            EULER * (1 - 1 / self.concentration) + self.scale.log() - self.concentration.log() + 1
        )

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._open_uniform(self.scale, sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        k, log_z = self.concentration, _log_ratio(x, self.scale)
        return k.log() - self.scale.log() + _weighted(k - 1, log_z) - (k * log_z).exp()

    def _cdf(self, x: Tensor) -> Tensor:
        return -(-((x / self.scale) ** self.concentration)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * (-(-value).log1p()) ** (1 / self.concentration)

    def _upper_tail(self, x: Tensor) -> Tensor:
        return (-((x / self.scale) ** self.concentration)).exp()

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return self.scale * (-tail.log()) ** (1 / self.concentration)

    def _construction(self) -> tuple[Any, ...]:
        standard, power = Exponential(taper.ones_like(self.scale), False), 1 / self.concentration
        return standard, PowerTransform(power), AffineTransform(0.0, self.scale)


class Pareto(_InClosedForm):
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
        return self.scale.log() - self.alpha.log() + 1 + 1 / self.alpha

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._open_uniform(self.scale, sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.alpha.log() - self.scale.log() - (self.alpha + 1) * _log_ratio(x, self.scale)

    def _log_tail(self, x: Tensor) -> Tensor:
        is_end = x == math.inf
        ratio = _log_ratio(taper.where(is_end, self.scale, x), self.scale)
        return taper.where(is_end, -math.inf, -self.alpha * ratio)

    def _cdf(self, x: Tensor) -> Tensor:
        return -self._log_tail(x).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.scale * ((-value).log1p() / -self.alpha).exp()

    def _upper_tail(self, x: Tensor) -> Tensor:
        return self._log_tail(x).exp()

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return self.scale * tail ** (-1 / self.alpha)

    def _construction(self) -> tuple[Any, ...]:
        return Exponential(self.alpha, False), ExpTransform(), AffineTransform(0.0, self.scale)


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
        result = taper.result_type(x, self.df1)
        dtype = taper.promote_types(_working_dtype(self.df1 + self.df2), result)
        a, b, log_x = self.df1.to(dtype) / 2, self.df2.to(dtype) / 2, x.to(dtype).log()
        # x a / b is the odds of a beta variable.
        logit = log_x + _log_ratio(a, b)
        log_p, log_q = -_softplus(-logit), -_softplus(logit)
        return (_log_beta_density(a, b, log_p, log_q) + log_p + log_q - log_x).to(result)
