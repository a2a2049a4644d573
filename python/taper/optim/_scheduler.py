"""The base class of schedulers, those that combine others, and the one that watches a metric."""

import bisect
import math
import types
from collections.abc import Sequence
from typing import Any, SupportsFloat

from .._C import Tensor
from ..autograd.grad_mode import no_grad
from .optimizer import Optimizer

__all__ = ["ChainedScheduler", "LRScheduler", "ReduceLROnPlateau", "SequentialLR"]


def _number(rate: Any) -> Any:
    return rate.item() if isinstance(rate, Tensor) else rate


def _is_plain_function(value: Any) -> bool:
    return isinstance(value, (types.FunctionType, types.MethodType, types.BuiltinFunctionType))


def function_state(function: Any) -> dict[str, Any] | None:
    """The attributes of a callable object. A function's code is never saved."""
    return None if _is_plain_function(function) else dict(getattr(function, "__dict__", {})) or None


class LRScheduler:
    """Sets each group's "lr" on every `step()`. A subclass defines `get_lr`.

    `last_epoch` is the last step already taken, for resuming without a `state_dict`.
    """

    # Attributes that a state_dict leaves out.
    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for index, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", _number(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: resuming needs 'initial_lr' in param_groups[{index}]"
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._start()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                f"{type(self).__name__}: {type(optimizer).__name__} is not an Optimizer"
            )
        self.optimizer = optimizer
        if not optimizer.state and "initial_lr" not in optimizer.param_groups[0]:
            self._mark_rates()

    def _start(self) -> None:
        before = self._options()
        self._step_count = 0
        self._is_initial = True
        self.step()
        self._is_initial = False
        if self._options() != before:
            self._mark_rates()

    def _options(self) -> list[Any]:
        """The values of the options that it sets."""
        return self._rates()

    def _mark_rates(self) -> None:
        """Notes that the optimiser's rates are a schedule's first, and not those of a resumed run.

        `load_state_dict` replaces such rates, and leaves ones that were loaded or set by hand
        since. Loading an optimiser gives it a new list of groups.
        """
        vars(self.optimizer)["_marked_rates"] = self.optimizer.param_groups, self._rates()

    def _has_marked_rates(self) -> bool:
        groups, rates = vars(self.optimizer).get("_marked_rates", (None, None))
        return groups is self.optimizer.param_groups and rates == self._rates()

    def _require(self, holds: bool, needs: str, got: Any) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: needs {needs}, got {got!r}")

    def _per_group(self, name: str, value: Any) -> list[Any]:
        """One value for each of the optimiser's groups."""
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, (list, tuple)) else [value] * count
        self._require(len(values) == count, f"{count} values for {name}, one a group", len(values))
        return [_number(item) for item in values]

    def _rates(self) -> list[float]:
        return [_number(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        # A group added after the scheduler was made keeps its rate, unless there is one for it.
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            if isinstance(group["lr"], Tensor):
                with no_grad():
                    group["lr"].fill_(_number(rate))
            else:
                group["lr"] = rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """Works out the rates for `last_epoch`. To see the present ones, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_lr")

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Moves on by one step, or jumps to `epoch`."""
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        jump = None if epoch is None else getattr(self, "_get_closed_form_lr", None)
        self._set_rates((jump or self.get_lr)())

    def state_dict(self) -> dict[str, Any]:
        """Its attributes, apart from the optimiser and any functions."""
        state = {name: value for name, value in vars(self).items() if name not in self._unsaved}
        # Another scheduler, or the program, may have changed the rates since the last step.
        rates = self._rates()
        return state if rates == state.get("_last_lr", rates) else {**state, "_present_lr": rates}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes the attributes back, and the rates if the optimiser has not been given its own."""
        state = {name: value for name, value in state_dict.items() if name not in self._unsaved}
        rates = state.pop("_present_lr", state.get("_last_lr"))
        resumes = rates is not None and self._has_marked_rates()
        if resumes:
            self._set_rates([_number(rate) for rate in rates])
            self._mark_rates()
        vars(self).update(state)
        if resumes:
            self._resume()

    def _resume(self) -> None:
        """Sets any options besides the rates to their values at `last_epoch`."""


class _Combination(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._schedulers = list(schedulers)
        self._require(bool(self._schedulers), "at least one scheduler", schedulers)
        self._attach(optimizer or self._schedulers[0].optimizer)
        for scheduler in self._schedulers:
            name = type(scheduler).__name__
            self._require(
                not isinstance(scheduler, ReduceLROnPlateau), "schedulers without a metric", name
            )
            self._require(
                scheduler.optimizer is self.optimizer, "schedulers of one optimiser", name
            )
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        """Its attributes, and the state of each of its schedulers."""
        return {
            **super().state_dict(),
            "_schedulers": [each.state_dict() for each in self._schedulers],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes back its attributes and those of its schedulers."""
        states, count = state_dict["_schedulers"], len(self._schedulers)
        self._require(len(states) == count, f"the states of {count} schedulers", len(states))
        for scheduler, state in zip(self._schedulers, states, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict)


class ChainedScheduler(_Combination):
    """Steps several schedulers at once, each on the rates that the one before it left."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def _start(self) -> None:
        for scheduler in self._schedulers:
            scheduler._start()
        self._last_lr = self._rates()

    def step(self) -> None:  # type: ignore[override]
        """Steps them all."""
        for scheduler in self._schedulers:
            scheduler.step()
        self._last_lr = self._rates()


class SequentialLR(_Combination):
    """Hands over to the next scheduler at each milestone. Each begins from the initial rates."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._milestones = list(milestones)
        self._require(
            len(milestones) == len(schedulers) - 1,
            "one milestone fewer than schedulers",
            milestones,
        )
        self._require(
            self._milestones == sorted(self._milestones), "milestones in rising order", milestones
        )
        self.last_epoch = -1
        _rewind(self._schedulers, fully=last_epoch != -1)
        # A stage may build each rate on the one before, so resuming takes all the steps again.
        for _ in range(max(last_epoch, -1) + 2):
            self.step()
        self._mark_rates()

    def _start(self) -> None:
        self.step()

    def step(self) -> None:  # type: ignore[override]
        """Steps the scheduler whose turn it is."""
        self.last_epoch += 1
        turn = bisect.bisect_right(self._milestones, self.last_epoch)
        scheduler = self._schedulers[turn]
        if self.last_epoch == (self._milestones[turn - 1] if turn > 0 else 0):
            self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
            scheduler._start()
        else:
            scheduler.step()
        self._last_lr = self._rates()


def _rewind(schedulers: Sequence[LRScheduler], fully: bool) -> None:
    """Takes back the step that each took when it was made, or all of its steps."""
    for scheduler in schedulers:
        if isinstance(scheduler, ChainedScheduler):
            _rewind(scheduler._schedulers, fully)
        elif isinstance(scheduler, SequentialLR):
            scheduler.last_epoch = -1
            _rewind(scheduler._schedulers, fully=True)
        else:
            scheduler.last_epoch = -1 if fully else scheduler.last_epoch - 1


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` once a metric has not improved for over `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, "a factor below 1", factor)
        self._require(mode in ("min", "max"), "the mode 'min' or 'max'", mode)
        self._require(
            threshold_mode in ("rel", "abs"), "the threshold_mode 'rel' or 'abs'", threshold_mode
        )
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, (list, tuple)) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.cooldown_counter = self.num_bad_epochs = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether the last reduction is too recent for bad steps to count."""
        return self.cooldown_counter > 0

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Takes the latest value of the metric."""
        metric = float(_number(metrics))
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            if len(self.min_lrs) != len(rates):
                floor = self.min_lrs if self.default_min_lr is None else self.default_min_lr
                self.min_lrs = self._per_group("min_lr", floor)
            for index, floor in enumerate(self.min_lrs):
                lower = max(rates[index] * self.factor, floor)
                if rates[index] - lower > self.eps:
                    rates[index] = lower
        self._set_rates(rates)
