"""Layers that are random in training."""

from typing import Any

from ..._C import Tensor
from .. import functional as F
from .module import _Layer

__all__ = ["AlphaDropout", "Dropout", "Dropout1d", "Dropout2d", "Dropout3d", "FeatureAlphaDropout"]


class _DropoutNd(_Layer):
    _function: Any

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ValueError(f"{type(self).__name__}: needs a probability in [0, 1], got {p}")
        super().__init__(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return self._function(input, self.p, self.training, self.inplace)


class Dropout(_DropoutNd):
    """In training, zeroes each element with probability p and scales the others up."""

    _function = staticmethod(F.dropout)


class Dropout1d(_DropoutNd):
    """Dropout of whole 1-d channels."""

    _function = staticmethod(F.dropout1d)


class Dropout2d(_DropoutNd):
    """Dropout of whole 2-d channels."""

    _function = staticmethod(F.dropout2d)


class Dropout3d(_DropoutNd):
    """Dropout of whole 3-d channels."""

    _function = staticmethod(F.dropout3d)


class AlphaDropout(_DropoutNd):
    """The dropout that keeps zero mean and unit variance after SELU."""

    _function = staticmethod(F.alpha_dropout)


class FeatureAlphaDropout(_DropoutNd):
    """AlphaDropout of whole channels."""

    _function = staticmethod(F.feature_alpha_dropout)
