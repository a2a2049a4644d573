"""Continuous families on an interval, the circle or the simplex."""

import math
from typing import Any

import taper
from taper import Tensor

from . import constraints
from ._discrete import _WithOdds
from ._location_scale import EULER
from ._scalar_transforms import AffineTransform, PowerTransform
from ._special import (
    _digamma_gap,
    _in_widest,
    _in_widest_if_concentrated,
    _is_small,
    _log,
    _log_beta,
    _log_beta_density,
    _log_complement,
    _log_gamma_density,
    _others,
    _polynomial,
    _stirling,
    _weighted,
    _working_dtype,
)
from ._transformed import _InClosedForm
from .distribution import Distribution, ExponentialFamily, Shape
from .utils import _inside_unit_interval


class Uniform(Distribution):
    """The constant density on [low, high)."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    @property
    def mean(self) -> Tensor:
        return self.low / 2 + self.high / 2

    @property
    def mode(self) -> Tensor:
        return self.high * math.nan

    @property
    def variance(self) -> Tensor:
        return (self.high - self.low).square() / 12

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._noise(taper.rand, self.low, sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        return taper.where((x >= self.low) & (x < self.high), -self.entropy(), -math.inf)

    def _cdf(self, x: Tensor) -> Tensor:
        return ((x - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * (self.high - self.low)


class Dirichlet(ExponentialFamily):
    """Probability vectors, with density proportional to the product of x^(concentration - 1)."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.simplex
    has_rsample = True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim < 1:
            raise ValueError("Dirichlet: needs a vector as the concentration, got a 0-d tensor")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @property
    def mean(self) -> Tensor:
        return self.concentration / self.concentration.sum(-1, True)

    @property
    def mode(self) -> Tensor:
        excess = (self.concentration - 1).clamp(min=0)
        corners = taper.eye(excess.shape[-1], dtype=excess.dtype, device=excess.device)
        total = excess.sum(-1, True)
        return taper.where(
            (self.concentration < 1).all(-1, True),
            corners[self.concentration.argmax(-1)],
            excess / total,
        )

    @property
    def variance(self) -> Tensor:
        total = self.concentration.sum(-1, True)
        return self.mean * (_others(self.concentration) / total) / (total + 1)

    def _remainder(self) -> Tensor:
        """The logarithm of the normaliser, less the sum of concentration * log(mean)."""
        return _stirling(self.concentration).sum(-1) - _stirling(self.concentration.sum(-1))

    def _log_gap(self) -> Tensor:
        """The logarithm of the mean, less the mean of the logarithm."""
        return _digamma_gap(self.concentration) - _digamma_gap(self.concentration.sum(-1, True))

    def _log_mean(self) -> Tensor:
        if _is_small(total := self.concentration.sum(-1, True)):
            return self.concentration.log() - total.log()
        return -(_others(self.concentration) / self.concentration).log1p()

    def _mean_log(self) -> Tensor:
        return self._log_mean() - self._log_gap()

    @_in_widest_if_concentrated
    def entropy(self) -> Tensor:
        terms = self._log_mean() + (self.concentration - 1) * self._log_gap()
        return self._remainder() + terms.sum(-1)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        a = self.concentration.expand(self._extended_shape(sample_shape))
        # Gamma(a) is Gamma(a + 1) U^(1/a). In logarithms, a tiny concentration does not underflow.
        logs = taper.standard_gamma(a + 1).log() + self._open_uniform(a, sample_shape).log() / a
        return _inside_unit_interval(logs.softmax(-1))

    def _log_prob(self, x: Tensor) -> Tensor:
        a, total = self.concentration, self.concentration.sum(-1)
        if not _is_small(total):
            return self._log_prob_if_concentrated(x)
        return (taper.xlogy(a - 1, x) - a.lgamma()).sum(-1) + total.lgamma()

    @_in_widest
    def _log_prob_if_concentrated(self, x: Tensor) -> Tensor:
        """Independent gamma variables, given their total."""
        a = self.concentration.to(taper.result_type(self.concentration, x))
        total = a.sum(-1, True)
        log_total = total.log()
        parts = _log_gamma_density(a, total * x, log_total + _log(x)).sum(-1, True)
        whole = _log_gamma_density(total, total, log_total)
        off_simplex = total * (x.sum(-1, True) - 1)
        return (parts - whole + (a.shape[-1] - 1) * log_total + off_simplex).squeeze(-1)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.concentration,)

    def _log_normalizer(self, a: Tensor) -> Tensor:
        return a.lgamma().sum(-1) - a.sum(-1).lgamma()


class _TwoConcentrations(Distribution):
    arg_constraints = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    has_rsample = True
    concentration1: Tensor
    concentration0: Tensor

    def __init__(
        self, concentration1: Any, concentration0: Any, validate_args: bool | None = None
    ) -> None:
        self._set_parameters(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )


class Beta(_TwoConcentrations, ExponentialFamily):
    """The density proportional to x^(concentration1 - 1) (1 - x)^(concentration0 - 1)."""

    @property
    def _pair(self) -> Dirichlet:
        return Dirichlet(taper.stack([self.concentration1, self.concentration0], -1), False)

    @property
    def mean(self) -> Tensor:
        return self._pair.mean[..., 0]

    @property
    def mode(self) -> Tensor:
        return self._pair.mode[..., 0]

    @property
    def variance(self) -> Tensor:
        return self._pair.variance[..., 0]

    def entropy(self) -> Tensor:
        return self._pair.entropy()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self._pair.rsample(sample_shape)[..., 0]

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        result = taper.result_type(x, a)
        dtype = taper.promote_types(_working_dtype(a + b), result)
        x = x.to(dtype)
        return _log_beta_density(a.to(dtype), b.to(dtype), _log(x), _log_complement(x)).to(result)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return self.concentration1, self.concentration0

    def _log_normalizer(self, a: Tensor, b: Tensor) -> Tensor:
        return _log_beta(a, b)


class Kumaraswamy(_TwoConcentrations, _InClosedForm):
    """The distribution function 1 - (1 - x^concentration1)^concentration0."""

    def _moment(self, n: int) -> Tensor:
        return (
            self.concentration0 * _log_beta(1 + n / self.concentration1, self.concentration0).exp()
        )

    @property
    @_in_widest
    def mean(self) -> Tensor:
        return self._moment(1)

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return taper.where((a < 1) | (b < 1), math.nan, ((a - 1) / (a * b - 1)) ** (1 / a))

    @property
    @_in_widest
    def variance(self) -> Tensor:
        return self._moment(2) - self._moment(1).square()

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + EULER) - (a * b).log()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _inside_unit_interval(
            self.icdf(self._open_uniform(self.concentration1, sample_shape))
        )

    def _log_rest(self, x: Tensor) -> Tensor:
        """log(1 - x^concentration1)."""
        a = self.concentration1
        is_near = x**a > 0.5
        near = _log(-(a * taper.where(is_near, x, 0.5).log()).expm1())
        return taper.where(is_near, near, (-taper.where(is_near, 0, x**a)).log1p())

    def _log_prob(self, x: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return a.log() + b.log() + taper.xlogy(a - 1, x) + _weighted(b - 1, self._log_rest(x))

    def _cdf(self, x: Tensor) -> Tensor:
        return -(self.concentration0 * self._log_rest(x)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-((-value).log1p() / self.concentration0).expm1()) ** (1 / self.concentration1)

    def _construction(self) -> tuple[Any, ...]:
        a, b = self.concentration1, self.concentration0
        uniform = Uniform(taper.zeros_like(a), 1.0, False)
        return uniform, PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)

    def _upper_tail(self, x: Tensor) -> Tensor:
        return (self.concentration0 * self._log_rest(x)).exp()

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        return (-(tail.log() / self.concentration0).expm1()) ** (1 / self.concentration1)


class ContinuousBernoulli(_WithOdds, ExponentialFamily):
    """The density on [0, 1] proportional to exp(logits * x).

    For probabilities between the `lims`, series replace formulas that cancel. Just outside them
    those still need float64.
    """

    support = constraints.unit_interval
    has_rsample = True

    def __init__(
        self,
        probs: Any = None,
        logits: Any = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._flat_logits = [math.log(p / (1 - p)) for p in lims]
        self._set_odds(probs, logits, validate_args)

    def _by_logit(self, series: Any, formula: Any) -> Tensor:
        t = self.logits
        low, high = self._flat_logits
        flat = (t > low) & (t <= high)
        return taper.where(flat, series(t), formula(taper.where(flat, 1, t)))

    def _log_norm(self) -> Tensor:
        return self._by_logit(
            lambda t: t / 2 + t * t / 24 - t**4 / 2880,
            lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log(),
        )

    @property
    @_in_widest
    def mean(self) -> Tensor:
        return self._by_logit(
            lambda t: 0.5 + t / 12 - t**3 / 720,
            lambda t: (-(-t).relu()).exp() / -(-t.abs()).expm1() * t.sign() - 1 / t,
        )

    @property
    @_in_widest
    def variance(self) -> Tensor:
        return self._by_logit(
            lambda t: 1 / 12 - t * t / 240 + t**4 / 6048,
            lambda t: t**-2 - (-t.abs()).exp() / (-t.abs()).expm1().square(),
        )

    @_in_widest
    def entropy(self) -> Tensor:
        # Mirroring keeps the entropy, and puts the mass near 0, where nothing large cancels.
        mirrored = ContinuousBernoulli(
            logits=taper.where(self.logits > 0, -self.logits, self.logits), validate_args=False
        )
        mirrored._flat_logits = self._flat_logits
        return mirrored._log_norm() - mirrored.logits * mirrored.mean

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(self._open_uniform(self._param, sample_shape))

    @_in_widest
    def _log_prob(self, x: Tensor) -> Tensor:
        return self.logits * x - self._log_norm()

    @_in_widest
    def _cdf(self, x: Tensor) -> Tensor:
        x = x.clamp(0, 1)
        return self._by_logit(
            lambda t: x + t * x * (x - 1) * (0.5 + t * (2 * x - 1) / 12),
            lambda t: (t.relu() * (x - 1)).exp() * (-t.abs() * x).expm1() / (-t.abs()).expm1(),
        )

    @_in_widest
    def icdf(self, value: Tensor) -> Tensor:
        def formula(t: Tensor) -> Tensor:
            is_steep = t > 80
            gentle = (value * taper.where(is_steep, 1, t).expm1()).log1p() / t
            rest = (-taper.where(is_steep, t, 1)).exp()
            return taper.where(is_steep, 1 + _log(value + (1 - value) * rest) / t, gentle).clamp(
                0, 1
            )

        return self._by_logit(
            lambda t: value + t * value * (1 - value) * (0.5 + t * (1 - 2 * value) / 6), formula
        )

    _mean_carrier_measure = 0

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, logit: Tensor) -> Tensor:
        return ContinuousBernoulli(logits=logit, validate_args=False)._log_norm()


class VonMises(Distribution):
    """Angles, with density proportional to exp(concentration * cos(x - loc))."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor

    def __init__(self, loc: Any, concentration: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, loc=loc, concentration=concentration)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    @_in_widest
    def variance(self) -> Tensor:
        """The circular variance."""
        kappa = self.concentration
        terms = (0, 1 / 2, 1 / 8, 1 / 8, 25 / 128, 13 / 32, 1073 / 1024, 103 / 32)
        series = _polynomial(1 / kappa.clamp(min=100), terms)
        return taper.where(
            kappa > 200, series, 1 - taper.special.i1e(kappa) / taper.special.i0e(kappa)
        )

    def _sample(self, sample_shape: Shape) -> Tensor:
        # Best and Fisher's rejection from a wrapped Cauchy distribution accepts at least 65% of its
        # proposals. A fixed 32 rounds need no look at the data, and fail once in 1e14.
        # It needs float64, which a GPU may lack.
        kappa, device = self.concentration, self.loc.device
        if device.type == "xpu" and not taper.xpu.get_device_properties(device).has_fp64:
            kappa = kappa.cpu()
        kappa = kappa.double()
        r = (1 + (1 + 4 * kappa.square()).sqrt()) / (2 * kappa)
        cosine = self._noise(taper.ones, kappa, sample_shape)
        for _ in range(32):
            z = (math.pi * taper.rand_like(cosine)).cos()
            proposal = (1 + r * z) / (r + z)
            c = kappa * (r - proposal)
            cosine = taper.where(taper.rand_like(cosine) <= c * (1 - c).exp(), proposal, cosine)
        angle = cosine.clamp(-1, 1).acos().copysign(taper.rand_like(cosine) - 0.5)
        angle = (angle + self.loc.to(angle.device) + math.pi) % (2 * math.pi) - math.pi
        return angle.to(self.loc.dtype).to(device)

    def _log_prob(self, x: Tensor) -> Tensor:
        norm = 2 * math.pi * taper.special.i0e(self.concentration)
        return -2 * self.concentration * ((x - self.loc) / 2).sin().square() - norm.log()
