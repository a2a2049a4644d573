"""Derivatives of functions of tensors, on the eager tape. `taper.func` is the composable form.

`inputs` is a tensor or a tuple of them. With `create_graph` the results can be differentiated in
turn. With `strict`, a result that is zero because nothing connects it to an input raises.
"""

from collections.abc import Callable, Sequence
from typing import Any

from .. import func as _func
from .._C import Tensor
from .._C._functions import eye, ones_like, stack, zeros_like
from ._backward import grad
from .grad_mode import enable_grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]

Function = Callable[..., Any]
Tensors = tuple[Tensor, ...]


def _tensors_of(name: str, role: str, tensors: Any) -> Tensors:
    items = tensors if isinstance(tensors, tuple) else (tensors,)
    for i, item in enumerate(items):
        if not isinstance(item, Tensor):
            kind = type(item).__name__
            raise TypeError(f"{name}: needs {role} to be tensors, and number {i} is a {kind}")
    return items


class _Recorded:
    """One recorded call of a function."""

    def __init__(
        self, name: str, func: Function, inputs: Any, create_graph: bool, strict: bool
    ) -> None:
        self.name, self.create_graph, self.strict = name, create_graph, strict
        self.given = inputs
        # A view tells apart a tensor that is passed twice.
        self.inputs = tuple(
            x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_()
            for x in _tensors_of(name, "the inputs", inputs)
        )
        self.result = func(*self.inputs)
        self.outputs = _tensors_of(name, "the outputs", self.result)

    def present(self, tensors: Sequence[Any], like: Any) -> Any:
        """The results, as a tuple if `like` is one."""
        items = [x if self.create_graph or isinstance(x, tuple) else x.detach() for x in tensors]
        return tuple(items) if isinstance(like, tuple) else items[0]

    def vectors(self, v: Any, like: Tensors) -> Tensors:
        if v is None:
            if len(like) != 1 or like[0].numel() != 1:
                raise RuntimeError(f"{self.name}: v can be None only for one tensor of one element")
            return (ones_like(like[0]),)
        vectors = _tensors_of(self.name, "v", v)
        got, needed = ([list(x.shape) for x in each] for each in (vectors, like))
        if got != needed:
            raise RuntimeError(f"{self.name}: needs v to have the shapes {needed}, got {got}")
        return vectors

    def pull(
        self, outputs: Tensors, inputs: Tensors, vectors: Tensors, keep: bool, batch: int = -1
    ) -> Tensors:
        """The gradient of each input, with zeros for one that is not used."""
        live = [i for i, output in enumerate(outputs) if output.requires_grad]
        if self.strict and len(live) < len(outputs):
            raise RuntimeError(
                f"{self.name}: strict=True, and a result is independent of the inputs"
            )
        grads: Sequence[Any] = [None] * len(inputs)
        if live:
            roots, given = [outputs[i] for i in live], [vectors[i] for i in live]
            grads = grad(
                roots, inputs, given, True, keep, allow_unused=True, is_grads_batched=batch >= 0
            )
        unused = [i for i, found in enumerate(grads) if found is None]
        if self.strict and unused:
            raise RuntimeError(
                f"{self.name}: strict=True, and the result is independent of input {unused[0]}"
            )
        if self.strict and self.create_graph and not all(found.requires_grad for found in grads):
            raise RuntimeError(
                f"{self.name}: strict=True and create_graph=True, and a derivative is independent "
                "of the inputs"
            )
        leading = (batch,) if batch >= 0 else ()
        return tuple(
            x.new_zeros((*leading, *x.shape), requires_grad=keep) if found is None else found
            for x, found in zip(inputs, grads)
        )

    def push(self, outputs: Tensors, vectors: Tensors) -> Tensors:
        """The outputs' tangents, by differentiating backward in its gradients."""
        dummies = tuple(zeros_like(y, requires_grad=y.requires_grad) for y in outputs)
        pulled = self.pull(outputs, self.inputs, dummies, True)
        live = tuple(dummy for dummy in dummies if dummy.requires_grad)
        pushed = iter(self.pull(pulled, live, vectors, self.create_graph) if live else ())
        return tuple(next(pushed) if dummy.requires_grad else dummy for dummy in dummies)

    def gradient(self) -> Tensors:
        if isinstance(self.result, tuple) or self.result.numel() != 1:
            raise RuntimeError(f"{self.name}: needs a function that returns one element")
        return self.pull(self.outputs, self.inputs, (ones_like(self.result),), True)

    def jacobian(self, outputs: Tensors, like: Any, vectorize: bool) -> Any:
        if vectorize and self.strict:
            raise RuntimeError(f"{self.name}: strict=True cannot be used with vectorize=True")
        blocks = []
        for y in outputs:
            count = y.numel()
            if vectorize or count == 0:
                basis = eye(count, dtype=y.dtype, device=y.device).reshape(count, *y.shape)
                rows = self.pull((y,), self.inputs, (basis,), self.create_graph, count)
            else:
                each = (
                    self.pull((element,), self.inputs, (ones_like(element),), self.create_graph)
                    for element in y.reshape(-1)
                )
                rows = tuple(map(stack, zip(*each)))
            shaped = [row.reshape(y.shape + x.shape) for row, x in zip(rows, self.inputs)]
            blocks.append(self.present(shaped, self.given))
        return self.present(blocks, like)


def _by_forward_mode(name: str, func: Function, inputs: Any, vectorize: bool, strict: bool) -> Any:
    if not vectorize or strict:
        raise NotImplementedError(f"{name}: forward mode needs vectorize=True and strict=False")
    tensors = _tensors_of(name, "the inputs", inputs)
    argnums = tuple(range(len(tensors))) if isinstance(inputs, tuple) else 0
    transform = _func.jacfwd if name == "jacobian" else _func.hessian
    return transform(func, argnums)(*tensors)


def _is_forward(name: str, strategy: str) -> bool:
    if strategy not in ("forward-mode", "reverse-mode"):
        raise ValueError(f"{name}: needs 'forward-mode' or 'reverse-mode', got {strategy!r}")
    return strategy == "forward-mode"


def _detached(tree: Any, create_graph: bool) -> Any:
    if isinstance(tree, tuple):
        return tuple(_detached(item, create_graph) for item in tree)
    return tree if create_graph else tree.detach()


@enable_grad()
def vjp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The output, and `v` times its Jacobian."""
    call = _Recorded("vjp", func, inputs, create_graph, strict)
    pulled = call.pull(call.outputs, call.inputs, call.vectors(v, call.outputs), create_graph)
    return call.present(call.outputs, call.result), call.present(pulled, inputs)


@enable_grad()
def jvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The output, and its Jacobian times `v`."""
    call = _Recorded("jvp", func, inputs, create_graph, strict)
    pushed = call.push(call.outputs, call.vectors(v, call.inputs))
    return call.present(call.outputs, call.result), call.present(pushed, call.result)


@enable_grad()
def vhp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The output of a scalar function, and `v` times its Hessian."""
    call = _Recorded("vhp", func, inputs, create_graph, strict)
    pulled = call.pull(call.gradient(), call.inputs, call.vectors(v, call.inputs), create_graph)
    return call.present(call.outputs, call.result), call.present(pulled, inputs)


@enable_grad()
def hvp(
    func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False
) -> tuple[Any, Any]:
    """The output of a scalar function, and its Hessian times `v`."""
    call = _Recorded("hvp", func, inputs, create_graph, strict)
    pushed = call.push(call.gradient(), call.vectors(v, call.inputs))
    return call.present(call.outputs, call.result), call.present(pushed, inputs)


@enable_grad()
def jacobian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:
    """For each output, its Jacobian in each input. With `vectorize`, all rows come at once."""
    if _is_forward("jacobian", strategy):
        return _detached(
            _by_forward_mode("jacobian", func, inputs, vectorize, strict), create_graph
        )
    call = _Recorded("jacobian", func, inputs, create_graph, strict)
    return call.jacobian(call.outputs, call.result, vectorize)


@enable_grad()
def hessian(
    func: Function,
    inputs: Any,
    create_graph: bool = False,
    strict: bool = False,
    vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:
    """The second derivatives of a scalar function in each pair of inputs."""
    if _is_forward("hessian", outer_jacobian_strategy):

        def scalar(*args: Tensor) -> Any:
            return func(*args).reshape(())

        return _detached(
            _by_forward_mode("hessian", scalar, inputs, vectorize, strict), create_graph
        )
    call = _Recorded("hessian", func, inputs, create_graph, strict)
    return call.jacobian(call.gradient(), inputs, vectorize)
