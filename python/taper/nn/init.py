"""Filling parameters with their first values. Nothing here is recorded for backward."""

import math
from typing import Any

import taper

from .._C import Tensor
from ..autograd.grad_mode import no_grad

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {"sigmoid": 1.0, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75, "linear": 1.0}
_GAINS |= {f"conv{kind}{rank}d": 1.0 for kind in ("", "_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through an activation. `param` is leaky_relu's slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(
            f"calculate_gain: got {nonlinearity!r}, and needs leaky_relu or {[*_GAINS]}"
        )
    if isinstance(param, bool) or not isinstance(param, (int, float, type(None))):
        raise ValueError(f"calculate_gain: needs a number as the slope, got {param!r}")
    return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _require_rank(tensor: Tensor, name: str, low: int, high: int = 64) -> None:
    if not low <= tensor.ndim <= high:
        needed = f"at least {low}" if high == 64 else low if low == high else f"{low} to {high}"
        raise ValueError(f"{name}: needs {needed} dimensions, got the shape {list(tensor.shape)}")


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    _require_rank(tensor, "init", 2)
    field = math.prod(tensor.shape[2:])
    return tensor.shape[1] * field, tensor.shape[0] * field


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode.lower() not in ("fan_in", "fan_out"):
        raise ValueError(f"init: needs the mode 'fan_in' or 'fan_out', got {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(sum(_calculate_fan_in_and_fan_out(tensor)), 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(_calculate_correct_fan(tensor, mode), 1))


def _uniform_with_std(tensor: Tensor, std: float, generator: Any) -> Tensor:
    return uniform_(tensor, -math.sqrt(3) * std, math.sqrt(3) * std, generator)


@no_grad
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform in [a, b)."""
    return tensor.uniform_(a, b, generator=generator)


@no_grad
def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Normal."""
    return tensor.normal_(mean, std, generator=generator)


@no_grad
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Any = None,
) -> Tensor:
    """Normal, given that it falls in [a, b]."""
    if not (a < b and std > 0):
        raise ValueError(f"trunc_normal_: needs a < b and std > 0, got {a}, {b} and {std}")
    # Probabilities are accurate in the lower tail, so an interval in the upper one is mirrored.
    scale = -std if a + b > 2 * mean else std
    low, high = sorted(math.erfc((mean - end) / scale / math.sqrt(2)) / 2 for end in (a, b))
    # A GPU may lack float64, and leaves ndtri to the CPU anyway.
    device = "cpu" if tensor.device.type == "xpu" else tensor.device
    drawn = taper.empty_like(tensor, dtype=taper.float64, device=device)
    drawn.uniform_(low, high, generator=generator)
    return tensor.copy_((taper.special.ndtri(drawn) * scale + mean).clamp(a, b).to(tensor.dtype))


@no_grad
def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    """Ones."""
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    """Zeros."""
    return constant_(tensor, 0)


@no_grad
def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix, or as much of it as fits."""
    _require_rank(tensor, "eye_", 2, 2)
    tensor.zero_().diagonal().fill_(1)
    return tensor


@no_grad
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The weight of a convolution that passes as many channels through as it can."""
    _require_rank(tensor, "dirac_", 3, 5)
    if groups < 1 or tensor.shape[0] % groups:
        raise ValueError(f"dirac_: {groups} groups do not divide {tensor.shape[0]} output channels")
    centres = tensor.zero_()[(..., *(size // 2 for size in tensor.shape[2:]))]
    centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform, with the variance gain² · 2 / (fan_in + fan_out)."""
    return _uniform_with_std(tensor, _xavier_std(tensor, gain), generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal, with the variance gain² · 2 / (fan_in + fan_out)."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Uniform, with the variance gain² / fan."""
    return _uniform_with_std(tensor, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Any = None,
) -> Tensor:
    """Normal, with the variance gain² / fan."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


@no_grad
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """A uniformly drawn matrix with orthonormal rows or columns. Later dimensions are flattened."""
    _require_rank(tensor, "orthogonal_", 2)
    rows, columns = tensor.shape[0], math.prod(tensor.shape[1:])
    dtype = taper.promote_types(tensor.dtype, taper.float32)
    shape = max(rows, columns), min(rows, columns)
    q, r = taper.linalg.qr(
        taper.randn(shape, dtype=dtype, device=tensor.device, generator=generator)
    )
    q = q * (r.diagonal().sgn() * gain)
    return tensor.copy_((q.mT if rows < columns else q).reshape(tensor.shape))


@no_grad
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal, with this fraction of each column set to zero."""
    _require_rank(tensor, "sparse_", 2, 2)
    order = taper.rand(tensor.shape, device=tensor.device, generator=generator).argsort(dim=0)
    zeroed = order < math.ceil(sparsity * tensor.shape[0])
    return normal_(tensor, 0.0, std, generator).masked_fill_(zeroed, 0)
