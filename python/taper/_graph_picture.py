"""A graph as an SVG picture, which needs no Graphviz."""

from html import escape
from typing import NamedTuple

from ._graph_nodes import Node, Variable

Variables = tuple[Variable, ...]

_LETTER_WIDTH, _BOX_HEIGHT, _ROW_HEIGHT, _GAP = 7.3, 38, 66, 16
_MAX_NODES = 500


class _Box(NamedTuple):
    title: str
    detail: str
    sources: list[int]
    row: int
    is_end: bool

    @property
    def width(self) -> float:
        return _LETTER_WIDTH * max(len(self.title), len(self.detail)) + _GAP


def _types(variables: Variables) -> str:
    return ", ".join(f"{v.dtype._name}[{', '.join(map(str, v.shape))}]" for v in variables)


def _boxes(arguments: Variables, nodes: tuple[Node, ...], results: Variables) -> list[_Box]:
    boxes: list[_Box] = []
    makers: dict[str, int] = {}

    def add(title: str, inputs: Variables, outputs: Variables, is_end: bool) -> None:
        sources = [makers[v.name] for v in inputs if v.name in makers]
        title = " ".join([title, *(v.name for v in inputs if v.name not in makers)])
        makers.update((v.name, len(boxes)) for v in outputs)
        row = max((boxes[source].row + 1 for source in sources), default=0)
        boxes.append(_Box(title, _types(outputs), sources, row, is_end))

    for variable in arguments:
        add(variable.name, (), (variable,), True)
    for node in nodes[:_MAX_NODES]:
        add(f"{node.op} {node.attributes}"[:48].strip(), node.inputs, node.outputs, False)
    if len(nodes) > _MAX_NODES:
        add(f"{len(nodes) - _MAX_NODES} more nodes", nodes[_MAX_NODES - 1].outputs, (), True)
    else:
        add("return", results, (), True)
    return boxes


def draw(arguments: Variables, nodes: tuple[Node, ...], results: Variables) -> str:
    """Each node goes one row below its last operand, and as near as fits to their middle."""
    boxes = _boxes(arguments, nodes, results)
    middles: list[float] = []
    row_ends: dict[int, float] = {}
    edges, shapes = [], []
    for box in boxes:
        wanted = sum(middles[source] for source in box.sources) / max(len(box.sources), 1)
        x = max(wanted, row_ends.get(box.row, 0) + _GAP + box.width / 2)
        y = _GAP + box.row * _ROW_HEIGHT
        middles.append(x)
        row_ends[box.row] = x + box.width / 2
        for source in box.sources:
            x0, y0 = middles[source], _GAP + boxes[source].row * _ROW_HEIGHT + _BOX_HEIGHT
            edges.append(f'<path d="M{x0:.0f} {y0} C{x0:.0f} {y} {x:.0f} {y0} {x:.0f} {y}"/>')
        shapes.append(
            f'<rect x="{x - box.width / 2:.0f}" y="{y}" width="{box.width:.0f}" rx="6" '
            f'height="{_BOX_HEIGHT}" fill="{"#dbeafe" if box.is_end else "#f8fafc"}" '
            f'stroke="#64748b"/><text x="{x:.0f}" y="{y + 16}">{escape(box.title)}</text>'
            f'<text x="{x:.0f}" y="{y + 31}" fill="#475569">{escape(box.detail)}</text>'
        )
    width, height = max(row_ends.values()) + _GAP, (max(row_ends) + 1) * _ROW_HEIGHT
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="monospace" font-size="12" text-anchor="middle">'
        f'<g fill="none" stroke="#94a3b8">{"".join(edges)}</g>{"".join(shapes)}</svg>'
    )
