"""Distributions that give another's draws a new shape or new values."""

from collections.abc import Sequence
from typing import Any

import taper
from taper import Tensor

from . import constraints
from ._transform import ComposeTransform, Transform, _widened
from .distribution import Distribution, Shape
from .utils import _Derived, _sum_rightmost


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


class _InClosedForm(TransformedDistribution):
    """A family with formulas of its own, which keep digits that its transforms would lose.

    A subclass says in `_construction` what it is the image of, for programs that ask.
    """

    has_rsample = True
    sample = Distribution.sample
    _construction: Any

    @_Derived
    def base_dist(self) -> Distribution:  # type: ignore[override]
        """The distribution before the transforms."""
        return self._construction()[0]  # type: ignore[no-any-return]

    @_Derived
    def transforms(self) -> list[Transform]:  # type: ignore[override]
        """The transforms, first to last."""
        return list(self._construction()[1:])
