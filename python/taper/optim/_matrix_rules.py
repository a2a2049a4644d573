"""Optimisers that treat a parameter as a matrix, and so are not one formula for each element."""

import math
from collections.abc import Callable
from typing import Any

from .._C import Tensor, _functions
from .._dtype_names import finfo
from .._types import float32
from ..autograd.grad_mode import enable_grad, no_grad
from ._algorithms import Number, _options
from .optimizer import Optimizer, ParamsT


class _ByParameter(Optimizer):
    _update: Callable[..., None]

    def _require(self, holds: Any, name: str, wanted: str, group: dict[str, Any]) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: needs {name} {wanted}, got {group[name]!r}")

    def _check_group(self, group: dict[str, Any]) -> None:
        for name in ("lr", "weight_decay"):
            self._require(group[name] >= 0, name, "to be at least 0", group)
        if any(parameter.is_complex() for parameter in group["params"]):
            raise ValueError(f"{type(self).__name__}: needs real parameters, got a complex one")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient, after `closure`, whose loss it returns."""
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for group in self.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None and parameter.numel():
                        self._update(parameter, parameter.grad, self.state[parameter], group)
        return loss


def _root_mean_square(x: Tensor) -> Tensor:
    return x.norm() / math.sqrt(x.numel())


class Adafactor(_ByParameter):
    """Keeps a matrix's mean squared gradient as a row times a column (Shazeer and Stern, 2018)."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _check_group(self, group: dict[str, Any]) -> None:
        super()._check_group(group)
        self._require(group["beta2_decay"] <= 0, "beta2_decay", "to be at most 0", group)
        self._require(group["d"] >= 1, "d", "to be at least 1", group)
        is_valid = len(group["eps"]) == 2 and all((each or 0) >= 0 for each in group["eps"])
        self._require(is_valid, "eps", "to be two numbers of at least 0", group)

    def _update(self, p: Tensor, grad: Tensor, state: Any, group: dict[str, Any]) -> None:
        floor, least_scale = group["eps"]
        floor = finfo(p.dtype).eps if floor is None else floor
        squares = grad.square()
        means = {"variance": squares}
        if p.ndim > 1:
            means = {"row_var": squares.mean(-1, True), "col_var": squares.mean(-2, True)}
        if not state:
            state["step"] = _functions.zeros((), dtype=float32, device="cpu")
            state.update({name: _functions.zeros_like(mean) for name, mean in means.items()})
        count = state["step"].add_(1).to(_functions.promote_types(p.dtype, float32))
        for name, mean in means.items():
            state[name].add_((mean - state[name]) * count ** group["beta2_decay"])
        if p.ndim > 1:
            rows = state["row_var"]
            variance = rows / rows.mean(-2, True).clamp(min=floor) * state["col_var"]
        else:
            variance = state["variance"]
        update = grad / variance.sqrt().clamp(min=floor)
        rate = _root_mean_square(p).clamp(min=least_scale) * count.rsqrt().clamp(max=group["lr"])
        rate = rate / (_root_mean_square(update) / group["d"]).clamp(min=1)
        p.mul_(1 - group["lr"] * group["weight_decay"])
        p.add_(update * (rate if group["maximize"] else -rate))


class Muon(_ByParameter):
    """Steps by a matrix's momentum, with its singular values brought near 1 (Jordan, 2024)."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(params, _options(locals()))

    def _check_group(self, group: dict[str, Any]) -> None:
        super()._check_group(group)
        self._require(group["momentum"] >= 0, "momentum", "to be at least 0", group)
        self._require(0 <= group["ns_steps"] < 100, "ns_steps", "to be from 0 to 99", group)
        self._require(len(group["ns_coefficients"]) == 3, "ns_coefficients", "to be three", group)
        ways = None, "original", "match_rms_adamw"
        self._require(group["adjust_lr_fn"] in ways, "adjust_lr_fn", f"among {ways}", group)
        for parameter in group["params"]:
            if parameter.ndim != 2:
                raise ValueError(f"Muon: needs matrices, got the shape {list(parameter.shape)}")

    def _update(self, p: Tensor, grad: Tensor, state: Any, group: dict[str, Any]) -> None:
        if not state:
            state["momentum_buffer"] = _functions.zeros_like(grad)
        average = state["momentum_buffer"].lerp_(grad, 1 - group["momentum"])
        update = grad.lerp(average, group["momentum"]) if group["nesterov"] else average
        rows, columns = p.shape
        # Newton and Schulz's iteration, with the smaller of the two Gram matrices.
        x = (update.T if rows > columns else update).to(_functions.promote_types(p.dtype, float32))
        x = x / x.norm().clamp(min=group["eps"])
        a, b, c = group["ns_coefficients"]
        for _ in range(group["ns_steps"]):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        scale = math.sqrt(max(1, rows / columns))
        if group["adjust_lr_fn"] == "match_rms_adamw":
            scale = 0.2 * math.sqrt(max(rows, columns))
        p.mul_(1 - group["lr"] * group["weight_decay"])
        p.sub_((x.T if rows > columns else x) * (scale * group["lr"]))
