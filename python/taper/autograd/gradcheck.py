"""Checking derivatives against finite differences. The default tolerances suit float64."""

import warnings
from collections.abc import Callable
from typing import Any

from .. import _tree, _types
from .._C import Tensor, _internal
from ..overrides import handle_torch_function, has_torch_function, is_tensor_like

__all__ = ["GradcheckError", "gradcheck", "gradgradcheck"]


class GradcheckError(RuntimeError):
    """A derivative is wrong."""


def _inside(value: Any) -> Tensor | None:
    """The tensor that a tensor-like hands to operators. None for anything else."""
    if isinstance(value, Tensor) or not is_tensor_like(value):
        return value if isinstance(value, Tensor) else None
    found: list[Any] = []
    handle_torch_function(found.append, (value,), value)
    return _inside(found[0]) if found and found[0] is not value else None


def _like(original: Any, tensor: Tensor) -> Any:
    """A tensor, wrapped as a tensor-like wraps the results of operators."""
    if tensor is _inside(original):
        return original
    if not has_torch_function((original,)):
        return tensor
    return handle_torch_function(lambda _: tensor, (original,), original)


def _as_tuple(values: Any) -> tuple[Any, ...]:
    return tuple(values) if isinstance(values, (tuple, list)) else (values,)


def _refuse_masked(name: str, masked: bool | None) -> None:
    if masked:
        raise NotImplementedError(
            f"{name}: masked=True is not supported. Check a function of a sparse tensor's values"
        )


def _check(
    name: str, func: Any, inputs: Any, grad_outputs: Any, raise_exception: bool, *options: Any
) -> bool:
    leaves, structure = _tree.flatten(_as_tuple(inputs))
    inner = {i: tensor for i, leaf in enumerate(leaves) if (tensor := _inside(leaf)) is not None}
    for i, tensor in inner.items():
        if tensor.requires_grad and tensor.dtype.to_real() is not _types.float64:
            message = f"{name}: input {i} is {tensor.dtype}, and the defaults suit float64"
            warnings.warn(message, stacklevel=3)

    def flat(tensors: tuple[Tensor, ...]) -> tuple[Tensor | None, ...]:
        merged = list(leaves)
        for i in inner:
            merged[i] = _like(leaves[i], tensors[i])
        return tuple(map(_inside, _tree.flatten(func(*_tree.unflatten(merged, structure)))[0]))

    # A constant stands for each other argument, so that a message counts inputs as the user does.
    tensors = [inner.get(i, Tensor()) for i in range(len(leaves))]
    fault = _internal._find_gradient_fault(flat, tensors, grad_outputs, *options)
    if fault and raise_exception:
        raise GradcheckError(f"{name}: {fault}")
    return not fault


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """Whether the derivatives of `func(*inputs)` in the inputs that require grad are right.

    It perturbs those in place and restores them. `fast_mode` compares one random projection of each
    Jacobian. With `check_grad_dtypes`, a Function must give each gradient in its input's dtype,
    which backward would otherwise convert it to.
    """
    _refuse_masked("gradcheck", masked)
    modes = check_backward_ad, check_forward_ad, check_batched_grad, check_batched_forward_grad
    flags = map(bool, (fast_mode, *modes, check_undefined_grad, False, check_grad_dtypes))
    return _check(
        "gradcheck", func, inputs, None, raise_exception, eps, atol, rtol, nondet_tol, *flags
    )


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """`gradcheck` of the backward of `func`, in `inputs` and `grad_outputs` (default random)."""
    _refuse_masked("gradgradcheck", masked)
    given = [] if grad_outputs is None else list(map(_inside, _as_tuple(grad_outputs)))
    modes = check_rev_over_rev, check_fwd_over_rev, check_batched_grad, False
    others = check_undefined_grad, gen_non_contig_grad_outputs, check_grad_dtypes
    flags = map(bool, (fast_mode, *modes, *others))
    return _check(
        "gradgradcheck", func, inputs, given, raise_exception, eps, atol, rtol, nondet_tol, *flags
    )
