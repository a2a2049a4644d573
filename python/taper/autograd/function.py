"""Functions with derivatives of the user's own."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .. import _C, _tree
from .._C import Tensor, _internal
from .grad_mode import no_grad

__all__ = ["Function", "FunctionCtx", "VmapInfo", "once_differentiable"]

Tensors = Sequence[Tensor | None]

# Stands where a tensor was, in something that must not keep it.
_HOLE = object()


class VmapInfo(NamedTuple):
    """What a Function's vmap rule is told."""

    batch_size: int
    randomness: str


def _checked(method: str, tensors: tuple[Any, ...]) -> tuple[Any, ...]:
    for tensor in tensors:
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"{method}: needs tensors or None, got {type(tensor).__name__}")
    return tensors


def _filled(items: Sequence[Any], tensors: Any) -> list[Any]:
    replacements = iter(tensors)
    return [next(replacements) if item is _HOLE else item for item in items]


def _emptied(items: Sequence[Any]) -> list[Any]:
    return [_HOLE if isinstance(item, Tensor) else item for item in items]


def _tensors_among(items: Sequence[Any]) -> list[Tensor]:
    return [item for item in items if isinstance(item, Tensor)]


def _like(result: Tensor, returned: Tensor) -> Any:
    """The result, with the class and the attributes of the tensor that forward returned."""
    # A class that operators do not pass on, such as Parameter, is not passed on here.
    if result is returned or getattr(type(returned), "__torch_function__", None) is None:
        return result
    if type(result) is not type(returned):
        result = _internal._as_subclass(result, type(returned), False)
    vars(result).update(vars(returned))
    return result


class FunctionCtx:
    """Carries tensors, and any attributes that it is given, from a forward to its rules."""

    __slots__ = ("__dict__", "__weakref__", "_tensors", "_marks", "_saved", "needs_input_grad")

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._marks: dict[str, Any] = {}
        self._saved: Tensors | None = None
        # For each attribute with tensors: how many, and what is left of it if it was hoisted.
        self._tensors: dict[str, tuple[int, tuple[list[Any], _tree.Structure] | None]] = {}

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for backward, and for jvp unless it has its own."""
        self._marks["backward"] = _checked("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for jvp."""
        self._marks["forward"] = _checked("save_for_forward", tensors)

    def mark_dirty(self, *args: Tensor) -> None:
        """Says that forward wrote to these inputs, which it must also return."""
        self._marks["dirty"] = _checked("mark_dirty", args)

    def mark_non_differentiable(self, *args: Tensor) -> None:
        """Says that these outputs have no derivative."""
        self._marks["constant"] = _checked("mark_non_differentiable", args)

    def set_materialize_grads(self, value: bool) -> None:
        """If false, a zero gradient or tangent arrives as None."""
        self._marks["materialize"] = bool(value)

    @property
    def saved_tensors(self) -> Any:
        """In backward or jvp, the tensors that were kept for it."""
        if self._saved is None:
            raise RuntimeError("saved_tensors: can be read only while backward or jvp runs")
        return self._saved

    saved_for_forward = saved_tensors

    def _hand_over(self, is_hoisted: Callable[[Tensor], bool]) -> tuple[Any, ...]:
        """Shows its tensors to the extension module, and gives up the saved and the hoisted."""
        attributes: list[Tensor] = []
        for name, value in list(vars(self).items()):
            leaves, structure = _tree.flatten(value, _tree.is_object)
            if not (tensors := _tensors_among(leaves)):
                continue
            attributes += tensors
            self._tensors[name] = len(tensors), None
            if any(map(is_hoisted, tensors)):
                rest = [_HOLE if isinstance(x, Tensor) and is_hoisted(x) else x for x in leaves]
                self._tensors[name] = len(tensors), (rest, structure)
                del vars(self)[name]
        marks, self._marks = self._marks, {}
        lists = (marks.get(kind, ()) for kind in ("backward", "forward", "dirty", "constant"))
        return self, marks.get("materialize", True), *lists, attributes

    def _restored(self, tensors: Tensors) -> dict[str, Any]:
        """The attributes that differ in a rule. None stands for a tensor that it has kept."""
        restored, start = {}, 0
        for name, (count, hoisted) in self._tensors.items():
            given, start = list(tensors[start : start + count]), start + count
            if hoisted is None and (name not in vars(self) or not _tensors_among(given)):
                continue
            leaves, structure = hoisted or _tree.flatten(vars(self)[name], _tree.is_object)
            leaves = list(leaves)
            places = [i for i, x in enumerate(leaves) if x is _HOLE or isinstance(x, Tensor)]
            for place, tensor in zip(places, given):
                leaves[place] = leaves[place] if tensor is None else tensor
            restored[name] = _tree.unflatten(leaves, structure)
        return restored

    def _run(
        self, rule: Any, saved: Tensors, attributes: Tensors, needs: tuple[bool, ...], given: Any
    ) -> Any:
        restored = self._restored(attributes)
        kept = {name: vars(self)[name] for name in restored if name in vars(self)}
        outer = self._saved, self.needs_input_grad
        self._saved, self.needs_input_grad = saved, needs
        vars(self).update(restored)
        try:
            return rule(self, *given)
        finally:
            self._saved, self.needs_input_grad = outer
            for name in restored:
                vars(self).pop(name, None)
            vars(self).update(kept)


class _Application:
    """One call of a Function, seen as a function of the tensors among its arguments and results."""

    def __init__(self, function: type["Function"], args: tuple[Any, ...]) -> None:
        self.function = function
        self.is_tensor = [isinstance(arg, Tensor) for arg in args]
        self.args = _emptied(args)
        self.nested: dict[int, tuple[list[Any], _tree.Structure]] = {}
        self.outputs: list[Any] = []
        self.is_tuple = False
        # What forward returned, until `apply` has used it. A replay finds it empty.
        self.returned: list[Tensor] | None = None

    def take_nested_tensors(self) -> list[Tensor]:
        """Makes tensors inside containers inputs too, so that graphs and vmap follow them."""
        tensors = []
        for i, arg in enumerate(self.args):
            leaves, structure = _tree.flatten(arg, _tree.is_object)
            if found := _tensors_among(leaves):
                self.nested[i] = _emptied(leaves), structure
                tensors += [tensor.detach() for tensor in found]
        return tensors

    def _arguments(self, tensors: Sequence[Any], others: bool = True) -> tuple[Any, ...]:
        """The arguments, from one item for each tensor. Without `others`, the rest are None."""
        items = iter(tensors)
        args = _filled(self.args if others else self._only_holes(self.args), items)
        for i, (leaves, structure) in self.nested.items():
            leaves = leaves if others else self._only_holes(leaves)
            args[i] = _tree.unflatten(_filled(leaves, items), structure)
        return tuple(args)

    @staticmethod
    def _only_holes(items: Sequence[Any]) -> list[Any]:
        return [item if item is _HOLE else None for item in items]

    def _each_argument(self, items: Sequence[Any], other: Any) -> tuple[Any, ...]:
        remaining = iter(items)
        return tuple([next(remaining) if flag else other for flag in self.is_tensor])

    def _take_outputs(self, result: Any) -> list[Tensor]:
        self.is_tuple = isinstance(result, tuple)
        outputs = result if self.is_tuple else (result,)
        self.outputs = _emptied(outputs)
        return _tensors_among(outputs)

    def result(self, tensors: Tensors) -> Any:
        outputs = _filled(self.outputs, tensors)
        return tuple(outputs) if self.is_tuple else outputs[0]

    def forward(self, tensors: Tensors, needs: list[bool], is_eager: bool) -> tuple[Any, ...]:
        ctx, args = FunctionCtx(self._each_argument(needs, False)), self._arguments(tensors)
        if self.function._has("setup_context"):
            result = self.function.forward(*args)
            self.function.setup_context(ctx, args, result)
        else:
            result = self.function.forward(ctx, *args)
        outputs = self._take_outputs(result)
        if self.returned is None:
            self.returned = outputs
        marks = ctx._hand_over(lambda tensor: not is_eager or any(tensor is o for o in outputs))
        return marks, outputs

    def setup_context(self, tensors: Tensors, needs: list[bool], outputs: Tensors) -> Any:
        ctx = FunctionCtx(self._each_argument(needs, False))
        self.function.setup_context(ctx, self._arguments(tensors), self.result(outputs))
        return ctx._hand_over(lambda tensor: True)

    def backward(
        self, ctx: FunctionCtx, saved: Tensors, extra: Tensors, needs: list[bool], grads: Tensors
    ) -> list[Any]:
        rule = self.function.vjp if self.function._has("vjp") else self.function.backward
        given = _filled(self._only_holes(self.outputs), grads)
        results = ctx._run(rule, saved, extra, self._each_argument(needs, False), given)
        name = f"{self.function.__name__}Backward"
        pulled = _for_tensors(name, "gradient", "argument", results, self.is_tensor)
        return pulled + [None] * (len(needs) - len(pulled))

    def jvp(
        self, ctx: FunctionCtx, saved: Tensors, extra: Tensors, needs: list[bool], tangents: Tensors
    ) -> list[Any]:
        given, wanted = self._each_argument(tangents, None), self._each_argument(needs, False)
        results = ctx._run(self.function.jvp, saved, extra, wanted, given)
        is_tensor = [output is _HOLE for output in self.outputs]
        return _for_tensors(self.function.__name__, "tangent", "output", results, is_tensor)

    def vmap(self, tensors: Tensors, mapped: list[bool], size: int, code: int) -> list[Tensor]:
        name = self.function.__name__
        if not self.function._has("setup_context"):
            raise RuntimeError(f"{name}: a vmap rule needs the setup_context form of forward")
        info = VmapInfo(size, ("error", "same", "different")[code])
        in_dims = self._arguments([0 if flag else None for flag in mapped], others=False)
        returned = self.function.vmap(info, in_dims, *self._arguments(tensors))
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise RuntimeError(f"{name}: its vmap rule must return a pair (output, out_dims)")
        outputs, dims = self._take_outputs(returned[0]), returned[1]
        dims = dims if isinstance(dims, (tuple, list)) else [dims] * len(self.outputs)
        if len(dims) != len(self.outputs):
            raise RuntimeError(f"{name}: got out_dims={dims} for {len(self.outputs)} outputs")
        dims = [dim for dim, output in zip(dims, self.outputs) if output is _HOLE]
        return [
            x.expand(size, *x.shape) if dim is None else (x.movedim(dim, 0) if dim else x)
            for x, dim in zip(outputs, dims)
        ]


def _for_tensors(name: str, what: str, role: str, results: Any, is_tensor: list[bool]) -> list[Any]:
    """Checks what a rule returned, and keeps the results that belong to tensors."""
    results = results if isinstance(results, tuple) else (results,)
    count = len(is_tensor)
    if len(results) < count or any(result is not None for result in results[count:]):
        raise RuntimeError(
            f"{name}: returned an incorrect number of {what}s "
            f"(expected {count}, got {len(results)})"
        )
    for i, (result, flag) in enumerate(zip(results, is_tensor)):
        if result is not None and not flag:
            raise RuntimeError(f"{name}: returned a {what} for {role} {i}, which is not a tensor")
        if result is not None and not isinstance(result, Tensor):
            raise TypeError(f"{name}: needs {what} {i} to be a tensor, got {type(result).__name__}")
    return [result for result, flag in zip(results, is_tensor) if flag]


def _in_order(forward: Callable[..., Any], args: Any, kwargs: Any, skip: int) -> tuple[Any, ...]:
    import inspect

    bound = inspect.signature(forward).bind(*[None] * skip, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(f"apply: forward cannot have keyword-only parameters: {list(bound.kwargs)}")
    return bound.args[skip:]


class Function:
    """The base of a function with its own derivative, which works under every transform.

    A subclass has the static methods `forward(ctx, *args)`, or `forward(*args)` and
    `setup_context`, and `backward`, `jvp` or both. With one of the two rules, the other is its
    transpose. Without a `vmap` rule, vmap maps these methods. Call it through `apply`.
    """

    generate_vmap_rule = False

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Computes the outputs. Nothing in it is recorded."""
        raise NotImplementedError("Function: a subclass must define forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Saves what the rules need, for a forward that takes no ctx."""
        raise NotImplementedError

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """The gradient of each argument, or None, given that of each output."""
        raise NotImplementedError

    vjp = backward

    @staticmethod
    def jvp(ctx: Any, *grad_inputs: Any) -> Any:
        """The tangent of each output, given that of each argument."""
        raise NotImplementedError

    @staticmethod
    def vmap(info: VmapInfo, in_dims: tuple[Any, ...], *args: Any) -> Any:
        """The outputs for a whole batch, and their out_dims."""
        raise NotImplementedError

    @classmethod
    def _has(cls, method: str) -> bool:
        return getattr(cls, method) is not getattr(Function, method)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise RuntimeError(f"Function: call {type(self).__name__}.apply(...), not an instance")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Calls `forward`, and records the rules as its derivative."""
        if cls._has("backward") and cls._has("vjp"):
            raise RuntimeError(f"{cls.__name__}: defines both backward and vjp, which are one rule")
        if cls.generate_vmap_rule and cls._has("vmap"):
            raise RuntimeError(f"{cls.__name__}: has both a vmap rule and generate_vmap_rule=True")
        has_setup = cls._has("setup_context")
        if kwargs or (has_setup and getattr(cls.forward, "__defaults__", None)):
            args = _in_order(cls.forward, args, kwargs, skip=int(not has_setup))
        application, tensors = _Application(cls, args), _tensors_among(args)
        is_eager = _internal._is_plain_eager()
        if not is_eager:
            tensors += application.take_nested_tensors()
        rules = cls._has("backward") or cls._has("vjp"), cls._has("jvp"), cls._has("vmap")
        outputs = list(_C._apply_function(application, cls.__name__, *rules, tensors))
        made: dict[int, Any] = {}
        for i, returned in enumerate(application.returned or ()):
            if type(returned) is not Tensor or vars(returned):
                outputs[i] = made.setdefault(id(returned), _like(outputs[i], returned))
        application.returned = []
        result = application.result(outputs)
        if is_eager:
            application.args = []
            application.outputs = application._only_holes(application.outputs)
        return result


class _Undifferentiable(Function):
    """Passes its first tensor on, and raises if that is differentiated in any of the others."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, *sources: Tensor) -> Tensor:
        return result

    @staticmethod
    def backward(ctx: Any, *derivatives: Any) -> Any:
        raise RuntimeError("cannot differentiate twice a function marked @once_differentiable")

    jvp = backward


def once_differentiable(fn: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a backward that cannot be differentiated, so that trying to raises."""

    @functools.wraps(fn)
    def wrapper(ctx: FunctionCtx, *grads: Any) -> Any:
        recording = _C._functions.is_grad_enabled()
        with no_grad():
            results = fn(ctx, *grads)
        if not recording:
            return results
        sources = _tensors_among((*grads, *ctx.saved_tensors))
        return _tree.tree_map(
            lambda x: _Undifferentiable.apply(x, *sources) if isinstance(x, Tensor) else x, results
        )

    return wrapper
