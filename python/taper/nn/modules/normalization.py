"""Normalisation within each example."""

from typing import Any

from ..._C import Tensor
from .. import functional as F
from .. import init
from .module import _Layer
from .utils import Sizes, _repeated

__all__ = ["GroupNorm", "LayerNorm", "LocalResponseNorm", "RMSNorm"]


class _Scaled(_Layer):
    """A layer that may end with a trained scale, and a trained shift."""

    def _create_parameters(
        self, shape: Any, scale: bool, shift: bool, device: Any, dtype: Any
    ) -> None:
        self._add_parameter("weight", shape, device, dtype, scale)
        self._add_parameter("bias", shape, device, dtype, scale and shift)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Makes the scale one and the shift zero."""
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Scaled):
    """Zero mean and unit variance over the last dimensions."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(eps=eps, elementwise_affine=elementwise_affine)
        self.normalized_shape = _repeated(1, normalized_shape)
        self._create_parameters(self.normalized_shape, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}, bias={self.bias is not None}"


class RMSNorm(_Scaled):
    """Unit mean square over the last dimensions."""

    def __init__(
        self,
        normalized_shape: Sizes,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(eps=eps, elementwise_affine=elementwise_affine)
        self.normalized_shape = _repeated(1, normalized_shape)
        self._create_parameters(self.normalized_shape, elementwise_affine, False, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {super().extra_repr()}"


class GroupNorm(_Scaled):
    """Zero mean and unit variance over each group of channels."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_channels} channels must be divisible by {num_groups} groups"
            )
        super().__init__(eps=eps, affine=affine)
        self.num_groups, self.num_channels = num_groups, num_channels
        self._create_parameters(num_channels, affine, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        sizes = f"{self.num_groups}, {self.num_channels}"
        return f"{sizes}, {super().extra_repr()}, bias={self.bias is not None}"


class LocalResponseNorm(_Layer):
    """Divides each element by a power of the mean square of the neighbouring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__(size=size, alpha=alpha, beta=beta, k=k)

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
