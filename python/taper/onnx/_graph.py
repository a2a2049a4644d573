"""An ONNX graph as it is written, with the helpers that the rules share.

Inside a graph every tensor is bool, int32, int64, float32 or float64, for which runtimes have
nearly all kernels. A narrower dtype is held in a wider one, and rounded after each operation.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from onnx import TensorProto, helper, numpy_helper

# As in a file: a number, a symbol's name, or a list of an operation and its operands.
Size = Any

CODES = {
    "bool": TensorProto.BOOL,
    "uint8": TensorProto.UINT8,
    "int8": TensorProto.INT8,
    "int16": TensorProto.INT16,
    "int32": TensorProto.INT32,
    "int64": TensorProto.INT64,
    "uint64": TensorProto.UINT64,
    "float16": TensorProto.FLOAT16,
    "bfloat16": TensorProto.BFLOAT16,
    "float32": TensorProto.FLOAT,
    "float64": TensorProto.DOUBLE,
}
_WIDER = dict.fromkeys(["uint8", "int8", "int16"], "int32")
_WIDER |= dict.fromkeys(["float16", "bfloat16"], "float32")


def held_as(dtype: str) -> str:
    """The dtype that holds this one inside a graph."""
    return _WIDER.get(dtype, dtype)


class Var(NamedTuple):
    """A value. `fill` is a 0-d one that all of its elements equal, if that is known.

    `number` is set for a 0-d constant.
    """

    name: str
    dtype: str
    shape: list[Size]
    fill: str | None = None
    number: float | None = None


def product(sizes: Sequence[Size]) -> Size:
    """The product of sizes."""
    number = int(numpy.prod([size for size in sizes if isinstance(size, int)], dtype=object))
    others = [size for size in sizes if not isinstance(size, int)]
    return ["mul", number, *others] if others and number else number


def affine(start: Size, step: int, count: Size) -> Size:
    """start + step * count."""
    if isinstance(start, int) and isinstance(count, int):
        return start + step * count
    return ["add", start, ["mul", step, count]]


def value_info(name: str, dtype: str, shape: Sequence[int | str | None]) -> Any:
    """A value's name and type, as a graph declares them."""
    return helper.make_tensor_value_info(name, CODES[dtype], shape)


class Graph:
    """Nodes in order. A subgraph sees the values of the graphs around it."""

    def __init__(self, opset: int, outer: "Graph | None" = None) -> None:
        self.opset = opset
        self.nodes: list[Any] = []
        self._numbers: Any = outer._numbers if outer else itertools.count()
        # Constants and sizes that have been made, and the symbols' values.
        self.known: dict[Any, str] = dict(outer.known) if outer else {}

    def fresh(self) -> str:
        """A name that is new. Users' names may not start as it does."""
        return f"/{next(self._numbers)}"

    def needs(self, opset: int) -> None:
        """Raises if the model's opset is older."""
        if self.opset < opset:
            raise NotImplementedError(f"it needs an opset_version of {opset}, got {self.opset}")

    def many(self, kind: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        """Adds a node, and returns its outputs."""
        outputs = [self.fresh() for _ in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, **attributes))
        return outputs

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        """Adds a node with one output."""
        return self.many(kind, inputs, 1, **attributes)[0]

    def constant(self, value: Any, dtype: str = "int64") -> str:
        """A number, or a list of numbers."""
        key = dtype, repr(value)
        if key not in self.known:
            array = numpy.array(value, held_as(dtype))
            self.known[key] = self.op("Constant", value=numpy_helper.from_array(array))
        return self.known[key]

    def cast(self, x: str, dtype: str) -> str:
        """To just this dtype."""
        return self.op("Cast", x, to=CODES[dtype])

    def rounded(self, x: str, dtype: str) -> str:
        """A value in the dtype that holds `dtype`, rounded to that."""
        return x if dtype == held_as(dtype) else self.cast(self.cast(x, dtype), held_as(dtype))

    def number(self, x: Var) -> str:
        """The value, with bools as int32."""
        return self.cast(x.name, "int32") if x.dtype == "bool" else x.name

    def result(self, x: str, dtype: str) -> str:
        """The inverse of `number`, rounded."""
        return self.cast(x, "bool") if dtype == "bool" else self.rounded(x, dtype)

    def size(self, size: Size) -> str:
        """A size as an int64 vector of one element."""
        if isinstance(size, int):
            return self.constant([size])
        key = size if isinstance(size, str) else repr(size)
        if key not in self.known:
            self.known[key] = self._compute(size[0], [self.size(each) for each in size[1:]])
        return self.known[key]

    def _compute(self, kind: str, operands: list[str]) -> str:
        a, b = operands[:2]
        if kind == "floordiv":
            return self.op("Div", self.op("Sub", a, self.op("Mod", a, b)), b)
        if kind == "broadcast":
            return self.op("Where", self.op("Equal", a, self.size(1)), b, a)
        for b in operands[1:]:
            a = self.op(kind.capitalize(), a, b)
        return a

    def scalar(self, size: Size) -> str:
        """A size as a 0-d int64."""
        return self.constant(size) if isinstance(size, int) else self.reshape(self.size(size), [])

    def shape(self, sizes: Sequence[Size]) -> str:
        """Sizes as an int64 vector."""
        if all(isinstance(size, int) for size in sizes):
            return self.constant(list(sizes))
        key = "shape", repr(sizes)
        if key not in self.known:
            self.known[key] = self.op("Concat", *map(self.size, sizes), axis=0)
        return self.known[key]

    def reshape(self, x: str, shape: Sequence[Size]) -> str:
        """The same elements in this shape."""
        return self.op("Reshape", x, self.shape(shape), allowzero=1)

    def expand(self, x: str, shape: Sequence[Size]) -> str:
        """Broadcast against this shape."""
        return self.op("Expand", x, self.shape(shape))

    def transpose(self, x: str, order: Sequence[int]) -> str:
        """Axis i of the result is axis `order[i]`."""
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(order))

    def merge(self, x: Var, groups: Sequence[Sequence[int]]) -> str:
        """One axis for each group of x's axes."""
        moved = self.transpose(x.name, [axis for group in groups for axis in group])
        if all(len(group) == 1 for group in groups):
            return moved
        return self.reshape(moved, [product([x.shape[axis] for axis in group]) for group in groups])

    def split(self, x: str, shape: Sequence[Size], order: Sequence[int]) -> str:
        """The inverse of `merge`: x has the axes of `shape` in this order."""
        apart = self.reshape(x, [shape[axis] for axis in order])
        return self.transpose(apart, [list(order).index(axis) for axis in range(len(order))])

    def slice(self, x: str, axis: int, start: Size, end: Size, step: int = 1) -> str:
        """A range along one axis."""
        return self.op("Slice", x, *map(self.size, (start, end, axis, step)))

    def reverse(self, x: str, axis: int) -> str:
        """In the opposite order along one axis."""
        return self.slice(x, axis, -1, -(2**63), -1)

    def positions(self, length: Size, axis: int = 0, rank: int = 1) -> str:
        """0, 1, ..., along one of `rank` axes."""
        counted = self.op("Range", self.constant(0), self.scalar(length), self.constant(1))
        shape = [length if each == axis else 1 for each in range(rank)]
        return counted if rank == 1 else self.reshape(counted, shape)

    def reduce(self, kind: str, x: str, axes: Sequence[int], keepdim: bool = False) -> str:
        """A reduction. With no axes it is over all of them."""
        if kind == "ReduceSum" or self.opset >= 18:
            listed = [self.constant(list(axes))] if axes else []
            return self.op(kind, x, *listed, keepdims=int(keepdim))
        return self.op(kind, x, keepdims=int(keepdim), **({"axes": list(axes)} if axes else {}))

    def count_false(self, holds: str) -> str:
        """How many elements are false, as a 0-d int64."""
        return self.reduce("ReduceSum", self.cast(self.op("Not", holds), "int64"), [])

    def require(self, holds: str, message: str) -> None:
        """ONNX has no assertion, but an index out of range is an error, which names its node."""
        self.op("Gather", self.constant([0]), self.count_false(holds))
        self.nodes[-1].name = f"{message} {self.fresh()}"

    def finish(self, inputs: Sequence[Var], outputs: Sequence[Var]) -> Any:
        """This as a subgraph."""

        def declared(x: Var, name: str) -> Any:
            sizes = [size if isinstance(size, int) else None for size in x.shape]
            return value_info(name, held_as(x.dtype), sizes)

        results = [declared(y, self.op("Identity", y.name)) for y in outputs]
        return helper.make_graph(
            self.nodes, self.fresh(), [declared(x, x.name) for x in inputs], results
        )
