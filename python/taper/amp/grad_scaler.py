"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from typing import Any

from .._C import Tensor
from .._C import _functions as ops
from .._sparse_tensor import gradient_elements
from .._types import float16, float32
from ..autograd.grad_mode import no_grad

__all__ = ["GradScaler"]


class GradScaler:
    """Scales the loss up and the gradients back down, and skips a step whose gradients overflow.

    The scale is multiplied by `backoff_factor` after such a step, and by `growth_factor` after
    `growth_interval` good ones in a row. It follows the loss to any device, so `device` is only a
    name.
    """

    def __init__(
        self,
        device: str = "cpu",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and not (growth_factor > 1 and 0 < backoff_factor < 1 and init_scale > 0):
            raise ValueError(
                "GradScaler: needs growth_factor > 1, 0 < backoff_factor < 1 and init_scale > 0, "
                f"got {growth_factor}, {backoff_factor} and {init_scale}"
            )
        self._enabled = enabled
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # In tensors, so that a compiled step can change them.
        self._scale = ops.tensor(init_scale, dtype=float32)
        self._good_steps = ops.tensor(0)
        # Since the last update, by the optimiser's id.
        self._is_finite: dict[int, Tensor] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        """A tensor, or each of several, times the scale."""
        if not self._enabled:
            return outputs
        if isinstance(outputs, Tensor):
            return outputs * self._scale.to(outputs.device, copy=True)
        if isinstance(outputs, str) or not hasattr(outputs, "__iter__"):
            raise ValueError(f"GradScaler.scale: needs tensors, got {type(outputs).__name__}")
        scaled = map(self.scale, outputs)
        return type(outputs)(scaled) if type(outputs) in (list, tuple) else scaled

    def unscale_(self, optimizer: Any) -> None:
        """Divides the optimiser's gradients by the scale, as before clipping them."""
        if not self._enabled:
            return
        if id(optimizer) in self._is_finite:
            raise RuntimeError("GradScaler: this optimiser's gradients are already unscaled")
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        gradients = [gradient_elements(p) for p in parameters if p.grad is not None]
        if any(gradient.dtype == float16 for gradient in gradients):
            raise ValueError(
                "GradScaler: cannot unscale FP16 gradients. Keep the parameters in float32"
            )
        is_finite = ops.tensor(True)
        with no_grad():
            inverse = self._scale.reciprocal()
            for gradient in gradients:
                gradient.mul_(inverse.to(gradient.device))
                is_finite = is_finite.to(gradient.device) & gradient.isfinite().all()
        self._is_finite[id(optimizer)] = is_finite.to("cpu")

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """Unscales if that is still to do, and steps the optimiser if all gradients are finite."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or any(map(callable, args)):
            raise RuntimeError("GradScaler: a closure's gradients would not be unscaled")
        if id(optimizer) in self._stepped:
            raise RuntimeError("GradScaler: step() has already been called since the last update()")
        if id(optimizer) not in self._is_finite:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return optimizer.step(*args, **kwargs) if self._is_finite[id(optimizer)] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """Ends an iteration, and adjusts the scale or sets it to `new_scale`."""
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale.copy_(
                new_scale.detach().reshape(()) if isinstance(new_scale, Tensor) else new_scale
            )
        elif not self._is_finite:
            raise RuntimeError("GradScaler: update() needs a step() or unscale_() before it")
        else:
            is_good = ops.stack(list(self._is_finite.values())).all()
            streak = (self._good_steps + 1) * is_good
            is_due = streak >= self._growth_interval
            grown = self._scale * self._growth_factor
            kept = ops.where(is_due & grown.isfinite(), grown, self._scale)
            self._scale.copy_(ops.where(is_good, kept, self._scale * self._backoff_factor))
            self._good_steps.copy_(streak * ~is_due)
        self._is_finite.clear()
        self._stepped.clear()

    def is_enabled(self) -> bool:
        """Whether it scales at all."""
        return self._enabled

    def get_scale(self) -> float:
        """The present scale, or 1 if it is disabled."""
        return float(self._scale) if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        """What a run of good steps multiplies the scale by."""
        return self._growth_factor

    def set_growth_factor(self, new_factor: float) -> None:
        """Changes the growth factor."""
        self._growth_factor = new_factor

    def get_backoff_factor(self) -> float:
        """What an overflow multiplies the scale by."""
        return self._backoff_factor

    def set_backoff_factor(self, new_factor: float) -> None:
        """Changes the backoff factor."""
        self._backoff_factor = new_factor

    def get_growth_interval(self) -> int:
        """How many good steps in a row make the scale grow."""
        return self._growth_interval

    def set_growth_interval(self, new_interval: int) -> None:
        """Changes the growth interval."""
        self._growth_interval = new_interval

    def state_dict(self) -> dict[str, Any]:
        """Its numbers, or nothing if it is disabled."""
        if not self._enabled:
            return {}
        return {
            "scale": self.get_scale(),
            "growth_factor": self._growth_factor,
            "backoff_factor": self._backoff_factor,
            "growth_interval": self._growth_interval,
            "_growth_tracker": int(self._good_steps),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes back what `state_dict` gave."""
        if not self._enabled:
            return
        if not state_dict:
            raise RuntimeError("GradScaler: the state is empty, as that of a disabled scaler is")
        self._scale.fill_(state_dict["scale"])
        self._good_steps.fill_(state_dict["_growth_tracker"])
        self._growth_factor = state_dict["growth_factor"]
        self._backoff_factor = state_dict["backoff_factor"]
        self._growth_interval = state_dict["growth_interval"]
