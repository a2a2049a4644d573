"""A size that depends on data broadcasts if it proves to be 1."""

import pytest
from compile_helpers import normal, same

import taper
from taper.func import grad
from taper.nn import functional


def in_place(a, b):
    return a.clone().mul_(b)


def assigned(a, b):
    out = a.clone()
    out[:] = b
    return out


def assigned_by_mask(a, b):
    out = a.clone()
    out[out[:, 0] == out[:, 0]] = b
    return out


def rows(x):
    return (x[:, 0] > 0).long()


def definite(x):
    return x[:, :, None] * x[:, None] + taper.eye(3, dtype=x.dtype, device=x.device)


# Each takes two matrices with three columns.
OPERATORS = {
    "arithmetic": lambda a, b: a - b * a / (b.abs() + 1),
    "mean": lambda a, b: (a * b).mean(0).nan_to_num() + (a + b).sum() * b.shape[0],
    "where": lambda a, b: taper.where(a > 0, b, a),
    "lerp": lambda a, b: taper.lerp(a, b, b.sigmoid()),
    "logaddexp": taper.logaddexp,
    "clamp": lambda a, b: a.clamp(min=b),
    "masked_fill": lambda a, b: a.masked_fill(b > 0, 2),
    "masked_select": lambda a, b: a.masked_select(b > 0),
    "complex": lambda a, b: taper.complex(a, b).abs(),
    "expand_as": lambda a, b: b.expand_as(a) * 2,
    "a view of an expansion": lambda a, b: b.expand_as(a)[:, 1],
    "broadcast_tensors": lambda a, b: taper.cat(taper.broadcast_tensors(a, b), 1),
    "with its operand": lambda a, b: taper.stack([a * b, a]),
    "sum_to_size": lambda a, b: a.sum_to_size(b.shape),
    "in place": in_place,
    "assignment": assigned,
    "assignment by mask": assigned_by_mask,
    "two indices": lambda a, b: (a.sum(0)[:, None] * b.sum(0))[rows(a), rows(b)],
    "matmul": lambda a, b: a[:, :, None] @ b[:, None],
    "einsum": lambda a, b: taper.einsum("ij,ij->i", a, b),
    "tensordot": lambda a, b: taper.tensordot(a, b, ([0], [0])),
    "addmm": lambda a, b: taper.addmm(b, a, a.T @ a),
    "cross": taper.linalg.cross,
    "vecdot": taper.linalg.vecdot,
    "solve": lambda a, b: taper.linalg.solve(definite(a), b[:, :, None]),
    "cdist": lambda a, b: taper.cdist(a[:, None], b[:, None] + 1),
    "cosine_similarity": functional.cosine_similarity,
    "pairwise_distance": lambda a, b: functional.pairwise_distance(a, b + 1),
    "attention": lambda a, b: functional.scaled_dot_product_attention(
        a[:, :, None], b[:, :, None], b[:, :, None]
    ),
}
COUNTS = [(3, 3), (3, 1), (1, 3), (1, 1), (0, 1), (1, 0), (2, 3), (4, 1)]


def on_lazy(function):
    def run(*arguments):
        result = function(*(a.to("lazy") for a in arguments)).cpu()
        taper.lazy.mark_step()
        return result

    return run


WAYS = {
    "compile": lambda function, examples: taper.compile(function, fullgraph=True),
    "capture": lambda function, examples: taper.capture(function, *examples),
    "lazy": lambda function, examples: on_lazy(function),
}


def assert_as_eager(function, way):
    x = normal(2, 4, 3)
    cases = [(x, taper.arange(4) < n, taper.arange(4) < m) for n, m in COUNTS]
    fast = WAYS[way](function, cases[0])
    for arguments in cases:
        try:
            want = function(*arguments)
        except (RuntimeError, IndexError):
            with pytest.raises((RuntimeError, IndexError)):
                fast(*arguments)
        else:
            same(fast(*arguments), want)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", OPERATORS)
def test_two_selections(name, way):
    assert_as_eager(lambda x, p, q: OPERATORS[name](x[0][p], x[1][q]), way)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", OPERATORS)
def test_the_gradient_of_two_selections(name, way):
    assert_as_eager(grad(lambda x, p, q: OPERATORS[name](x[0][p], x[1][q]).sin().sum()), way)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", OPERATORS)
def test_the_gradient_of_a_selection_and_a_plain_size(name, way):
    assert_as_eager(grad(lambda x, p, q: OPERATORS[name](x[0, :3], x[1][q]).sin().sum()), way)


def test_backward_through_a_compiled_function():
    def below_peak(x):
        return (x - x[x == x.max()]).square().sum()

    fast = taper.compile(below_peak, fullgraph=True)
    for x in (normal(5), taper.ones(5), normal(5, seed=1)):
        same(grad(fast)(x), grad(below_peak)(x))


@pytest.mark.parametrize("way", WAYS)
def test_an_unused_result_still_needs_sizes_that_fit(way):
    assert_as_eager(lambda x, p, q: (x[0][p] + x[1][q], x * 2)[1], way)


def test_a_chain_of_selections_has_one_size():
    x = normal(4).to("lazy")
    a, b, c = x[x > 0], x[x > 0], x[:1][x[:1] > -9]
    total = a
    for _ in range(100):
        total = (total * b + c) * a / total.abs().max()
    before = taper.lazy.compile_count()
    assert total.shape[0] == (c * b * a).shape[0] and taper.lazy.compile_count() == before
    assert total.cpu().shape == a.cpu().shape
