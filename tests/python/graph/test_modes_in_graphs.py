"""A dispatch mode, in or around a traced function, leaves custom derivatives as they are."""

import contextlib

import pytest

import taper


class StraightThrough(taper.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class Passing(taper.DispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args)


class Shifting(taper.DispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args) + 10 if func.name == "round" else func(*args)


@contextlib.contextmanager
def both():
    with Passing(), Shifting():
        yield


TRACERS = {
    "capture": taper.capture,
    "jit.trace": taper.jit.trace,
    "compile": lambda f, x: taper.compile(f),
}


def results(f):
    x = taper.tensor([0.25, 1.75], requires_grad=True)
    y = f(x)
    y.sum().backward()
    plain = x.detach()
    slopes = taper.func.vmap(taper.func.grad(lambda x: f(x).sum()))(plain[None])
    return [each.tolist() for each in (f(plain), y, x.grad, slopes)]


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("mode", [Passing, Shifting, both, taper.CrossRefFakeMode])
def test_a_mode_inside(tracer, mode):
    def f(x):
        with mode():
            return StraightThrough.apply(x) * 3 + taper.nn.functional.softplus(x * 1000) * 0

    want = results(f)
    assert want[2] == [0.75, 5.25]
    assert results(TRACERS[tracer](f, taper.ones(2))) == want


@pytest.mark.parametrize("tracer", TRACERS)
def test_a_mode_around(tracer):
    def f(x):
        return StraightThrough.apply(x) * 3

    with Passing():
        traced = TRACERS[tracer](f, taper.ones(2))
        assert results(traced) == results(f)
    assert results(traced) == results(f)

    def outer(x):
        with Shifting():
            return traced(x)

    assert results(TRACERS[tracer](outer, taper.ones(2))) == results(outer)
    assert results(outer)[:3] == [[30, 36], [30, 36], [0.75, 5.25]]
