"""Floats that change from call to call, as inputs of the program.

While the function is traced, such a float is a `VaryingFloat`. Arithmetic on it is traced, and so
are the operators that can take a 0-d tensor in its place. A comparison becomes a condition on later
calls. Any other use needs the value, and the condition is then that the value is the same.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from .. import _tree
from .._C import Tensor, _functions
from .._types import float32, float64

# Works a value out again from the floats of another call.
Formula = Callable[[Sequence[float]], Any]

_TAKE_TENSORS = {"add", "sub", "subtract", "rsub", "mul", "multiply", "div", "divide", "truediv"}
_TAKE_TENSORS |= {"true_divide", "pow", "eq", "ne", "lt", "le", "gt", "ge", "where", "lerp", "fill"}
_TAKE_TENSORS |= {"clamp", "clip", "clamp_min", "clamp_max", "masked_fill"}
# The keyword that scales an argument, and that argument's position.
_SCALES = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


class FloatInputs:
    """The varying floats of one trace, and what later values must satisfy."""

    def __init__(self) -> None:
        self.count = 0
        self.is_open = True
        self.conditions: list[tuple[Formula, Any]] = []

    def add(self, value: float, tensor: Tensor) -> "VaryingFloat":
        """The stand-in for the next input."""
        self.count += 1
        return VaryingFloat(self, value, operator.itemgetter(self.count - 1), tensor)

    def require(self, formula: Formula, outcome: Any) -> Any:
        """Notes that the program is right only where the formula gives this outcome."""
        if self.is_open:
            self.conditions.append((formula, outcome))
        return outcome

    def without_stand_ins(self, tree: Any) -> Any:
        """The same tree, with plain floats."""
        return _tree.tree_map(plain, tree)

    def fit(self, values: Sequence[float]) -> bool:
        """Whether the program is right for these values."""
        try:
            return all(repr(formula(values)) == repr(want) for formula, want in self.conditions)
        except (ArithmeticError, RecursionError):
            return False


def plain(value: Any) -> Any:
    """The float that a stand-in is for. Anything else stays."""
    return float(value) if type(value) is VaryingFloat else value


def _is_open(value: Any) -> bool:
    return type(value) is VaryingFloat and value._inputs.is_open


def _formula(value: Any) -> Formula:
    if _is_open(value):
        return value._formula  # type: ignore[no-any-return]
    number = plain(value)
    return lambda values: number


def _combine(operation: Callable[..., Any], *operands: Any) -> Any:
    if not all(type(x) in (float, int, bool, VaryingFloat) for x in operands):
        has_tensor = any(isinstance(x, Tensor) for x in operands)
        return NotImplemented if has_tensor else operation(*map(plain, operands))
    inputs = next((x._inputs for x in operands if _is_open(x)), None)
    if inputs is None:
        return operation(*map(plain, operands))
    value = operation(*(x._value if type(x) is VaryingFloat else x for x in operands))
    parts = [_formula(x) for x in operands]

    def formula(values: Sequence[float]) -> Any:
        return operation(*(part(values) for part in parts))

    if type(value) is not float:
        return inputs.require(formula, value)
    if operation in (operator.truediv, operator.pow):
        # Python raises, or gives a complex number, where a tensor would hold inf or NaN.
        inputs.require(lambda values: type(formula(values)), float)
    tensor = operation(*(x._tensor if _is_open(x) else float(x) for x in operands))
    return VaryingFloat(inputs, value, formula, tensor)


def _as_operands(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """The arguments with 0-d tensors for the floats, where that gives the same result."""
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    values = tensors[1:] if name == "where" else tensors[:1] if "fill" in name else tensors
    dtypes = {_functions.result_type(x, 1.0) for x in values}
    if len(dtypes) != 1 or not dtypes <= {float32, float64}:
        return args, kwargs
    (dtype,) = dtypes

    def operand(x: Any) -> Any:
        return x._tensor.to(dtype) if _is_open(x) else x

    if _is_open(kwargs.get(_SCALES.get(name, ""))) and len(args) > 1:
        if all(x.dtype == dtype for x in tensors) and isinstance(args[1], Tensor):
            kwargs = dict(kwargs)
            args = (args[0], args[1] * operand(kwargs.pop(_SCALES[name])), *args[2:])
    if name not in _TAKE_TENSORS or ("fill" in name and values[0].dtype != dtype):
        return args, kwargs
    scale = _SCALES.get(name)
    return tuple(map(operand, args)), {
        k: v if k == scale else operand(v) for k, v in kwargs.items()
    }


class VaryingFloat:
    """A float whose value the program takes as an input."""

    def __init__(self, inputs: FloatInputs, value: float, formula: Formula, tensor: Tensor) -> None:
        self._inputs, self._value, self._formula, self._tensor = inputs, value, formula, tensor

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float

    def __float__(self) -> float:
        return float(self._inputs.require(self._formula, self._value))

    def _as_operand(self) -> Tensor | float:
        return self._tensor if self._inputs.is_open else self._value

    def __bool__(self) -> bool:
        return bool(_combine(operator.ne, self, 0))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(float(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        import numpy

        return numpy.array(float(self), dtype)

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = function.__name__.strip("_")
        if function.__name__.startswith(("__r", "__i")) and name[1:] in _TAKE_TENSORS:
            name = name[1:]
        args, kwargs = _tree.tree_map(plain, _as_operands(name, args, kwargs or {}))
        return function(*args, **kwargs)


def _define_operators() -> None:
    def traced(operation: Any) -> Any:
        return lambda *operands: _combine(operation, *operands)

    def by_value(operation: Any) -> Any:
        return lambda *operands: operation(*map(plain, operands))

    def reflected(method: Any) -> Any:
        return lambda self, other: method(other, self)

    methods = {
        name: traced(getattr(operator, name)) for name in ("add", "sub", "mul", "truediv", "pow")
    }
    methods |= {"floordiv": by_value(operator.floordiv), "mod": by_value(operator.mod)}
    methods |= {"divmod": by_value(divmod)}
    methods |= {"r" + name: reflected(method) for name, method in methods.items()}
    for name in ("neg", "abs", "eq", "ne", "lt", "le", "gt", "ge"):
        methods[name] = traced(getattr(operator, name))
    for function in (
        int,
        complex,
        round,
        hash,
        repr,
        str,
        format,
        math.floor,
        math.ceil,
        math.trunc,
    ):
        methods[function.__name__] = by_value(function)
    methods |= {"pos": lambda self: self, "reduce_ex": lambda self, _: (float, (float(self),))}
    for name, method in methods.items():
        setattr(VaryingFloat, f"__{name}__", method)


_define_operators()
