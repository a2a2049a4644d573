"""Normalisation of each channel, which may keep running statistics."""

import math
from typing import Any

from ..._C import Tensor, _functions
from ..._types import float32, float64, int64
from ...autograd.function import Function
from .. import functional as F
from .module import Module
from .normalization import _Scaled

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "InstanceNorm3d",
    "SyncBatchNorm",
]


class _NormBase(_Scaled):
    _ranks: tuple[int, ...]
    _version = 2

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(eps=eps, momentum=momentum, affine=affine)
        self.num_features, self.track_running_stats = num_features, track_running_stats
        for name in ("running_mean", "running_var"):
            statistic = _functions.empty(num_features, device=device, dtype=dtype)
            self.register_buffer(name, statistic if track_running_stats else None)
        count = _functions.zeros((), dtype=int64, device=device)
        self.register_buffer("num_batches_tracked", count if track_running_stats else None)
        self._create_parameters(num_features, affine, bias, device, dtype)

    def reset_running_stats(self) -> None:
        """Forgets the batches seen so far."""
        if self.running_mean is not None:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Makes the scale one and the shift zero, and forgets the batches seen so far."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim not in self._ranks:
            needed = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"{type(self).__name__}: expected {needed} input, got {input.ndim}D")

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        # Many published checkpoints are older than the counter.
        if self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", self.num_batches_tracked)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {super().extra_repr()}, bias={self.bias is not None}, "
            f"track_running_stats={self.track_running_stats}"
        )


class _BatchNorm(_NormBase):
    _is_batch_norm = True

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        mean, var, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = var = None
        elif self.training and self.num_batches_tracked is not None:
            count = self.num_batches_tracked.add_(1)
            if momentum is None:
                momentum = 1 / count.to(float64 if input.dtype is float64 else float32)
        uses_batch = self.training or mean is None
        momentum = 0.0 if momentum is None else momentum
        return self._normalize(input, mean, var, uses_batch, momentum)

    def _normalize(self, x: Tensor, mean: Any, var: Any, uses_batch: bool, momentum: Any) -> Tensor:
        return F.batch_norm(x, mean, var, self.weight, self.bias, uses_batch, momentum, self.eps)


class BatchNorm1d(_BatchNorm):
    """Zero mean and unit variance for each channel of [N, C] or [N, C, L], over the batch."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Zero mean and unit variance for each channel of [N, C, H, W], over the batch."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """Zero mean and unit variance for each channel of [N, C, D, H, W], over the batch."""

    _ranks = (5,)


class _SumOverRanks(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        from ...distributed import all_reduce

        total = x.clone()
        all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _SumOverRanks.apply(gradient)


class SyncBatchNorm(_BatchNorm):
    """Batch normalisation of [N, C, ...] that in training pools the batches of all ranks."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        process_group: object = None,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        from ...distributed import _check_group  # Most users of nn never need that module.

        _check_group(process_group)
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def _check_input_dim(self, input: Tensor) -> None:
        if input.ndim < 2 or input.shape[1] != self.num_features:
            raise ValueError(
                f"SyncBatchNorm: needs [N, {self.num_features}, ...], got {list(input.shape)}"
            )

    def _normalize(self, x: Tensor, mean: Any, var: Any, uses_batch: bool, momentum: Any) -> Tensor:
        from ...distributed import get_world_size, is_initialized

        if not self.training or not is_initialized() or get_world_size() == 1:
            return super()._normalize(x, mean, var, uses_batch, momentum)
        wide = x.movedim(1, -1).to(_functions.promote_types(x.dtype, float32))
        axes = tuple(range(x.ndim - 1))
        own_count = wide.new_full((1,), math.prod(wide.shape[:-1]))
        sums = _SumOverRanks.apply(_functions.cat([wide.sum(axes), own_count]))
        count = sums[-1].detach()
        centre = sums[:-1] / count
        # A second exchange, because the mean of the squares less the squared mean would cancel.
        squares = _SumOverRanks.apply((wide - centre).square().sum(axes))
        for running, batch in (
            () if mean is None else ((mean, centre), (var, squares / (count - 1)))
        ):
            running.add_((batch.detach() - running) * momentum)
        y = (wide - centre) * (squares / count + self.eps).rsqrt()
        y = y if self.weight is None else y * self.weight
        y = y if self.bias is None else y + self.bias
        return y.to(x.dtype).movedim(-1, 1)  # type: ignore[no-any-return]

    @classmethod
    def convert_sync_batchnorm(cls, module: Module, process_group: object = None) -> Module:
        """The module with one of these for each of its BatchNorms, on the same tensors."""
        if isinstance(module, _BatchNorm):
            settings = module.eps, module.momentum, module.affine, module.track_running_stats
            synced = cls(module.num_features, *settings, process_group).train(module.training)
            synced._parameters.update(module._parameters)
            synced._buffers.update(module._buffers)
            return synced
        for name, child in module._modules.items():
            if child is not None:
                module._modules[name] = cls.convert_sync_batchnorm(child, process_group)
        return module


class _InstanceNorm(_NormBase):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        is_single = input.ndim == self._ranks[0]
        batch = input.unsqueeze(0) if is_single else input
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        uses_input = self.training or not self.track_running_stats
        result = F.instance_norm(batch, *tensors, uses_input, self.momentum or 0.0, self.eps)
        return result.squeeze(0) if is_single else result


class InstanceNorm1d(_InstanceNorm):
    """Zero mean and unit variance for each channel of each example of [N, C, L] or [C, L]."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """As InstanceNorm1d, for [N, C, H, W] or [C, H, W]."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """As InstanceNorm1d, for [N, C, D, H, W] or [C, D, H, W]."""

    _ranks = (4, 5)
