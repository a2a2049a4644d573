import gc
import weakref

import numpy as np
import pytest

import taper
from taper import func
from taper.autograd import Function, forward_ad
from taper.autograd.function import once_differentiable


def vector(*numbers, requires_grad=False):
    return taper.tensor(numbers, dtype=taper.float64, requires_grad=requires_grad)


def close(got, want):
    got, want = (t.detach().numpy() if taper.is_tensor(t) else t for t in (got, want))
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, atol=1e-12)


class SavesInput(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.exp()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].exp()


class SavesOutput(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)
        ctx.save_for_forward(output)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]

    jvp = backward


class KeepsAttribute(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.kept = {"y": x.exp()}
        return ctx.kept["y"]

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.kept["y"]


class OnlyJvp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_forward(x)
        return x.exp()

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * ctx.saved_tensors[0].exp()


class ThroughNumpy(SavesOutput):
    generate_vmap_rule = False

    @staticmethod
    def forward(x):
        return taper.as_tensor(np.exp(x.numpy(force=True)))

    @staticmethod
    def vmap(info, in_dims, x):
        return ThroughNumpy.apply(x), in_dims[0]


class InPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class SavesIntermediate(Function):
    @staticmethod
    def forward(ctx, x):
        half = (x / 2).exp()
        ctx.save_for_backward(half, None)
        return half * half

    @staticmethod
    def backward(ctx, grad):
        half, nothing = ctx.saved_tensors
        assert nothing is None
        return grad * half * half


def exp_in_place(x):
    y = x.clone()
    InPlace.apply(y)
    return y


SMOOTH = [f.apply for f in (SavesInput, SavesOutput, KeepsAttribute, OnlyJvp, ThroughNumpy)]
SMOOTH.append(exp_in_place)
ALL = [*SMOOTH, SavesIntermediate.apply]


@pytest.mark.parametrize("f", ALL)
def test_first_derivative_in_every_mode(f):
    x = vector(0.5, -1.0, 2.0, requires_grad=True)
    want = x.detach().exp()
    f(x).sum().backward()
    close(x.grad, want)
    x = x.detach()
    close(func.vmap(f)(x), want)
    close(func.vmap(func.grad(f))(x), want)
    close(func.grad(lambda x: func.vmap(f)(x).sum())(x), want)
    close(func.jvp(func.vmap(f), (x,), (x,))[1], want * x)
    close(func.vmap(func.vmap(func.jacfwd(f)))(x[None])[0], want)
    for jacobian in (func.jacrev, func.jacfwd):
        close(jacobian(f)(x), np.diag(want))
    with forward_ad.dual_level():
        close(forward_ad.unpack_dual(f(forward_ad.make_dual(x, x))).tangent, want * x)


@pytest.mark.parametrize("f", SMOOTH)
def test_second_derivative_in_every_mode(f):
    x = vector(0.5, -1.0, requires_grad=True)
    (slope,) = taper.autograd.grad(f(x).sum(), x, create_graph=True)
    close(taper.autograd.grad(slope.sum(), x)[0], x.exp())
    for outer in (func.jacrev, func.jacfwd):
        for inner in (func.jacrev, func.jacfwd):
            close(func.vmap(outer(inner(f)))(x.detach()), x.exp())


@pytest.mark.parametrize("f", [f for f in ALL if f != ThroughNumpy.apply])
def test_each_run_of_a_graph_has_its_own_saved_tensors(f):
    compiled = taper.compile(f, fullgraph=True)
    points = [vector(0.5, n, requires_grad=True) for n in (1.0, 2.0, 3.0)]
    sum(compiled(x).sum() for x in points).backward()
    for x in points:
        close(x.grad, x.exp())
    close(func.vmap(func.grad(compiled))(x.detach()), x.exp())


def test_arguments_and_outputs_that_are_not_tensors():
    class Mixed(Function):
        @staticmethod
        def forward(ctx, scale, x, y, nothing):
            assert ctx.needs_input_grad == (False, True, False, False)
            ctx.scale, order = scale, x * 0
            ctx.mark_non_differentiable(order)
            ctx.set_materialize_grads(False)
            return "text", scale * x * y, order, x + 1

        @staticmethod
        def backward(ctx, text, grad, order, unused):
            assert text is order is unused is None
            return None, ctx.scale * grad, None, None

    x = vector(1.0, requires_grad=True)
    text, out, order, _ = Mixed.apply(3.0, x, vector(1.0), nothing=None)
    assert text == "text" and not order.requires_grad and out.grad_fn.scale == 3.0
    out.backward()
    close(x.grad, [3.0])


def test_tensors_inside_containers_are_mapped_and_traced():
    class Weighted(Function):
        @staticmethod
        def forward(ctx, x, weights):
            ctx.weights = weights
            return x * weights[0]

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.weights[0], None

    slope = func.vmap(func.grad(lambda x, w: Weighted.apply(x, [w])))
    close(slope(vector(1.0, 2.0), vector(3.0, 4.0)), [3.0, 4.0])


def returning(*results):
    class Faulty(Function):
        @staticmethod
        def forward(ctx, x, number):
            return x * number

        @staticmethod
        def backward(ctx, grad):
            return results

    return Faulty.apply


def test_what_backward_returns_is_checked():
    x = vector(1.0, 2.0, requires_grad=True)
    for results, message in [
        ((x,), "number of gradients"),
        ((x, x), "not a tensor"),
        ((vector(1.0, 2.0, 3.0), None), r"FaultyBackward.*index 0.*\[3\].*\[2\]"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            returning(*results)(x, 2).sum().backward()
    returning(None, None)(x, 2).sum().backward()
    assert x.grad is None
    returning(x, None)(x, 2).sum().backward()
    assert not x.grad.requires_grad


def test_a_saved_tensor_that_changed_is_refused():
    y = SavesOutput.apply(vector(1.0, requires_grad=True))
    y.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        y.backward()


def test_a_write_to_a_returned_input_reaches_the_input():
    class Reverse(Function):
        forward = staticmethod(lambda ctx, x: x.view_as(x))
        backward = staticmethod(lambda ctx, grad: -grad)

    x = vector(1.0, requires_grad=True)
    y = x.clone()
    Reverse.apply(y).mul_(3).backward()
    close(y, [3.0])
    close(x.grad, [-3.0])


def test_a_dirty_view_gives_its_base_the_derivative():
    x = vector(1.0, 2.0, requires_grad=True)
    base = x.clone()
    view = base[1:]
    assert InPlace.apply(view) is view
    base.sum().backward()
    close(x.grad, [1.0, np.exp(2)])


def test_a_buffer_that_forward_updates_is_updated_once():
    class Counts(Function):
        @staticmethod
        def forward(ctx, x, count):
            count.add_(1)
            return x * 2

        backward = staticmethod(lambda ctx, grad: (2 * grad, None))

    count, x = vector(0.0), vector(1.0, requires_grad=True)
    compiled = taper.compile(Counts.apply, fullgraph=True)
    Counts.apply(x, count)
    func.grad(lambda x: Counts.apply(x, count).sum())(x)
    compiled(x, count).backward()
    compiled(x, count).backward()
    close(count, [4.0])


def test_backward_may_run_a_backward_of_its_own():
    class Recomputes(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            (saved,) = ctx.saved_tensors
            x = saved.detach().requires_grad_(saved.requires_grad)
            with taper.enable_grad():
                x.sin().backward(grad)
            return x.grad

    x = vector(1.0, requires_grad=True)
    Recomputes.apply(x).backward()
    close(x.grad, x.cos())


def test_once_differentiable_refuses_a_second_derivative():
    class Once(SavesInput):
        backward = staticmethod(once_differentiable(SavesInput.backward))

    x = vector(1.0, requires_grad=True)
    (slope,) = taper.autograd.grad(Once.apply(x), x, create_graph=True)
    close(slope, x.exp())
    for differentiate in (
        slope.backward,
        lambda: func.hessian(Once.apply)(x),
        lambda: func.grad(func.grad(Once.apply))(x[0]),
    ):
        with pytest.raises(RuntimeError, match="once_differentiable"):
            differentiate()


def test_a_backward_that_cannot_be_transposed_needs_a_jvp():
    class Opaque(SavesInput):
        backward = staticmethod(lambda ctx, grad: taper.as_tensor(grad.numpy(force=True)))

    with pytest.raises(NotImplementedError, match="jvp"):
        func.jvp(Opaque.apply, (vector(1.0),), (vector(1.0),))


def test_a_cycle_through_the_context_is_collected():
    class Holder:
        pass

    class Holds(Function):
        @staticmethod
        def forward(ctx, x, holder):
            ctx.holder = holder
            return x * 2

    holder = Holder()
    holder.result = Holds.apply(vector(1.0, requires_grad=True), holder).sin()
    watched = weakref.ref(holder)
    del holder
    gc.collect()
    assert watched() is None


def test_a_saved_parameter_keeps_its_identity():
    class Tagged(SavesInput):
        backward = staticmethod(lambda ctx, grad: grad * ctx.saved_tensors[0].gain)

    x = vector(1.0, requires_grad=True)
    x.gain = 3
    Tagged.apply(x).backward()
    close(x.grad, [3.0])
