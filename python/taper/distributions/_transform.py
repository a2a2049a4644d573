"""What all transforms share, and the ones that combine others."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import taper
from taper import Size, Tensor

from . import constraints
from .distribution import Shape
from .utils import _sum_rightmost


def _same(a: Any, b: Any) -> bool:
    if a is b or isinstance(a, Tensor) != isinstance(b, Tensor):
        return a is b
    return taper.equal(a, b) if isinstance(a, Tensor) else bool(a == b)


class Transform:
    """A map from `domain` to `codomain`. A subclass defines `_call` and `_inverse`.

    With `cache_size=1` it remembers its last pair, so that inverting a result is exact and free.
    """

    bijective = False
    domain: Any = constraints.real
    codomain: Any = constraints.real
    sign: Any = None
    """1 or -1, for a map of single numbers that rises or falls."""
    _cache_size = 0
    _cached_x_y: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        self._set_cache(cache_size)
        super().__init__()

    def _set_cache(self, cache_size: int) -> None:
        if cache_size not in (0, 1):
            raise ValueError(f"{type(self).__name__}: needs cache_size 0 or 1, got {cache_size}")
        self._cache_size, self._cached_x_y = cache_size, (None, None)

    @property
    def event_dim(self) -> int:
        """How many dimensions one event has, which must be the same on both sides."""
        if self.domain.event_dim != self.codomain.event_dim:
            raise ValueError(f"{type(self).__name__}: use domain.event_dim or codomain.event_dim")
        return int(self.domain.event_dim)

    @property
    def inv(self) -> "Transform":
        """The inverse map."""
        return _InverseTransform(self)

    def with_cache(self, cache_size: int = 1) -> "Transform":
        """The same map with another cache size."""
        new = copy.copy(self)
        new._set_cache(cache_size)
        return new

    def __call__(self, x: Tensor) -> Tensor:
        y = self._cached_x_y[1] if x is self._cached_x_y[0] else self._call(x)
        if self._cache_size:
            self._cached_x_y = x, y
        return y

    def _inv_call(self, y: Tensor) -> Tensor:
        x = self._cached_x_y[0] if y is self._cached_x_y[1] else self._inverse(y)
        if self._cache_size:
            self._cached_x_y = x, y
        return x

    def _call(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__}: does not define _call")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__}: does not define _inverse")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """log |det dy/dx| for each event, where y is the image of x."""
        raise NotImplementedError(f"{type(self).__name__}: does not define log_abs_det_jacobian")

    def forward_shape(self, shape: Shape) -> Size:
        """The shape of the result, for an argument of this shape."""
        return Size(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        """The shape of the inverse's result."""
        return Size(shape)

    def __eq__(self, other: object) -> bool:
        if not type(self).__module__.startswith("taper."):
            return self is other  # Nothing is known of what its attributes mean.
        names = vars(self).keys() - {"_cache_size", "_cached_x_y", "domain", "codomain"}
        return type(self) is type(other) and all(
            _same(vars(self)[name], vars(other).get(name)) for name in names
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    def __init__(self, forward: Transform) -> None:
        self._inv, self.bijective = forward, forward.bijective
        self.domain, self.codomain = forward.codomain, forward.domain

    @property
    def sign(self) -> Any:
        return self._inv.sign

    @property
    def inv(self) -> Transform:
        return self._inv

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Shape) -> Size:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return self._inv.forward_shape(shape)


def _widened(constraint: constraints.Constraint, event_dim: int) -> constraints.Constraint:
    extra = event_dim - constraint.event_dim
    return constraints.independent(constraint, extra) if extra > 0 else constraint


class ComposeTransform(Transform):
    """Several maps, first to last."""

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]
        self.bijective = all(part.bijective for part in parts)
        needed = growth = 0
        for part in parts:
            needed = max(needed, part.domain.event_dim - growth)
            growth += part.codomain.event_dim - part.domain.event_dim
        if parts:
            self.domain = _widened(parts[0].domain, needed)
            self.codomain = _widened(parts[-1].codomain, needed + growth)

    @property
    def sign(self) -> Any:
        return math.prod(part.sign for part in self.parts)

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for part in reversed(self.parts):
            y = part.inv(y)
        return y

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim = self.domain.event_dim
        total = x.new_zeros(x.shape[: x.ndim - event_dim])
        for i, part in enumerate(self.parts):
            image = y if i == len(self.parts) - 1 else part(x)
            term = part.log_abs_det_jacobian(x, image)
            total = total + _sum_rightmost(term, event_dim - part.domain.event_dim)
            x, event_dim = image, event_dim + part.codomain.event_dim - part.domain.event_dim
        return total

    def forward_shape(self, shape: Shape) -> Size:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def inverse_shape(self, shape: Shape) -> Size:
        return ComposeTransform([part.inv for part in reversed(self.parts)]).forward_shape(shape)


identity_transform = ComposeTransform([])


class IndependentTransform(ComposeTransform):
    """A map whose events take in further dimensions."""

    def __init__(
        self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0
    ) -> None:
        super().__init__([base_transform], cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = (
            self.parts[0],
            reinterpreted_batch_ndims,
        )
        self.domain = constraints.independent(self.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(self.codomain, reinterpreted_batch_ndims)


class StackTransform(Transform):
    """One map for each position along a dimension."""

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim
        self.bijective = all(part.bijective for part in tseq)
        self.domain = constraints.stack([part.domain for part in tseq], dim)
        self.codomain = constraints.stack([part.codomain for part in tseq], dim)

    def _pieces(self, *tensors: Tensor) -> Any:
        return zip(self.transforms, *(x.unbind(self.dim) for x in tensors), strict=True)

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        return taper.stack(pieces, dim)

    def _call(self, x: Tensor) -> Tensor:
        return self._joined([part(piece) for part, piece in self._pieces(x)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._joined([part.inv(piece) for part, piece in self._pieces(y)], self.dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        event_dim, dim = self.event_dim, self.dim % x.ndim
        terms = [
            _sum_rightmost(part.log_abs_det_jacobian(a, b), event_dim - part.event_dim)
            for part, a, b in self._pieces(x, y)
        ]
        return self._joined(terms, dim) if dim < x.ndim - event_dim else taper.stack(terms).sum(0)


class CatTransform(StackTransform):
    """One map for each run of positions along a dimension."""

    def __init__(
        self,
        tseq: Sequence[Transform],
        dim: int = 0,
        lengths: Sequence[int] | None = None,
        cache_size: int = 0,
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = list(lengths or [1] * len(tseq))
        self.domain = constraints.cat(self.domain.cseq, dim, lengths)
        self.codomain = constraints.cat(self.codomain.cseq, dim, lengths)

    def _pieces(self, *tensors: Tensor) -> Any:
        return zip(
            self.transforms, *(x.split(self.lengths, self.dim) for x in tensors), strict=True
        )

    def _joined(self, pieces: list[Tensor], dim: int) -> Tensor:
        return taper.cat(pieces, dim)
