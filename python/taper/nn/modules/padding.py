"""Padding."""

from ..._C import Tensor
from .. import functional as F
from .module import _Layer
from .utils import Sizes, _repeated

__all__ = [
    "CircularPad1d",
    "CircularPad2d",
    "CircularPad3d",
    "ConstantPad1d",
    "ConstantPad2d",
    "ConstantPad3d",
    "ReflectionPad1d",
    "ReflectionPad2d",
    "ReflectionPad3d",
    "ReplicationPad1d",
    "ReplicationPad2d",
    "ReplicationPad3d",
    "ZeroPad1d",
    "ZeroPad2d",
    "ZeroPad3d",
]


class _PadNd(_Layer):
    _rank: int
    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__(padding=_repeated(2 * self._rank, padding))

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPadNd(_PadNd):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, value={self.value}"


class ZeroPad1d(_PadNd):
    """Pads the last dimension with zeros."""

    _rank = 1


class ZeroPad2d(_PadNd):
    """Pads the last two dimensions with zeros."""

    _rank = 2


class ZeroPad3d(_PadNd):
    """Pads the last three dimensions with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPadNd):
    """Pads the last dimension with a value."""

    _rank = 1


class ConstantPad2d(_ConstantPadNd):
    """Pads the last two dimensions with a value."""

    _rank = 2


class ConstantPad3d(_ConstantPadNd):
    """Pads the last three dimensions with a value."""

    _rank = 3


class ReflectionPad1d(_PadNd):
    """Pads the last dimension with its mirror image."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_PadNd):
    """Pads the last two dimensions with their mirror image."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_PadNd):
    """Pads the last three dimensions with their mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_PadNd):
    """Pads the last dimension by repeating the edges."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_PadNd):
    """Pads the last two dimensions by repeating the edges."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_PadNd):
    """Pads the last three dimensions by repeating the edges."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_PadNd):
    """Pads the last dimension by wrapping around."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_PadNd):
    """Pads the last two dimensions by wrapping around."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_PadNd):
    """Pads the last three dimensions by wrapping around."""

    _rank, _mode = 3, "circular"
