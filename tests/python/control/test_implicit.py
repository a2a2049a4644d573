import pytest
from control_helpers import TRANSFORMS, close, looped_vmap, normal

import taper
from taper import func, nn


def contraction(x):
    w = 0.25 * normal(3, 3) * x.cos()
    return lambda z: (w @ z + x).tanh()


def unrolled(x):
    step, z = contraction(x), x
    for _ in range(60):
        z = step(z)
    return z.sin().sum()


def iterate(step, z):
    return taper.scan(lambda z, _: (step(z), ()), z, length=60)[0]


SOLVES = {
    "root": lambda step, x: func.root(lambda z: step(z) - z, x),
    "matrix-free": lambda step, x: func.root(lambda z: step(z) - z, x, matrix_free=True),
    "fixed_point": func.fixed_point,
    "own solver": lambda step, x: func.fixed_point(step, x, solver=iterate),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.parametrize("solve", SOLVES)
def test_derivatives_are_those_of_the_converged_iteration(solve, name):
    def loss(x):
        return SOLVES[solve](contraction(x), x).sin().sum()

    want = TRANSFORMS[name](unrolled, normal(3), looped_vmap)
    close(TRANSFORMS[name](loss, normal(3), func.vmap), want, 1e-7)
    if name in ("grad", "vmap of hessian"):
        compiled = taper.compile(lambda x: TRANSFORMS[name](loss, x, func.vmap), fullgraph=True)
        close(compiled(normal(3)), want, 1e-7)
        assert compiled._body_count() == 0


@pytest.mark.parametrize("matrix_free", [False, True])
def test_a_third_derivative(matrix_free):
    def cube_root(a):
        return func.root(lambda x: x**3 - a, taper.ones_like(a), matrix_free=matrix_free)

    third = func.grad(func.jacfwd(func.grad(cube_root)))(taper.tensor(8.0, dtype=taper.float64))
    assert third.item() == pytest.approx(10 / 27 * 8 ** (-8 / 3))


@pytest.mark.parametrize("dtype", [taper.float32, taper.float64])
@pytest.mark.parametrize(
    "residual, start, solution",
    [
        (taper.atan, 30.0, 0.0),
        (lambda x: x * x - 1e-20, 1.0, 1e-10),
        (lambda x: 1e-15 * (x - 3), 0.0, 3.0),
        (lambda x: x.log() - 1, 50.0, 2.718281828459045),
        (lambda x: x * x - 1e12, 1.0, 1e6),
        (lambda x: x * x, 0.0, 0.0),
    ],
)
def test_hard_starts_and_scales(residual, start, solution, dtype):
    found = func.root(residual, taper.tensor(start, dtype=dtype))
    assert found.item() == pytest.approx(solution, rel=10 * taper.finfo(dtype).eps, abs=1e-30)


def test_trees_and_complex_unknowns():
    a = taper.tensor(-3 + 4j, dtype=taper.complex128, requires_grad=True)
    start = {"z": taper.ones_like(a), "size": normal(2)}
    found = func.root(lambda x: (x["z"] ** 2 - a, x["size"] - x["z"].abs()), start)
    close(found["z"], a.sqrt())
    close(*(taper.autograd.grad(x.sum(), a) for x in (found["size"], 2 * a.sqrt().abs())))


def test_a_large_system_forms_no_matrix():
    n = 40_000
    load = normal(n).requires_grad_()

    def residual(u):
        return 3 * u - u.roll(1) - 0.5 * u.roll(-1) + u**3 - load

    u = func.root(residual, taper.zeros_like(load))
    assert residual(u).abs().max() < 1e-12
    (slope,) = taper.autograd.grad(u.sum(), load)
    close(func.vjp(residual, u.detach())[1](slope)[0], taper.ones_like(u))


def test_a_matrix_free_solve_of_a_skew_symmetric_system():
    m = normal(6, 6) - normal(6, 6).T
    found = func.root(lambda x: m @ x - normal(6), taper.zeros(6).double(), matrix_free=True)
    close(found, taper.linalg.solve(m, normal(6)), 1e-7)


def test_a_deep_equilibrium_layer_in_float32():
    layer, x = nn.Linear(64, 64), taper.randn(16, 64)
    z = func.fixed_point(lambda z: (layer(z) + x).tanh(), taper.zeros_like(x))
    got = taper.autograd.grad(z.relu_().sum(), layer.weight)
    close(
        got,
        taper.autograd.grad(iterate(lambda z: (layer(z) + x).tanh(), x).relu().sum(), layer.weight),
        1e-3,
    )


def test_a_solver_gets_values_that_numpy_can_read():
    def bisect(residual, start):
        low, high = 0.0, 10.0
        for _ in range(50):
            middle = (low + high) / 2
            low, high = (low, middle) if residual(start * middle).numpy() > 0 else (middle, high)
        return start * low

    slope = func.grad(lambda a: func.root(lambda x: x * x - a, taper.ones_like(a), solver=bisect))
    assert slope(taper.tensor(4.0, dtype=taper.float64)).item() == pytest.approx(0.25)


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile, func.vmap])
@pytest.mark.parametrize(
    "solve, op",
    [
        (lambda x: func.root(lambda x: x * x + 1, x), "root"),
        (lambda x: func.root(lambda x: x * x + 1, x, matrix_free=True), "root"),
        (lambda x: func.root(lambda x: x.exp(), x), "root"),
        (lambda x: func.root(lambda x: 0 * x + 1, x), "root"),
        (lambda x: func.root(lambda x: x.abs().sqrt() + float("nan"), x), "root"),
        (lambda x: func.root(lambda x: x**3 - 1000, x, max_steps=1), "root"),
        (lambda x: func.root(lambda x: x - 9, x, solver=lambda f, x: x), "root"),
        (lambda x: func.fixed_point(lambda x: x + 1, x), "fixed_point"),
        (lambda x: func.fixed_point(lambda x: x.exp(), x), "fixed_point"),
    ],
)
def test_a_solve_that_does_not_converge_raises(solve, op, wrap):
    for dtype in (taper.float32, taper.float64):
        with pytest.raises(RuntimeError, match=f"{op}: did not converge"):
            wrap(solve)(normal(2).to(dtype))


def test_bad_arguments_are_refused():
    x = normal(2)
    with pytest.raises(RuntimeError, match="root.*2 unknowns, got 1"):
        func.root(taper.sum, x)
    with pytest.raises(RuntimeError, match="fixed_point.*shapes"):
        func.fixed_point(taper.sum, x)
    with pytest.raises(RuntimeError, match="root.*int64"):
        func.root(taper.neg, x.long())
    with pytest.raises(RuntimeError, match="root.*reads the elements"):
        func.root(lambda x: x - x[0].item(), x)
    for options in ({"tolerance": 0.0}, {"max_steps": 0}, {"max_steps": 5, "solver": iterate}):
        with pytest.raises(ValueError, match="root"):
            func.root(taper.neg, x, **options)
