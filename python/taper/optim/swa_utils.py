"""Averages of a model's weights over training: equal (SWA), or exponential (EMA)."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._C import Tensor, _functions
from ..autograd.grad_mode import no_grad
from ..nn import Module
from ..nn.modules.batchnorm import _BatchNorm
from ._scheduler import LRScheduler
from .optimizer import Optimizer

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_Average = Callable[[Tensor, Tensor, Any], Tensor]
_Averages = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_swa_avg_fn() -> _Average:
    """A function from a mean of `count` values and one more to the mean of all."""
    return _equally


def _equally(average: Tensor, latest: Tensor, count: Any) -> Tensor:
    return average + (latest - average) / (count + 1)


class _Exponentially:
    def __init__(self, decay: float) -> None:
        if not 0 <= decay <= 1:
            raise ValueError(f"swa_utils: needs a decay in [0, 1], got {decay}")
        self.decay = decay

    def __call__(self, average: Tensor, latest: Tensor, count: Any) -> Tensor:
        return average + (latest - average) * (1 - self.decay)


class _InPlace:
    def __init__(self, average: _Average) -> None:
        self.average = average

    @no_grad
    def __call__(self, averages: Sequence[Tensor], latest: Sequence[Tensor], count: Any) -> None:
        for old, new in zip(averages, latest, strict=True):
            old.copy_(self.average(old, new, count))


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """A function that keeps `decay` of an average, and takes the rest from a new value."""
    return _Exponentially(decay)


def get_swa_multi_avg_fn() -> _Averages:
    """As `get_swa_avg_fn`, in place on lists."""
    return _InPlace(_equally)


def get_ema_multi_avg_fn(decay: float = 0.999) -> _Averages:
    """As `get_ema_avg_fn`, in place on lists."""
    return _InPlace(_Exponentially(decay))


class AveragedModel(Module):
    """A copy of a model whose parameters, and with `use_buffers` its buffers, are averages."""

    def __init__(
        self,
        model: Module,
        device: Any = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _Averages | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise AssertionError("AveragedModel: needs at most one of avg_fn and multi_avg_fn")
        self.module = copy.deepcopy(model) if device is None else copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", _functions.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad
    def update_parameters(self, model: Module) -> None:
        """Takes the model's present tensors into the averages. Other buffers are copied."""
        parameters: list[Any] = list(zip(self.module.parameters(), model.parameters(), strict=True))
        buffers = list(zip(self.module.buffers(), model.buffers(), strict=True))
        averaged, copied = (parameters + buffers, []) if self.use_buffers else (parameters, buffers)
        if self.n_averaged == 0:
            copied = averaged + copied
        else:
            update = self.multi_avg_fn or _InPlace(self.avg_fn or _equally)
            averages = [own.detach() for own, _ in averaged]
            update(averages, [x.detach().to(own.device) for own, x in averaged], self.n_averaged)
        for own, latest in copied:
            own.copy_(latest)
        self.n_averaged.add_(1)


@no_grad
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Sets the statistics of the model's BatchNorms to their means over the loader's batches."""
    momenta = {each: each.momentum for each in model.modules() if isinstance(each, _BatchNorm)}
    if not momenta:
        return
    was_training = model.training
    for layer in momenta:
        layer.reset_running_stats()
        layer.momentum = None
    model.train()
    try:
        for batch in loader:
            inputs = batch[0] if isinstance(batch, (list, tuple)) else batch
            model(inputs if device is None else inputs.to(device))
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Moves from the present rate to `swa_lr` in `anneal_epochs` steps, and stays there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        is_known = anneal_strategy in ("cos", "linear")
        self._require(is_known, "the anneal_strategy 'cos' or 'linear'", anneal_strategy)
        self._require(anneal_epochs >= 0, "anneal_epochs of at least 0", anneal_epochs)
        for group, rate in zip(optimizer.param_groups, self._per_group("swa_lr", swa_lr)):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _way_left(self, steps: int) -> float:
        done = min(steps / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return (1 + math.cos(math.pi * done)) / 2 if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        """The present rates, each nearer to its group's "swa_lr"."""
        steps = self.last_epoch
        # On resuming, the optimiser already has this epoch's rates.
        before = self._way_left(steps if self._is_initial else max(steps - 1, 0))
        kept = self._way_left(steps) / before if before else 0
        targets = (group["swa_lr"] for group in self.optimizer.param_groups)
        return [target + (rate - target) * kept for rate, target in zip(self._rates(), targets)]
