"""A higher derivative through a tensor that a Function's forward made is right or refused."""

import numpy as np
import pytest

import taper
from taper import func
from taper.autograd import Function, forward_ad


def leaf(*values):
    return taper.tensor(values, requires_grad=True)


def square_with(slope, as_attribute=False, use=lambda saved: saved):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            if as_attribute:
                ctx.slope = slope(x)
            else:
                ctx.save_for_backward(slope(x))
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * use(ctx.slope if as_attribute else ctx.saved_tensors[0])

    return Square.apply


def by_tape(f):
    def second(x):
        x = x.detach().requires_grad_()
        (slope,) = taper.autograd.grad(f(x) + x**3, x, create_graph=True)
        return taper.autograd.grad(slope, x)[0] - 6 * x

    return second


def by_dual_level(f):
    def second(x):
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(x.detach().requires_grad_(), taper.ones(()))
            (slope,) = taper.autograd.grad(f(dual) + dual**3, dual, create_graph=True)
            return forward_ad.unpack_dual(slope).tangent - 6 * x

    return second


SECOND = [by_tape, by_dual_level, func.hessian]
SECOND += [
    lambda f, a=a, b=b: a(b(f))
    for a in (func.jacrev, func.jacfwd)
    for b in (func.jacrev, func.jacfwd)
]
SECOND += [lambda f: lambda x: func.vmap(func.hessian(f))(x[None])]
SECOND += [lambda f: lambda x: func.hessian(lambda x: func.vmap(f)(x[None])[0])(x)]
SECOND += [lambda f: taper.compile(func.hessian(f)), lambda f: by_tape(taper.compile(f))]

CONSTANTS = [
    lambda x: (x > 0).float() * 6,
    lambda x: x.sign() * x.trunc() * 2,
    lambda x: x.clone().fill_(6),
    lambda x: taper.where(x > 0, taper.tensor(6.0), 0),
]
VARYING = [
    lambda x: 2 * x,
    lambda x: x.detach().clone().mul_(2),
    lambda x: taper.zeros(2).index_fill_(0, taper.tensor([0]), x)[0].add_(3),
    lambda x: taper.zeros(()).add_(x).add_(x),
]


@pytest.mark.parametrize("as_attribute", [False, True])
@pytest.mark.parametrize("second", SECOND)
def test_a_second_derivative_through_a_saved_intermediate_is_right_or_refused(second, as_attribute):
    x = taper.tensor(3.0)
    for slope in CONSTANTS:
        assert second(square_with(slope, as_attribute))(x).item() == 0
    for slope in VARYING:
        f = square_with(slope, as_attribute)
        assert func.grad(f)(x).item() == func.jacfwd(f)(x).item() == 6
        with pytest.raises(RuntimeError, match="cannot be differentiated twice"):
            second(f)(x)
        assert second(square_with(slope, as_attribute, taper.Tensor.detach))(x).item() == 0


GRAPHS = {
    "capture": taper.capture,
    "export": lambda f, x: taper.export.export(f, (x,)).module(),
    "scan": lambda f, _: lambda x: taper.scan(lambda s, _: (f(s), ()), x, taper.ones(1))[0],
    "mapped": lambda f, x: taper.capture(lambda x: func.vmap(f)(x[None])[0], x),
}


@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("name", GRAPHS)
def test_so_is_one_through_a_graph_that_holds_the_backward(name, outer):
    x = taper.tensor(3.0)
    f = square_with(VARYING[0])
    assert outer(GRAPHS[name](f, x))(x).item() == 6
    with pytest.raises(RuntimeError, match="cannot be differentiated twice"):
        outer(GRAPHS[name](func.grad(f), x))(x)
    for g in (square_with(CONSTANTS[0]), square_with(VARYING[0], use=taper.Tensor.detach)):
        assert outer(GRAPHS[name](func.grad(g), x))(x).item() == 0


def test_an_intermediate_that_numpy_computed_is_no_constant():
    f = square_with(lambda x: taper.from_numpy(np.array(2 * x.detach().numpy())))
    with pytest.raises(RuntimeError, match="cannot be differentiated twice"):
        by_tape(f)(taper.tensor(3.0))


def test_an_intermediate_is_a_constant_to_the_inputs_that_it_does_not_use():
    class Scaled(Function):
        @staticmethod
        def forward(ctx, x, gain):
            ctx.save_for_backward(x.exp(), gain)
            return x.exp() * gain

        @staticmethod
        def backward(ctx, grad):
            exp, gain = ctx.saved_tensors
            return grad * exp * gain, grad * exp

    x, gain = leaf(0.0), leaf(2.0)
    (slope,) = taper.autograd.grad(Scaled.apply(x, gain), x, create_graph=True)
    assert taper.autograd.grad(slope, gain)[0].item() == 1
