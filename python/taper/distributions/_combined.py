"""Distributions that are made from others."""

import math
from collections.abc import Sequence
from typing import Any

import taper
from taper import Tensor

from . import constraints
from ._discrete import Categorical, _OverCategories, _WithOdds
from ._location_scale import Normal
from ._transform import _widened
from .distribution import Distribution, Shape
from .transforms import ComposeTransform, ExpTransform, StickBreakingTransform, Transform
from .utils import _inside_unit_interval, _softplus, _sum_rightmost


class Independent(Distribution):
    """A distribution whose last batch dimensions count as part of one event."""

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        cut = len(base_distribution.batch_shape) - reinterpreted_batch_ndims
        if cut < 0 or reinterpreted_batch_ndims < 0:
            raise ValueError(
                f"Independent: cannot take {reinterpreted_batch_ndims} dimensions from the batch "
                f"shape {base_distribution.batch_shape}"
            )
        self.base_dist, self.reinterpreted_batch_ndims = (
            base_distribution,
            reinterpreted_batch_ndims,
        )
        self.has_rsample = base_distribution.has_rsample
        self.has_enumerate_support = (
            base_distribution.has_enumerate_support and not reinterpreted_batch_ndims
        )
        shape = base_distribution._extended_shape()
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @constraints.dependent_property
    def support(self) -> constraints.Constraint | None:
        inner = self.base_dist.support
        return inner and _widened(inner, inner.event_dim + self.reinterpreted_batch_ndims)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise self._lacks("enumerate_support over a product")
        return self.base_dist.enumerate_support(expand)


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


class TransformedDistribution(Distribution):
    """The image of a distribution under transforms, first to last."""

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        whole, base = ComposeTransform(self.transforms), base_distribution
        if len(base._extended_shape()) < whole.domain.event_dim:
            raise ValueError(
                f"TransformedDistribution: needs draws of {whole.domain.event_dim} dimensions, "
                f"got {base._extended_shape()}"
            )
        shape = whole.forward_shape(base._extended_shape())
        source = whole.inverse_shape(shape)
        if source != base._extended_shape():
            base = base.expand(source[: len(source) - len(base.event_shape)])
        if whole.domain.event_dim > len(base.event_shape):
            base = Independent(base, whole.domain.event_dim - len(base.event_shape))
        self.base_dist: Any = base
        cut = len(base.batch_shape)
        super().__init__(shape[:cut], shape[cut:], validate_args)

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return bool(self.base_dist.has_rsample)

    @constraints.dependent_property
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        return _widened(self.transforms[-1].codomain, len(self.event_shape))

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        with taper.no_grad():
            drawn = ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))
        # A transform's cache finds its result by identity, which detaching would lose.
        return drawn if any(part._cache_size for part in self.transforms) else drawn.detach()

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        event_dim, stretch = len(self.event_shape), []
        for part in reversed(self.transforms):
            x, y = part.inv(x), x
            term = part.log_abs_det_jacobian(x, y)
            stretch.append(_sum_rightmost(term, event_dim - part.codomain.event_dim))
            event_dim += part.domain.event_dim - part.codomain.event_dim
        return self.base_dist.log_prob(x) - sum(stretch)

    def _oriented(self, x: Tensor, if_rising: Any, if_falling: Any) -> Tensor:
        """A falling transform swaps the base's tails."""
        if any(part.sign is None for part in self.transforms):
            raise self._lacks("cdf or icdf through a transform that is not monotone")
        sign = ComposeTransform(self.transforms).sign
        if isinstance(sign, Tensor):
            return taper.where(sign < 0, if_falling(x), if_rising(x))
        return (if_falling if sign < 0 else if_rising)(x)  # type: ignore[no-any-return]

    def _cdf(self, x: Tensor) -> Tensor:
        base, source = self.base_dist, ComposeTransform(self.transforms).inv(x)
        return self._oriented(source, base.cdf, base._upper_tail)

    def _upper_tail(self, x: Tensor) -> Tensor:
        base, source = self.base_dist, ComposeTransform(self.transforms).inv(x)
        return self._oriented(source, base._upper_tail, base.cdf)

    def icdf(self, value: Tensor) -> Tensor:
        base = self.base_dist
        return ComposeTransform(self.transforms)(
            self._oriented(value, base.icdf, base._upper_quantile)
        )

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        base = self.base_dist
        return ComposeTransform(self.transforms)(
            self._oriented(tail, base._upper_quantile, base.icdf)
        )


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


class RelaxedBernoulli(LogitRelaxedBernoulli):
    """A differentiable relaxation of a Bernoulli variable, which it nears as it cools."""

    support = constraints.unit_interval

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _inside_unit_interval(super().rsample(sample_shape).sigmoid())

    def _log_prob(self, x: Tensor) -> Tensor:
        x = _inside_unit_interval(x)
        return super()._log_prob(x.logit()) - x.log() - (-x).log1p()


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


class RelaxedOneHotCategorical(ExpRelaxedCategorical):
    """A differentiable relaxation of a one-hot draw, which it nears as it cools."""

    support = constraints.simplex

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return _inside_unit_interval(super().rsample(sample_shape).exp())

    def _log_prob(self, x: Tensor) -> Tensor:
        return super()._log_prob(x.log()) - x.log().sum(-1)
