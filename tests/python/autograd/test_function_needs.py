"""`ctx.needs_input_grad` says the same in eager, under the transforms and in graphs."""

import pytest

import taper
from taper import func


def product(seen):
    class Product(taper.autograd.Function):
        @staticmethod
        def forward(ctx, x, y):
            seen.append(ctx.needs_input_grad)
            ctx.for_x = y * 1 if ctx.needs_input_grad[0] else None
            ctx.for_y = x * 1 if ctx.needs_input_grad[1] else None
            return x * y

        @staticmethod
        def backward(ctx, grad):
            seen.append(ctx.needs_input_grad)
            return tuple(None if k is None else grad * k for k in (ctx.for_x, ctx.for_y))

    return lambda x, y: Product.apply(x, y).sum()


@pytest.mark.parametrize("needs", [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("wrap", [lambda f: f, taper.compile, func.vmap])
def test_forward_and_backward_are_told_which_inputs_require_grad(wrap, needs):
    seen = []
    x, y = (taper.tensor([n], requires_grad=flag) for n, flag in zip((2.0, 3.0), needs))
    wanted, slope = (x, 3) if needs[0] else (y, 2)
    assert taper.autograd.grad(wrap(product(seen))(x, y).sum(), wanted)[0].item() == slope
    assert set(seen) == {needs}


def test_a_graph_tells_forward_of_derivatives_that_its_trace_did_not_see():
    x, y = taper.tensor([2.0]), taper.tensor([3.0])
    f = taper.compile(product([]))
    assert f(x, y).item() == 6
    assert func.jvp(lambda x: f(x, y), (x,), (taper.ones(1),))[1].item() == 3
    assert func.grad(lambda y: func.vmap(f)(x[None], y[None]).sum())(y).item() == 2
    traced = taper.jit.trace(product([]), (x, y))
    assert [g.item() for g in func.grad(traced, (0, 1))(x, y)] == [3, 2]


def test_gradcheck_works_inside_a_compiled_function():
    def checked(x):
        return x * taper.autograd.gradcheck(lambda x: (x * x).sin(), x, check_forward_ad=True)

    x = taper.linspace(0, 1, 9, dtype=taper.float64, requires_grad=True)
    assert taper.compile(checked)(x).tolist() == x.tolist()
