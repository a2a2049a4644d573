"""The optimisers. Each is a signature over the C++ rule of its name.

`foreach` and `fused` choose among PyTorch's implementations. There is one here, and it is fused.
"""

from collections.abc import Callable
from typing import Any

from .._C import Tensor, _lbfgs_check, _lbfgs_step, _optim_check, _optim_update
from ..autograd.grad_mode import enable_grad
from .optimizer import Optimizer, ParamsT

__all__ = [
    "ASGD",
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "RAdam",
    "RMSprop",
    "Rprop",
    "SparseAdam",
]

Number = float | Tensor


def _options(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options among a constructor's `locals()`."""
    return {k: v for k, v in arguments.items() if k not in ("self", "params", "__class__")}


class _ByRule(Optimizer):
    _rule: str

    def _check_group(self, group: dict[str, Any]) -> None:
        _optim_check(self._rule, group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates each parameter that has a gradient, after `closure`, whose loss it returns."""
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        for group in self.param_groups:
            _optim_update(self._rule, group, self.state, False)
        return loss


class SGD(_ByRule):
    """Stochastic gradient descent, with momentum if that is not zero."""

    _rule = "SGD"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        momentum: Number = 0,
        dampening: Number = 0,
        weight_decay: Number = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, _options(locals()))


class Adam(_ByRule):
    """Steps by the running mean of the gradient over the root of its running mean square."""

    _rule = "Adam"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: Number = 1e-8,
        weight_decay: Number = 0,
        amsgrad: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        decoupled_weight_decay: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class SparseAdam(_ByRule):
    """Adam on the entries of a sparse gradient alone. The others keep their moments."""

    _rule = "SparseAdam"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: Number = 1e-8,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameters directly."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: Number = 1e-8,
        weight_decay: Number = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, **_options(locals()), decoupled_weight_decay=True)


class RMSprop(_ByRule):
    """Divides by the root of a running mean square or, if `centered`, of a running variance."""

    _rule = "RMSprop"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        alpha: Number = 0.99,
        eps: Number = 1e-8,
        weight_decay: Number = 0,
        momentum: Number = 0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class Adagrad(_ByRule):
    """Divides by the root of the sum of all squared gradients so far."""

    _rule = "Adagrad"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lr_decay: Number = 0,
        weight_decay: Number = 0,
        initial_accumulator_value: Number = 0,
        eps: Number = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
    ) -> None:
        super().__init__(params, _options(locals()))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds parameters, and starts their sums."""
        super().add_param_group(param_group)
        _optim_update(self._rule, param_group, self.state, True)


class Adadelta(_ByRule):
    """Scales the gradient by the ratio of recent steps to recent gradients."""

    _rule = "Adadelta"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1.0,
        rho: Number = 0.9,
        eps: Number = 1e-6,
        weight_decay: Number = 0,
        foreach: bool | None = None,
        *,
        capturable: bool = False,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class Adamax(_ByRule):
    """Adam with a decaying maximum in place of the mean square."""

    _rule = "Adamax"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 2e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: Number = 1e-8,
        weight_decay: Number = 0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class NAdam(_ByRule):
    """Adam with Nesterov momentum."""

    _rule = "NAdam"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 2e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: Number = 1e-8,
        weight_decay: Number = 0,
        momentum_decay: Number = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class RAdam(_ByRule):
    """Adam that ignores the mean square for the first few steps, and then phases it in."""

    _rule = "RAdam"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-3,
        betas: tuple[Number, Number] = (0.9, 0.999),
        eps: Number = 1e-8,
        weight_decay: Number = 0,
        decoupled_weight_decay: bool = False,
        *,
        foreach: bool | None = None,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class ASGD(_ByRule):
    """SGD with a falling rate, whose state "ax" averages the parameter from step `t0` on."""

    _rule = "ASGD"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        lambd: Number = 1e-4,
        alpha: Number = 0.75,
        t0: Number = 1e6,
        weight_decay: Number = 0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class Rprop(_ByRule):
    """Follows the gradient's sign, in steps that grow while it holds and shrink when it flips."""

    _rule = "Rprop"

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1e-2,
        etas: tuple[Number, Number] = (0.5, 1.2),
        step_sizes: tuple[Number, Number] = (1e-6, 50),
        *,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
    ) -> None:
        super().__init__(params, _options(locals()))


class LBFGS(Optimizer):
    """Limited-memory BFGS, for losses without noise. A `step` is up to `max_iter` iterations."""

    def __init__(
        self,
        params: ParamsT,
        lr: Number = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        super().__init__(params, _options(locals()))

    def _check_group(self, group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError("LBFGS: takes only one parameter group")
        _lbfgs_check(group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Returns the first loss. `closure` clears gradients, runs backward and gives a loss."""
        if not callable(closure):
            raise TypeError("LBFGS: step needs a closure that computes the loss and its gradients")
        (group,) = self.param_groups
        return _lbfgs_step(group, self.state[group["params"][0]], closure)
