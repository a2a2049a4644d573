"""Transforms of single numbers."""

import math
from typing import Any

import taper
from taper import Size, Tensor

from . import constraints
from ._transform import Transform, _widened
from .distribution import Distribution, Shape
from .utils import _inside_unit_interval, _softplus, _sum_rightmost


class _Monotone(Transform):
    """A bijection of single numbers, whose parameters broadcast with the argument."""

    bijective = True
    sign: Any = 1

    def forward_shape(self, shape: Shape) -> Size:
        shapes = (part.shape for part in vars(self).values() if isinstance(part, Tensor))
        return taper.broadcast_shapes(shape, *shapes)

    inverse_shape = forward_shape


class ExpTransform(_Monotone):
    """exp(x)."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class PowerTransform(_Monotone):
    """x^exponent."""

    domain = codomain = constraints.positive

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.exponent = exponent
        self.sign = taper.as_tensor(exponent).detach().sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        exponent = taper.as_tensor(self.exponent, dtype=y.dtype, device=y.device)
        return exponent.abs().log() + taper.xlogy(exponent - 1, x.abs())


class SigmoidTransform(_Monotone):
    """1 / (1 + exp(-x)), kept off 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _inside_unit_interval(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return _inside_unit_interval(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -_softplus(x) - _softplus(-x)


class SoftplusTransform(_Monotone):
    """log(1 + exp(x))."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return _softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -_softplus(-x)


class TanhTransform(_Monotone):
    """tanh(x). It rounds to 1 early, so give it a cache if its results will be inverted."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return 2 * (math.log(2) - x - _softplus(-2 * x))


class AffineTransform(_Monotone):
    """loc + scale * x."""

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale, self._event_dim = loc, scale, event_dim
        self.sign = (
            scale.detach().sign() if isinstance(scale, Tensor) else (scale > 0) - (scale < 0)
        )
        self.domain = self.codomain = _widened(constraints.real, event_dim)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        slope = taper.as_tensor(self.scale, dtype=y.dtype, device=y.device).abs().log()
        return _sum_rightmost(slope.expand(self.forward_shape(x.shape)), self._event_dim)


class CumulativeDistributionTransform(_Monotone):
    """A distribution's cdf."""

    codomain = constraints.unit_interval

    def __init__(self, distribution: Distribution, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class AbsTransform(Transform):
    """|x|, which is not a bijection."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y
