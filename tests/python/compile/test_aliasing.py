"""Views, writes and gradients mean the same in eager, compiled, captured, watched and lazy runs."""

import time

import pytest
from compile_helpers import normal, same

import taper
from taper import func


class Watching(taper.DispatchMode):
    pass


def watched(f):
    def run(*args):
        with Watching():
            return f(*args)

    return run


def lazily(f):
    return lambda *args: f(*(x.to("lazy") for x in args))


def captured(f):
    return lambda *args: taper.capture(f, *(x.clone() for x in args))(*args)


def uncached(f):
    def body(*args):
        return f(*args), time.time()

    return lambda *args: taper.compile(body)(*args)[0]


WAYS = [taper.compile, captured, uncached, watched]
RESHAPES = [
    lambda y: y.t_(),
    lambda y: y.unsqueeze_(0),
    lambda y: y.unsqueeze_(1).transpose_(0, 2).squeeze_(),
    lambda y: y.as_strided_((3, 2), (2, 1)),
]


def gradients(total, *leaves):
    return taper.autograd.grad(total, leaves, materialize_grads=True)


def leaves():
    return normal(2, 3).requires_grad_(), normal(seed=1).requires_grad_()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("reshape", RESHAPES)
def test_views_follow_a_base_whose_shape_changes_in_place(way, reshape):
    def inside(x, w):
        y = x.clone()
        row = y[1]
        reshape(y)
        y.mul_(w)
        row.add_(w * w)
        return y, row

    def run(f):
        x, w = leaves()
        y, row = f(x, w)
        row.mul_(w)
        return y, row, gradients(y.sin().sum() + row.cos().sum(), x, w)

    fast = way(inside)
    for _ in range(2):
        same(run(fast), run(inside))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("reshape", RESHAPES)
@pytest.mark.parametrize("is_view", [False, True])
def test_an_argument_whose_shape_changes_keeps_its_family(way, reshape, is_view):
    def outside(y, w):
        column = y[:, 0]
        y.add_(w)
        reshape(y).mul_(w)
        return column

    def run(f):
        x, w = leaves()
        base = taper.stack([x, x * 2]) if is_view else x.clone()
        y, row = base[1] if is_view else base, base[1]
        column = f(y, w)
        y.mul_(w)
        column.add_(w)
        total = sum(part.sin().sum() for part in (y, row, column, base))
        return y, row, column, base, gradients(total, x, w)

    if is_view and reshape is RESHAPES[-1]:
        reshape = RESHAPES[0]  # A trace cannot see the memory around a view.
    fast = way(outside)
    for _ in range(2):
        same(run(fast), run(outside))


def test_a_transform_writes_back_an_argument_whose_shape_changed():
    x = normal(4, 2, 3)
    want = x * 2
    func.vmap(lambda m: m.t_().mul_(2).sum())(x)
    same(x, want)


def test_one_tensor_mapped_twice_is_one_tensor():
    x = taper.ones(2, 3)
    same(func.vmap(lambda a, b: a.add_(1).sum() + b.sum())(x, x), taper.tensor([12.0, 12.0]))


@pytest.mark.parametrize("written", [0, 1])
def test_a_write_gives_its_history_to_other_arguments_on_the_same_base(written):
    def scale(parts, w):
        parts[written].mul_(w)
        return parts[1 - written].sin().sum()

    def total(f, x, w, detached=False):
        y = x.clone()
        return f([y, y[1].detach() if detached else y[1]], w)

    fast = taper.compile(scale)
    for detached in (True, False, True, False):
        for x in (normal(2, 3), leaves()[0]):
            w = leaves()[1]
            want, got = (total(f, x, w, detached) + 0 * w for f in (scale, fast))
            same((got, gradients(got, w)), (want, gradients(want, w)))
    x, w = normal(2, 3), normal(seed=1)
    fast = taper.compile(scale)
    total(fast, x, w)
    want, got = (func.jvp(lambda s, f=f: total(f, x, s), (w,), (w,)) for f in (scale, fast))
    same(got, want)


def through_row(x, w, i):
    y = x.clone()
    y[i].mul_(w)
    y[i][0] = w * w
    y[:, i].data.add_(1)
    y[i, i].sin_()
    return y


def row_follows(x, w, i):
    y, j = x.clone(), i.clone()
    row = y[j][1:]
    j -= 1
    y.mul_(w)
    first = row.clone()
    y.detach().add_(1)
    return first * row


def beside_other_indices(x, w, i):
    y = taper.stack([x, x * w]).mT.clone()
    rows = taper.tensor([1, 0, 0], device=x.device)
    y[i, :, rows[:2]] = y[0].clone() * w
    return y[i, :, rows] * y[rows, :, i].sum() + y[i, None, rows, i]


@pytest.mark.parametrize("way", [*WAYS, lazily])
@pytest.mark.parametrize("f", [through_row, row_follows, beside_other_indices])
def test_a_tensor_of_one_integer_indexes_as_the_integer_does(way, f):
    def run(g, position):
        x, w = leaves()
        y = g(x, w, taper.tensor(position))
        with taper.no_grad():
            plain = g(x, w, taper.tensor(position))
        return y, plain, gradients(y.sin().sum(), x, w)

    fast = way(f)
    for position in (1, 0, -1):
        same(run(fast, position), run(f, position))


def test_a_mapped_integer_indexes_as_each_example_would():
    x, rows, positions = normal(2, 3, 4), taper.tensor([3, 0, 1]), taper.tensor([1, 0, 1])
    same(
        func.vmap(lambda i: x[i, :, rows].add_(1))(positions),
        taper.stack([x[i, :, rows] + 1 for i in positions]),
    )
    same(func.vmap(lambda i: x[i].add_(1))(positions), x[positions] + 1)


def test_an_argument_is_written_through_a_tensor_of_one_integer():
    fast = taper.compile(lambda cache, i, row: cache[i].copy_(row).clone(), fullgraph=True)
    cache = taper.zeros(3, 2)
    for i in range(3):
        same(fast(cache, taper.tensor(i), taper.full((2,), i + 1.0)), taper.full((2,), i + 1.0))
    assert cache[:, 0].tolist() == [1, 2, 3] and fast.trace_count() == 1


def test_a_gradient_that_was_only_read_still_belongs_to_its_tensor():
    w = taper.ones(3, requires_grad=True)
    seen = []
    w.sum().backward()
    taper.compile(lambda: w.grad * 2)()
    w.register_post_accumulate_grad_hook(seen.append)
    taper.compile(lambda: w.grad * 3)()
    w.sum().backward()
    assert len(seen) == 1 and seen[0] is w and w.grad.tolist() == [2, 2, 2]


def test_updating_data_in_place_keeps_the_views():
    x, w = leaves()
    y = x.clone()
    row = y[1]
    y.data -= 1
    y.mul_(w)
    same(gradients(row.sum(), w)[0], (x[1] - 1).sum().detach())


def test_as_strided_of_a_view_ignores_the_later_data_of_its_base():
    base = taper.arange(4.0)
    view = base[2:]
    base.data = taper.zeros(4)
    assert view.as_strided((2,), (1,), 0).tolist() == [0, 1]


@pytest.mark.parametrize("way", [lambda f: f, taper.compile])
def test_a_detached_tensor_gains_the_derivative_of_what_is_written_to_part_of_it(way):
    def f(x, w):
        y = x.clone().detach()
        y[1] = w * 2
        y[0, 1:].mul_(w)
        return y.sum()

    def quietly(x, w):
        y = x.clone().detach()
        y[1] = w * 2
        with taper.no_grad():
            y[0].add_(1)
        return y.sum()

    x, w = normal(2, 3), normal(seed=1)
    same(func.jvp(lambda s: way(f)(x, s), (w,), (w * 0 + 1,))[1], 6 + x[0, 1:].sum())
    same(func.grad(way(f), 1)(x, w), 6 + x[0, 1:].sum())
    same(func.grad(way(quietly), 1)(x, w), w * 0 + 6)


class Doubled(taper.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.mul_(2))
        return x

    backward = jvp = staticmethod(lambda ctx, derivative: derivative * 5)


@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[1], lambda y: y.detach()[1]])
def test_a_function_that_writes_to_a_part_leaves_the_derivative_of_the_rest(part):
    def f(x):
        y = x * 3
        Doubled.apply(part(y))
        return y.sum()

    x, fast = normal(2, 3), taper.compile(f)
    same(func.jvp(fast, (x,), (x,)), func.jvp(f, (x,), (x,)))
    same(func.grad(fast)(x), func.grad(f)(x))
