import itertools

import numpy as np
import pytest

import taper
from taper import func
from taper.autograd import Function, functional, gradcheck, gradgradcheck
from taper.autograd.function import once_differentiable
from taper.autograd.gradcheck import GradcheckError
from taper.testing import assert_close

EVERYTHING = dict(check_forward_ad=True, check_batched_grad=True, check_batched_forward_grad=True)


def leaf(*shape):
    return taper.tensor(np.random.default_rng(len(shape)).normal(size=shape), requires_grad=True)


def square_with(backward=None, jvp=None):
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

    Square.backward = staticmethod(backward or (lambda ctx, g: 2 * g * ctx.saved_tensors[0]))
    if jvp:
        Square.jvp = staticmethod(jvp)
    return Square.apply


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: leaf(2, 3),
        lambda: leaf(),
        lambda: leaf(0, 2),
        lambda: leaf(4, 3)[::2].t(),
        lambda: leaf(1).expand(3),
        lambda: (leaf(2) * (1 + 2j)).detach().requires_grad_(),
    ],
)
def test_right_derivatives_pass_and_inputs_are_restored(make, fast_mode):
    x = make()
    before = x.detach().clone()

    def f(scale, x, again):
        return {"complex": x * again * 1j, "real": x.abs() * scale, "whole": x.abs() > 1}

    assert gradcheck(f, (2.0, x, x), fast_mode=fast_mode, **EVERYTHING)
    options = dict(check_fwd_over_rev=True, gen_non_contig_grad_outputs=True)
    assert gradgradcheck(f, (2.0, x, x), fast_mode=fast_mode, check_batched_grad=True, **options)
    assert_close(x, before, rtol=0, atol=0)


@pytest.mark.parametrize("fast_mode", [False, True])
def test_a_failure_names_the_input_the_output_the_element_and_both_values(fast_mode):
    x = taper.tensor([1.0, 3.0], dtype=taper.float64, requires_grad=True)
    wrong = square_with(lambda ctx, g: g * ctx.saved_tensors[0])
    message = (
        r"output 1 with respect to input 2.*output\[1\] in input\[1\]: numerical [56].*analytical 3"
    )
    with pytest.raises(GradcheckError, match=message):
        gradcheck(lambda a, b, x: (x, wrong(x)), (None, 1, x), fast_mode=fast_mode)


def test_each_kind_of_fault_is_found():
    x, noise = leaf(), itertools.count()
    right = lambda ctx, g: 2 * g * ctx.saved_tensors[0]  # noqa: E731
    cases = [
        (square_with(jvp=lambda ctx, t: t), {"check_forward_ad": True}, "forward mode"),
        (square_with(lambda ctx, g: right(ctx, g) + 1e-9 * next(noise)), {}, "not reentrant"),
        (square_with(lambda ctx, g: right(ctx, 1)), {}, "not multiplied"),
        (lambda x: x.detach() * 2, {}, "mismatch"),
    ]
    for f, options, message in cases:
        with pytest.raises(GradcheckError, match=message):
            gradcheck(f, x, **options)
    unconjugated = square_with(right)
    assert not gradcheck(
        unconjugated, (x * (1 + 1j)).detach().requires_grad_(), raise_exception=False
    )
    flat = square_with(lambda ctx, g: 2 * g * ctx.saved_tensors[0].detach())
    assert gradcheck(flat, x) and not gradgradcheck(flat, x, raise_exception=False)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        gradgradcheck(square_with(once_differentiable(right)), x)
    with pytest.raises(ValueError, match="requires grad"):
        gradcheck(taper.sin, x.detach())


def test_a_function_may_reach_its_input_through_a_closure():
    weight = leaf(3)
    assert gradcheck(lambda _: weight.sin(), weight)


def test_tensor_likes():
    class Boxed:
        def __init__(self, inner):
            self.inner = inner

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            result = function(*(x.inner if isinstance(x, cls) else x for x in args))
            return cls(result) if taper.is_tensor(result) else result

    def f(x):
        assert isinstance(x, Boxed)
        return taper.sin(x)

    assert gradcheck(f, Boxed(leaf(2)), **EVERYTHING) and gradgradcheck(f, Boxed(leaf(2)))


def pair(x, y):
    return x.sin() * y.sum(), (x * x).sum()


def energy(x, y):
    return (x.sin() * y.sum() ** 2).sum()


@pytest.mark.parametrize("vectorize,strategy", [(0, "reverse"), (1, "reverse"), (1, "forward")])
def test_functional_jacobian_and_hessian(vectorize, strategy):
    inputs, options = (leaf(2, 3), leaf(2)), (False, False, bool(vectorize), strategy + "-mode")
    jacobian = functional.jacobian(pair, inputs, *options)
    assert_close(jacobian, func.jacrev(pair, (0, 1))(*inputs))
    assert not jacobian[0][0].requires_grad
    assert_close(
        functional.hessian(energy, inputs, *options), func.hessian(energy, (0, 1))(*inputs)
    )


def test_functional_products():
    inputs, v = (leaf(2, 3), leaf(2)), (leaf(2, 3).cos(), leaf(2).cos())
    outputs, pullback = func.vjp(pair, *inputs)
    with taper.no_grad():
        assert_close(functional.vjp(pair, inputs, outputs), (outputs, pullback(outputs)))
    assert_close(functional.jvp(pair, inputs, v), func.jvp(pair, inputs, v))
    product = func.jvp(func.grad(energy, (0, 1)), inputs, v)[1]
    for name in ("hvp", "vhp"):
        assert_close(getattr(functional, name)(energy, inputs, v)[1], product)
    assert gradcheck(lambda *x: functional.hvp(energy, x, v, create_graph=True)[1], inputs)
    with pytest.raises(RuntimeError, match="independent of input 1"):
        functional.jacobian(pair, inputs, strict=True)
    with pytest.raises(RuntimeError, match="shapes"):
        functional.jvp(pair, inputs, v[::-1])


def test_assert_close():
    x = taper.tensor([1.0, float("inf"), float("nan")])
    assert_close({"x": [x, 1, None]}, {"x": (x + 1e-7, 1, None)}, equal_nan=True)
    assert_close(np.ones(2), np.ones(2))
    assert_close(1.0, np.float64(1 + 1e-9))
    for actual, expected, message in [
        (x, x, r"1 / 3.*\n.*index \(2,\)"),
        (x[:2], -x[:2], "2 / 2"),
        (x, x.double(), "dtype"),
        (x, x[None], "shape"),
        ([x], [], "lengths"),
        (2**60, 2**60 + 1, "not equal"),
        ({"a": 1.0}, {"a": 2.0}, r"at \['a'\]"),
    ]:
        with pytest.raises(AssertionError, match=message):
            assert_close(actual, expected)
    with pytest.raises(TypeError):
        assert_close(x, 1.0)


def test_the_dtypes_of_gradients_are_checked_on_request():
    class Narrow(taper.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad.float() * 2)

    x = taper.ones(2, dtype=taper.float64, requires_grad=True)
    assert taper.autograd.gradcheck(Narrow.apply, x)
    assert taper.autograd.gradcheck(taper.sin, x, check_grad_dtypes=True)
    with pytest.raises(GradcheckError, match="Narrow returned float32"):
        gradcheck(Narrow.apply, x, check_grad_dtypes=True)
    for check in (gradcheck, gradgradcheck):
        with pytest.raises(NotImplementedError, match="sparse"):
            check(taper.sin, x, masked=True)
