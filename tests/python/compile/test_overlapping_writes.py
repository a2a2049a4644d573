"""Writes through views that show an element more than once, and to inputs that interleave."""

import pytest
from compile_helpers import normal, same

import taper
from taper.func import grad


def one_element(x):
    x.unfold(0, 3, 2)[1, 0] = 5


def one_window(x):
    x.unfold(0, 4, 1)[2].mul_(x[-4:])


def one_column(x):
    x.unfold(0, 3, 2).T[1] = x[0]


def after_a_reshape(x):
    x.unfold(0, 4, 2).view(-1, 2, 2)[1, 1] = x[:2] * 3


def strided(x):
    x.as_strided((3, 4), (1, 2))[1].add_(1)


def row_of_an_expansion(x):
    x.expand(3, -1).view(3, 2, 6)[1, 0] = x[6:].sin()


def every_window(x):
    x[:9].unfold(0, 3, 1).fill_(2)


def every_window_from_itself(x):
    x.unfold(0, 3, 2).mul_(3)


WRITES = [
    one_element,
    one_window,
    one_column,
    after_a_reshape,
    strided,
    row_of_an_expansion,
    every_window,
    every_window_from_itself,
]


@pytest.mark.parametrize("write", WRITES)
def test_a_tensor_made_inside(write):
    def function(x):
        y = x.clone()
        windows = y.unfold(0, 3, 1)
        write(y)
        return windows, y + 1

    x = normal(12)
    same(taper.compile(function, fullgraph=True)(x), function(x))
    same(taper.jit.trace(function, x)(x), function(x))
    same(function(x.to("lazy")), function(x))


@pytest.mark.parametrize("view", [lambda t: t[3:15], lambda t: t[::2]])
@pytest.mark.parametrize("write", [w for w in WRITES if w is not strided])
def test_an_argument(write, view):
    fast = taper.compile(lambda x: (write(x), x * 2)[1], fullgraph=True)
    got, want, lazy = normal(24), normal(24), normal(24).to("lazy")
    for _ in range(2):
        write(view(want))
        write(view(lazy))
        same((fast(view(got)), got, lazy), (view(want) * 2, want, want))


@pytest.mark.parametrize(
    "view", [lambda t: t.unfold(0, 3, 2), lambda t: t.as_strided((2, 3), (1, 1), 2)]
)
def test_an_argument_that_overlaps_itself(view):
    def function(windows):
        windows[0, 2] = windows[1, 1] + 1
        windows[1].mul_(2)
        return windows * 1

    fast = taper.compile(function, fullgraph=True)
    got, want, lazy = normal(7), normal(7), normal(7).to("lazy")
    for _ in range(2):
        windows = view(lazy)
        taper.lazy.mark_step()
        result = function(view(want))
        same((fast(view(got)), got, function(windows), lazy), (result, want, result, want))


def test_the_gradient_of_a_traced_write_to_a_window():
    def by_window(x):
        y = x.clone()
        y.unfold(0, 4, 2)[1] = x[:4].sin()
        return y.square().sum()

    def by_slice(x):
        return taper.cat([x[:2], x[:4].sin(), x[6:]]).square().sum()

    x = normal(12)
    same(grad(taper.compile(by_window))(x), grad(by_slice)(x))


@pytest.mark.parametrize(
    "parts",
    [
        lambda t: list(t.T),
        lambda t: [t[:, :2], t[:, 2:5], t[:, 5:], t[1:, 4:], t[2]],
        lambda t: [t.view(-1)[i : i + 30 : 6] for i in (0, 5, 6, 11, 13)],
        lambda t: [t.view(-1)[i : i + 36].view(6, 6)[:5, :3] for i in (0, 3, 4, 9)],
        lambda t: [t[::2], t[1::2], t[:, ::2], t[::2, 1::2], t],
    ],
)
def test_arguments_that_interleave(parts):
    def function(tensors):
        return [tensor.mul_(0.5).add_(i).sum() for i, tensor in enumerate(tensors)]

    fast, got, want = taper.compile(function), normal(8, 6), normal(8, 6)
    for _ in range(2):
        same((fast(parts(got)), got), (function(parts(want)), want))
