"""Where a sparse matrix has entries, as a picture for notebooks."""

from collections.abc import Sequence

from ._C import Tensor, _functions

# A larger matrix is drawn in blocks, each marked if it holds an entry.
_MAX_CELLS = 200
_SIDE = 400


def picture(indices: Tensor, shape: Sequence[int]) -> str:
    """SVG for the entries at these coordinates."""
    block = -(-max(*shape, 1) // _MAX_CELLS)
    rows, columns = (max(-(-size // block), 1) for size in shape)
    cell = min(_SIDE // max(rows, columns), 20)
    marked = _functions.unique(indices[0] // block * columns + indices[1] // block).tolist()
    path = "".join(f"M{place % columns} {place // columns}h1v1h-1z" for place in marked)
    width, height = columns * cell, rows * cell
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{max(width, 280) + 2}" '
        f'height="{height + 22}" font-family="sans-serif" font-size="12">'
        f'<rect x="0.5" y="0.5" width="{width + 1}" height="{height + 1}" fill="white" '
        'stroke="gray"/>'
        f'<path transform="translate(1 1) scale({cell})" fill="steelblue" d="{path}"/>'
        f'<text y="{height + 17}" fill="gray">{shape[0]:,} &#215; {shape[1]:,}, '
        f"{indices.shape[1]:,} entries</text></svg>"
    )
