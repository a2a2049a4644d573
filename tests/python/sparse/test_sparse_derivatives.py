"""Sparse Jacobians and Hessians, against dense ones. check_op covers each operator's pattern."""

import os

import numpy as np
import pytest

import taper
from taper import func
from taper.nn import functional as F
from taper.testing import assert_close

plan_count = taper._C._internal._plan_count


def normal(*shape):
    return taper.tensor(np.random.default_rng(shape).standard_normal(shape))


def dense_jacobian(f, x, *rest):
    return func.jacrev(f)(x, *rest).reshape(-1, x.numel())


def products_in(derivative, x):
    """How many products it takes, by the size of the array that it gathers the entries from."""
    gathered = []

    class Watcher(taper.DispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.name == "gather":
                gathered.append(args[0].numel())
            return op(*args)

    with Watcher():
        derivative(x)
    return gathered[-1] / x.numel()


EDGES = taper.tensor(np.random.default_rng(0).integers(0, 12, (2, 15)))
MASK = normal(12, 12) > 1
FREE = normal(12) > 0
KERNEL = normal(2, 1, 2, 2)
MATRIX = (normal(12, 12) * MASK).to_sparse_csr()


def written(x):
    out = taper.zeros_like(x)
    for i in range(0, 12, 3):
        out[i] = x[i] * x[i - 1]
    out[:2] += x[-2:].exp()
    return out


def rollout(x):
    def step(state, control):
        return state.flip(0).sin() * control, state

    return taper.scan(step, x[:2], x[2:].view(5, 2))[1]


def indexed_by_the_step(x):
    return taper.scan(lambda i, _: (i + 2, x[i] * x[i + 1]), taper.tensor(0), taper.zeros(6))[1]


def settling(x):
    """Whether it takes one step or many, each group of four keeps to itself."""
    start = x.view(3, 4), (x[0].abs() * 4).long()
    return taper.while_loop(lambda y, n: n >= 0, lambda y, n: (y.roll(1, 1).sin(), n - 1), start)[0]


def branching(x):
    return taper.cond(x[0] > 0, lambda: x.roll(1) ** 2, lambda: x.sin())


class Shifted(taper.autograd.Function):
    """Its derivative has other entries than its body's."""

    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return grad.roll(1)


def partly_unrecorded(x):
    y = x * x.roll(1)
    with taper.no_grad():
        scale = x.flip(0).exp()
        y.clamp_(-0.5, 0.5)
    return y * scale


# Each with the number of entries in its Jacobian's pattern.
FUNCTIONS = {
    "stencil": (lambda x: x[2:] - 2 * x[1:-1].sin() + x[:-2] * x[1:-1], 30),
    "windows": (lambda x: x.unfold(0, 4, 2).prod(1), 20),
    "edges": (lambda x: x[EDGES[0]] * x[EDGES[1]].exp(), 30 - int((EDGES[0] == EDGES[1]).sum())),
    "scatter": (lambda x: taper.zeros_like(x).index_add(0, EDGES[0, :12], x.sin()), 12),
    "sparse matrix": (lambda x: MATRIX @ x.tanh(), int(MASK.sum())),
    "mask": (lambda x: MASK.double() @ x.tanh(), int(MASK.sum())),
    "selection": (lambda x: x[FREE].exp(), int(FREE.sum())),
    "triangle": (lambda x: x.view(3, 4).tril().exp(), 6),
    "constant": (lambda x: x.view(4, 3) @ taper.tensor([[1.0, 0], [0, 0], [2, 3]]).double(), 12),
    "arrow": (lambda x: taper.cat([x[1:] * x[0], x.square().sum()[None]]), 34),
    "running": (lambda x: x.view(3, 4).cumsum(1).sin() + x.view(3, 4).cumprod(1), 30),
    "blocks": (lambda x: taper.linalg.inv(x.view(3, 2, 2) + 4 * taper.eye(2)), 48),
    "solve": (lambda x: taper.linalg.solve(normal(3, 3), x.view(3, 4)).sin(), 36),
    "fft": (lambda x: taper.fft.rfft(x.view(3, 4)).real.sin(), 36),
    "convolution": (lambda x: F.conv2d(x.view(1, 3, 4), KERNEL, stride=(1, 2)).sin(), 32),
    "sort": (lambda x: x.view(4, 3).sort().values.sin(), 36),
    "where": (lambda x: taper.where(x > 0, x.roll(1) ** 2, x.roll(-1).cos()), 24),
    "own size": (lambda x: x[:4] * x[4:][x[4:] > 0].sum(), 36),
    "writes": (written, 10),
    "custom": (Shifted.apply, 12),
    "no_grad": (partly_unrecorded, 24),
    "nothing": (lambda x: x.detach() + 1, 0),
    "scan": (rollout, 30),
    "scan's index": (indexed_by_the_step, 12),
    "while": (settling, 48),
    "cond": (branching, 24),
}


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_one_tight_pattern_serves_every_point(name, wrap):
    f, count = FUNCTIONS[name]
    jacobian = wrap(func.sparse_jacobian(f))
    for x in (0 * normal(12), normal(12), -normal(12)):
        assert_close(jacobian(x).to_dense(), dense_jacobian(f, x))
    assert jacobian(x).values().numel() == count == func.sparsity(f, x).values().sum()


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"custom", "no_grad"}))
def test_hessians(name):
    def energy(x):
        return FUNCTIONS[name][0](x).sin().sum()

    for x in (normal(12), -normal(12)):
        assert_close(func.sparse_hessian(energy)(x).to_dense(), func.hessian(energy)(x))
    # Two inputs can meet only in a row that has both.
    pattern = func.sparsity(FUNCTIONS[name][0], x).to_dense().double()
    found = func.sparsity(func.grad(energy), x).to_dense()
    assert not found[pattern.T @ pattern + taper.eye(12) == 0].any()


@pytest.mark.parametrize("seed", range(30))
def test_any_pattern_is_recovered(seed):
    generator = np.random.default_rng(seed)
    rows, columns = generator.integers(1, 90, 2)
    mask = generator.random((rows, columns)) < generator.choice([0.02, 0.1, 0.9])
    mask[generator.integers(0, rows, seed % 3)] = True
    mask[:, generator.integers(0, columns, seed // 3 % 3)] = True
    a, x = normal(rows, columns) * taper.tensor(mask), normal(columns)
    pattern = a.to_sparse()
    assert_close(func.sparse_jacobian(lambda y: a @ y, sparsity=pattern)(x).to_dense(), a)
    assert_close(func.sparse_jacobian(lambda y: pattern @ y)(x).to_dense(), a)
    side = min(rows, columns)
    half = a[:side, :side].tril()
    hessian = func.sparse_hessian(lambda y: y @ half @ y, sparsity=half.to_sparse())
    assert_close(hessian(x[:side]).to_dense(), half + half.T)


@pytest.mark.parametrize(
    ("derivative", "count"),
    [
        (func.sparse_jacobian(lambda x: x.roll(1) * x.roll(-1) * x), 3),
        (func.sparse_jacobian(lambda x: x * x[0]), 2),
        (func.sparse_jacobian(lambda x: taper.cat([x.sum()[None], x[1:]])), 2),
        (func.sparse_jacobian(lambda x: taper.cat([x.sum()[None], x[1:] * x[0]])), 3),
        (func.sparse_hessian(lambda x: (x[1:] * x[:-1]).sin().sum()), 3),
        (func.sparse_hessian(lambda x: (x * x[-1]).sin().sum()), 2),
    ],
    ids=["band", "long column", "long row", "arrow", "band Hessian", "arrow Hessian"],
)
def test_few_products_are_needed(derivative, count):
    assert products_in(derivative, normal(300)) == count


def test_large_sets_on_the_way_cost_nothing():
    x = normal(200_000)

    def f(x):
        variance = (x[100_000:] - x[:100_000].mean()).square().mean()
        return taper.cat([variance[None], x.cumsum(0)[-1:], x[1:] * x[0]])

    jacobian = func.sparse_jacobian(f)(x)
    assert jacobian.values().numel() == 4 * len(x) - 2
    assert_close(jacobian @ x.cos(), func.jvp(f, (x,), (x.cos(),))[1])


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile], ids=["eager", "compiled"])
def test_a_pattern_is_found_again_only_for_other_shapes_or_indices(wrap):
    def f(x, weights, edges, step):
        return weights * x[edges[0]] * x[edges[1]].sin() * step

    jacobian = func.sparse_jacobian(f)
    if wrap is taper.compile:
        jacobian = taper.compile(jacobian, fullgraph=True)
    edges = EDGES.roll(3 if wrap is taper.compile else 5, 1)

    def new_plans(x, weights, step):
        before = plan_count()
        got = jacobian(x, weights, edges, taper.tensor(step))
        assert_close(got.to_dense(), dense_jacobian(f, x, weights, edges, step))
        return plan_count() - before

    assert new_plans(normal(12), 0 * normal(15), 0) == 1
    assert new_plans(-normal(12), normal(15), 2) == 0
    edges[0, 0] = (edges[0, 0] + 1) % 12
    assert new_plans(normal(12), normal(15), 2) == 1
    assert new_plans(normal(13), normal(15), 2) == 1
    assert new_plans(normal(14), normal(15), 2) == 1
    assert new_plans(-normal(14), normal(15), 3) == 0
    assert wrap is not taper.compile or jacobian._body_count() == 0


def test_they_map_and_differentiate():
    def f(x, p):
        return (x[EDGES[0]] * p).sin() * x[EDGES[1]] + x.square().sum() * (EDGES[0] == 3)

    def ours(x, p):
        return func.sparse_jacobian(f)(x, p).to_dense()

    xs, p = normal(3, 12), normal(15)
    for transform in [
        lambda j: func.vmap(j, (0, None))(xs, p),
        lambda j: func.grad(lambda x, p: j(x, p).square().sum(), (0, 1))(xs[0], p),
        lambda j: func.jvp(j, (xs[0], p), (xs[1], p.cos())),
        lambda j: taper.compile(func.vmap(j, (0, None)))(xs, p),
    ]:
        assert_close(transform(ours), transform(func.jacrev(f)))
    batch = func.vmap(func.sparse_jacobian(f), (0, None))(xs, p)
    assert_close(batch[2], func.sparse_jacobian(f)(xs[2], p))
    _, change = func.jvp(lambda x: func.sparse_jacobian(f)(x, p), (xs[0],), (xs[1],))
    assert_close(change.to_dense(), func.jvp(lambda x: ours(x, p), (xs[0],), (xs[1],))[1])
    leaf = p.clone().requires_grad_()
    totals = [j(xs[0], leaf).sum() for j in (func.sparse_jacobian(f), func.jacrev(f))]
    assert_close(*(taper.autograd.grad(total, leaf) for total in totals))


def test_indices_that_differ_between_examples_are_not_known():
    def f(x, index):
        return x[index].sin()

    got = func.vmap(func.sparse_jacobian(f), (None, 0))(normal(12), EDGES)
    assert_close(got.to_dense(), func.vmap(func.jacrev(f), (None, 0))(normal(12), EDGES))


def test_a_pattern_inside_a_loop_is_as_tight():
    f = FUNCTIONS["edges"][0]

    def step(x, _):
        return x.sin(), func.sparse_jacobian(f)(x).values()

    x = normal(12)
    for run in (taper.scan, taper.compile(taper.scan)):
        assert_close(run(step, x, taper.zeros(2))[1][1], func.sparse_jacobian(f)(x.sin()).values())


def test_trees_aux_and_random_numbers():
    def f(a, scale, b):
        noise = taper.rand_like(a)
        return {"first": a * noise, "second": b["x"].sum() * scale}, noise

    a, b = normal(2), {"x": normal(3)}
    jacobian, noise = func.sparse_jacobian(f, (0, 2), has_aux=True)(a, 3.0, b)
    assert_close(jacobian.to_dense(), taper.block_diag(noise.diag(), a.new_full((1, 3), 3)))
    with taper.no_grad():
        assert_close(func.sparse_hessian(lambda x: x.pow(3).sum())(a).values(), 6 * a)


def test_a_known_pattern_lets_the_function_read_values():
    def f(x):
        return x.sin() if x[0] > 0 else x.cos()

    x = normal(3).abs()
    with pytest.raises(RuntimeError, match="sparse_jacobian: .*reads the elements"):
        func.sparse_jacobian(f)(x)
    assert_close(func.sparse_jacobian(f, sparsity=taper.eye(3).to_sparse())(x).values(), x.cos())


@pytest.mark.parametrize(
    ("derivative", "message"),
    [
        (func.sparse_jacobian(lambda x: x[x > 0]), "size of a result"),
        (func.sparse_jacobian(lambda x: x.argmax()), "floating-point outputs"),
        (func.sparse_jacobian(lambda x: x[EDGES]), "out of"),
        (func.sparse_hessian(taper.sin), "one scalar"),
        (func.sparse_jacobian(taper.sin, sparsity=taper.eye(4).to_sparse()), "4 elements of input"),
        (
            func.sparse_jacobian(taper.sin, sparsity=taper.eye(2, 3).to_sparse()),
            "2 elements of out",
        ),
        (func.sparse_hessian(taper.sum, sparsity=taper.eye(2, 3).to_sparse()), "square"),
    ],
)
def test_bad_input_is_refused(derivative, message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        derivative(normal(3))


def scanned(x, y, generator):
    reverse, count = bool(generator.integers(2)), taper.tensor(generator.integers(0, 4))

    def step(carry, row):
        state, place = carry
        mixed = taper.cond(count > 1, lambda: state.roll(1), lambda: state * y[0, place])
        return ((mixed + row).sin(), (place + 3) % 4), (state * row[place], place)

    (_, last), (rows, places) = taper.scan(step, (y[1], count), x, reverse=reverse)
    return rows * y.gather(1, places[:, None]) + y[2, last]


def looped(x, y, generator):
    """Under vmap the rows take different numbers of steps, and its gradient is a counted scan."""

    def settle(row, other, count):
        def step(z, n):
            return taper.cat([z[:1], z[1:] * z[:-1].cos()]) + other[n], n + 1

        return taper.while_loop(lambda z, n: n < count, step, (row, taper.tensor(0)))[0]

    return func.vmap(settle)(x, y, taper.tensor(generator.integers(0, 3, 3)))


def index(generator, size, *shape):
    return taper.tensor(generator.integers(0, size, shape))


# Each takes two matrices of 3 by 4 and a generator, and gives another.
STEPS = [
    lambda x, y, g: x * y.roll(int(g.integers(3)), int(g.integers(2))),
    lambda x, y, g: x.T.reshape(3, 4).sin() + y[index(g, 3, 3)],
    lambda x, y, g: x[index(g, 3, 3, 1) - 3, y.argsort(1)],
    lambda x, y, g: x.scatter(1, index(g, 4, 3, 2), y),
    lambda x, y, g: x.index_put((index(g, 3, 2), y[:2].argmax(1)), y[1, :2], bool(g.integers(2))),
    lambda x, y, g: x.scatter_reduce(0, index(g, 3, 2, 4), y, g.choice(["sum", "prod", "amax"])),
    lambda x, y, g: taper.where(index(g, 2, 3, 4) > 0, x, y.sin()),
    lambda x, y, g: x.masked_scatter(index(g, 2, 3, 4) > 0, y),
    lambda x, y, g: index(g, 2, 3, 3).double() @ x * index(g, 2, 4),
    lambda x, y, g: taper.einsum("ab,cb,cd->ad", x.triu(2), y.tril(-1), taper.eye(3, 4).double()),
    lambda x, y, g: F.conv1d(x[:, None], y[:1, None, :2], padding=1, dilation=2)[:, 0],
    lambda x, y, g: F.conv_transpose1d(x[:, None, :2], y[:1, None, :2], stride=2)[:, 0],
    lambda x, y, g: F.pad(x, (1, 0), "reflect").unfold(1, 2, 1).prod(2),
    lambda x, y, g: x.flip(1).cumsum(int(g.integers(2))) - y.softmax(0),
    lambda x, y, g: taper.cat([x[:, :2].amax(1, True), F.max_pool1d(y, 2, 1)], 1),
    scanned,
    looped,
]


@pytest.mark.parametrize("seed", range(int(os.environ.get("TAPER_SPARSE_PROGRAMS", "60"))))
def test_random_programs(seed):
    def f(x):
        generator = np.random.default_rng(seed)
        values = list(x.view(2, 3, 4))
        for step in generator.choice(STEPS, 3):
            values.append(step(values[-1], values[generator.integers(len(values))], generator))
        return values[-1]

    def energy(x):
        return f(x).sin().sum()

    x = normal(24).roll(seed)
    assert_close(func.sparse_jacobian(f)(x).to_dense(), dense_jacobian(f, x))
    assert_close(func.sparse_hessian(energy)(x).to_dense(), func.hessian(energy)(x))
