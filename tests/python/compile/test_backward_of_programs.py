"""Backward through a compiled or traced function gives what it gives in eager."""

import random

import pytest
from compile_helpers import normal, same

import taper
from taper import func, nn
from taper.autograd import grad


def warm(f, *examples):
    fast = taper.compile(f)
    fast(*examples)
    return fast


WRAPS = {"compile": warm, "trace": lambda f, *examples: taper.jit.trace(f, examples)}
wraps = pytest.mark.parametrize("wrap", WRAPS.values(), ids=WRAPS)


def leaves(count, size=3):
    return [normal(size, seed=i).requires_grad_() for i in range(count)]


def as_eager(wrap, f, use, count):
    """`use(f, *leaves)` gives the same for `f` and for its wrapped form."""
    same(use(wrap(f, *leaves(count)), *leaves(count)), use(f, *leaves(count)))


@wraps
def test_an_unused_head_gets_no_gradient(wrap):
    trunk, used, unused = (nn.Linear(3, 3).double() for _ in range(3))

    def heads(x):
        hidden = trunk(x).tanh()
        return used(hidden), unused(hidden)

    first, _ = wrap(heads, normal(3))(normal(3))
    with pytest.raises(RuntimeError, match="not have been used"):
        grad(first.sum(), unused.bias, retain_graph=True)
    first.sum().backward()
    assert unused.weight.grad is None
    same(trunk.weight.grad, grad(heads(normal(3))[0].sum(), trunk.weight)[0])


@wraps
def test_only_an_input_without_a_path_is_unused(wrap):
    def use(f, *xs):
        return grad(f(*xs), xs, allow_unused=True)

    as_eager(wrap, lambda a, b, c, d: (a.sin() * b.detach() + c.floor()).sum(), use, 4)


@wraps
def test_independent_results_have_their_own_backward(wrap):
    def losses(a, b):
        p, q = a.sin(), b.exp()
        return (p - q.detach()).square().sum(), (q - p.detach()).square().sum()

    def use(f, a, b):
        first, second = f(a, b)
        first.backward()
        assert b.grad is None
        second.backward()
        with pytest.raises(RuntimeError, match="second time"):
            second.backward()
        return a.grad, b.grad

    as_eager(wrap, losses, use, 2)


FEATURES = {
    "computed": lambda x: x.sin() * 2,
    "written": lambda x: (x * 2).relu_(),
    "view": lambda x: (x * 2)[1:],
    "view of written": lambda x: (x * 2).relu_()[None].t(),
    "filled": lambda x: taper.zeros_like(x).index_put_((taper.tensor([1]),), x[:1]),
    "one of a pair": lambda x: x.sort()[0],
}


@wraps
@pytest.mark.parametrize("name", FEATURES)
@pytest.mark.parametrize("mapped", [False, True])
def test_a_result_keeps_its_place_in_the_graph(wrap, name, mapped):
    def features_and_score(x):
        features = FEATURES[name](x)
        return features.exp().sum() + x.sum(), features

    def use(f, x):
        score, features = func.vmap(f)(taper.stack([x, -x])) if mapped else f(x)
        slope = grad(score.sum(), features, retain_graph=True, allow_unused=mapped)
        features.retain_grad()
        features.register_hook(lambda g: g * g)
        (score.sum() + features.sum()).backward()
        return slope, features.grad, x.grad

    as_eager(wrap, features_and_score, use, 1)


@wraps
def test_a_written_argument_keeps_its_place_in_the_graph(wrap):
    def scale(h):
        return h.mul_(3).sin().sum()

    def use(f):
        h = leaves(1)[0] * 1
        return grad(f(h), h)

    same(use(wrap(scale, leaves(1)[0] * 1)), use(scale))


def test_results_of_a_size_that_depends_on_data():
    def select(x):
        kept = x[x > 0].exp_()
        return kept, kept.mean()

    as_eager(warm, select, lambda f, x: grad(*f(x)[::-1]), 1)


def test_backward_needs_a_size_that_depends_on_data():
    as_eager(warm, lambda x: (x * 2)[x > 0].mean(), lambda f, x: grad(f(x), x), 1)


READS = {
    "chain": lambda x, w: (x + w).sin().exp().sum(),
    "bias": lambda x, w: (taper.outer(w, w) + x).tanh().square().sum(),
    "small source": lambda x, w: (x[:, None] - w).sin().cos().sum(),
    "many sources": lambda x, w: (x[1:] + x[:-1] + w[1:]).sin().sum(),
    "also read by eager": lambda x, w: (x * w).sin().sum() + (x + w).exp().sum(),
    "mask": lambda x, w: taper.where(x > 0, w, w * w).sum(),
    "strided copy": lambda x, w: (x.expand(2, 3).reshape(-1) * w.repeat(2)).sum(),
}


@wraps
@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("write", ["numpy before", "numpy after", "in place"])
def test_an_input_may_change_before_backward(wrap, name, order, write):
    def use(f):
        x, w = normal(3, seed=4), leaves(1)[0]
        array = x.numpy() if write == "numpy before" else None
        loss = f(x, w)
        if write == "in place":
            x.fill_(7)
        else:
            (x.numpy() if array is None else array)[:] = 7
        try:
            (slope,) = grad(loss, w, create_graph=order == 2)
            return grad(slope.square().sum(), w) if slope.requires_grad else slope
        except RuntimeError as error:
            return "inplace" in str(error)

    same(use(wrap(READS[name], normal(3), *leaves(1))), use(READS[name]))


@wraps
def test_a_result_may_change_before_backward(wrap):
    def product_and_score(a, b):
        product = taper.outer(a, b) @ b
        return product.detach(), (product + 1).sin().sum()

    def use(f, a, b):
        product, score = f(a, b)
        product.zero_()
        return grad(score, (a, b))

    as_eager(wrap, product_and_score, use, 2)


def test_backward_inside_another_compiled_function_reads_no_changed_input():
    def use(f, x):
        shift = normal(3)
        y = f(x, shift)
        shift.zero_()
        return taper.compile(lambda y, g: grad(y, x, g))(y, normal(3))

    f = lambda x, shift: (x + shift).sin()  # noqa: E731
    same(use(warm(f, *leaves(1), normal(3)), *leaves(1)), use(f, *leaves(1)))


OPERATIONS = [
    lambda a, b: a * b,
    lambda a, b: a + b,
    lambda a, b: a.sin(),
    lambda a, b: (a - b.detach()).tanh(),
    lambda a, b: taper.outer(a, b).sum(0).cos(),
    lambda a, b: (a * 2).add_(b),
    lambda a, b: taper.where(a > 0, b, -b),
    lambda a, b: a.softmax(0),
    lambda a, b: a @ taper.outer(b, b) / 4,
]


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_with_hooks_and_several_passes(seed):
    draw = random.Random(seed)
    steps = [(draw.choice(OPERATIONS), draw.randrange(n), draw.randrange(n)) for n in range(3, 14)]
    returned = draw.sample(range(3, 14), draw.randint(1, 4))

    def f(*values):
        values = list(values)
        for operation, a, b in steps:
            values.append(operation(values[a], values[b]))
        return [values[i] for i in returned]

    def use(f, *xs):
        results = f(*xs)
        for result in results:
            result.register_hook(lambda g: g * 1.5)
        found = [
            grad(result.sin().sum(), [*xs, *results], create_graph=True, allow_unused=True)
            for result in results
        ]
        total = sum(g.square().sum() for row in found for g in row if g is not None)
        return found, grad(total, xs, allow_unused=True, materialize_grads=True)

    same(use(warm(f, *leaves(3)), *leaves(3)), use(f, *leaves(3)), 1e-8)
