"""A program has a further case for each dynamic size that may be 1, and an ONNX model one graph.

Where the general graph does the same work at that size, it serves. Otherwise the model branches.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ._convert import Converter, Json, branch
from ._graph import Graph, Size, Var

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
}
_RELATIONS = {"equal": operator.eq, "not_equal": operator.ne, "at_most": operator.le}
_REARRANGES = {"reshape", "permute", "broadcast", "copy", "stop_gradient"}
_KEEPS_ONE = {"sum", "prod", "amax", "amin", "slice"}


def _evaluate(size: Size, symbols: dict[str, int]) -> int:
    if isinstance(size, list):
        return functools.reduce(_ARITHMETIC[size[0]], [_evaluate(x, symbols) for x in size[1:]])
    return symbols[size] if isinstance(size, str) else int(size)


def _work(graph: Json, symbols: dict[str, int], names: dict[Any, int]) -> list[Any]:
    """For each output, its shape and a name for the work that makes it, whatever axes of size 1
    that has on the way."""

    def name(*parts: Any) -> int:
        return names.setdefault(parts, len(names))

    def shape_of(kind: Any) -> tuple[int, ...]:
        return tuple(_evaluate(size, symbols) for size in kind[1])

    # A number is its own name.
    made: int | str
    values: list[tuple[Any, tuple[int, ...]]] = [
        (name("input", i), shape_of(kind)) for i, kind in enumerate(graph["inputs"])
    ]
    for node in graph["nodes"]:
        op, a = node["op"], node.get("attributes", {})
        if op == "check_sizes" and not _RELATIONS[a["relation"]](
            *[_evaluate(a[k], symbols) for k in ("left", "right")]
        ):
            raise LookupError
        given = [values[i] for i in node.get("inputs", ())]
        detail: list[Any] = [
            a.get(k) for k in ("function", "order", "descending", "combine", "reverse")
        ]
        detail += [
            node.get("tensor"),
            *[_evaluate(size, symbols) or None for size in a.get("start", ())],
        ]
        detail += [tuple(_work(body, symbols, names)) for body in node.get("bodies", ())]
        number = node.get(
            "value", a.get("value", _evaluate(a["size"], symbols) if op == "size_value" else None)
        )
        for j, kind in enumerate(node["types"]):
            shape = shape_of(kind)
            if op == "convert" and isinstance(given[0][0], str) and "float" in kind[0]:
                made = given[0][0]
            elif number is not None:
                made = repr(float(number))
            elif op in _REARRANGES or (
                op in _KEEPS_ONE and math.prod(shape) == math.prod(given[0][1]) and not any(detail)
            ):
                made = given[0][0]
            else:
                own = tuple(each for each in detail if each is not None)
                made = name(op, j, kind[0], own, tuple(x[0] for x in given))
            values.append((made, shape))
    return [values[i] for i in graph["outputs"]]


def _does_the_same(general: Json, special: Json) -> bool:
    own = {d["symbol"]: d["example"] for d in special["dimensions"]}
    symbols = {}
    for wide, narrow in zip(general["graph"]["inputs"], special["graph"]["inputs"]):
        for size, given in zip(wide[1], narrow[1]):
            if isinstance(size, str):
                symbols[size] = _evaluate(given, own)
            elif isinstance(size, int) and size != given:
                return False
    names: dict[Any, int] = {}
    try:
        return _work(general["graph"], symbols, names) == _work(special["graph"], own, names)
    except (LookupError, ZeroDivisionError):
        # A size depends on data, or breaks a guard.
        return False


def _bind_symbols(g: Graph, case: Json, sizes: dict[tuple[int, int], str]) -> None:
    # Each case has its own meaning for the symbols' names.
    g.known = {
        key: name for key, name in g.known.items() if isinstance(key, tuple) and key[0] != "shape"
    }
    for (i, axis), name in sizes.items():
        if isinstance(size := case["graph"]["inputs"][i][1][axis], str):
            g.known.setdefault(size, name)


def _suits(g: Graph, case: Json, sizes: dict[tuple[int, int], str]) -> str:
    _bind_symbols(g, case, sizes)
    wanted = [g.size(case["graph"]["inputs"][i][1][axis]) for i, axis in sizes]
    tests = [g.op("Equal", a, b) for a, b in zip(sizes.values(), wanted)]
    for each in case["dimensions"]:
        tests.append(g.op("LessOrEqual", g.size(each["min"]), g.size(each["symbol"])))
        if each["max"] < 2**63 - 1:
            tests.append(g.op("LessOrEqual", g.size(each["symbol"]), g.size(each["max"])))
    return functools.reduce(functools.partial(g.op, "And"), tests)


def dynamic_axes(cases: Sequence[Json]) -> list[tuple[int, int]]:
    """Each input and axis whose size is not the same in every call."""
    shapes = [[kind[1] for kind in case["graph"]["inputs"]] for case in cases]
    return [
        (i, axis)
        for i, shape in enumerate(shapes[0])
        for axis, size in enumerate(shape)
        if not isinstance(size, int) or any(other[i][axis] != size for other in shapes)
    ]


def convert_cases(
    g: Graph, converter: Converter, cases: Sequence[Json], inputs: Sequence[str]
) -> tuple[list[Var], bool]:
    """The outputs, and whether one graph computes them."""
    sizes = {
        (i, axis): g.op("Gather", g.op("Shape", inputs[i]), g.constant([axis]))
        for i, axis in dynamic_axes(cases)
    }
    apart = [case for case in cases[1:] if not _does_the_same(cases[0], case)]
    if sizes:
        fits = functools.reduce(
            functools.partial(g.op, "Or"), [_suits(g, case, sizes) for case in cases]
        )
        g.require(fits, "the model was not exported for inputs of these sizes")

    def convert(inner: Graph, case: Json) -> list[Var]:
        _bind_symbols(inner, case, sizes)
        return converter.graph(inner, case["graph"], inputs)

    def choose(inner: Graph, rest: Sequence[Json]) -> list[Var]:
        if not rest:
            return convert(inner, cases[0])
        suits = _suits(inner, rest[0], sizes)
        return branch(inner, suits, lambda h: convert(h, rest[0]), lambda h: choose(h, rest[1:]))

    return choose(g, apart), not apart
