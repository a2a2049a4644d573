"""Numbers that change from call to call.

While the body is traced, such a number is a proxy. Arithmetic on it becomes steps among the guards,
so each call repeats it in Python's own arithmetic, once. Where an operator can take a 0-d tensor in
its place, the result is an input of the program. A comparison is a guard on its outcome. Before any
other use the watcher puts the number itself back, with a guard on its value.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from .. import _tree
from .._C import SymInt, Tensor, _functions, _internal
from .._types import float32, float64
from ._kinds import is_number
from ._steps import CALL, HAS_TYPE, MOVE, SAME, Operand, Steps

_LABEL = "a number that it branches on, or needs the value of,"
_TAKE_TENSORS = {"add", "sub", "subtract", "rsub", "mul", "multiply", "div", "divide", "truediv"}
_TAKE_TENSORS |= {"true_divide", "pow", "eq", "ne", "lt", "le", "gt", "ge", "where", "lerp", "fill"}
_TAKE_TENSORS |= {"clamp", "clip", "clamp_min", "clamp_max", "masked_fill"}
# The keyword that scales the second argument.
_SCALES = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}


class Numbers:
    """The proxies of one trace. `arguments` are the registers of the program's arguments."""

    def __init__(self, steps: Steps, tracer: Any, arguments: list[int]) -> None:
        self.steps, self.tracer, self.arguments = steps, tracer, arguments
        self.count = 0
        self.is_open = True

    def proxy(self, value: Any, register: int) -> "NumberProxy":
        """The proxy for a number whose type is guarded."""
        self.count += 1
        return NumberProxy(self, value, register)

    def is_own(self, value: Any) -> bool:
        """Whether it is one of this trace's proxies."""
        return type(value) is NumberProxy and value.numbers is self and self.is_open

    def apply(self, function: Callable[..., Any], operands: Any) -> Any:
        """A pure function of numbers and proxies."""
        try:
            value = function(*(x.value if type(x) is NumberProxy else x for x in operands))
        except Exception:
            return function(*map(plain, operands))
        loads: list[Operand] = [x.register if self.is_own(x) else (plain(x),) for x in operands]
        if not is_number(type(value)):
            self.steps.check(CALL, ((function,), *loads), SAME, (value,), _LABEL)
            return value
        call = ((function,), *loads)
        return self.proxy(value, self.steps.keep(CALL, call, HAS_TYPE, (type(value),), _LABEL))


class NumberProxy:
    """Stands for the number in a register."""

    __slots__ = ("_is_pinned", "_tensor", "numbers", "register", "value")
    # NumPy's operators give way to these.
    __array_ufunc__ = None

    def __init__(self, numbers: Numbers, value: Any, register: int) -> None:
        self.numbers, self.value, self.register = numbers, value, register
        self._tensor: Tensor | None = None
        self._is_pinned = False

    def pin(self) -> Any:
        """The number, which later calls must then have too."""
        if self.numbers.is_open and not self._is_pinned:
            self._is_pinned = True
            self.numbers.steps.check(MOVE, (self.register,), SAME, (self.value,), _LABEL)
        return self.value

    def _as_operand(self) -> Any:
        """A 0-d float64 tensor that is an input of the program, or else the number."""
        numbers = self.numbers
        if not numbers.is_open or (type(self.value) is int and not abs(self) < 2**53):
            return self.pin()
        if self._tensor is None:
            exact = self if type(self.value) is float else numbers.apply(float, (self,))
            self._tensor = numbers.tracer.add_number(exact.value)
            numbers.arguments.append(exact.register)
        return self._tensor

    def __abs__(self) -> Any:
        return _combine(abs, self)

    def __bool__(self) -> bool:
        return bool(_combine(bool, self))

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Only C code, such as `sum`, brings a proxy to an operator.
        args, kwargs = _tree.tree_map(plain, (args, kwargs or {}))
        return function(*args, **kwargs)


def plain(value: Any) -> Any:
    """The number that a proxy or a symbolic size stands for, with a guard. Anything else stays."""
    kind = type(value)
    return value.pin() if kind is NumberProxy else int(value) if kind is SymInt else value


def _combine(operation: Callable[..., Any], *operands: Any) -> Any:
    numbers = next(x.numbers for x in operands if type(x) is NumberProxy)
    if numbers.is_open and all(is_numeric(x) for x in operands):
        return numbers.apply(operation, operands)
    return operation(*(x.pin() if type(x) is NumberProxy else x for x in operands))


def is_numeric(value: Any) -> bool:
    """Whether `Numbers.apply` takes it."""
    kind = type(value)
    return kind is NumberProxy or kind is bool or is_number(kind)


def use_tensors(name: str, args: list[Any], kwargs: dict[str, Any]) -> None:
    """Puts 0-d tensors in place of an operator's proxies, where that gives the same result."""
    name = name.strip("_")
    name = name[1:] if name[0] in "ri" and name[1:] in _TAKE_TENSORS else name
    given = (*args, *kwargs.values())
    tensors = [x for x in given if issubclass(type(x), Tensor)]
    is_listed = name in _TAKE_TENSORS or name in _SCALES
    if not is_listed or any(map(_internal._overrides_functions, tensors)):
        return
    values = tensors[1:] if name == "where" else tensors[:1] if "fill" in name else tensors
    # A float promotes a tensor of integers. An int does not, and neither does a fill.
    has_int = any(type(x) is NumberProxy and type(x.value) is int for x in given)
    promotes = "fill" not in name and not has_int
    dtypes = {_functions.result_type(x, 1.0) if promotes else x.dtype for x in values}
    if len(dtypes) != 1 or not dtypes <= {float32, float64}:
        return
    (dtype,) = dtypes

    def operand(proxy: NumberProxy) -> Any:
        x = proxy._as_operand()
        return x.to(dtype) if type(x) is Tensor else x

    scale = _SCALES.get(name, "")
    if (
        type(kwargs.get(scale)) is NumberProxy
        and len(args) > 1
        and issubclass(type(args[1]), Tensor)
    ):
        if all(x.dtype == dtype for x in tensors):
            args[1], kwargs[scale] = args[1] * operand(kwargs[scale]), 1
    if name in _TAKE_TENSORS:
        args[:] = [operand(x) if type(x) is NumberProxy else x for x in args]
        for key, x in kwargs.items():
            if type(x) is NumberProxy and key != scale:
                kwargs[key] = operand(x)


def _define_operators() -> None:
    def traced(operation: Any) -> Any:
        return lambda *operands: _combine(operation, *operands)

    def reflected(operation: Any) -> Any:
        return lambda self, other: _combine(operation, other, self)

    def by_value(operation: Any) -> Any:
        return lambda *operands: operation(*map(plain, operands))

    methods: dict[str, Any] = {}
    for name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
        operation = getattr(operator, f"__{name}__")
        methods |= {name: traced(operation), f"r{name}": reflected(operation)}
    for name in "neg pos invert eq ne lt le gt ge".split():
        methods[name] = traced(getattr(operator, name))
    for function in (int, float, complex, operator.index, round, divmod, hash, repr, str, format):
        methods[function.__name__] = by_value(function)
    for rounding in (math.floor, math.ceil, math.trunc):
        methods[rounding.__name__] = by_value(rounding)
    for name, method in methods.items():
        setattr(NumberProxy, f"__{name}__", method)


_define_operators()


_tree.LEAF_TYPES.add(NumberProxy)
