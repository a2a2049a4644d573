"""The older weight and spectral norms, which compute the weight before each call of the module."""

from typing import Any, TypeVar

from ..._C import Tensor
from ..modules.module import Module
from ..parameter import Parameter
from .parametrizations import _PowerIteration, _weight_of, _WeightNorm

M = TypeVar("M", bound=Module)


class _Recompute:
    """A hook that makes the weight from the module's tensors of these suffixes."""

    suffixes: tuple[str, ...]

    def __init__(self, module: Module, name: str, tensors: list[Tensor]) -> None:
        if name not in module._parameters:
            raise RuntimeError(
                f"{type(module).__name__}: {name!r} is no parameter, or is normalised already"
            )
        self.name = name
        delattr(module, name)
        for suffix, x in zip(self.suffixes, tensors):
            register: Any = (
                module.register_parameter if isinstance(x, Parameter) else module.register_buffer
            )
            register(name + suffix, x)
        setattr(module, name, self.compute(*tensors, training=False).detach())
        module.register_forward_pre_hook(self)

    def compute(self, *tensors: Tensor, training: bool) -> Tensor:
        raise NotImplementedError

    def _tensors(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.compute(*self._tensors(module), training=module.training))

    @classmethod
    def remove(cls, module: M, name: str) -> M:
        for key, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = hook.compute(*hook._tensors(module), training=False)
                del module._forward_pre_hooks[key]
                for suffix in cls.suffixes:
                    delattr(module, name + suffix)
                setattr(module, name, Parameter(weight))
                return module
        raise ValueError(f"{type(module).__name__}: {name!r} has no such norm to remove")


class _ByLength(_Recompute):
    suffixes = ("_g", "_v")

    def __init__(self, module: Module, name: str, dim: int | None) -> None:
        self._norm = _WeightNorm(dim)
        parts = self._norm.right_inverse(_weight_of(module, name))
        super().__init__(module, name, list(map(Parameter, parts)))

    def compute(self, *tensors: Tensor, training: bool) -> Tensor:
        return self._norm.forward(*tensors)


class _BySpectrum(_Recompute):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, module: Module, name: str, iteration: _PowerIteration) -> None:
        self._iteration, weight = iteration, _weight_of(module, name)
        super().__init__(module, name, [weight, *iteration.first_vectors(weight)])

    def compute(self, *tensors: Tensor, training: bool) -> Tensor:
        if training:
            self._iteration.improve(*tensors, self._iteration.steps, False)
        return self._iteration.normalized(*tensors)


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replaces a weight by its lengths `weight_g` and its direction `weight_v`."""
    _ByLength(module, name, dim)
    return module


def spectral_norm(
    module: M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> M:
    """Replaces a weight by `weight_orig`, divided by its greatest singular value."""
    _BySpectrum(module, name, _PowerIteration(module, n_power_iterations, eps, dim))
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter with its present value."""
    return _ByLength.remove(module, name)


def remove_spectral_norm(module: M, name: str = "weight") -> M:
    """Makes the weight a plain parameter with its present value."""
    return _BySpectrum.remove(module, name)
