"""Writes reach every tensor that shares the memory, and cut no gradient."""

import numpy as np
import pytest

import taper
from taper import func
from taper.testing import assert_close


@pytest.mark.parametrize(
    ("factory", "arguments"), [("arange", (1, 5)), ("linspace", (1, 4, 4)), ("logspace", (0, 3, 4))]
)
def test_a_range_fills_a_view_of_any_shape(factory, arguments):
    matrix, make = taper.zeros(2, 3), getattr(taper, factory)
    assert make(*arguments, out=matrix[:, 1:]).shape == (2, 2)
    assert matrix[:, 1:].flatten().tolist() == make(*arguments).tolist()


def test_out_keeps_its_memory_when_it_is_resized():
    x, ones = taper.zeros(2, 4), taper.ones(2, 2)
    assert taper.add(ones, 1, out=x[1]).shape == (2, 2)
    taper.neg(ones[0], out=x[0, :0])
    assert x.tolist() == [[-1, -1, 0, 0], [2, 2, 2, 2]]
    row, array = x[0], x.numpy()
    taper.add(ones, 2, out=x)
    assert x.shape == (2, 2) and row.tolist() == array[0].tolist() == [3, 3, 3, 3]


def test_a_strided_out_gains_a_dimension_of_size_one():
    x = taper.zeros(3, 2)
    assert taper.sum(taper.ones(2, 3), 0, keepdim=True, out=x[:, 0].detach()).shape == (1, 3)
    assert x.tolist() == [[2, 0]] * 3


def test_one_out_serves_results_of_many_sizes():
    out = taper.empty(0)
    for count in (3, 9, 2, 20, 0, 5):
        assert taper.neg(taper.ones(count), out=out).tolist() == [-1] * count


@pytest.mark.parametrize("view", [lambda x: x[:, :2], lambda x: x[0], lambda x: x.data[0].data])
def test_out_refuses_a_view_that_would_have_to_leave_its_base(view):
    x = taper.zeros(2, 3)
    with pytest.raises(RuntimeError, match="neg: .* without leaving its base"):
        taper.neg(taper.ones(4), out=view(x))
    assert not x.any()


def test_a_reversed_slice_is_a_view():
    x, gain = taper.arange(6.0).reshape(2, 3), taper.tensor(2.0, requires_grad=True)
    backwards = x[::-1, ::-2]
    backwards[0].mul_(gain)
    x[0, 0] = 9
    assert x.tolist() == [[9, 1, 2], [6, 4, 10]] and backwards.tolist() == [[10, 6], [2, 9]]
    assert taper.autograd.grad(x.sum(), gain)[0] == 8
    x[::-1][taper.tensor(0)].zero_()
    reversed(x).add_(1)
    assert x.tolist() == [[9, 1, 2], [0, 0, 0]]


@pytest.mark.parametrize("run", [lambda f: f, taper.compile])
def test_an_expanded_tensor_can_be_filled(run):
    def f(number):
        row = taper.zeros(2)
        row.expand(3, 2).t()[1:].fill_(number)
        return row

    number = taper.tensor(2.0, requires_grad=True)
    assert run(f)(number).tolist() == [0, 2] and run(func.jacrev(f))(number).tolist() == [0, 1]
    assert taper.ones(1).expand(3).zero_().tolist() == [0, 0, 0]
    with pytest.raises(RuntimeError, match="one place"):
        taper.ones(1).expand(3).copy_(taper.arange(3))


@pytest.mark.parametrize("seed", range(40))
def test_a_write_through_a_long_chain_of_views_agrees_with_numpy(seed):
    def chain(x):
        rng = np.random.default_rng(seed)
        for _ in range(12):
            kind, axis = rng.integers(5), int(rng.integers(x.ndim))
            cut = slice(int(x.shape[axis] > 2), None, int(rng.choice([1, 1, -1, 2])))
            if kind < 2:
                x = x[(slice(None),) * axis + (cut,)]
            elif kind == 2:
                x = x.swapaxes(axis, 0)
            elif kind == 3:
                x = x[None] if x.ndim < 5 else x[-1]
            else:
                x = x.reshape(1, *x.shape).squeeze(0)
        return x

    numbers = np.arange(1.0, 121).reshape(4, 5, 6)
    gains = np.ones_like(numbers)
    chain(gains)[...] = 3

    def f(x):
        y = x * 1
        chain(y).mul_(3)
        return y

    x = taper.tensor(numbers, requires_grad=True)
    assert f(x).tolist() == taper.compile(f)(x).tolist() == (numbers * gains).tolist()
    assert taper.autograd.grad(f(x).sum(), x)[0].tolist() == gains.tolist()
    assert func.vmap(f)(x[None])[0].tolist() == (numbers * gains).tolist()


@pytest.mark.parametrize("step", [lambda x: x[1:], lambda x: x.t()[:, 1:].t().unsqueeze(0)[0]])
def test_writes_through_a_chain_of_views_record_a_graph_of_linear_size(step):
    def nodes(count):
        rest = taper.ones(count + 1, 2, requires_grad=True) * 1
        for _ in range(count):
            rest = step(rest)
            rest[0] += 1
        seen, waiting = set(), [rest.grad_fn]
        while waiting:
            if (node := waiting.pop()) and node not in seen:
                seen.add(node)
                waiting += [following for following, _ in node.next_functions]
        return len(seen)

    assert nodes(80) < 2.2 * nodes(40)


@pytest.mark.parametrize("mode", [taper.no_grad, taper.inference_mode])
def test_a_recorded_write_to_a_view_that_was_made_without_grad_is_refused(mode):
    x = taper.tensor([1.0, 2.0], requires_grad=True)
    y, plain = x * x, taper.zeros(2)
    with mode():
        head, plain_head = y[:1], plain[:1]
    for write in (lambda: head.add_(1), lambda: head[:1].mul_(2), lambda: plain_head.add_(x[0])):
        with pytest.raises(RuntimeError, match="made under no_grad"):
            write()
    plain_head.add_(1)
    head.detach().add_(1)
    with mode():
        head.add_(1)
    assert y.tolist() == [3, 4] and taper.autograd.grad(y.sum(), x)[0].tolist() == [2, 4]


@pytest.mark.parametrize("name", ["sub_", "pow_", "__ipow__", "lt_", "atan2_", "__imod__", "div_"])
def test_an_in_place_shape_error_comes_before_the_result_is_allocated(name):
    column, row = taper.ones(1, 1).expand(1 << 22, 1).clone(), taper.ones(1 << 22)
    with pytest.raises(RuntimeError, match="the result has the shape"):
        getattr(column, name)(row)


def test_an_in_place_product_takes_operands_that_are_larger():
    column = taper.zeros(300, 1).addmm_(taper.ones(300, 300), taper.ones(300, 1))
    assert column.eq(300).all()


@pytest.mark.parametrize("make", [taper.FloatTensor, taper.Tensor, taper.ones(1).new])
def test_legacy_constructors_keep_the_graph_and_the_memory(make):
    x = taper.ones(2, requires_grad=True)
    assert taper.autograd.grad((make(x * 2) + x).sum(), x)[0].tolist() == [3, 3]
    for source in (taper.zeros(2), np.zeros(2, np.float32)):
        make(source).add_(1)
        assert source.tolist() == [1, 1]
    assert make(np.zeros(2)).dtype is taper.float32 and taper.DoubleTensor(x).requires_grad


def test_a_fake_value_cannot_become_a_real_tensors_gradient_or_data():
    real = taper.nn.Linear(2, 2)
    weight = real.weight.tolist()
    with taper.FakeTensorMode():
        for spoil in (
            lambda: real(taper.ones(2)).sum().backward(),
            lambda: setattr(real.bias, "grad", taper.ones(2)),
            real.double,
        ):
            with pytest.raises(RuntimeError, match="real tensor"):
                spoil()
        (slope,) = taper.autograd.grad(real(taper.ones(2)).sum(), real.bias)
    assert taper.is_fake(slope) and real.weight.grad is real.bias.grad is None
    assert real.weight.tolist() == weight


def test_reading_the_gradient_of_a_tensor_that_is_not_a_leaf_warns():
    y = taper.zeros(2, requires_grad=True).double()
    with pytest.warns(UserWarning, match="not a leaf"):
        assert y.grad is None
    y.retain_grad()
    assert y.grad is None


@pytest.mark.parametrize("name", ["jacobian", "vjp", "jvp"])
def test_strict_refuses_a_recorded_derivative_that_is_constant(name):
    derive, x = getattr(taper.autograd.functional, name), taper.ones(1, requires_grad=True)
    derive(lambda x: x * x, x, create_graph=True, strict=True)
    with pytest.raises(RuntimeError, match="independent"):
        derive(lambda x: x + 1, x, create_graph=True, strict=True)


def test_one_element_tensors_count_as_numbers():
    assert_close(taper.tensor([taper.ones(1), taper.tensor(2.0), 3]), taper.tensor([1.0, 2, 3]))
    assert taper.tensor([taper.ones(1, 1)] * 2).shape == (2,)
