"""The rules for windows, gathers, scatters and sorting."""

import functools
from collections.abc import Sequence
from typing import Any

from ._graph import Graph, Size, Var, affine, held_as, product

Attributes = dict[str, Any]


def _combination(g: Graph, start: Size, terms: Sequence[tuple[Size, int, Size]], rank: int) -> str:
    """`start`, plus for each (length, axis, step) the positions along that axis times the step."""
    total = g.scalar(start)
    for length, axis, step in terms:
        total = g.op("Add", total, g.op("Mul", g.positions(length, axis, rank), g.scalar(step)))
    return total


def _strides(shape: Sequence[Size]) -> list[Size]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]


def _flat_window(g: Graph, base: Sequence[Size], window: Attributes) -> str:
    """Where each element of the window is in the flattened base."""
    strides, shape = _strides(base), window["shape"]
    start: Size = 0
    for first, stride in zip(window["start"], strides):
        start = affine(start, 1, product([first, stride]))
    terms = [(shape[v], v, product([step, strides[b]])) for v, b, step in window["terms"]]
    return g.expand(_combination(g, start, terms, len(shape)), shape)


def window(g: Graph, out: Var, a: Attributes, x: Var) -> str:
    """A slice. Axis by axis, unless it is a diagonal."""
    terms = [term for term in a["terms"] if term[2] != 0 and out.shape[term[0]] != 1]
    if len({view for view, _, _ in terms}) < len(terms):
        return g.op("Gather", g.reshape(x.name, [product(x.shape)]), _flat_window(g, x.shape, a))
    value = x.name
    for axis in reversed(range(len(x.shape))):
        start, own = a["start"][axis], [(out.shape[v], step) for v, b, step in terms if b == axis]
        if len(own) > 1:
            steps = [(length, i, step) for i, (length, step) in enumerate(own)]
            value = g.op("Gather", value, _combination(g, start, steps, len(own)), axis=axis)
            continue
        length, step = own[0] if own else (1, 1)
        lowest = start if step > 0 else affine(affine(start, step, length), -step, 1)
        if (lowest, length, abs(step)) != (0, x.shape[axis], 1):
            value = g.slice(value, axis, lowest, affine(lowest, abs(step), length), abs(step))
        value = value if step > 0 else g.reverse(value, axis)
    order = [view for view, _, _ in sorted(terms, key=lambda term: term[1])]
    repeated = [axis for axis in range(len(out.shape)) if axis not in order]
    if not repeated and order == [base for _, base, _ in terms] == list(range(len(x.shape))):
        return value
    sizes = [1 if axis in repeated else size for axis, size in enumerate(out.shape)]
    value = g.split(value, sizes, order + repeated)
    return value if sizes == out.shape else g.expand(value, out.shape)


def _scatter_flat(g: Graph, base: Var, places: str, source: Var, combine: str) -> str:
    def flat(x: str, shape: Sequence[Size]) -> str:
        return g.reshape(x, [product(shape)])

    def scatter(into: str, values: str, reduction: str) -> str:
        g.needs({"none": 0, "add": 16, "mul": 16}.get(reduction, 18))
        operands = flat(into, base.shape), flat(places, source.shape), flat(values, source.shape)
        options = {} if reduction == "none" else {"reduction": reduction}
        return g.reshape(g.op("ScatterElements", *operands, **options), base.shape)

    if combine == "assign":
        return scatter(base.name, source.name, "none")
    reduction = {"sum": "add", "prod": "mul"}.get(combine, combine)
    result = scatter(g.number(base), g.number(source), reduction)
    if combine in ("max", "min") and "float" in base.dtype:
        zero = g.constant(0, base.dtype)
        nans = [g.op("Where", g.op("IsNaN", x.name), x.name, zero) for x in (base, source)]
        result = g.op("Add", result, scatter(nans[0], nans[1], "add"))
    return g.result(result, base.dtype)


def update_slice(g: Graph, out: Var, a: Attributes, base: Var, update: Var) -> str:
    """Padding, or else a scatter."""
    is_box = a["terms"] == [[axis, axis, 1] for axis in range(len(base.shape))]
    if base.fill and is_box and len(update.shape) == len(base.shape) > 0 and not a["adds"]:
        ends = [affine(start, 1, size) for start, size in zip(a["start"], update.shape)]
        after = [affine(size, -1, end) for size, end in zip(base.shape, ends)]
        return g.op("Pad", update.name, g.shape([*a["start"], *after]), base.fill)
    places = _flat_window(g, base.shape, a)
    return _scatter_flat(g, base, places, update, "sum" if a["adds"] else "assign")


def _checked(g: Graph, a: Attributes, index: Var, size: Size, outside: Size) -> str:
    """As a vector of positions from 0, with `outside` for those that are out of range."""
    flat, zero = g.reshape(index.name, [product(index.shape)]), g.constant(0)
    if a["wrap_negative"]:
        flat = g.op("Where", g.op("Less", flat, zero), g.op("Add", flat, g.scalar(size)), flat)
    fits = g.op("And", g.op("LessOrEqual", zero, flat), g.op("Less", flat, g.scalar(size)))
    return g.op("Where", fits, flat, g.scalar(outside))


def _flat_index(
    g: Graph, a: Attributes, x: Var, indices: Sequence[Var], axes: Sequence[int]
) -> str:
    """Positions in x's `axes`, flattened. An index that is out of range gives one past the end."""
    sizes, rank = [x.shape[axis] for axis in axes], len(x.shape)
    given, terms = dict(zip(a["axes"], indices)), []
    for axis, size, stride in zip(axes, sizes, _strides(sizes)):
        if axis in given:
            index = g.reshape(_checked(g, a, given[axis], size, product(sizes)), given[axis].shape)
        elif size != 1:
            index = g.positions(size, axis, rank)
        else:
            continue
        terms.append(index if stride == 1 else g.op("Mul", index, g.scalar(stride)))
    return functools.reduce(functools.partial(g.op, "Add"), terms)


def gather(g: Graph, out: Var, a: Attributes, x: Var, *indices: Var) -> str:
    """The axes along which no index varies are taken whole, as rows."""
    every = range(len(x.shape))
    whole = [d for d in every if d not in a["axes"] and all(i.shape[d] == 1 for i in indices)]
    looked_up = [axis for axis in every if axis not in whole]
    places = _flat_index(g, a, x, indices, looked_up)
    if whole and max(whole) < min(looked_up):
        # Columns, without two transposes.
        shape = [product([out.shape[d] for d in group]) for group in (whole, looked_up)]
        places = g.expand(g.reshape(places, [1, shape[1]]), shape)
        columns = g.op("GatherElements", g.merge(x, [whole, looked_up]), places, axis=1)
        return g.reshape(columns, out.shape)
    rows = g.op("Gather", g.merge(x, [looked_up, whole]), places)
    return g.split(rows, out.shape, looked_up + whole)


def scatter(g: Graph, out: Var, a: Attributes, base: Var, source: Var, *indices: Var) -> str:
    """Element by element."""
    places = _flat_index(g, a, base, indices, range(len(base.shape)))
    return _scatter_flat(g, base, g.expand(places, source.shape), source, a["combine"])


def extreme_position(kind: str, g: Graph, out: Var, a: Attributes, x: Var) -> str:
    """The first NaN comes before any number."""
    groups = [[axis] for axis in range(len(x.shape)) if axis not in a["axes"]] + [a["axes"]]
    rows = g.merge(x._replace(name=g.number(x)), groups)
    found = g.op(kind, rows, axis=len(groups) - 1, keepdims=0)
    if "float" in x.dtype:
        nans = g.cast(g.op("IsNaN", rows), "uint8")
        has_nan = g.cast(g.reduce("ReduceMax", nans, [len(groups) - 1]), "bool")
        found = g.op(
            "Where", has_nan, g.op("ArgMax", nans, axis=len(groups) - 1, keepdims=0), found
        )
    return g.reshape(found, out.shape)


def argsort(g: Graph, out: Var, a: Attributes, x: Var) -> str:
    """TopK is stable, but has no place for NaN, which belongs after infinity."""
    axis = a["axis"]

    def top(keys: str, count: Size) -> str:
        return g.many("TopK", [keys, g.size(count)], 2, axis=axis, largest=int(a["descending"]))[1]

    if "float" not in x.dtype:
        return top(g.number(x), a["count"])
    is_nan, infinity = g.op("IsNaN", x.name), g.constant(float("inf"), "float64")
    if held_as(x.dtype) == "float32":
        finite = g.op("Min", g.cast(x.name, "float64"), g.constant(1e300, "float64"))
        return top(g.op("Where", is_nan, infinity, finite), a["count"])
    order = top(g.op("Where", is_nan, infinity, x.name), x.shape[axis])
    nans = g.op("GatherElements", g.cast(is_nan, "int32"), order, axis=axis)
    return g.op("GatherElements", order, top(nans, a["count"]), axis=axis)
