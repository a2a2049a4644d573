import numpy as np
import pytest

import taper
from taper import Tensor, func, library
from taper.testing import OpInfo, Random, Sample, assert_close, check_op


def power_op(fake=True, vmap=False, slope=1.0, calls=None):
    @library.custom_op("tests::power", mutates_args=())
    def power(x: Tensor, n: int = 3) -> Tensor:
        if calls is not None:
            calls.append(x)
        return taper.from_numpy(np.asarray(x.numpy() ** n))

    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.n = inputs[1]

    def backward(ctx, grad):
        assert ctx.needs_input_grad == (True, False)
        return slope * ctx.n * grad * power(ctx.saved_tensors[0], ctx.n - 1), None

    power.register_autograd(backward, setup_context=setup_context)
    if fake:
        library.register_fake("tests::power", lambda x, n: taper.empty_like(x))
    if vmap:
        power.register_vmap(lambda info, in_dims, x, n: (power(x, n), in_dims[0]))
    return power


SAMPLES = [Sample(Random(2, 3)), Sample(Random(), n=4)]


@pytest.mark.parametrize("vmap", [False, True])
def test_check_op_passes_a_right_operator(vmap):
    check_op(OpInfo("power", SAMPLES, lambda x, n=3: x**n, op=power_op(vmap=vmap)))


def test_check_op_finds_a_wrong_derivative_and_a_wrong_shape_rule():
    with pytest.raises(AssertionError, match="'gradient'"):
        check_op(OpInfo("power", SAMPLES, op=power_op(slope=1.1)))
    power = power_op()
    power.register_fake(lambda x, n: x.new_empty(7))
    with pytest.raises(
        AssertionError, match=r"returned f64\[2, 3\] as tensor 0, and its fake f64\[7\]"
    ):
        check_op(OpInfo("power", SAMPLES, op=power), checks=["fake"])


def test_the_kernel_runs_once_in_each_compiled_call_and_may_keep_its_arguments():
    calls = []
    power = power_op(calls=calls)
    fast = taper.compile(lambda x, n: power(x + 1, n) * 2, fullgraph=True)
    for i, n in enumerate([2, 2, 2, 3]):
        assert_close(fast(taper.full((2,), float(i)), n), taper.full((2,), 2.0 * (i + 1) ** n))
    assert [x[0].item() for x in calls] == [1, 2, 3, 4]
    assert (fast.trace_count(), fast._body_count()) == (2, 0)


def test_it_runs_inside_a_loop_and_on_the_lazy_device():
    power, xs = power_op(), taper.rand(4, 2)

    def total(f, xs):
        return taper.scan(lambda s, x: (f(s * x, 2) + 1, ()), xs[0], xs)[0].sum()

    assert_close(
        func.grad(lambda y: total(power, y))(xs), func.grad(lambda y: total(taper.pow, y))(xs)
    )
    assert_close(power(xs.to("lazy") + 1).cpu(), (xs + 1) ** 3)


def test_without_a_fake_it_works_only_in_eager():
    power, x = power_op(fake=False), taper.randn(3, 2)
    assert_close(func.vmap(func.grad(lambda y: power(y).sum()))(x), 3 * x * x)
    with pytest.raises(RuntimeError, match="tests::power: needs register_fake"):
        taper.capture(power, x)


def test_lists_keywords_and_several_results():
    @library.custom_op("tests::ends", mutates_args=())
    def ends(xs: list[Tensor], *, scale: float = 1.0) -> tuple[Tensor, Tensor]:
        return xs[0] * scale, xs[-1]

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.scale = keyword_only_inputs["scale"]

    ends.register_fake(lambda xs, *, scale: (taper.empty_like(xs[0]), taper.empty_like(xs[-1])))
    ends.register_autograd(lambda ctx, a, b: [a * ctx.scale, None, b], setup_context=setup_context)

    def f(xs):
        return sum(y.sum() for y in ends(xs, scale=2.0))

    for slope in func.grad(f), taper.compile(func.grad(f), fullgraph=True):
        assert [g.tolist() for g in slope([taper.ones(1) for _ in range(3)])] == [[2], [0], [1]]
    x = taper.ones(2)
    assert ends([x])[1].data_ptr() != x.data_ptr()
    with pytest.raises(TypeError, match="got a ndarray"):
        ends([np.ones(2)])


def test_a_kernel_may_write_to_the_arguments_that_it_names():
    @library.custom_op("tests::sine_into", mutates_args={"out"})
    def sine_into(x: Tensor, out: Tensor) -> None:
        np.sin(x.numpy(), out=out.numpy())

    def f(x, rows):
        sine_into(x, rows[1])
        return rows.sum()

    for run in f, taper.compile(f, fullgraph=True):
        x, rows = taper.randn(3), taper.zeros(2, 3)
        assert_close(run(x, rows), x.sin().sum())
        assert_close(rows[1], x.sin())


def test_errors_reach_the_caller():
    @library.custom_op("tests::strict", mutates_args=())
    def strict(x: Tensor) -> Tensor:
        return x * {True: 1}[bool(x.sum() > 0)]

    strict.register_fake(taper.empty_like)
    fast = taper.compile(lambda x: strict(x) + 1, fullgraph=True)
    assert fast(taper.ones(1)) == 2
    with pytest.raises(KeyError):
        fast(-taper.ones(1))
    with pytest.raises(NotImplementedError, match="cannot be differentiated"):
        strict(taper.ones(1, requires_grad=True)).backward()
    with pytest.raises(NotImplementedError, match=r"test_custom_operators.py.*tests::strict"):
        taper.export.export(strict, (taper.ones(1),))
    with pytest.raises(ValueError, match="namespace::name"):
        library.custom_op("plain", mutates_args=())
