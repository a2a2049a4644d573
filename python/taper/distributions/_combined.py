"""Distributions that are made from others."""

import math
from typing import Any

import taper
from taper import Tensor

from . import constraints
from ._discrete import Categorical, _OverCategories, _WithOdds
from ._location_scale import Normal
from ._transformed import TransformedDistribution, _InClosedForm
from .distribution import Distribution, Shape
from .transforms import ExpTransform, SigmoidTransform, StickBreakingTransform
from .utils import _inside_unit_interval, _softplus


class MixtureSameFamily(Distribution):
    """A draw from one of the components along the last batch dimension, chosen at random."""

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(mixture_distribution, Categorical):
            raise ValueError(f"MixtureSameFamily: needs a Categorical, got {mixture_distribution}")
        weights, components = mixture_distribution.param_shape, component_distribution.batch_shape
        if weights[-1:] != components[-1:]:
            raise ValueError(
                f"MixtureSameFamily: needs a weight for each component, got shapes {weights} and "
                f"{components}"
            )
        shape = taper.broadcast_shapes(weights, components)
        self.mixture_distribution = (
            mixture_distribution if weights == shape else mixture_distribution.expand(shape[:-1])
        )
        self.component_distribution = (
            component_distribution if components == shape else component_distribution.expand(shape)
        )
        self._axis = -1 - len(component_distribution.event_shape)
        super().__init__(shape[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        inner = self.component_distribution.support
        return inner and _Union(inner)

    def _averaged(self, values: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return (values * probs[(..., *[None] * len(self.event_shape))]).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._averaged(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(
            parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)).square()
        )

    def _sample(self, sample_shape: Shape) -> Tensor:
        chosen = self.mixture_distribution.sample(sample_shape)[(..., *[None] * -self._axis)]
        draws = self.component_distribution.sample(sample_shape)
        return draws.take_along_dim(chosen, self._axis).squeeze(self._axis)

    def _log_prob(self, x: Tensor) -> Tensor:
        parts = self.component_distribution.log_prob(x.unsqueeze(self._axis))
        weights = self.mixture_distribution
        total = (parts + weights._log_probs()).logsumexp(-1, True)
        if "probs" in vars(weights):
            # A weight of zero adds nothing and still has a slope, which its logarithm cannot carry.
            is_unused = (weights.probs == 0) & total.isfinite()
            most = math.log(taper.finfo(total.dtype).max) - 1
            ratios = taper.where(is_unused, parts - total, -math.inf).clamp(max=most).exp()
            total = total + (weights.probs * ratios).sum(-1, True).log1p()
        return total.squeeze(-1)

    def _cdf(self, x: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(x.unsqueeze(self._axis)))


class _Union(constraints.Constraint):
    """The values that are in some component's support."""

    def __init__(self, base_constraint: constraints.Constraint) -> None:
        self.base_constraint = base_constraint
        self.is_discrete, self.event_dim = base_constraint.is_discrete, base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)


class _TransformedNormal(TransformedDistribution):
    arg_constraints = Normal.arg_constraints

    @property
    def _normal(self) -> Any:
        return getattr(self.base_dist, "base_dist", self.base_dist)

    @property
    def loc(self) -> Tensor:
        """The mean of the normal variable."""
        return self._normal.loc

    @property
    def scale(self) -> Tensor:
        """The standard deviation of the normal variable."""
        return self._normal.scale


class LogNormal(_TransformedNormal):
    """The exponential of a normal variable."""

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args), ExpTransform(), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.loc + self.scale.square() / 2).exp()

    @property
    def mode(self) -> Tensor:
        return (self.loc - self.scale.square()).exp()

    @property
    def variance(self) -> Tensor:
        spread = self.scale.square()
        return (2 * (self.loc + spread) + (-(-spread).expm1()).log()).exp()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(_TransformedNormal):
    """Probability vectors, made from a normal vector by stick breaking."""

    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        normal = Normal(loc, scale, validate_args)
        super().__init__(
            normal.expand(normal.batch_shape or (1,)), StickBreakingTransform(), validate_args
        )


class _Relaxed(_WithOdds):
    has_rsample = True

    def __init__(
        self,
        temperature: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(probs, logits, validate_args)
        self.temperature = taper.as_tensor(temperature, dtype=self._param.dtype)

    def _as_a(self, family: Any) -> Any:
        """The other family with these very parameters, which are not checked again."""
        other = object.__new__(family)
        vars(other).update(vars(self), _validate_args=False)
        return other


class LogitRelaxedBernoulli(_Relaxed):
    """The logit of a RelaxedBernoulli variable: noisy logits over a temperature."""

    support: Any = constraints.real

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return (
            self.logits + self._open_uniform(self._param, sample_shape).logit()
        ) / self.temperature

    def _log_prob(self, x: Tensor) -> Tensor:
        noise = x * self.temperature - self.logits
        return self.temperature.log() - _softplus(noise) - _softplus(-noise)


class RelaxedBernoulli(_Relaxed, _InClosedForm):
    """A differentiable relaxation of a Bernoulli variable, which it nears as it cools."""

    support = constraints.unit_interval

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _inside_unit_interval(self.base_dist.rsample(sample_shape).sigmoid())

    def _log_prob(self, x: Tensor) -> Tensor:
        x = _inside_unit_interval(x)
        return self.base_dist.log_prob(x.logit()) - x.log() - (-x).log1p()

    def _construction(self) -> tuple[Any, ...]:
        return self._as_a(LogitRelaxedBernoulli), SigmoidTransform()


class ExpRelaxedCategorical(_Relaxed, _OverCategories):
    """The logarithm of a RelaxedOneHotCategorical variable."""

    support: Any = constraints.real_vector

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        gumbel = -(-self._open_uniform(self._param, sample_shape).log()).log()
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def _log_prob(self, x: Tensor) -> Tensor:
        n = self.event_shape[0]
        scores = (self.logits - x * self.temperature).log_softmax(-1).sum(-1)
        return scores + math.lgamma(n) + (n - 1) * self.temperature.log()


class RelaxedOneHotCategorical(_Relaxed, _OverCategories, _InClosedForm):
    """A differentiable relaxation of a one-hot draw, which it nears as it cools."""

    support = constraints.simplex

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _inside_unit_interval(self.base_dist.rsample(sample_shape).exp())

    def _log_prob(self, x: Tensor) -> Tensor:
        return self.base_dist.log_prob(x.log()) - x.log().sum(-1)

    def _construction(self) -> tuple[Any, ...]:
        return self._as_a(ExpRelaxedCategorical), ExpTransform()
