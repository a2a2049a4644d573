"""One rule for each primitive that ONNX has. The others arrive decomposed into these.

A rule takes the graph, its output's type, its attributes and its operands.
"""

import functools
from collections.abc import Callable
from typing import Any

from . import _indexing, _products
from ._graph import Graph, Var, held_as, product

Attributes = dict[str, Any]
Rule = Callable[..., str]


def number_of(stored: Any) -> Any:
    """A number as a file has it."""
    return float(stored) if isinstance(stored, str) else stored


def _direct(kind: str, g: Graph, out: Var, a: Attributes, *operands: Var) -> str:
    if kind in ("Floor", "Round") and "float" not in out.dtype:
        return operands[0].name
    value = g.op(kind, *map(g.number, operands))
    return value if kind in ("Equal", "Less", "LessOrEqual") else g.result(value, out.dtype)


def _bitwise(kind: str, g: Graph, out: Var, a: Attributes, *operands: Var) -> str:
    names = [x.name for x in operands]
    if out.dtype == "bool":
        return g.op(kind, *names)
    g.needs(18)
    return g.rounded(g.op("Bitwise" + kind, *names), out.dtype)


def _convert(g: Graph, out: Var, a: Attributes, x: Var) -> str:
    # As in taper, a number reaches a narrow integer through int64, and wraps.
    wraps = "float" in x.dtype and "int" in out.dtype
    return g.rounded(
        g.cast(g.cast(x.name, "int64") if wraps else x.name, held_as(out.dtype)), out.dtype
    )


def _divide(g: Graph, out: Var, a: Attributes, x: Var, y: Var) -> str:
    if "float" in out.dtype:
        return g.rounded(g.op("Div", x.name, y.name), out.dtype)
    if y.number is not None and y.number > 0:
        return g.op("Div", x.name, y.name)
    # Neither 0 nor -1 reaches the division, where they may trap.
    is_zero, flips = (g.op("Equal", y.name, g.constant(k, out.dtype)) for k in (0, -1))
    g.require(g.op("Not", is_zero), "div: an integer divisor is zero")
    safe = g.op("Where", g.op("Or", is_zero, flips), g.constant(1, out.dtype), y.name)
    return g.rounded(
        g.op("Where", flips, g.op("Neg", x.name), g.op("Div", x.name, safe)), out.dtype
    )


def _fmod(g: Graph, out: Var, a: Attributes, x: Var, y: Var) -> str:
    if "float" in out.dtype:
        return g.rounded(g.op("Mod", x.name, y.name, fmod=1), out.dtype)
    multiple = g.op("Mul", _divide(g, out, a, x, y), y.name)
    return g.rounded(g.op("Sub", x.name, multiple), out.dtype)


def _shift(is_left: bool, g: Graph, out: Var, a: Attributes, x: Var, count: Var) -> str:
    """BitShift takes only unsigned types. A negative x shifts right as -1 - x does."""
    value, by, zero = g.cast(x.name, "int64"), g.cast(count.name, "int64"), g.constant(0)
    is_negative = g.op("Less", value, zero)

    def folded(z: str) -> str:
        return z if is_left else g.op("Where", is_negative, g.op("Sub", g.constant(-1), z), z)

    fits = g.op("And", g.op("LessOrEqual", zero, by), g.op("Less", by, g.constant(64)))
    operands = [g.cast(z, "uint64") for z in (folded(value), g.op("Where", fits, by, zero))]
    shifted = g.cast(g.op("BitShift", *operands, direction="LEFT" if is_left else "RIGHT"), "int64")
    return g.rounded(
        g.cast(folded(g.op("Where", fits, shifted, zero)), held_as(out.dtype)), out.dtype
    )


def _where(g: Graph, out: Var, a: Attributes, condition: Var, x: Var, y: Var) -> str:
    return g.result(g.op("Where", condition.name, g.number(x), g.number(y)), out.dtype)


def _reduction(kind: str, g: Graph, out: Var, a: Attributes, x: Var) -> str:
    if kind == "ReduceSum" and "int" in x.dtype:
        # ONNX Runtime's ReduceSum adds integers as doubles.
        kept = [axis for axis in range(len(x.shape)) if axis not in a["axes"]]
        ones = g.expand(g.constant(1, x.dtype), [product([x.shape[axis] for axis in a["axes"]])])
        total = g.op("MatMul", g.merge(x, [kept, a["axes"]]), ones)
        return g.rounded(g.reshape(total, out.shape), out.dtype)
    value = g.reduce(kind, g.number(x), a["axes"], a["keepdim"])
    if x.dtype == "bool" and kind == "ReduceMax":
        return g.op("Less", g.constant(0, "int32"), value)
    if kind in ("ReduceMax", "ReduceMin") and "float" in x.dtype:
        # Runtimes differ in what these do with a NaN.
        nans = g.reduce(
            "ReduceMax", g.cast(g.op("IsNaN", x.name), "uint8"), a["axes"], a["keepdim"]
        )
        value = g.op("Where", g.cast(nans, "bool"), g.constant(float("nan"), x.dtype), value)
    return g.result(value, out.dtype)


def _cumsum(g: Graph, out: Var, a: Attributes, x: Var) -> str:
    wide = g.cast(x.name, "float64" if "float" in x.dtype else "int64")
    total = g.op("CumSum", wide, g.constant(a["axis"]), reverse=int(a["direction"] == "backwards"))
    return g.rounded(g.cast(total, held_as(out.dtype)), out.dtype)


def fill_of(g: Graph, out: Var, a: Attributes) -> str:
    """The number of a `full` or an `empty`."""
    value = number_of(a.get("value", 0))
    exact = g.constant(value, "float64" if isinstance(value, float) else "int64")
    source = Var(exact, "float64" if isinstance(value, float) else "int64", [])
    return exact if source.dtype == out.dtype else _convert(g, out, a, source)


def _full(g: Graph, out: Var, a: Attributes) -> str:
    return g.expand(fill_of(g, out, a), out.shape) if out.shape else fill_of(g, out, a)


def _same(g: Graph, out: Var, a: Attributes, x: Var) -> str:
    return x.name


RULES: dict[str, Rule] = {
    "convert": _convert,
    "div": _divide,
    "fmod": _fmod,
    "ne": lambda g, out, a, x, y: g.op("Not", g.op("Equal", x.name, y.name)),
    "where": _where,
    "bitwise_left_shift": functools.partial(_shift, True),
    "bitwise_right_shift": functools.partial(_shift, False),
    "full": _full,
    "empty": _full,
    "iota": lambda g, out, a: g.positions(out.shape[0]),
    "size_value": lambda g, out, a: g.scalar(a["size"]),
    "reshape": lambda g, out, a, x: g.reshape(x.name, out.shape),
    "permute": lambda g, out, a, x: g.transpose(x.name, a["axes"]),
    "broadcast": lambda g, out, a, x: g.expand(x.name, out.shape),
    "concat": lambda g, out, a, *xs: g.op("Concat", *[x.name for x in xs], axis=a["axis"]),
    **dict.fromkeys(["copy", "stop_gradient", "conj"], _same),
    "slice": _indexing.window,
    "update_slice": _indexing.update_slice,
    "gather": _indexing.gather,
    "scatter": _indexing.scatter,
    "scatter_reduce": _indexing.scatter,
    "argsort": _indexing.argsort,
    "argmax": functools.partial(_indexing.extreme_position, "ArgMax"),
    "argmin": functools.partial(_indexing.extreme_position, "ArgMin"),
    "true_positions": lambda g, out, a, x: g.reshape(g.op("NonZero", x.name), out.shape),
    "cumsum": _cumsum,
    "contract": _products.contract,
    "convolution": _products.convolution,
}
_ELEMENTWISE = {
    "maximum": "Max",
    "minimum": "Min",
    "eq": "Equal",
    "lt": "Less",
    "le": "LessOrEqual",
}
_ALWAYS = "neg abs floor round sqrt exp log sin cos tanh add sub mul".split()
# ONNX Runtime has these for float32 only.
_SINGLE = "tan asin acos atan cosh acosh erf".split()
for _name in (*_ELEMENTWISE, *_ALWAYS, *_SINGLE, "pow", "sign"):
    RULES[_name] = functools.partial(_direct, _ELEMENTWISE.get(_name, _name.capitalize()))
for _name in ("not", "and", "or", "xor"):
    RULES[f"bitwise_{_name}"] = functools.partial(_bitwise, _name.capitalize())
for _name, _kind in {"sum": "Sum", "prod": "Prod", "amax": "Max", "amin": "Min"}.items():
    RULES[_name] = functools.partial(_reduction, "Reduce" + _kind)

_DTYPES = dict.fromkeys([*_SINGLE, "convolution"], ["float16", "bfloat16", "float32"])
_DTYPES["pow"] = _DTYPES["prod"] = ["float16", "bfloat16", "float32", "float64"]
_DTYPES["argmax"] = _DTYPES["argmin"] = [
    "bool",
    "int32",
    "float16",
    "bfloat16",
    "float32",
    "float64",
]
_DTYPES["sign"] = ["bool", "uint8", "int8", "int16", "int32", "int64"]

OPERATIONS = {"check", "bind_size"} | {name for name in RULES if name not in _DTYPES}
OPERATIONS |= {f"{name}:{dtype}" for name, dtypes in _DTYPES.items() for dtype in dtypes}
