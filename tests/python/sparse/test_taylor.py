"""Taylor mode, against closed forms and nested forward mode. check_op covers each operator."""

import math

import numpy as np
import pytest

import taper
from taper import func
from taper.nn import functional as F
from taper.testing import assert_close


def normal(*shape):
    return taper.tensor(np.random.default_rng(shape).standard_normal(shape))


def line(f, x, v, order):
    return func.jet(f, (x,), ([v] + [None] * (order - 1),))[1]


def nested(f, x, v, order):
    terms = []
    for _ in range(order):
        f = lambda y, f=f: func.jvp(f, (y,), (v,))[1]  # noqa: E731
        terms.append(f(x))
    return terms


def trace(f):
    return lambda x: func.hessian(f)(x).diagonal(0, -2, -1).sum(-1)


def network(x):
    hidden = F.layer_norm(F.gelu(normal(6, 3) @ x), [6])
    return (normal(2, 6) @ hidden.tanh()).softmax(0) * x.norm()


ZERO = taper.zeros((), dtype=taper.float64)


@pytest.mark.parametrize(
    ("f", "derivative"),
    [
        (lambda t: (2 * t).exp(), lambda k: 2**k),
        (taper.sin, lambda k: (0, 1, 0, -1)[k % 4]),
        (lambda t: 1 / (1 - t), math.factorial),
        (lambda t: -(-t).log1p(), lambda k: math.factorial(k - 1)),
        (lambda t: (1 + t) ** -1.5, lambda k: math.prod(-1.5 - j for j in range(k))),
        (lambda t: t**3, lambda k: 6 * (k == 3)),
    ],
)
def test_high_orders_have_their_closed_forms(f, derivative):
    got = [term.item() for term in line(f, ZERO, ZERO + 1, 25)]
    assert got == pytest.approx([derivative(k) for k in range(1, 26)], rel=1e-11)


def spd(x):
    return taper.outer(x, x) + taper.eye(3)


@pytest.mark.parametrize(
    "f",
    [
        network,
        lambda x: x.cumprod(0) * x.prod(),
        lambda x: taper.linalg.solve(spd(x), x).atan() + spd(x).logdet(),
        lambda x: (
            taper.linalg.cholesky(spd(x)).sigmoid() + taper.linalg.eigvalsh(spd(x) + x.diag())
        ),
        lambda x: x.abs() ** x.sin() + x.exp().lgamma(),
        lambda x: taper.linalg.matrix_exp(taper.outer(x, x.flip(0)) / 4),
    ],
)
def test_the_fifth_order_is_nested_forward_mode(f):
    x, v = normal(3), normal(3).flip(0)
    assert_close(line(f, x, v, 5), nested(f, x, v, 5), rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize(
    "f",
    [
        *(taper.sin, taper.tanh, taper.sigmoid, taper.sqrt, taper.erf, taper.asinh, F.gelu, F.silu),
        *(F.softplus, taper.logsumexp, taper.prod, taper.linalg.inv, taper.linalg.cholesky),
        *(taper.logdet, lambda x: x**2.5, lambda x: x.softmax(0), lambda x: F.layer_norm(x, [3])),
    ],
)
def test_the_work_is_quadratic_in_the_order(f):
    def steps(order):
        g = (lambda x: f(x, 0)) if f is taper.logsumexp else f
        graph = taper.capture(lambda x: func.jet(g, (x,), ([x] * order,)), spd(normal(3)).abs())
        return len(graph.nodes)

    assert steps(24) < 4.5 * steps(12)


def rollout(x):
    """The state starts at rest and without a derivative, where the slope of sqrt is infinite."""

    def step(state, weight):
        return (state[0].sqrt() + (x * weight).sin() ** 2, state[1] + 1), state[0] * state[1].sqrt()

    start = taper.zeros_like(x.detach()), ZERO
    last, each = taper.scan(step, start, normal(4, 3), reverse=True)
    return last[0] + each.cumsum(0).sum(0)


def newton(x):
    start = taper.ones_like(x.detach()), taper.tensor(0)
    step = lambda y, n: ((y + x.exp() / y) / 2, n + 1)  # noqa: E731
    return taper.while_loop(lambda y, n: n < 4, step, start)[0]


def branching(x):
    return taper.cond(x[0] > 0, lambda: x.sin() * x[1], lambda: taper.ones_like(x))


def solved(x):
    return taper.func.fixed_point(lambda y: (x + y).cos() / 2, taper.zeros_like(x.detach()))


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("f", [rollout, newton, branching, solved])
def test_loops_and_branches(f, wrap):
    def both(jet, laplacian):
        return func.vmap(lambda x: (jet(f, x, x.cos(), 3), laplacian(f)(x)))

    xs = taper.stack([normal(3), -normal(3)])
    want = both(nested, trace)(xs)
    assert_close(wrap(both(line, func.laplacian))(xs), want)
    assert_close(wrap(line)(f, xs[0], xs[0].cos(), 3), [term[0] for term in want[0]])
    assert_close(wrap(func.laplacian(f))(xs[0]), want[1][0])


def test_trees_and_several_arguments():
    x, y = normal(3), normal(3).flip(0)
    value, series = func.jet(
        lambda p, b: {"product": p["a"] * b, "count": taper.tensor(3)},
        ({"a": x}, y),
        ([{"a": y}, {"a": x}], [x, None]),
    )
    assert_close(value["product"], x * y)
    assert_close(series["product"], [y * y + x * x, x * y + 2 * y * x])


def test_python_branches_writes_and_compiled_functions():
    inner = taper.compile(network)
    scale = taper.ones(())

    def f(x):
        out = taper.zeros(3, dtype=x.dtype)
        out[:2] = inner(x) * scale.fill_(2)
        scale.fill_(7)
        out[2] = x[0].exp() if x[0] > 0 else x[1].cos()
        return out.mul_(x)

    x, v = normal(3), normal(3).flip(0)
    assert_close(line(f, x, v, 3), nested(f, x, v, 3))
    assert_close(func.laplacian(f)(x), trace(f)(x))


class Cube(taper.autograd.Function):
    """Its derivative is not that of its body."""

    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        return grad * 3 * ctx.saved_tensors[0] ** 2


def test_a_custom_derivative_counts():
    x, v = normal(3), normal(3).flip(0)
    assert_close(line(Cube.apply, x, v, 4), line(lambda y: y**3, x, v, 4))
    assert_close(func.laplacian(Cube.apply)(x), 6 * x)


@pytest.mark.parametrize(
    ("ours", "plain"),
    [
        (lambda x: line(network, x, x.cos(), 3)[2], lambda x: nested(network, x, x.cos(), 3)[2]),
        (func.laplacian(network), trace(network)),
    ],
    ids=["jet", "laplacian"],
)
def test_they_compose_with_everything(ours, plain):
    xs = normal(4, 3)
    for transform in [
        func.vmap,
        lambda f: func.grad(lambda x: func.vmap(f)(x).square().sum()),
        lambda f: lambda x: func.laplacian(f)(x[0]),
        lambda f: lambda x: line(f, x[0], x[1], 2),
    ]:
        assert_close(transform(ours)(xs), transform(plain)(xs))
    assert_close(taper.compile(func.vmap(ours))(xs), func.vmap(plain)(xs))
    leaf = xs[0].clone().requires_grad_()
    assert_close(*(taper.autograd.grad(f(leaf).sum(), leaf) for f in (ours, plain)))


def test_they_compile_as_one_graph():
    w = normal(5, 3)

    def f(x):
        return (w @ x).tanh().sum()

    both = taper.compile(lambda x: (line(f, x, x, 3), func.laplacian(f)(x)), fullgraph=True)
    for x in normal(2, 3):
        assert_close(both(x), (nested(f, x, x, 3), trace(f)(x)))
    assert both._body_count() == 0


def test_the_laplacian_in_some_arguments():
    def f(a, b, c):
        return (a * b).sin().sum() * c, a

    a, b, c = normal(2), normal(2).flip(0), normal()
    got, aux = func.laplacian(f, (0, 1), has_aux=True)(a, b, c)
    assert_close((got, aux), (-c * ((a * a + b * b) * (a * b).sin()).sum(), a))


@pytest.mark.parametrize(
    ("primals", "series", "error", "message"),
    [
        ((ZERO,), ((),), ValueError, "1 to 170 terms"),
        ((ZERO.float(),), ([None] * 34,), ValueError, "1 to 33 terms"),
        ((ZERO, ZERO), ((ZERO,), (ZERO, ZERO)), ValueError, "all of one length"),
        ((ZERO,), (ZERO,), TypeError, "each series"),
        ((ZERO,), ((normal(2),),), RuntimeError, "of that shape"),
        ((ZERO.long(),), ((ZERO,),), RuntimeError, "floating-point"),
    ],
)
def test_bad_series_are_refused(primals, series, error, message):
    with pytest.raises(error, match=message):
        func.jet(lambda *x: x[0], primals, series)
