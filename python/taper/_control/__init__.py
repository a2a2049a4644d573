"""Loops and branches that stay whole under every transform. _flat.py does the work."""

from collections.abc import Callable, Sequence
from typing import Any

from .._C import Tensor
from . import _flat

Function = Callable[..., Any]


def scan(
    step: Function,
    init: Any,
    xs: Any = None,
    *,
    dim: int = 0,
    reverse: bool = False,
    length: int | None = None,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """The last state and the stacked outputs of `step(state, x) -> (state, output)` over `xs`.

    `dim` is the dimension of `xs` to go along, and `length` is needed only without `xs`. With
    `checkpoint`, the memory of a gradient grows with the square root of the length.
    """
    return _flat.scan(step, init, xs, dim, reverse, length, checkpoint)


def while_loop(cond_fn: Function, body_fn: Function, carried_inputs: Sequence[Any]) -> Any:
    """The state after `state = body_fn(*state)` has run as long as `cond_fn(*state)` is true."""
    return _flat.while_loop(cond_fn, body_fn, carried_inputs)


def cond(
    pred: Tensor | bool, true_fn: Function, false_fn: Function, operands: Sequence[Any] = ()
) -> Any:
    """`true_fn(*operands)` if the one element of `pred` is true, and otherwise `false_fn`'s."""
    return _flat.branch("cond", pred, (true_fn, false_fn), operands)


def switch(index: Tensor | int, branches: Sequence[Function], operands: Sequence[Any] = ()) -> Any:
    """`branches[index](*operands)`."""
    return _flat.branch("switch", index, branches, operands)


def associative_scan(
    combine_fn: Function,
    xs: Any,
    dim: int = 0,
    reverse: bool = False,
    combine_mode: str = "pointwise",
) -> Any:
    """The running results of an associative `combine_fn(earlier, later)`, in log(n) steps.

    `combine_fn` gets single elements. Either `combine_mode` allows any function of them.
    """
    if combine_mode not in ("pointwise", "generic"):
        raise ValueError(
            f"associative_scan: needs combine_mode 'pointwise' or 'generic', got {combine_mode!r}"
        )
    return _flat.associative_scan(combine_fn, xs, dim, reverse)


def root(
    residual: Function,
    start: Any,
    *,
    solver: Function | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    matrix_free: bool | None = None,
) -> Any:
    """The x near `start` with `residual(x) == 0`, with derivatives in all that `residual` captures.

    `solver(residual, start)` may take the place of Newton's method. It raises if there is no
    convergence to `tolerance` in `max_steps`. From 257 unknowns, `matrix_free` is the default.
    """
    return _flat.solve("root", residual, start, solver, (tolerance, max_steps, matrix_free))


def fixed_point(
    step: Function,
    start: Any,
    *,
    solver: Function | None = None,
    tolerance: float | None = None,
    max_steps: int | None = None,
    matrix_free: bool | None = None,
) -> Any:
    """The x with `step(x) == x`, with derivatives in all that `step` captures.

    `solver(step, start)` may take the place of Anderson's iteration. The rest is as for `root`.
    """
    return _flat.solve("fixed_point", step, start, solver, (tolerance, max_steps, matrix_free))
