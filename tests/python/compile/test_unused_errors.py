"""An operator that fails on its data raises, whether or not its result is used."""

import pytest
from compile_helpers import normal, same

import taper
from taper.func import grad, jvp, vmap
from taper.nn import functional

GOOD, BAD = [2, 1, 1], [2, 7, 0]

# Each takes a 3 x 3 matrix and three integers, and fails for BAD.
OPERATORS = {
    "index": lambda x, i: x[i],
    "index of an index": lambda x, i: x[i[i].clamp(0, 2)],
    "second of two indices": lambda x, i: x[i * 0, i],
    "0-d index": lambda x, i: x[i[1]],
    "negative index": lambda x, i: x[-i],
    "gather": lambda x, i: x.gather(1, i[:, None]),
    "index_select": lambda x, i: x.index_select(0, i),
    "take": lambda x, i: x.take(i * 2),
    "embedding": lambda x, i: functional.embedding(i, x),
    "embedding_bag": lambda x, i: functional.embedding_bag(i[None], x),
    "cross_entropy": lambda x, i: functional.cross_entropy(x, i),
    "index_add": lambda x, i: x.index_add(0, i, x),
    "index_put": lambda x, i: x.index_put((i,), x),
    "scatter_reduce": lambda x, i: x.scatter_reduce(1, i[:, None], x[:, :1], "amax"),
    "one_hot": lambda x, i: functional.one_hot(i, 3),
    "floor division": lambda x, i: (i + 1) // i,
    "remainder": lambda x, i: 5 % i,
    "fmod": lambda x, i: taper.fmod(i.int(), i.int()),
    "cholesky": lambda x, i: taper.linalg.cholesky(i.to(x.dtype).diag()),
    "inverse": lambda x, i: taper.linalg.inv(i.to(x.dtype).diag()),
    "lu_solve": lambda x, i: taper.linalg.lu_solve(x, i.int(), x),
    "ldl_solve": lambda x, i: taper.linalg.ldl_solve(x, i.int(), x),
}


def on_lazy(function):
    return lambda *arguments: function(*(a.to("lazy") for a in arguments)).cpu()


WAYS = {
    "compile": lambda function, examples: taper.compile(function, fullgraph=True),
    "trace": lambda function, examples: taper.jit.trace(function, examples),
    "lazy": lambda function, examples: on_lazy(function),
}


def assert_fails_as_eager(function, way):
    x, good, bad = normal(3, 3), taper.tensor(GOOD), taper.tensor(BAD)
    with pytest.raises((IndexError, RuntimeError)) as eager:
        function(x, bad)
    fast = WAYS[way](function, (x, good))
    for _ in range(2):
        same(fast(x, good), function(x, good))
        with pytest.raises(eager.type):
            fast(x, bad)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", OPERATORS)
def test_an_unused_result(name, way):
    assert_fails_as_eager(lambda x, i: (OPERATORS[name](x, i), x * 2)[1], way)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", OPERATORS)
def test_a_result_that_a_gradient_does_not_need(name, way):
    def loss(w, x, i):
        return w.sum() + OPERATORS[name](x, i).sum()

    assert_fails_as_eager(lambda x, i: grad(loss)(x * 1, x, i), way)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: taper.where(taper.tensor(True), x, x[i]),
        lambda x, i: taper.where(taper.tensor(False), i // i, i),
        lambda x, i: taper.cat([x, x[i]])[:3],
        lambda x, i: (i // i)[:0],
        lambda x, i: (x[i], x.repeat(3, 1)[i])[1],
        lambda x, i: (x.index_select(0, 2 - i.clamp(0, 3)), x[2 - i.clamp(0, 3)])[1],
        lambda x, i: (x[i], x[i[::2]])[1],
    ],
)
def test_a_result_that_the_passes_drop_or_a_weaker_check(function):
    assert_fails_as_eager(function, "compile")


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x, i: vmap(f, (0, None))(taper.stack([x, x]), i),
        lambda f: lambda x, i: grad(lambda y: f(y, i).sum())(x),
        lambda f: lambda x, i: jvp(lambda y: f(y, i), (x,), (x,))[1],
    ],
)
def test_under_a_transform(transform):
    fast = transform(taper.compile(lambda x, i: (x[i], x.sin())[1]))
    fast(normal(3, 3), taper.tensor(GOOD))
    with pytest.raises(IndexError):
        fast(normal(3, 3), taper.tensor(BAD))


def test_constants_that_fail():
    with pytest.raises(IndexError):
        taper.compile(lambda x: (x[taper.arange(5)], x + 1)[1])(normal(3))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        taper.compile(lambda x: (taper.arange(3) // 0, x + 1)[1])(normal(3))


def kernels(function, *arguments):
    fast = taper.compile(function)
    same(fast(*arguments), function(*arguments))
    return fast.explain()


@pytest.mark.parametrize(
    "function",
    [
        grad(lambda x, i: x[i].sum()),
        lambda x, i: (x.sort(), x.max(0), x.topk(2), x + 1)[-1],
        lambda x, i: (x[taper.arange(3)], x[i.clamp(0, 2)], i // 2, x + 1)[-1],
    ],
)
def test_indices_that_are_valid_or_checked_elsewhere_cost_nothing(function):
    report = kernels(function, normal(3, 3), taper.tensor(GOOD))
    assert "check" not in report and "gather" not in report and "arg" not in report


def test_only_the_indices_of_an_unused_gather_are_worked_out():
    report = kernels(lambda x, i: (x.exp()[i], x + 1)[1], normal(3, 3), taper.tensor(GOOD))
    assert "check" in report and "gather" not in report and "exp" not in report
