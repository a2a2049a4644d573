"""Compiled functions inside transforms."""

import pytest
from compile_helpers import normal, same

import taper
from taper import func
from taper.autograd import forward_ad

W = normal(4, 4, seed=5)


def energy(x):
    y = x @ W
    y[0] = (y[1] + 1) * x[2]
    return (y.sin() * x.sum() + x.detach()).sum()


def dual(f):
    def pushed(x):
        with forward_ad.dual_level():
            return tuple(forward_ad.unpack_dual(f(forward_ad.make_dual(x, x.cos()))))

    return pushed


def twice_backward(f):
    def curvature(x):
        x = x.clone().requires_grad_()
        (slope,) = taper.autograd.grad(f(x), x, create_graph=True)
        return taper.autograd.grad(slope.square().sum(), x)

    return curvature


TRANSFORMS = {
    "grad": func.grad,
    "jacfwd": func.jacfwd,
    "hessian": func.hessian,
    "jacrev twice": lambda f: func.jacrev(func.jacrev(f)),
    "jacrev of jacfwd": lambda f: func.jacrev(func.jacfwd(f)),
    "vmap of grad": lambda f: lambda x: func.vmap(func.grad(f), 1)(x[:, None] * W),
    "grad of vmap": lambda f: func.grad(lambda x: func.vmap(f)(x * W).sum()),
    "compile of grad": lambda f: taper.compile(func.grad(f)),
    "forward_ad": dual,
    "double backward": twice_backward,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_inside_a_transform(name):
    fast = taper.compile(energy, fullgraph=True)
    for seed in range(3):
        x = normal(4, seed=seed)
        same(TRANSFORMS[name](fast)(x), TRANSFORMS[name](energy)(x))
    assert fast.trace_count() <= 1


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_custom_derivative_runs_as_often_as_in_eager(name):
    runs = []

    class Reversed(taper.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            runs.append(1)
            return x.sin()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(inputs[0])

        @staticmethod
        def backward(ctx, cotangent):
            return -cotangent * ctx.saved_tensors[0]

    def f(x):
        return (Reversed.apply(x * 2) * x).sum()

    transformed = TRANSFORMS[name](taper.compile(f))
    for seed in range(4):
        want, count = TRANSFORMS[name](f)(normal(4, seed=seed)), len(runs)
        same(transformed(normal(4, seed=seed)), want)
        assert len(runs) == 2 * count
        runs.clear()


def test_captured_transformed_tensors():
    def outer(wrap):
        def loss(w, x):
            return wrap(lambda x: (x * w).sin().sum())(x)

        return func.vmap(func.grad(loss), (None, 0))(normal(3), normal(2, 3))

    same(outer(taper.compile), outer(lambda f: f))


def test_silent_writes_under_jvp():
    def f(x, y):
        x.detach().mul_(2)
        with taper.no_grad():
            y.mul_(x)
        return x * y

    def pushed(g):
        return func.jvp(lambda x: (lambda a, b: g(a, b) + a + b)(x + 1, x * x), (W,), (W,))

    same(pushed(taper.compile(f)), pushed(f))


def test_writes_under_vmap():
    fast = taper.compile(lambda x, y: x.add_(y).sum())
    x = normal(2, 3)
    same(func.vmap(fast)(x, x.clone()), 2 * normal(2, 3).sum(1))
    same(x, 2 * normal(2, 3))
    with pytest.raises(RuntimeError, match="vmap"):
        func.vmap(fast, (None, 0))(normal(3), x)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_draws_under_vmap(randomness):
    def f(x):
        return x + func.vmap(lambda y: y + taper.rand(()), randomness="different")(x)

    def draws(function):
        taper.manual_seed(0)
        return [func.vmap(function, randomness=randomness)(normal(2, 3)) for _ in range(3)]

    fast = taper.compile(f)
    same(draws(fast), draws(f), 1e-6)
    with pytest.raises(RuntimeError, match="randomness"):
        func.vmap(fast)(normal(2, 3))


def test_a_branch_under_grad_and_under_vmap():
    def f(x):
        return x.sin().sum() if x.sum() > 0 else x.cos().sum()

    fast = taper.compile(f)
    for sign in (1, -1, 1, -1):
        x = sign * normal(3).abs()
        same(func.grad(fast)(x), func.grad(f)(x))
    assert fast.trace_count() == 2
    with pytest.raises(RuntimeError, match="vmap"):
        func.vmap(fast)(taper.stack([x, -x]))


def test_gradients_for_a_changing_batch_size():
    w = normal(4, 2).requires_grad_()

    def f(x):
        return taper.softmax(x @ w, 0).square().mean() + x.var()

    fast = taper.compile(f)
    for n in range(2, 9):
        got, want = (taper.autograd.grad(g(normal(n, 4)), w) for g in (fast, f))
        same(got, want)
    assert fast.trace_count() == 2


def test_meta_and_lazy_tensors_pass_through():
    fast = taper.compile(lambda x: x.sin().sum(0))
    assert fast(taper.ones(2, 3, device="meta")).shape == (3,)
    same(fast(normal(2, 3).to("lazy")), fast(normal(2, 3)))
