"""Schedules that go up as well as down."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ._scheduler import LRScheduler, function_state
from .optimizer import Optimizer

__all__ = ["CosineAnnealingWarmRestarts", "CyclicLR", "OneCycleLR"]

PerGroup = float | Sequence[float]


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _line(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class CosineAnnealingWarmRestarts(LRScheduler):
    """Falls along a cosine to `eta_min`, in periods that start at `T_0` and grow by `T_mult`."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._require(isinstance(T_0, int) and T_0 > 0, "an integer T_0 above 0", T_0)
        self._require(isinstance(T_mult, int) and T_mult > 0, "an integer T_mult above 0", T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self.T_i, self.T_cur = T_0, float(last_epoch)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """The rates at `T_cur` steps into a period of `T_i`."""
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one step, or jumps to `epoch`, which may have a fraction."""
        if epoch is None and self._is_initial:
            epoch = self.last_epoch + 1
        if epoch is None:
            self.T_cur += 1
            self.last_epoch += 1
        else:
            self._require(epoch >= 0, "an epoch of at least 0", epoch)
            self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
            self.last_epoch = math.floor(epoch)
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        self._set_rates(self.get_lr())


class _WithMomentum(LRScheduler):
    """A schedule that may move the momentum, or the first beta, against the rate."""

    def _prepare_momentum(
        self, cycles: bool, base: PerGroup, peak: PerGroup, last_epoch: int
    ) -> None:
        self.cycle_momentum = cycles
        if not cycles:
            return
        options = self.optimizer.defaults
        self._require(
            "momentum" in options or "betas" in options,
            "an optimiser with momentum or betas for cycle_momentum",
            type(self.optimizer).__name__,
        )
        self.use_beta1 = "betas" in options
        if last_epoch == -1 or "max_momentum" not in self.optimizer.param_groups[0]:
            self._fill("base_momentum", self._per_group("base_momentum", base))
            self._fill("max_momentum", self._per_group("max_momentum", peak))

    def _options(self) -> list[Any]:
        groups = self.optimizer.param_groups
        return [*self._rates(), *((g.get("momentum"), *g.get("betas", ())) for g in groups)]

    def _resume(self) -> None:
        if self.cycle_momentum and self.last_epoch >= 0:
            self.get_lr()

    def _fill(self, key: str, values: Sequence[float]) -> None:
        for group, value in zip(self.optimizer.param_groups, values, strict=True):
            group[key] = value

    def _set_momentum(self, group: dict[str, Any], momentum: float) -> None:
        if not self.use_beta1:
            group["momentum"] = momentum
            return
        # A compiled step can follow a float in a list, and would be traced again for a new tuple.
        if type(group["betas"]) is not list or group["betas"] is self.optimizer.defaults["betas"]:
            group["betas"] = list(group["betas"])
        group["betas"][0] = momentum


class CyclicLR(_WithMomentum):
    """Goes up and down between `base_lr` and `max_lr` in straight lines.

    The height is constant ("triangular"), halves each cycle ("triangular2"), is `gamma ** step`
    ("exp_range"), or is `scale_fn` of the cycle or the step, as `scale_mode` says.
    """

    _unsaved = ("optimizer", "_scale_fn_custom")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None:
            modes = ("triangular", "triangular2", "exp_range")
            self._require(mode in modes, f"a scale_fn or a mode among {modes}", mode)
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self._require(
            scale_mode in ("cycle", "iterations"),
            "the scale_mode 'cycle' or 'iterations'",
            scale_mode,
        )
        self._require(step_size_up > 0, "a step_size_up above 0", step_size_up)
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = (
            mode,
            gamma,
            scale_mode,
            scale_fn,
        )
        self.total_size = float(
            step_size_up + (step_size_up if step_size_down is None else step_size_down)
        )
        self.step_ratio = step_size_up / self.total_size
        self.max_lrs = self._per_group("max_lr", max_lr)
        self._prepare_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch)
        if cycle_momentum:
            self.base_momentums = self._per_group("base_momentum", base_momentum)
            self.max_momentums = self._per_group("max_momentum", max_momentum)
        self._fill("initial_lr", self._per_group("base_lr", base_lr))
        super().__init__(optimizer, last_epoch)

    def scale_fn(self, x: float) -> float:
        """The height of the peaks, as a fraction of the first."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        if self.mode == "exp_range":
            return math.pow(self.gamma, x)
        return math.pow(0.5, x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[float]:
        """The rates at this point of the cycle. It sets the momenta too."""
        cycle, phase = divmod(self.last_epoch / self.total_size, 1)
        rises = phase <= self.step_ratio
        height = phase / self.step_ratio if rises else (1 - phase) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycle) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            groups = self.optimizer.param_groups
            for group, peak, base in zip(
                groups, self.max_momentums, self.base_momentums, strict=False
            ):
                self._set_momentum(group, _line(peak, base, height))
        return [_line(*ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Its attributes, and those of `scale_fn` if that is a callable object."""
        return {**super().state_dict(), "_scale_fn_custom": function_state(self._scale_fn_custom)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes back its attributes and those of `scale_fn`."""
        if state := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(state)
        super().load_state_dict(state_dict)


class OneCycleLR(_WithMomentum):
    """Rises from `max_lr / div_factor` to `max_lr`, then falls `final_div_factor` below its start.

    With `three_phase` it first falls back to the start, as fast as it rose.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        counts: Any = (epochs, steps_per_epoch) if total_steps is None else (total_steps,)
        are_counts = all(isinstance(count, int) and count > 0 for count in counts)
        self._require(
            are_counts, "total_steps, or epochs and steps_per_epoch, as integers above 0", counts
        )
        self._require(0 <= pct_start <= 1, "a pct_start in [0, 1]", pct_start)
        self._require(
            anneal_strategy in ("cos", "linear"),
            "the anneal_strategy 'cos' or 'linear'",
            anneal_strategy,
        )
        self.total_steps: int = math.prod(counts)
        self._anneal_func_type = anneal_strategy

        rise, end = pct_start * self.total_steps - 1, self.total_steps - 1
        corners = [(0.0, "initial_lr", "max_momentum"), (rise, "max_lr", "base_momentum")]
        corners += [(2 * rise, "initial_lr", "max_momentum")] if three_phase else []
        corners += [(end, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {
                "end_step": b[0],
                "start_lr": a[1],
                "end_lr": b[1],
                "start_momentum": a[2],
                "end_momentum": b[2],
            }
            for a, b in itertools.pairwise(corners)
        ]
        peaks = self._per_group("max_lr", max_lr)
        self._prepare_momentum(cycle_momentum, base_momentum, max_momentum, last_epoch)
        if last_epoch == -1 or "max_lr" not in optimizer.param_groups[0]:
            self._fill("initial_lr", [peak / div_factor for peak in peaks])
            self._fill("max_lr", peaks)
            self._fill("min_lr", [peak / div_factor / final_div_factor for peak in peaks])
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        """The rates at this point of the cycle. It sets the momenta too."""
        now, start = self.last_epoch, 0.0
        self._require(
            now <= self.total_steps, f"at most total_steps ({self.total_steps}) steps", now
        )
        for phase in self._schedule_phases:
            if now <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        progress = (now - start) / (phase["end_step"] - start) if phase["end_step"] != start else 1
        anneal = _cosine if self._anneal_func_type == "cos" else _line

        def between(group: dict[str, Any], option: str) -> float:
            return anneal(group[phase["start_" + option]], group[phase["end_" + option]], progress)

        if self.cycle_momentum:
            for group in self.optimizer.param_groups:
                self._set_momentum(group, between(group, "momentum"))
        return [between(group, "lr") for group in self.optimizer.param_groups]
