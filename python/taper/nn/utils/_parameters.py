"""Operations on all of a model's parameters or gradients at once.

`foreach` chooses between two implementations in PyTorch. There is one here, so it changes nothing.
"""

from collections.abc import Iterable
from typing import Any

import taper

from ..._C import Tensor, _internal
from ..._sparse_tensor import gradient_elements
from ...autograd.grad_mode import no_grad

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    """The dense tensors that hold their gradients' elements."""
    return [gradient_elements(x) for x in _listed(parameters) if x.grad is not None]


def _total_norm(
    tensors: list[Tensor], norm_type: float | str, error_if_nonfinite: bool
) -> tuple[Tensor, Tensor]:
    """The norm in the tensors' dtype, and in one that it cannot overflow."""
    total, wide = _internal._total_norm(tensors, float(norm_type))
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"get_total_norm: the norm is non-finite ({total.item()}), and cannot be clipped"
        )
    return total, wide


def get_total_norm(
    tensors: Tensors,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all the tensors' elements together."""
    return _total_norm(_listed(tensors), norm_type, error_if_nonfinite)[0]


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scales the gradients by max_norm / total_norm, if that is less than one."""
    _internal._clip_gradients(_gradients(parameters), max_norm, total_norm)


def clip_grad_norm_(
    parameters: Tensors,
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their total norm is at most `max_norm`. Returns the old norm."""
    gradients = _gradients(parameters)
    total, wide = _total_norm(gradients, norm_type, error_if_nonfinite)
    _internal._clip_gradients(gradients, max_norm, wide)
    return total


@no_grad
def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamps each element of the gradients to [-clip_value, clip_value]."""
    for gradient in _gradients(parameters):
        gradient.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All of their elements in one differentiable vector."""
    return taper.cat([x.reshape(-1) for x in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Makes the parameters views of consecutive parts of a vector."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"vector_to_parameters: needs a Tensor, got {type(vec).__name__}")
    parameters = list(parameters)
    for parameter, part in zip(parameters, vec.split([x.numel() for x in parameters])):
        parameter.data = part.view(parameter.shape)


def skip_init(module_cls: Any, *args: Any, device: Any = "cpu", **kwargs: Any) -> Any:
    """A module whose tensors are uninitialised. Its constructor must take `device`."""
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)
