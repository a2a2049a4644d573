"""Times sparse products beside PyTorch, and compiled Taylor mode beside JAX under jit.

Ratios are the peer's time over taper's, so more is better.
"""

import argparse
import contextlib
import re
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from timing import add_peer_option, installed, readable
from turns import Contender, best_times

Work = Callable[[], object]

warnings.filterwarnings("ignore", "Sparse")


def normal(t: Any, *shape: int, scale: float = 1, bits: int = 32) -> Any:
    values = np.random.default_rng(shape).standard_normal(shape) * scale
    return t.from_numpy(values.astype(f"float{bits}")) * 1


def matrix(t: Any, layout: str, side: int, per_row: int, bits: int) -> Any:
    """A square matrix with entries at random places."""
    places = t.from_numpy(np.random.default_rng(0).integers(0, side, (2, side * per_row)))
    values = normal(t, side * per_row, bits=bits)
    coo = t.sparse_coo_tensor(places, values, (side, side)).coalesce()
    return coo if layout == "coo" else coo.to_sparse_csr()


def product(t: Any, layout: str, side: int, per_row: int, width: int, bits: int = 32) -> Work:
    """A width of 1 is a vector."""
    a, b = matrix(t, layout, side, per_row, bits), normal(t, side, width, bits=bits).squeeze(1)
    return lambda: a @ b


def backward(t: Any, layout: str, side: int, per_row: int, width: int) -> Work:
    """The gradient of the dense operand."""
    a, b = matrix(t, layout, side, per_row, 32), normal(t, side, width).requires_grad_()
    output, given = t.sparse.mm(a, b), normal(t, side, width)
    return lambda: t.autograd.grad(output, b, given, retain_graph=True)


def sampled(t: Any, side: int, per_row: int, width: int) -> Work:
    a, left = matrix(t, "csr", side, per_row, 32), normal(t, side, width)
    right = normal(t, side, width).t()
    return lambda: t.sparse.sampled_addmm(a, left, right)


def network(t: Any, *widths: int) -> Callable[[Any], Any]:
    layers = [
        (normal(t, m, n, scale=m**-0.5), normal(t, n, scale=0.1))
        for m, n in zip(widths, widths[1:])
    ]

    def apply(x: Any) -> Any:
        for w, b in layers[:-1]:
            x = t.tanh(x @ w + b)
        return x @ layers[-1][0] + layers[-1][1]

    return apply


def formula(t: Any) -> Callable[[Any], Any]:
    return lambda x: t.exp(t.sin(x)) / t.sqrt(1 + x * x) * t.log(2 + t.cos(x))


def jet(t: Any, f: Callable[[Any], Any], *shape: int) -> Work:
    """Six derivatives along a curve."""
    if t.__name__ == "taper":
        expand = t.func.jet
    else:
        from jax.experimental.jet import jet as expand  # type: ignore[import-not-found, no-redef]
    compiled = t.compile(lambda x, series: expand(f, (x,), (series,)))
    x, series = normal(t, *shape), [normal(t, *shape, scale=1 / k) for k in range(1, 7)]
    return lambda: compiled(x, series)


def laplacian(t: Any, points: int, *widths: int) -> Work:
    f, x = network(t, *widths), normal(t, points, widths[0])

    def by_hessian(point: Any) -> Any:
        return t.trace(t.func.hessian(lambda y: f(y)[0])(point))

    one = t.func.laplacian(lambda y: f(y)[0]) if t.__name__ == "taper" else by_hessian
    compiled = t.compile(t.func.vmap(one))
    return lambda: compiled(x)


SIZES = [(1000, 10), (10_000, 100), (100_000, 10)]
CASES = {
    "torch": [
        *(
            f"product(t, {layout!r}, {side}, {per_row}, {width})"
            for layout in ("csr", "coo")
            for side, per_row in SIZES
            for width in (1, 8, 64)
        ),
        *(f"product(t, 'csr', 10_000, 20, {width}, bits=64)" for width in (1, 3, 100)),
        *(f"backward(t, {layout!r}, 10_000, 20, 64)" for layout in ("csr", "coo")),
        *(f"sampled(t, 10_000, 20, {width})" for width in (16, 128)),
    ],
    "jax": [
        "jet(t, network(t, 2, 64, 64, 64, 1), 1024, 2)",
        "jet(t, network(t, 32, 128, 128, 1), 256, 32)",
        "jet(t, formula(t), 100_000)",
        "laplacian(t, 256, 32, 128, 128, 1)",
        "laplacian(t, 4096, 3, 64, 64, 64, 1)",
    ],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for peer in CASES:
        add_peer_option(parser, peer)
    parser.add_argument("--only", default="", help="a pattern for the case")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for peer, cases in CASES.items():
        python = getattr(options, peer)
        libraries = [(sys.executable, "taper"), *[(python, peer)] * installed(python, peer)]
        with contextlib.ExitStack() as stack:
            both = [stack.enter_context(Contender(*x, "sparse_and_taylor")) for x in libraries]
            for case in filter(re.compile(options.only).search, cases):
                ours, *theirs = best_times(both, [case] * 2, options.rounds)
                print(readable(ours), *(f"{s / ours:6.2f}x" for s in theirs), case, flush=True)


if __name__ == "__main__":
    main()
