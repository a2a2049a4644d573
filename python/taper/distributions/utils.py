"""Helpers for writing a distribution."""

from collections.abc import Callable
from typing import Any

import taper
from taper import Tensor

from ._special import _log

__all__ = ["broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits"]


# What stands for log(0) where a result must be finite, as in binary_cross_entropy.
_LOG_OF_ZERO = -100.0


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. Numbers take the first tensor's type."""
    if not all(isinstance(value, Tensor) or hasattr(value, "__float__") for value in values):
        kinds = [type(value).__name__ for value in values]
        raise ValueError(f"broadcast_all: needs tensors and numbers, got {kinds}")
    like = next((value for value in values if isinstance(value, Tensor)), None)
    dtype = like.dtype if like is not None and like.is_floating_point() else None
    options: dict[str, Any] = {
        "dtype": dtype or taper.get_default_dtype(),
        "device": None if like is None else like.device,
    }
    tensors = [v if isinstance(v, Tensor) else taper.tensor(v, **options) for v in values]
    return tuple(taper.broadcast_tensors(*tensors))


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept one rounding error away from 0 and 1."""
    eps = taper.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """The sigmoid of log-odds, or the softmax of the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """The log-odds, or the logarithms. They are finite: log(0) counts as -100."""
    if not is_binary:
        return _log(probs, _LOG_OF_ZERO)
    is_certain = (probs == 0) | (probs == 1)
    inside = taper.where(is_certain, 0.5, probs).logit()
    return taper.where(is_certain, (1 - 2 * probs.detach()) * _LOG_OF_ZERO, inside)


class _Derived:
    """A property that an instance may store instead, as with whichever parameter it was given."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else self._compute(instance)


class lazy_property(_Derived):
    """A property that is computed once, with gradients enabled."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        with taper.enable_grad():
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))


def _sum_rightmost(value: Tensor, count: int) -> Tensor:
    return value.sum(tuple(range(-count, 0))) if count > 0 else value


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def _softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x)), without a threshold."""
    return -taper.nn.functional.logsigmoid(-x)


def _inside_unit_interval(x: Tensor) -> Tensor:
    limits = taper.finfo(x.dtype)
    return x.clamp(limits.tiny, 1 - limits.eps)
