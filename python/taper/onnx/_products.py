"""The rules for contractions and convolutions."""

from collections.abc import Sequence
from typing import Any

from ._graph import Graph, Size, Var, affine, product

Attributes = dict[str, Any]


def _axes(labels: Sequence[int], *groups: Sequence[int]) -> list[list[int]]:
    return [[labels.index(label) for label in group] for group in groups]


def contract(g: Graph, out: Var, a: Attributes, x: Var, y: Var) -> str:
    """One MatMul, of [batch, rows, summed] and [batch, summed, columns]."""
    left, right, result = a["left"], a["right"], a["out"]
    batch = [label for label in result if label in left and label in right]
    rows = [label for label in result if label not in right]
    columns = [label for label in result if label not in left]
    summed = [label for label in left if label not in result]
    lead = [batch] if batch else []
    first = g.merge(x._replace(name=g.number(x)), _axes(left, *lead, rows, summed))
    second = g.merge(y._replace(name=g.number(y)), _axes(right, *lead, summed, columns))
    value = g.op("MatMul", first, second)
    if (len(batch), len(rows), len(columns)) not in (
        (0, 1, 1),
        (1, 1, 1),
    ) or batch + rows + columns != result:
        value = g.split(value, out.shape, _axes(result, batch + rows + columns)[0])
    return g.result(value, out.dtype)


class _Convolution:
    """The three operands, each as [first, group and second, spatial...] and back."""

    def __init__(self, g: Graph, a: Attributes, operands: Sequence[Var]) -> None:
        self.g, self.rank = g, len(a["stride"])
        roles = a["left_role"], a["right_role"], a["out_role"]
        self.operands = dict(zip(roles, operands))
        self.labels = dict(zip(roles, (a["left"], a["right"], a["out"])))
        given = self.labels["input"], self.labels["weight"], self.labels["output"]
        sizes = {
            k: n for role in roles for k, n in zip(self.labels[role], self.operands[role].shape)
        }

        def held_by(*pattern: bool) -> list[int]:
            return [k for k in sizes if tuple(k in each for each in given) == pattern]

        self.group, self.batch = held_by(True, True, True), held_by(True, False, True)
        self.ins, self.outs = held_by(True, True, False), held_by(False, True, True)
        self.groups = product([sizes[label] for label in self.group])
        if not isinstance(self.groups, int):
            raise NotImplementedError("the number of a convolution's groups is dynamic")

    def spatial(self, role: str) -> list[Size]:
        return self.operands[role].shape[-self.rank :]

    def _groups(self, role: str, first: list[int], second: list[int]) -> list[list[int]]:
        lead = len(self.labels[role])
        return _axes(self.labels[role], first, second) + [[lead + d] for d in range(self.rank)]

    def merged(self, role: str, first: list[int], second: list[int]) -> str:
        return self.g.merge(self.operands[role], self._groups(role, first, second))

    def split(self, x: str, role: str, first: list[int], second: list[int]) -> str:
        order = [axis for group in self._groups(role, first, second) for axis in group]
        if len(first) == len(second) == 1:
            return self.g.transpose(x, [order.index(axis) for axis in range(len(order))])
        return self.g.split(x, self.operands[role].shape, order)

    def pad(self, x: str, before: Sequence[Size], after: Sequence[Size]) -> str:
        """A negative amount crops."""
        if all(size == 0 for size in (*before, *after)):
            return x
        return self.g.op("Pad", x, self.g.shape([0, 0, *before, 0, 0, *after]))


def convolution(g: Graph, out: Var, a: Attributes, x: Var, y: Var) -> str:
    """Conv or ConvTranspose. A weight's gradient is a Conv in which the output is the kernel."""
    c = _Convolution(g, a, [x, y, out])
    stride, dilation, before = a["stride"], a["dilation"], a["padding"]
    # How far the windows reach past the input's end.
    after = [
        affine(affine(affine(1 - s - d - p, s, steps), d, taps), -1, size)
        for s, d, p, size, taps, steps in zip(
            stride, dilation, before, *map(c.spatial, ("input", "weight", "output"))
        )
    ]
    options = {"strides": stride, "dilations": dilation, "group": c.groups}
    if a["out_role"] == "input":
        operands = (
            c.merged("output", c.batch, c.group + c.outs),
            c.merged("weight", c.group + c.outs, c.ins),
        )
        whole = g.op("ConvTranspose", *operands, **options)
        cropped = c.pad(whole, [-size for size in before], [affine(0, -1, size) for size in after])
        return g.rounded(c.split(cropped, "input", c.batch, c.group + c.ins), out.dtype)
    if a["out_role"] == "output":
        first, inner, kernel = c.batch, c.ins, c.merged("weight", c.group + c.outs, c.ins)
    else:
        first, inner, kernel = c.ins, c.batch, c.merged("output", c.group + c.outs, c.batch)
        options.update(strides=dilation, dilations=stride)
    image = c.merged("input", first, c.group + inner)
    # Conv leaves out the end of an input that is too short for another step.
    if all(
        isinstance(n, int) and n > -s and p >= 0
        for n, s, p in zip(after, options["strides"], before)
    ):
        options["pads"] = [*before, *[max(size, 0) for size in after]]
    else:
        image = c.pad(image, before, after)
    value = g.op("Conv", image, kernel, **options)
    return g.rounded(c.split(value, a["out_role"], first, c.group + c.outs), out.dtype)
