"""Schedules that change the present rate by a factor, so that several can act on one optimiser."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ._scheduler import LRScheduler, function_state
from .optimizer import Optimizer

__all__ = [
    "ConstantLR",
    "CosineAnnealingLR",
    "ExponentialLR",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "PolynomialLR",
    "StepLR",
]

Factor = Callable[[int], float]


class _ByFactor(LRScheduler):
    def _total(self, epoch: int) -> float:
        """The rate at this epoch, over the initial rate."""
        raise NotImplementedError

    def _change(self, epoch: int) -> float:
        """The rate at this epoch, over that at the one before."""
        before = self._total(epoch - 1)
        return self._total(epoch) / before if before else 1.0

    def get_lr(self) -> list[float]:
        """The present rates, changed by this step."""
        if self.last_epoch == 0:
            return [rate * self._total(0) for rate in self._rates()]
        return self._resumed() if self._is_initial else self._stepped()

    def _stepped(self) -> list[float]:
        factor = self._change(self.last_epoch)
        return [rate * factor for rate in self._rates()]

    def _resumed(self) -> list[float]:
        """The rates on starting at `last_epoch`.

        A rate that is still the initial one, or that of the epoch before, catches up. Any other is
        this epoch's already, perhaps with the factors of other schedulers.
        """
        before, now = self._rates_at(self.last_epoch - 1), self._rates_at(self.last_epoch)
        return [
            due if rate == base or math.isclose(rate, last, rel_tol=1e-9) else rate
            for rate, base, last, due in zip(self._rates(), self.base_lrs, before, now)
        ]

    def _rates_at(self, epoch: int) -> list[float]:
        return [base * self._total(epoch) for base in self.base_lrs]

    def _get_closed_form_lr(self) -> list[float]:
        return self._rates_at(self.last_epoch)


class StepLR(_ByFactor):
    """Multiplies by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size > 0, "a step_size above 0", step_size)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _total(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)

    def _change(self, epoch: int) -> float:
        return self.gamma if epoch % self.step_size == 0 else 1.0


class MultiStepLR(_ByFactor):
    """Multiplies by `gamma` at each milestone."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones, self.gamma = dict(Counter(map(int, milestones))), gamma
        super().__init__(optimizer, last_epoch)

    def _total(self, epoch: int) -> float:
        return self.gamma ** sum(
            n for milestone, n in self.milestones.items() if milestone <= epoch
        )

    def _change(self, epoch: int) -> float:
        return self.gamma ** self.milestones.get(epoch, 0)


class ExponentialLR(_ByFactor):
    """Multiplies by `gamma` on every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _total(self, epoch: int) -> float:
        return self.gamma**epoch

    def _change(self, epoch: int) -> float:
        return self.gamma


class ConstantLR(_ByFactor):
    """Scales the rate by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 <= factor <= 1, "a factor in [0, 1]", factor)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _total(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0

    def _stepped(self) -> list[float]:
        is_lost = self.factor == 0 and self.last_epoch == self.total_iters
        return self._get_closed_form_lr() if is_lost else super()._stepped()


class LinearLR(_ByFactor):
    """Scales the rate by a factor that goes linearly from start to end over `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "a start_factor in (0, 1]", start_factor)
        self._require(0 <= end_factor <= 1, "an end_factor in [0, 1]", end_factor)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _total(self, epoch: int) -> float:
        if epoch >= self.total_iters:
            return self.end_factor
        return self.start_factor + (self.end_factor - self.start_factor) * epoch / self.total_iters


class PolynomialLR(_ByFactor):
    """Scales the rate by `(1 - step / total_iters) ** power`, down to zero."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self._require(total_iters > 0, "total_iters above 0", total_iters)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _total(self, epoch: int) -> float:
        return math.pow(1 - min(epoch, self.total_iters) / self.total_iters, self.power)


class CosineAnnealingLR(_ByFactor):
    """Follows a cosine from the initial rate down to `eta_min` at step `T_max`."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require(T_max > 0, "a T_max above 0", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _total(self, epoch: int) -> float:
        return (1 + math.cos(math.pi * epoch / self.T_max)) / 2

    def _rates_at(self, epoch: int) -> list[float]:
        height = self._total(epoch)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]

    def _stepped(self) -> list[float]:
        """The present rates, with their heights above `eta_min` scaled."""
        # After the lowest point there is no height to scale.
        if (self.last_epoch - 1 - self.T_max) % (2 * self.T_max) == 0:
            rises = (rate - self.eta_min for rate in self._get_closed_form_lr())
            return [rate + rise for rate, rise in zip(self._rates(), rises, strict=False)]
        factor = self._change(self.last_epoch)
        return [self.eta_min + (rate - self.eta_min) * factor for rate in self._rates()]


class _ByFunction(LRScheduler):
    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self, optimizer: Optimizer, lr_lambda: Factor | Sequence[Factor], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        for function in self.lr_lambdas:
            if not callable(function):
                raise TypeError(
                    f"{type(self).__name__}: lr_lambda must be callable, got {function!r}"
                )
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[float]) -> list[float]:
        return [
            rate * factor(self.last_epoch)
            for rate, factor in zip(rates, self.lr_lambdas, strict=False)
        ]

    def state_dict(self) -> dict[str, Any]:
        """Its attributes, and those of any callable objects that it was given."""
        return {**super().state_dict(), "lr_lambdas": list(map(function_state, self.lr_lambdas))}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes back its attributes and those of its callable objects."""
        super().load_state_dict(state_dict)
        for function, state in zip(self.lr_lambdas, state_dict["lr_lambdas"], strict=True):
            if state:
                vars(function).update(state)


class LambdaLR(_ByFunction):
    """Sets the rate to the initial rate times `lr_lambda(step)`."""

    def get_lr(self) -> list[float]:
        """The initial rates times this step's factors."""
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """Multiplies the rate by `lr_lambda(step)` on every step."""

    def get_lr(self) -> list[float]:
        """The present rates times this step's factors."""
        if not self._is_initial and self.last_epoch != 0:
            return self._scaled(self._rates())
        # On resuming, a rate that is still the initial one catches up.
        epochs = range(1, self.last_epoch + 1)
        return [
            math.prod(map(factor, epochs), start=rate) if rate == base else rate
            for rate, base, factor in zip(self._rates(), self.base_lrs, self.lr_lambdas)
        ]
