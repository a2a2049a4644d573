"""The Kullback-Leibler divergence, for the pairs of families where it has a closed form."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import taper
from taper import Tensor
from taper._C import _internal

from ._bounded import Beta, ContinuousBernoulli, Dirichlet, Uniform
from ._discrete import Bernoulli, Binomial, Categorical, Geometric, OneHotCategorical, Poisson
from ._location_scale import EULER, Cauchy, Gumbel, HalfCauchy, HalfNormal, Laplace, Normal
from ._multivariate import LowRankMultivariateNormal, Wishart, _Gaussian
from ._positive import Exponential, Gamma, InverseGamma, Pareto
from ._special import (
    _deviance,
    _digamma_gap,
    _in_widest,
    _in_widest_if_concentrated,
    _log,
    _log_beta,
    _log_ratio,
    _stirling,
)
from ._transformed import Independent, TransformedDistribution
from .distribution import Distribution, ExponentialFamily
from .utils import _sum_rightmost

__all__ = ["kl_divergence", "register_kl"]

_Rule = TypeVar("_Rule", bound=Callable[[Any, Any], Tensor])
_RULES: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[_Rule], _Rule]:
    """A decorator for the function that computes KL(p || q) for these classes and subclasses."""
    if not (isinstance(type_p, type) and isinstance(type_q, type)):
        raise TypeError(f"register_kl: needs two classes, got {type_p} and {type_q}")

    def register(rule: _Rule) -> _Rule:
        _RULES[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """KL(p || q) over the batch. Of the rules that apply, the one most specific in p is used."""
    for type_p in type(p).__mro__:
        for type_q in type(q).__mro__:
            if rule := _RULES.get((type_p, type_q)):
                return rule(p, q)
    raise _unknown(p, q)


def _unknown(p: Distribution, q: Distribution, why: str = "") -> NotImplementedError:
    pair = f"{type(p).__name__} and {type(q).__name__}"
    return NotImplementedError(f"kl_divergence: has no closed form for {pair}{why}")


def _check_events(p: Distribution, q: Distribution) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(
            f"kl_divergence: needs one event shape, got {p.event_shape} and {q.event_shape}"
        )


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.scale / q.scale
    spreads = (ratio - 1) * (ratio + 1) / 2 - ratio.log()
    return spreads + q._standardized(p.loc).square() / 2


@register_kl(Cauchy, Cauchy)
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return (
        ((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)
    ).log1p()


@register_kl(Laplace, Laplace)
@_in_widest
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio = p.scale / q.scale
    return ratio * _deviance(-(p.loc - q.loc).abs() / p.scale) + (ratio - 1 - ratio.log())


@register_kl(Normal, Laplace)
def _normal_laplace(p: Normal, q: Laplace) -> Tensor:
    z = (p.loc - q.loc) / (p.scale * math.sqrt(2))
    gap = p.scale * math.sqrt(2) * (z * z.erf() + (-z.square()).exp() / math.sqrt(math.pi))
    return gap / q.scale + (2 * q.scale).log() - p.entropy()


@register_kl(HalfNormal, HalfNormal)
@register_kl(HalfCauchy, HalfCauchy)
def _folded(p: Any, q: Any) -> Tensor:
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(Gamma, Gamma)
@register_kl(InverseGamma, InverseGamma)
@_in_widest_if_concentrated
def _gammas(p: Any, q: Any) -> Tensor:
    a, b = p.concentration, q.concentration
    means = _log_ratio(a, b) - _log_ratio(p.rate, q.rate)
    return b * _deviance(means) + (b - a) * _digamma_gap(a) + (_stirling(b) - _stirling(a))


@register_kl(Exponential, Exponential)
def _exponentials(p: Exponential, q: Exponential) -> Tensor:
    return _deviance(_log_ratio(q.rate, p.rate))


@register_kl(Dirichlet, Dirichlet)
@_in_widest_if_concentrated
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    _check_events(p, q)
    a, b = p.concentration, q.concentration
    terms = b * _deviance(p._log_mean() - q._log_mean()) + (b - a) * p._log_gap()
    return terms.sum(-1) + (q._remainder() - p._remainder())


@register_kl(Beta, Beta)
def _betas(p: Beta, q: Beta) -> Tensor:
    return _dirichlets(p._pair, q._pair)


def _outcomes(log_p: Tensor, log_q: Tensor, p: Tensor, q: Tensor) -> Tensor:
    """p log(p / q) - p + q, which is never negative. Over all outcomes, q - p adds up to zero."""
    is_possible = log_p > -math.inf
    gap = taper.where(is_possible, log_q - taper.where(is_possible, log_p, 0), 0)
    is_near = is_possible & (gap.abs() < 1)
    is_ruled_out = gap == -math.inf
    far = q - p - p * taper.where(is_ruled_out, 0, gap)
    near = p * _deviance(taper.where(is_near, gap, 0))
    return taper.where(is_ruled_out, math.inf, taper.where(is_near, near, far))


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _categoricals(p: Any, q: Any) -> Tensor:
    return _outcomes(p._log_probs(), q._log_probs(), p.probs, q.probs).sum(-1)


@register_kl(Bernoulli, Bernoulli)
@_in_widest
def _trials(p: Any, q: Any) -> Tensor:
    p_logs, q_logs = p._log_outcomes(), q._log_outcomes()
    # A sigmoid near 1 has lost its slope, and the logarithm of a zero probability has none.
    p_probs = (p.probs, p._complement) if "probs" in vars(p) else [x.exp() for x in p_logs]
    q_probs = (q.probs, q._complement) if "probs" in vars(q) else [x.exp() for x in q_logs]
    success, failure = map(_outcomes, p_logs, q_logs, p_probs, q_probs)
    return success + failure


@register_kl(Geometric, Geometric)
@_in_widest
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Binomial, Binomial)
def _binomials(p: Binomial, q: Binomial) -> Tensor:
    holds = p.total_count >= q.total_count
    _internal._require_all(holds, "kl_divergence", "needs p's total_count to be at least q's")
    return taper.where(p.total_count > q.total_count, math.inf, p.total_count * _trials(p, q))


@register_kl(Poisson, Poisson)
@_in_widest
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return _outcomes(_log(p.rate), _log(q.rate), p.rate, q.rate)


@register_kl(Bernoulli, Poisson)
def _bernoulli_poisson(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - taper.xlogy(p.probs, q.rate) - p.entropy()


@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _infinite(p: Any, q: Any) -> Tensor:
    return taper.full_like(p.mean + q.mean, math.inf)


@register_kl(_Gaussian, _Gaussian)
def _gaussians(p: Any, q: Any) -> Tensor:
    _check_events(p, q)
    # The trace of q's precision times p's covariance is q's quadratic form over a root's columns.
    if isinstance(p, LowRankMultivariateNormal):
        root = taper.cat([p.cov_factor, taper.diag_embed(p.cov_diag.sqrt())], -1)
    else:
        root = p._factor
    batch = taper.broadcast_shapes(root.shape[:-2], q.batch_shape)
    trace = q._mahalanobis(root.expand((*batch, -1, -1)).movedim(-1, 0)).sum(0)
    spread = trace + q._mahalanobis(p.loc - q.loc) - p.event_shape[0]
    return spread / 2 + q._half_log_det() - p._half_log_det()


@register_kl(Wishart, Wishart)
@_in_widest
def _wisharts(p: Wishart, q: Wishart) -> Tensor:
    _check_events(p, q)
    ratio = taper.linalg.solve_triangular(q._factor, p._factor, upper=False)
    traces = p.df * (ratio.square().sum((-2, -1)) - p.event_shape[0])
    return ((p.df - q.df) * p._mean_log_det() + traces) / 2 + q._log_norm() - p._log_norm()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q, " over different numbers of dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise _unknown(p, q, " with different transforms")
    return kl_divergence(p.base_dist, q.base_dist)


@register_kl(ExponentialFamily, ExponentialFamily)
def _exponential_families(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise _unknown(p, q)
    p = (
        p.expand(taper.broadcast_shapes(p.batch_shape, q.batch_shape))
        if p.batch_shape != q.batch_shape
        else p
    )
    steps = [b - a for a, b in zip(p._natural_params, q._natural_params)]
    return q._log_normalizer(*q._natural_params) - p._tangent_plane(steps)


# The other pairs are of single real numbers. Each family of q needs only a few expectations under
# p, and the divergence is infinite where p reaches outside q's support.


def _ends(d: Distribution) -> tuple[Any, Any]:
    return getattr(d.support, "lower_bound", -math.inf), getattr(d.support, "upper_bound", math.inf)


def _mean_log(p: Any) -> Tensor:
    """The mean of log(x), for a family of positive numbers."""
    if isinstance(p, Uniform):
        return (taper.xlogy(p.high, p.high) - taper.xlogy(p.low, p.low)) / (p.high - p.low) - 1
    if isinstance(p, Beta):
        return p._pair._mean_log()[..., 0]
    if isinstance(p, Gamma):
        return p.concentration.digamma() - p.rate.log()
    if isinstance(p, Pareto):
        return p.scale.log() + 1 / p.alpha
    return -EULER - p.rate.log()


def _log_mean_exp(p: Any, t: Tensor) -> Tensor:
    """The logarithm of the mean of exp(-t x), for t > 0."""
    if isinstance(p, Normal):
        return (t * p.scale).square() / 2 - t * p.loc
    if isinstance(p, Gumbel):
        return (1 + t * p.scale).lgamma() - t * p.loc
    if isinstance(p, Uniform):
        width = t * (p.high - p.low)
        return (-(-width).expm1() / width).log() - t * p.low
    return -getattr(p, "concentration", 1) * (t / p.rate).log1p()


def _mean_log_prob(p: Any, q: Any) -> Tensor:
    if isinstance(q, Normal):
        return q._log_prob(p.mean) - p.variance / (2 * q.variance)
    if isinstance(q, Uniform):
        return -q.entropy()
    if isinstance(q, (Exponential, ContinuousBernoulli)):
        return q._log_prob(p.mean)
    if isinstance(q, Gumbel):
        tail = (q.loc / q.scale + _log_mean_exp(p, 1 / q.scale)).exp()
        return -q._standardized(p.mean) - tail - q.scale.log()
    if isinstance(q, Gamma):
        a = q.concentration
        return a * q.rate.log() + (a - 1) * _mean_log(p) - q.rate * p.mean - a.lgamma()
    if isinstance(q, Pareto):
        return q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean_log(p)
    a, b = q.concentration1, q.concentration0
    mirrored = (
        Beta(p.concentration0, p.concentration1, False)
        if isinstance(p, Beta)
        else Uniform(1 - p.high, 1 - p.low, False)
    )
    return (a - 1) * _mean_log(p) + (b - 1) * _mean_log(mirrored) - _log_beta(a, b)


@_in_widest
def _by_expectations(p: Any, q: Any) -> Tensor:
    (p_low, p_high), (q_low, q_high) = _ends(p), _ends(q)
    outside = taper.as_tensor((p_low < q_low) | (p_high > q_high))
    return taper.where(outside, math.inf, -p.entropy() - _mean_log_prob(p, q))


def _register_scalar_pairs() -> None:
    on_the_line: list[type] = [Normal, Laplace, Gumbel]
    on_a_half_line: list[type] = [Exponential, Gamma, Pareto]
    bounded: list[type] = [Beta, Uniform, ContinuousBernoulli]
    every = [*on_the_line, *on_a_half_line, *bounded]
    finite: dict[type, list[type]] = {
        Normal: every,
        Gumbel: [Normal, Gumbel, Uniform, Exponential, Gamma],
        Exponential: [*on_a_half_line, *bounded],
        Gamma: [*on_a_half_line, Beta, Uniform],
        Pareto: [Pareto, Uniform],
        Uniform: bounded,
        ContinuousBernoulli: bounded,
        Beta: [Beta, Uniform],
    }
    no_closed_form = {(ContinuousBernoulli, Gamma), (ContinuousBernoulli, Beta)}
    for q, sources in finite.items():
        for p in every:
            if p in sources:
                _RULES.setdefault((p, q), _by_expectations)
            elif q not in on_the_line and (p, q) not in no_closed_form:
                _RULES[p, q] = _infinite


_register_scalar_pairs()
