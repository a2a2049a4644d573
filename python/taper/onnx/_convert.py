"""From the decomposed graphs of a program, in the JSON of its file, to ONNX nodes."""

from collections.abc import Callable, Sequence
from typing import Any

from ._graph import Graph, Var
from ._rules import RULES, fill_of, number_of

Json = dict[str, Any]


class Converter:
    """`tensor` gives the value of one of the program's tensors."""

    def __init__(self, tensor: Callable[[int], str]) -> None:
        self._tensor = tensor

    def graph(self, g: Graph, graph: Json, inputs: Sequence[str]) -> list[Var]:
        """Adds the nodes, and returns the outputs."""
        values = [Var(name, *kind) for name, kind in zip(inputs, graph["inputs"])]
        for node in graph["nodes"]:
            outputs = [Var("", *kind) for kind in node["types"]]
            try:
                values += self._node(g, node, [values[i] for i in node.get("inputs", ())], outputs)
            except NotImplementedError as error:
                reason = (
                    f"in its body, {error}"
                    if "bodies" in node
                    else f"cannot be expressed in ONNX: {error}"
                )
                raise NotImplementedError(f"{node.get('origin', node['op'])}: {reason}") from None
        return [values[i] for i in graph["outputs"]]

    def _node(self, g: Graph, node: Json, operands: list[Var], outputs: list[Var]) -> list[Var]:
        op, a = node["op"], node.get("attributes", {})
        if op in ("check", "check_sizes"):
            holds = operands[0].name if operands else _relation(g, a)
            g.require(holds, f"{node.get('origin', a['op'])}: {a['reason']}")
            return []
        if "bodies" in node:
            rule = {"scan": self._scan, "while_loop": self._while, "cond": self._cond}[op]
            return [
                y._replace(name=name) for y, name in zip(outputs, rule(g, node, operands, outputs))
            ]
        out, fill = outputs[0], None
        if op == "constant" and "tensor" in node:
            name = self._tensor(node["tensor"])
        elif op == "constant":
            out = out._replace(number=number_of(node["value"]))
            name = fill = g.constant(out.number, out.dtype)
        elif op == "bind_size":
            g.known[out.shape[0]] = g.reshape(operands[0].name, [1])
            name = g.expand(g.constant(0), out.shape)
        else:
            name = RULES[op](g, out, a, *operands)
            fill = fill_of(g, out, a) if op == "full" else None
            fill = operands[0].fill if op in ("broadcast", "reshape", "copy") else fill
        return [out._replace(name=name, fill=fill)]

    def _loop(
        self,
        g: Graph,
        limits: tuple[str, str],
        state: Sequence[Var],
        step: Callable[[Graph, Var, Var, list[Var]], list[Var]],
    ) -> list[str]:
        inner = Graph(g.opset, g)
        index, goes_on = Var(g.fresh(), "int64", []), Var(g.fresh(), "bool", [])
        now = [Var(g.fresh(), x.dtype, x.shape) for x in state]
        results = step(inner, index, goes_on, now)
        body = inner.finish([index, goes_on, *now], results)
        return g.many("Loop", [*limits, *[x.name for x in state]], len(results) - 1, body=body)

    def _scan(self, g: Graph, node: Json, operands: list[Var], outputs: list[Var]) -> list[str]:
        a = node["attributes"]
        carried, varying = a["carried"], a["carried"] + a["scanned"]
        xs = [g.reverse(x.name, 0) if a["reverse"] else x.name for x in operands[carried:varying]]
        captured = [x.name for x in operands[varying : len(operands) - a["counted"]]]

        def step(inner: Graph, index: Var, goes_on: Var, now: list[Var]) -> list[Var]:
            rows = [inner.op("Gather", x, index.name) for x in xs]
            results = self.graph(inner, node["bodies"][0], [x.name for x in now] + rows + captured)
            # A Loop needs an output, even if its body only checks.
            return [goes_on, *(results or [index])]

        names = self._loop(
            g, (g.scalar(a["length"]), g.constant(True, "bool")), operands[:carried], step
        )
        # After no steps, a runtime does not know the other sizes.
        ys = [g.reshape(name, y.shape) for name, y in zip(names[carried:], outputs[carried:])]
        return names[:carried] + [g.reverse(y, 0) if a["reverse"] else y for y in ys]

    def _while(self, g: Graph, node: Json, operands: list[Var], outputs: list[Var]) -> list[str]:
        def step(inner: Graph, index: Var, goes_on: Var, now: list[Var]) -> list[Var]:
            given = [x.name for x in now + operands[len(now) :]]
            results = self.graph(inner, node["bodies"][0], given)
            return [results[0], *results]

        return self._loop(g, ("", operands[0].name), operands[: len(outputs)], step)

    def _cond(self, g: Graph, node: Json, operands: list[Var], outputs: list[Var]) -> list[str]:
        index, given, bodies = operands[0].name, [x.name for x in operands[1:]], node["bodies"]
        is_low, is_high = (
            g.op("Less", index, g.constant(0)),
            g.op("Less", g.constant(len(bodies) - 1), index),
        )
        g.require(g.op("Not", g.op("Or", is_low, is_high)), "switch: the index is out of range")

        def among(inner: Graph, first: int, end: int) -> list[Var]:
            if end - first == 1:
                return self.graph(inner, bodies[first], given) or [operands[0]]
            middle = (first + end) // 2
            is_early = inner.op("Less", index, inner.constant(middle))
            return branch(
                inner, is_early, lambda h: among(h, first, middle), lambda h: among(h, middle, end)
            )

        return [y.name for y in among(g, 0, len(bodies))]


def branch(g: Graph, holds: str, *ways: Callable[[Graph], list[Var]]) -> list[Var]:
    """The results of the first way if the condition holds, and otherwise those of the second."""
    graphs = []
    for way in ways:
        inner = Graph(g.opset, g)
        results = way(inner)
        graphs.append(inner.finish([], results))
    names = g.many("If", [holds], len(results), then_branch=graphs[0], else_branch=graphs[1])
    return [Var(name, y.dtype, y.shape) for name, y in zip(names, results)]


def _relation(g: Graph, a: Json) -> str:
    kind = "LessOrEqual" if a["relation"] == "at_most" else "Equal"
    holds = g.op(kind, g.size(a["left"]), g.size(a["right"]))
    return g.op("Not", holds) if a["relation"] == "not_equal" else holds
