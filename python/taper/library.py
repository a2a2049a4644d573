"""Operators with kernels of the user's own."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _C, _tree, _types
from ._C import SymInt, Tensor
from ._C._functions import stack
from .autograd.function import Function
from .autograd.grad_mode import no_grad

__all__ = ["CustomOpDef", "custom_op", "register_autograd", "register_fake", "register_vmap"]

_CONSTANTS = (type(None), bool, int, float, complex, str, _types.dtype, _types.device)
_CONTIGUOUS = _types.memory_format("contiguous_format")
_operators: dict[str, "CustomOpDef"] = {}


class _Call:
    """All of one call but its tensors."""

    def __init__(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        given = _tree.tree_map(lambda x: tuple(x) if type(x) is _types.Size else x, (args, kwargs))
        leaves, self.structure = _tree.flatten(given)
        self.tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        self.leaves = [
            Tensor if isinstance(leaf, Tensor) else int(leaf) if type(leaf) is SymInt else leaf
            for leaf in leaves
        ]
        for leaf in self.leaves:
            if leaf is not Tensor and not isinstance(leaf, _CONSTANTS):
                raise TypeError(
                    f"{name}: needs tensors, numbers, strings, dtypes, devices and lists of them "
                    f"as arguments, got a {type(leaf).__name__}"
                )
        self.result: _tree.Structure = None

    def arguments(self, items: Iterable[Any], others: bool = True) -> Any:
        """The positional and the keyword arguments, from an item for each tensor."""
        rest = iter(items)
        leaves = [next(rest) if x is Tensor else x if others else None for x in self.leaves]
        return _tree.unflatten(leaves, self.structure)

    def outputs(self, name: str, result: Any) -> list[Tensor]:
        """The tensors of a result, whose structure it notes."""
        leaves, self.result = _tree.flatten(() if result is None else result)
        if not all(isinstance(leaf, Tensor) for leaf in leaves):
            raise TypeError(f"{name}: needs to return tensors or None, got {result!r}")
        return leaves

    def rebuild(self, outputs: Sequence[Any]) -> Any:
        """The inverse of `outputs`."""
        return _tree.unflatten(outputs, self.result) if outputs else None


class CustomOpDef:
    """An operator that is one opaque node in a graph. Its kernel runs on every call."""

    def __init__(self, name: str, kernel: Callable[..., Any], mutated: Iterable[str] | str) -> None:
        functools.update_wrapper(self, kernel)
        self._name, self._kernel, self._identity = name, kernel, _C._CustomIdentity()
        parameters = inspect.signature(kernel).parameters.values()
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters):
            raise ValueError(f"custom_op: {name} cannot take *args or **kwargs")
        self._positional = tuple(p.name for p in parameters if p.kind != p.KEYWORD_ONLY)
        self._keywords = tuple(p.name for p in parameters if p.kind == p.KEYWORD_ONLY)
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        names = self._positional + self._keywords
        self._mutated = names if mutated == "unknown" else tuple(mutated)
        if not set(self._mutated) <= set(names):
            raise ValueError(f"custom_op: mutates_args needs names among {names}, got {mutated!r}")
        self._fake: Callable[..., Any] | None = None
        self._rules: dict[str, Any] = {}
        self._function = self._make_function()

    def register_fake(self, fn: Callable[..., Any], /) -> Callable[..., Any]:
        """Gives it a shape rule: a function of its arguments that returns tensors like its own."""
        self._fake = fn
        self._function = self._make_function()
        return fn

    def register_autograd(
        self, backward: Callable[..., Any], /, *, setup_context: Callable[..., Any] | None = None
    ) -> None:
        """Gives it a derivative, as in `autograd.Function`. Forward mode is the transpose."""
        if self._mutated:
            raise RuntimeError(
                f"{self._name}: writes to its arguments, and so can have no backward"
            )
        self._rules.update(backward=backward, setup_context=setup_context)
        self._function = self._make_function()

    def register_vmap(self, fn: Callable[..., Any] | None = None, /) -> Callable[..., Any]:
        """Gives it `fn(info, in_dims, *args) -> (output, out_dims)`, in place of a loop."""
        if fn is None:
            return self.register_vmap
        if self._mutated:
            raise RuntimeError(f"{self._name}: writes to its arguments, so vmap loops over it")
        self._rules["vmap"] = fn
        self._function = self._make_function()
        return fn

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Applies the operator."""
        rest = self._positional[len(args) :] + self._keywords
        given = {**self._defaults, **kwargs}
        is_unknown = len(args) > len(self._positional) or not set(kwargs) <= set(rest)
        if is_unknown or not set(rest) <= set(given):
            raise TypeError(
                f"{self._name}: needs the arguments {self._positional + self._keywords}"
            )
        args += tuple([given[name] for name in self._positional[len(args) :]])
        call = _Call(self._name, args, {name: given[name] for name in self._keywords})
        tensors, call.tensors = call.tensors, []
        if not self._mutated:
            return call.rebuild(self._function.apply(call, *tensors))
        targets, outputs = self._written(call, tensors), self._forward(call, tensors)
        results = outputs[: len(outputs) - len(targets)]
        for target, elements in zip(targets, outputs[len(results) :]):
            target.copy_(elements)
        return call.rebuild(results)

    def __repr__(self) -> str:
        return f"<CustomOpDef({self._name})>"

    def _written(self, call: _Call, tensors: Sequence[Tensor]) -> list[Tensor]:
        args, kwargs = call.arguments(tensors)
        named = {**dict(zip(self._positional, args)), **kwargs}
        leaves = _tree.flatten([named[name] for name in self._mutated])[0]
        return [leaf for leaf in leaves if isinstance(leaf, Tensor)]

    def _run(self, tensors: Sequence[Tensor], call: _Call) -> list[Tensor]:
        """The kernel's results, and then the arguments that it may have written to."""
        args, kwargs = call.arguments(tensors)
        results = call.outputs(self._name, self._kernel(*args, **kwargs))
        return results + self._written(call, tensors)

    def _forward(self, call: _Call, tensors: Sequence[Tensor]) -> list[Tensor]:
        if not self._mutated and _C._have_elements(tensors):
            with no_grad():
                results = self._run([tensor.detach() for tensor in tensors], call)
                # They may be views of an argument, or of an array that the kernel keeps.
                return [y.clone(memory_format=_CONTIGUOUS) for y in results]
        args, kwargs = call.arguments(tensors)
        if self._fake:
            fakes = call.outputs(self._name, self._fake(*args, **kwargs))
        elif self._mutated and self._kernel.__annotations__.get("return") in (None, "None"):
            fakes = []
        else:
            raise RuntimeError(
                f"{self._name}: needs register_fake here, to know its results' shapes"
            )
        key = _tree.describe(call.structure), tuple([x for x in call.leaves if x is not Tensor])
        return list(_C._custom_op(self, call, key, tensors, fakes + self._written(call, tensors)))

    def _loop(self, info: Any, in_dims: Any, call: _Call, *tensors: Tensor) -> Any:
        results = [
            self._function.apply(
                call, *[x if d is None else x[i] for x, d in zip(tensors, in_dims[1:])]
            )
            for i in range(info.batch_size)
        ]
        return tuple(map(stack, zip(*results))), 0

    def _make_function(self) -> Any:
        rules = dict(self._rules)

        def setup_context(ctx: Any, inputs: Any, outputs: Any) -> None:
            call = ctx._call = inputs[0]
            if rules.get("setup_context"):
                args, kwargs = call.arguments(inputs[1:])
                extra = {"keyword_only_inputs": kwargs} if kwargs else {}
                _with_users_needs(
                    ctx, rules["setup_context"], inputs=args, **extra, output=call.rebuild(outputs)
                )

        def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            call = ctx._call
            given = call.rebuild(grads)
            pulled = _with_users_needs(
                ctx, rules["backward"], *(given if isinstance(given, tuple) else [given])
            )
            pulled = pulled if isinstance(pulled, tuple) else (pulled,)
            leaves = _tree.match((pulled, None), call.structure, prefix=True)
            if leaves is None:
                raise RuntimeError(
                    f"{self._name}: backward needs a gradient for each of {self._positional}"
                )
            return None, *[grad for grad, leaf in zip(leaves, call.leaves) if leaf is Tensor]

        def vmap(info: Any, in_dims: Any, call: _Call, *tensors: Tensor) -> Any:
            args, kwargs = call.arguments(tensors)
            result, dims = rules["vmap"](
                info, call.arguments(in_dims[1:], False)[0], *args, **kwargs
            )
            return tuple(call.outputs(self._name, result)), _tree.match(
                dims, call.result, prefix=True
            )

        members: dict[str, Any] = {
            "forward": lambda call, *tensors: tuple(self._forward(call, tensors)),
            "setup_context": setup_context,
            "backward": backward if "backward" in rules else None,
            # With a shape rule, the kernel itself loops over a batch.
            "vmap": vmap if "vmap" in rules else None if self._fake else self._loop,
        }
        methods = {name: staticmethod(each) for name, each in members.items() if each}
        return type(self._name, (Function,), methods)


def _with_users_needs(ctx: Any, rule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Runs a rule with `needs_input_grad` in the order of the operator's own arguments."""
    flat = ctx.needs_input_grad
    own = ctx._call.arguments(flat[1:], False)[0]
    ctx.needs_input_grad = tuple([need or False for need in own])
    try:
        # Only the form with keyword-only inputs is called by name.
        if "keyword_only_inputs" not in kwargs:
            return rule(ctx, *args, *kwargs.values())
        return rule(ctx, *args, **kwargs)
    finally:
        ctx.needs_input_grad = flat


def custom_op(
    name: str,
    fn: Callable[..., Any] | None = None,
    /,
    *,
    mutates_args: Iterable[str] | str,
    device_types: str | Sequence[str] | None = None,
) -> Any:
    """Makes a function an operator named "namespace::name". Without `fn` it is a decorator.

    `mutates_args` names the arguments that it writes to. Its tensors are on the CPU.
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w+::\w+(\.\w+)?", name):
        raise ValueError(f'custom_op: needs a name like "namespace::name", got {name!r}')
    types = [device_types] if isinstance(device_types, str) else device_types
    if types is not None and "cpu" not in types:
        raise NotImplementedError(f"custom_op: has kernels only on the cpu, got {device_types!r}")
    if fn is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args)
    _operators[name] = CustomOpDef(name, fn, mutates_args)
    return _operators[name]


def _find(op: str | CustomOpDef) -> CustomOpDef:
    found = _operators.get(op) if isinstance(op, str) else op
    if not isinstance(found, CustomOpDef):
        raise ValueError(f"library: needs an operator that custom_op has made, got {op!r}")
    return found


def register_fake(op: str | CustomOpDef, func: Callable[..., Any] | None = None, /) -> Any:
    """As the operator's own method. Without `func` it is a decorator."""
    return _find(op).register_fake if func is None else _find(op).register_fake(func)


def register_autograd(
    op: str | CustomOpDef,
    backward: Callable[..., Any],
    /,
    *,
    setup_context: Callable[..., Any] | None = None,
) -> None:
    """As the operator's own method."""
    _find(op).register_autograd(backward, setup_context=setup_context)


def register_vmap(op: str | CustomOpDef, func: Callable[..., Any] | None = None, /) -> Any:
    """As the operator's own method. Without `func` it is a decorator."""
    return _find(op).register_vmap(func)
