"""Convolutions."""

from typing import Any

from ..._C import Tensor
from .. import functional as F
from .linear import _Weighted
from .utils import Sizes, _repeated

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


class _ConvNd(_Weighted):
    _rank: int
    _function: Any
    transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_channels=in_channels, out_channels=out_channels, groups=groups)
        self.kernel_size = _repeated(self._rank, kernel_size)
        self.stride, self.dilation = _repeated(self._rank, stride), _repeated(self._rank, dilation)
        self.padding: Any = padding if isinstance(padding, str) else _repeated(self._rank, padding)
        self.output_padding = (0,) * self._rank
        self.padding_mode = padding_mode
        self._check_settings()
        self._create_parameters(self._weight_shape(), out_channels, bias, device, dtype)

    def _check_settings(self) -> None:
        name, channels = type(self).__name__, (self.in_channels, self.out_channels)
        if self.groups < 1 or any(count % self.groups for count in channels):
            raise ValueError(
                f"{name}: the channels {channels} must be divisible by groups={self.groups}"
            )
        modes = _PADDING_MODES[: 1 if self.transposed else None]
        if self.padding_mode not in modes:
            raise ValueError(
                f"{name}: got padding_mode={self.padding_mode!r}, and needs one of {modes}"
            )
        if isinstance(self.padding, str) and (
            self.transposed or self.padding not in ("same", "valid")
        ):
            raise ValueError(f"{name}: does not know padding={self.padding!r}")
        if self.padding == "same" and set(self.stride) != {1}:
            raise ValueError(f"{name}: padding='same' needs a stride of 1, got {self.stride}")

    def _weight_shape(self) -> tuple[int, ...]:
        first, second = (self.out_channels, self.in_channels)[:: -1 if self.transposed else 1]
        return first, second // self.groups, *self.kernel_size

    def _reaches(self) -> list[int]:
        return [step * (size - 1) for step, size in zip(self.dilation, self.kernel_size)]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        padding = self.padding
        if self.padding_mode != "zeros" and padding != "valid":
            totals = self._reaches() if padding == "same" else [2 * side for side in padding]
            sides = [side for total in totals[::-1] for side in (total // 2, total - total // 2)]
            input, padding = F.pad(input, sides, self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Any:
        return self._conv_forward(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._rank, (1,) * self._rank
        return (
            f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}, "
            f"stride={self.stride}"
            + self._changed_settings(padding=zeros, dilation=ones, output_padding=zeros, groups=1)
            + (", bias=False" if self.bias is None else "")
            + self._changed_settings(padding_mode="zeros")
        )


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        window = kernel_size, stride, padding, dilation
        super().__init__(
            in_channels, out_channels, *window, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = _repeated(self._rank, output_padding)

    def _padding_for(self, input: Tensor, output_size: Any) -> list[int]:
        rank, name = self._rank, type(self).__name__
        if len(output_size) not in (rank, input.ndim):
            raise ValueError(
                f"{name}: needs {rank} or {input.ndim} output sizes, got {output_size}"
            )
        axes = zip(input.shape[-rank:], self.stride, self.padding, self._reaches())
        least = [(size - 1) * stride - 2 * side + reach + 1 for size, stride, side, reach in axes]
        extra = [wanted - size for wanted, size in zip(output_size[-rank:], least)]
        if not all(0 <= more < stride for more, stride in zip(extra, self.stride)):
            raise ValueError(
                f"{name}: got output_size={list(output_size)}, and needs at least {least} and less "
                f"than a stride {self.stride} more"
            )
        return extra

    def forward(self, input: Tensor, output_size: Any = None) -> Any:
        extra = (
            self.output_padding if output_size is None else self._padding_for(input, output_size)
        )
        window = self.stride, self.padding, extra, self.groups, self.dilation
        return self._function(input, self.weight, self.bias, *window)


class Conv1d(_ConvNd):
    """A convolution of [N, C, L] or [C, L]."""

    _rank, _function = 1, staticmethod(F.conv1d)


class Conv2d(_ConvNd):
    """A convolution of [N, C, H, W] or [C, H, W]."""

    _rank, _function = 2, staticmethod(F.conv2d)


class Conv3d(_ConvNd):
    """A convolution of [N, C, D, H, W] or [C, D, H, W]."""

    _rank, _function = 3, staticmethod(F.conv3d)


class ConvTranspose1d(_ConvTransposeNd):
    """A transposed convolution of [N, C, L] or [C, L]."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class ConvTranspose2d(_ConvTransposeNd):
    """A transposed convolution of [N, C, H, W] or [C, H, W]."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class ConvTranspose3d(_ConvTransposeNd):
    """A transposed convolution of [N, C, D, H, W] or [C, D, H, W]."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)
