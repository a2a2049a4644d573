"""What all distributions share."""

import copy
from collections.abc import Sequence
from typing import Any

import taper
from taper import Size, Tensor
from taper._C import _internal

from . import constraints
from .utils import broadcast_all

__all__ = ["Distribution", "ExponentialFamily"]

Shape = Sequence[int]


class Distribution:
    """A batch of distributions. A sample has shape sample_shape + batch_shape + event_shape."""

    has_rsample = False
    has_enumerate_support = False
    arg_constraints: Any = {}
    """The constraint of each parameter, by the name of its attribute."""
    support: Any = None
    """The constraint that samples satisfy."""
    _validate_args = __debug__

    def __init__(
        self, batch_shape: Shape = (), event_shape: Shape = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        if self._validate_args:
            for name, constraint in self.arg_constraints.items():
                if name in vars(self) and not constraints.is_dependent(constraint):
                    self._require(constraint, taper.as_tensor(vars(self)[name]), name)
        super().__init__()

    def _set_parameters(self, validate_args: bool | None, **parameters: Any) -> None:
        """Initialises a distribution of single numbers, whose parameters broadcast."""
        tensors = [
            x if x.is_floating_point() else x * 1.0 for x in broadcast_all(*parameters.values())
        ]
        vars(self).update(zip(parameters, tensors))
        Distribution.__init__(self, tensors[0].shape, (), validate_args)

    def _require(self, constraint: constraints.Constraint, value: Tensor, role: str) -> None:
        # Printing a bound that is a tensor would read its elements.
        plain = not any(
            isinstance(part, (Tensor, constraints.Constraint, list))
            for part in vars(constraint).values()
        )
        wanted = constraint if plain else type(constraint).__name__
        reason = f"needs every element of {role} to satisfy the constraint {wanted}"
        _internal._require_all(constraint.check(value.detach()), type(self).__name__, reason)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Turns the checks of parameters and values on or off, where the caller does not say."""
        Distribution._validate_args = bool(value)

    @property
    def batch_shape(self) -> Size:
        """The shape over which the parameters vary."""
        return self._batch_shape

    @property
    def event_shape(self) -> Size:
        """The shape of one draw from one distribution."""
        return self._event_shape

    def _lacks(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__}: does not define {what}")

    @property
    def mean(self) -> Tensor:
        """The expected value."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely value."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return self.variance.sqrt()

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that no derivative flows through."""
        with taper.no_grad():
            return self._sample(sample_shape).detach()

    def _sample(self, sample_shape: Shape) -> Tensor:
        return self.rsample(sample_shape)

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        """Draws that are differentiable in the parameters."""
        raise self._lacks("rsample")

    def sample_n(self, n: int) -> Tensor:
        """sample((n,))."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability."""
        return self._log_prob(self._checked(value))

    def _log_prob(self, x: Tensor) -> Tensor:
        raise self._lacks("log_prob")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw that is at most `value`."""
        return self._cdf(self._checked(value))

    def _cdf(self, x: Tensor) -> Tensor:
        raise self._lacks("cdf")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of cdf."""
        raise self._lacks("icdf")

    def _upper_tail(self, x: Tensor) -> Tensor:
        """1 - cdf. A family gives its own where the difference would lose the tail."""
        return 1 - self.cdf(x)

    def _upper_quantile(self, tail: Tensor) -> Tensor:
        """The inverse of _upper_tail."""
        return self.icdf(1 - tail)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first dimension."""
        values = self._possible_values()
        column = values.reshape(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return column.expand(self._extended_shape((len(values),))) if expand else column

    def _possible_values(self) -> Tensor:
        raise self._lacks("enumerate_support")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        """exp(entropy)."""
        return self.entropy().exp()

    def expand(self, batch_shape: Shape, _instance: Any = None) -> Any:
        """The same distributions over a larger batch, without copying their parameters."""
        new = copy.copy(self) if _instance is None else _instance
        given = set() if _instance is None else set(vars(new))
        parts = {name: part for name, part in vars(self).items() if name not in given}
        vars(new).update(parts, _batch_shape=Size(batch_shape))
        # A subclass may list other parameters than those that its parents compute with.
        parameters = set(self.arg_constraints)
        for kind in type(self).__mro__:
            parameters.update(getattr(super(kind, self), "arg_constraints", ()))
        rank = len(self.batch_shape)
        for name, part in parts.items():
            if isinstance(part, Distribution):
                vars(new)[name] = part.expand((*batch_shape, *part.batch_shape[rank:]))
            elif isinstance(part, Tensor) and name in parameters:
                vars(new)[name] = part.expand((*batch_shape, *part.shape[rank:]))
        return new

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        """A blank instance, for a subclass's own `expand`."""
        return object.__new__(type(self)) if _instance is None else _instance

    def _extended_shape(self, sample_shape: Shape = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _noise(self, draw: Any, like: Tensor, sample_shape: Shape) -> Tensor:
        return draw(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device)

    def _open_uniform(self, like: Tensor, sample_shape: Shape) -> Tensor:
        limits = taper.finfo(like.dtype)
        return self._noise(taper.rand, like, sample_shape).clamp(min=limits.eps / 4)

    def _checked(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        return taper.as_tensor(value)

    def _validate_sample(self, value: Tensor) -> None:
        name, wanted = type(self).__name__, self._extended_shape()
        if not isinstance(value, Tensor):
            raise ValueError(f"{name}: needs a tensor as the value, got {type(value).__name__}")
        events = value.shape[max(value.ndim - len(self.event_shape), 0) :]
        sizes = zip(reversed(value.shape), reversed(wanted))
        if events != self.event_shape or any(a != b and a != 1 and b != 1 for a, b in sizes):
            raise ValueError(
                f"{name}: needs a value that broadcasts with the batch shape {self.batch_shape} "
                f"and ends in {self.event_shape}, got {value.shape}"
            )
        if self.support is not None:
            self._require(self.support, value, "the value")

    def __repr__(self) -> str:
        shown = [
            (name, taper.as_tensor(vars(self)[name]))
            for name in self.arg_constraints
            if name in vars(self)
        ]
        fields = [f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in shown]
        fields += [repr(part) for part in vars(self).values() if isinstance(part, Distribution)]
        return f"{type(self).__name__}({', '.join(fields)})"


class ExponentialFamily(Distribution):
    """Densities exp(<t(x), theta> - F(theta) + k(x)), whose entropy and divergence follow from F.

    A subclass gives theta as `_natural_params`, F as `_log_normalizer`, and the mean of k as
    `_mean_carrier_measure`.
    """

    _natural_params: Any
    _log_normalizer: Any
    _mean_carrier_measure: Any

    def _tangent_plane(self, steps: Sequence[Tensor]) -> Tensor:
        """F, extrapolated linearly from theta by `steps`."""
        theta = tuple(self._natural_params)
        value, change = taper.func.jvp(self._log_normalizer, theta, tuple(steps))
        return value + change

    def entropy(self) -> Tensor:
        to_origin = [-theta for theta in self._natural_params]
        return self._tangent_plane(to_origin) - self._mean_carrier_measure
