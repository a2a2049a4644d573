"""Layers that take their input size from their first input, and then become the ordinary layer."""

from typing import Any

from ..._C import Tensor
from ..parameter import UninitializedBuffer, UninitializedParameter, is_lazy
from .batchnorm import (
    BatchNorm1d,
    BatchNorm2d,
    BatchNorm3d,
    InstanceNorm1d,
    InstanceNorm2d,
    InstanceNorm3d,
)
from .conv import Conv1d, Conv2d, Conv3d, ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from .linear import Linear
from .module import Module
from .utils import _PassedOnSignature

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
    "LazyInstanceNorm1d",
    "LazyInstanceNorm2d",
    "LazyInstanceNorm3d",
    "LazyLinear",
]


class _Lazy(Module):
    """Takes the arguments of the layer that it becomes, without the first."""

    _size_name: str
    _is_waiting = True
    __signature__ = _PassedOnSignature()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]
        for name, x in self._own_state().items():
            kind = UninitializedParameter if name in self._parameters else UninitializedBuffer
            if x.ndim > 0:
                setattr(self, name, kind(device=x.device, dtype=x.dtype))

    def has_uninitialized_params(self) -> bool:
        """Whether it is still waiting for an input."""
        return any(map(is_lazy, self._own_state().values()))

    def _size_in_input(self, input: Tensor) -> int:
        raise NotImplementedError

    def _size_in_state(self, first: Tensor) -> int:
        return first.shape[0]

    def _shape_of(self, name: str) -> tuple[int, ...]:
        return (getattr(self, self._size_name),)

    def _become(self, size: int) -> None:
        setattr(self, self._size_name, size)
        for name, x in self._own_state().items():
            if isinstance(x, UninitializedParameter):
                x.materialize(self._shape_of(name))
            elif is_lazy(x):
                setattr(self, name, x.detach().new_empty(self._shape_of(name)))
        self._is_waiting = False
        # A user's subclass keeps its class, and with it its methods.
        if type(self).__module__ == __name__:
            self.__class__ = type(self).__bases__[1]
        self.reset_parameters()

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        forward = super().forward
        if self._is_waiting:
            self._become(int(self._size_in_input(input)))
        return forward(input, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        first = state_dict.get(prefix + next(iter(self._own_state()), ""))
        load = super()._load_from_state_dict
        if self._is_waiting and isinstance(first, Tensor) and not is_lazy(first):
            self._become(self._size_in_state(first))
        load(state_dict, prefix, *args)


class LazyLinear(_Lazy, Linear):
    """A Linear without `in_features`."""

    _size_name = "in_features"

    def _size_in_input(self, input: Tensor) -> int:
        return input.shape[-1]

    def _size_in_state(self, first: Tensor) -> int:
        return first.shape[-1]

    def _shape_of(self, name: str) -> tuple[int, ...]:
        return (self.out_features, self.in_features)[: 2 if name == "weight" else 1]


class _LazyConv(_Lazy):
    _size_name = "in_channels"

    def _size_in_input(self, input: Tensor) -> int:
        if input.ndim - self._rank not in (1, 2) or input.shape[-self._rank - 1] % self.groups:
            raise RuntimeError(
                f"{type(self).__name__}: needs channels that {self.groups} groups divide, and then "
                f"{self._rank} dimensions, got the shape {list(input.shape)}"
            )
        return int(input.shape[-self._rank - 1])

    def _size_in_state(self, first: Tensor) -> int:
        return first.shape[0] if self.transposed else int(first.shape[1] * self.groups)

    def _shape_of(self, name: str) -> tuple[int, ...]:
        return tuple(self._weight_shape()) if name == "weight" else (self.out_channels,)


class _LazyNorm(_Lazy):
    _size_name = "num_features"

    def _size_in_input(self, input: Tensor) -> int:
        self._check_input_dim(input)
        return input.shape[1]


class _LazyInstanceNorm(_LazyNorm):
    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)

    def _size_in_input(self, input: Tensor) -> int:
        self._check_input_dim(input)
        return int(input.shape[-self._ranks[0]])


class LazyConv1d(_LazyConv, Conv1d):
    """A Conv1d without `in_channels`."""


class LazyConv2d(_LazyConv, Conv2d):
    """A Conv2d without `in_channels`."""


class LazyConv3d(_LazyConv, Conv3d):
    """A Conv3d without `in_channels`."""


class LazyConvTranspose1d(_LazyConv, ConvTranspose1d):
    """A ConvTranspose1d without `in_channels`."""


class LazyConvTranspose2d(_LazyConv, ConvTranspose2d):
    """A ConvTranspose2d without `in_channels`."""


class LazyConvTranspose3d(_LazyConv, ConvTranspose3d):
    """A ConvTranspose3d without `in_channels`."""


class LazyBatchNorm1d(_LazyNorm, BatchNorm1d):
    """A BatchNorm1d without `num_features`."""


class LazyBatchNorm2d(_LazyNorm, BatchNorm2d):
    """A BatchNorm2d without `num_features`."""


class LazyBatchNorm3d(_LazyNorm, BatchNorm3d):
    """A BatchNorm3d without `num_features`."""


class LazyInstanceNorm1d(_LazyInstanceNorm, InstanceNorm1d):
    """An InstanceNorm1d without `num_features`."""


class LazyInstanceNorm2d(_LazyInstanceNorm, InstanceNorm2d):
    """An InstanceNorm2d without `num_features`."""


class LazyInstanceNorm3d(_LazyInstanceNorm, InstanceNorm3d):
    """An InstanceNorm3d without `num_features`."""
