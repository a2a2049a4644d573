"""A transform's arguments and results share memory and history as they do without it."""

import numpy as np
import pytest

import taper
from taper import func
from taper.testing import assert_close


def table(*shape):
    return taper.arange(1.0, 1 + np.prod(shape), dtype=taper.float64).reshape(shape)


def leaf(*values):
    return taper.tensor(values, dtype=taper.float64, requires_grad=True)


VIEWS = {
    "itself": lambda x: x,
    "slice": lambda x: x[1:],
    "reversed": lambda x: x[::-1, 1],
    "transpose": lambda x: x.t()[0],
    "reshape": lambda x: x.unsqueeze(0).mT,
    "expand": lambda x: x[0].expand(4, 3)[1],
    "diagonal": lambda x: x.diagonal(),
}
# Each maps a view of a matrix over a stack of them, and gives what a loop would.
TRANSFORMS = {
    "vmap": lambda f, x: func.vmap(f)(x),
    "vmap_moved": lambda f, x: func.vmap(f, 1, -1)(x.transpose(0, 1)).movedim(-1, 0),
    "vmap_vmap": lambda f, x: func.vmap(func.vmap(f))(x[None])[0],
    "unmapped": lambda f, x: func.vmap(lambda _, x: func.vmap(f)(x), (0, None), None)(x, x),
    "vjp": lambda f, x: func.vjp(func.vmap(f), x)[0],
    "jvp": lambda f, x: func.jvp(func.vmap(f), (x,), (x * 0,))[0],
    "aux": lambda f, x: func.grad(lambda x: (x.sum(), func.vmap(f)(x)), has_aux=True)(x)[1],
    "jacfwd": lambda f, x: func.jacfwd(lambda x: (x.sum(), func.vmap(f)(x)), has_aux=True)(x)[1],
}


@pytest.mark.parametrize("written", ["result", "argument"])
@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("view", VIEWS)
def test_a_returned_view_shares_writes_and_their_gradients(view, transform, written):
    def run(by_loop):
        gain, x = leaf(3), table(2, 2, 3)
        parts = [VIEWS[view](m) for m in x] if by_loop else TRANSFORMS[transform](VIEWS[view], x)
        for target in [x] if written == "argument" else parts if by_loop else [parts]:
            target.mul_(gain)
        result = taper.stack(parts) if by_loop else parts
        (x.square().sum() + result.sum()).backward()
        return x, result, gain.grad

    assert_close(run(False), run(True))


def test_results_that_view_each_other_still_do():
    def both(x):
        y = x * 2
        return y, y[1:]

    for whole, tail in (func.vmap(both)(table(2, 3)), func.vjp(both, table(3))[0]):
        gain = leaf(0)
        tail.mul_(gain)
        assert whole[..., 1:].eq(0).all() and taper.autograd.grad(whole.sum(), gain)[0] > 0


def shuffle(whole, last):
    whole[-1] = whole[0] * 2 + whole[1]
    seen = last * 1
    last.mul_(last)
    return taper.cat([whole * 1, seen[None]])


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile])
def test_arguments_of_vmap_see_each_others_writes(wrap):
    mapped = wrap(func.vmap(shuffle))
    for _ in range(2):
        source = table(2, 3).requires_grad_()
        x, y = source * 1, source * 1
        got, want = mapped(x, x[:, -1]), taper.stack([shuffle(row, row[-1]) for row in y])
        assert_close((got, x), (want, y))
        slopes = [taper.autograd.grad(a.sum() + b.sum(), source) for a, b in ((got, x), (want, y))]
        assert_close(*slopes)


def test_arguments_of_jvp_see_each_others_writes_and_tangents():
    x, v = table(3), table(3).sin()
    want = func.jvp(lambda x: shuffle(x, x[-1]), (x.clone(),), (v,))
    assert_close(func.jvp(shuffle, (x, x[-1]), (v, v[-1])), want)
    assert x.tolist() == [1, 2, 16]
    rows = table(2, 3)
    got = func.vmap(lambda a, b: func.jvp(shuffle, (a, b), (v, v[-1])))(rows, rows[:, -1])
    assert_close([part[0] for part in got], list(want))


def test_an_unwritten_element_keeps_its_own_tangent():
    def f(a, b):
        a[0] = 0
        return b * 1

    x = table(2)
    assert [y.tolist() for y in func.jvp(f, (x, x), (x * 5, x * 7))] == [[0, 2], [0, 14]]


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x.detach(), lambda x: x.numpy()])
def test_mapped_and_unmapped_arguments_see_each_others_writes(alias, recorded):
    def f(row, whole):
        row.add_(taper.ones((), requires_grad=recorded))
        total = whole.sum()
        whole[:, 0] = 0
        return row + total

    x = taper.zeros(2, 2)
    assert func.vmap(f)(x, whole=taper.as_tensor(alias(x))).tolist() == [[4, 5], [4, 5]]
    assert x.tolist() == [[0, 1], [0, 1]]


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile])
def test_a_write_to_a_mapped_argument_lands_in_the_callers_memory(wrap):
    x = taper.zeros(2, 4)

    def f(row):
        row[0] = 1
        row[taper.tensor([1])] = x.sum()
        row.mul_(2)
        x[0, 1] = 0
        return row + x.sum()

    assert wrap(lambda: func.vmap(f, 1)(x[:, ::2]))().tolist() == [[14, 16], [14, 16]]
    assert x.tolist() == [[2, 0, 2, 0], [4, 0, 4, 0]]
    with pytest.raises(ZeroDivisionError):
        func.vmap(lambda row: (row.zero_(), 1 / 0))(x)
    assert not x.any()


def test_a_detached_argument_sees_the_elements_of_a_write_and_not_their_derivative():
    def f(x, cells, detached):
        cells[0] = x * 3
        return detached.sum() * x

    cells = taper.ones(3)
    assert func.grad(f)(taper.tensor(2.0), cells, cells.detach()) == 8


def test_arguments_that_interleave_do_not_disturb_each_other():
    state = table(3, 2)
    func.vmap(lambda a, b: (a.add_(b), b.neg_()))(state[:, 0], state[:, 1])
    assert state.tolist() == [[3, -2], [7, -4], [11, -6]]


def test_a_write_that_cannot_be_followed_is_refused():
    x = table(2, 2)
    with pytest.raises(RuntimeError, match="both to an argument and to a tensor from outside"):
        func.vmap(lambda row: (row.add_(leaf(1)), x.mul_(2)))(x)
    z = taper.ones(2, 2, dtype=taper.complex64)
    with pytest.raises(RuntimeError, match="different dtypes"):
        func.vmap(lambda a, b: a.mul_(leaf(2)))(z, z.real)


def energy(x, workspace):
    workspace["cells"][:2] = x * x
    workspace["cells"].mul_(x[0])
    return workspace["cells"].sum()


@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile])
@pytest.mark.parametrize("transform", [func.grad, func.jacrev, func.jacfwd, func.hessian])
def test_a_derivative_writes_to_an_argument_that_it_does_not_differentiate(transform, wrap):
    x, cells = table(2), table(4)
    want = transform(lambda x: energy(x, {"cells": table(4)[1:]}))(x)
    assert_close(wrap(transform(energy))(x, workspace={"cells": cells[1:]}), want)
    assert cells.tolist() == [1, 1, 4, 4] and not cells.requires_grad
    cells = table(3)
    assert_close(transform(wrap(energy))(x, {"cells": cells + 1}), want)


def test_such_an_argument_may_be_mapped_and_keeps_an_outer_history():
    x, cells = table(2, 2).requires_grad_(), taper.ones(2, 3, dtype=taper.float64)
    slopes = func.vmap(func.grad(energy))(x, {"cells": cells})
    assert_close(taper.autograd.grad(cells.sum(), x)[0], slopes)


def test_such_an_argument_is_itself_again_after_an_error():
    def broken(x, workspace):
        workspace.copy_(x)
        raise KeyError

    workspace = taper.zeros(2)
    with pytest.raises(KeyError):
        func.grad(broken)(taper.ones(2), workspace)
    workspace.numpy()[0] = 7
    assert workspace.add_(1)[0] == 8 and not workspace.requires_grad


def test_vmap_cannot_write_examples_to_an_unmapped_argument():
    with pytest.raises(RuntimeError, match="made outside"):
        func.vmap(lambda x, total: total.add_(x), (0, None))(taper.ones(2), taper.zeros(()))


def scaled_and_read(captured):
    def f(a):
        a[0] += 1
        a.mul_(2)
        return a.sum() + captured.sum()

    return f


@pytest.mark.parametrize("pick", [lambda x: x, lambda x: x[1:]], ids=["whole", "view"])
def test_a_captured_tensor_shows_a_write_to_the_argument_of_jvp(pick):
    x = taper.ones(3)
    a = pick(x)
    out, tangent = func.jvp(scaled_and_read(x), (a,), (taper.ones_like(a),))
    assert out == a.sum() + x.sum() and a[0] == 4 and tangent == 2 * len(a)


def test_a_captured_tensor_shows_a_mapped_write_with_its_history():
    leaf = taper.ones(2, 2, requires_grad=True)
    x = leaf * 1
    out = func.vmap(scaled_and_read(x))(x)
    assert out.tolist() == [18, 18] and x.tolist() == [[4, 2], [4, 2]]
    assert taper.autograd.grad(out[0], leaf)[0].tolist() == [[4, 4], [2, 2]]


def test_a_captured_tensor_shows_a_write_from_nested_transforms():
    x = taper.ones(2, 2)
    f = scaled_and_read(x)
    out, tangent = func.vmap(lambda row: func.jvp(f, (row,), (taper.ones(2),)))(x)
    assert out.tolist() == [18, 18] and tangent.tolist() == [4, 4]
    assert x.tolist() == [[4, 2], [4, 2]]


@pytest.mark.parametrize("write", [lambda y: y.clamp_(-1, 1), lambda y: y.fill_(1)])
@pytest.mark.parametrize(
    "transform", [func.vmap, lambda f: lambda x: func.jvp(f, (x,), (taper.ones_like(x),))[0]]
)
def test_a_write_under_no_grad_leaves_the_history_beneath_a_transform(transform, write):
    def f(a):
        y = a * 2
        with taper.no_grad():
            write(y)
        return y

    leaf = taper.ones(2, 3, requires_grad=True)
    out = transform(f)(leaf)
    assert_close(out, taper.ones(2, 3))
    assert_close(taper.autograd.grad(out.sum(), leaf)[0], taper.full((2, 3), 2.0))
