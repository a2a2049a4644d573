"""Plain Python forms of the constructs, and the transforms under which the two must agree."""

import math
import types

import taper
from taper import func
from taper.utils._pytree import tree_flatten, tree_map, tree_unflatten


def normal(*shape, seed=0):
    """The same numbers each time, by operators alone, so that a body that calls it stays pure."""
    i = taper.arange(math.prod(shape)) + 1000 * seed + 37 * len(shape) + 5
    uniform = ((i * i % 10007 * 7919 + i * 4513) % 10007).double() / 10007 + 0.5 / 10007
    return taper.special.ndtri(uniform).reshape(shape)


def close(got, want, tolerance=1e-9):
    taper.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)


def _scan(step, state, xs=None, *, reverse=False, length=None, checkpoint=False):
    length = len(tree_flatten(xs)[0][0]) if length is None else length
    rows = {}
    for t in reversed(range(length)) if reverse else range(length):
        state, y = step(state, tree_map(lambda x, t=t: None if x is None else x[t], xs))
        rows[t], structure = tree_flatten(y)
    columns = zip(*(rows[t] for t in range(length)))
    stacked = [None if column[0] is None else taper.stack(column) for column in columns]
    return state, tree_unflatten(stacked, structure)


def _while_loop(holds, body, state):
    while holds(*state):
        state = body(*state)
    return tuple(state)


PLAIN = types.SimpleNamespace(
    scan=_scan,
    while_loop=_while_loop,
    cond=lambda pred, a, b, operands=(): a(*operands) if pred else b(*operands),
    switch=lambda index, branches, operands=(): branches[int(index)](*operands),
)


def looped_vmap(f):
    """Plain control flow cannot be mapped, so the reference takes one example at a time."""
    return lambda xs: tree_map(lambda *rows: taper.stack(rows), *map(f, xs))


def _batch(x):
    return taper.stack([x, -0.7 * x.flip(0), 1.3 * x + 0.2])


def _backward(f, x):
    x = x.clone().requires_grad_()
    f(x).backward()
    return x.grad


def _double_backward(f, x):
    x = x.clone().requires_grad_()
    (slope,) = taper.autograd.grad(f(x), x, create_graph=True)
    return taper.autograd.grad(slope.sin().sum(), x)[0]


def _backward_in_a_dual_level(f, x):
    with taper.autograd.forward_ad.dual_level():
        dual = taper.autograd.forward_ad.make_dual(x.clone().requires_grad_(), x.cos())
        (slope,) = taper.autograd.grad(f(dual), dual)
        return taper.autograd.forward_ad.unpack_dual(slope).tangent


def _summed(f):
    return lambda xs: f(xs).sin().sum()


# Each takes a scalar function, its argument and a vmap.
TRANSFORMS = {
    "value": lambda f, x, vmap: f(x),
    "backward": lambda f, x, vmap: _backward(f, x),
    "double backward": lambda f, x, vmap: _double_backward(f, x),
    "dual backward": lambda f, x, vmap: _backward_in_a_dual_level(f, x),
    "grad": lambda f, x, vmap: func.grad(f)(x),
    "jacfwd": lambda f, x, vmap: func.jacfwd(f)(x),
    "linearize": lambda f, x, vmap: func.linearize(f, x)[1](x.cos()),
    "hessian": lambda f, x, vmap: func.hessian(f)(x),
    "reverse twice": lambda f, x, vmap: func.jacrev(func.grad(f))(x),
    "reverse of forward": lambda f, x, vmap: func.jacrev(func.jacfwd(f))(x),
    "vmap": lambda f, x, vmap: vmap(f)(_batch(x)),
    "vmap twice": lambda f, x, vmap: vmap(vmap(f))(taper.stack([_batch(x), _batch(x - 0.4)])),
    "vmap of grad": lambda f, x, vmap: vmap(func.grad(f))(_batch(x)),
    "grad of vmap": lambda f, x, vmap: func.grad(_summed(vmap(f)))(_batch(x)),
    "vmap of hessian": lambda f, x, vmap: vmap(func.hessian(f))(_batch(x)),
}
