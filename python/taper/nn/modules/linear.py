"""Affine layers."""

import math
from typing import Any

from ..._C import Tensor
from .. import functional as F
from .. import init
from .module import Module, _Layer

__all__ = ["Bilinear", "Identity", "Linear"]


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class _Weighted(_Layer):
    """A layer with a weight and an optional bias, both uniform within 1 / sqrt(fan_in)."""

    def _create_parameters(
        self, shape: Any, outputs: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        self._add_parameter("weight", shape, device, dtype)
        self._add_parameter("bias", outputs, device, dtype, bias)
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draws the parameters again."""
        bound = 1 / math.sqrt(self._fan_in()) if self._fan_in() else 0.0
        init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            init.uniform_(self.bias, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, bias={self.bias is not None}"


class Linear(_Weighted):
    """x @ weight.T + bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(in_features=in_features, out_features=out_features)
        self._create_parameters((out_features, in_features), out_features, bias, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(_Weighted):
    """x1 @ weight[k] @ x2 + bias[k], for each output k."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in1_features=in1_features, in2_features=in2_features, out_features=out_features
        )
        self._create_parameters(
            (out_features, in1_features, in2_features), out_features, bias, device, dtype
        )

    def _fan_in(self) -> int:
        return int(self.in1_features)

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)
