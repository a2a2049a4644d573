"""Distributions of counts and of categories."""

import math
from typing import Any

import taper
from taper import Size, Tensor

from . import constraints
from ._special import (
    _in_widest,
    _is_small,
    _log,
    _log_beta_density,
    _log_complement,
    _log_gamma_density,
    _others,
    _weighted,
    _working_dtype,
)
from .distribution import Distribution, ExponentialFamily, Shape
from .utils import _LOG_OF_ZERO, _Derived, _softplus, logits_to_probs, probs_to_logits


class _WithOdds(Distribution):
    """A family that takes either `probs` or `logits`, and derives the other."""

    arg_constraints = {"probs": constraints.unit_interval, "logits": constraints.real}
    _is_binary = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._set_odds(probs, logits, validate_args)

    def _given(self, probs: Any, logits: Any) -> dict[str, Any]:
        if (probs is None) == (logits is None):
            raise ValueError(f"{type(self).__name__}: needs exactly one of probs and logits")
        return {"logits": logits} if probs is None else {"probs": probs}

    def _set_odds(self, probs: Any, logits: Any, validate_args: bool | None, **others: Any) -> None:
        self._set_parameters(validate_args, **self._given(probs, logits), **others)

    @_Derived
    def probs(self) -> Tensor:
        """The probability of a success, or of each category."""
        return logits_to_probs(self.logits, self._is_binary)

    @_Derived
    def logits(self) -> Tensor:
        """The log-odds of a success, or the log-probability of each category."""
        return probs_to_logits(self.probs, self._is_binary)

    @property
    def _param(self) -> Tensor:
        return self.probs if "probs" in vars(self) else self.logits

    @property
    def param_shape(self) -> Size:
        """The shape of `probs`."""
        return self._param.shape

    @property
    def _complement(self) -> Tensor:
        """1 - probs."""
        return 1 - self.probs if "probs" in vars(self) else (-self.logits).sigmoid()

    @property
    def _odds(self) -> Tensor:
        return self.probs / self._complement if "probs" in vars(self) else self.logits.exp()

    def _log_outcomes(
        self, dtype: taper.dtype | None = None, at_zero: float = -math.inf
    ) -> tuple[Tensor, Tensor]:
        """The log-probabilities of a success and of a failure."""
        given = self._param.to(dtype or self._param.dtype)
        if "probs" in vars(self):
            return _log(given, at_zero), _log_complement(given, at_zero)
        return taper.nn.functional.logsigmoid(given), taper.nn.functional.logsigmoid(-given)


class Bernoulli(_WithOdds, ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return taper.where(self.probs == 0.5, math.nan, self.probs.round())

    @property
    def variance(self) -> Tensor:
        return self.probs * self._complement

    def entropy(self) -> Tensor:
        return -self._log_trial(self.probs, self._complement)

    def _sample(self, sample_shape: Shape) -> Tensor:
        return taper.bernoulli(self.probs.expand(self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        x = x.to(self._param.dtype)
        return self._log_trial(x, 1 - x)

    def _log_trial(self, success: Tensor, failure: Tensor) -> Tensor:
        log_p, log_q = self._log_outcomes(at_zero=_LOG_OF_ZERO)
        return _weighted(success, log_p) + _weighted(failure, log_q)

    def _possible_values(self) -> Tensor:
        return taper.arange(2, dtype=self._param.dtype, device=self._param.device)

    _mean_carrier_measure = 0

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.logits,)

    def _log_normalizer(self, logit: Tensor) -> Tensor:
        return _softplus(logit)


class Geometric(_WithOdds):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        self._set_odds(probs, logits, validate_args)
        if self._validate_args and probs is not None:
            self._require(constraints.positive, self.probs, "probs")

    @property
    def mean(self) -> Tensor:
        return self._complement / self.probs if "probs" in vars(self) else (-self.logits).exp()

    @property
    def mode(self) -> Tensor:
        return taper.zeros_like(self._param)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self.mean)

    @_in_widest
    def entropy(self) -> Tensor:
        # The mean may overflow where the mean times log(q), which tends to -1, does not.
        log_p, log_q = self._log_outcomes()
        is_rare = log_p < -40
        p = taper.where(is_rare, 1, self.probs)
        return -log_p - taper.where(is_rare, -1, _weighted(self._complement / p, log_q))

    def _sample(self, sample_shape: Shape) -> Tensor:
        return (
            self._open_uniform(self._param, sample_shape).log() / self._log_outcomes()[1]
        ).floor()

    def _log_prob(self, x: Tensor) -> Tensor:
        log_p, log_q = self._log_outcomes()
        return log_p + _weighted(x, log_q)


class Binomial(_WithOdds):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **_WithOdds.arg_constraints}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Any = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_odds(probs, logits, validate_args, total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def mode(self) -> Tensor:
        return ((self.total_count + 1) * self.probs).floor().clamp(max=self.total_count)

    @property
    def variance(self) -> Tensor:
        return self.mean * self._complement

    def entropy(self) -> Tensor:
        log_probs = self._log_prob(self.enumerate_support(False))
        return -_weighted(log_probs.exp(), log_probs).sum(0)

    def _sample(self, sample_shape: Shape) -> Tensor:
        count, probs = self.total_count.expand(self._extended_shape(sample_shape)), self.probs
        if "probs" in vars(self):
            return taper.binomial(count, probs)
        # A probability near 1 has lost its complement, so the rarer outcome is counted.
        rarer = taper.binomial(count, (-self.logits.abs()).sigmoid())
        return taper.where(self.logits > 0, count - rarer, rarer)

    def _log_prob(self, x: Tensor) -> Tensor:
        dtype = _working_dtype(self.total_count + 2)
        n, x, (log_p, log_q) = self.total_count.to(dtype), x.to(dtype), self._log_outcomes(dtype)
        mixed = _log_beta_density(x + 1, n - x + 1, log_p, log_q) - n.log1p()
        # One ordering needs no count, whose rounding would swamp a log-probability near zero.
        uniform = _weighted(n, taper.where(x == 0, log_q, log_p))
        return taper.where((x == 0) | (x == n), uniform, mixed).to(self._param.dtype)

    def _possible_values(self) -> Tensor:
        most = int(self.total_count.amax())
        if self.total_count.amin() != most:
            raise self._lacks("enumerate_support for a total_count that varies")
        return taper.arange(most + 1, dtype=self._param.dtype, device=self._param.device)


class NegativeBinomial(_WithOdds):
    """The number of successes before `total_count` failures."""

    arg_constraints = {
        "total_count": constraints.nonnegative,
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Any,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        self._set_odds(probs, logits, validate_args, total_count=total_count)
        self.total_count = self.total_count.to(self._param.dtype)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self._odds

    @property
    def mode(self) -> Tensor:
        return ((self.total_count - 1) * self._odds).floor().clamp(min=0)

    @property
    def variance(self) -> Tensor:
        return self.mean * (1 + self._odds)

    def _sample(self, sample_shape: Shape) -> Tensor:
        counts = self.total_count.expand(self._extended_shape(sample_shape))
        return taper.poisson(taper.standard_gamma(counts) * self._odds)

    def _log_prob(self, x: Tensor) -> Tensor:
        dtype = _working_dtype(self.total_count + x + 1)
        r, x, (log_p, log_q) = self.total_count.to(dtype), x.to(dtype), self._log_outcomes(dtype)
        some = taper.where(r == 0, 1, r)
        mixed = _log_beta_density(x + 1, some, log_p, log_q) + log_q - (some + x).log()
        mixed = taper.where((r == 0) | log_q.isinf(), -math.inf, mixed)
        return taper.where(x == 0, _weighted(r, log_q), mixed).to(self._param.dtype)


class Poisson(ExponentialFamily):
    """The number of independent events, of which `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Any, validate_args: bool | None = None) -> None:
        self._set_parameters(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self.rate.floor()

    def _sample(self, sample_shape: Shape) -> Tensor:
        return taper.poisson(self.rate.expand(self._extended_shape(sample_shape)))

    def _log_prob(self, x: Tensor) -> Tensor:
        result = taper.result_type(x, self.rate)
        dtype = taper.promote_types(_working_dtype(x + 1), result)
        rate = self.rate.to(dtype)
        return _log_gamma_density(x.to(dtype) + 1, rate, _log(rate)).to(result)

    def _cdf(self, x: Tensor) -> Tensor:
        return taper.igammac(x.floor() + 1, self.rate)

    @property
    def _natural_params(self) -> tuple[Tensor, ...]:
        return (self.rate.log(),)

    def _log_normalizer(self, log_rate: Tensor) -> Tensor:
        return log_rate.exp()

    entropy = Distribution.entropy  # It has no closed form.


class _OverCategories(_WithOdds):
    """A family whose last dimension of parameters runs over categories, and is normalised."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    _is_binary = False
    _has_vector_events = True

    def __init__(
        self, probs: Any = None, logits: Any = None, validate_args: bool | None = None
    ) -> None:
        ((name, given),) = self._given(probs, logits).items()
        if given.ndim < 1:
            raise ValueError(f"{type(self).__name__}: needs a vector as {name}, got a 0-d tensor")
        vars(self)[name] = given.log_softmax(-1) if probs is None else given / given.sum(-1, True)
        events = given.shape[-1:] if self._has_vector_events else ()
        Distribution.__init__(self, given.shape[:-1], events, validate_args)

    def _categories(self, sample_shape: Shape) -> Tensor:
        count, size = math.prod(sample_shape), self.param_shape[-1]
        shape = (*sample_shape, *self.batch_shape)
        if count == 0:
            return self._param.new_zeros(shape, dtype=taper.int64)
        return taper.multinomial(self.probs.reshape(-1, size), count, True).t().reshape(shape)

    def _log_probs(self) -> Tensor:
        """As `logits`, but -inf for a probability of zero."""
        return _log(self.probs) if "probs" in vars(self) else self.logits

    def _category_entropy(self) -> Tensor:
        return -_weighted(self.probs, self.logits).sum(-1)

    def _one_hot(self, categories: Tensor) -> Tensor:
        return taper.nn.functional.one_hot(categories, self.param_shape[-1]).to(self._param.dtype)


class Categorical(_OverCategories):
    """One of the positions along the last dimension."""

    has_enumerate_support = True
    _has_vector_events = False

    @constraints.dependent_property(is_discrete=True)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.param_shape[-1] - 1)

    @property
    def mean(self) -> Tensor:
        return self._param.new_full(self.batch_shape, math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self._param.argmax(-1)

    def entropy(self) -> Tensor:
        return self._category_entropy()

    def _sample(self, sample_shape: Shape) -> Tensor:
        return self._categories(sample_shape)

    def _log_prob(self, x: Tensor) -> Tensor:
        shape = taper.broadcast_shapes(x.shape, self.batch_shape)
        index = x.long().expand(shape).unsqueeze(-1)
        chosen = self._param.expand((*shape, -1)).gather(-1, index).squeeze(-1)
        return _log(chosen) if "probs" in vars(self) else chosen

    def _possible_values(self) -> Tensor:
        return taper.arange(self.param_shape[-1], device=self._param.device)


class OneHotCategorical(_OverCategories):
    """A category, as a vector with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(self._param.argmax(-1))

    @property
    def variance(self) -> Tensor:
        return self.probs * _others(self.probs)

    def entropy(self) -> Tensor:
        return self._category_entropy()

    def _sample(self, sample_shape: Shape) -> Tensor:
        return self._one_hot(self._categories(sample_shape))

    def _log_prob(self, x: Tensor) -> Tensor:
        return _weighted(x.detach(), self._log_probs()).sum(-1)

    def _possible_values(self) -> Tensor:
        return self._one_hot(taper.arange(self.param_shape[-1], device=self._param.device))


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """One-hot draws that pass on the gradient of the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        probs = self.probs
        return self.sample(sample_shape) + (probs - probs.detach())


class Multinomial(_OverCategories):
    """How often each category comes in `total_count` draws."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Any = None,
        logits: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        if isinstance(total_count, Tensor):
            raise NotImplementedError("Multinomial: needs an int as total_count, got a tensor")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    @property
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    def variance(self) -> Tensor:
        return self.mean * _others(self.probs)

    @_in_widest
    def entropy(self) -> Tensor:
        # Widened probabilities add up to 1 only roughly, and n would magnify that.
        n, probs = self.total_count, self.probs / self.probs.sum(-1, True)
        margins = Binomial(n, probs, validate_args=False)
        counts = taper.arange(n + 1).to(self._param).reshape(-1, *[1] * self._param.ndim)
        orderings = (margins.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return -n * _weighted(probs, _log(probs)).sum(-1) - math.lgamma(n + 1) + orderings

    def _sample(self, sample_shape: Shape) -> Tensor:
        drawn = self._categories((self.total_count, *sample_shape)).movedim(0, -1)
        counts = drawn.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add(-1, drawn, taper.ones_like(drawn)).to(self._param.dtype)

    def _log_prob(self, x: Tensor) -> Tensor:
        if _is_small(x.sum(-1)):
            x = x.to(self._param.dtype)
            terms = _weighted(x, self._log_probs()) - (x + 1).lgamma()
            return (x.sum(-1) + 1).lgamma() + terms.sum(-1)
        return self._log_prob_of_many(x).to(self._param.dtype)

    @_in_widest
    def _log_prob_of_many(self, x: Tensor) -> Tensor:
        """Independent Poisson counts, given their total."""
        x = x.to(self._param.dtype)
        n = x.sum(-1, True)
        log_n = _log(n, 0.0)
        counts = _log_gamma_density(x + 1, n * self.probs, log_n + self._log_probs())
        return counts.sum(-1) - _log_gamma_density(n + 1, n, log_n).squeeze(-1)
