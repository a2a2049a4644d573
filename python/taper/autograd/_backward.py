"""Running backward passes."""

from collections.abc import Sequence
from typing import Any

from .. import _C
from .._C import Tensor
from ..overrides import handle_torch_function, has_torch_function
from ._nodes import GradientEdge, tensor_at

Tensors = Tensor | Sequence[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None


def _listed(name: str, role: str, tensors: Any, optional: bool = False) -> list[Any]:
    if tensors is None:
        return []
    if type(tensors) is Tensor:
        return [tensors]
    single = isinstance(tensors, (Tensor, GradientEdge)) or hasattr(
        type(tensors), "__torch_function__"
    )
    items = (
        [tensors] if single else list(tensors.values() if isinstance(tensors, dict) else tensors)
    )
    for i, item in enumerate(items):
        if type(item) is GradientEdge:
            items[i] = tensor_at(item)
        elif not hasattr(type(item), "__torch_function__") and not (optional and item is None):
            raise TypeError(f"{name}: needs {role} to be tensors, got {type(item).__name__}")
    return items


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Adds the gradient of `tensors` to `.grad` of `inputs`, or of all leaves."""
    outputs, targets = (
        _listed("backward", "outputs", tensors),
        _listed("backward", "inputs", inputs),
    )
    gradients = _listed("backward", "gradients", grad_tensors, optional=True)
    if inputs is not None and not targets:
        raise RuntimeError(
            "backward: needs inputs to be None or to hold a tensor, got an empty list"
        )
    if has_torch_function(relevant := outputs + gradients + targets):
        arguments = outputs, gradients, retain_graph, create_graph, targets or None
        handle_torch_function(backward, relevant, *arguments)
        return
    keep = create_graph if retain_graph is None else retain_graph
    _C._backward(outputs, gradients, targets, bool(keep), bool(create_graph))


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` with respect to each of `inputs`."""
    name = "autograd.grad"
    if not only_inputs:
        raise ValueError(f"{name}: only_inputs=False is not supported. Use backward()")
    if materialize_grads and allow_unused is False:
        raise ValueError(f"{name}: materialize_grads=True needs allow_unused to be True or None")
    roots, targets = _listed(name, "outputs", outputs), _listed(name, "inputs", inputs)
    gradients = _listed(name, "gradients", grad_outputs, optional=True)
    if has_torch_function(relevant := roots + gradients + targets):
        options = (
            retain_graph,
            create_graph,
            True,
            allow_unused,
            is_grads_batched,
            materialize_grads,
        )
        return tuple(handle_torch_function(grad, relevant, roots, targets, gradients, *options))
    keep = create_graph if retain_graph is None else retain_graph
    flags = map(bool, (keep, create_graph, allow_unused, materialize_grads, is_grads_batched))
    return tuple(_C._autograd_grad(roots, gradients, targets, *flags))
